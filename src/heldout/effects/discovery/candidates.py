"""The ways in which a model's local effects might be integrated out, the best and cheapest first.

Nothing here is known to be right. `choice` decides that.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise import priors, tied
from heldout.effects.blockwise.conditional import OfModel
from heldout.effects.blockwise.integrator import BlockIntegrator
from heldout.effects.blockwise.tabulated import (
    OWN_TABLE_SLOPES,
    SHARED_TABLE_SLOPES,
    TabulatedPrior,
)
from heldout.effects.discovery.coordinates import Effects
from heldout.effects.discovery.directions import find_directions
from heldout.effects.discovery.factors import FEWEST_BLOCKS, best_factor
from heldout.effects.discovery.latent import latent_effects
from heldout.effects.discovery.reach import rows_reached, tie_colours
from heldout.effects.field import NormalField, algebra_work, quadratic_coordinates
from heldout.effects.integrator import NO_ROWS, Integrator
from heldout.effects.latent.integrator import LatentIntegrator, affordable_work, propagation_work
from heldout.models.model import Model

T = TypeVar("T")

# An effect that has more observations than this is little moved by leaving one of them out.
_MOST_ROWS = 50
# Fewer effects than this, or than one in `_MOST_ROWS` rows, make an ordinary regression.
_FEWEST_IN_FIELD = 10
# A second factor with levels this small would still make smoothing fail, once the first is out.
_FEW_ROWS = 10
# A field that takes less work at a point, about 3 ms, is not worth trying an effect at a time.
_QUICK_FIELD = 6e5
# Finite differences that take less work than this, a tenth of a second, beat compiling a gradient.
_COMPILING_WORK = 2e7


@dataclass(frozen=True, eq=False)
class Structure:
    """Which observations each parameter reaches, and the integrators that this suggests."""

    model: Model
    groups: Indices | None
    """Each observation's group, if whole groups are to be predicted."""
    staying: frozenset[int] = frozenset()
    """Coordinates that must not be integrated out."""
    jointly: bool = False
    """If true, only integrators that take all normal effects together are proposed."""

    @cached_property
    def reach(self) -> list[Indices]:
        """For each coordinate, the observations whose terms it enters."""
        return rows_reached(self.model)

    @cached_property
    def coordinates(self) -> Indices | None:
        """The (block, slot) coordinates of the factor to integrate out, if one needs it."""
        n_obs, groups = self.model.n_obs, self.groups
        most = n_obs / 2 if groups is None else max(n_obs / 2, np.bincount(groups).max())
        local = {c: rows for c, rows in enumerate(self.reach) if 0 < len(rows) <= most}
        local = {c: rows for c, rows in local.items() if c not in self.staying}
        found = best_factor(local, n_obs, groups)
        if found is None or groups is not None:
            return found
        return found if self.blocks(found).members.sizes.min() <= _MOST_ROWS else None

    def blocks(self, coordinates: Indices) -> Blocks:
        return Blocks.reached_by(coordinates, self.reach, self.model.n_obs)

    def leaves_unseen(self, held_out: Indices) -> bool:
        """Tell whether holding out these observations leaves some parameter with none."""
        out = np.isin(np.arange(self.model.n_obs), held_out)
        return any(len(rows) and out[rows[0]] and out[rows].all() for rows in self.reach)

    def candidates(self, point_budget: float) -> Iterator[Integrator]:
        """Yield integrators to be checked, the cheapest and most complete first.

        Those with dense matrices are tried only if their work at one point is near `point_budget`.
        """
        model, coordinates = self.model, self.coordinates
        many = model.n_params >= self._fewest_in_field
        dense = many and algebra_work(model.n_obs, model.n_params) < 10 * point_budget
        # Each of these is tried once, at the first place below that it reaches.
        normal = self._normal_field() if dense and model.gradient is not None else iter(())
        latent = self._latent_field(point_budget) if many else iter(())
        others = self._other_levels(coordinates)
        if self.jointly or len(others) >= FEWEST_BLOCKS:
            yield from normal
        if self.jointly or np.count_nonzero(others <= _FEW_ROWS) >= FEWEST_BLOCKS:
            yield from latent
        if self.jointly:
            return
        if coordinates is not None:
            yield from self._independent(coordinates)
        yield from normal
        if propagation_work(1, model.n_obs, model.n_params) < _QUICK_FIELD:
            yield from latent
        if coordinates is not None:
            effects = Effects(model, self.blocks(coordinates), coordinates)
            slots = self._each_slot(coordinates)
            # Effects of a single row make one ridge, which is dear to integrate in two dimensions.
            if effects.blocks.members.sizes.max() == 1:
                yield from slots
            yield from _first_describing(
                _tied(effects.about_points, model, 0, partial(tie_colours, model, coordinates))
            )
            yield from slots
        yield from latent
        if dense and (directions := find_directions(model)) is not None:
            if not self.staying.isdisjoint(directions.coordinates.tolist()):
                return
            separately = partial(np.arange, len(directions.blocks))
            for along, calls in (
                (directions.fixed, 0),
                (directions.varying, 3 * len(directions.coordinates)),
            ):
                yield from _first_describing(_tied(along, model, calls, separately))

    @property
    def _fewest_in_field(self) -> float:
        return max(_FEWEST_IN_FIELD, self.model.n_obs / _MOST_ROWS)

    def _other_levels(self, coordinates: Indices | None) -> Indices:
        """Return how many rows each local parameter has, once these coordinates are taken."""
        if coordinates is None:
            return NO_ROWS
        sizes = np.delete(list(map(len, self.reach)), coordinates[coordinates >= 0])
        return sizes[(sizes > 0) & (sizes <= min(_MOST_ROWS, self.model.n_obs / 2))]

    def _latent_field(self, point_budget: float) -> Iterator[Integrator]:
        """Yield the integrator that takes all normal effects together, under any terms."""
        model = self.model
        if model.gradient is None:
            return
        point_budget = min(point_budget, affordable_work(model))
        effects = latent_effects(model, self.reach, self.staying, point_budget)
        # Blocks with a single effect are for quadrature, which is exact.
        if effects is None or effects.coordinates.shape[1] == 1:
            return
        first = effects.about_means(model.flat_points[:1, effects.kept])
        if first.used.sum() < self._fewest_in_field:
            return
        integrator = partial(
            LatentIntegrator,
            model=model,
            kept=effects.kept,
            blocks=effects.blocks,
            conditional=effects.about_means,
        )
        recoveries = [
            integrator(recover=partial(_constant, priors.normal(first)), setup_calls=0),
            integrator(recover=priors.normal, setup_calls=4 * (first.shape[-1] + 1)),
        ]
        yield from _first_describing(one for one in recoveries if one.point_work < point_budget)

    def _normal_field(self) -> Iterator[Integrator]:
        """Yield the closed form for the coordinates that look normal, if there are enough."""
        model = self.model
        coordinates = np.setdiff1d(
            quadratic_coordinates(model, model.log_density), np.fromiter(self.staying, np.intp)
        )
        # Something must be left to draw.
        coordinates = coordinates[: model.n_params - 1]
        if len(coordinates) >= self._fewest_in_field:
            field = NormalField.of(model, coordinates, self.reach)
            yield field.sparser(model.flat_points[0, field.kept])

    def _independent(self, coordinates: Indices) -> Iterator[Integrator]:
        """Yield the integrator for blocks with independent priors."""
        return _first_describing(self._with_each_prior(coordinates))

    def _each_slot(self, coordinates: Indices) -> Iterator[Integrator]:
        """Yield an integrator for each slot alone: a field may be tied, and its noise not."""
        for slot in coordinates.T if coordinates.shape[1] > 1 else ():
            if (slot >= 0).sum() >= FEWEST_BLOCKS:
                yield from self._independent(slot[slot >= 0, None])

    def _with_each_prior(self, coordinates: Indices) -> Iterator[BlockIntegrator]:
        """Yield an integrator for each way to recover the priors, from the cheapest on."""
        model, n_slots = self.model, coordinates.shape[1]
        effects = Effects(model, self.blocks(coordinates), coordinates)
        if len(effects.kept) == 0:
            return
        integrator = partial(
            BlockIntegrator,
            model=model,
            kept=effects.kept,
            blocks=effects.blocks,
            conditional=effects.about_means,
        )
        first = effects.about_means(model.flat_points[:1, effects.kept])
        # For a single point, differences are quicker than compiling a gradient.
        if (
            model.evaluation.compiled_on_demand
            and coordinates.size * model.call_work < _COMPILING_WORK
        ):
            prior = priors.normal(replace(first, by_differences=True))
            yield integrator(recover=partial(_constant, prior), setup_calls=0)
        slope_calls = 2 * n_slots + _slope_calls(first)
        # A non-centred prior is the same at every draw. In a built-in fit without fields, a
        # design fixes the blocks too, so only the probes need to confirm them.
        is_declared = model.evaluation.built_in and model.given != "others"
        prior = priors.normal(first)
        yield integrator(recover=partial(_constant, prior), setup_calls=0, is_declared=is_declared)
        yield integrator(recover=priors.normal, setup_calls=(n_slots + 1) * slope_calls)
        if n_slots == 1 and not _are_tied(first):
            yield integrator(recover=partial(_constant, TabulatedPrior(first)), setup_calls=0)
            shared = partial(TabulatedPrior, alike=True)
            yield integrator(recover=shared, setup_calls=SHARED_TABLE_SLOPES * slope_calls)
            yield integrator(recover=TabulatedPrior, setup_calls=OWN_TABLE_SLOPES * slope_calls)


def _tied(
    conditional: Callable[[Floats], OfModel],
    model: Model,
    calls: float,
    colouring: Callable[[], Indices],
) -> Iterator[BlockIntegrator]:
    """Yield integrators that take each block given the other blocks, from the cheapest on.

    `conditional` takes `calls` calls of the model for each point. `colouring` gives each block a
    colour that no block tied to it has.
    """
    first = conditional(model.flat_points[:1])
    integrator = partial(
        BlockIntegrator,
        model=model,
        kept=np.arange(model.n_params),
        blocks=first.blocks,
        conditional=conditional,
    )
    n_slots, slope_calls = first.shape[-1], _slope_calls(first)
    colours, calls = colouring(), calls + slope_calls + 2 * n_slots
    measured = partial(tied.by_colours, colours)
    yield integrator(
        recover=partial(tied.with_precision, measured(first).precision), setup_calls=calls
    )
    each_colour = n_slots * (slope_calls + 2 * n_slots)
    if colours.max() >= tied.MOST_PATTERNS:
        draws = model.flat_points[1 :: len(model.flat_points) // tied.MOST_PATTERNS + 1]
        patterns = tied.Patterns.of(measured(conditional(draw[None])).precision for draw in draws)
        yield integrator(recover=patterns, setup_calls=calls + len(patterns.pivots) * each_colour)
    yield integrator(
        recover=measured,
        setup_calls=calls + (colours.max() + 1) * n_slots * slope_calls + each_colour,
    )


def _first_describing(integrators: Iterator[BlockIntegrator]) -> Iterator[Integrator]:
    """Yield the first integrator whose priors describe the model, or else the last, to be refused.

    If the integrals fail under the right priors, no other way to recover them would help.
    """
    last = None
    for last in integrators:
        if last.describes_model:
            break
    if last is not None:
        yield last


def _are_tied(at: OfModel) -> bool:
    """Tell whether moving half of the blocks changes the slopes of the others."""
    moving = np.random.default_rng(0).random(at.shape[1]) < 0.5
    before, after = at.slopes(np.stack([0.0 * moving, moving])[:, None, :, None])[:, :, ~moving]
    return not np.allclose(before, after, atol=1e-3)


def _slope_calls(at: OfModel) -> float:
    """Return about how many calls of the model one gradient in the effects costs."""
    return 2 if at.model.gradient is not None else 2 * at.used.sum()


def _constant(value: T, _: object) -> T:
    return value
