"""A regression's largest fixed factor, whose levels can be sampled or integrated one by one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from heldout.core.samplers.levels import Levels
from heldout.core.types import Floats, Indices
from heldout.regression.imputation.likelihood import Incomplete
from heldout.regression.likelihood import EVERY
from heldout.regression.posterior import Posterior
from heldout.regression.terms import ETA
from heldout.regression.weighting import WEIGHT

# With fewer, the independence sampler can fit its proposal to levels of any shape.
_FEWEST_LEVELS = 20
# The squares of the prior's partial correlations between the levels may add up to this. The move
# is then refused for their sake under a tenth of the time.
_MOST_COUPLING = 0.1
# A level's direction must give each row's linear predictor to this accuracy.
_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor of eta, in a posterior whose coefficients have normal priors."""

    posterior: Posterior
    codes: Indices
    """Each row's level."""
    directions: Floats
    """The move that raises eta by 1 in one level's rows alone, as (level, dim)."""

    @classmethod
    def largest_of(cls, posterior: Posterior) -> "Factor | None":
        """Return the factor with the most levels, or None if there is none that can be used."""
        likelihood = posterior.likelihood
        is_plain = not (posterior.multilevel or isinstance(likelihood.data, Incomplete))
        # A categorical model has the factor in every predictor, and its prior ties them together.
        is_plain = is_plain and likelihood.family.categories != "unordered"
        if not (is_plain and posterior.parameters.conjugate):
            return None
        if (codes := _widest_term(likelihood.data.matrices[ETA], posterior.terms)) is None:
            return None
        directions = _directions(posterior, codes)
        return None if directions is None else cls(posterior, codes, directions)

    @cached_property
    def precision(self) -> Floats:
        """The (level, level) precision of the prior along the directions."""
        standard = self.directions / self.posterior.parameters.normal_priors[1]
        return standard @ standard.T

    def prior_slopes(self, points: Floats) -> Floats:
        """Return the log prior's slope along each direction, as (point, level)."""
        return self.posterior.parameters.gradient(points, latent=True) @ self.directions.T


def levels_of(posterior: Posterior) -> Levels | None:
    """Return the levels that a sampler can move apart from each other, if there are enough."""
    family, data = posterior.likelihood.family, posterior.likelihood.data
    # A level's proposal has a single peak.
    if not family.log_concave or (factor := Factor.largest_of(posterior)) is None:
        return None
    own = factor.precision.diagonal()
    coupling = factor.precision - np.diag(own)
    squares = coupling**2 / np.outer(own, own)
    # Under independent priors on the contrasts, the baseline level is tied to all the others.
    free = np.flatnonzero(squares.sum(axis=1) < _MOST_COUPLING)
    if len(free) < _FEWEST_LEVELS or squares[np.ix_(free, free)].sum() > _MOST_COUPLING:
        return None
    members, own = _members(factor.codes)[:, free], own[free]
    weighted = (members.T * data.given.get(WEIGHT, 1.0)).tocsr()

    def conditional(points: Floats) -> Callable[[Floats], Floats]:
        y, eta, params = data.terms(posterior.parameters.values(points), EVERY)
        slopes = factor.prior_slopes(points)[:, free]

        def terms(shifts: Floats) -> Floats:
            of_rows = family.kernel(y, eta + (members @ shifts.T).T, params)
            return (weighted @ of_rows.T).T + (slopes - own * shifts / 2) * shifts

        return terms

    return Levels(factor.directions[free], conditional, coupling[np.ix_(free, free)])


def _members(codes: Indices) -> Any:
    """Return the sparse (row, level) matrix that has a 1 at each row's level."""
    return scipy.sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _widest_term(matrix: Floats, terms: tuple[slice, ...]) -> Indices | None:
    """Return each row's level in the widest term that has about a column for each distinct row."""
    for term in sorted(terms, key=lambda term: term.start - term.stop):
        if (n_columns := term.stop - term.start) + 1 < _FEWEST_LEVELS:
            break
        marks = (matrix[:, term] * np.random.default_rng(0).random(n_columns)).sum(axis=1)
        if (codes := np.unique(marks, return_inverse=True)[1]).max() <= n_columns:
            return codes
    return None


def _directions(posterior: Posterior, codes: Indices) -> Floats | None:
    """Return `Factor.directions`, or None if the columns cannot move each level alone.

    Where a refit lacks some levels there are many such, and the shortest under the prior is taken.
    """
    parameters, columns = posterior.parameters, posterior.likelihood.data.columns[ETA]
    own = parameters.coefficients[ETA][0]
    axes = np.eye(parameters.dim)[own] * parameters.normal_priors[1][own, None]
    coefficients = parameters.values(np.vstack([np.zeros(parameters.dim), axes])).coefficients[ETA]
    changes = coefficients[1:] - coefficients[0]
    design = columns.times(changes, EVERY, "C")
    inverse = np.linalg.pinv(columns.summed(design, EVERY) @ changes.T, 1e-12, hermitian=True)
    moves = (_members(codes).T @ design.T) @ inverse
    trial = np.random.default_rng(0).normal(size=len(moves))
    return moves @ axes if np.abs(trial @ moves @ design - trial[codes]).max() < _ROUNDING else None
