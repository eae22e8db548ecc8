"""The observations of each block of effects. No two blocks enter the same observation's term."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heldout.core.types import Indices
from heldout.effects.sets import Sets


@dataclass(frozen=True, eq=False)
class Blocks:
    """A division of observations into blocks."""

    of_row: Indices
    """Each observation's block, or -1 if it has none."""

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def members(self) -> Sets:
        """The observations of each block."""
        covered = np.flatnonzero(self.of_row >= 0)
        places = Sets.of_codes(self.of_row[covered])
        return Sets(covered[places.rows], places.sizes)

    @cached_property
    def places(self) -> Indices:
        """Each observation's position in `members.rows`, or -1 if it has no block."""
        places = np.full(len(self.of_row), -1)
        places[self.members.rows] = np.arange(len(self.members.rows))
        return places

    @classmethod
    def reached_by(cls, coordinates: Indices, reach: Sequence[Indices], n_obs: int) -> "Blocks":
        """Make each block from the observations that its effects reach.

        `coordinates` gives each effect's coordinate as (block, slot), with -1 for an unused slot.
        """
        of_row = np.full(n_obs, -1)
        for block, slot in np.argwhere(coordinates >= 0):
            of_row[reach[coordinates[block, slot]]] = block
        return cls(of_row)
