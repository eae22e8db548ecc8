"""Some observations' terms as functions of their own outcome: their limits, atoms and masses."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.models.adapters.proof.integrals import Masses, integrated, summed
from heldout.models.adapters.proof.outcome import N_DRAWS, Outcome, Terms

# A smooth log density changes by far less than _JUMP over a relative step of _NUDGE.
_NUDGE, _JUMP = 1e-12, 1e-4
# Each possible limit costs a panel, and each pair of them a reading.
_MOST_LIMITS, _MOST_TIES = 24, 8


class Total(NamedTuple):
    """The probability that terms give to a range. Each array is (draw, observation)."""

    atoms: Floats
    """This part is held by single values: a hurdle's zero, or a limit of censoring."""
    spread: Floats
    """This part is the integral of the density, or the sum over counts."""
    error: Floats


def nudged(values: Floats, direction: Floats | float) -> Floats:
    """Return values that are just above or below these."""
    return values + direction * np.maximum(_NUDGE * np.abs(values), 1e-150)


@np.errstate(invalid="ignore")
def jumps(ours: Floats, theirs: Floats) -> Flags:
    """Tell whether two log terms at neighbouring values differ by more than smoothness allows.

    The two may cross by chance at one draw, so a jump at any draw counts for all of them.
    """
    differs = ~(np.abs(ours - theirs) < _JUMP) & (ours != theirs)
    return np.broadcast_to(differs.any(axis=-2, keepdims=True), differs.shape)


def possible_limits(outcome: Outcome) -> list[Floats]:
    """Return the values at which the terms may start, stop or hold a point mass."""
    y = outcome.y
    values, counts = np.unique(y, return_counts=True)
    tied = [values[at] for at in np.argsort(-counts)[:_MOST_TIES] if counts[at] > 1]
    every = [outcome.low, outcome.high, 0, 1, values[0], values[-1], *tied, *outcome.numbers]
    if outcome.discrete:
        # The probability above c is that of the counts from c + 1.
        every += [np.add(one, 1) for one in outcome.numbers]
        every = [one for one in every if np.array_equal(one, np.round(one))]
    arrays = (np.broadcast_to(np.asarray(one, dtype=np.float64), y.shape) for one in every)
    distinct = {one.tobytes(): one for one in arrays if (np.abs(one) < outcome.reach).any()}
    return [np.clip(np.nan_to_num(one), -outcome.reach, outcome.reach) for one in distinct.values()]


class Profile:
    """The terms of some rows over the whole range of the outcome, at each of the draws.

    `terms` takes values for these rows alone. The first panels meet at `n_quantiles` quantiles of
    the data and as many gaps in it, which is how the separate peaks of a mixture are found.
    """

    def __init__(self, outcome: Outcome, rows: Indices, terms: Terms, n_quantiles: int) -> None:
        self.outcome, self.rows, self.terms = outcome, rows, terms
        self.y, self._n_quantiles = outcome.y[rows], n_quantiles
        self.limits = self._spread_out([one[rows] for one in possible_limits(outcome)])
        self.own_limits: list[Floats] = []
        if outcome.discrete:
            self.limits = self.limits[self._are_bounds()][:_MOST_LIMITS]
        else:
            self._find_point_masses()

    def _are_bounds(self) -> Flags:
        """Mark the limits that have all of the values that are not censored on one side."""
        is_censored = self.outcome.of_each(self.outcome.censored, self.rows)
        below, above = (
            is_censored | side for side in (self.limits <= self.y, self.limits >= self.y)
        )
        return np.asarray(below.all(axis=(1, 2)) | above.all(axis=(1, 2)))

    def _find_point_masses(self) -> None:
        """Keep the limits that bound the data or lie at a jump, and measure what they hold."""
        below, at, above = (self.terms(nudged(self.limits, side)) for side in (-1, 0, 1))
        is_atom = np.isfinite(at) & jumps(at, below) & jumps(at, above)
        is_step = jumps(below, above)
        is_break = (is_atom | is_step).any(axis=(1, 2))
        kept = np.flatnonzero(self._are_bounds() | is_break)[:_MOST_LIMITS]
        self.limits, is_atom, is_step = self.limits[kept], is_atom[kept], is_step[kept]
        # Each row may have limits of its own among these, as each laboratory has for detection.
        breaks = np.where(is_atom | is_step, self.limits, np.nan)
        self.own_limits = [
            np.nan_to_num(pick.reduce(breaks, axis=0)[0], nan=end)
            for pick, end in ((np.fmin, -np.inf), (np.fmax, np.inf))
        ]
        is_first = np.array([(one != self.limits[:n]).all(0) for n, one in enumerate(self.limits)])
        with np.errstate(over="ignore"):
            self._atoms = np.where(is_atom & is_first, np.exp(at[kept]), 0)
            # Under `if (y <= L)`, every value from L down stands for one censored observation.
            is_censoring = is_step & ~is_atom & is_first
            self._censored_below = np.where(is_censoring, np.exp(below[kept]), 0)
            self._censored_above = np.where(is_censoring, np.exp(above[kept]), 0)

    def total(self, low: Floats | float, high: Floats | float) -> Total:
        """Return the probability from `low` to `high`, with any censoring at those two limits."""
        spread, error = self._masses.between(low, high)
        if self.outcome.discrete:
            return Total(np.zeros_like(spread), spread, error)
        limits = self.limits
        atoms = self._atoms.sum(axis=0, where=(low <= limits) & (limits <= high))
        atoms += self._censored_below.sum(axis=0, where=limits == low)
        atoms += self._censored_above.sum(axis=0, where=limits == high)
        return Total(atoms, spread, error)

    def is_at_point_mass(self, low: Floats | float, high: Floats | float) -> Flags:
        """Mark the rows whose own value is an atom, or is censored at `low` or `high`."""
        if self.outcome.discrete:
            return np.zeros(len(self.y), dtype=bool)
        limits, y = self.limits, self.y
        held = (self._atoms > 0) & (limits == y)
        below = (self._censored_below > 0) & (limits == low) & (y <= low)
        above = (self._censored_above > 0) & (limits == high) & (y >= high)
        # Under `if (y < L)`, a value of exactly L still has its density.
        own = self.own_terms
        with np.errstate(divide="ignore"):
            below &= (y < low) | ~jumps(own, np.log(self._censored_below))
            above &= (y > high) | ~jumps(own, np.log(self._censored_above))
        return np.asarray((held | below | above).any(axis=(0, 1)))

    @cached_property
    def own_terms(self) -> Floats:
        """These are the terms at the observed values."""
        return self.terms(self._spread_out([self.y]))[0]

    @cached_property
    def is_flat(self) -> Flags:
        """Mark the rows whose terms do not depend on the outcome."""
        values = self._on_grid[1]
        return np.asarray(((values == self.own_terms) | np.isneginf(values)).all(axis=(0, 1)))

    @cached_property
    def as_tail(self) -> tuple[Floats, Floats]:
        """Read each term as the probability of exceeding y, or of not exceeding it.

        Such a term is 1, up to a constant, at one end of the range, and falls steadily from there.
        Return the log of that constant for each row, which is NaN where the term is no tail, and
        the probability that is left at the far end, as in a cure model, for each draw.
        """
        constants, left_over = np.full(len(self.y), np.nan), np.zeros(self.own_terms.shape)
        for direction in (1, -1):
            grid, values = (one[::direction] for one in self._on_grid)
            with np.errstate(invalid="ignore"):
                rises = np.diff(values, axis=0) > 1e-9
            for start in range(len(grid) - 1):
                top = values[start]
                with np.errstate(invalid="ignore"):
                    found = np.isnan(constants) & (np.ptp(top, axis=0) < 1e-7)
                found &= (direction * (self.y - grid[start]) > 0).all(axis=0)
                found &= ~rises[start:].any(axis=(0, 1)) & (values[-1] < top).all(axis=0)
                found &= (self.own_terms <= top).all(axis=0) & ~self.is_flat
                # A peak with data on both sides is that of a density which lacks its normaliser.
                is_peak = (np.isfinite(values[:start]) & (values[:start] < top - _JUMP)).any((0, 1))
                furthest = (direction * self.outcome.y).min()
                found &= ~is_peak | (direction * grid[start, 0] <= furthest)
                constants[found] = top[0, found]
                left_over[:, found] = np.exp(values[-1][:, found])
        return constants, left_over

    @cached_property
    def _edges(self) -> Floats:
        outcome = self.outcome
        quantiles = np.quantile(outcome.y, (np.arange(self._n_quantiles) + 0.5) / self._n_quantiles)
        # A component with few observations shows as a cluster beyond a gap.
        ordered = np.sort(outcome.y)
        clusters = ordered[1 + np.argsort(-np.diff(ordered))[: self._n_quantiles]]
        # The integrand changes fastest, on the log scale, within a few powers of e of the data.
        size = np.abs(outcome.y).max() or 1
        far = np.outer([-1, 1], [*(size * np.exp([-16, -4, 1, 4])), outcome.reach]).ravel()
        return np.concatenate(
            [self.limits, self._spread_out([self.y, *quantiles, *clusters, *far])]
        )

    @cached_property
    def _on_grid(self) -> tuple[Floats, Floats]:
        """Return an increasing grid of values, on both sides of each limit, and the terms there."""
        if self.outcome.discrete:
            grid = np.concatenate([np.round(self._edges), self.limits - 1])
        else:
            grid = np.concatenate([nudged(self._edges, -1), nudged(self.limits, 1)])
        grid = np.sort(np.clip(grid, -self.outcome.reach, self.outcome.reach), axis=0)
        return grid, self.terms(grid)

    @cached_property
    def _masses(self) -> Masses:
        if self.outcome.discrete:
            return summed(self.terms, self.limits, self.outcome.reach)
        return integrated(self.terms, self._edges)

    def _spread_out(self, values: list[Floats]) -> Floats:
        """Stack numbers, or arrays with one for each row, as (value, draw, row)."""
        return np.array([np.broadcast_to(one, (N_DRAWS, len(self.y))) for one in values])
