"""A model seen as a function of its local effects, with the other parameters held fixed.

Effects are shaped (node, point, block, slot). They are measured from each point, in about posterior
SDs. The blocks share no observation, so one call of the model moves them all.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.models.model import Model

# Steps of finite differences, in posterior SDs. A second difference loses more to rounding.
_SLOPE_STEP, _CURVATURE_STEP = 1e-4, 5e-3
# Differences are taken for as many effects at once as keeps this many values in memory.
_BATCH_VALUES = 2**18

EVERY = slice(None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditional(ABC):
    """The observations' terms as a function of the effects, with all other parameters fixed."""

    blocks: Blocks
    start: Floats
    """The search for each integrand's peak starts at these (point, block, slot) effects."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points, blocks and slots."""
        return self.start.shape

    @property
    def step(self) -> float:
        """The step of the finite differences that give an integrand's slope and curvature."""
        return _CURVATURE_STEP

    @abstractmethod
    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        """Return the terms of the blocks' rows, as (node, point, row). An undefined one is -inf.

        `rows` picks some of them, by their positions in `blocks.members.rows`.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class OfModel(Conditional):
    """The terms and density of a `Model`, as its effects move away from `points`."""

    model: Model
    points: Floats
    by_differences: bool = False
    """If true, the model's gradient is left unused."""

    @property
    def powers(self) -> Floats | None:
        """The likelihood's weight for each of the blocks' rows, or None if it has none."""
        weights = self.model.weights
        return None if weights is None else weights[self.blocks.members.rows]

    @property
    def used(self) -> Flags:
        """Which (block, slot) hold an effect. A block may have fewer effects than others."""
        return np.ones(self.shape[1:], dtype=bool)

    @property
    def scatter(self) -> Floats:
        """About how far apart the blocks' effects lie, in posterior SDs, and at least 1."""
        return np.ones(self.shape[1:])

    @abstractmethod
    def placed(self, effects: Floats) -> Floats:
        """Return the model's points at these effects, as (node * point, dim)."""

    @abstractmethod
    def along(self, gradients: Floats) -> Floats:
        """Turn (node, point, dim) gradients into slopes in the effects."""

    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        terms = self.model.log_lik(self.placed(effects), self.blocks.members.rows[rows])
        terms = np.reshape(terms, (len(effects), len(self.points), -1))
        return np.where(terms < np.inf, terms, -np.inf)

    def log_density(self, effects: Floats) -> Floats:
        return np.reshape(self.model.log_density(self.placed(effects)), (len(effects), -1))

    def of_whole(self, effects: Floats) -> tuple[Floats, Floats]:
        """Return every observation's weighted term as (node, point, row), and the log density."""
        terms = self.model.log_lik(self.placed(effects), np.arange(len(self.blocks.of_row)))
        terms = np.reshape(terms, (len(effects), len(self.points), -1))
        return powered(terms, self.model.weights), self.log_density(effects)

    @cached_property
    def unmoved(self) -> tuple[Floats, Floats]:
        """`of_whole` where the effects are 0."""
        return self.of_whole(np.zeros((1, 1, 1, 1)))

    def slopes(self, effects: Floats) -> Floats:
        """Return the log density's slope in each effect."""
        if self.model.gradient is not None and not self.by_differences:
            gradients = self.model.gradient(self.placed(effects))
            return self.along(np.reshape(gradients, (len(effects), *self.points.shape)))
        slopes = np.zeros((len(effects), *self.shape))
        n_values = len(effects) * len(self.points) * (self.model.n_params + self.model.n_obs)
        used = np.argwhere(self.used)
        for some in np.array_split(used, min(len(used) * n_values // _BATCH_VALUES + 1, len(used))):
            (blocks, slots), steps = some.T, np.zeros((len(some), 1, 1, *self.shape[1:]))
            steps[np.arange(len(some)), 0, 0, blocks, slots] = _SLOPE_STEP
            ahead, behind = (
                self.log_density(np.concatenate(effects + way * steps)) for way in (1, -1)
            )
            rises = (ahead - behind).reshape(len(some), len(effects), -1)
            slopes[..., blocks, slots] = np.moveaxis(rises, 0, -1) / (2 * _SLOPE_STEP)
        return slopes

    def term_slopes(self, effects: Floats) -> Floats:
        """Return the slope of each block's summed, weighted terms in each of its effects."""
        slopes = [
            self.blocks.members.sums(powered(self.row_slopes(effects, axis), self.powers))
            for axis in np.eye(self.shape[-1])
        ]
        return np.stack(slopes, axis=-1)

    def row_slopes(self, effects: Floats, direction: Floats) -> Floats:
        """Return the slope of each row's term as the effects move in this direction."""
        step = _SLOPE_STEP * direction
        return (self.terms(effects + step) - self.terms(effects - step)) / (2 * _SLOPE_STEP)


@dataclass(frozen=True, eq=False, kw_only=True)
class AlongCoordinates(OfModel):
    """Each effect is one of the model's own coordinates."""

    coordinates: Indices
    """Each effect's coordinate, as (block, slot). An unused slot holds -1."""
    scales: Floats
    """The posterior SD of each coordinate of the model."""

    @cached_property
    def used(self) -> Flags:
        return self.coordinates >= 0

    @property
    def offsets(self) -> Floats:
        """How far each effect lies from the median of its slot, in its own posterior SDs."""
        values = np.where(self.used, self.points[0, self.coordinates], np.nan)
        return np.nan_to_num(values - np.nanmedian(values, axis=0)) / self.scales[self.coordinates]

    @property
    def scatter(self) -> Floats:
        scales = self.scales[self.coordinates]
        distances = np.where(self.used, np.abs(self.offsets) * scales, np.nan)
        return np.maximum(1.5 * np.nanmedian(distances, axis=0) / scales, 1)

    def placed(self, effects: Floats) -> Floats:
        effects = np.broadcast_to(effects, (len(effects), *self.shape))
        slots, scales = self._slots
        moved = effects.reshape(*effects.shape[:2], -1).take(slots, axis=-1)
        # A slot that is not a number must not spoil the coordinates that stay.
        moved[..., scales == 0] = 0
        moved *= scales
        moved += self.points
        return moved.reshape(-1, len(slots))

    def effects_of(self, whole: Floats) -> Floats:
        """Return the effects that some whole points hold, one for each of `points`."""
        return np.where(self.used, ((whole - self.points) / self.scales)[:, self.coordinates], 0.0)

    def along(self, gradients: Floats) -> Floats:
        return np.where(self.used, (gradients * self.scales)[..., self.coordinates], 0.0)

    @cached_property
    def _slots(self) -> tuple[Indices, Floats]:
        """For each coordinate of the model, its position among the effects and its scale.

        The scale is 0 for a coordinate that is no effect.
        """
        slots, scales = np.zeros(len(self.scales), dtype=np.intp), np.zeros(len(self.scales))
        local = self.coordinates[self.used]
        slots[local], scales[local] = np.flatnonzero(self.used), self.scales[local]
        return slots, scales


@dataclass(frozen=True, eq=False, kw_only=True)
class AlongDirections(OfModel):
    """Each block has a single effect, which moves many coordinates at once."""

    directions: Floats
    """The move that a unit of each effect makes, as (point or 1, block, dim)."""

    def placed(self, effects: Floats) -> Floats:
        effects = np.nan_to_num(np.broadcast_to(effects, (len(effects), *self.shape))[..., 0])
        return np.concatenate(self.points + _times(effects, self.directions))

    def along(self, gradients: Floats) -> Floats:
        return _times(gradients, self.directions.mT)[..., None]


def powered(terms: Floats, powers: Floats | None) -> Floats:
    """Multiply terms by their powers. A power of 0 removes even an infinite term."""
    return terms if powers is None else np.where(powers == 0, 0.0, terms * powers)


def _times(vectors: Floats, matrices: Floats) -> Floats:
    """Multiply (node, point, a) by (point or 1, a, b)."""
    if len(matrices) == 1:
        return np.tensordot(vectors, matrices[0], 1)
    return (vectors.swapaxes(0, 1) @ matrices).swapaxes(0, 1)
