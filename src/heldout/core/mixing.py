"""Effective sample size and R-hat, for draws shaped (chain, draw).

The equations are those of Vehtari et al. (2021).
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from heldout.core.types import Floats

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
    if draws.shape[1] // 2 < 2:
        return math.nan
    spread = np.abs(draws - np.median(draws))
    bulk, tail = (_basic_r_hat(rank_normalised(split_chains(x))) for x in (draws, spread))
    return float(np.fmax(bulk, tail))


def split_chains(draws: Floats) -> Floats:
    """Cut each chain in two, without the middle draw of an odd length."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, draws.shape[1] - half :]])


def rank_normalised(draws: Floats) -> Floats:
    """Return the normal scores of the draws' ranks (eq. 14). Tied draws share their mean rank."""
    _, value_of, repeats = np.unique(draws, return_inverse=True, return_counts=True)
    twice_rank = 2 * np.cumsum(repeats) - repeats + 1
    return _normal_scores(draws.size)[twice_rank - 2][value_of].reshape(draws.shape)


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
    length = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean()
    between = chains.mean(axis=1).var(ddof=1)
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
