"""Integrating out each level of a large fixed factor, given all the other parameters.

`effects.discovery` would find the same directions, from thousands of calls of the model.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import AlongDirections, OfModel
from heldout.effects.blockwise.integrator import BlockIntegrator
from heldout.effects.blockwise.priors import NormalPrior
from heldout.families.family import Terms
from heldout.models.model import Model
from heldout.regression.levels import Factor
from heldout.regression.likelihood import EVERY
from heldout.regression.posterior import Posterior

# The levels' posterior SDs serve only as units, and come from about this many draws.
_SOME_DRAWS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class _AlongLevels(AlongDirections):
    """A level's effect is added to the linear predictor of its rows, in its own `units`."""

    factor: Factor
    units: Floats

    @property
    def step(self) -> float:
        # A quadratic's differences are exact at any step, and a long one loses least to rounding.
        return 1.0 if self.factor.posterior.likelihood.family.normal_in_eta else super().step

    def terms(self, effects: Floats, rows: Indices | slice = EVERY) -> Floats:
        (y, eta, params), likelihood = self._at_points, self.factor.posterior.likelihood
        shifts = np.nan_to_num(effects[..., 0]) * self.units
        terms = likelihood.family.kernel(y, eta + shifts[..., self.blocks.members.owners], params)
        terms += self._constants
        return np.where(terms < np.inf, terms, -np.inf)[..., rows]

    @cached_property
    def _at_points(self) -> Terms:
        posterior = self.factor.posterior
        values = posterior.parameters.values(self.points)
        return posterior.likelihood.data.terms(values, self.blocks.members.rows)

    @cached_property
    def _constants(self) -> Floats:
        (y, _, params), likelihood = self._at_points, self.factor.posterior.likelihood
        log_jacobian = likelihood.data.log_jacobian[self.blocks.members.rows]
        return likelihood.family.constant(y, params) + log_jacobian


def level_integrator(posterior: Posterior, model: Model) -> BlockIntegrator | None:
    """Return the integrator for the model's largest factor, or None if it has no large one."""
    if (factor := Factor.largest_of(posterior)) is None:
        return None
    blocks, draws = Blocks(factor.codes), model.flat_points
    values = posterior.parameters.values(draws[:: max(len(draws) // _SOME_DRAWS, 1)])
    eta = posterior.likelihood.data.terms(values, blocks.members.rows).eta
    units = (blocks.members.sums(eta) / blocks.members.sizes).std(axis=0)
    return BlockIntegrator(
        model=model,
        kept=np.arange(model.n_params),
        blocks=blocks,
        conditional=partial(
            _along, model, factor, blocks, units, factor.directions * units[:, None]
        ),
        recover=partial(_prior, factor, units),
        setup_calls=1,
        is_declared=True,
        is_normal=posterior.likelihood.family.normal_in_eta,
    )


def _along(
    model: Model, factor: Factor, blocks: Blocks, units: Floats, directions: Floats, points: Floats
) -> _AlongLevels:
    return _AlongLevels(
        blocks=blocks,
        start=np.zeros((len(points), len(blocks), 1)),
        model=model,
        points=points,
        directions=directions[None],
        factor=factor,
        units=units,
    )


def _prior(factor: Factor, units: Floats, at: OfModel) -> NormalPrior:
    slopes, precisions = factor.prior_slopes(at.points), factor.precision.diagonal()
    return NormalPrior((slopes * units)[..., None], (precisions * units**2)[None, :, None, None])
