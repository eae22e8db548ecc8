"""`heldout.from_pymc`"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.models.adapters.adapted import (
    Adapted,
    chosen_variables,
    common_measure,
    in_batches,
    observed_data,
)
from heldout.models.model import Model
from heldout.results.layout import Axis, Layout, Variable, as_coords
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.turns import TakingTurns, Turns


def from_pymc(model: Any, idata: Any, *, var: str | Sequence[str] | None = None) -> Model:
    """A PyMC model with its draws, ready to be scored, repaired and refitted.

    The log-likelihood is computed from the model, so `idata` need not hold it.

    Args:
        model: the `pymc.Model`, holding the data that it was sampled with.
        idata: what `pymc.sample` returned.
        var: the observed variable to predict, or a list of them, if there are several.
    """
    pm = require("pymc", extra="pymc", purpose="from_pymc")
    if not isinstance(model, pm.Model):
        raise InputError(
            "from_pymc takes the pymc.Model first, and then what pymc.sample returned."
        )
    return PymcParts(model, posterior_of(idata), var).adapted()


def posterior_of(idata: Any) -> dict[str, Any]:
    try:
        return dict(idata["posterior"].data_vars)
    except (AttributeError, LookupError, TypeError):
        raise InputError("idata has no posterior group. Pass what sampling returned.") from None


class PymcParts:
    """The functions that a Model needs, compiled for many points at once."""

    def __init__(
        self, model: Any, posterior: Mapping[str, Any], var: str | Sequence[str] | None
    ) -> None:
        from heldout.models.adapters.pymc_graph import Graph, Nuts

        names = chosen_variables([variable.name for variable in model.observed_RVs], var)
        observed = [model[name] for name in names]
        self.graph = Graph(model)
        self.points = self.graph.points(posterior)
        self._density = self.graph.compile([model.logp(jacobian=True)])
        self._terms = self.graph.compile(model.logp(vars=observed, sum=False))

        shapes = [terms.shape[1:] for terms in self._terms(self.points[0, :1])]
        self.layout = Layout(
            tuple(_variable(model, name, shape) for name, shape in zip(names, shapes, strict=True))
        )
        self.y = observed_data([model.rvs_to_values[rv].eval() for rv in observed], self.layout)
        self.measure = common_measure([not rv.dtype.startswith("float") for rv in observed])
        self.refit = TakingTurns(Nuts(self.graph, names, self.layout.n_obs, self.points), Turns())
        self.width = self.layout.n_obs + self.graph.dim

    def adapted(self) -> Adapted:
        return Adapted(
            layout=self.layout,
            draws=self.points,
            log_density=self.log_density,
            log_lik=self.log_lik,
            refit=self.refit,
            y=self.y,
            measure=self.measure,
        )

    def log_density(self, points: Floats) -> Floats:
        return in_batches(lambda batch: self._density(batch)[0], points, self.width)

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        def evaluate(batch: Floats) -> Floats:
            parts = [terms.reshape(len(batch), -1) for terms in self._terms(batch)]
            return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))[:, indices]

        return in_batches(evaluate, points, self.width)


def _variable(model: Any, name: str, shape: tuple[int, ...]) -> Variable:
    dims = [*(model.named_vars_to_dims.get(name) or ()), *[None] * len(shape)]
    axes = []
    for size, dim in zip(shape, dims, strict=False):
        coords = model.coords.get(dim)
        labelled = coords is not None and len(coords) == size
        axes.append(Axis(size, dim, as_coords(coords) if labelled else None))
    return Variable(tuple(axes), name)
