"""Likelihoods and predictions with each group's normal intercept integrated out.

Below, m(A) is the likelihood of the rows A of one group, with the intercept integrated out. Results
are shaped (draws, k), and are NaN where an integral could not be computed to the tolerance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from heldout.core.quadrature.rules import DRAWING, HERMITE, Nodes, Resolved, resolve
from heldout.core.types import Floats, Indices
from heldout.effects.intercepts.integrands import GroupIntegrands
from heldout.effects.sets import Sets, breaks
from heldout.families.family import Likelihood, Statistic, Terms

TOLERANCE = 1e-6
"""This bounds the checks of an integral, which overstate its error."""
# A draw's own noise is far above what this leaves.
_DRAWING_TOLERANCE = 1e-3
_PREDICTION_TOLERANCE = 1e-4
# Entries that are integrated together: few enough to stay near the processor.
_ENTRIES, _ROWS = 2**13, 2**10

TermsOf = Callable[[slice, Indices], Terms]
"""This gives the terms of some draws and rows, with eta as (draws, rows) and no group effects."""


class Grouping(NamedTuple):
    codes: Indices
    """These give each row's group."""
    members: Sets
    """These are each group's observed rows. Any later rows are only to be predicted."""

    @classmethod
    def of(cls, codes: Indices, n_observed: int | None = None) -> "Grouping":
        return cls(codes, Sets.of_codes(codes[:n_observed], codes.max(initial=-1) + 1))


class _Toggled(NamedTuple):
    """These are the integrands of some rows' groups, each without its row, or with a new one."""

    draw: Indices
    column: Indices
    log_group: Floats
    """This is log m of the group as it was observed."""
    nodes: Nodes

    @classmethod
    def among(
        cls, places: tuple[Indices, Indices, Floats], which: Indices, nodes: Nodes
    ) -> "_Toggled":
        draw, column, log_group = places
        return cls(draw[which], column[which], log_group[which], nodes)


@dataclass(frozen=True, eq=False)
class Intercepts:
    """This integrates each group's intercept by quadrature, at every draw."""

    likelihood: Likelihood
    grouping: Grouping
    sd: Floats
    """Each draw has its own SD."""
    terms: TermsOf
    tolerance: float = TOLERANCE

    @np.errstate(all="ignore")
    def log_marginals(self, sets: Sets) -> Floats:
        """Return log m of each set, which is 0 for an empty one."""
        values = np.zeros((len(self.sd), len(sets)))
        for draws, columns, block in self._marginal_blocks(sets):
            values[draws, columns] = block
        return values

    @np.errstate(all="ignore")
    def log_total(self, sets: Sets) -> Floats:
        """Return the sum of `log_marginals`, as (draws,)."""
        total = np.zeros(len(self.sd))
        for draws, _, block in self._marginal_blocks(sets):
            total[draws] += block.sum(axis=1)
        return total

    def joint(self, rows: Indices) -> Floats:
        """Return the log-likelihood of some rows given the other observed ones, as (draws,)."""
        touched = self._groups_with(np.unique(rows))
        with np.errstate(invalid="ignore"):
            rest = self.log_total(touched.keeping(~np.isin(touched.rows, rows)))
            return self.log_total(touched) - rest

    @np.errstate(all="ignore")
    def pointwise(self, rows: Indices) -> Floats:
        """Return the log-likelihood of each row given the other observed rows of its group."""
        observed = rows < len(self.grouping.members.rows)
        alone = self.grouping.members.sizes[self.grouping.codes[rows]] == observed
        values = np.empty((len(self.sd), len(rows)))
        values[:, alone] = self.log_marginals(Sets(rows[alone], np.ones(alone.sum(), np.intp)))
        if not alone.all():
            values[:, ~alone] = self._given_others(rows[~alone])
        return values

    @np.errstate(all="ignore")
    def expectation(self, rows: Indices, statistic: Statistic) -> Floats:
        """Return the mean of a function of each observed row, given its group's other rows."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        values = np.empty((len(self.sd), len(distinct)))
        for part in self._toggled(distinct, _PREDICTION_TOLERANCE, HERMITE, statistic):
            values[part.draw, part.column] = part.nodes.mean()
        return values[:, inverse]

    @np.errstate(all="ignore")
    def effects_without(self, rows: Indices, shares: Floats) -> Floats:
        """Return these quantiles of each observed row's intercept, given its group's other rows."""
        distinct, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
        z = np.empty((len(self.sd), len(distinct)))
        for part in self._toggled(distinct, _PREDICTION_TOLERANCE, DRAWING, None):
            z[part.draw, part.column] = part.nodes.quantile(shares[part.draw, first[part.column]])
        return z[:, inverse] * self.sd[:, None]

    @np.errstate(all="ignore")
    def effects(self, groups: Indices, shares: Floats) -> Floats:
        """Return these quantiles of each group's intercept, given all its observed rows."""
        z = ndtri(shares)
        for _, _, _, chunk in self._chunks(self._members_of(groups)):
            for cells, nodes in resolve(chunk.pooled()[0], _DRAWING_TOLERANCE, DRAWING):
                z[cells.draw, cells.column] = nodes.quantile(shares[cells.draw, cells.column])
        return z * self.sd[:, None]

    def drawn(self, groups: Indices, seed: int) -> Floats:
        """Draw these groups' intercepts. A group's draws do not depend on which others are here."""
        shares = [stream.random(len(self.sd)) for stream in streams_of(groups, seed)]
        return self.effects(groups, np.transpose(shares))

    def drawn_shifts(self, rows: Indices) -> Floats:
        """Return what draws of the intercepts add to these rows' eta."""
        groups, which = np.unique(self.grouping.codes[rows], return_inverse=True)
        return self.drawn(groups, 0)[:, which]

    def posteriors(self) -> Iterator[Resolved[GroupIntegrands]]:
        """Yield every observed group at every draw, with nodes for its intercept."""
        for _, _, _, chunk in self._chunks(self.grouping.members):
            yield from self._resolve(chunk)

    def constants(self, sets: Sets) -> Floats:
        """Return the part of `log_total` that the cells leave out."""
        total = np.zeros(len(self.sd))
        for draws, _, terms in self._tiles(sets):
            total[draws] += self._constant(terms).sum(axis=1)
        return total

    def _resolve(self, chunk: GroupIntegrands) -> Iterator[Resolved[GroupIntegrands]]:
        return resolve(chunk, self.tolerance)

    def _marginal_blocks(self, sets: Sets) -> Iterator[tuple[slice, Indices, Floats]]:
        for draws, columns, terms, chunk in self._chunks(sets):
            block = np.add.reduceat(self._constant(terms), chunk.starts[: len(columns)], axis=1)
            pooled, log_factors = chunk.pooled()
            block += log_factors.reshape(block.shape)
            for cells, nodes in self._resolve(pooled):
                places = cells.draw - draws.start, np.searchsorted(columns, cells.column)
                block[places] += nodes.log_integral()
            yield draws, columns, block

    def _given_others(self, rows: Indices) -> Floats:
        distinct, inverse = np.unique(rows, return_inverse=True)
        sign = np.where(distinct < len(self.grouping.members.rows), 1.0, -1.0)
        values = np.array(self._constant(self.terms(slice(None), distinct)))
        for part in self._toggled(distinct, self.tolerance, HERMITE, None):
            change = part.log_group - part.nodes.log_integral()
            values[part.draw, part.column] += sign[part.column] * change
        return values[:, inverse]

    def _toggled(
        self, rows: Indices, tolerance: float, level: int, statistic: Statistic | None
    ) -> Iterator[_Toggled]:
        """Yield the integrands of these ascending rows, each left out of its group or added to it.

        One row seldom moves its group's peak far, so the group's own nodes are tried first. That
        makes the cost linear in the size of the group.
        """
        for _, _, _, chunk in self._chunks(self._groups_with(rows)):
            if not (observed := chunk.rows < len(self.grouping.members.rows)).all():
                chunk = replace(chunk, counted=observed)
            for cells, nodes in resolve(chunk, tolerance, level):
                columns = np.minimum(np.searchsorted(rows, cells.rows), len(rows) - 1)
                entries = np.flatnonzero(rows[columns] == cells.rows)
                owners = cells.per_entry(np.arange(len(cells)))[entries]
                places = cells.draw[owners], columns[entries], nodes.log_integral()[owners]

                shared = cells.toggled_at(nodes, owners, entries, statistic)
                passed = shared.resolved(tolerance + nodes.rounding()[owners])
                if passed.all():
                    yield _Toggled(*places, shared)
                    continue
                good, bad = np.flatnonzero(passed), np.flatnonzero(~passed)
                yield _Toggled.among(places, good, shared.take(good))
                for part in np.split(bad, breaks(cells.sizes[owners[bad]], _ENTRIES)):
                    copies = cells.toggling(owners[part], entries[part], statistic)
                    for own, own_nodes in resolve(replace(copies, column=part), tolerance, level):
                        yield _Toggled.among(places, own.column, own_nodes)

    def _members_of(self, groups: Indices) -> Sets:
        """Return these groups' observed rows. A group beyond the last known one has none."""
        members = self.grouping.members
        known = groups < len(members)
        sizes = np.zeros(len(groups), dtype=np.intp)
        sizes[known] = members.sizes[groups[known]]
        return Sets(members.take(groups[known]).rows, sizes)

    def _groups_with(self, rows: Indices) -> Sets:
        """Return the groups of these rows, with the unobserved among them added."""
        codes, members = self.grouping
        touched = np.unique(codes[rows])
        everyone = np.r_[members.take(touched).rows, rows[rows >= len(members.rows)]]
        sets = Sets.of_codes(np.searchsorted(touched, codes[everyone]))
        return Sets(everyone[sets.rows], sets.sizes)

    def _tiles(self, sets: Sets) -> Iterator[tuple[slice, Indices, Terms]]:
        """Yield some draws of some whole sets at a time."""
        for columns in sets.runs(_ROWS):
            rows = sets.take(columns).rows
            height = max(_ENTRIES // len(rows), 1)
            for start in range(0, len(self.sd), height):
                draws = slice(start, min(start + height, len(self.sd)))
                yield draws, columns, self.terms(draws, rows)

    def _chunks(self, sets: Sets) -> Iterator[tuple[slice, Indices, Terms, GroupIntegrands]]:
        for draws, columns, terms in self._tiles(sets):
            piece, height = sets.take(columns), len(terms.eta)
            draw = np.repeat(np.arange(draws.start, draws.stop), len(columns))
            cells = GroupIntegrands(
                self.likelihood,
                terms.flat(),
                np.tile(piece.rows, height),
                None,
                np.tile(piece.sizes, height),
                self.sd[draw],
                draw,
                np.tile(columns, height),
            )
            yield draws, columns, terms, cells

    def _constant(self, terms: Terms) -> Floats:
        return np.broadcast_to(self.likelihood.constant(terms.y, terms.params), terms.eta.shape)


def streams_of(groups: Indices, seed: int) -> Iterator[np.random.Generator]:
    return (np.random.default_rng([seed, 2, group]) for group in groups.tolist())
