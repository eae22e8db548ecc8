"""Everything the criteria need from a block of columns, in plain NumPy.

This is the definition. `core.kernel` computes the same, faster.
"""

import math
from typing import NamedTuple

import numpy as np

from heldout.core.mixing import relative_efficiencies
from heldout.core.smoothing import posterior_weights, smooth_rows, tiles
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
    posterior = posterior_weights(estimator.log_correction, len(values))
    # The work takes a dozen arrays of a tile's size, which should be little beside the block.
    widest = max(values.shape[1] // 48, 4)
    # -inf in lppd, and absurd finite values, make infinite moments; the findings cover them.
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for tile in tiles(values.shape[1], len(values), widest):
            terms, records = _as_rows(values[:, tile]), stats.columns[tile]
            stats.totals[:] += weighted_sum(terms, counts[tile])
            low, high = records["low"], records["high"] = terms.min(axis=1), terms.max(axis=1)
            if estimator.criterion == "lppd":
                impossible = high == -math.inf
                records["lppd"][impossible], records["error"][impossible] = -math.inf, 0
            defined = np.isfinite(high) & (np.isfinite(low) | (estimator.criterion == "lppd"))
            if not defined.any():
                continue
            own = slice(None) if defined.all() else defined
            leaving = None if removed is None else _as_rows(removed[:, tile])[own]
            scored = records[own]
            influence = _score_tile(
                terms[own], leaving, posterior, r_eff[tile][own], estimator, scored
            )
            scored["error"] = np.vecdot(influence, influence)
            records[own] = scored
            stats.influence[:] += weighted_sum(influence, counts[tile][own])
    return stats


def weighted_sum(rows: Array, counts: Floats) -> Floats:
    """Add up the rows, each `counts` times. One that was seen 0 times adds nothing, even -inf."""
    seen = slice(None) if counts.all() else counts > 0
    return np.einsum("i,ij->j", counts[seen], rows[seen], dtype=np.float64, casting="same_kind")


def _as_rows(columns: Array) -> Floats:
    # Gathering first, in the order of memory, makes the transposition one within the cache.
    return np.ascontiguousarray(np.array(columns, np.float64, order="K").T)


def _score_tile(
    terms: Floats,
    removed: Floats | None,
    posterior: Floats,
    r_eff: Floats,
    estimator: Estimator,
    records: Array,
) -> Floats:
    """Record the statistics of (observation, draw) terms, and return each draw's influence.

    The variance is WAIC's penalty (Vehtari et al. 2017, eq. 12). In general it is the covariance
    with the removed term.
    """
    high = records["high"]
    shifted = terms - high[:, None]
    likelihood = np.exp(shifted)
    mean_likelihood = np.where(records["low"] < high, np.vecdot(likelihood, posterior), 1.0)
    mean = np.vecdot(shifted, posterior)
    squares = shifted - mean[:, None]
    squares *= squares if removed is None else removed - np.vecdot(removed, posterior)[:, None]
    unbiasing = 1 / (1 - np.square(posterior).sum())  # divisor n - 1
    records["mean"] = high + mean
    records["variance"] = variance = np.vecdot(squares, posterior) * unbiasing
    records["lppd"] = high + np.log(mean_likelihood)

    if estimator.criterion == "loo":
        del squares
        records["r_eff"] = r_eff
        if (unknown := np.isnan(r_eff)).any():
            chains = likelihood.reshape(len(terms), estimator.n_chains, -1)
            records["r_eff"] = np.where(unknown, relative_efficiencies(chains), r_eff)
        return _leave_out(terms, shifted, removed, estimator.log_correction, records)
    influence = likelihood / mean_likelihood[:, None] - 1
    if estimator.criterion == "waic":
        influence -= squares * unbiasing - variance[:, None]
    return posterior * influence


def _leave_out(
    terms: Floats,
    shifted: Floats,
    removed: Floats | None,
    correction: Floats | None,
    records: Array,
) -> Floats:
    """Record PSIS-LOO (Vehtari et al. 2017, eq. 10), and return each draw's influence on it.

    `shifted` are the terms less the largest of their row.
    """
    log_ratios = -(terms if removed is None else removed)
    if correction is not None:
        log_ratios = correction + (log_ratios - log_ratios.min(axis=1, keepdims=True))
    log_weights, k, records["fitted"] = smooth_rows(log_ratios, records["r_eff"])
    if removed is not None:
        # The scored term no longer cancels the ratio, so their product has a tail of its own.
        k = np.maximum(k, smooth_rows(log_ratios + shifted, records["r_eff"])[1])

    weights = np.exp(log_weights)
    peak, products = _over_largest(np.add(shifted, log_weights, out=log_weights))
    total = products.sum(axis=1)
    varies = records["low"] < records["high"]
    records["elpd"] = records["high"] + np.where(varies, peak + np.log(total), 0.0)
    records["pareto_k"] = k
    records["ess"] = records["r_eff"] / np.vecdot(weights, weights)
    records["top_share"] = 1 / _over_largest(log_ratios)[1].sum(axis=1)
    products /= total[:, None]
    return np.subtract(products, weights, out=products)


def _over_largest(logs: Floats) -> tuple[Floats, Floats]:
    """Return each row's largest log, and the values over the largest, which overwrite `logs`."""
    peak = logs.max(axis=1)
    logs -= peak[:, None]
    return peak, np.exp(logs, out=logs)
