"""Priors as records: the defaults of a whole regression, and the prior of one parameter."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.family import Extra, logistic, softplus
from heldout.support.errors import InputError

WIDTH = 2.5
"""Every default prior has this SD, in units of the data's own scale, as in rstanarm."""
# With its median at a quarter of a region's extent, a range of this log SD lies between a
# forty-sixth of the extent and three times it, with probability 0.95.
_LOG_SD = 1.25


class EffectPrior(NamedTuple):
    """The default prior of the covariance of one term's effects."""

    scale: float
    root: Floats
    """This (slot, slot) matrix takes effects with SDs of about `scale` to those of the columns."""
    joint: bool
    """If true, the prior treats all directions of those effects alike. If false, each column's SD
    has a prior of its own, and any correlations are uniform."""


@dataclass(frozen=True, eq=False)
class DefaultPriors:
    """Every number that heldout chose for a regression's priors. A saved fit stores them."""

    rule: int
    """The version of the rule that chose them. 1 gave each column an independent prior."""
    width: float
    means: Floats
    root: Floats
    """The coefficients b of the centred columns of all linear predictors, end to end, have the
    prior under which the elements of root @ (b - means) are independent normal(0, width)."""
    order: Indices
    """With its rows and columns in this order, the root is upper triangular."""
    extras: Mapping[str, tuple[str, float]]
    """The law and the unit of each of the family's own parameters, for `default_parameter`."""
    effects: Mapping[str, EffectPrior]
    n_relevant: float
    """A horseshoe expects this many coefficients to matter."""
    decays: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    """The law and the unit of the parameter of each ar() and gp(), by its name."""


class Prior(NamedTuple):
    """The prior of one parameter, with the words in which a summary shows it."""

    description: str
    log_density: Callable[[Floats], Floats]
    """It may leave out a constant."""
    normal: tuple[float, float] | None = None
    """A normal prior on the whole line gives its mean and SD, which allow closed forms."""
    statement: str = ""
    """What a report says in place of "name ~ description"."""


def normal(mean: float, sd: float) -> Prior:
    return Prior(f"normal({mean:z.4g}, {sd:.4g})", partial(_log_normal, mean, sd), (mean, sd))


@dataclass(frozen=True)
class Range:
    """A smooth map from the real line onto (low, high).

    It takes 0 to `middle` on the whole line, to `unit` from the bound on a half line, and to the
    midpoint of an interval.
    """

    low: float = -math.inf
    high: float = math.inf
    unit: float = 1.0
    middle: float = 0.0

    @property
    def unbounded(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    def constrain(self, t: Floats) -> tuple[Floats, Floats]:
        """Return the values at unconstrained coordinates t, and their derivatives in t."""
        if self.unbounded:
            return self.middle + self.unit * t, np.full_like(t, self.unit)
        if self.high == math.inf:
            return self.low + (above := self.unit * np.exp(t)), above
        if self.low == -math.inf:
            return self.high - (below := self.unit * np.exp(-t)), below
        width = self.high - self.low
        return self.low + width * logistic(t), width * np.exp(t - 2 * softplus(t))

    def unconstrain(self, x: float) -> float:
        """Invert `constrain`. A value outside the range gives 0."""
        if not self.low < x < self.high:
            return 0.0
        if self.unbounded:
            return (x - self.middle) / self.unit
        above = self.unit if self.low == -math.inf else x - self.low
        return math.log(above / (self.unit if self.high == math.inf else self.high - x))


@dataclass(frozen=True)
class Parameter:
    """A named parameter, with its prior and the map from its unconstrained coordinate."""

    name: str
    range: Range
    prior: Prior
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The family allows values between these. The prior's range may be narrower."""

    def log_density(self, t: Floats) -> Floats:
        """Return the log prior of the unconstrained coordinate, with its Jacobian."""
        value, slope = self.range.constrain(t)
        return self.prior.log_density(value) + np.log(slope)

    def with_prior(self, distribution: Any) -> "Parameter":
        """Return this parameter under a SciPy distribution, confined to where that is positive."""
        from scipy.stats.distributions import rv_frozen

        try:
            low, high = map(float, distribution.support())
            low, high = max(low, self.limits[0]), min(high, self.limits[1])
            narrowed = Range(low, high, self.range.unit, self.range.middle)
            float(distribution.logpdf(narrowed.constrain(np.zeros(1))[0][0]))
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                f"The prior of {self.name!r} must be one continuous SciPy distribution with its "
                "parameters given, such as scipy.stats.norm(0, 1)."
            ) from None
        if not low < high:
            raise InputError(
                f"The prior of {self.name!r} gives no weight to any value it can take, from "
                f"{self.limits[0]:g} to {self.limits[1]:g}. Check the prior's parameters."
            )
        is_normal = isinstance(distribution, rv_frozen) and distribution.dist.name == "norm"
        if is_normal and narrowed.unbounded:
            prior = normal(float(distribution.mean()), float(distribution.std()))
        else:
            prior = Prior(_described(distribution), distribution.logpdf)
        return replace(self, range=narrowed, prior=prior)


def law_of(extra: Extra, noise: float) -> tuple[str, float]:
    """Return the name of a family parameter's default law, and its unit. `noise` is about sigma."""
    match extra.kind:
        case "sd":
            return "half-normal", noise
        case "precision":
            return "inverse square of half-normal", 1.0
        case "degrees":
            return "shifted gamma", 5.0
        case "probability":
            return "uniform", 1.0
    return "half-normal", 1.0


def default_parameter(name: str, law: str, unit: float, width: float) -> Parameter:
    """Return a parameter of about the size `unit`, under a law of `law_of` or of a decay."""
    range_ = Range(0, unit=unit)
    match law:
        case "half-normal":
            prior = _half_normal(width * unit)
        case "inverse square of half-normal":
            description = f"1/sqrt({name}) ~ half-normal({width:g})"
            prior = Prior(description, partial(_log_precision, width), statement=description)
        case "shifted gamma":
            range_, prior = Range(1, unit=unit), Prior("1 + gamma(2, rate 0.1)", _log_degrees)
        case "uniform":
            range_, prior = Range(0, 1), Prior("uniform(0, 1)", np.zeros_like)
        case "signed uniform":
            range_, prior = Range(-1, 1), Prior("uniform(-1, 1)", np.zeros_like)
        case "log-normal":
            description = f"log-normal(median {unit:.4g}, log SD {_LOG_SD:g})"
            prior = Prior(description, partial(_log_lognormal, unit))
        case _:
            raise ValueError(f"{law!r} is no default prior")
    return Parameter(name, range_, prior, (min(range_.low, 0.0), range_.high))


def partial_correlation(name: str, n_later: int) -> Parameter:
    """Return a partial correlation of a uniform matrix (Lewandowski, Kurowicka and Joe 2009).

    `n_later` variables are left once the pair, and those that it is given, are taken out.
    """
    return Parameter(name, Range(-1, 1), Prior("LKJ(1)", partial(_log_lkj, n_later)), (-1, 1))


def link_of(extra: Extra) -> Range:
    """Return the inverse link of a family parameter that has a formula."""
    links = {"sd": Range(0), "precision": Range(0), "degrees": Range(1), "probability": Range(0, 1)}
    return links.get(extra.kind, Range())


def centre_of(extra: Extra, noise: float) -> float:
    """Return the mean of the intercept's prior, for a family parameter that has a formula."""
    centres = {"sd": math.log(noise), "precision": math.log(10), "degrees": math.log(10)}
    return centres.get(extra.kind, 0.0)


@lru_cache
def _half_normal(sd: float) -> Prior:
    """Parameters that share this object, as an ordinal model's gaps do, are evaluated together."""
    return Prior(f"half-normal({sd:.4g})", partial(_log_normal, 0, sd))


def _log_lkj(n_later: int, x: Floats) -> Floats:
    return n_later / 2 * np.log1p(-(x**2))


def _log_normal(mean: float, sd: float, x: Floats) -> Floats:
    return -np.square((x - mean) / sd) / 2


def _log_lognormal(median: float, x: Floats) -> Floats:
    logs = np.log(x / median)
    return _log_normal(0, _LOG_SD, logs) - logs


def _log_precision(width: float, x: Floats) -> Floats:
    """1/sqrt(x) is a coefficient of variation, so it gets the prior of an SD on the log scale."""
    return -1 / (2 * width**2 * x) - 1.5 * np.log(x)


def _log_degrees(x: Floats) -> Floats:
    """This is the gamma(2, 0.1) of Juárez and Steel (2010), moved up by 1 so that y has a mean."""
    return np.log(x - 1) - (x - 1) / 10


def _described(frozen: Any) -> str:
    """Write a SciPy distribution as it was called, such as t(3, scale=2)."""
    from scipy.stats.distributions import rv_frozen

    if not isinstance(frozen, rv_frozen):
        return str(frozen)
    options = [f"{name}={value:g}" for name, value in frozen.kwds.items()]
    return f"{frozen.dist.name}({', '.join([*map('{:g}'.format, frozen.args), *options])})"
