"""A regression's likelihood with the effects of its one grouping integrated out.

A fit's points always hold the effects. This likelihood serves what cannot work with them: AIC and
BIC, and the samplers that need a posterior of few dimensions with a well-defined mode.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.canonical import POISSON
from heldout.core.logspace import log_mean_exp
from heldout.core.samplers.chains import Chains
from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.rules import Rule, hermite
from heldout.effects.groups import GroupIntegrals, intercept_rules, refined
from heldout.effects.sets import Sets
from heldout.families.family import Terms, weighted
from heldout.regression.likelihood import EVERY, Independent, tiles
from heldout.regression.multilevel.covariance import EffectValues
from heldout.regression.multilevel.terms import largest_factor
from heldout.regression.parameters import Values
from heldout.regression.posterior import Posterior
from heldout.regression.terms import ETA
from heldout.support.errors import InputError

# The check overstates an integral's error, so thousands of groups leave AIC right to 0.01.
_TOLERANCE = 1e-5
# Most of a rule's nodes only look for other peaks. Those with less of the mass than this add
# nothing to a derivative, nor to the differences of derivatives that give a curvature.
_SLIGHT_SHARE = 1e-11
# An lppd that is compared with a margin of 2 needs no more draws than this, for an error of about
# 0.2, nor a higher Gauss-Hermite order for an intercept and a slope.
_LPPD_DRAWS, _LPPD_ORDER = 200, 9


@dataclass(frozen=True, eq=False)
class Marginal(Independent):
    """Its `total` and derivatives are marginal. All effects must be on eta and share a grouping."""

    rules: Sequence[Rule | None]

    @property
    def cost(self) -> int:
        first = self.rules[0]
        n_nodes = 3 if first is None else len(first.nodes)
        return 2 + n_nodes * len(self._groups) // len(self.data) if self._can_pool else n_nodes

    def integrals(self, values: Values, *, by_row: bool = False) -> GroupIntegrals:
        """Return the integrals at these values. Groups without rows are not among them.

        Unless `by_row`, each group is a single row if its rows can be `_pooled`.
        """
        members, pooled = self._groups.members, self._can_pool and not by_row

        def terms(points: slice, rows: Indices) -> Terms:
            if not pooled:
                return self.data.terms(values, rows, points)
            own = members.take(rows)
            return _pooled(self.data.terms(values, own.rows, points), own)

        roots = np.zeros((values.n_points, self._design.shape[1], self._design.shape[1]))
        for name, own in self._slots.items():
            roots[:, own, own] = values.effects[name].root
        groups = Blocks(np.arange(len(members))) if pooled else self._groups
        return GroupIntegrals(self.family, groups, self._design, roots, self.rules, terms)

    @np.errstate(all="ignore")
    def by_group(self, values: Values) -> Floats:
        """Return the log-likelihood of each group that has rows, as (point, group)."""
        integrals, members = self.integrals(values), self._groups.members
        found = np.full((values.n_points, len(members)), np.nan)
        for cells in integrals.cells(np.arange(len(members))):
            for batch in refined(cells, self.rules):
                first = batch.cells.blocks.members.starts
                places = batch.cells.draws[first], integrals.groups.of_row[batch.cells.rows[first]]
                found[places] = (batch.integrals.log_integrals - batch.integrals.prior.log_mass)[0]
        # What is left does not involve the effects.
        for points, _ in tiles(values.n_points, len(self.data), len(self.data)):
            y, eta, params = terms = self.data.terms(values, members.rows, points)
            rest = self.family.constant(y, params) + self.data.log_jacobian[members.rows]
            if self._can_pool:
                rest = rest + y * (eta - _pooled(terms, members).eta[:, members.owners])
            found[points] += members.sums(rest)
        return found

    def total(self, values: Values) -> Floats:
        return self.by_group(values).sum(axis=1)

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        """By Fisher's identity, a derivative is the posterior mean of that given the effects."""
        shape, n_slots = (values.n_points, len(self.data)), self._design.shape[1]
        # A normal integrand needs no nodes for its integral, but three for these means.
        rules = [rule or hermite(3, n_slots) for rule in self.rules]
        integrals = replace(self, rules=rules).integrals(values, by_row=True)
        slopes = {name: np.zeros(shape) for name in (*values.coefficients, *values.extras)}
        of_loadings, shares = np.zeros((*shape, n_slots)), np.full(shape, np.nan)
        for cells in integrals.cells(np.arange(len(self._groups))):
            for batch in refined(cells, rules):
                owners, places = batch.cells.blocks.of_row, (batch.cells.draws, batch.cells.rows)
                effects, weights = batch.integrals.nodes()
                weighty = (weights > _SLIGHT_SHARE).any(axis=(1, 2))
                effects, weights = effects[weighty], weights[weighty].take(owners, axis=-1)
                terms = batch.cells.at(effects)
                of_nodes = self.family.scores(*terms) if len(slopes) > 1 else {}
                of_nodes[ETA] = self.family.slope(*terms)
                for name, slope in slopes.items():
                    slope[places] = weighted(weights, of_nodes[name]).sum(axis=(0, 1))
                pulls = weighted(weights, of_nodes[ETA])[..., None] * effects.take(owners, axis=2)
                of_loadings[places] = pulls.sum(axis=(0, 1))
                of_cells = batch.integrals.log_integrals - batch.integrals.prior.log_mass
                shares[places] = (of_cells[0] / batch.cells.blocks.members.sizes)[owners]

        linear = self.data.linear(values, EVERY)
        y, _, params = self.data.terms_at(linear, values, EVERY)
        total = (shares + self.family.constant(y, params)).sum(axis=1) + self._log_jacobian
        for name, link in values.links.items():
            slopes[name] *= link.constrain(linear[name])[1]
        of_root = self._design.T @ of_loadings
        return total, Values(
            {name: slopes[name] @ self.data.matrices[name] for name in values.coefficients},
            {name: slopes[name].sum(axis=1, keepdims=True) for name in values.extras},
            {n: EffectValues(ETA, of_root[:, own, own], None) for n, own in self._slots.items()},
            values.links,
        )

    @cached_property
    def _can_pool(self) -> bool:
        """Whether the rows are Poisson with the log link, and each group has only an intercept."""
        is_intercept = self._design.shape[1] == 1 and bool((self._design == 1).all())
        return is_intercept and self.family.canonical_form() == POISSON

    @cached_property
    def _groups(self) -> Blocks:
        return Blocks(np.unique(next(iter(self.data.groups.values())), return_inverse=True)[1])

    @cached_property
    def _design(self) -> Floats:
        return np.hstack(list(self.data.loadings.values()))

    @cached_property
    def _slots(self) -> dict[str, slice]:
        """Each term's columns of the design."""
        slots, start = {}, 0
        for name, loadings in self.data.loadings.items():
            slots[name] = slice(start, start := start + loadings.shape[1])
        return slots


def _pooled(terms: Terms, groups: Sets) -> Terms:
    """Sum each group's Poisson counts and means. The sums are sufficient for its intercept."""
    return Terms(groups.sums(terms.y), np.log(groups.sums(np.exp(terms.eta))), {})


def effects_per_group(posterior: Posterior) -> int:
    """Count each group's effects, or return 0 unless all are on eta and share one grouping.

    Effects cannot be integrated together with missing predictors or fields, so those give 0.
    """
    terms = [one.term for one in posterior.parameters.effects.values()]
    apart = largest_factor(terms) == terms and not posterior.has_fields
    if not apart or any(term.predictor != ETA for term in terms):
        return 0
    return 0 if posterior.parameters.n_tilts else sum(term.shape[0] for term in terms)


def marginal_by(posterior: Posterior, rules: Sequence[Rule | None]) -> Posterior:
    """Return the posterior of the other parameters, with the effects integrated by these rules."""
    likelihood = Marginal(posterior.likelihood.family, posterior.likelihood.data, rules)
    return Posterior(replace(posterior.parameters, integrated=True), likelihood, posterior.flat)


def marginal_of(posterior: Posterior) -> Posterior | None:
    """Integrate out a single effect a group, as in (1|g). Return None for any other model."""
    if effects_per_group(posterior) != 1:
        return None
    return marginal_by(posterior, intercept_rules(posterior.likelihood.family, _TOLERANCE))


def marginal_lppd(posterior: Posterior, draws: Floats) -> float:
    """Return how well (n, dim) draws fit whole groups, with their effects integrated out.

    That is the groups' lppd, but at most the log-likelihood at the mean draw: groups that differ in
    a way that the model lacks would each find draws that suit them. It is NaN unless the effects
    share one grouping, and are few or have a closed form.
    """
    n_slots, family = effects_per_group(posterior), posterior.likelihood.family
    if n_slots == 0 or (n_slots > 2 and not family.normal_in_eta):
        return math.nan
    rule = None if family.normal_in_eta else hermite(_LPPD_ORDER, n_slots)
    marginal = marginal_of(posterior) or marginal_by(posterior, [rule])
    assert isinstance(marginal.likelihood, Marginal)
    draws = draws[:, : marginal.parameters.dim]
    points = np.vstack([draws.mean(axis=0), draws[:: max(len(draws) // _LPPD_DRAWS, 1)]])
    terms = marginal.likelihood.by_group(marginal.parameters.values(points))
    return float(np.minimum(terms[0].sum(), log_mean_exp(terms[1:]).sum()))


def with_drawn_effects(posterior: Posterior, chains: Chains, seed: int) -> Chains:
    """Complete draws of `marginal_of(posterior)` with a draw of the effects given each.

    Draws from an approximation keep their importance weights, since the effects' draws are exact.
    """
    marginal, points = marginal_of(posterior), np.concatenate(chains.points)
    assert marginal is not None
    assert isinstance(marginal.likelihood, Marginal)
    (codes,) = posterior.likelihood.data.groups.values()
    fitted, n_groups = np.unique(codes), posterior.parameters.dim - points.shape[1]
    # A refit may lack all the rows of a group, whose effect then has its prior.
    effects = np.random.default_rng([seed, 1]).standard_normal((len(points), n_groups))
    integrals = marginal.likelihood.integrals(marginal.parameters.values(points))
    effects[:, fitted] = integrals.drawn(np.arange(len(fitted)), seed)[..., 0]
    if np.isnan(effects).any():
        raise InputError(
            "The group effects could not be integrated at some draws, which lie far from the data. "
            "Use method='auto', or give tighter priors."
        )
    whole, log_q = np.hstack([points, effects]), chains.log_q
    if log_q is not None:
        given_rest = posterior.log_density(whole) - marginal.log_density(points)
        log_q = log_q + given_rest.reshape(log_q.shape)
    return chains._replace(points=whole.reshape(*chains.points.shape[:2], -1), log_q=log_q)
