"""Everything the criteria need from a block of columns, in plain NumPy.

This is the definition. `core.kernel` computes the same, faster.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from heldout.core.mixing import relative_efficiency
from heldout.core.smoothing import posterior_weights, smooth
from heldout.core.types import Array, Floats

COLUMN = np.dtype(
    [
        # For every criterion. `low` and `high` show whether the column is finite.
        ("low", float),
        ("high", float),
        ("mean", float),
        ("variance", float),
        ("lppd", float),
        # The sum of squares of each draw's influence on the criterion.
        ("error", float),
        # For LOO alone.
        ("elpd", float),
        ("pareto_k", float),
        ("fitted", float),
        ("ess", float),
        ("r_eff", float),
        ("top_share", float),
    ]
)


class Estimator(NamedTuple):
    criterion: str
    """It is 'loo', 'waic' or 'lppd'. Each also yields the moments that the others need."""
    n_chains: int
    log_correction: Floats | None = None
    """Where the draws come from an approximation q, this is log p - log q for each."""


class BlockStats(NamedTuple):
    columns: Array
    """Each observation has a COLUMN record."""
    totals: Floats
    """This is the log-likelihood of the block at each draw."""
    influence: Floats
    """Each draw's term in the linear approximation of the block's criterion, for its MCSE."""

    @classmethod
    def blank(cls, n_draws: int, n_columns: int) -> "BlockStats":
        columns = np.full(n_columns * COLUMN.itemsize // 8, np.nan).view(COLUMN)
        return cls(columns, np.zeros(n_draws), np.zeros(n_draws))


def score_block(
    values: Array, counts: Floats, r_eff: Floats, estimator: Estimator, removed: Array | None = None
) -> BlockStats:
    """Score `values`, shaped (draw, obs). An r_eff of NaN is estimated from the chains.

    `removed` holds the terms that leave the posterior with each column, where they are not the
    values that are scored. A column that the criterion is not defined for gets only its `low`
    and `high`.
    """
    stats = BlockStats.blank(*values.shape)
    score_columns(values, range(values.shape[1]), counts, r_eff, estimator, stats, removed)
    stats.totals[:] = per_draw_totals(values, counts)
    return stats


def per_draw_totals(values: Array, counts: Floats) -> Floats:
    # A row that was seen 0 times adds nothing, even where it is -inf.
    with np.errstate(over="ignore", invalid="ignore"):
        terms = (
            count * column.astype(np.float64)
            for count, column in zip(counts, values.T, strict=True)
            if count > 0
        )
        return sum(terms, np.zeros(len(values)))


def score_columns(
    values: Array,
    which: Iterable[int],
    counts: Floats,
    r_eff: Floats,
    estimator: Estimator,
    stats: BlockStats,
    removed: Array | None = None,
) -> None:
    """Write the statistics of the columns `which` into `stats`, and add to its `influence`."""
    posterior = posterior_weights(estimator.log_correction, len(values))
    for j in which:
        column, record = values[:, j].astype(np.float64), stats.columns[j]
        low, high = record["low"], record["high"] = column.min(), column.max()
        if not (high < math.inf and (low > -math.inf or estimator.criterion == "lppd")):
            continue
        # -inf in lppd, and absurd finite values, make infinite moments; the findings cover them.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            leaving = column if removed is None else removed[:, j]
            influence = _moments(column, leaving, posterior, estimator.criterion, record)
            if estimator.criterion == "loo":
                influence = _leave_out(column, leaving, r_eff[j], estimator, record)
            record["error"] = influence @ influence
            if counts[j] > 0:
                stats.influence[:] += counts[j] * influence


def _moments(
    column: Floats, removed: Floats, posterior: Floats, criterion: str, record: Array
) -> Floats:
    """Record the mean, variance and lppd; return each draw's influence on lppd or WAIC.

    The variance is WAIC's penalty (Vehtari et al. 2017, eq. 12). In general it is the covariance
    with the removed term.
    """
    high = record["high"]
    if high == -math.inf:
        record["lppd"] = high
        return np.zeros_like(column)
    shifted = column - high
    likelihood = np.exp(shifted)
    mean_likelihood = posterior @ likelihood if record["low"] < high else 1.0
    mean = posterior @ shifted
    deviations = shifted - mean
    partner = deviations if removed is column else removed - posterior @ removed
    squares = deviations * partner / (1 - posterior @ posterior)  # divisor n - 1
    record["mean"] = high + mean
    record["variance"] = variance = posterior @ squares
    record["lppd"] = high + np.log(mean_likelihood)
    influence = likelihood / mean_likelihood - 1
    if criterion == "waic":
        influence -= squares - variance
    return posterior * influence


def _leave_out(
    column: Floats, removed: Floats, r_eff: float, estimator: Estimator, record: Array
) -> Floats:
    """Record PSIS-LOO (Vehtari et al. 2017, eq. 10), and return each draw's influence on it."""
    shifted = column - record["high"]
    if math.isnan(r_eff):
        r_eff = relative_efficiency(np.exp(shifted).reshape(estimator.n_chains, -1))
    correction = estimator.log_correction
    log_ratios = -removed if correction is None else correction - (removed - removed.max())
    log_weights, record["pareto_k"], record["fitted"] = smooth(log_ratios, r_eff)
    if removed is not column:
        # The scored term no longer cancels the ratio, so their product has a tail of its own.
        record["pareto_k"] = max(record["pareto_k"], smooth(log_ratios + shifted, r_eff).pareto_k)

    weights = np.exp(log_weights)
    log_terms = shifted + log_weights
    peak = log_terms.max()
    terms = np.exp(log_terms - peak)
    varies = record["low"] < record["high"]
    record["elpd"] = record["high"] + (peak + math.log(terms.sum()) if varies else 0.0)
    record["r_eff"] = r_eff
    record["ess"] = r_eff / (weights @ weights)
    record["top_share"] = 1 / np.exp(log_ratios - log_ratios.max()).sum()
    return terms / terms.sum() - weights
