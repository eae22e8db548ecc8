"""Finding a regression's largest fixed factor, whose levels a sampler can move one by one."""

from collections.abc import Callable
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


def levels_of(posterior: Posterior) -> Levels | None:
    """Return the levels of eta's largest factor, or None if they cannot be moved apart."""
    parameters, likelihood = posterior.parameters, posterior.likelihood
    family, data = likelihood.family, likelihood.data
    is_plain = not (posterior.multilevel or isinstance(data, Incomplete))
    # A categorical model has the factor in every predictor, and its prior ties them together.
    is_plain = is_plain and family.categories != "unordered"
    if not (is_plain and parameters.conjugate and family.log_concave):
        return None
    if (codes := _largest_factor(data.matrices[ETA], posterior.terms)) is None:
        return None
    members = scipy.sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    if (directions := _directions(posterior, members)) is None:
        return None
    standard = directions / parameters.normal_priors[1]
    precision = standard @ standard.T
    own = precision.diagonal()
    coupling = precision - np.diag(own)
    squares = coupling**2 / np.outer(own, own)
    # Under independent priors on the contrasts, the baseline level is tied to all the others.
    free = np.flatnonzero(squares.sum(axis=1) < _MOST_COUPLING)
    if len(free) < _FEWEST_LEVELS or squares[np.ix_(free, free)].sum() > _MOST_COUPLING:
        return None
    directions, own, members = directions[free], own[free], members[:, free]
    weighted = scipy.sparse.csr_array(members.T * data.given.get(WEIGHT, 1.0))

    def conditional(points: Floats) -> Callable[[Floats], Floats]:
        y, eta, params = data.terms(parameters.values(points), EVERY)
        slopes = parameters.gradient(points, latent=True) @ directions.T

        def terms(shifts: Floats) -> Floats:
            of_rows = family.kernel(y, eta + (members @ shifts.T).T, params)
            return (weighted @ of_rows.T).T + (slopes - own * shifts / 2) * shifts

        return terms

    return Levels(directions, conditional, coupling[np.ix_(free, free)])


def _largest_factor(matrix: Floats, terms: tuple[slice, ...]) -> Indices | None:
    """Return each row's level in the widest term that has about a column for each distinct row."""
    for term in sorted(terms, key=lambda term: term.start - term.stop):
        if (n_columns := term.stop - term.start) + 1 < _FEWEST_LEVELS:
            break
        marks = (matrix[:, term] * np.random.default_rng(0).random(n_columns)).sum(axis=1)
        if (codes := np.unique(marks, return_inverse=True)[1]).max() <= n_columns:
            return codes
    return None


def _directions(posterior: Posterior, members: Any) -> Floats | None:
    """Return the (level, dim) moves that raise eta by 1 in a level's rows alone, if there are any.

    Where a refit lacks some levels there are many such, and the shortest under the prior is taken.
    """
    parameters, matrix = posterior.parameters, posterior.likelihood.data.matrices[ETA]
    own = parameters.coefficients[ETA][0]
    axes = np.eye(parameters.dim)[own] * parameters.normal_priors[1][own, None]
    coefficients = parameters.values(np.vstack([np.zeros(parameters.dim), axes])).coefficients[ETA]
    design = matrix @ (coefficients[1:] - coefficients[0]).T
    moves = (members.T @ design) @ np.linalg.pinv(design.T @ design, 1e-12, hermitian=True)
    trial = np.random.default_rng(0).normal(size=len(moves))
    is_exact = np.abs(design @ (trial @ moves) - members @ trial).max() < _ROUNDING
    return moves @ axes if is_exact else None
