"""Quantities of a PyMC model as functions of many unconstrained points."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.graph.type import HasShape

from heldout.core.types import Array, Flags, Floats
from heldout.models.adapters.compiled import discrete_parameter
from heldout.models.adapters.expressions import Expression, OfConstants
from heldout.models.adapters.points import element_names
from heldout.models.adapters.proof.outcome import N_DRAWS
from heldout.support.errors import InputError
from heldout.support.libraries import is_instance

_OTHER_SHAPES = (
    "The posterior's variables have other shapes than the model's. Pass the result of sampling "
    "this same model."
)


class Graph:
    """A point is the model's value variables, each flattened, one after another."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.variables = list(model.free_RVs)
        values = [model.rvs_to_values[variable] for variable in self.variables]
        self.values = _stand_ins(values)
        self._replacements = _replacements(values, self.values)
        for variable in self.variables:
            if not variable.dtype.startswith("float"):
                raise discrete_parameter(variable.name)
        shapes = model.eval_rv_shapes()
        self.shapes = [tuple(map(int, shapes[value.name])) for value in values]
        self.names = element_names({v.name: tuple(shapes[v.name]) for v in self.variables})
        ends = np.cumsum([0, *map(math.prod, self.shapes)])
        self.places = {v.name: slice(ends[i], ends[i + 1]) for i, v in enumerate(self.variables)}
        self.dim = int(ends[-1])

    def plain(self, graphs: Sequence[Any]) -> list[Any]:
        """Turn graphs of the model's variables into plain tensors that depend on `values` alone."""
        graphs = self.model.replace_rvs_by_values([_unlabelled(graph) for graph in graphs])
        return _lowered(graphs, self._replacements)

    def compile(self, output: Any, *inputs: Any) -> Callable[..., Array]:
        """Turn a plain graph into a function of (n, dim) points, and of any other inputs."""
        points = pt.dmatrix("points")
        stacked = vectorize_graph(_switched(output), self.parts(points))
        if stacked.ndim == output.ndim:
            # An output that depends on no parameter has no axis of points yet.
            stacked = pt.repeat(stacked[None], points.shape[0], axis=0)
        return _compiled([points, *inputs], stacked)

    def probe(self, output: Any, *inputs: Any) -> Callable[..., Array]:
        """Work as `compile` does, but make a slow function quickly, for a handful of points."""
        point = pt.dvector("point")
        output = clone_replace(_switched(output), self.parts(point))
        function = _compiled([point, *inputs], output, mode="FAST_COMPILE")

        def evaluate(points: Floats, *others: Any) -> Array:
            with np.errstate(all="ignore"):
                return np.stack([function(point, *others) for point in points])

        return evaluate

    def expression(self, term: Any, probes: Floats, *, is_librarys: bool) -> Expression:
        """Describe a plain graph by its constants, to be evaluated at the first few probes."""
        constants = [one for one in graph_inputs([term]) if isinstance(one, pt.TensorConstant)]

        @cache
        def replacing(places: tuple[int, ...]) -> OfConstants:
            old = [constants[at] for at in places]
            singles, points = _stand_ins(old), pt.dmatrix("points")
            stacks = [pt.tensor(dtype=one.dtype, shape=(None, *one.type.shape)) for one in old]
            output = _switched(clone_replace(term, dict(zip(old, singles, strict=True))))
            given = self.parts(points) | dict(zip(singles, stacks, strict=True))
            function = _compiled([points, *stacks], vectorize_graph(output, given), "FAST_COMPILE")

            def evaluate(values: Sequence[Array]) -> Floats:
                cases = (len(values[0]) if values else 1, N_DRAWS)
                flat = (
                    one.reshape(-1, *one.shape[2:]).astype(its.dtype)
                    for one, its in zip(values, old, strict=True)
                )
                with np.errstate(all="ignore"):
                    terms = function(np.tile(probes[:N_DRAWS], (cases[0], 1)), *flat)
                shape = terms.shape[terms.ndim - term.ndim :]
                return np.broadcast_to(terms, (math.prod(cases), *shape)).reshape(*cases, *shape)

            return evaluate

        return Expression([one.data for one in constants], replacing, is_librarys)

    def gradient(self, density: Any) -> Any:
        """Differentiate a plain graph with respect to a point."""
        stable = pm.pytensorf.rewrite_pregrad(_switched(density))
        return _joined(pt.grad(stable, self.values, disconnected_inputs="ignore"))

    def constrained(self) -> Any:
        """Return a plain graph of the elements that `names` lists, on their own scales."""
        return _joined(self.plain(self.variables))

    def parts(self, points: Any) -> dict[Any, Any]:
        """Cut each value variable out of a symbolic point, or out of a stack of them."""
        stack = points.ndim - 1
        parts = {}
        for value, shape, place in zip(self.values, self.shapes, self.places.values(), strict=True):
            part = points[..., place].reshape((-1,) * stack + shape).astype(value.dtype)
            parts[value] = pt.specify_shape(part, (None,) * stack + value.type.shape)
        return parts

    def points(self, posterior: Mapping[str, Any]) -> Floats:
        """Turn constrained draws by name into unconstrained ones, as (chain, draw, dim)."""
        draws = []
        for variable in self.variables:
            if variable.name not in posterior:
                raise InputError(
                    f"The posterior has no draws of {variable.name!r}. Pass the result of sampling "
                    "this same model, with all of its free variables kept."
                )
            values = posterior[variable.name]
            if is_instance(values, "xarray.DataArray"):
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
        singles = _stand_ins(self.variables)
        outputs = [
            variable
            if (transform := self.model.rvs_to_transforms.get(variable)) is None
            else transform.forward(variable, *variable.owner.inputs)
            for variable in self.variables
        ]
        outputs = _lowered(list(map(_unlabelled, outputs)), _replacements(self.variables, singles))
        stacks = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self.variables]
        return _compiled(stacks, vectorize_graph(outputs, dict(zip(singles, stacks, strict=True))))


class Nuts:
    """This runs PyMC's own sampler on a density that depends on which observations are omitted."""

    def __init__(self, graph: Graph, density: Any, omitted: Any) -> None:
        self.graph, self.omitted = graph, omitted
        self.density = _switched(density)
        self.prepared: tuple[Any, Any, Any] | None = None

    def __call__(
        self, omitted: Floats, starts: Floats, n_draws: int, seed: int
    ) -> tuple[Floats, Flags]:
        """Return a chain from each starting point, and which of its draws diverged."""
        self.prepared = model, step, switches = self.prepared or self._prepare(omitted)
        switches.set_value(omitted)
        with _quiet():
            trace = pm.sample(
                draws=n_draws,
                chains=len(starts),
                cores=1,
                step=step,
                initvals=[{"point": point} for point in starts],
                model=model,
                random_seed=seed,
                progressbar=False,
                compute_convergence_checks=False,
            )
        return trace["posterior"]["point"].to_numpy(), trace["sample_stats"]["diverging"].to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"prepared": None}

    def _prepare(self, omitted: Floats) -> tuple[Any, Any, Any]:
        with pm.Model(model=None) as model:
            switches = pytensor.shared(omitted, shape=omitted.shape)
            parts = self.graph.parts(pm.Flat("point", shape=self.graph.dim))
            given = parts | {self.omitted: switches}
            pm.Potential("density", graph_replace(self.density, given, strict=False))
            return model, pm.NUTS(target_accept=0.9), switches


def _joined(graphs: Sequence[Any]) -> Any:
    return pt.concatenate([graph.ravel() for graph in graphs])


def _stand_ins(variables: Sequence[Any]) -> list[Any]:
    return [pt.tensor(dtype=v.dtype, shape=v.type.shape) for v in variables]


def _replacements(variables: Sequence[Any], tensors: Sequence[Any]) -> dict[Any, Any]:
    """Map each variable to its tensor, under the named dimensions that those of pymc.dims have."""
    return {v: labelled_like(v, tensor) for v, tensor in zip(variables, tensors, strict=True)}


def given_values(model: Any, law: Any) -> Any:
    """Return a distribution with values in place of its parameters' random variables."""
    inputs = model.replace_rvs_by_values(law.owner.inputs)
    return law.owner.clone_with_new_inputs(inputs).outputs[law.index]


def labelled_like(variable: Any, tensor: Any) -> Any:
    if not _is_labelled(variable):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=variable.type.dims)


def _unlabelled(graph: Any) -> Any:
    return graph.values if _is_labelled(graph) else pt.as_tensor(graph)


def _is_labelled(graph: Any) -> bool:
    """Say whether a graph has named dimensions, without loading PyTensor's experimental module."""
    return is_instance(graph, "pytensor.XTensorVariable")


def _lowered(graphs: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """Return copies without named dimensions, which a later set_data leaves alone."""
    data = [given for given in graph_inputs(graphs) if isinstance(given, SharedVariable)]
    data = [given for given in data if isinstance(given.type, HasShape)]
    frozen = _replacements(data, [pt.constant(given.get_value()) for given in data])
    copies = clone_replace(list(graphs), {**frozen, **replacements})
    # Asking for this rewrite before pymc.dims has registered it would break that later import.
    labelled = any(map(_is_labelled, ancestors(copies)))
    return rewrite_graph(copies, include=("lower_xtensor",), clone=False) if labelled else copies


def _switched(graph: Any) -> Any:
    """Return a copy in which a bad parameter gives -inf.

    Left until after vectorising, one point's failed check would fail all the points beside it.
    """
    switches = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_graph(clone_replace(graph), include=(), custom_rewrite=switches, clone=False)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _compiled(inputs: list[Any], outputs: Any, mode: str | None = None) -> Any:
    return pm.pytensorf.compile(inputs, outputs, mode=mode, on_unused_input="ignore")
