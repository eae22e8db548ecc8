"""The batches that predict each row from the posterior without its unit, by importance sampling.

A unit is an observation, or with `by` a group. Where effects were integrated out, a draw of the
other parameters is completed by a draw of the effects that has not seen the unit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from heldout.core.forecasts.summary import Weighting
from heldout.core.types import Floats, Indices
from heldout.effects.integrator import Integrator
from heldout.effects.sets import Sets
from heldout.predicting.batches import Batch, Outcomes, engine, pieces, same_weights
from heldout.predicting.outcomes import PredictiveDraws, Simulate, stored
from heldout.predicting.tabulation import tabulated
from heldout.scoring.one_pass import wants_kernel
from heldout.scoring.prepare import Prepared
from heldout.scoring.smoothing import PsisEstimate
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError

# Draws with a lower log weight are dropped: they count for nothing, and the model may overflow
# there.
_NEGLIGIBLE = -60.0
# Integration may use few points. Each then gets several draws of the effects, to make this many,
# which puts 50 beyond each end of a 95% interval.
_FEWEST_DRAWS = 2000
# So many outcomes, 8 MB, are simulated at a time.
_BAND_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class LeaveOut:
    data: Prepared
    predictor: Simulate | LogLik
    """A function that simulates outcomes, or stored draws. Only the first allows repair."""
    seed: int

    def smoothed(self, estimate: PsisEstimate, units: Indices) -> list[Batch]:
        """Return the batches that predict these units with their Pareto smoothed weights."""
        if len(units) == 0:
            return []
        data, sets, repeats = estimate.summary.data, self._members.take(units), 1
        if isinstance(self.predictor, LogLik):
            outcomes: Outcomes = partial(stored, self.predictor)
        else:
            if estimate.integrator is not None:
                repeats = math.ceil(_FEWEST_DRAWS / data.loglik.n_draws)
            points, integrator = data.flat_points, estimate.integrator
            outcomes = self._outcomes(self.predictor, points, sets, integrator, repeats)
        weighting = partial(self._weighting, estimate, repeats)
        n_draws = data.loglik.n_draws * repeats
        return [Batch(rows, outcomes, weighting) for rows in pieces(sets.rows, n_draws)]

    def repaired(self, estimate: PsisEstimate) -> Iterator[Batch]:
        """Yield the batches that predict each repaired unit from the draws of its repair."""
        # Repairs move the model's own points where its effects are tied together.
        integrator = estimate.integrator
        integrator = None if integrator is None or integrator.tied else integrator
        for unit, repair in estimate.repairs.items():
            assert not isinstance(self.predictor, LogLik)
            weighty, own = repair.log_weights > _NEGLIGIBLE, self._members.take(np.array([unit]))
            outcomes = self._outcomes(self.predictor, repair.points[weighty], own, integrator)
            weighting = partial(same_weights, repair.log_weights[weighty])
            yield from (Batch(r, outcomes, weighting) for r in pieces(own.rows, weighty.sum()))

    @property
    def _members(self) -> Sets:
        groups = self.data.groups
        return Sets.of_codes(np.arange(self.data.n_units) if groups is None else groups.codes)

    def _outcomes(
        self,
        simulate: Simulate,
        points: Floats,
        sets: Sets,
        integrator: Integrator | None,
        repeats: int = 1,
    ) -> Outcomes:
        """Return the function that gives predictive draws at `points` for the rows of `sets`.

        Where rows cannot be simulated a few at a time, all are simulated here and kept on disk.
        With an `integrator`, each point gets `repeats` draws of the effects.
        """
        model = self.data.model
        assert model is not None
        rng = np.random.default_rng([self.seed, 4, int(sets.rows[0])])
        height = max(_BAND_VALUES // model.n_obs, 1)
        if self.data.groups is not None and model.dependent and model.apart is None:
            raise InputError(
                "This model predicts each observation given all the others, so it cannot leave a "
                "group out. Leave out by=."
            )
        if integrator is not None:
            buffers = self.data.buffers
            unseen = sets if buffers is None else buffers.members.take(sets.rows)
            predict = partial(_with_new_effects, integrator, simulate, sets, unseen, rng, repeats)
            height = math.ceil(integrator.drawing_height / repeats)
            return tabulated(predict, points, sets.rows, height)
        if not model.evaluation.all_terms_at_once:
            return partial(simulate, points)
        return tabulated(
            lambda band: [(sets.rows, simulate(band, sets.rows, rng))], points, sets.rows, height
        )

    def _weighting(self, estimate: PsisEstimate, repeats: int, rows: Indices) -> Weighting:
        summary, groups = estimate.summary, self.data.groups
        loglik, units, which = summary.data.loglik, rows, None
        if groups is not None:
            units, which = np.unique(groups.codes[rows], return_inverse=True)
        removed = np.asarray((summary.data.removed or loglik.fetch)(units).T, float)
        if loglik.log_correction is not None:
            removed = removed - loglik.log_correction
        weights, ratios, r_eff = engine(wants_kernel(self.data)).leave_out_weighting(
            removed, summary.columns["r_eff"][units]
        )
        if repeats > 1:
            weights, ratios = weights.repeat(repeats, 1) / repeats, ratios.repeat(repeats, 1)
        if which is not None:
            weights, ratios, r_eff = weights[which], ratios[which], r_eff[which]
        return Weighting(weights, ratios, r_eff)


def _with_new_effects(
    integrator: Integrator,
    simulate: Simulate,
    sets: Sets,
    unseen: Sets,
    rng: np.random.Generator,
    repeats: int,
    points: Floats,
) -> Iterator[tuple[Indices, PredictiveDraws]]:
    """Predict the rows of each of `sets` from effects that have not seen its set in `unseen`."""
    kept = integrator.restricted(points)
    for which, whole in integrator.drawn_without(kept, unseen, rng, repeats):
        rows = sets.take(which).rows
        yield rows, simulate(whole, rows, rng)
