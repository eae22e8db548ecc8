"""Effective sample size and R-hat, for draws shaped (chain, draw).

The equations are those of Vehtari et al. (2021).
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from heldout.core.types import Flags, Floats, Indices

# R's posterior gives no effective sample size for shorter ones either.
SHORTEST_HALF_CHAIN = 3
# The autocorrelations of most draws die out within this many lags, which need no FFT.
_FEW_LAGS = 20
HIGHEST_R_HAT = 1.05
"""Above this, chains have not converged. It is the limit at which rstan warns."""


def relative_efficiency(draws: Floats) -> float:
    """Return r_eff: the effective sample size for the mean, divided by the number of draws.

    It is 1 for draws that are constant or too few.
    """
    return float(relative_efficiencies(draws[None])[0])


def relative_efficiencies(draws: Floats) -> Floats:
    """Return `relative_efficiency` for each quantity of a (quantity, chain, draw) array."""
    halves = split_chains(draws)
    n_quantities, n_halves, length = halves.shape
    if length < SHORTEST_HALF_CHAIN:
        return np.ones(n_quantities)
    # Zeros part the half-chains, so that a lag's products take one dot product for them all.
    means, centred = halves.mean(axis=2), np.zeros((n_quantities, n_halves, length + _FEW_LAGS))
    np.subtract(halves, means[..., None], out=centred[..., :length])
    joined = centred.reshape(n_quantities, -1)
    lagged = sliding_window_view(joined, joined.shape[1] - _FEW_LAGS + 1, axis=1)[:, :length]
    size, between = n_halves * length, means.var(axis=1, ddof=1)
    autocovariance = np.vecdot(lagged[:, :1], lagged) / size
    time, ended = _autocorrelation_times(autocovariance, between, length)
    varies = (halves.max(axis=(1, 2)) != halves.min(axis=(1, 2))) & (
        autocovariance[:, 0] + between != 0
    )
    if (slow := varies & ~ended).any():
        spectrum = np.fft.rfft(centred[slow, :, :length], n=_padded_length(length))
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
        autocovariance = np.fft.irfft(power)[:, :length] / size
        time[slow], _ = _autocorrelation_times(autocovariance, between[slow], length)
    return np.where(varies, size / np.maximum(time, 1 / math.log10(size)) / draws[0].size, 1.0)


def effective_size(draws: Floats) -> float:
    return relative_efficiency(draws) * draws.size


def r_hat(draws: Floats) -> float:
    """Return the larger of the rank-normalised split R-hats for location and for spread.

    It is NaN for draws that are constant or too few.
    """
    return math.nan if draws.shape[1] // 2 < 2 else _r_hat_and_scores(draws)[0]


def r_hats_and_bulk_sizes(draws: Floats) -> Floats:
    """Return `r_hat` and the normal scores' effective size of a (quantity, chain, draw) array.

    They share one ranking. The result is shaped (2, quantity).
    """
    r_hats, halves = zip(*map(_r_hat_and_scores, draws), strict=True)
    scores = np.concatenate(np.split(np.array(halves), 2, axis=1), axis=2)
    return np.array([r_hats, relative_efficiencies(scores) * scores[0].size])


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
    half = (length := draws.shape[-1]) // 2
    return np.concatenate([draws[..., :half], draws[..., length - half :]], axis=-2)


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


@np.errstate(divide="ignore", invalid="ignore")
def _autocorrelation_times(
    autocovariance: Floats, between: Floats, length: int
) -> tuple[Floats, Flags]:
    """Sum each row's autocorrelations by Geyer's initial positive, monotone sequence.

    `between` is the variance of the means of the half-chains, which have `length` draws. Also say
    whether each sequence ended within the lags given.
    """
    variance = autocovariance[:, :1]
    within, pooled = variance * length / (length - 1), variance + between[:, None]
    autocorrelation = 1 - (within - autocovariance) / pooled
    autocorrelation[:, 0] = 1
    n_pairs = max((autocorrelation.shape[1] - 4) // 2, 0) + 1
    even = autocorrelation[:, 0 : 2 * n_pairs : 2]
    pairs = even + autocorrelation[:, 1 : 2 * n_pairs : 2]
    ended = np.logical_or.reduce(ends := pairs <= 0, axis=1)
    rows, last = np.arange(len(pairs)), np.where(ended, ends.argmax(axis=1), n_pairs - 1)
    summed = np.minimum.accumulate(pairs, axis=1).cumsum(axis=1)[rows, last - 1]
    # The even lag of the closing pair steadies the estimate for antithetic chains.
    closing = even[rows, last]
    closing = np.where(pairs[rows, last] < 0, np.maximum(closing, 0.0), closing)
    # Where not one pair can be summed, the time is 2, as in R's posterior.
    return np.where(last == 0, 2.0, 2 * summed - 1 + closing), ended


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
