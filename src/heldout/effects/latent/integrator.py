"""The integrator for a normal field of any shape, under terms that are not normal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blockwise.conditional import OfModel
from heldout.effects.blockwise.integrals import Pieces
from heldout.effects.blockwise.integrator import BlockIntegrator
from heldout.effects.blockwise.priors import BlockPriors, NormalPrior
from heldout.effects.integrator import Checked, NotIntegrated, Questions
from heldout.effects.latent.linear import LinearBlocks
from heldout.effects.latent.propagation import RULE, Propagation
from heldout.effects.sets import Sets
from heldout.models.model import Model
from heldout.support.wording import counted

# The error of a value is taken to be these shares of its doubt: one part that has the same sign for
# all rows, as on nested Poisson models, and one that has either sign, as on pairs of counts.
_COMMON_SHARE, _OWN_SHARE = 0.1, 0.5
# With a larger error in the total, the effects are integrated one at a time instead.
_TOTAL_ERROR = 0.3
# A point takes about this many factorisations, and this many calls to find its peak and check it.
_FACTORISATIONS, _OTHER_CALLS = 8, 20
# A score takes about this many points. They may cost as much as the sampler did, or 15 ms each.
_POINTS, _MODEST_WORK = 1500, 3e6


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentIntegrator(BlockIntegrator):
    """Its blocks are the parts of the field that neither the prior nor any term ties together."""

    n_rounds: int = 0
    """How many more propagations a point needs, for sets that move their neighbours far."""

    @property
    def description(self) -> str:
        return counted(int(self._example.used.sum()), "jointly normal effect")

    @property
    def point_work(self) -> float:
        at = self._example
        assert isinstance(at, LinearBlocks)
        calls = self.setup_calls + 4 * (at.colours.max() + 1) + _OTHER_CALLS + 2 * len(RULE.nodes)
        once = calls * self._call_work() + propagation_work(*at.reached.shape)
        return once * (1 + self.n_rounds)

    @property
    def log_constant(self) -> float:
        """A marginal likelihood needs a more exact integrator to check this one, and has none."""
        return math.nan

    def finer(self) -> "LatentIntegrator":
        return self

    def checked(self, questions: Questions) -> Checked | None:
        # Each row of a fold would need a propagation of its own, and refits draw the field anyway.
        if any(len(omitted) for _, omitted in questions) or not self.describes_model:
            return None
        at, n_rounds, error = self.conditional(self.probes), 0, 0.0
        integrals = self._integrals(at, self.recover(at), self.model.weights)
        if not np.isfinite(integrals.log_integrals).all():
            return None
        for sets, _ in questions:
            pieces = Pieces(sets, self.blocks).places
            held = integrals.powers[pieces.rows]
            for changes in (one for one in (-held, 1 - held) if one.any()):
                doubts = integrals.by_sites(pieces, changes)[1]
                for chosen in integrals.rounds(pieces, doubts):
                    doubts[:, chosen], n_rounds = 0, n_rounds + 1
                common, own = doubts.sum(axis=1), np.linalg.norm(doubts, axis=1)
                error += np.hypot(_COMMON_SHARE * common, _OWN_SHARE * own).mean()
        integrator = replace(self, n_rounds=n_rounds)
        if error > _TOTAL_ERROR or integrator.point_work > affordable_work(self.model):
            raise NotIntegrated("their posterior is too far from normal")
        return Checked(integrator, float(error))

    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        with np.errstate(all="ignore"):
            at = self.conditional(points.repeat(repeats, axis=0))
            integrals = self._integrals(at, self.recover(at), self.model.weights)
        lost = integrals.powers - (0 if self.left is None else self.left[self.blocks.members.rows])
        for which in self._rounds(sets):
            pieces = Pieces(sets.take(which), self.blocks).places
            yield which, at.placed(integrals.drawn_without(pieces, lost, rng)[None])

    def _integrals(
        self, at: OfModel, prior: BlockPriors, weights: Floats | None, wanted: Indices | None = None
    ) -> Propagation:
        assert isinstance(at, LinearBlocks)
        assert isinstance(prior, NormalPrior)
        powers = None if weights is None else weights[self.blocks.members.rows]
        return Propagation(at, prior, powers, at.start)

    @property
    def _width(self) -> float:
        at = self._example
        assert isinstance(at, LinearBlocks)
        n_blocks, n_places, n_slots = at.reached.shape
        return max(n_blocks * max(n_places, n_slots) ** 2, len(RULE.nodes) * self.model.n_params)


def affordable_work(model: Model) -> float:
    """Return the most work at one point that is worth it. The exact ways are always cheaper."""
    return max(_MODEST_WORK, model.sampling_work / _POINTS)


def propagation_work(n_blocks: int, n_places: int, n_slots: int) -> float:
    """Return the work of the matrices at one point, for blocks of so many rows and effects."""
    products = n_slots**2 * (2 * n_places + n_slots / 3)
    factorising = 1000 + products / 80 + n_slots * (n_places + n_slots)
    return n_blocks * (_FACTORISATIONS * factorising + 20 * n_places**2 + 500 * n_places)
