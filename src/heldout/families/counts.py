"""Families for counts, with the log link."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy

from heldout.core import canonical
from heldout.core.logspace import log_sum_exp
from heldout.core.types import Flags, Floats
from heldout.families.family import (
    Extra,
    Family,
    Params,
    is_count,
    logistic,
    softplus,
    weighted,
)
from heldout.families.gamma_functions import log_factorial
from heldout.families.sums import count_cdf

# Above this dispersion, differences of log-gamma and of digamma functions lose more digits than
# their asymptotic series (DLMF eqs. 5.11.1 and 5.11.2).
_STIRLING_FROM = 1e4
# NumPy draws no Poisson count with a larger mean. Its noise is then a billionth of it.
_LARGEST_RATE = 1e18
# Above this count, SciPy's incomplete gamma function understates a tail beyond 4.5 SDs, tenfold
# at 1e10. A normal approximation is then right to 1e-8.
_HUGE_COUNT = 1e6
_ZERO = np.zeros(1)


class _Counts(Family):
    link = "log"
    other_links = ("identity",)
    measure = "mass"
    requirement = "a count: a whole number of 0 or more"

    def admits(self, y: Floats, params: Params) -> Flags:
        return is_count(y)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        # Half a count stands in for none, so that the logarithm is finite.
        return math.log(max(y.sum(), 0.5)) - float(log_sum_exp(offset))

    def mean(self, eta: Floats, params: Params) -> Floats:
        return np.exp(eta)


class Poisson(_Counts):
    name = "poisson"

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values = y * eta
        values -= np.exp(eta)
        return values

    def constant(self, y: Floats, params: Params) -> Floats:
        return -log_factorial(y)

    def canonical_form(self) -> int:
        return canonical.POISSON

    def count_dispersion(self, params: Params) -> Floats:
        return _ZERO

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return y - np.exp(eta)

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return np.exp(eta)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return _poisson_draws(np.exp(eta), rng)

    def simulate_from_event(
        self, share: Floats, eta: Floats, params: Params, rng: np.random.Generator
    ) -> Floats:
        """Draw the count of a process that has its first event with this share of its time left."""
        return 1 + _poisson_draws(share * np.exp(eta), rng)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return count_cdf(self._probabilities, self._by_gamma, y, np.exp(np.minimum(eta, 700)))

    def _probabilities(self, mean: Floats) -> Iterator[Floats]:
        mass = np.exp(-mean)
        for count in itertools.count(1):
            yield mass
            mass = mass * mean / count

    def _by_gamma(self, y: Floats, mean: Floats) -> Floats:
        # The cube root of a gamma variable is nearly normal (Wilson and Hilferty 1931).
        z = 3 * np.sqrt(y + 1) * (1 - 1 / (9 * (y + 1)) - np.cbrt(mean / (y + 1)))
        at_most, usual = scipy.special.ndtr(z), y <= _HUGE_COUNT
        at_most[usual] = scipy.special.gammaincc(y[usual] + 1, mean[usual])
        return at_most


class NegativeBinomial(_Counts):
    """The mean is mu = exp(eta), and the variance mu + mu² / `phi`."""

    name = "negbin"
    extras = (Extra("phi", "precision"),)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        phi = params["phi"]
        values = softplus(eta - np.log(phi))
        values *= -(y + phi)
        values += y * eta
        return values

    def constant(self, y: Floats, params: Params) -> Floats:
        return once_per_count(log_coefficient, y, params["phi"])

    def count_dispersion(self, params: Params) -> Floats:
        return 1 / params["phi"]

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        phi = params["phi"]
        return y - (y + phi) * logistic(eta - np.log(phi))

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        phi = params["phi"]
        share = logistic(-np.abs(eta - np.log(phi)))
        return (y + phi) * share * (1 - share)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        phi = params["phi"]
        excess = eta - np.log(phi)
        of_kernel = (1 + y / phi) * logistic(excess) - softplus(excess)
        return {"phi": of_kernel + once_per_count(log_coefficient_slope, y, phi)}

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return _poisson_draws(rng.gamma(params["phi"], np.exp(eta) / params["phi"]), rng)

    def simulate_from_event(
        self, share: Floats, eta: Floats, params: Params, rng: np.random.Generator
    ) -> Floats:
        """Each event of this process adds a logarithmic count (Quenouille 1949)."""
        odds = np.exp(eta) / params["phi"]
        first = rng.logseries(np.minimum(odds / (1 + odds), 1 - 1e-16))
        return first + _poisson_draws(rng.gamma(share * params["phi"], odds), rng)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return count_cdf(self._probabilities, self._by_beta, y, eta, params["phi"])

    def _probabilities(self, eta: Floats, phi: Floats) -> Iterator[Floats]:
        log_odds = eta - np.log(phi)
        mass, share = np.exp(-phi * softplus(log_odds)), logistic(log_odds)
        for count in itertools.count():
            yield mass
            mass = mass * share * (phi + count) / (count + 1)

    def _by_beta(self, y: Floats, eta: Floats, phi: Floats) -> Floats:
        # Past this dispersion the argument below rounds to 1, and the law is Poisson anyway.
        phi = np.minimum(phi, 1e8 * (1 + np.exp(eta)))
        return scipy.special.betainc(phi, y + 1, logistic(np.log(phi) - eta))


class ZeroInflated(_Counts):
    """A count is 0 with probability `zi`, and otherwise from another family (Lambert 1992)."""

    log_concave = False

    def __init__(self, name: str, counts: Family) -> None:
        self.name, self.counts = name, counts
        self.extras = (*counts.extras, Extra("zi", "probability"))

    def peak(self, y: Floats) -> Floats:
        return np.log(np.maximum(y, 0.1))

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        # Both count families have no constant at y = 0, so there the kernel is log P(0).
        values, zi = self.counts.kernel(y, eta, params), params["zi"]
        values += np.log1p(-zi)
        # Below this, P(0) is nothing beside zi, and exp would be slow on its way to underflow.
        of_zero = np.exp(np.clip(values, -700, 0))
        of_zero += zi
        np.log(of_zero, out=of_zero)
        # Inflation only adds to P(0), so this picks what np.where would, several times as fast.
        of_zero += np.where(y == 0, 0, -np.inf)
        return np.maximum(values, of_zero, out=values)

    def constant(self, y: Floats, params: Params) -> Floats:
        return self.counts.constant(y, params)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return weighted(self._counted(y, eta, params), self.counts.slope(y, eta, params))

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        counted, slope = self._counted(y, eta, params), self.counts.slope(y, eta, params)
        return weighted(counted, self.counts.curvature(y, eta, params) - (1 - counted) * slope**2)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        counted, zi = self._counted(y, eta, params), params["zi"]
        inner = self.counts.scores(y, eta, params)
        return {name: weighted(counted, score) for name, score in inner.items()} | {
            "zi": (1 - counted) / zi - counted / (1 - zi)
        }

    def mean(self, eta: Floats, params: Params) -> Floats:
        return (1 - params["zi"]) * np.exp(eta)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        counts = self.counts.simulate(eta, params, rng)
        return np.where(rng.random(eta.shape) < params["zi"], 0.0, counts)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return params["zi"] * (y >= 0) + (1 - params["zi"]) * self.counts.cdf(y, eta, params)

    def _counted(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return the probability that y came from the count family."""
        zi = params["zi"]
        of_zero = (1 - zi) * np.exp(np.minimum(self.counts.kernel(y, eta, params), 0))
        return np.where(y == 0, of_zero / (of_zero + zi), 1.0)


class Hurdle(_Counts):
    """A count is 0 with probability `hu`, and otherwise a positive one (Mullahy 1986)."""

    def __init__(self, name: str, counts: Poisson | NegativeBinomial) -> None:
        self.name, self.counts = name, counts
        self.extras = (*counts.extras, Extra("hu", "probability"))
        self.log_concave = not counts.extras

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        positive = self.counts.kernel(y, eta, params) - np.log(self._above_zero(eta, params))
        return np.where(y == 0, 0.0, positive)

    def constant(self, y: Floats, params: Params) -> Floats:
        hu = params["hu"]
        return np.where(y == 0, np.log(hu), np.log1p(-hu) + self.counts.constant(y, params))

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        of_zero = weighted(self._odds_of_zero(eta, params), self.counts.slope(_ZERO, eta, params))
        return np.where(y == 0, 0.0, self.counts.slope(y, eta, params) + of_zero)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        odds, of_zero = self._odds_of_zero(eta, params), self.counts.scores(_ZERO, eta, params)
        scores = {
            name: np.where(y == 0, 0.0, score + weighted(odds, of_zero[name]))
            for name, score in self.counts.scores(y, eta, params).items()
        }
        of_hu = np.where(y == 0, 1 / params["hu"], 1 / (params["hu"] - 1))
        return scores | {"hu": np.broadcast_to(of_hu, odds.shape)}

    def mean(self, eta: Floats, params: Params) -> Floats:
        return (1 - params["hu"]) * np.exp(eta) / self._above_zero(eta, params)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        # The time of the first event is exponential, and is known to fall within the span.
        log_zero = np.minimum(self.counts.kernel(_ZERO, eta, params), -1e-300)
        time = np.log1p(rng.random(eta.shape) * np.expm1(log_zero)) / log_zero
        counts = self.counts.simulate_from_event(np.maximum(1 - time, 0), eta, params, rng)
        return np.where(rng.random(eta.shape) < params["hu"], 0.0, counts)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        beyond = (1 - self.counts.cdf(y, eta, params)) / self._above_zero(eta, params)
        beyond = np.where(y == 0, 1.0, np.minimum(beyond, 1))
        return np.where(y < 0, 0.0, 1 - (1 - params["hu"]) * beyond)

    def _above_zero(self, eta: Floats, params: Params) -> Floats:
        return np.maximum(-np.expm1(self.counts.kernel(_ZERO, eta, params)), 1e-300)

    def _odds_of_zero(self, eta: Floats, params: Params) -> Floats:
        return 1 / self._above_zero(eta, params) - 1


def _poisson_draws(rate: Floats, rng: np.random.Generator) -> Floats:
    return np.where(rate < _LARGEST_RATE, rng.poisson(np.minimum(rate, _LARGEST_RATE)), rate)


def once_per_count(function: Callable[[Floats, Floats], Floats], y: Floats, phi: Floats) -> Floats:
    """Evaluate a function once for each distinct count, since gamma functions are slow."""
    if y.ndim == 1 and phi.shape[-1:] == (1,):
        distinct, which = np.unique(y, return_inverse=True)
        return function(distinct, phi).take(which, axis=-1)
    return function(y, phi)


def log_coefficient(y: Floats, phi: Floats) -> Floats:
    """Return log of Gamma(y + phi) / (Gamma(phi) phi^y y!)."""
    values = scipy.special.gammaln(y + phi) - scipy.special.gammaln(phi) - y * np.log(phi)
    if (large := phi >= _STIRLING_FROM).any():
        stirling = (y + phi - 0.5) * np.log1p(y / phi) - y - y / (12 * phi * (y + phi))
        values = np.where(large, stirling, values)
    return values - scipy.special.gammaln(y + 1)


def log_coefficient_slope(y: Floats, phi: Floats) -> Floats:
    """Return the derivative of `log_coefficient` in phi."""
    values = scipy.special.digamma(y + phi) - scipy.special.digamma(phi)
    if (large := phi >= _STIRLING_FROM).any():
        values = np.where(large, np.log1p(y / phi) + y / (2 * phi * (y + phi)), values)
    return values - y / phi
