"""The integrals of a few blocks, without evaluating the rows of the others."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import EVERY, Conditional
from heldout.effects.blockwise.integrals import BlockIntegrals
from heldout.effects.blockwise.priors import BlockPriors
from heldout.effects.sets import Sets


class OfSomeBlocks:
    """`BlockIntegrals` of the `chosen` blocks alone. Rows and blocks keep their numbers in `at`."""

    def __init__(
        self,
        integrate: Callable[[Conditional, BlockPriors], BlockIntegrals],
        at: Conditional,
        prior: BlockPriors,
        chosen: Indices,
    ) -> None:
        # The last number is for the rows that have no block.
        numbers = np.full(len(at.blocks) + 1, -1)
        numbers[chosen] = np.arange(len(chosen))
        blocks = Blocks(numbers[at.blocks.of_row])
        self.some = _Some(blocks=blocks, start=at.start[:, chosen], whole=at, chosen=chosen)
        self.integrals = integrate(self.some, _TheirPriors(prior, self.some))

    @property
    def log_integrals(self) -> Floats:
        values = np.full(self.some.whole.shape[:2], np.nan)
        values[:, self.some.chosen] = self.integrals.log_integrals
        return values

    def changed(self, pieces: Sets, changes: Floats) -> Floats:
        places = self.some.blocks.places[self.some.whole.blocks.members.rows[pieces.rows]]
        return self.integrals.changed(Sets(places, pieces.sizes), changes)

    def drawn_exactly(self, rng: np.random.Generator) -> Floats:
        return self.some.among_all(self.integrals.drawn_exactly(rng))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Some(Conditional):
    whole: Conditional
    chosen: Indices

    @property
    def step(self) -> float:
        return self.whole.step

    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        places = self.whole.blocks.places[self.blocks.members.rows[rows]]
        return self.whole.terms(self.among_all(effects), places)

    def among_all(self, effects: Floats) -> Floats:
        """Return the effects of all blocks. Those that were not chosen stay at their start."""
        every = np.broadcast_to(self.whole.start, effects.shape[:-3] + self.whole.shape).copy()
        every[..., self.chosen, :] = effects
        return every


@dataclass(frozen=True, eq=False)
class _TheirPriors:
    prior: BlockPriors
    some: _Some

    def __call__(self, effects: Floats) -> Floats:
        return self._of_chosen(self.prior(self.some.among_all(effects)))

    @property
    def widths(self) -> Floats:
        return np.broadcast_to(self.prior.widths, self.some.whole.shape)[:, self.some.chosen]

    @property
    def log_mass(self) -> Floats:
        return self._of_chosen(self.prior.log_mass)

    @property
    def landmarks(self) -> Floats:
        return self._of_chosen(self.prior.landmarks)

    def _of_chosen(self, values: Floats) -> Floats:
        every = np.broadcast_to(values, (*values.shape[:-1], self.some.whole.shape[1]))
        return every[..., self.some.chosen]
