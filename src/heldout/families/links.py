"""Other links than a family's own, each written as a map onto the scale of that one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from heldout.core.types import Floats
from heldout.families.family import Family, Modified, Params, logistic

# A mean stays this far inside its range, so that its logarithm and reciprocal are finite.
_TINY = 1e-300


class Relink(NamedTuple):
    """The map from eta under a chosen link to eta under the family's own link.

    It has its derivative, its inverse, and the range of eta that gives a possible mean.
    """

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    domain: tuple[float, float] = (-math.inf, math.inf)


def _same(eta: Floats) -> Floats:
    return eta


def _probit_odds(eta: Floats) -> Floats:
    """Return logit(Phi(eta)), accurately in both tails."""
    log_tail = scipy.special.log_ndtr(-np.abs(eta))
    return np.copysign(np.log1p(-np.exp(log_tail)) - log_tail, eta)


def _probit_slope(eta: Floats) -> Floats:
    far = np.abs(eta)
    return (
        math.sqrt(2 / math.pi) / scipy.special.erfcx(far / math.sqrt(2)) / scipy.special.ndtr(far)
    )


def _probit(log_odds: Floats) -> Floats:
    return scipy.special.ndtri(scipy.special.expit(log_odds))


def _cloglog_odds(eta: Floats) -> Floats:
    """Return logit(1 - exp(-exp(eta))), accurately in both tails."""
    return np.exp(np.minimum(eta, 700)) + eta - np.log(_cloglog_slope(eta))


def _cloglog_slope(eta: Floats) -> Floats:
    rate = np.exp(np.clip(eta, -700, 700))
    return rate / -np.expm1(-rate)


def _cloglog(log_odds: Floats) -> Floats:
    return np.log(-scipy.special.log_expit(-log_odds))


def _log_odds(eta: Floats) -> Floats:
    """Return logit(exp(eta))."""
    return eta - np.log(-np.expm1(eta))


def _log_slope(eta: Floats) -> Floats:
    return -1 / np.expm1(eta)


def _log_logistic(log_odds: Floats) -> Floats:
    return -np.logaddexp(0, -log_odds)


def _logit(eta: Floats) -> Floats:
    return scipy.special.logit(eta)


def _logit_slope(eta: Floats) -> Floats:
    return 1 / (eta * (1 - eta))


RELINKS = {
    ("logit", "logit"): Relink(_same, np.ones_like, _same),
    ("logit", "probit"): Relink(_probit_odds, _probit_slope, _probit),
    ("logit", "cloglog"): Relink(_cloglog_odds, _cloglog_slope, _cloglog),
    ("logit", "log"): Relink(_log_odds, _log_slope, _log_logistic, (-math.inf, -_TINY)),
    ("logit", "identity"): Relink(_logit, _logit_slope, logistic, (_TINY, 1 - 1e-16)),
    ("log", "identity"): Relink(np.log, np.reciprocal, np.exp, (_TINY, math.inf)),
    ("identity", "log"): Relink(np.exp, np.exp, np.log),
}
"""They are keyed by the family's own link and the chosen one."""


class Linked(Modified):
    """This is a family under another link.

    An eta outside the link's domain has no likelihood. It predicts the nearest possible mean.
    """

    def __init__(self, base: Family, link: str) -> None:
        super().__init__(base)
        self.link, self.relink = link, RELINKS[base.link, link]
        self.confines_eta = bool(np.isfinite(self.relink.domain).any())
        self.in_response_units = (base.link, link) == ("log", "identity")
        self.normal_in_eta = False
        self.log_concave = base.log_concave and base.measure == "mass" and not base.extras

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        own = self.base.centre(y, np.zeros_like(offset), params)
        if self.base.link == "identity":
            # The mean must be positive, though some of the responses may not be.
            own = max(own, np.abs(y).mean() / 100)
        return float(self.relink.inverse(np.array(own)) - offset.mean())

    def scale(self, y: Floats, offset: Floats, params: Params) -> float:
        return float(y.std(ddof=1) or 1) if self.in_response_units else 1.0

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values, (low, high) = self.base.kernel(y, self._own(eta), params), self.relink.domain
        return (
            np.where((eta < low) | (eta > high), -np.inf, values) if self.confines_eta else values
        )

    def constant(self, y: Floats, params: Params) -> Floats:
        return self.base.constant(y, params)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return self.base.slope(y, self._own(eta), params) * self.relink.slope(eta)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        return self.base.scores(y, self._own(eta), params)

    def mean(self, eta: Floats, params: Params) -> Floats:
        return self.base.mean(self._own(eta), params)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return self.base.simulate(self._own(eta), params, rng)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return self.base.cdf(y, self._own(eta), params)

    def _own(self, eta: Floats) -> Floats:
        """Return eta on the scale of the base family's link."""
        return self.relink.value(np.clip(eta, *self.relink.domain))
