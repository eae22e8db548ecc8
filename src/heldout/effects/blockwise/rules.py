"""Rules for integrals over a block's effects, in units of the integrand's own width."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_sum_exp, softmax
from heldout.core.types import Flags, Floats
from heldout.effects.integrator import NotIntegrated

# The Gauss-Hermite orders that are tried, by the number of effects in a block.
_HERMITE_ORDERS = {1: (3, 5, 9), 2: (3, 4, 5, 6, 9, 13), 3: (3, 5, 7)}
# Leaving rows out widens an integrand, so shared Gauss-Hermite nodes are spread by this much for
# each order. On seven fits, that cut the error of orders 5 to 9 about fourfold.
_SPREAD = 0.025
# For each number of nodes, the scale of the sinh and how far the nodes reach. Each rule reaches
# further than the last, so that an integral which diverges never seems to settle.
_SINH_RULES = {
    13: (3.0, 7),
    19: (2.5, 12),
    29: (1.5, 20),
    45: (1.0, 45),
    81: (0.5, 100),
}
# Sobol points are normal with this SD, a little wider than the integrand, to cover a skew.
_SOBOL_SIZES, _SOBOL_SD = (64, 256, 1024, 4096), 1.2
# A product rule has at most the first number of nodes, and a thorough rule at least the second.
_MOST_NODES, _FEWEST_THOROUGH = 1000, 45
# A log share of the mass this low, about 1e-11, is below every tolerance.
_NEGLIGIBLE = -25.0
# In costing a rule, at most this many rows of a block are taken to need nodes of their own.
_MOST_ROUNDS = 10
# An adaptive integral takes about this many calls. Each counts twice, for the work on its knots.
_ADAPTIVE_CALLS = 2 * 64
# These bound the integrals' error: in any one unit, and in the total or its share for each row.
_UNIT_ERROR, _TOTAL_ERROR, _ROW_ERROR = 0.02, 0.05, 1e-5
# The closed form seeks no peak, and so must be all but exact. For a Student likelihood it met the
# whole allowance at the probes, and had no value at a far draw.
_CLOSED_FORM_SHARE = 0.01
_DIVERGED = "the integrals did not converge, as under a flat prior"

# The Gauss-Hermite orders of a check and of the rule that it checks. Skewed integrands fail it.
_CHECKED_ORDERS = 12, 17
# Their nodes are spread by this, which halves the work for Poisson groups of 15.
_CHECKED_SPREAD = 1.1
# The first trapezoid rule has this many steps to a unit for each digit of the tolerance, at which
# most skewed integrands pass. The last has over 10,000 nodes.
_STEPS_A_DIGIT, _N_TRAPEZOIDS = 1.25, 9
# How far the first reaches, in widths of the peak. Each later one reaches twice as far.
_SINGLE_PEAK_REACH, _OTHER_PEAKS_REACH = 16, 1000
# Halving the step about squares the error, so the rule is far more than this much the better.
_HALVING_GAIN = 10


class Check(NamedTuple):
    """A coarser rule on some of a rule's nodes, by which each integral's error is estimated."""

    counted: Floats
    """It is 1 at the nodes of the rule itself, and 0 at those that serve only the check."""
    contrasts: Floats
    """Each row weights the nodes' masses to give a sum that is 0 if the two rules agree."""
    tolerance: float
    for_peaks: bool = False
    """If true, an integral also fails if the nodes step over a peak."""


class Adaptive(NamedTuple):
    """In place of a rule for a single effect: each integral gets the knots that it needs."""

    tolerance: float
    """The largest estimated error of an interval, as a share of its integral."""


ADAPTIVE, FINEST = Adaptive(1e-3), Adaptive(3e-5)
"""The first is accurate to about 0.002, and the second serves as the truth."""
EXACTING = Adaptive(1e-6)
"""A marginal likelihood sums the errors of all blocks. Those of `FINEST` are 0.006 on roaches."""


class Rule(NamedTuple):
    """Nodes and weights. The methods take each node's log mass, with the nodes along axis 0."""

    nodes: Floats
    """Shaped (node, slot), in widths of the integrand from its peak."""
    log_weights: Floats
    own_nodes: bool = True
    """If true, an integrand gets nodes of its own when leaving rows out moves it far."""
    check: Check | None = None
    trapezoid: bool = False
    """If true, the nodes ascend along a single axis, close enough to interpolate between."""
    order: int = 0
    """That of a Gauss-Hermite rule, and 0 for any other."""

    @property
    def thorough(self) -> bool:
        """Whether the rule has enough nodes to serve as the truth for smaller rules."""
        return len(self.nodes) >= _FEWEST_THOROUGH

    def shared(self) -> "Rule":
        """Return the rule for a block whose nodes must also serve with any of its rows left out."""
        spread = _exact_for_normal((1 + _SPREAD * self.order) * self.nodes, self.log_weights)
        return spread._replace(own_nodes=False, order=self.order)

    def log_sum(self, log_masses: Floats) -> Floats:
        """Return the log of each integral, or NaN if it fails the rule's check."""
        if (check := self.check) is None:
            return log_sum_exp(log_masses)
        highest = log_masses.max(axis=0)
        # exp is slow on its way to underflow.
        masses = log_masses - highest
        np.exp(np.maximum(masses, -700.0, out=masses), out=masses)
        sums = np.vstack([check.counted, check.contrasts]) @ masses.reshape(len(masses), -1)
        total, error = (one.reshape(highest.shape) for one in (sums[0], np.abs(sums[1:]).sum(0)))
        # No rule can remove the rounding error of a large logarithm.
        passed = error <= total * (check.tolerance + 1e-14 * np.abs(highest))
        if check.for_peaks:
            passed &= ~_steps_over_peak(log_masses)
        return np.where(passed, highest + np.log(total), np.nan)

    def shares(self, log_masses: Floats) -> Floats:
        """Return each node's share of its integral."""
        if self.check is not None:
            log_masses = np.where(self.check.counted[:, None, None], log_masses, -np.inf)
        return softmax(log_masses)

    def quantile(self, log_masses: Floats, level: Floats) -> Floats:
        """Return the node at which each integrand's cumulative mass passes this level.

        A trapezoid rule spreads each node's mass halfway to its neighbours.
        """
        shares = self.shares(log_masses)
        below = np.cumsum(shares, axis=0)
        node = (below[:-1] < level).sum(axis=0)
        if not self.trapezoid:
            return self.nodes[node]
        end, share = (np.take_along_axis(one, node[None], axis=0)[0] for one in (below, shares))
        place = node + 0.5 - (end - level) / share
        return np.interp(place, np.arange(len(self.nodes)), self.nodes[:, 0])[..., None]


@cache
def checked_rules(tolerance: float, *, single_peak: bool) -> tuple[Rule, ...]:
    """Return ever finer rules for one effect, each of which checks every integral.

    Gauss-Hermite suits an integrand that is nearly normal. A skewed one, such as that of a group of
    zeros, needs the trapezoid rule on a sinh scale, whose error falls geometrically for any smooth
    integrand (Trefethen and Weideman 2014). That rule can also look far out for other peaks.
    """
    reach = _SINGLE_PEAK_REACH if single_peak else _OTHER_PEAKS_REACH
    step = 1 / (_STEPS_A_DIGIT * -math.log10(tolerance))
    trapezoids = [
        checked_trapezoid(step / 2**level, reach * 2**level, tolerance, not single_peak)
        for level in range(_N_TRAPEZOIDS)
    ]
    return (*[_checked_hermite(tolerance)] * single_peak, *trapezoids)


def _checked_hermite(tolerance: float) -> Rule:
    """Return a Gauss-Hermite rule for one effect, which is checked by one of lower order."""
    coarse, fine = (hermite(order, 1) for order in _CHECKED_ORDERS)
    nodes = _CHECKED_SPREAD * np.vstack([fine.nodes, coarse.nodes])
    log_weights = np.r_[fine.log_weights, coarse.log_weights] + math.log(_CHECKED_SPREAD)
    counted = np.r_[np.ones(len(fine.nodes)), np.zeros(len(coarse.nodes))]
    gap = 2 * counted - 1
    # Two rules may agree on the mass by chance, but hardly on the mean as well.
    check = Check(counted, np.vstack([gap, gap * nodes.T]), tolerance)
    return Rule(nodes, log_weights, own_nodes=False, check=check)


def rules_for(n_slots: int) -> Iterator[Rule]:
    """Yield ever finer rules. Each is exact for a standard normal integrand."""
    for order in _HERMITE_ORDERS.get(n_slots, ()):
        yield hermite(order, n_slots)
    # A skewed or heavy-tailed integrand needs a trapezoid rule whose nodes are ever wider apart.
    for size, (scale, reach) in list(_SINH_RULES.items())[n_slots - 1 :]:
        if size**n_slots <= _MOST_NODES:
            axis = np.linspace(-1, 1, size) * math.asinh(reach / scale)
            steps = np.array(list(product(axis, repeat=n_slots)))
            yield _exact_for_normal(scale * np.sinh(steps), np.log(np.cosh(steps)).sum(axis=1))
    # A product rule grows too fast for the larger blocks, which get mirrored quasi-random points.
    for size in _SOBOL_SIZES[2 * (n_slots == 3) :] if n_slots > 2 else ():
        from scipy.stats import qmc

        half = qmc.MultivariateNormalQMC(np.zeros(n_slots), seed=0).random(size // 2)
        whiten = np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half)))
        standard = np.vstack([half, -half]) @ whiten.T
        yield _exact_for_normal(_SOBOL_SD * standard, np.square(standard).sum(axis=1) / 2)


def cheapest_rule(
    n_slots: int,
    n_obs: int,
    values: Callable[[Rule | None], Floats],
    work: Callable[[Rule | None], float],
) -> tuple[Rule | None, float]:
    """Return the cheapest rule that agrees with a finer, thorough one, and its error in the total.

    `values` gives the (point, set) terms by a rule, and `work` its cost. None stands for the normal
    closed form. Raise `NotIntegrated` if no two rules agree.
    """
    smaller: list[tuple[float, Rule | None, Callable[[], Floats]]] = []

    def remember(rule: Rule | None) -> Callable[[], Floats]:
        smaller.append((work(rule), rule, once := cache(partial(values, rule))))
        return once

    remember(None)
    for finer in rules_for(n_slots):
        by_cost = sorted(smaller, key=lambda one: one[0])
        sharing = finer.shared()
        by_sharing, truth = remember(sharing), remember(finer)
        for cost, rule, found in by_cost if finer.thorough else ():
            share = _CLOSED_FORM_SHARE if rule is None else 1.0
            if (error := _error(found(), truth(), n_obs, share)) is not None:
                # The finer rule is now confirmed, and with shared nodes it may cost less.
                own = _error(by_sharing(), truth(), n_obs) if work(sharing) < cost else None
                return (rule, error) if own is None else (sharing, own + error)
    raise NotIntegrated(_DIVERGED)


def cheapest_for_one(
    n_obs: int,
    values: Callable[[Rule | Adaptive | None], Floats],
    work: Callable[[Rule | Adaptive | None], float],
) -> tuple[Rule | Adaptive | None, float]:
    """Return `cheapest_rule` for single effects, whose truth is the finest adaptive integral."""
    truth = values(FINEST)
    if not np.isfinite(truth).all():
        raise NotIntegrated(_DIVERGED)
    fixed = [rule for one in rules_for(1) for rule in (one.shared(), one)]
    # If two rules cost the same, every block has a single row, and the unspread nodes are kept.
    for _, rule in sorted({work(one): one for one in [None, *fixed, ADAPTIVE]}.items()):
        share = _CLOSED_FORM_SHARE if rule is None else 1.0
        if (error := _error(values(rule), truth, n_obs, share)) is not None:
            return rule, error
        if rule is ADAPTIVE:
            break
    return FINEST, 0.0


def _error(found: Floats, truth: Floats, n_obs: int, share: float = 1.0) -> float | None:
    """Return the error in the total of (point, set) terms, or None if it is too large."""
    total = np.abs((found - truth).sum(axis=1)).mean()
    worst = np.abs(found - truth).mean(axis=0).max()
    sound = total < share * max(_TOTAL_ERROR, _ROW_ERROR * n_obs) and worst < share * _UNIT_ERROR
    return float(total) if sound else None


def calls_by(n_slots: int, most_rows: int, rule: Rule | Adaptive | None) -> float:
    """Return about how many calls of the model a rule takes, for the integrals at one point."""
    if isinstance(rule, Adaptive):
        return _ADAPTIVE_CALLS * (ADAPTIVE.tolerance / rule.tolerance) ** 0.25
    stencil = (n_slots + 1) * (n_slots + 2) / 2
    if rule is None:
        return stencil
    rounds = min(most_rows, _MOST_ROUNDS) if rule.own_nodes and most_rows > 1 else 0
    return (2 * stencil + len(rule.nodes)) * (1 + rounds)


@cache
def hermite(order: int, n_slots: int) -> Rule:
    """Return the Gauss-Hermite product rule, without its nodes of negligible weight."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    which = np.array(list(product(range(order), repeat=n_slots)))
    log_shares = np.log(weights / weights.sum())[which].sum(axis=1)
    weighty = log_shares > _NEGLIGIBLE
    grid = nodes[which[weighty]]
    rule = _exact_for_normal(grid, log_shares[weighty] + np.square(grid).sum(axis=1) / 2)
    return rule._replace(order=order)


def checked_trapezoid(step: float, reach: float, tolerance: float, for_peaks: bool) -> Rule:
    """Return a rule with nodes at 2 sinh(t), which is checked by every other node and its ends."""
    half = math.ceil(math.asinh(reach / 2) / step)
    t = step * np.arange(-half, half + 1)
    gap = (-1.0) ** np.arange(len(t)) / _HALVING_GAIN
    contrasts = np.array([gap, gap * t, np.abs(t) == t[-1]])
    check = Check(np.ones(len(t)), contrasts, tolerance, for_peaks)
    nodes, log_weights = 2 * np.sinh(t)[:, None], np.log(2 * step * np.cosh(t))
    return Rule(nodes, log_weights, own_nodes=False, check=check, trapezoid=True)


def _steps_over_peak(log_masses: Floats) -> Flags:
    """Tell whether ascending nodes pass a peak that is narrower than their spacing.

    No node need get any of its mass, but on the log scale its slopes show from afar.
    """
    rises = np.diff(log_masses, axis=0)
    sharpness = rises[:-1] - rises[1:]
    # A normal peak is at most an eighth of this above its best node, but a Student peak far more.
    may_matter = log_masses[1:-1] + 5 * sharpness > log_masses.max(axis=0) + _NEGLIGIBLE
    return np.any((rises[:-1] > 0) & (rises[1:] <= 0) & (sharpness > 2) & may_matter, axis=0)


def _exact_for_normal(nodes: Floats, log_weights: Floats) -> Rule:
    """Scale the weights so that the rule is exact for a standard normal integrand."""
    of_normal = log_sum_exp(log_weights - np.square(nodes).sum(axis=1) / 2)
    return Rule(nodes, log_weights - of_normal + nodes.shape[1] * math.log(2 * math.pi) / 2)
