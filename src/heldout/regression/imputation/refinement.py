"""Giving more completions to the rows whose sum over them is too coarse.

That happens where the response says much more about a missing value than the other predictors do,
so that its likelihood falls between the nodes. The response only decides how many nodes a row has,
and never their places or weights.
"""

import math
from dataclasses import replace

import numpy as np

from heldout.core.samplers.chains import Chains
from heldout.core.types import Floats, Indices
from heldout.regression.imputation.imputer import MOST_COMPLETIONS
from heldout.regression.imputation.joint import REFINEMENT
from heldout.regression.imputation.likelihood import Incomplete, likelihood_of
from heldout.regression.likelihood import Data
from heldout.regression.parameters import Values
from heldout.regression.predictive import PredictiveDistribution
from heldout.regression.regression import Regression
from heldout.regression.samplers.sampling import sample
from heldout.regression.samplers.settings import Settings
from heldout.results.finding import Finding
from heldout.sources.tables.rows import Rows

# A row is refined while that changes its log-likelihood by more than this.
_ROW_ERROR = 0.03
# One missing number then has 1,024 nodes, which resolve a residual SD of 0.3% of its effect.
_FINEST = 3
_CHECKED_DRAWS = 16
# The finer rules of this many completions are built at once.
_AT_ONCE = 20_000


def sampled(regression: Regression, settings: Settings) -> tuple[Regression, Chains]:
    """Sample a regression, and again with finer quadrature for as long as its draws call for it."""
    while True:
        chains = sample(regression.posterior, settings, f"Sampling {regression.formula}")
        coarse, points = regression.data, np.concatenate(chains.points)
        data, is_finer = _checked(regression, regression.rows, coarse, points)
        if data is not coarse:
            regression = replace(regression, data=data)
        if not is_finer:
            return regression, chains


def refined(
    regression: Regression, rows: Rows, data: Data, points: Floats
) -> tuple[Data, tuple[Finding, ...]]:
    """Return other rows' data with the quadrature that they need at these draws, and any doubt."""
    data = _checked(regression, rows, data, points)[0]
    return data, data.findings if isinstance(data, Incomplete) else ()


def as_refined(regression: Regression, fineness: Indices, error: float) -> Regression:
    """Give a loaded regression the quadrature that `sampled` chose before it was saved."""
    if (
        fineness.shape != (len(regression.rows),)
        or not 0 <= fineness.min() <= fineness.max() <= _FINEST
    ):
        raise ValueError("its quadrature does not fit its rows")
    data = regression.with_completions(regression.rows, regression.data, fineness)
    assert isinstance(data, Incomplete)
    return replace(regression, data=replace(data, error=error))


def _checked(regression: Regression, rows: Rows, data: Data, points: Floats) -> tuple[Data, bool]:
    """Return the data, with more nodes in the rows that need them, and whether any row got more.

    A row needs them if its log-likelihood at these draws changes when its nodes are multiplied.
    """
    if not isinstance(data, Incomplete):
        return data, False
    predictive = PredictiveDistribution(regression.posterior, regression.response, seed=0)
    some = points[:: max(len(points) // _CHECKED_DRAWS, 1)]
    values = predictive.with_new_groups(some, data, np.random.default_rng(0))
    fineness, sizes = data.fineness.copy(), data.completions.sizes.copy()
    active = np.flatnonzero(sizes > 1)
    # An error of 0.25 in a total is below its Monte Carlo error, or a fiftieth of its usual SE.
    tolerance = max(0.25, math.sqrt(len(active)) / 50)
    first = likelihood_of(regression.family, data).pointwise(values, np.arange(len(data)))
    latest, left = first.copy(), np.zeros(first.shape)
    while len(active):
        pieces = np.array_split(active, min(sizes[active].sum() // _AT_ONCE + 1, len(active)))
        finer = np.hstack([_terms(regression, rows, data, values, own, fineness) for own in pieces])
        changes = np.nan_to_num(finer - latest[:, active], posinf=1e3, neginf=-1e3)
        coarse = np.sqrt(np.square(changes).mean(axis=0)) > _ROW_ERROR
        growth = (REFINEMENT - 1) * np.cumsum(sizes[active] * coarse)
        stuck = coarse & ((fineness[active] >= _FINEST) | (sizes.sum() + growth > MOST_COMPLETIONS))
        left[:, active[stuck]] = changes[:, stuck]
        active, finer = active[coarse & ~stuck], finer[:, coarse & ~stuck]
        latest[:, active] = finer
        fineness[active] += 1
        sizes[active] *= REFINEMENT
    is_finer, error = not _size(latest - first) <= tolerance, _size(left)
    if is_finer:
        data = regression.with_completions(rows, data, fineness)
    assert isinstance(data, Incomplete)
    return replace(data, error=error * (error > tolerance)), is_finer


def _terms(
    regression: Regression,
    rows: Rows,
    data: Incomplete,
    values: Values,
    own: Indices,
    fineness: Indices,
) -> Floats:
    """Return the terms of some rows as (point, row), by rules that are one step finer."""
    some = replace(rows, used=rows.used[own], repeats=True)
    finer = regression.with_completions(some, data.plain.take(own), fineness[own] + 1)
    return likelihood_of(regression.family, finer).pointwise(values, np.arange(len(own)))


def _size(errors: Floats) -> float:
    """Return how large (point, row) errors are together, whether they share a sign or not."""
    return math.sqrt(np.maximum(errors.sum(axis=1) ** 2, np.square(errors).sum(axis=1)).mean())
