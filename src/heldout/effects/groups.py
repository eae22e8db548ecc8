"""Normal group effects, integrated out of a likelihood whose form is known.

Nothing has to be discovered here, and any group can be evaluated alone. So each integral is refined
only as far as it needs: it takes the first of some rules that passes its own check.

A *cell* is one group at one draw, and an *entry* is one row of a cell. Effects are standard normal:
at each draw, the root of their covariance turns them into the effects that the likelihood sees.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import EVERY, Conditional
from heldout.effects.blockwise.integrals import Integrals, Pieces
from heldout.effects.blockwise.priors import StandardNormal
from heldout.effects.blockwise.rules import Rule, calls_by, checked_rules
from heldout.effects.integrator import batch_height
from heldout.effects.sets import Sets
from heldout.families.family import Likelihood, Terms

# About this many entries are integrated together, so that their values stay in the cache.
_ENTRIES = 2**14
# The step of finite differences, in prior SDs. It must be finer than the peak of a large count.
_DIFFERENCE = 1e-4

TermsOf = Callable[[slice, Indices], Terms]
"""It takes some draws and rows, and gives their terms without the group effects."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells(Conditional):
    """Some cells, laid end to end as the blocks of a single point."""

    likelihood: Likelihood
    without_effects: Terms
    loadings: Floats
    """What each standard effect adds to each entry's eta, as (entry, slot)."""
    draws: Indices
    """Each entry's draw."""
    rows: Indices
    """Each entry's row."""

    @property
    def step(self) -> float:
        # Differences of a quadratic are exact, and a long step loses least to rounding.
        return 1.0 if self.likelihood.normal_in_eta else _DIFFERENCE

    def at(self, effects: Floats, rows: Indices | slice = EVERY) -> Terms:
        """Return the terms of these entries at (node, 1, cell, slot) effects."""
        terms = self.without_effects.take(rows)
        eta = terms.eta
        for slot, loading in enumerate(self.loadings[rows].T):
            shifts = effects[..., slot].take(self.blocks.of_row[rows], axis=-1)
            shifts *= loading
            eta = np.add(shifts, eta, out=shifts)
        return terms._replace(eta=eta)

    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        """Return the log-likelihood of each entry, but for the family's constant."""
        terms = self.likelihood.kernel(*self.at(effects, rows))
        terms[~(terms < np.inf)] = -np.inf
        return terms

    def integrals(self, rule: Rule | None) -> Integrals:
        return Integrals(self, StandardNormal(self.shape), rule)

    def of_entries(self, entries: Sets, start: Floats) -> "Cells":
        """Make a cell of each set of entries, whose peak is sought from `start`."""
        return replace(
            self,
            blocks=Blocks(entries.owners),
            start=start,
            without_effects=self.without_effects.take(entries.rows),
            loadings=self.loadings[entries.rows],
            draws=self.draws[entries.rows],
            rows=self.rows[entries.rows],
        )

    def take(self, which: Indices) -> "Cells":
        return self.of_entries(self.blocks.members.take(which), self.start[:, which])


@dataclass(frozen=True, eq=False)
class Batch:
    """Some cells, integrated by one rule."""

    cells: Cells
    integrals: Integrals
    places: Indices
    """Each cell's position among the cells that were to be integrated."""
    done: Flags
    """The cells that passed the rule's check. The others come again, with a finer rule."""


def refined(cells: Cells, rules: Sequence[Rule | None]) -> Iterator[Batch]:
    """Integrate each cell by the first rule that passes its check. A cell may pass none."""
    waiting = [(cells, np.arange(len(cells.blocks)), 0)]
    while waiting:
        cells, places, level = waiting.pop()
        most_entries = batch_height(calls_by(cells.shape[-1], 1, rules[level]))
        runs = list(cells.blocks.members.runs(most_entries))
        for run in runs:
            some = cells if len(runs) == 1 else cells.take(run)
            integrals = some.integrals(rules[level])
            done = ~np.isnan(integrals.log_integrals[0])
            if done.any():
                yield Batch(some, integrals, places[run], done)
            # No finer rule helps an integrand whose peak was not found, even at a second try.
            failed = np.flatnonzero(~done & (integrals.found_peak[0] | (level == 0)))
            if len(failed) and level + 1 < len(rules):
                centred = replace(some, start=integrals.centre)
                waiting.append((centred.take(failed), places[run][failed], level + 1))


def intercept_rules(likelihood: Likelihood, tolerance: float) -> Sequence[Rule | None]:
    """Return the rules that integrate one effect a group to this relative error."""
    if likelihood.normal_in_eta:
        return [None]
    return checked_rules(tolerance, single_peak=likelihood.log_concave)


@dataclass(frozen=True, eq=False)
class GroupIntegrals:
    """The likelihood of each group's rows at each draw, with the group's effects integrated out."""

    likelihood: Likelihood
    groups: Blocks
    design: Floats
    """The predictor that each effect multiplies, as (row, slot). It is 1 for an intercept."""
    roots: Floats
    """A root of the effects' covariance matrix, as (draw, slot, slot)."""
    rules: Sequence[Rule | None]
    terms: TermsOf

    @np.errstate(all="ignore")
    def given_rest(self, sets: Sets) -> Floats:
        """Return the log-likelihood of each set of rows, given the other rows of its groups.

        The result is shaped (draw, set), and is NaN where an integral passes no rule's check.
        """
        pieces = Pieces(sets, self.groups)
        values = np.full((len(self.roots), len(pieces.places)), np.nan)
        starts = self.groups.members.starts
        by_group = Sets.of_codes(pieces.blocks, len(self.groups))
        # A piece's rows are counted from the first row of its group.
        offsets = pieces.places.rows - starts[pieces.blocks][pieces.places.owners]
        within = Sets(offsets, pieces.places.sizes)
        for cells in self.cells(np.unique(pieces.blocks)):
            for batch in refined(cells, self.rules):
                done, first = np.flatnonzero(batch.done), batch.cells.blocks.members.starts
                wanted = by_group.take(self.groups.of_row[batch.cells.rows[first[done]]])
                own, firsts = within.take(wanted.rows), first[done][wanted.owners]
                entries = Sets(own.rows + firsts[own.owners], own.sizes)
                values[batch.cells.draws[firsts], wanted.rows] = self._terms_of(entries, batch)
        return values @ pieces.summing + self._constants(sets)

    @np.errstate(all="ignore")
    def drawn(self, groups: Indices, seed: int) -> Floats:
        """Draw these groups' standard effects given their rows, as (draw, group, slot).

        Each group has its own random stream, so its draws do not depend on which others are asked.
        """
        streams = (np.random.default_rng([seed, 2, group]) for group in groups.tolist())
        noise = np.stack([rng.standard_normal(self.roots.shape[:2]) for rng in streams], axis=1)
        effects = np.full(noise.shape, np.nan)
        # Draws from a trapezoid rule are spread between its nodes, and so are continuous.
        rules = [rule for rule in self.rules if rule and rule.trapezoid] or self.rules
        for cells in self.cells(groups):
            for batch in refined(cells, rules):
                first = batch.cells.blocks.members.starts
                draws, rows = batch.cells.draws[first], batch.cells.rows[first]
                places = draws, np.searchsorted(groups, self.groups.of_row[rows])
                drawn = batch.integrals.drawn(noise[places][None])[0]
                effects[places] = np.where(batch.done[:, None], drawn, np.nan)
        return effects

    def cells(self, groups: Indices) -> Iterator[Cells]:
        """Yield these groups, which must ascend, at every draw, a few cells at a time."""
        members = self.groups.members.take(groups)
        for run in members.runs(_ENTRIES):
            some = members.take(run)
            height = max(_ENTRIES // len(some.rows), 1)
            for start in range(0, len(self.roots), height):
                draws = slice(start, start + height)
                loadings = self.design[some.rows] @ self.roots[draws]
                n_draws, n_rows, n_slots = loadings.shape
                yield Cells(
                    blocks=Blocks(
                        np.arange(n_draws * len(some)).repeat(np.tile(some.sizes, n_draws))
                    ),
                    start=np.zeros((1, n_draws * len(some), n_slots)),
                    likelihood=self.likelihood,
                    without_effects=self.terms(draws, some.rows).flat(),
                    loadings=loadings.reshape(-1, n_slots),
                    draws=np.arange(start, start + n_draws).repeat(n_rows),
                    rows=np.tile(some.rows, n_draws),
                )

    def _terms_of(self, pieces: Sets, batch: Batch) -> Floats:
        """Return the log-likelihood of some entries of a cell given its others, for each piece."""
        members = batch.cells.blocks.members
        owners = members.owners[pieces.rows[pieces.starts]]
        # One row seldom moves the peak far, so the nodes of the whole cell are tried first. That
        # makes the cost linear in the size of a group.
        whole_cells = batch.integrals.log_integrals[0, owners]
        without = whole_cells + batch.integrals.changed(pieces, -np.ones(len(pieces.rows)))[0]
        failed = Sets(np.flatnonzero(np.isnan(without)), members.sizes[owners[np.isnan(without)]])
        for run in failed.runs(_ENTRIES):
            which = failed.rows[run]
            whole, out = members.take(owners[which]), pieces.take(which)
            kept = np.ones(len(whole.rows), dtype=bool)
            kept[out.rows + (whole.starts - members.starts[owners[which]])[out.owners]] = False
            start = batch.integrals.centre[:, owners[which]]
            for own in refined(batch.cells.of_entries(whole.keeping(kept), start), self.rules):
                without[which[own.places]] = own.integrals.log_integrals[0]
        return whole_cells - without

    def _constants(self, sets: Sets) -> Floats:
        """Return the part of each set's log-likelihood that does not involve the effects."""
        height, parts = batch_height(len(sets.rows)), []
        for start in range(0, len(self.roots), height):
            y, eta, params = self.terms(slice(start, start + height), sets.rows)
            parts.append(sets.sums(np.broadcast_to(self.likelihood.constant(y, params), eta.shape)))
        return np.concatenate(parts)
