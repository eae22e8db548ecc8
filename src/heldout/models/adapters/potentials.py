"""Terms added straight to a model's log density, by pymc.Potential or numpyro.factor.

Each is scored, or is part of the prior, or is named in a finding that casts doubt.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heldout.core.types import Array, Floats
from heldout.labels.layout import Axis
from heldout.models.adapters.expressions import Expression
from heldout.models.adapters.observed import ScoredVariable
from heldout.models.adapters.totals import holds_total, looks_computed
from heldout.results.finding import Finding
from heldout.sources.readers.choice import quoted

# Every pair of a term's numbers is tried as an interval, so this allows about 900 tries.
_MOST_BOUNDS = 40


class ProbedLaw(NamedTuple):
    """An observed variable's distribution at a few draws, evaluated only on demand."""

    log_lik: Callable[[], Floats]
    """Returns the variable's terms, as (draw, ...)."""
    cdf: Callable[[float], Floats]
    """Returns the first observation's distribution function at a bound as (draw,), or NaNs."""
    expression: Expression
    """How the variable's terms are computed from its values."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Potential:
    """What is known of one potential or factor."""

    name: str
    axes: tuple[Axis, ...]
    probes: Floats
    """Its unweighted values at a few draws, as (draw, ...)."""
    weights: Floats
    expression: Expression
    """How those values are computed."""
    reads_declared_data: bool = False
    constants: Sequence[Array]
    """All the fixed numbers and arrays that go into it."""
    operations: Collection[str]
    """The names of the functions that compute it."""
    parameter_lengths: Collection[int]
    """The lengths of the axes of the parameters that go into it."""

    def reads_data(self, observed: Collection[ScoredVariable]) -> bool:
        """Tell whether it seems to be a part of the likelihood, and not of the prior."""
        observed_lengths = {length for one in observed for length in one.seen.shape}
        # An array with only the axes of the parameters is taken for a penalty matrix.
        own = set(self.parameter_lengths) - observed_lengths | {1}
        if any(not set(array.shape) <= own for array in self.constants):
            return True
        is_by_hand = not self.expression.is_librarys and np.ptp(self.probes, axis=0).any()
        if is_by_hand and (
            self.reads_declared_data
            or looks_computed(self.constants, self.operations, self.parameter_lengths)
        ):
            return True
        return any(map(self._belongs_with, observed))

    def _belongs_with(self, observed: ScoredVariable) -> bool:
        # A Jacobian of residuals reads nothing but parameters.
        if observed.is_residual and np.ptp(self.probes, axis=0).any():
            return True
        # A term that is repeated over a plate holds the number of its values.
        constants = [*self.constants, np.array(self.probes[0].size)]
        return holds_total(
            constants, self.operations, self.parameter_lengths, y=observed.y, n_obs=observed.n_obs
        )

    def tail_count(self, laws: Iterable[ProbedLaw]) -> int:
        """Return m, if this is m times the log probability that an observation is in an interval.

        Then m observations were censored, or -m were truncated. Single numbers are all that such
        a term reads, so nothing else tells it from a penalty. Otherwise the count is 0.
        """
        totals = (self.weights * self.probes).reshape(len(self.probes), -1).sum(axis=1)
        if np.ptp(totals) == 0:
            return 0
        numbers = [float(array.flat[0]) for array in self.constants if array.size]
        finite = [sign * number for number in numbers if np.isfinite(number) for sign in (1, -1)]
        bounds = sorted(list(dict.fromkeys([0.0, *finite]))[:_MOST_BOUNDS])
        allowed = 1e-3 * np.ptp(totals) + 1e-6 * np.abs(totals)
        for _, cdf, _ in laws:
            for low, high in itertools.combinations(
                [np.zeros(1), *map(cdf, bounds), np.ones(1)], 2
            ):
                with np.errstate(all="ignore"):
                    log_mass = np.log(high - low)
                    count = np.round(totals[0] / log_mass[0])
                    if (np.abs(totals - count * log_mass) <= allowed).all():
                        return int(count)
        return 0


def unscored_finding(unscored: Sequence[str], names: Sequence[str]) -> Finding:
    return Finding(
        "unscored_term",
        f"The model's density reads data in {quoted(unscored)}, which the score leaves out. For "
        f"observations or a truncation constant, give the adapter var={[*names, *unscored]}. For "
        f"a part of the prior, give it prior_terms={list(unscored)}.",
    )
