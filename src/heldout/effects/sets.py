"""Sets of rows, of unequal sizes, stored end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heldout.core.types import Flags, Floats, Indices


@dataclass(frozen=True, eq=False)
class Sets:
    """Sets of rows. `rows` holds the first set's, then the second's, and so on."""

    rows: Indices
    sizes: Indices

    @classmethod
    def of(cls, sets: Sequence[Indices]) -> "Sets":
        return cls(np.concatenate(sets), np.array(list(map(len, sets))))

    @classmethod
    def singly(cls, rows: Indices) -> "Sets":
        """Make a set of each row."""
        return cls(rows, np.ones(len(rows), dtype=np.intp))

    @classmethod
    def of_codes(cls, codes: Indices, n_sets: int = 0) -> "Sets":
        """Set g holds the rows whose code is g."""
        return cls(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=n_sets))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Indices:
        """Where each set begins in `rows`."""
        return starts_of(self.sizes)

    @cached_property
    def owners(self) -> Indices:
        """The set that each of `rows` is in."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def sums(self, values: Floats) -> Floats:
        """Sum values along a last axis that follows `rows`, within each set. None may be empty."""
        if len(self) == len(self.rows):
            return values
        return np.add.reduceat(values, self.starts, axis=-1)

    def take(self, which: Indices) -> "Sets":
        """Return these sets, in this order. A set may be taken twice."""
        sizes = self.sizes[which]
        return Sets(self.rows[stretches(self.starts[which], sizes)], sizes)

    def split(self) -> list[Indices]:
        """Return the rows of each set."""
        return np.split(self.rows, self.starts[1:])

    def keeping(self, kept: Flags) -> "Sets":
        """Return the sets without some of `rows`. A set may become empty."""
        return Sets(self.rows[kept], np.bincount(self.owners[kept], minlength=len(self)))

    def runs(self, most_rows: int) -> Iterator[Indices]:
        """Yield the sets that are not empty, in runs of about this many rows."""
        filled = np.flatnonzero(self.sizes)
        if len(filled):
            yield from np.split(filled, breaks(self.sizes[filled], most_rows))


def starts_of(sizes: Indices) -> Indices:
    """Return where each item begins, when items of these sizes are laid end to end."""
    return np.cumsum(sizes) - sizes


def stretches(starts: Indices, sizes: Indices) -> Indices:
    """Return start, start + 1, ... for each start and size, end to end."""
    return np.repeat(starts - starts_of(sizes), sizes) + np.arange(sizes.sum())


def breaks(sizes: Indices, most: int) -> Indices:
    """Return where to split items so that each run's sizes add up to about `most`."""
    return np.flatnonzero(np.diff(starts_of(sizes) // most)) + 1


def colours(sets: Sequence[Indices], n_members: int) -> list[int]:
    """Give each set a colour that no overlapping set has (Curtis, Powell and Reid 1974).

    The first 64 colours are shared. Each further one goes to a single set.
    """
    used, chosen, n_colours = np.zeros(n_members, dtype=np.uint64), [], 64
    for members in sets:
        taken = int(np.bitwise_or.reduce(used[members]))
        lowest_free = ~taken & (taken + 1)
        if lowest_free.bit_length() <= 64:
            used[members] |= np.uint64(lowest_free)
            chosen.append(lowest_free.bit_length() - 1)
        else:
            chosen.append(n_colours)
            n_colours += 1
    return chosen
