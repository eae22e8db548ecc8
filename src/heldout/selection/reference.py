"""The reference model: all the candidate terms, with the draws that submodels are fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp
from heldout.core.types import Floats, Indices
from heldout.families.family import Family, Terms
from heldout.regression.fit import Fit
from heldout.regression.formula.marginality import lower_columns, residualising
from heldout.regression.likelihood import EVERY, Data
from heldout.regression.multilevel.covariance import times
from heldout.regression.parameters import Parameters, Values
from heldout.regression.predictive import PredictiveDistribution
from heldout.regression.regression import Regression
from heldout.regression.terms import ETA
from heldout.selection.candidates import smooth_terms

BLOCK_VALUES = 2**21
"""Work on draws by rows is done in blocks of about this many values, which take 16 MB."""


class Predicted(NamedTuple):
    """Some rows, with the reference's predictions of them at each draw."""

    data: Data
    matrix: Floats
    """The design matrix, in the reference's `basis`."""
    shifts: Floats
    """The offsets plus the reference's group effects, as (draw, row)."""
    terms: Terms

    def elpd(self, family: Family, terms: Terms) -> Floats:
        """Return each row's log predictive density, given the reference's or a submodel's terms."""
        with np.errstate(over="ignore"):
            return log_mean_exp(family.log_prob(*terms)) + self.data.log_jacobian


@dataclass(frozen=True, eq=False)
class Reference:
    """The full model with its draws, written as a design matrix and coefficients.

    The curves of each smooth count as further columns, after those of the design.
    """

    predictive: PredictiveDistribution
    """Its posterior is given all rows, or all but one fold."""
    points: Floats
    smooths: tuple[str, ...]
    basis: Floats
    """This matrix frees the columns of their origins and units: see `residualising`."""
    group_model: Parameters | None
    """The parameters of the formula with only an intercept and the group terms, if it has any."""

    @classmethod
    def of(cls, fit: Fit, seed: int) -> "Reference":
        regression, points = fit.regression, fit.true_points(seed)
        smooths = tuple(term.name for term in smooth_terms(regression))
        lower = lower_columns(regression.predictors[ETA].design)
        basis = residualising(_matrix(regression.data, smooths), lower)
        predictive = PredictiveDistribution(regression.posterior, regression.response, seed)
        group_model = _group_model(regression) if regression.group_terms else None
        return cls(predictive, points, smooths, basis, group_model)

    @property
    def family(self) -> Family:
        return self.predictive.posterior.likelihood.family

    @property
    def data(self) -> Data:
        """The rows that the reference was fitted to."""
        return self.predictive.posterior.likelihood.data

    @cached_property
    def values(self) -> Values:
        return self.predictive.posterior.parameters.values(self.points)

    @cached_property
    def coefficients(self) -> Floats:
        """The coefficients in `basis`, as (draw, column)."""
        effects = (self.values.effects[name] for name in self.smooths)
        curves = [times(root, z)[..., 0] for _, root, z in effects if z is not None]
        return np.linalg.solve(self.basis, np.hstack([self.values.coefficients[ETA], *curves]).T).T

    def evidence_for(self, columns: Indices) -> float:
        """Return half of Wald's statistic for these columns, less AIC's penalty for them."""
        draws = self.coefficients[:, columns]
        mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws, rowvar=False))
        return float(mean @ np.linalg.solve(covariance, mean)) / 2 - len(columns)

    def predict(self, data: Data) -> Predicted:
        return self._predicted(self._values_for(data), data)

    def predict_in_blocks(self, data: Data) -> Iterator[Predicted]:
        values, n_blocks = self._values_for(data), 1 + len(data) * len(self.points) // BLOCK_VALUES
        for rows in np.array_split(np.arange(len(data)), n_blocks):
            yield self._predicted(values, data.take(rows))

    def _values_for(self, data: Data) -> Values:
        rng = np.random.default_rng([self.predictive.seed, 5])
        return self.predictive.with_new_groups(self.points, data, rng)

    def _predicted(self, values: Values, data: Data) -> Predicted:
        terms = data.terms(values, EVERY)
        matrix = _matrix(data, self.smooths) @ self.basis
        return Predicted(data, matrix, terms.eta - self.coefficients @ matrix.T, terms)


def _matrix(data: Data, smooths: tuple[str, ...]) -> Floats:
    return np.hstack([data.matrices[ETA], *(data.loadings[name] for name in smooths)])


def _group_model(regression: Regression) -> Parameters:
    """Drop every term but the group terms, and keep the user's priors on what is left."""
    specification = regression.specification
    formula = replace(specification.formulas[ETA], intercept=True, terms=(), smooths=())
    bare = Regression.learn(replace(specification, formulas={ETA: formula}), regression.rows)
    priors = {name: one for name, one in regression.priors.items() if name in bare.parameters.names}
    return bare.with_priors(priors=priors).parameters
