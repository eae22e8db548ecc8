"""Censoring of a continuous response: on the right, on the left, or to an interval."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.families.family import STEP, Family, Modified, Params, Statistic

# Gauss-Legendre nodes across an interval. If the two highest terms of the polynomial through them
# are under this share of the mean density, those that the rule misses are near its square.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_HIGHEST_TERMS = 11 * _WEIGHTS * np.polynomial.legendre.legvander(_NODES, 11).T[-2:]
_SMOOTH = 1e-5
# The densities at the nodes of this many intervals stay in the cache.
_INTERVALS = 2**12

OfBounds = Callable[[Floats, Params], Floats]
"""A function of eta and the parameters, each of which has one value for each censored entry."""


class Censored(Modified):
    """Where the given `event` is 0, the response is known only to be above `lower`, up to `upper`.

    Such a row contributes the probability of that range, and its y is not used.
    """

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.given, self.normal_in_eta = (*base.given, "event", "lower", "upper"), False

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return self.base.centre(y, offset, params)

    def peak(self, y: Floats) -> Floats | None:
        return self.base.peak(y)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return _where_censored(self._log_mass, self.base.kernel(y, eta, params), eta, params)

    def constant(self, y: Floats, params: Params) -> Floats:
        return np.where(params["event"], self.base.constant(y, params), 0.0)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return _where_censored(self._mass_slope, self.base.slope(y, eta, params), eta, params)

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        exact = self.base.curvature(y, eta, params)
        return _where_censored(self._mass_curvature, exact, eta, params)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        return {
            name: _where_censored(partial(self._mass_score, name), exact, eta, params)
            for name, exact in self.base.scores(y, eta, params).items()
        }

    def mean(self, eta: Floats, params: Params) -> Floats:
        return self.base.mean(eta, params)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return self.base.simulate(eta, params, rng)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return self.base.cdf(y, eta, params)

    def _log_mass(self, eta: Floats, params: Params) -> Floats:
        """Return log P(lower < Y <= upper)."""
        if not self.costly_tails:
            return self._by_tails(eta, params)
        values, (least, most) = np.full(len(eta), np.nan), self.support
        closed = np.flatnonzero((params["lower"] > least) & (params["upper"] < most))
        for some in np.array_split(closed, len(closed) // _INTERVALS + 1):
            values[some] = self._by_quadrature(eta[some], _taken(params, some))
        if (left := np.isnan(values)).any():
            values[left] = self._by_tails(eta[left], _taken(params, left))
        return values

    def _by_quadrature(self, eta: Floats, params: Params) -> Floats:
        """Return the log mass of closed intervals, or NaN where the density is too uneven."""
        half = (params["upper"] - params["lower"]) / 2
        logs = self.base.log_prob(params["lower"] + half * (1 + _NODES[:, None]), eta, params)
        densities = np.exp(logs - (highest := logs.max(axis=0)))
        mean = _WEIGHTS @ densities / 2
        is_smooth = np.abs(_HIGHEST_TERMS @ densities).sum(axis=0) < _SMOOTH * mean
        return np.where(is_smooth, highest + np.log(2 * half * mean), np.nan)

    def _by_tails(self, eta: Floats, params: Params) -> Floats:
        """Return the log mass as a difference within the nearer tail."""
        lower, upper, (least, most) = params["lower"], params["upper"], self.support
        log_cdf, log_survival = self.base.log_cdf, self.base.log_survival
        closed = (lower > least) & (upper < most)
        is_high = np.where(closed, lower > self.base.mean(eta, params), lower > least)
        tail = _at_bound(log_survival, lower, is_high, eta, params)
        tail += _at_bound(log_cdf, upper, ~is_high & (upper < most), eta, params)
        beyond = _at_bound(log_survival, upper, closed & is_high, eta, params)
        beyond += _at_bound(log_cdf, lower, closed & ~is_high, eta, params)
        ratio = np.where(closed & (tail > -math.inf), np.minimum(beyond - tail, 0), -math.inf)
        return tail + np.log(-np.expm1(ratio))

    def _mass_slope(self, eta: Floats, params: Params) -> Floats:
        if not (self.in_response_units or self.on_log_scale):
            return (self._log_mass(eta + STEP, params) - self._log_mass(eta - STEP, params)) / (
                2 * STEP
            )
        # Eta shifts y or log y, so mass enters at one bound and leaves at the other, each at the
        # density there.
        log_mass, (least, most) = self._log_mass(eta, params), self.support

        def flow(bound: Floats) -> Floats:
            inside = (bound > least) & (bound < most)
            log_density = _at_bound(self.base.log_prob, bound, inside, eta, params)
            rate = np.exp(log_density - log_mass) * (bound if self.on_log_scale else 1)
            return np.where(inside, rate, 0.0)

        return flow(params["lower"]) - flow(params["upper"])

    def _mass_curvature(self, eta: Floats, params: Params) -> Floats:
        step = STEP * (params[self.residual_sd] if self.in_response_units else 1)
        fall = self._mass_slope(eta - step, params) - self._mass_slope(eta + step, params)
        return fall / (2 * step)

    def _mass_score(self, name: str, eta: Floats, params: Params) -> Floats:
        above, below = (
            self._log_mass(eta, {**params, name: params[name] * (1 + step)})
            for step in (STEP, -STEP)
        )
        return (above - below) / (2 * STEP * params[name])


@np.errstate(all="ignore")
def _where_censored(function: OfBounds, exact: Floats, eta: Floats, params: Params) -> Floats:
    """Return a copy of `exact` that has the function's values at the censored entries."""
    shape = np.broadcast_shapes(exact.shape, eta.shape, *(one.shape for one in params.values()))
    censored = np.broadcast_to(params["event"] == 0, shape)
    own = {name: np.broadcast_to(one, shape)[censored] for name, one in params.items()}
    values = np.broadcast_to(exact, shape).copy()
    values[censored] = function(np.broadcast_to(eta, shape)[censored], own)
    return values


def _at_bound(
    function: Statistic, bound: Floats, wanted: Flags, eta: Floats, params: Params
) -> Floats:
    """Evaluate a family's function at a bound for the `wanted` entries. The others get 0."""
    if wanted.all():
        return function(bound, eta, params)
    values = np.zeros(len(eta))
    if wanted.any():
        values[wanted] = function(bound[wanted], eta[wanted], _taken(params, wanted))
    return values


def _taken(params: Params, entries: Flags | Indices) -> Params:
    return {name: one[entries] for name, one in params.items()}
