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
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.replace import clone_replace, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable

from heldout.core.types import Array, Floats, Indices
from heldout.models.adapters.adapted import discrete_parameter, omitted_mask
from heldout.support.errors import InputError

_OTHER_SHAPES = (
    "The posterior's variables have other shapes than the model's. Pass the result of sampling "
    "this same model."
)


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

    def compile(self, outputs: Sequence[Any]) -> Callable[[Floats], list[Array]]:
        """From graphs of the value variables to a function of (n, dim) points."""
        points, outputs = pt.dmatrix("points"), settled(outputs)
        # An output that depends on no parameter gets its axis of points here.
        stacked = [
            many if many.ndim > one.ndim else pt.repeat(many[None], points.shape[0], axis=0)
            for one, many in zip(outputs, vectorize_graph(outputs, self.parts(points)), strict=True)
        ]
        return _compiled([points], stacked)

    def parts(self, points: Any) -> dict[Any, Any]:
        """Each value variable, cut out of a symbolic point or a stack of them."""
        stack = points.ndim - 1
        parts = {}
        for value, shape, place in zip(self.values, self.shapes, self.places.values(), strict=True):
            part = points[..., place].reshape((-1,) * stack + shape).astype(value.dtype)
            parts[value] = pt.specify_shape(part, (None,) * stack + value.type.shape)
        return parts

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

        unconstrain = self._compile_transforms()
        try:
            flat = unconstrain(*(values.reshape(-1, *values.shape[2:]) for values in draws))
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(_OTHER_SHAPES) from error
        points = np.concatenate([part.reshape(len(part), -1) for part in flat], axis=1)
        if points.shape[1] != self.dim:
            raise InputError(_OTHER_SHAPES)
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
    """PyMC's own sampler, on the model's density less the terms that are switched off."""

    def __init__(self, graph: Graph, density: Any, terms: Any, start: Floats, n_obs: int) -> None:
        self.graph, self.start, self.n_obs = graph, start, n_obs
        self.outputs = settled([density, terms])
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
                initvals=[{"point": point} for point in self.start[:, -1]],
                model=model,
                random_seed=seed,
                progressbar=False,
                compute_convergence_checks=False,
            )
        return trace["posterior"]["point"].to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"prepared": None}

    def _prepare(self) -> tuple[Any, Any, Any]:
        with pm.Model(model=None) as model:
            parts = self.graph.parts(pm.Flat("point", shape=self.graph.dim))
            density, terms = graph_replace(self.outputs, parts, strict=False)
            omitted = pytensor.shared(np.zeros(self.n_obs))
            pm.Potential("density", density - (omitted * terms).sum())
            return model, pm.NUTS(target_accept=0.9), omitted


def end_to_end(graphs: Sequence[Any]) -> Any:
    return pt.concatenate([graph.ravel() for graph in graphs])


def settled(outputs: Sequence[Any]) -> list[Any]:
    """Copies that a later set_data leaves alone, and in which a bad parameter gives -inf.

    Left until after vectorising, one point's failed check would fail all the points beside it.
    """
    data = [given for given in graph_inputs(outputs) if isinstance(given, TensorSharedVariable)]
    copies = clone_replace(list(outputs), {one: pt.constant(one.get_value()) for one in data})
    switches = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_graph(copies, include=(), custom_rewrite=switches, clone=False)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _compiled(inputs: list[Any], outputs: list[Any]) -> Any:
    return pm.pytensorf.compile(inputs, outputs, on_unused_input="ignore")
