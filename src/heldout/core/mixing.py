"""Effective sample size and R-hat, for draws shaped (chain, draw).

The equations are those of Vehtari et al. (2021).
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from heldout.core.types import Floats, Indices

# R's posterior gives no effective sample size for shorter ones either.
SHORTEST_HALF_CHAIN = 3
HIGHEST_R_HAT = 1.05
"""Above this, chains have not converged. It is the limit at which rstan warns."""


def relative_efficiency(draws: Floats) -> float:
    """Return r_eff: the effective sample size for the mean, divided by the number of draws.

    It is 1 for draws that are constant or too few.
    """
    halves = split_chains(draws)
    length = halves.shape[1]
    if length < SHORTEST_HALF_CHAIN or halves.max() == halves.min():
        return 1.0
    means = halves.mean(axis=1)
    spectrum = np.fft.rfft(halves - means[:, None], n=_padded_length(length))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    autocovariance = np.fft.irfft(power)[:length] / length

    within = autocovariance[0] * length / (length - 1)
    pooled = autocovariance[0] + means.var(ddof=1)
    if pooled == 0:
        return 1.0
    autocorrelation = 1 - (within - autocovariance) / pooled
    autocorrelation[0] = 1
    time = max(_autocorrelation_time(autocorrelation), 1 / math.log10(halves.size))
    return halves.size / time / draws.size


def effective_size(draws: Floats) -> float:
    return relative_efficiency(draws) * draws.size


def r_hat(draws: Floats) -> float:
    """Return the larger of the rank-normalised split R-hats for location and for spread.

    It is NaN for draws that are constant or too few.
    """
    return math.nan if draws.shape[1] // 2 < 2 else _r_hat_and_scores(draws)[0]


def r_hat_and_bulk_size(draws: Floats) -> tuple[float, float]:
    """Return `r_hat` and the effective size of the draws' normal scores, from one ranking."""
    statistic, scores = _r_hat_and_scores(draws)
    return statistic, effective_size(np.hstack(np.split(scores, 2)))


def _r_hat_and_scores(draws: Floats) -> tuple[float, Floats]:
    """Return `r_hat`, and the normal scores of the split chains."""
    halves = split_chains(draws)
    ordered = halves.take(order := np.argsort(halves, axis=None))
    middle = ordered[len(ordered) // 2 - 1 :][:2]
    median = (middle[0] + middle[1]) / 2 if halves.size == draws.size else np.median(draws)
    # The distances from the median fall and then rise, and a stable sort only merges the two runs.
    spread = np.abs(ordered - median)
    by_spread = np.argsort(spread, kind="stable")
    bulk = _scores_in_place(ordered, order).reshape(halves.shape)
    tail = _scores_in_place(spread[by_spread], order[by_spread]).reshape(halves.shape)
    return float(np.fmax(_basic_r_hat(bulk), _basic_r_hat(tail))), bulk


def split_chains(draws: Floats) -> Floats:
    """Cut each chain in two, without the middle draw of an odd length."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, draws.shape[1] - half :]])


def rank_normalised(draws: Floats) -> Floats:
    """Return the normal scores of the draws' ranks (eq. 14). Tied draws share their mean rank."""
    order = np.argsort(draws, axis=None)
    return _scores_in_place(draws.take(order), order).reshape(draws.shape)


def _scores_in_place(ordered: Floats, places: Indices) -> Floats:
    """Return the normal scores of sorted values, each put at its place."""
    ends = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    of_runs, scores = _normal_scores(len(ordered))[ends[:-1] + ends[1:] - 1], np.empty(len(ordered))
    scores[places] = of_runs.repeat(ends[1:] - ends[:-1])
    return scores


def _autocorrelation_time(autocorrelation: Floats) -> float:
    """Sum the autocorrelations by Geyer's initial positive, monotone sequence."""
    n_pairs = max((len(autocorrelation) - 4) // 2, 0) + 1
    pairs = autocorrelation[0 : 2 * n_pairs : 2] + autocorrelation[1 : 2 * n_pairs : 2]
    ends = np.flatnonzero(pairs <= 0)
    last = int(ends[0]) if len(ends) else n_pairs - 1
    if last == 0:
        return 2.0  # Not one pair can be summed; this is the value that R's posterior gives.
    # The even lag of the closing pair steadies the estimate for antithetic chains.
    closing = autocorrelation[2 * last]
    if pairs[last] < 0:
        closing = max(closing, 0.0)
    return float(2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + closing)


def _basic_r_hat(chains: Floats) -> float:
    """Compare the variances between and within chains (eqs. 1 to 4)."""
    if chains.max() == chains.min():
        return math.nan
    length, means = chains.shape[1], chains.mean(axis=1)
    deviations = (chains - means[:, None]).ravel()
    within, between = deviations @ deviations / (chains.size - len(chains)), means.var(ddof=1)
    return math.sqrt((length - 1) / length + between / within) if within > 0 else math.inf


def _padded_length(length: int) -> int:
    """Return a quick FFT size, long enough that no lag wraps around."""
    return 1 << (2 * length - 1).bit_length()


@lru_cache(maxsize=4)
def _normal_scores(n: int) -> Floats:
    """Return Blom's scores for the ranks 1, 1.5, ..., n."""
    quantile = NormalDist().inv_cdf
    shares = (np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4)
    return np.array([quantile(share) for share in shares.tolist()])
