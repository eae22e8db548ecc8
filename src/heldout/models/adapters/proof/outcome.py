"""What the proof needs to know of an outcome, and how it moves some of the observations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from heldout.core.types import Array, Flags, Floats, Indices

N_DRAWS = 3
"""Terms are examined at this many draws. Two totals could agree by chance, but hardly three."""

Terms = Callable[[Floats], Floats]
"""Such a function takes values of the outcome, as (case, draw, observation), and returns the log
terms in the same shape. Where the model rejects a value, the term is NaN. Stan rejects the whole
case if it rejects one observation's value. A value of NaN asks that the observation be left as it
is.
"""

# Beyond this multiple of the largest value, even a Cauchy has no mass that matters.
_REACH = 1e12
# A program may loop up to a count, so counts go only as far as a long negative binomial tail does.
_REACH_OF_COUNTS, _LEAST_REACH_OF_COUNTS = 32, 256


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """An observed variable, with its terms as functions of its own values."""

    y: Floats
    discrete: bool
    terms: Terms
    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    """The model declares that the outcome lies between `low` and `high`."""
    numbers: Sequence[Array | float] = ()
    """The terms read these fixed numbers, so each may be a limit of truncation or censoring.

    An array has a value for each observation.
    """
    routes: Array | int = 0
    """Observations with the same route are given their terms by the same statements."""
    censored: Flags | bool = False
    """The model declares these observations censored, by calling a distribution function."""
    branches: Callable[[], Iterable[Sequence[Terms]]] = field(default=tuple)
    """For each indicator that the terms branch on, this gives the terms at each of its values."""
    loops_on_value: bool = False
    """If true, the terms may take longer for a larger value, which is then moved less far."""

    @cached_property
    def reach(self) -> float:
        """The outcome is moved up to this far from 0."""
        largest = float(np.abs(self.y).max()) or 1
        if self.discrete or self.loops_on_value:
            return max(_REACH_OF_COUNTS * largest, _LEAST_REACH_OF_COUNTS * self.discrete)
        return _REACH * largest

    @cached_property
    def observed_terms(self) -> Floats:
        """These are the terms at the data, as (draw, observation)."""
        return self.terms_at(self.y)

    def terms_at(self, values: Floats | float) -> Floats:
        """Return the terms, as (draw, observation), when the outcome has these values."""
        return self.terms(np.broadcast_to(values, (1, N_DRAWS, len(self.y))))[0]

    def of_each(self, values: Array | float, rows: Indices) -> Array:
        return np.broadcast_to(values, self.y.shape)[rows]

    def accepted_range(self) -> tuple[float, float]:
        """Return the widest of the usual ranges in which the model accepts every observation."""
        inside = 0 if self.discrete else 1e-9

        def first_accepted(*ends: tuple[float, float], otherwise: float) -> float:
            accepted = (end for end, at in ends if not np.isnan(self.terms_at(at)).all())
            return next(accepted, otherwise)

        least, most, reach = self.y.min(), self.y.max(), self.reach
        low = first_accepted((-np.inf, -reach), (0, inside * most), otherwise=least)
        high = first_accepted((np.inf, reach), (1, 1 - inside), otherwise=most)
        return min(low, least), max(high, most)

    def together(self, terms: Terms, rows: Indices, low: float, high: float) -> Terms:
        """Return the terms of these rows, moved all at once. Outside low to high they are -inf."""

        def moved(values: Floats) -> Floats:
            inside = (low <= values) & (values <= high)
            results = np.full(values.shape, -np.inf)
            cases = np.flatnonzero(inside.any(axis=(1, 2)))
            # A large table is evaluated a few cases at a time, to bound the memory.
            for some in np.array_split(cases, 1 + len(cases) * len(self.y) // 2**20):
                if len(some):
                    every = np.full((len(some), N_DRAWS, len(self.y)), np.nan)
                    every[..., rows] = np.where(inside[some], values[some], np.nan)
                    results[some] = terms(every)[..., rows]
            return np.where(inside & ~np.isnan(results), results, -np.inf)

        return moved

    def one_by_one(self, terms: Terms, rows: Indices, low: float, high: float) -> Terms:
        """Return the terms of these rows, each moved while all the others keep their values."""
        each = [self.together(terms, rows[[at]], low, high) for at in range(len(rows))]
        return lambda values: np.concatenate(
            [moved(values[..., [at]]) for at, moved in enumerate(each)], axis=-1
        )

    def changed_by(self, moved: Flags) -> Flags:
        """Mark the terms that change when these observations take other values of the outcome."""
        y = self.y
        if self.discrete:
            others = np.where(y > y.min(), y - 1, np.minimum(y + 1, y.max()))
        else:
            others = y + 0.3 * (y.mean() - y)
        terms = self.terms_at(np.where(moved, others, y))
        return np.asarray((np.abs(terms - self.observed_terms) > 1e-9).any(axis=0))

    @cached_property
    def is_lagged(self) -> bool:
        """Tell whether any term reads another observation, as in an autoregression."""
        n_obs, rng = len(self.y), np.random.default_rng(0)
        # A single pair of rows falls on the same side of all these splits with a chance of 1 in 16.
        splits = [np.arange(n_obs) % 2 == 0, *(rng.random((3, n_obs)) < 0.5)]
        with np.errstate(invalid="ignore"):
            return any(
                self.changed_by(half)[~half].any() for ones in splits for half in (ones, ~ones)
            )

    def is_circular(self) -> bool:
        """Tell whether terms read each other's values, and so are no factors of a joint density."""
        positions = np.arange(len(self.y))
        with np.errstate(invalid="ignore"):
            for row in np.linspace(0, len(self.y) - 1, 5, dtype=np.intp):
                readers = self.changed_by(positions == row) & (positions != row)
                if readers.any() and self.changed_by(readers)[row]:
                    return True
        return False
