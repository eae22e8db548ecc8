"""The likelihoods of ordered and unordered categories, summed over all categories at once.

A family gives each row's derivative in each of its parameters. With dozens of categories that is
far more work than their sums need. These classes serve models without effects, weights or gaps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.categories import Cumulative
from heldout.regression.design_products import Selection
from heldout.regression.likelihood import Independent, tiles
from heldout.regression.parameters import Values
from heldout.regression.terms import ETA

# The exponential of 709 overflows.
_LARGEST_LOG_ODDS = 600


@dataclass(frozen=True, eq=False)
class Ordinal(Independent):
    """A cumulative model whose gaps have no formulas."""

    family: Cumulative

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        total, slopes = np.zeros(values.n_points), np.zeros_like(values.coefficients[ETA])
        scores = np.zeros((values.n_points, len(self.family.extras)))
        for points, rows in self._tiles(values):
            terms = self.data.terms(values, rows, points)
            total[points] += self._tile_total(*terms)
            (of_low, of_high), k = self.family.threshold_slopes(*terms), terms.y.astype(np.intp)
            slopes[points] -= self.data.columns[ETA].summed(of_low + of_high, rows)
            scores[points] += of_low @ self.family.moves[k] + of_high @ self.family.moves[k + 1]
        of_gaps = {gap.name: scores[:, j, None] for j, gap in enumerate(self.family.extras)}
        return total, Values({ETA: slopes}, of_gaps, {}, values.links)


class Multinomial(Independent):
    """A categorical model. The log odds of all its categories have the same columns and offset."""

    def pointwise(self, values: Values, rows: Indices) -> Floats:
        coefficients, terms = self._stacked(values), np.empty((values.n_points, len(rows)))
        for points, part in tiles(*terms.shape, depth=coefficients.shape[1]):
            terms[points, part] = self._softmax(coefficients[points], rows[part])[0]
        return terms

    def total(self, values: Values) -> Floats:
        coefficients, total = self._stacked(values), np.zeros(values.n_points)
        for points, rows in tiles(len(total), len(self.data), depth=coefficients.shape[1]):
            total[points] += self._softmax(coefficients[points], rows)[0].sum(axis=1)
        return total

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        coefficients, total = self._stacked(values), np.zeros(values.n_points)
        slopes = np.tile(self._observed, (len(total), 1, 1))
        for points, rows in tiles(len(total), len(self.data), depth=coefficients.shape[1]):
            terms, odds, sums = self._softmax(coefficients[points], rows)
            total[points] += terms.sum(axis=1)
            slopes[points] -= odds @ (self._transposed[:, rows] / sums[:, None]).mT
        by_name = {name: slopes[:, k] for k, name in enumerate(self._names, start=1)}
        return total, Values(by_name, {}, {}, values.links)

    def _stacked(self, values: Values) -> Floats:
        """Return the coefficients as (point, category, column). The first category's are 0."""
        own = [values.coefficients[name] for name in self._names]
        return np.stack([np.zeros_like(own[0]), *own], axis=1)

    def _softmax(self, coefficients: Floats, rows: Selection) -> tuple[Floats, Floats, Floats]:
        """Return the rows' terms, their (point, category, row) odds, and the sums of those."""
        log_odds = coefficients @ self._transposed[:, rows]
        if (offset := self.data.offsets[ETA][rows]).any():
            log_odds[:, 1:] += offset
        # The first category's log odds are 0, so a sum can overflow but never vanish.
        if not log_odds.max() < _LARGEST_LOG_ODDS:
            log_odds -= log_odds.max(axis=1, keepdims=True)
        places = self.data.y[rows].astype(np.intp) * len(offset) + np.arange(len(offset))
        observed = log_odds.reshape(len(log_odds), -1).take(places, axis=1)
        odds = np.exp(log_odds, out=log_odds)
        sums = odds.sum(axis=1)
        return observed - np.log(sums), odds, sums

    @cached_property
    def _names(self) -> list[str]:
        """The linear predictors, in the order of their categories."""
        return [ETA, *(extra.name for extra in self.family.extras)]

    @cached_property
    def _transposed(self) -> Floats:
        return np.ascontiguousarray(self.data.matrices[ETA].T)

    @cached_property
    def _observed(self) -> Floats:
        """The sum of each column over the rows of each category, as (category, column)."""
        return (self.data.y == np.arange(len(self._names) + 1)[:, None]) @ self.data.matrices[ETA]
