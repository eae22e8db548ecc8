"""The terms of a PyMC model's density, sorted into observations and potentials."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.utils import CheckParameterValue
from pymc.model.transform.basic import remove_minibatched_nodes
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from heldout.core.types import Array, Flags, Floats
from heldout.labels.layout import Axis, as_coords
from heldout.models.adapters.accounting import account_for, censored_variable
from heldout.models.adapters.expressions import Expression
from heldout.models.adapters.observed import (
    ScoredVariable,
    chosen_names,
    is_single_vector,
    places_among,
)
from heldout.models.adapters.potentials import Potential, ProbedLaw
from heldout.models.adapters.pymc.graph import Graph, given_values, labelled_like
from heldout.models.adapters.pymc.latent import censored_values
from heldout.models.adapters.vectors import Vectors
from heldout.support.errors import InputError


class PymcTerms:
    """`likelihood` says what is scored, and `graphs` holds the terms that it refers to.

    `unscored` names the other observed arrays, and `findings` any doubt about the terms.
    """

    def __init__(
        self,
        graph: Graph,
        probes: Floats,
        var: str | Sequence[str] | None,
        prior_terms: str | Sequence[str],
    ) -> None:
        self.graph, self.model, self.probes = graph, graph.model, probes
        observed = [one.name for one in self.model.observed_RVs]
        potentials = [one.name for one in self.model.potentials]
        names = chosen_names(observed, potentials, var)
        others = (name for name in observed if name not in names)
        self.unscored = [name for name in others if data_of(self.model, name).size > 1]
        every = [*self.model.free_RVs, *self.model.observed_RVs, *self.model.potentials]
        terms = graph.plain(self.model.logp(vars=every, jacobian=True, sum=False))
        self.density = pt.add(0.0, *(term.sum() for term in terms))
        self.graphs = {one.name: term for one, term in zip(every, terms, strict=True)}

        scored = [name for name in names if name in observed]
        imputed = list(censored_values(graph, [self.model[name] for name in names], probes))
        self.graphs |= {one.name: one.term for one in imputed}
        self.likelihood, self.findings = account_for(
            {name: self._observed(name) for name in scored},
            {name: self._potential(name) for name in potentials},
            {name: self._probed_law(name) for name in scored},
            names,
            prior_terms,
            [censored_variable(name, self._axes(name, y.shape), y) for name, _, y in imputed],
        )

    def _observed(self, name: str) -> ScoredVariable:
        """Describe an observed variable, and put its unweighted term for each cell in `graphs`."""
        variable = self.model[name]
        term, weights = self._without_weights(self.graphs[name])
        self.graphs[name], probes = term, self._probe(term)
        whole, y, cells = self._with_gaps(name)
        law = _law_of(variable)
        if cells.all():
            seen = np.ones(probes.shape[1:], dtype=bool)
        else:
            seen = np.asarray(cells.any(axis=tuple(range(-law.owner.op.ndim_supp, 0))))
        observed = ScoredVariable(
            name=whole,
            axes=self._axes(whole, seen.shape),
            seen=seen,
            shares={name: 1.0},
            weights=weights,
            y=y,
            discrete=not variable.dtype.startswith("float"),
        )
        if is_single_vector(seen.shape, y):
            return self._by_element(observed, name, cells, probes)
        if cells.all():
            return replace(observed, trials=self._trials(law))
        if cells[seen].all() and probes[0].size == observed.n_obs:
            self.graphs[name] = term.ravel()[places_among(seen)]
            return observed
        # PyMC's term for a row includes the density of its imputed cells.
        vectors = self._vectors(law, np.nan_to_num(y))
        if vectors is None:
            raise InputError(
                f"Some rows of {whole!r} are partly imputed, and the density of their observed "
                "cells is known only for MvNormal and MvStudentT. Drop those rows and sample again."
            )
        self.graphs[name] = vectors.log_marginal(cells.astype(np.float64))
        return observed

    def _by_element(
        self, observed: ScoredVariable, name: str, cells: Flags, probes: Floats
    ) -> ScoredVariable:
        """Split one multivariate observation into its elements, if they are jointly normal or t."""
        law, y = _law_of(self.model[name]), np.nan_to_num(np.asarray(observed.y))
        stack = self._vectors(law, y)
        if not (vectors := stack.single(y.size) if stack else self._as_normal(law, y, probes)):
            return observed
        self.graphs[name] = vectors
        axes = self._axes(observed.name, y.shape)
        return replace(observed, axes=axes, seen=cells, dependent=True)

    def _vectors(self, law: Any, y: Floats) -> Vectors | None:
        if isinstance(law.owner.op, pm.MvNormal.rv_type):
            df, (mean, scale) = None, self.graph.plain(law.owner.inputs[-2:])
        elif isinstance(law.owner.op, pm.MvStudentT.rv_type):
            df, mean, scale = self.graph.plain(law.owner.inputs[-3:])
            df = df.astype("float64")
        else:
            return None
        return Vectors(pt, pt.gammaln, y - mean, scale, df)

    def _as_normal(self, law: Any, y: Floats, probes: Floats) -> Vectors | None:
        """Return the normal with the term's slope and curvature in y, if that is its density."""
        value = pt.tensor(dtype="float64", shape=(y.size,))
        try:
            term = pm.logp(
                given_values(self.model, law), labelled_like(law, value.reshape(y.shape))
            )
            slope = pt.grad(self.graph.plain([term])[0].sum(), value)
            steps = y.ravel() + np.eye(y.size + 1, y.size, -1)
            slopes = vectorize_graph(slope, {value: pt.as_tensor(steps)})
            scale = pt.linalg.inv(slopes[0] - slopes[1:])
            vectors = Vectors(pt, pt.gammaln, -scale @ slopes[0], scale)
            ours = self._probe(vectors.log_marginal(np.ones(y.size)))
        except Exception:  # A custom density may raise anything, and is then no normal.
            return None
        return vectors if np.allclose(ours, probes.ravel(), rtol=1e-6, atol=1e-5) else None

    def _potential(self, name: str) -> Potential:
        whole = term = self.graphs[name]
        if isinstance(_op_of(term), Sum) and term.ndim == 0:
            term = term.owner.inputs[0]
        term, weights = self._without_weights(term)
        self.graphs[name], probes = term, self._probe(term)
        shape = np.broadcast_shapes(weights.shape, probes.shape[1:])
        inputs = list(graph_inputs([whole]))
        shapes = dict(zip(self.graph.values, self.graph.shapes, strict=True))
        return Potential(
            name=name,
            axes=self._axes(name, shape),
            probes=np.stack([np.broadcast_to(probe, shape) for probe in probes]),
            weights=weights,
            expression=self.graph.expression(
                term, self.probes, is_librarys=isinstance(_op_of(term), CheckParameterValue)
            ),
            reads_declared_data=bool(
                set(ancestors([self.model[name]], self.model.free_RVs)) & set(self.model.data_vars)
            ),
            constants=[one.data for one in inputs if isinstance(one, pt.TensorConstant)],
            operations={str(_op_of(one)) for one in ancestors([whole])},
            parameter_lengths={length for one in inputs for length in shapes.get(one, ())},
        )

    def _without_weights(self, term: Any) -> tuple[Any, Floats]:
        """Split `weights * log density`. A product such as `time * -rate` is left whole."""
        if isinstance(_op_of(term), ps.Mul) and len(factors := term.owner.inputs) == 2:
            for fixed, rest in (factors, factors[::-1]):
                weights = self._constant(fixed)
                if weights is None or (weights < 0).any() or self._constant(rest) is not None:
                    continue
                by_pymc = any(
                    isinstance(_op_of(one), CheckParameterValue) for one in ancestors([rest])
                )
                if by_pymc or (np.ptp(weights) > 0 and isinstance(_op_of(rest), ps.Add | ps.Sub)):
                    return rest, weights.astype(np.float64)
        return term, np.ones(())

    def _trials(self, law: Any) -> Array | None:
        if not isinstance(law.owner.op, pm.Binomial.rv_type | pm.BetaBinomial.rv_type):
            return None
        return self._constant(self.graph.plain(law.owner.op.dist_params(law.owner)[:1])[0])

    def _probed_law(self, name: str) -> ProbedLaw:
        @cache
        def log_cdf_function() -> Any:
            bound = pt.dscalar()
            try:
                law = given_values(self.model, self.model[name])
                log_cdf = pm.logcdf(law, labelled_like(law, bound[(None,) * law.type.ndim]))
            except Exception:  # PyMC has no one error for a distribution that lacks this function.
                return lambda points, _: np.full(len(points), np.nan)
            return self.graph.probe(self.graph.plain([log_cdf])[0].ravel()[0], bound)

        return ProbedLaw(
            log_lik=lambda: self._probe(self.graphs[name]),
            cdf=lambda bound: np.exp(log_cdf_function()(self.probes, bound)),
            expression=self._expression(name),
        )

    def _expression(self, name: str) -> Expression:
        steps = ancestors([self.model[name]], self.model.free_RVs)
        laws = (_op_of(one) for one in steps if one not in self.model.free_RVs)
        is_librarys = not any(isinstance(op, CustomDistRV | CustomSymbolicDistRV) for op in laws)
        # The elements of one vector have no terms of their own to move.
        term = self.graphs[name]
        term = term.residual if isinstance(term, Vectors) else term
        return self.graph.expression(term, self.probes, is_librarys=is_librarys)

    def _with_gaps(self, name: str) -> tuple[str, Array, Flags]:
        """Return the name, data and seen cells of a variable before PyMC split off its gaps."""
        model, whole = self.model, name.removesuffix("_observed")
        y = data_of(model, name)
        if whole not in model.named_vars or f"{whole}_unobserved" not in model.named_vars:
            return name, y, np.ones(y.shape, dtype=bool)
        imputed = model[f"{whole}_unobserved"]
        gaps = np.full(self._probe(self.graph.plain([imputed])[0]).shape[1:], np.nan, imputed.dtype)
        joined = clone_replace(
            model[whole], {model[name]: pt.constant(y), imputed: pt.constant(gaps)}
        )
        y = self._probe(self.graph.plain([joined])[0])[0]
        return whole, y, ~np.isnan(y)

    def _axes(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        dims = [*(self.model.named_vars_to_dims.get(name) or ()), *[None] * len(shape)]
        axes = []
        for size, dim in zip(shape, dims, strict=False):
            coords = self.model.coords.get(dim)
            labelled = coords is not None and len(coords) == size
            axes.append(Axis(size, dim, as_coords(coords) if labelled else None))
        return tuple(axes)

    def _constant(self, graph: Any) -> Array | None:
        """Return a graph's value, or None if it depends on the parameters."""
        if set(graph_inputs([graph])) & set(self.graph.values):
            return None
        return self._probe(graph)[0]

    def _probe(self, graph: Any) -> Floats:
        return self.graph.probe(graph)(self.probes)


def with_all_data(model: Any) -> tuple[Any, set[str]]:
    """Return the model without its minibatches, and the observed variables that had them."""

    def batched(graph: Any) -> bool:
        return any(isinstance(_op_of(one), MinibatchOp) for one in ancestors([graph]))

    names = {one.name for one in model.observed_RVs if batched(model.rvs_to_values[one])}
    if names or any(map(batched, [*model.observed_RVs, *model.potentials])):
        model = remove_minibatched_nodes(model)
    return model, names


def data_of(model: Any, name: str) -> Array:
    """Return the values of an observed variable or a data container."""
    variable = model.rvs_to_values.get(model[name], model[name])
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    return np.array(
        variable.data if isinstance(variable, Constant) else variable.eval(mode="FAST_COMPILE")
    )


def _law_of(variable: Any) -> Any:
    """Return the random variable inside PyMC's wrappers for gaps and for total_size."""
    wrappers = (PartialObservedRV, MinibatchRandomVariable)
    return _law_of(variable.owner.inputs[0]) if isinstance(_op_of(variable), wrappers) else variable


def _op_of(graph: Any) -> Any:
    """Return what computes a graph's output. For an elementwise operation, it is the scalar one."""
    op = graph.owner and graph.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else op
