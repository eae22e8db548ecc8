"""The closed forms that hold when the likelihood is normal in the linear predictor."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from heldout.core.quadrature.rules import Resolved, normal_nodes
from heldout.core.types import Floats, Indices
from heldout.effects.intercepts.integrands import GroupIntegrands
from heldout.effects.intercepts.marginals import TOLERANCE, Grouping, Intercepts, TermsOf
from heldout.families.family import Family, Likelihood, Statistic, Terms


def intercepts_for(
    likelihood: Likelihood,
    grouping: Grouping,
    sd: Floats,
    terms: TermsOf,
    tolerance: float = TOLERANCE,
) -> Intercepts:
    """Return the closed forms where they hold, and quadrature elsewhere."""
    kind = NormalIntercepts if likelihood.normal_in_eta else Intercepts
    return kind(likelihood, grouping, sd, terms, tolerance)


class NormalIntercepts(Intercepts):
    """An intercept's posterior is then normal, and so is a row given the others."""

    likelihood: Family

    def expectation(self, rows: Indices, statistic: Statistic) -> Floats:
        """The statistic must itself be a mean over the response's distribution."""
        terms = self.terms(slice(None), rows)
        mean, variance = self._without(rows, terms)
        sigma = np.sqrt(terms.params["sigma"] ** 2 + variance)
        return statistic(terms.y, terms.eta + mean, terms.params | {"sigma": sigma})

    def effects_without(self, rows: Indices, shares: Floats) -> Floats:
        mean, variance = self._without(rows, self.terms(slice(None), rows))
        return mean + np.sqrt(variance) * ndtri(shares)

    def effects(self, groups: Indices, shares: Floats) -> Floats:
        mean, variance = self._posterior(*self._evidence(groups))
        return mean + np.sqrt(variance) * ndtri(shares)

    def _resolve(self, chunk: GroupIntegrands) -> Iterator[Resolved[GroupIntegrands]]:
        slope, curvature = chunk.slopes(np.zeros(len(chunk)))
        centre, width = slope / (curvature + 1), (curvature + 1) ** -0.5
        log_integral = chunk.log_value(centre) - centre**2 / 2 + np.log(width)
        yield Resolved(chunk, normal_nodes(centre, width, log_integral))

    def _given_others(self, rows: Indices) -> Floats:
        return self.expectation(rows, self.likelihood.log_prob)

    def _without(self, rows: Indices, terms: Terms) -> tuple[Floats, Floats]:
        """Return the mean and variance of each row's intercept, given the other observed rows."""
        groups, which = np.unique(self.grouping.codes[rows], return_inverse=True)
        pull, precision = self._evidence(groups)
        own = rows < len(self.grouping.members.rows)
        return self._posterior(
            pull[:, which] - own * self.likelihood.slope(*terms),
            np.maximum(precision[:, which] - own * self.likelihood.curvature(*terms), 0),
        )

    def _evidence(self, groups: Indices) -> tuple[Floats, Floats]:
        """Return each group's sums of residuals over their variances, and of precisions."""
        sets = self._members_of(groups)
        pull, precision = np.zeros((2, len(self.sd), len(groups)))
        for draws, columns, terms in self._tiles(sets):
            starts = sets.starts[columns] - sets.starts[columns[0]]
            pull[draws, columns] = np.add.reduceat(self.likelihood.slope(*terms), starts, axis=1)
            precision[draws, columns] = np.add.reduceat(
                self.likelihood.curvature(*terms), starts, axis=1
            )
        return pull, precision

    def _posterior(self, pull: Floats, precision: Floats) -> tuple[Floats, Floats]:
        prior = self.sd[:, None] ** 2
        variance = prior / (1 + prior * precision)
        return variance * pull, variance
