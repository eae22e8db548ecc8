"""`heldout.from_pymc`"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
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
    return PymcParts(model, idata, posterior_of(idata), var).adapted()


def posterior_of(idata: Any) -> dict[str, Any]:
    if not (posterior := _group(idata, "posterior")):
        raise InputError("idata has no posterior group. Pass what sampling returned.")
    return posterior


class PymcParts:
    """The functions that a Model needs, compiled for many points at once."""

    def __init__(
        self, model: Any, idata: Any, posterior: Mapping[str, Any], var: str | Sequence[str] | None
    ) -> None:
        from heldout.models.adapters.pymc_graph import Graph, Nuts, end_to_end

        names = chosen_variables([variable.name for variable in model.observed_RVs], var)
        observed = [model[name] for name in names]
        _check_data(model, idata)
        self.graph = Graph(model)
        self.points = self.graph.points(posterior)
        density, terms = model.logp(jacobian=True), model.logp(vars=observed, sum=False)
        self._density, self._terms = self.graph.compile([density]), self.graph.compile(terms)

        shapes = [values.shape[1:] for values in self._terms(self.points[0, :1])]
        self.layout = Layout(
            tuple(_variable(model, posterior, *each) for each in zip(names, shapes, strict=True))
        )
        self.y = observed_data([_data_of(model, name) for name in names], self.layout)
        self.measure = common_measure([not rv.dtype.startswith("float") for rv in observed])
        nuts = Nuts(self.graph, density, end_to_end(terms), self.points, self.layout.n_obs)
        self.refit = TakingTurns(nuts, Turns())
        self.width = self.layout.n_obs + self.graph.dim
        self._check_density(idata)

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

    def _check_density(self, idata: Any) -> None:
        """NUTS records the log density of each draw, which shows up another model's draws."""
        stats = _group(idata, "sample_stats")
        # Beside another sampler, it records the density halfway through a step.
        if "lp" not in stats or stats.keys() & {"accept", "nstep_in"}:
            return
        some = next(iter(posterior_of(idata).values()))
        if stats["lp"].dims != ("chain", "draw") or not all(
            np.array_equal(stats["lp"][dim], some[dim]) for dim in ("chain", "draw")
        ):
            return
        recorded, ours = stats["lp"].to_numpy()[0, :200], self.log_density(self.points[0, :200])
        # JAX samplers may record its negative, in single precision.
        gap = min(np.ptp(ours - recorded), np.ptp(ours + recorded))
        if gap > 0.25 * np.ptp(recorded) + 1e-5 * np.abs(recorded).max():
            raise InputError(
                "The model's log density at these draws is not the one that the sampler recorded. "
                "Pass the result of sampling this same model, with its priors and data unchanged."
            )


def _group(idata: Any, name: str) -> dict[str, Any]:
    try:
        return dict(idata[name].data_vars)
    except (AttributeError, LookupError, TypeError):
        return {}


def _data_of(model: Any, name: str) -> Array:
    """An observed variable's values, or a data container's."""
    variable = model.rvs_to_values.get(model[name], model[name])
    if hasattr(variable, "get_value"):
        return variable.get_value()
    return np.array(variable.data if hasattr(variable, "data") else variable.eval())


def _check_data(model: Any, idata: Any) -> None:
    """Predicting new rows with set_data leaves those in the model."""
    recorded = _group(idata, "constant_data") | _group(idata, "observed_data")
    for variable in (*model.data_vars, *model.observed_RVs):
        if variable.name not in recorded:
            continue
        then, now = np.ravel(recorded[variable.name]), np.ravel(_data_of(model, variable.name))
        if len(then) != len(now) or not np.allclose(then, now, atol=0, equal_nan=True):
            raise InputError(
                f"The model's {variable.name!r} is not the data that these draws were sampled "
                "with. Pass the model that made them; after pymc.set_data, set the data back."
            )


def _variable(
    model: Any, posterior: Mapping[str, Any], name: str, shape: tuple[int, ...]
) -> Variable:
    cells = None
    if (
        f"{(whole := name.removesuffix('_observed'))}_unobserved" in posterior
        and whole in posterior
    ):
        # PyMC has split a variable with gaps. In the whole, only the imputed cells vary.
        draws = posterior[whole].transpose("chain", "draw", ...).to_numpy()[0]
        if len(fixed := np.flatnonzero(np.ptp(draws, axis=0) == 0)) == math.prod(shape):
            name, shape, cells = whole, draws.shape[1:], fixed
    dims = [*(model.named_vars_to_dims.get(name) or ()), *[None] * len(shape)]
    axes = []
    for size, dim in zip(shape, dims, strict=False):
        coords = model.coords.get(dim)
        labelled = coords is not None and len(coords) == size
        axes.append(Axis(size, dim, as_coords(coords) if labelled else None))
    return Variable(tuple(axes), name, cells)
