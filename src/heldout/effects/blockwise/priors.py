"""Recovering each block's prior, given the other parameters, from the model's gradient.

The slope of the log density less that of a block's terms is the slope of its prior.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from heldout.core.types import Floats
from heldout.effects.blockwise.conditional import OfModel

FLATTEST = 1e-6
"""Differences cannot tell a curvature below this from that of an improper, flat prior."""
# Up to this many slots, loops are quicker than products of matrices.
_FEW_SLOTS = 4
# A normal prior is checked over at most this many posterior SDs.
_WIDEST = 10.0
# A prior is not checked where its log has fallen by this much, and so holds no mass.
_NEGLIGIBLE_FALL = 10
# More effects of one block would move its prior so far that an error could not be told.
_MOST_MOVED = 6
# What `misfit` tolerates: a change in the term of another block, an error in a log prior, and
# rounding as a share of the change in the terms.
_LEAK, _PRIOR_ERROR, _ROUNDING = 1e-4, 1e-3, 1e-11


class BlockPriors(Protocol):
    """Gives each block's log prior, up to a constant, at (node, point, block, slot) effects."""

    def __call__(self, effects: Floats) -> Floats: ...

    @property
    def widths(self) -> Floats:
        """About each prior's SD, shaped to broadcast against the effects."""

    @property
    def log_mass(self) -> Floats:
        """The log of each prior's integral, as (point or 1, block), or NaN if it is improper."""

    @property
    def landmarks(self) -> Floats:
        """Values of a single effect that outline its prior, as (value, point or 1, block)."""


Recovery = Callable[[OfModel], BlockPriors]


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """Normal priors, given by the slope and the precision of their log densities."""

    slope: Floats
    """The slope where the effects are 0, as (point or 1, block, slot)."""
    precision: Floats

    def __call__(self, effects: Floats) -> Floats:
        if effects.shape[-1] > _FEW_SLOTS:
            pulls = self.slope - (effects[..., None, :] @ self.precision)[..., 0, :] / 2
            return np.vecdot(pulls, effects)
        total: Floats = np.zeros(1)
        for a in range(effects.shape[-1]):
            pull = self.slope[..., a] - self.precision[..., a, a] / 2 * effects[..., a]
            for b in range(a):
                pull = pull - self.precision[..., a, b] * effects[..., b]
            total = total + pull * effects[..., a]
        return total

    @property
    def widths(self) -> Floats:
        # A vague prior's own range would overflow the terms.
        return np.maximum(np.diagonal(self.precision, axis1=-2, axis2=-1), _WIDEST**-2) ** -0.5

    @property
    def landmarks(self) -> Floats:
        sds = np.maximum(self.precision[..., 0, 0], FLATTEST) ** -0.5
        return self.slope[..., 0] * sds**2 + sds * np.linspace(-7, 7, 8)[:, None, None]

    @cached_property
    def log_mass(self) -> Floats:
        values, axes = np.linalg.eigh(np.nan_to_num(self.precision))
        values = np.where(values > FLATTEST, values, np.nan)
        squares = np.square((axes * self.slope[..., None]).sum(axis=-2))
        return (squares / values + np.log(2 * math.pi / values)).sum(axis=-1) / 2


@dataclass(frozen=True)
class StandardNormal:
    """The prior of standardised effects, which is known and needs no recovery."""

    shape: tuple[int, ...]
    """The number of points, blocks and slots."""

    def __call__(self, effects: Floats) -> Floats:
        return np.einsum("...a,...a->...", effects, effects) / -2

    @property
    def widths(self) -> Floats:
        return np.ones(self.shape[-1])

    @property
    def log_mass(self) -> Floats:
        return np.full(self.shape[:-1], self.shape[-1] * math.log(2 * math.pi) / 2)

    @property
    def landmarks(self) -> Floats:
        return np.linspace(-7, 7, 8)[:, None, None]


def normal(at: OfModel) -> NormalPrior:
    """Fit independent normal priors, which the slopes at d + 1 points settle in d dimensions."""
    corners = corners_of(at)
    return normal_through(at, at.slopes(corners) - at.term_slopes(corners))


def misfit(prior: BlockPriors, at: OfModel, n_places: int, *, tied: bool) -> Floats:
    """Measure how badly the blocks and their priors describe the model.

    Some blocks are moved to `n_places` random values. Only their own observations' terms may
    change, and the density must change by those terms and their priors. The result is shaped
    (place, point), and is under 1 where the misfit is tolerable. It is NaN where the terms
    themselves overflow, which shows nothing.
    """
    blocks, rng = at.blocks, np.random.default_rng(0)
    # A single place is the same for all points, so that batches cannot change the result.
    shape = (n_places, len(at.points) if n_places > 1 else 1, *at.shape[1:])
    moving = rng.random(shape[:-1]) < 0.5
    if tied or len(blocks) == 1:
        moving = np.arange(len(blocks)) == rng.integers(len(blocks), size=(*shape[:2], 1))
    # Without its observations an effect ranges over its prior, or as widely as the others do.
    widths = np.full((n_places, *at.shape), 1.5)
    if n_places > 1:
        widths[1::2] = np.maximum(at.scatter, prior.widths)
    effects = np.zeros((1 + n_places, *at.shape))
    effects[1:] = np.nan_to_num(widths) * rng.standard_normal(shape) * moving[..., None] * at.used
    if at.shape[-1] > _MOST_MOVED:
        order = np.argsort(np.argsort(rng.random(shape) + ~at.used))
        effects[1:] *= order < _MOST_MOVED
    # Where a prior has all but vanished, it need not be known. Such moves are shortened, or undone.
    excess = np.fmax((prior(effects[:1]) - prior(effects)) / _NEGLIGIBLE_FALL, 1)[..., None]
    effects /= np.where(excess > 1, 2 * np.sqrt(excess), 1)
    effects[prior(effects) - prior(effects[:1]) < -_NEGLIGIBLE_FALL] = 0
    return misfit_at(prior, at, effects[1:])


def misfit_at(prior: BlockPriors, at: OfModel, effects: Floats) -> Floats:
    """Return `misfit` for the moves from 0 to each of these effects."""
    blocks, moving = at.blocks, (effects != 0).any(axis=-1)
    changes, rises = map(np.subtract, at.of_whole(effects), at.unmoved)
    by_block = prior(effects) - prior(np.zeros_like(effects[:1]))
    still = ~(moving[..., blocks.of_row] & (blocks.of_row >= 0))
    leaks = np.where(still, np.abs(changes), 0).max(axis=-1) / _LEAK
    # An error matters less where a prior has fallen far, and those of the blocks add in squares.
    allowed = _PRIOR_ERROR * (2 + np.linalg.norm(by_block * (1 + np.abs(by_block)), axis=-1))
    allowed += _ROUNDING * np.abs(changes).sum(axis=-1)
    misses = np.abs(rises - changes.sum(axis=-1) - by_block.sum(axis=-1)) / allowed
    worst = np.nan_to_num(np.maximum(misses, leaks), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(changes).all(axis=-1), worst, np.nan)


def corners_of(at: OfModel) -> Floats:
    """Return the effects 0, and then a unit step in each slot."""
    n_slots = at.shape[-1]
    return np.vstack([np.zeros(n_slots), np.eye(n_slots)])[:, None, None]


def normal_through(at: OfModel, slopes: Floats) -> NormalPrior:
    """Return the normal priors that have these slopes at `corners_of`."""
    precision = np.moveaxis(slopes[0] - slopes[1:], 0, -1)
    # An unused slot gets a standard normal prior, which cancels from every ratio.
    unused = ~at.used[..., None] * np.eye(at.shape[-1])
    return NormalPrior(slopes[0], (precision + precision.mT) / 2 + unused)
