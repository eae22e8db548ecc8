"""Integrating out each level of a large fixed factor, given all the other parameters.

`effects.discovery` would find the same directions, from thousands of calls of the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import AlongDirections, OfModel
from heldout.effects.blockwise.integrals import Pieces
from heldout.effects.blockwise.integrator import BlockIntegrator
from heldout.effects.blockwise.priors import FLATTEST, NormalPrior
from heldout.effects.blockwise.rules import hermite
from heldout.effects.integrator import NO_ROWS, Checked, Integrator, Questions
from heldout.effects.sets import Sets, stretches
from heldout.families.family import Terms
from heldout.models.model import Model
from heldout.regression.levels import Factor
from heldout.regression.likelihood import EVERY
from heldout.regression.posterior import Posterior
from heldout.support.wording import counted

# The levels' posterior SDs serve only as units, and come from about this many draws.
_SOME_DRAWS = 100
# A level is hard if Gauss-Hermite rules of these orders differ by this much, which is a quarter of
# the error that any one term may have.
_ORDERS, _DISAGREEMENT = (9, 17), 0.005


@dataclass(frozen=True, eq=False)
class _SomeLevels:
    """The `chosen` levels of a model's factor, each a block with a single effect."""

    model: Model
    factor: Factor
    chosen: Indices

    def integrator(self) -> BlockIntegrator:
        return _OfLevels(
            model=self.model,
            kept=np.arange(self.model.n_params),
            blocks=self.blocks,
            conditional=self._conditional,
            recover=self._prior,
            setup_calls=1,
            is_declared=True,
            is_normal=self.factor.posterior.likelihood.family.normal_in_eta,
        )

    @cached_property
    def blocks(self) -> Blocks:
        numbers = np.full(len(self.factor.directions), -1)
        numbers[self.chosen] = np.arange(len(self.chosen))
        return Blocks(numbers[self.factor.codes])

    @cached_property
    def units(self) -> Floats:
        """The posterior SD of each level's mean linear predictor, in which effects are measured."""
        draws, members = self.model.flat_points, self.blocks.members
        eta = self.terms_at(draws[:: max(len(draws) // _SOME_DRAWS, 1)]).eta
        sds = (members.sums(eta) / members.sizes).std(axis=0)
        if not self.factor.posterior.likelihood.family.normal_in_eta:
            return sds
        # The closed form serves in any units, and in these no prior passes for a flat one.
        return np.maximum(
            sds, np.sqrt(100 * FLATTEST / self.factor.precision.diagonal()[self.chosen])
        )

    def terms_at(self, points: Floats) -> Terms:
        values = self.factor.posterior.parameters.values(points)
        return self.factor.posterior.likelihood.data.terms(values, self.blocks.members.rows)

    @cached_property
    def _directions(self) -> Floats:
        return (self.factor.directions[self.chosen] * self.units[:, None])[None]

    def _conditional(self, points: Floats) -> OfModel:
        return _AlongLevels(
            blocks=self.blocks,
            start=np.zeros((len(points), len(self.chosen), 1)),
            model=self.model,
            points=points,
            directions=self._directions,
            levels=self,
        )

    def _prior(self, at: OfModel) -> NormalPrior:
        slopes = self.factor.prior_slopes(at.points)[:, self.chosen] * self.units
        precisions = self.factor.precision.diagonal()[self.chosen] * self.units**2
        return NormalPrior(slopes[..., None], precisions[None, :, None, None])


@dataclass(frozen=True, eq=False, kw_only=True)
class _AlongLevels(AlongDirections):
    """A level's effect is added to the linear predictor of its rows, with no call of the model."""

    levels: _SomeLevels

    @property
    def step(self) -> float:
        # A quadratic's differences are exact at any step, and a long one loses least to rounding.
        return 1.0 if self.levels.factor.posterior.likelihood.family.normal_in_eta else super().step

    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        (y, eta, params), family = self._unmoved, self.levels.factor.posterior.likelihood.family
        shifts = np.nan_to_num(effects[..., 0]) * self.levels.units
        terms = family.kernel(y, eta + shifts.take(self.blocks.members.owners, axis=-1), params)
        terms += self._constants
        return np.fmax(terms, -np.inf, out=terms)[..., rows]

    @cached_property
    def _unmoved(self) -> Terms:
        return self.levels.terms_at(self.points)

    @cached_property
    def _constants(self) -> Floats:
        (y, _, params), likelihood = self._unmoved, self.levels.factor.posterior.likelihood
        log_jacobian = likelihood.data.log_jacobian[self.blocks.members.rows]
        return likelihood.family.constant(y, params) + log_jacobian


class _OfLevels(BlockIntegrator):
    """It evaluates only its own blocks' rows, so its work and memory are their share."""

    def _call_work(self) -> float:
        return super()._call_work() * len(self.blocks.members.rows) / self.model.n_obs

    @property
    def _width(self) -> float:
        return super()._width * len(self.blocks.members.rows) / self.model.n_obs


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelIntegrator(Integrator):
    """Integrates the levels in one or two `parts`, each by the cheapest rule that is accurate.

    A level with a single event has a long tail once that row is left out, and needs a mesh. Most
    levels need only a few nodes.
    """

    factor: Factor
    parts: tuple[BlockIntegrator, ...]

    @classmethod
    def of(cls, posterior: Posterior, model: Model) -> "LevelIntegrator | None":
        """Return the integrator for the model's largest factor, or None if it has no large one."""
        if (factor := Factor.largest_of(posterior)) is None:
            return None
        whole = _SomeLevels(model, factor, np.arange(len(factor.directions))).integrator()
        return cls(model=model, kept=whole.kept, factor=factor, parts=(whole,))

    @property
    def description(self) -> str:
        return f"{counted(len(self.factor.directions), 'local effect')}, each given the others,"

    @property
    def groups(self) -> Indices:
        return self.factor.codes

    @property
    def point_work(self) -> float:
        return sum(part.point_work for part in self.parts)

    def checked(self, questions: Questions) -> Checked | None:
        (whole,), (sets, omitted) = self.parts, questions[0]
        if len(omitted) or not Pieces(sets, whole.blocks).one_per_set:
            return None
        found = []
        for part in self._easy_and_hard(sets):
            if len(own := _sets_in(part, sets)):
                if (checked := part.checked([(sets.take(own), NO_ROWS)])) is None:
                    return None
                found.append(checked)
        parts = tuple(cast(BlockIntegrator, one.integrator) for one in found)
        return Checked(replace(self, parts=parts), sum(one.error for one in found))

    def reweighted(
        self,
        points: Floats,
        sets: Sets,
        changes: Floats,
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> Floats:
        assert not with_density, "tied effects stay in the model's own density"
        values = np.full((len(points), len(sets)), np.nan)
        for part in self.parts:
            if len(own := _sets_in(part, sets)):
                entries = stretches(sets.starts[own], sets.sizes[own])
                values[:, own] = part.reweighted(points, sets.take(own), changes[entries], weights)
        return values

    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        for part in self.parts:
            if len(own := _sets_in(part, sets)):
                drawn = replace(part, left=self.left).drawn_without(
                    points, sets.take(own), rng, repeats
                )
                yield from ((own[which], whole) for which, whole in drawn)

    @property
    def _width(self) -> float:
        return sum(part._width for part in self.parts)

    def _easy_and_hard(self, sets: Sets) -> list[BlockIntegrator]:
        """Divide the levels by whether a few nodes serve them when each of the sets is left out."""
        (whole,) = self.parts
        if whole.is_normal:
            return [whole]
        rough, fine = (
            replace(whole, rule=hermite(order, 1).shared()).given_rest(self.probes, sets, NO_ROWS)
            for order in _ORDERS
        )
        is_hard = np.zeros(len(whole.blocks), dtype=bool)
        agree = (np.abs(rough - fine) < _DISAGREEMENT).all(axis=0)
        is_hard[self.groups[sets.rows[sets.starts[~agree]]]] = True
        halves = (np.flatnonzero(~is_hard), np.flatnonzero(is_hard))
        return [
            _SomeLevels(self.model, self.factor, one).integrator() for one in halves if len(one)
        ]


def _sets_in(part: BlockIntegrator, sets: Sets) -> Indices:
    """Return the sets that lie in the part's levels. Each set lies within one level."""
    return np.flatnonzero(part.blocks.of_row[sets.rows[sets.starts]] >= 0)
