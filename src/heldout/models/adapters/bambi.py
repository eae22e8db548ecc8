"""`heldout.from_bambi`"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.adapters.adapted import Adapted, in_batches
from heldout.models.adapters.pymc import PymcParts, posterior_of
from heldout.models.families import family_named
from heldout.models.families.family import Family, Terms
from heldout.models.formula.rows import Rows
from heldout.models.model import Model
from heldout.models.multilevel.choice import intercepts_for
from heldout.models.multilevel.intercepts import Grouping, Intercepts
from heldout.results.finding import Finding
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError
from heldout.support.extras import require

# Bambi's family: ours, and Bambi's name for each of our parameters. psi is 1 - zi.
_FAMILIES: dict[str, tuple[str, dict[str, str]]] = {
    "gaussian": ("gaussian", {"sigma": "sigma"}),
    "t": ("student", {"sigma": "sigma", "nu": "nu"}),
    "poisson": ("poisson", {}),
    "negativebinomial": ("negbin", {"phi": "alpha"}),
    "zero_inflated_poisson": ("zip", {"zi": "psi"}),
    "zero_inflated_negativebinomial": ("zinb", {"phi": "alpha", "zi": "psi"}),
    "bernoulli": ("bernoulli", {}),
    "binomial": ("binomial", {}),
    "gamma": ("gamma", {"shape": "alpha"}),
}


def from_bambi(model: Any, idata: Any, *, integrate: bool = True) -> Model:
    """A Bambi model with its draws, ready to be scored, repaired and refitted.

    Args:
        model: the `bambi.Model`.
        idata: what its `fit` returned. It need not hold the log-likelihood.
        integrate: integrate out the group effects of a model with a single random intercept.
    """
    bambi = require("bambi", extra="pymc", purpose="from_bambi")
    if not isinstance(model, bambi.Model):
        raise InputError("from_bambi takes the bambi.Model first, and then what its fit returned.")
    if not model.built:
        model.build()
    parts = PymcParts(model.backend.model, idata, _as_sampled(model, posterior_of(idata)), None)
    terms = _group_terms(model)
    marginal = _Marginal.of(model, parts, terms[0]) if integrate and len(terms) == 1 else None
    adapted = _BambiModel(model, parts, marginal)
    if integrate and terms and marginal is None:
        message = (
            "The group effects were not integrated out, which needs a single normal random "
            "intercept and a family and link of heldout.fit. With few observations per group, "
            "expect high Pareto k."
        )
        adapted.findings = (Finding("not_integrated", message),)
    return adapted


class _BambiModel(Adapted):
    def __init__(self, model: Any, parts: PymcParts, marginal: "_Marginal | None") -> None:
        functions = marginal or parts
        # With dropna, Bambi fits the rows that are complete in the columns it uses.
        self._rows = Rows.of(model.data).complete(_main(model).design.response.data.columns)
        super().__init__(
            layout=self._rows.layout(),
            draws=functions.points,
            log_density=functions.log_density,
            log_lik=functions.log_lik,
            joint=marginal and marginal.joint,
            refit=functions.refit,
            y=parts.y,
            measure=parts.measure,
        )
        self.formula = model.formula.main
        self.blocks = None if marginal is None else marginal.grouping.codes
        self._parts = parts

    def column(self, name: str) -> Array:
        """A column of the model's table, on the rows that were fitted."""
        return self._rows.column(name).to_numpy(copy=True)

    def conditional_terms(self) -> tuple[LogLik, Floats]:
        """The log-likelihood given the group effects, and its value at the posterior mean."""
        given = self._parts.adapted()
        at_mean = given.log_lik(given.posterior_mean()[None], np.arange(self.n_obs))[0]
        return replace(given.to_loglik(), layout=self.layout), at_mean


class _Marginal:
    """The posterior of the other parameters, with the group intercepts integrated out."""

    def __init__(self, model: Any, parts: PymcParts, term: Any) -> None:
        ours, names = _FAMILIES[model.family.name]
        self.family: Family = family_named(ours)
        self.parts, self.names = parts, list(names)
        self.grouping = Grouping.of(np.asarray(term.group_index, dtype=np.intp))
        graph, backend, (name, sd_name) = parts.graph, model.backend, _names_of(term)
        effects = f"{name}_offset" if f"{name}_offset" in graph.places else name
        self.others = np.delete(np.arange(graph.dim), graph.places[effects])
        self.points = parts.points[..., self.others]

        def value_of(parameter: str) -> Any:
            component = backend.components[parameter]
            if parameter in backend.distributional_components:
                return graph.model[component.component.alias or parameter]
            return component.output

        sd = graph.model.named_vars.get(sd_name, term.prior.args["sigma"])
        eta = backend.components[model.family.likelihood.parent].output
        extras = [1 - value_of(n) if n == "psi" else value_of(n) for n in names.values()]
        prior = graph.model.logp(vars=[v for v in graph.variables if v.name != effects])
        self._evaluate = graph.compile([prior, *graph.in_values([sd, eta, *extras])])
        self.y = np.asarray(parts.y, dtype=np.float64)
        self.given = {}
        if self.family.given:
            counts = np.asarray(_main(model).design.response.design_matrix, dtype=np.float64)
            self.given["trials"] = counts[None, :, 1]

    @classmethod
    def of(cls, model: Any, parts: PymcParts, term: Any) -> "_Marginal | None":
        """None unless this is a normal intercept in a likelihood that we can reproduce."""
        if not (
            model.family.name in _FAMILIES
            and term.kind == "intercept"
            and term in _main(model).group_specific_terms.values()
            and term.prior.name == "Normal"
            and np.all(term.prior.args.get("mu", 0) == 0)
            and "sigma" in term.prior.args
            and not parts.graph.model.potentials
        ):
            return None
        marginal = cls(model, parts, term)
        # Another link, censoring, truncation or weights all show as a different likelihood.
        probe = parts.points[0, :: max(parts.points.shape[1] // 5, 1)]
        rows = np.arange(len(marginal.y))
        _, sd, terms = marginal._unpacked(probe)
        with np.errstate(all="ignore"):
            ours = marginal.family.log_prob(*terms(slice(None), rows))
        same = np.allclose(ours, parts.log_lik(probe, rows), rtol=1e-5, atol=1e-5)
        return marginal if same and sd.shape == (len(probe), 1) else None

    def log_density(self, points: Floats) -> Floats:
        members = self.grouping.members
        return self._with_intercepts(points, lambda prior, own: prior + own.log_total(members))

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        return self._with_intercepts(points, lambda _, own: own.pointwise(indices))

    def joint(self, points: Floats, indices: Indices) -> Floats:
        return self._with_intercepts(points, lambda _, own: own.joint(indices))

    def refit(self, kept: Indices, seed: int) -> Floats:
        return self.parts.refit(kept, seed)[..., self.others]

    def _with_intercepts(
        self, points: Floats, use: Callable[[Floats, Intercepts], Floats]
    ) -> Floats:
        def evaluate(batch: Floats) -> Floats:
            # With the effects at 0, the linear predictor is that without them.
            whole = np.zeros((len(batch), self.parts.graph.dim))
            whole[:, self.others] = batch
            prior, sd, terms = self._unpacked(whole)
            return use(prior[:, 0], intercepts_for(self.family, self.grouping, sd[:, 0], terms))

        return in_batches(evaluate, points, self.parts.width)

    def _unpacked(self, points: Floats) -> tuple[Floats, Floats, Callable[[slice, Indices], Terms]]:
        prior, sd, eta, *extras = (v.reshape(len(points), -1) for v in self._evaluate(points))
        params = dict(zip(self.names, extras, strict=True)) | self.given

        def terms(draws: slice, rows: Indices) -> Terms:
            def part(values: Floats) -> Floats:
                return np.broadcast_to(values, (len(points), len(self.y)))[draws][:, rows]

            return Terms(self.y[rows], part(eta), {name: part(v) for name, v in params.items()})

        return prior, sd, terms


def _as_sampled(model: Any, posterior: dict[str, Any]) -> dict[str, Any]:
    """Undo Bambi's tidying of the draws: it drops the offsets, and uncentres the intercepts."""
    for component in model.backend.distributional_components.values():
        terms = component.component
        if model.center_predictors and terms.intercept_term and terms.common_terms:
            intercept = terms.intercept_term.alias or terms.intercept_term.name
            if intercept not in posterior:
                continue
            draws = _values(posterior[intercept])
            slopes = np.concatenate(
                [
                    _values(posterior[term.alias or term.name]).reshape(
                        *draws.shape[:2], -1, *draws.shape[2:]
                    )
                    for term in terms.common_terms.values()
                ],
                axis=2,
            )
            centres = component.design_matrix_without_intercept.mean(axis=0)
            posterior[intercept] = draws + np.tensordot(slopes, centres, axes=(2, 0))

    for term in _group_terms(model):
        name, sd = _names_of(term)
        if name in posterior and sd in posterior:
            posterior.setdefault(f"{name}_offset", posterior[name] / posterior[sd])
    return posterior


def _values(draws: Any) -> Floats:
    return draws.transpose("chain", "draw", ...).to_numpy()


def _group_terms(model: Any) -> list[Any]:
    built = model.backend.distributional_components.values()
    return [term for one in built for term in one.component.group_specific_terms.values()]


def _main(model: Any) -> Any:
    """The terms of the main formula. Only the backend names them alike in all versions."""
    return model.backend.components[model.family.likelihood.parent].component


def _names_of(term: Any) -> tuple[str, str]:
    """What the posterior calls a term's effects, and their SD."""
    name = term.alias or term.name
    return name, f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
