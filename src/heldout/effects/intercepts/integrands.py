"""The integrands of a multilevel likelihood. A cell is one set of rows at one draw."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.quadrature.rules import Nodes
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.effects.sets import starts_of, stretches
from heldout.families.family import Family, Likelihood, Statistic, Terms

_DIFFERENCE = 1e-4
_FARTHEST_START = 6.0


@dataclass(frozen=True, eq=False)
class GroupIntegrands:
    """These are functions of z, the intercept in SDs. They leave out the family's constant."""

    likelihood: Likelihood
    terms: Terms
    """There is an entry for each row of each cell, cell after cell."""
    rows: Indices
    """These give each entry's row."""
    counted: Flags | None
    """This marks the entries that are factors of their integrand. None means all."""
    sizes: Indices
    sd: Floats
    draw: Indices
    column: Indices
    """A cell's result belongs at its `draw` and `column`."""
    focus: Indices | None = None
    """`of_focus` is taken of this entry of each cell, counted from the cell's first."""
    of_focus: Statistic | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def cost(self) -> int:
        return len(self.rows)

    @cached_property
    def starts(self) -> Indices:
        return starts_of(self.sizes)

    def take(self, which: Indices) -> "GroupIntegrands":
        sizes = self.sizes[which]
        entries = which if self._singletons else stretches(self.starts[which], sizes)
        return replace(
            self,
            terms=self.terms.take(entries),
            rows=self.rows[entries],
            counted=None if self.counted is None else self.counted[entries],
            sizes=sizes,
            sd=self.sd[which],
            draw=self.draw[which],
            column=self.column[which],
            focus=None if self.focus is None else self.focus[which],
        )

    def toggling(
        self, owners: Indices, entries: Indices, statistic: Statistic | None
    ) -> "GroupIntegrands":
        """Return a copy of each entry's cell that drops it if it was counted, or else adds it."""
        copies, focus = self.take(owners), entries - self.starts[owners]
        counted = np.ones(copies.cost, dtype=bool) if copies.counted is None else copies.counted
        counted[copies.starts + focus] ^= True
        return replace(copies, counted=counted, focus=focus, of_focus=statistic)

    def toggled_at(
        self, nodes: Nodes, owners: Indices, entries: Indices, statistic: Statistic | None
    ) -> Nodes:
        """Return what `toggling` gives, evaluated at the nodes that these cells have already."""
        z, log_mass = nodes.z.take(owners, axis=1), nodes.log_mass.take(owners, axis=1)
        terms = self.terms.take(entries).shifted(z * self.sd[owners])
        own = self.likelihood.kernel(*terms)
        log_mass -= own if self.counted is None else np.where(self.counted[entries], own, -own)
        return Nodes.of(nodes.rule, z, log_mass, None if statistic is None else statistic(*terms))

    def pooled(self) -> "tuple[GroupIntegrands, Floats]":
        """Return quicker integrands that differ by a factor each, and the factors' logarithms."""
        pooled = None if self._singletons else self.likelihood.pooled(self.terms, self.starts)
        if pooled is None:
            return self, np.zeros(len(self))
        rows, sizes = self.rows[self.starts], np.ones_like(self.sizes)
        return replace(self, terms=pooled[0], rows=rows, sizes=sizes), pooled[1]

    def focused(self) -> Indices:
        assert self.focus is not None
        return self.starts + self.focus

    def per_entry(self, values: Array) -> Array:
        return values if self._singletons else np.repeat(values, self.sizes, axis=-1)

    def per_cell(self, values: Floats) -> Floats:
        """Return the sum over each cell's counted entries."""
        if self.counted is not None:
            values = np.where(self.counted, values, 0.0)
        return values if self._singletons else np.add.reduceat(values, self.starts, axis=-1)

    def at(self, z: Floats) -> Terms:
        return self.terms.shifted(self.per_entry(z * self.sd))

    def log_value(self, z: Floats) -> Floats:
        return self.per_cell(self.likelihood.kernel(*self.at(z)))

    def slopes(self, z: Floats) -> tuple[Floats, Floats]:
        if isinstance(self.likelihood, Family):
            terms = self.at(z)
            slope, curvature = self.likelihood.slope(*terms), self.likelihood.curvature(*terms)
            return self.per_cell(slope) * self.sd, self.per_cell(curvature) * self.sd**2
        below, here, above = self.log_value(z + _DIFFERENCE * np.arange(-1, 2)[:, None])
        return (above - below) / (2 * _DIFFERENCE), (2 * here - above - below) / _DIFFERENCE**2

    def stride(self) -> Floats:
        linear = self.likelihood.in_response_units
        return np.full(len(self), 4.0) if linear else np.minimum(2 / self.sd, 4.0)

    def other_starts(self) -> list[Floats]:
        """Every peak lies between 0 and the peaks of the single terms."""
        if self.likelihood.log_concave:
            return []
        peaks = self.likelihood.peak(self.terms.y)
        if peaks is None:
            return [np.full(len(self), side * _FARTHEST_START) for side in (-1, 1)]
        z = np.nan_to_num((peaks - self.terms.eta) / self.per_entry(self.sd))
        z = np.clip(z, -2 * _FARTHEST_START, 2 * _FARTHEST_START)
        if self._singletons:
            return [z]
        return [end.reduceat(z, self.starts) for end in (np.minimum, np.maximum)]

    def statistic(self, z: Floats) -> Floats | None:
        if self.of_focus is None:
            return None
        return self.of_focus(*self.terms.take(self.focused()).shifted(z * self.sd))

    @property
    def _singletons(self) -> bool:
        return len(self.rows) == len(self.sizes)
