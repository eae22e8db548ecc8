"""Finding a range of the outcome over which its terms add up to 1, or to a constant."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.models.adapters.proof.profiles import Profile

Range = tuple[Floats | float, Floats | float]

WHOLE_LINE: Range = (-np.inf, np.inf)
# The totals may differ from 1 by this much in all, as under an approximate normalising constant.
_HARMLESS_ELPD, _HARMLESS_TERM = 0.05, 1e-3
# The commonest dropped constant is log 2, so a total with a larger error than this shows nothing.
_LARGEST_ERROR = 0.02


class Readings:
    """The constant to take from each row's log term, and whether that term is a probability.

    A constant is NaN until some reading has proved its row. `kinds` numbers the rows that the model
    treats alike: a reading must hold for all the rows of a kind. Otherwise each half of a mixture
    that lacks its weights would pass as a density on its own side of 0.
    """

    def __init__(self, profile: Profile, kinds: Indices) -> None:
        self.profile, self.kinds = profile, kinds
        self.constants = np.full(len(kinds), np.nan)
        self.errors, self.is_mass = np.zeros(len(kinds)), np.zeros(len(kinds), dtype=bool)
        self._harmless = min(_HARMLESS_ELPD / len(profile.outcome.y), _HARMLESS_TERM)

    @property
    def is_complete(self) -> bool:
        return not np.isnan(self.constants).any()

    def as_densities(self, *, exactly: bool = False) -> None:
        """Try each range, those in which nothing was dropped first.

        The declared range comes before all: `y ~ normal(0, s)` of a positive y is a half-normal.
        """
        outcome, rows = self.profile.outcome, self.profile.rows
        declared = outcome.of_each(outcome.low, rows), outcome.of_each(outcome.high, rows)
        if np.isfinite(declared).any() and not exactly:
            self._try(declared, constant=True)
        for constant in (False,) if exactly else (False, True):
            for limits in self._ranges():
                if not self.is_complete:
                    self._try(limits, constant=constant)

    def as_tails(self) -> None:
        """Accept the terms that are the probability of a censored observation."""
        constants = self.profile.as_tail[0]
        self._accept(~np.isnan(constants), np.nan_to_num(constants), np.ones(1, dtype=bool))

    def as_declared(self, is_censored: Flags) -> None:
        """Accept the terms that the model declares to be the probability of an interval."""
        self._accept(is_censored, 0, is_censored)

    def with_branches(self, branches: Sequence[Profile]) -> None:
        """Accept the terms of an outcome that an indicator completes.

        The indicator may mark a hurdle's zeros, or the cause of death, or who is still alive. The
        probabilities must then add up to 1 over both the outcome and the indicator. Or the term
        may not read the outcome, and be the probability beyond a limit under another branch.
        """
        own = self.profile
        for low, high in self._ranges():
            if self.is_complete:
                return
            total, error = np.zeros((2, *own.own_terms.shape))
            for branch in branches:
                atoms, spread, its_error = branch.total(low, high)
                is_density = np.isnan(branch.as_tail[0]) & ~branch.is_flat
                single = np.where(branch.is_flat, np.exp(branch.own_terms), branch.as_tail[1])
                total += np.where(is_density, atoms + spread, single)
                error += np.where(is_density, its_error, 0)
                with np.errstate(all="ignore"):
                    is_beyond = self._is_one(
                        *(np.array([spread, its_error]) / np.exp(own.own_terms))
                    )
                self._accept(own.is_flat & is_density & is_beyond, 0, own.is_flat)
            is_mass = own.is_flat | ~np.isnan(own.as_tail[0])
            covered = is_mass | ((low <= own.y) & (own.y <= high))
            self._accept(self._for_all_alike(covered & self._is_one(total, error)), 0, is_mass)

    def _ranges(self) -> Iterator[Range]:
        yield WHOLE_LINE
        limits = [*self.profile.limits[:, 0], *self.profile.own_limits]
        yield from ((one, np.inf) for one in limits)
        yield from ((-np.inf, one) for one in limits)
        yield from ((low, high) for low, high in permutations(limits, 2) if (low < high).any())

    @np.errstate(all="ignore")
    def _try(self, limits: Range, *, constant: bool) -> None:
        profile, (low, high) = self.profile, limits
        atoms, spread, error = profile.total(low, high)
        is_mass = profile.is_at_point_mass(low, high)
        # The probability of an interval around y adds up to its width, and is still no density.
        is_censored = profile.outcome.of_each(profile.outcome.censored, profile.rows)
        covered = is_mass | ((low <= profile.y) & (profile.y <= high) & ~is_censored)
        if not constant:
            passed = covered & self._is_one(atoms + spread, error)
            # A row with an outlying predictor may have its mass out of reach, and so show nothing.
            is_unknown = covered & (error >= _LARGEST_ERROR).any(axis=0)
            is_unknown &= (atoms + spread <= 1 + _LARGEST_ERROR).all(axis=0)
            is_rare = np.bincount(self.kinds, is_unknown) <= np.bincount(self.kinds) / 10
            self._accept(self._for_all_alike(passed | is_unknown & is_rare[self.kinds]), 0, is_mass)
            return
        if not profile.outcome.discrete:
            covered &= ~profile.is_flat
        # The constant was dropped from the whole term, or from its density and not from its atoms.
        for total, spared in ((atoms + spread, False), (spread / (1 - atoms), is_mass)):
            logs, relative = np.log(total), (error / spread).max(axis=0)
            is_constant = (np.ptp(logs, axis=0) <= 1e-6 + 2 * relative) & (
                relative < _LARGEST_ERROR
            )
            proved = self._for_all_alike(covered & is_constant)
            found = np.where(spared | self._is_one(total, error), 0, logs.mean(axis=0))
            self._accept(proved, found, is_mass, relative)

    def _for_all_alike(self, passed: Flags) -> Flags:
        return ~np.isin(self.kinds, self.kinds[~passed])

    @np.errstate(all="ignore")
    def _is_one(self, total: Floats, error: Floats) -> Flags:
        is_near = np.abs(total - 1) <= self._harmless + error
        return np.asarray((is_near & (error < _LARGEST_ERROR)).all(axis=0))

    def _accept(
        self, proved: Flags, constants: Floats | float, is_mass: Flags, errors: Floats | float = 0
    ) -> None:
        new = proved & np.isnan(self.constants)
        constants = np.where(np.abs(constants) > self._harmless, constants, 0)
        self.constants = np.where(new, constants, self.constants)
        self.is_mass = np.where(new, is_mass, self.is_mass)
        self.errors = np.where(new, errors, self.errors)
