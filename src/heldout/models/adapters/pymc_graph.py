"""Quantities of a PyMC model as functions of many unconstrained points. Importing loads PyMC."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, vectorize_graph

from heldout.core.types import Array, Floats, Indices
from heldout.models.adapters.adapted import discrete_parameter, omitted_mask
from heldout.support.errors import InputError


class Graph:
    """A point is the model's value variables, each flattened, one after another."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.variables = list(model.free_RVs)
        self.values = [model.rvs_to_values[variable] for variable in self.variables]
        for variable in self.variables:
            if not variable.dtype.startswith("float"):
                raise discrete_parameter(variable.name)
        shapes = model.eval_rv_shapes()
        self.shapes = [tuple(shapes[value.name]) for value in self.values]
        ends = np.cumsum([0, *map(math.prod, self.shapes)])
        self.places = {v.name: slice(ends[i], ends[i + 1]) for i, v in enumerate(self.variables)}
        self.dim = int(ends[-1])
        self._unconstrain: Any = None

    def compile(self, outputs: Sequence[Any]) -> Callable[[Floats], list[Array]]:
        """From graphs of the value variables to a function of (n, dim) points."""
        points = pt.dmatrix("points")
        parts = {
            value: _like(value, points[:, place].reshape((-1, *shape)))
            for value, shape, place in zip(
                self.values, self.shapes, self.places.values(), strict=True
            )
        }
        # An output that depends on no parameter gets its axis of points here.
        stacked = [
            many if many.ndim > one.ndim else pt.repeat(many[None], points.shape[0], axis=0)
            for one, many in zip(outputs, vectorize_graph(list(outputs), parts), strict=True)
        ]
        return _compiled([points], stacked)

    def in_values(self, graphs: Sequence[Any]) -> list[Any]:
        """Graphs of the random variables, rewritten in their value variables."""
        return self.model.replace_rvs_by_values([pt.as_tensor(graph) for graph in graphs])

    def points(self, posterior: Mapping[str, Any]) -> Floats:
        """Constrained draws by name, as (chain, draw, dim)."""
        draws = []
        for variable in self.variables:
            if variable.name not in posterior:
                raise InputError(
                    f"The posterior has no draws of {variable.name!r}. Pass the result of sampling "
                    "this same model, with all of its free variables kept."
                )
            values = posterior[variable.name]
            if hasattr(values, "dims"):
                dims = self.model.named_vars_to_dims.get(variable.name) or ()
                order = dims if set(dims) == set(values.dims) - {"chain", "draw"} else (...,)
                values = values.transpose("chain", "draw", *order)
            draws.append(np.asarray(values, dtype=variable.dtype))

        self._unconstrain = self._unconstrain or self._compile_transforms()
        flat = self._unconstrain(*(values.reshape(-1, *values.shape[2:]) for values in draws))
        points = np.concatenate([part.reshape(len(part), -1) for part in flat], axis=1)
        if points.shape[1] != self.dim:
            raise InputError("The posterior's variables have other shapes than the model's.")
        return points.astype(np.float64).reshape(*draws[0].shape[:2], self.dim)

    def _compile_transforms(self) -> Any:
        singles = {variable: variable.type() for variable in self.variables}
        outputs = [
            variable
            if (transform := self.model.rvs_to_transforms.get(variable)) is None
            else transform.forward(variable, *variable.owner.inputs)
            for variable in self.variables
        ]
        outputs = clone_replace(outputs, singles)
        stacks = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self.variables]
        return _compiled(
            stacks, vectorize_graph(outputs, dict(zip(singles.values(), stacks, strict=True)))
        )


class Nuts:
    """PyMC's own sampler, on a copy of the model in which observations can be switched off."""

    def __init__(self, graph: Graph, names: Sequence[str], n_obs: int, start: Floats) -> None:
        self.graph, self.names, self.n_obs, self.start = graph, names, n_obs, start
        self.prepared: tuple[Any, Any, Any] | None = None

    def __call__(self, kept: Indices, seed: int) -> Floats:
        self.prepared = model, step, omitted = self.prepared or self._prepare()
        omitted.set_value(omitted_mask(kept, self.n_obs))
        n_chains, n_draws, _ = self.start.shape
        with _quiet():
            trace = pm.sample(
                draws=n_draws,
                chains=n_chains,
                cores=1,
                step=step,
                model=model,
                random_seed=seed,
                progressbar=False,
                compute_convergence_checks=False,
            )
        return self.graph.points(trace["posterior"].data_vars)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"prepared": None}

    def _prepare(self) -> tuple[Any, Any, Any]:
        from pymc.model.fgraph import clone_model

        with clone_model(self.graph.model) as model:
            omitted = pytensor.shared(np.zeros(self.n_obs))
            terms = [
                pm.logp(model[name], model.rvs_to_values[model[name]], warn_rvs=False).ravel()
                for name in self.names
            ]
            pm.Potential("heldout_omitted", -(omitted * pt.concatenate(terms)).sum())
            return model, pm.NUTS(target_accept=0.9), omitted


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _like(value: Any, stack: Any) -> Any:
    return pt.specify_shape(stack.astype(value.dtype), (None, *value.type.shape))


def _compiled(inputs: list[Any], outputs: list[Any]) -> Any:
    # PyMC's wrapper turns a failed parameter check into -inf, in place of an exception.
    return pm.pytensorf.compile(inputs, outputs, on_unused_input="ignore")
