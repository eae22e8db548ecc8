"""What a family must define."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices

STEP = 1e-5
"""Derivatives that have no short formula are central differences over this step."""

Params = Mapping[str, Floats]
"""These are a family's parameters other than eta, by name. They broadcast against it."""
Statistic = Callable[[Floats, Floats, Params], Floats]
"""This is a function of y, eta and the family's parameters."""


class Terms(NamedTuple):
    """What a family needs of some rows: y, eta and its other parameters, along the last axis."""

    y: Floats
    eta: Floats
    params: dict[str, Floats]

    def flat(self) -> "Terms":
        """Return a value per entry, from arrays that broadcast to (draws, rows)."""

        def spread(values: Floats) -> Floats:
            return np.broadcast_to(values, self.eta.shape).ravel()

        params = {name: spread(values) for name, values in self.params.items()}
        return Terms(spread(self.y), self.eta.ravel(), params)

    def take(self, entries: Indices | slice) -> "Terms":
        params = {name: values[entries] for name, values in self.params.items()}
        return Terms(self.y[entries], self.eta[entries], params)

    def shifted(self, effects: Floats) -> "Terms":
        return self._replace(eta=self.eta + effects)


class Extra(NamedTuple):
    """This is a parameter other than eta. Its kind decides its range and its default prior."""

    name: str
    kind: Literal["sd", "precision", "degrees", "probability", "gap", "log odds"]


class Likelihood(ABC):
    """This is the log-probability of y given the linear predictor eta, which integration needs."""

    log_concave = True
    """Unless it is log-concave in eta, an integrand over eta may have several peaks."""
    normal_in_eta = False
    """If this is true, the log-probability is a quadratic in eta, with the SD `sigma`."""
    in_response_units = False
    """If eta has the units of y, it takes its scale from the data and cannot overflow."""

    @abstractmethod
    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return the part of the log-probability that involves eta, as a new array."""

    @abstractmethod
    def constant(self, y: Floats, params: Params) -> Floats:
        """Return the part of the log-probability that does not involve eta."""

    def peak(self, y: Floats) -> Floats | None:
        """Return about where in eta each term is highest, if it is not log-concave."""
        return None

    def log_prob(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values = self.kernel(y, eta, params)
        values += self.constant(y, params)
        return values


class Family(Likelihood):
    """A family is a distribution for the response, with its link."""

    name: str
    link: str
    other_links: tuple[str, ...] = ()
    confines_eta = False
    """If this is true, only some values of eta give a mean that the response can have."""
    discounts_outliers = False
    """If this is true, a few rows that agree can hold eta against others that lie far away."""
    measure: str
    requirement: str = "a finite number"
    """This ends the sentence that says what each response must be."""
    advice: str = ""
    """This follows the refusal of a response that does not meet the requirement."""
    on_log_scale = False
    """If this is true, y is positive and eta shifts the density of log y."""
    support: tuple[float, float] = (-math.inf, math.inf)
    """A continuous response lies strictly between these."""
    categories: Literal["", "two", "ordered", "unordered"] = ""
    """The response may be categories of this kind, which are numbered from 0."""
    costly_tails = False
    """If this is true, `log_cdf` takes as long as the density does at dozens of places."""
    residual_sd = ""
    """This names the parameter that scales the noise, if one does. A user may fix it."""
    dispersion: tuple[str, float] = ("", 0)
    """A parameter and a power of it, to which the curvature in eta is about proportional."""
    extras: tuple[Extra, ...] = ()
    given: tuple[str, ...] = ()
    """These parameters come with the data."""

    def for_levels(self, labels: tuple[str, ...], values: Floats) -> "Family":
        """Return the family for a response with these categories, which stand for these values."""
        return self

    def admits(self, y: Floats, params: Params) -> Flags:
        return (y > self.support[0]) & (y < self.support[1])

    @abstractmethod
    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        """Return the intercept that reproduces the mean response."""

    def scale(self, y: Floats, offset: Floats, params: Params) -> float:
        """Return the scale of eta for default priors: the response's SD if eta has its units, or 1.

        If the response is constant, the known residual SD stands in.
        """
        if not self.in_response_units:
            return 1.0
        y = y - offset
        return float(y.std(ddof=1) if np.ptp(y) > 0 else params[self.residual_sd].mean())

    @abstractmethod
    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return the first derivative of the log-probability in eta."""

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return minus the second derivative of the log-probability in eta."""
        return (self.slope(y, eta - STEP, params) - self.slope(y, eta + STEP, params)) / (2 * STEP)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        """Return the derivative of the log-probability in each extra parameter."""
        return {}

    @abstractmethod
    def mean(self, eta: Floats, params: Params) -> Floats: ...

    @abstractmethod
    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return P(Y <= y). For counts, y may be -1."""

    def canonical_form(self) -> int | None:
        """Return which form in `core.canonical` the likelihood has, if any."""
        return None

    def count_dispersion(self, params: Params) -> Floats | None:
        """Return 1 / phi for a negative binomial with the log link, and 0 for such a Poisson."""
        return None

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return log P(Y > y). A continuous family defines it, so that it can be censored."""
        raise NotImplementedError

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return log P(Y <= y), for the same purpose. Both keep their digits in the far tails."""
        raise NotImplementedError


class Modified(Family):
    """A family that is made from a base one, and has its attributes unless it sets its own."""

    def __init__(self, base: Family) -> None:
        self.base = base
        declared = vars(Likelihood) | vars(Family) | Family.__annotations__
        for name in declared:
            if not (name.startswith("_") or callable(value := getattr(base, name))):
                setattr(self, name, value)

    def admits(self, y: Floats, params: Params) -> Flags:
        return self.base.admits(y, params)


def softplus(x: Floats) -> Floats:
    """Return log(1 + exp(x)), several times quicker than logaddexp."""
    values = np.minimum(x, 40.0)
    np.exp(values, out=values)
    np.log1p(values, out=values)
    return np.maximum(values, x, out=values)


def logistic(x: Floats) -> Floats:
    values = np.exp(-np.maximum(x, -700.0))
    values += 1
    return 1 / values


def weighted(weights: Floats, values: Floats) -> Floats:
    """Return the product, or 0 where the weight is so slight that the value may have overflowed."""
    return np.where(weights > 1e-250, weights * values, 0.0)


def log_tail(tail: Floats, far: Callable[[], Floats]) -> Floats:
    """Return the logarithm of a probability, or the approximation `far` where that underflows."""
    if (resolved := tail > 1e-300).all():
        return np.log(tail)
    return np.where(resolved, np.log(np.maximum(tail, 1e-300)), far())


def is_count(y: Floats) -> Flags:
    return np.isfinite(y) & (y >= 0) & (y == np.floor(y))
