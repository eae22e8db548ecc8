"""The reference model, as the draws that submodels are fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp
from heldout.core.types import Floats
from heldout.families.family import Family, Terms
from heldout.regression.fit import Fit
from heldout.regression.likelihood import EVERY, Data
from heldout.regression.multilevel.covariance import times
from heldout.regression.parameters import Values
from heldout.regression.predictive import PredictiveDistribution
from heldout.regression.terms import ETA
from heldout.selection.candidates import smooth_terms

_BLOCK_VALUES = 2**21


class Predicted(NamedTuple):
    """This is what the reference's draws say of some rows."""

    matrix: Floats
    """The design's columns are scaled to a root mean square of 1 on the whole table."""
    shifts: Floats
    """The offsets and group effects, as (draw, row), are the same in every submodel."""
    terms: Terms
    log_jacobian: Floats

    def elpd(self, family: Family, terms: Terms) -> Floats:
        """Return each row's log predictive density, given the reference's or a submodel's terms."""
        with np.errstate(over="ignore"):
            return log_mean_exp(family.log_prob(*terms)) + self.log_jacobian


@dataclass(frozen=True, eq=False)
class Reference:
    """A reference is the full model with its draws.

    The curves of each smooth count as further columns, after those of the design.
    """

    predictive: PredictiveDistribution
    """Its posterior is given all rows, or all but one fold."""
    points: Floats
    smooths: tuple[str, ...]
    units: Floats
    """This is the root mean square of each column, by which it is divided."""

    @classmethod
    def of(cls, fit: Fit, seed: int) -> "Reference":
        regression, points = fit.regression, fit.true_points(seed)
        smooths = tuple(term.name for term in smooth_terms(regression))
        units = np.sqrt(np.square(_matrix(regression.data, smooths)).mean(axis=0))
        predictive = PredictiveDistribution(regression.posterior, regression.response, seed)
        return cls(predictive, points, smooths, units)

    @property
    def family(self) -> Family:
        return self.predictive.posterior.likelihood.family

    @cached_property
    def coefficients(self) -> Floats:
        """These belong to the scaled columns, and are shaped (draw, column)."""
        values = self.predictive.posterior.parameters.values(self.points)
        effects = (values.effects[name] for name in self.smooths)
        curves = [times(root, z)[..., 0] for _, root, z in effects if z is not None]
        return np.hstack([values.coefficients[ETA], *curves]) * self.units

    def predict(self, data: Data) -> Predicted:
        return self._predicted(self._values(data), data)

    def predict_in_blocks(self, data: Data) -> Iterator[Predicted]:
        values, n_blocks = self._values(data), 1 + len(data) * len(self.points) // _BLOCK_VALUES
        for rows in np.array_split(np.arange(len(data)), n_blocks):
            yield self._predicted(values, data.take(rows))

    def _values(self, data: Data) -> Values:
        rng = np.random.default_rng([self.predictive.seed, 5])
        return self.predictive.with_new_groups(self.points, data, rng)

    def _predicted(self, values: Values, data: Data) -> Predicted:
        # A group gets the same draws in every call, so they go with those of the coefficients.
        rng = np.random.default_rng([self.predictive.seed, 6])
        effects = self.predictive.integrated_effects(values, data, rng)
        terms = data.terms(values, EVERY).shifted(effects)
        matrix = _matrix(data, self.smooths) / self.units
        return Predicted(matrix, terms.eta - self.coefficients @ matrix.T, terms, data.log_jacobian)


def _matrix(data: Data, smooths: tuple[str, ...]) -> Floats:
    return np.hstack([data.matrices[ETA], *(data.loadings[name] for name in smooths)])
