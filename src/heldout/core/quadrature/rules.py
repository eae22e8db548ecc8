"""Many integrals of f(z) phi(z) at once, phi being the standard normal density.

Gauss-Hermite nodes are centred and scaled at each integrand's peak, and a rule of lower order
checks the result. Skewed integrands, such as that of a group of zeros, fail that check. They go on
to trapezoid rules on a sinh scale, whose error falls geometrically for any smooth integrand, and
which are halved until their own check is passed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from heldout.core.quadrature.peaks import Integrands, Peaks, find_peaks
from heldout.core.types import Flags, Floats, Indices

F = TypeVar("F", bound=Integrands)

HERMITE = 0
"""This is the first level. Each later one is a trapezoid rule with half the step before."""
DRAWING = 2
"""This is the first level that is fine enough to draw from."""
_LAST_LEVEL = 9
_HERMITE_ORDERS = (17, 12)
_FIRST_STEPS = 48
_HALVING_GAIN = 10
# A peak this far below the highest, in logarithms, adds nothing.
_NEGLIGIBLE = 25.0
_BATCH = 2**17
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Quadrature(NamedTuple):
    abscissas: Floats
    weights: Floats
    """The first nodes have these weights. Any others serve only the checks."""
    checks: Floats
    """Each row weights the nodes to give a sum that vanishes if the rule resolves the integrand."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """This holds n integrands at the nodes of one rule, in arrays shaped (nodes, n).

    After the rule's own nodes come sentinels: one at each peak that the rule would step over.
    Whatever mass they hold counts as error.
    """

    rule: Quadrature
    z: Floats
    log_mass: Floats
    mass: Floats
    """This is exp(log_mass - shift)."""
    shift: Floats
    statistic: Floats | None

    @classmethod
    def of(cls, rule: Quadrature, z: Floats, log_mass: Floats, statistic: Floats | None) -> "Nodes":
        shift = log_mass.max(axis=0)
        # exp is slow on its way to underflow.
        mass = log_mass - shift
        np.maximum(mass, -700.0, out=mass)
        return cls(rule, z, log_mass, np.exp(mass, out=mass), shift, statistic)

    def take(self, which: Indices) -> "Nodes":
        z, log_mass, mass = (a.take(which, axis=1) for a in (self.z, self.log_mass, self.mass))
        statistic = None if self.statistic is None else self.statistic.take(which, axis=1)
        return Nodes(self.rule, z, log_mass, mass, self.shift[which], statistic)

    def log_integral(self) -> Floats:
        return np.where(self.shift == -np.inf, -np.inf, np.log(self._sum(self.mass)) + self.shift)

    def probabilities(self) -> tuple[Floats, Floats]:
        """Return the nodes that have weight, and each one's share of the integral."""
        k = len(self.rule.weights)
        shares = self.rule.weights[:, None] * self.mass[:k]
        return self.z[:k], shares / shares.sum(axis=0)

    def mean(self) -> Floats:
        """Return the mean of the statistic under each integrand."""
        assert self.statistic is not None
        return self._sum(self.mass * self.statistic) / self._sum(self.mass)

    def quantile(self, share: Floats) -> Floats:
        """Spread each node's mass halfway to its neighbours, which needs the level `DRAWING`."""
        z, shares = self.probabilities()
        below, own = np.cumsum(shares, axis=0), np.arange(z.shape[1])
        k = np.clip((below < share).sum(axis=0), 1, len(z) - 2)
        left, right = (z[k - 1, own] + z[k, own]) / 2, (z[k, own] + z[k + 1, own]) / 2
        return right - (right - left) * np.clip((below[k, own] - share) / shares[k, own], 0, 1)

    def rounding(self) -> Floats:
        """Return the relative error that large logarithms bring, which no rule can remove."""
        return 1e-14 * np.abs(self.shift)

    def resolved(self, tolerance: Floats) -> Flags:
        """Mark where the checks put the relative error of the integral and the mean below this."""
        allowed = tolerance * self._sum(self.mass)
        passed = self._error(self.mass) <= allowed
        if self.statistic is not None:
            size = np.abs(self.mean()) + 1e-6
            passed &= self._error(self.mass * self.statistic) <= allowed * size
        return passed

    def _sum(self, values: Floats) -> Floats:
        return self.rule.weights @ values[: len(self.rule.weights)]

    def _error(self, values: Floats) -> Floats:
        k = len(self.rule.abscissas)
        return np.abs(self.rule.checks @ values[:k]).sum(axis=0) + np.abs(values[k:]).sum(axis=0)


class Resolved(NamedTuple, Generic[F]):
    integrands: F
    nodes: Nodes


def resolve(integrands: F, tolerance: float, level: int = HERMITE) -> Iterator[Resolved[F]]:
    """Yield batches that together hold each integrand once, at nodes that pass the checks.

    An integrand that no rule resolves has NaN for its integral. Call it with NumPy's warnings off.
    """
    peaks = _narrowest_first(integrands, find_peaks(integrands))
    waiting = [(integrands, peaks, level)]
    while waiting:
        integrands, peaks, level = waiting.pop()
        rule = _rule(level)
        pieces = min(integrands.cost * len(rule.abscissas) // _BATCH + 1, len(integrands))
        if pieces > 1:
            parts = np.array_split(np.arange(len(integrands)), pieces)
            waiting += [(integrands.take(part), peaks.take(part), level) for part in parts]
            continue
        z, log_step = _nodes(peaks, level)
        log_mass = integrands.log_value(z)
        log_mass += log_step - _LOG_ROOT_TWO_PI
        squares = np.square(z)
        log_mass -= np.multiply(squares, 0.5, out=squares)
        nodes = Nodes.of(rule, z, log_mass, integrands.statistic(z))
        # Nothing finer will mend a NaN. A function that is 0 at every node gets a closer look.
        passed = nodes.resolved(tolerance + nodes.rounding()) | np.isnan(nodes.shift)
        passed |= (nodes.shift == -np.inf) & (level >= DRAWING)
        if level == _LAST_LEVEL:
            nodes = replace(nodes, mass=np.where(passed, nodes.mass, np.nan))
        if level == _LAST_LEVEL or passed.all():
            yield Resolved(integrands, nodes)
            continue
        good, bad = np.flatnonzero(passed), np.flatnonzero(~passed)
        if len(good):
            yield Resolved(integrands.take(good), nodes.take(good))
        waiting.append((integrands.take(bad), peaks.take(bad), level + 1))


def normal_nodes(centre: Floats, width: Floats, log_integral: Floats) -> Nodes:
    """Return two nodes for integrands of normal shape. They give the exact mean of a quadratic."""
    rule = Quadrature(np.array([-1.0, 1.0]), np.full(2, 0.5), np.zeros((1, 2)))
    z = centre + width * rule.abscissas[:, None]
    return Nodes.of(rule, z, np.broadcast_to(log_integral, z.shape), None)


@cache
def _rule(level: int) -> Quadrature:
    if level == HERMITE:
        (x, weights), (rough_x, rough) = map(np.polynomial.hermite_e.hermegauss, _HERMITE_ORDERS)
        weights, rough = weights * np.exp(x**2 / 2), rough * np.exp(rough_x**2 / 2)
        x, gap = np.r_[x, rough_x], np.r_[weights, -rough]
        # Two rules may agree on the mass by chance, but hardly on the mean as well.
        return Quadrature(x, weights, np.array([gap, gap * x]))
    # Evenly spaced near the peak, and ever wider apart away from it.
    end = math.asinh(4 * 2**level)
    t, step = np.linspace(-end, end, _FIRST_STEPS * 2 ** (level - 1) + 1, retstep=True)
    weights = 2 * step * np.cosh(t)
    # Every other node makes a rule of twice the step, whose error is about this one's square root.
    gap = weights * (-1.0) ** np.arange(len(t)) / _HALVING_GAIN
    return Quadrature(
        2 * np.sinh(t), weights, np.array([gap, gap * t, weights * (np.abs(t) == end)])
    )


def _nodes(peaks: Peaks, level: int) -> tuple[Floats, Floats]:
    """Return the nodes and sentinels, and the log of the length in z that has a weight of 1."""
    rule, centre, width = _rule(level), peaks.place[0], peaks.width[0]
    others, other_widths = peaks.place[1:], peaks.width[1:]
    if level == HERMITE:
        scale, covered = width, np.abs(others - centre) < width
    else:
        # The normal factor alone makes a log-concave integrand negligible 7 from its peak.
        reach = 7 * 1.25 ** (level - 1)
        if len(others):
            farthest = np.abs(np.vstack([others - centre, centre])).max(axis=0)
            scale = (reach + farthest) / rule.abscissas[-1]
        else:
            scale = np.minimum(width, reach / rule.abscissas[-1])
        spacing = rule.weights.min() * np.hypot(scale, (others - centre) / 2)
        covered = spacing < 0.8 * other_widths
    z = np.multiply.outer(rule.abscissas, scale)
    z += centre
    if not len(others):
        return z, np.log(scale)
    log_lengths = np.where(covered, -np.inf, np.log(2.5 * other_widths))
    return np.vstack([z, others]), np.vstack([np.broadcast_to(np.log(scale), z.shape), log_lengths])


def _narrowest_first(integrands: Integrands, peaks: Peaks) -> Peaks:
    """Put first the narrowest of the peaks that matter, since it needs the nodes most."""
    if len(peaks.place) == 1:
        return peaks
    heights = integrands.log_value(peaks.place) - peaks.place**2 / 2
    matters = heights >= np.fmax.reduce(heights, axis=0) - _NEGLIGIBLE
    order = np.argsort(np.where(matters, peaks.width, np.inf), axis=0)
    return Peaks(*(np.take_along_axis(values, order, axis=0) for values in peaks))
