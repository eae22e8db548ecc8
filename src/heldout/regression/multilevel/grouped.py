"""The marginal likelihood of a regression with one normal intercept per group."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.intercepts.marginals import TOLERANCE, Grouping, Intercepts
from heldout.effects.intercepts.normal import intercepts_for
from heldout.families.family import Statistic, Terms, weighted
from heldout.regression.likelihood import EVERY, Data, Independent
from heldout.regression.multilevel.covariance import EffectValues
from heldout.regression.parameters import Values
from heldout.regression.terms import ETA
from heldout.sources.loglik import Columns, as_indices

# The errors that this leaves average under 1e-5 a group, far below what draws can show.
_SAMPLING_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Grouped(Independent):
    """Each row's term is given the other rows of its group, so the terms do not add up."""

    effect: str
    """This names the effect term that is integrated out."""
    n_observed: int | None = None
    """Any rows after these are only to be predicted."""
    tolerance: float = TOLERANCE

    @property
    def cost(self) -> int:
        return 3 if self.family.normal_in_eta else 30

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping.of(self.data.groups[self.effect], self.n_observed)

    def for_sampling(self) -> Self:
        return replace(self, tolerance=_SAMPLING_TOLERANCE)

    def predicting(self, new: Data) -> Self:
        return replace(self, data=self.data.followed_by(new), n_observed=len(self.data))

    def intercepts(self, values: Values) -> Intercepts:
        def terms(points: slice, rows: Indices) -> Terms:
            return self.data.terms(values, rows, points)

        sd = values.effects[self.effect].root[:, 0, 0]
        return intercepts_for(self.family, self.grouping, sd, terms, self.tolerance)

    def pointwise(self, values: Values, rows: Indices) -> Floats:
        return self.intercepts(values).pointwise(rows) + self.data.log_jacobian[rows]

    def joint(self, values: Values, rows: Indices) -> Floats:
        return self.intercepts(values).joint(rows) + self.data.log_jacobian[rows].sum()

    def additive(self, values: Values) -> Floats:
        """Each group's term is shared equally among its rows."""
        codes, members = self.grouping
        shared = self.intercepts(values).log_marginals(members)[:, codes] / members.sizes[codes]
        return shared + self.data.log_jacobian

    def total(self, values: Values) -> Floats:
        return self.intercepts(values).log_total(self.grouping.members) + self._log_jacobian

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        """By Fisher's identity, the derivative is the mean of the conditional one."""
        n, intercepts = values.n_points, self.intercepts(values)
        total = intercepts.constants(self.grouping.members) + self._log_jacobian
        slopes = {name: np.zeros((n, len(self.data))) for name in values.coefficients}
        scores, of_sd = {name: np.zeros((n, 1)) for name in values.extras}, np.zeros(n)
        for cells, nodes in intercepts.posteriors():
            total += np.bincount(cells.draw, nodes.log_integral(), n)
            z, shares = nodes.probabilities()
            terms, weights, draw = cells.at(z), cells.per_entry(shares), cells.per_entry(cells.draw)
            slope = weighted(weights, self.family.slope(*terms))
            slopes[ETA][draw, cells.rows] = slope.sum(axis=0)
            of_sd += np.bincount(draw, (slope * cells.per_entry(z)).sum(axis=0), n)
            of_entries = self.family.scores(*terms) if scores or values.links else {}
            for name, score in scores.items():
                score[:, 0] += np.bincount(draw, weighted(weights, of_entries[name]).sum(axis=0), n)
            for name in values.links:
                slopes[name][draw, cells.rows] = weighted(weights, of_entries[name]).sum(axis=0)
        for name, link in values.links.items():
            slopes[name] *= link.constrain(self.data.linear(values, EVERY)[name])[1]
        coefficients = {name: slope @ self.data.matrices[name] for name, slope in slopes.items()}
        effects = {self.effect: EffectValues(ETA, of_sd[:, None, None], None)}
        return total, Values(coefficients, scores, effects, values.links)

    def expectation(self, values: Values, rows: Indices, statistic: Statistic) -> Floats:
        return self.intercepts(values).expectation(rows, statistic)

    def simulate_without(self, values: Values, rows: Indices, rng: np.random.Generator) -> Floats:
        """Draw a new response for each row, as all of these rows are left out together."""
        (codes, members), (_, eta, params) = self.grouping, self.data.terms(values, rows)
        rest = Grouping(codes, members.keeping(~np.isin(members.rows, rows)))
        groups, which = np.unique(codes[rows], return_inverse=True)
        shares = rng.random((values.n_points, len(groups)))
        effects = replace(self.intercepts(values), grouping=rest).effects(groups, shares)
        return self.family.simulate(eta + effects[:, which], params, rng)

    def simulate(self, values: Values, rows: Indices, rng: np.random.Generator) -> Floats:
        _, eta, params = self.data.terms(values, rows)
        effects = self.intercepts(values).effects_without(rows, rng.random(eta.shape))
        return self.family.simulate(eta + effects, params, rng)


@dataclass(frozen=True, eq=False)
class GivenIntercepts:
    """This fetches the terms given draws of the intercepts, which are made when first needed."""

    likelihood: Grouped
    values: Values
    seed: int
    _drawn: dict[int, Floats] = field(default_factory=dict, init=False)
    portable = True

    def __call__(self, columns: Columns) -> Floats:
        rows = as_indices(columns)
        return self._terms(self.values, self._intercepts(rows), rows)

    def at_mean(self, mean: Values, weights: Floats) -> Floats:
        """Return the terms at these values, and at the weighted mean of each intercept's draws."""
        rows = np.arange(len(self.likelihood.data))
        return self._terms(mean, weights[None] @ self._intercepts(rows), rows)[0]

    def _intercepts(self, rows: Indices) -> Floats:
        codes = self.likelihood.grouping.codes[rows].tolist()
        if new := sorted({code for code in codes if code not in self._drawn}):
            drawn = self.likelihood.intercepts(self.values).drawn(np.array(new), self.seed)
            self._drawn.update(zip(new, drawn.T, strict=True))
        return np.array([self._drawn[code] for code in codes]).T

    @np.errstate(over="ignore")
    def _terms(self, values: Values, intercepts: Floats, rows: Indices) -> Floats:
        data, family = self.likelihood.data, self.likelihood.family
        terms = data.terms(values, rows).shifted(intercepts)
        return family.log_prob(*terms) + data.log_jacobian[rows]
