"""Rules for integrals over a block's effects, in units of the integrand's own width."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_sum_exp
from heldout.core.types import Floats
from heldout.effects.integrator import NotIntegrated

_HERMITE_ORDERS = {1: (3, 5, 9), 2: (3, 4, 6, 9, 13), 3: (3, 5, 7)}
# Each number of nodes has a scale and a reach. All reach further than the last, so that an integral
# which diverges never seems to settle.
_SINH_RULES = {
    13: (3.0, 7),
    19: (2.5, 12),
    29: (1.5, 20),
    45: (1.0, 45),
    81: (0.5, 100),
    161: (0.5, 200),
    321: (0.5, 400),
}
_SOBOL_SIZES, _SOBOL_SD = (64, 256, 1024, 4096), 1.2
_MOST_NODES, _FEWEST_THOROUGH = 1000, 45
_NEGLIGIBLE = -25.0
# In a larger block, few rows move the peak far enough to need a round of their own.
_MOST_ROUNDS = 10
# These bound the integrals' error: in any one unit, and in the total or its share for each row.
_UNIT_ERROR, _TOTAL_ERROR, _ROW_ERROR = 0.02, 0.05, 1e-5


class Rule(NamedTuple):
    nodes: Floats
    """They are shaped (node, slot)."""
    log_weights: Floats
    own_nodes: bool = True
    """If true, an integrand gets nodes of its own when leaving rows out moves it far."""

    @property
    def thorough(self) -> bool:
        """It is true if the rule looks widely enough to judge the smaller rules."""
        return len(self.nodes) >= _FEWEST_THOROUGH


def rules_for(n_slots: int) -> Iterator[Rule]:
    """Yield ever finer rules. Each is exact for a standard normal integrand."""
    for order in _HERMITE_ORDERS.get(n_slots, ()):
        nodes, weights = np.polynomial.hermite_e.hermegauss(order)
        which = np.array(list(product(range(order), repeat=n_slots)))
        log_shares = np.log(weights / weights.sum())[which].sum(axis=1)
        weighty = log_shares > _NEGLIGIBLE
        grid = nodes[which[weighty]]
        yield _exact_for_normal(grid, log_shares[weighty] + np.square(grid).sum(axis=1) / 2)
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

    `values` gives the (point, set) terms by a rule.
    """
    smaller: list[tuple[float, Rule | None, Callable[[], Floats]]] = []

    def remember(rule: Rule | None) -> Callable[[], Floats]:
        smaller.append((work(rule), rule, once := cache(partial(values, rule))))
        return once

    def error_of(found: Floats, truth: Floats) -> float | None:
        total = np.abs((found - truth).sum(axis=1)).mean()
        worst = np.abs(found - truth).mean(axis=0).max()
        sound = total < max(_TOTAL_ERROR, _ROW_ERROR * n_obs) and worst < _UNIT_ERROR
        return float(total) if sound else None

    remember(None)
    for finer in rules_for(n_slots):
        by_cost = sorted(smaller, key=lambda one: one[0])
        sharing = finer._replace(own_nodes=False)
        by_sharing, truth = remember(sharing), remember(finer)
        for cost, rule, found in by_cost if finer.thorough else ():
            if (error := error_of(found(), truth())) is not None:
                # The finer rule is now confirmed, and with shared nodes it may cost less.
                own = error_of(by_sharing(), truth()) if work(sharing) < cost else None
                return (rule, error) if own is None else (sharing, own + error)
    raise NotIntegrated("the integrals did not converge, as under a flat prior")


def calls_by(n_slots: int, most_rows: int, rule: Rule | None) -> float:
    """Return about how many calls of the model a rule takes, for the integrals at one point."""
    stencil = (n_slots + 1) * (n_slots + 2) / 2
    if rule is None:
        return stencil
    rounds = min(most_rows, _MOST_ROUNDS) if rule.own_nodes and most_rows > 1 else 0
    return (2 * stencil + len(rule.nodes)) * (1 + rounds)


def _exact_for_normal(nodes: Floats, log_weights: Floats) -> Rule:
    of_normal = log_sum_exp(log_weights - np.square(nodes).sum(axis=1) / 2)
    return Rule(nodes, log_weights - of_normal + nodes.shape[1] * math.log(2 * math.pi) / 2)
