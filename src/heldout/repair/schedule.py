"""Running the repairs of one score within a budget, and keeping each unit's best estimate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral

import numpy as np

from heldout.core.types import Flags, Floats
from heldout.models.failures import Reporting
from heldout.repair.budget import BudgetSpent, Meter, refits_quickly
from heldout.repair.estimate import LooEstimate
from heldout.repair.methods import GOOD_ERROR, Attempt, estimate_log_ratio
from heldout.repair.omission import Omission, Omissions, particles_of
from heldout.repair.posteriors import LogRatio, Particles, PosteriorPair, evaluated
from heldout.repair.together import refit_together
from heldout.support.errors import InputError
from heldout.support.progress import tracking
from heldout.support.running import Running

# Beyond this k, matching needs more passes than a quick sampler does.
_FAR_K = 3.0
# Until one has been seen, a match is taken to cost this many passes over the draws.
_MATCH_PASSES = 10
# The terms of a batch's units are held at once: 8 MB for 4,000 draws.
_LARGEST_BATCH = 256
# Repairs keep their draws up to this many values, 64 MB, so that a report can predict from them.
_KEPT_VALUES = 2**23
# Whether the needed repairs can all be afforded is judged after this share of their budget, which
# is about one run of the sampler.
_TRIAL_SHARE = 0.2
# The worst units come first, so later matches are taken to cost this share of the cheapest so far.
_LATER_SHARE = 1 / 3
# Polishing stops after this many matches in a row that are rougher than smoothing. In a funnel,
# as of a spline's weights, nearly all are.
_MOST_MISSES = 4
# Up to this many units share a refit, if their k is at most this. Each further one about halves the
# effective draws, and a more influential one leaves next to none.
_MOST_TOGETHER, _MILD_K = 4, 1.5


@dataclass(frozen=True, kw_only=True)
class RepairOptions(Running):
    """The options of a score that concern its repairs."""

    repair: bool | int = True
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.repair, Integral) and self.repair >= 0):
            raise InputError(
                "repair must be True, False or the most observations to repair, "
                f"not {self.repair!r}."
            )


class Schedule:
    """Runs repairs, and records each unit's best estimate or why it has none."""

    def __init__(
        self,
        omissions: Omissions,
        options: RepairOptions,
        smoothed: LooEstimate,
        shifting: Flags,
        keep_draws: bool,
    ) -> None:
        self.omissions, self.model, self.options = omissions, omissions.model, options
        self.smoothed, self.shifting, self.keep_draws = smoothed, shifting, keep_draws
        self.base = evaluated(Reporting(self.model.log_density), self.model.flat_points)
        self.doubtful: set[int] = set()
        """The units that must be confirmed: by a look beyond the matched draws, or new ones."""
        self.estimates: dict[int, LogRatio] = {}
        self.failures: dict[int, str] = {}
        self.suggestions: dict[int, float] = {}
        self._tried: set[tuple[int, bool]] = set()
        """Each attempt that ran to its end, as (unit, whether it made new draws)."""
        self._shared_refit: set[int] = set()
        self._n_kept = 0

    def repair(self, units: list[int], work: float, *, all_needed: bool) -> float:
        """Repair these units within this much work, and return the work that is left.

        All get moment matching first. The `doubtful` ones then get new draws if that was not
        enough: several from one refit, or else each its own. If `all_needed`, the repairs stop as
        soon as the work is seen not to cover them all. If not, they stop when they cease to help.
        """
        if self.options.repair is not True:
            begun = {unit for unit, _ in self._tried}
            fresh = [unit for unit in units if unit not in begun]
            units, work = fresh[: self.options.repair - len(begun)], math.inf
        far = _FAR_K if refits_quickly(self.model) else math.inf
        run = partial(self._in_batches, all_needed=all_needed)
        near = [unit for unit in units if self.smoothed.pareto_k[unit] <= far]
        work = run(near, work, sample=False)
        doubtful = [unit for unit in units if unit in self.doubtful]
        work = self._refit_together(self.unsettled(doubtful), work)
        rough = sorted(self.unsettled(doubtful), key=self._error, reverse=True)
        return run(rough, work, sample=True)

    def unsettled(self, units: list[int]) -> list[int]:
        """Return those of the units that lack a good estimate, but may get one from new draws."""
        open_ = [u for u in units if u not in self.failures and (u, True) not in self._tried]
        return [unit for unit in open_ if self._error(unit) >= GOOD_ERROR]

    def n_tried(self, *, sample: bool) -> int:
        """Count the units that were given new draws if `sample`, or else moment matching."""
        own = {unit for unit, sampled in self._tried if sampled == sample}
        return len(own | self._shared_refit if sample else own)

    def _error(self, unit: int) -> float:
        return self.estimates[unit].error if unit in self.estimates else math.inf

    def _in_batches(
        self, units: list[int], work: float, *, sample: bool, all_needed: bool
    ) -> float:
        """Try each unit by matching, or by new draws if `sample`. Return the work that is left.

        The jobs of a batch get equal shares of the work, so threads cannot change the result.
        """
        waiting = [unit for unit in units if (unit, sample) not in self._tried]
        costliest = max(sample * self.model.sampling_work, _MATCH_PASSES * self.model.pass_work)
        size, cheapest, n_misses = _batch_size(work, costliest, 1), math.inf, 0
        after_trial = (1 - _TRIAL_SHARE) * work
        tilts: dict[int, Floats | None] = {}
        description = "Refitting" if sample else "Moment matching"
        run = partial(
            replace(self.options, progress=False).run, thread_safe=self.model.evaluation.thread_safe
        )
        with tracking(description, len(waiting), self.options.progress) as advance:
            while batch := waiting[:size]:
                if not tilts.keys() >= set(batch):
                    tilts = self._tilts(waiting[:_LARGEST_BATCH])
                jobs = [self._job(unit, tilts[unit], work / len(batch), sample) for unit in batch]
                results = run(jobs, description)
                for unit, (attempt, spent) in zip(batch, results, strict=True):
                    work, costliest = work - spent, max(costliest, spent)
                    if attempt is not None:
                        self._record(unit, attempt, sample)
                        waiting.remove(unit)
                        cheapest = min(cheapest, spent)
                        helped = self._error(unit) < self.smoothed.mcse[unit]
                        n_misses = 0 if helped else n_misses + 1
                        advance(1)
                stopped = any(attempt is None for attempt, _ in results)
                if stopped and len(batch) == 1:
                    break
                due = cheapest * len(waiting) * (1 if sample else _LATER_SHARE)
                if all_needed and work < after_trial and work < due < math.inf:
                    return 0.0
                if not all_needed and n_misses >= _MOST_MISSES:
                    waiting = [unit for unit in waiting if unit in self.doubtful]
                size = 1 if stopped else _batch_size(work, costliest, size)
        return work

    def _refit_together(self, units: list[int], work: float) -> float:
        """Give these units new draws in sets, if refits are dear. Return the work that is left."""
        model = self.model
        if model.refit is None or refits_quickly(model):
            return work
        mild = [
            unit
            for unit in sorted(set(units) - self._shared_refit)
            if self.smoothed.pareto_k[unit] <= _MILD_K
            and not self.shifting[unit]
            and self.omissions[unit].powers is None
            and self.omissions[unit].reweighting() is None
        ]
        # Neighbouring rows often sway the same parameters, so they are dealt to different sets.
        n_sets = math.ceil(len(mild) / _MOST_TOGETHER)
        sets = [mild[first::n_sets] for first in range(n_sets)]
        if len(mild) < 2 or (cost := n_sets * model.sampling_work) > work:
            return work
        seed = self.options.seed or 0
        jobs = [
            partial(refit_together, [self.omissions[unit] for unit in one], (seed, *one))
            for one in sets
        ]
        results = self.options.run(jobs, "Refitting", thread_safe=model.evaluation.thread_safe)
        self._shared_refit.update(mild)
        for unit, estimate in zip(chain(*sets), chain(*results), strict=True):
            if estimate is not None:
                self.estimates[unit] = estimate if self._keeps_draws() else _without_draws(estimate)
        return work - cost

    def _tilts(self, units: list[int]) -> dict[int, Floats | None]:
        """Return minus the term at each draw, or None for a unit that is not one plain row.

        They come from a single call, since a compiled program computes every term to give any.
        """
        omissions = {unit: self.omissions[unit] for unit in units}
        rows = {
            unit: omission.indices[0]
            for unit, omission in omissions.items()
            if len(omission.indices) == 1 and omission.powers is None
        }
        tilts: dict[int, Floats | None] = dict.fromkeys(units)
        if rows:
            terms = self.model.log_lik(self.model.flat_points, np.array(list(rows.values())))
            tilts.update(zip(rows, -np.array(terms.T, np.float64, order="C"), strict=True))
        return tilts

    def _job(
        self, unit: int, tilt: Floats | None, limit: float, sample: bool
    ) -> Callable[[], tuple[Attempt | None, float]]:
        method = partial(
            estimate_log_ratio,
            match=not sample,
            sample=sample,
            thin=not self.keep_draws,
            probe_tails=unit in self.doubtful,
            modes=self.model.modes if self.shifting[unit] else (),
        )
        seed = (self.options.seed or 0, unit)
        return partial(
            _repair, self.omissions[unit], self.base, tilt, method, seed, limit, self._keeps_draws()
        )

    def _keeps_draws(self) -> bool:
        """Say whether one more repair may keep its draws, and count them."""
        self._n_kept += self.model.flat_points.size
        return self.keep_draws or self._n_kept <= _KEPT_VALUES

    def _record(self, unit: int, attempt: Attempt, sample: bool) -> None:
        self._tried.add((unit, sample))
        # Among many rough matches of sound units, some are far off by chance.
        if unit in self.doubtful:
            self.suggestions[unit] = max(attempt.suggested, self.suggestions.get(unit, -math.inf))
        if attempt.estimate is not None and attempt.estimate.error < self._error(unit):
            self.estimates[unit] = attempt.estimate
        elif attempt.failure is not None:
            # A rough match that new draws cannot confirm is often far off.
            self.estimates.pop(unit, None)
            self.failures[unit] = attempt.failure


def _batch_size(work: float, costliest: float, last: int) -> int:
    """Return how many jobs to run next. Each gets thrice the work of the `costliest` so far."""
    return max(int(min(work / costliest / 3, 4 * last, _LARGEST_BATCH)), 1)


def _without_draws(estimate: LogRatio) -> LogRatio:
    return estimate._replace(points=np.empty((0, estimate.points.shape[1])))


def _repair(
    omission: Omission,
    base: Floats,
    tilt: Floats | None,
    method: Callable[[PosteriorPair, Particles, np.random.Generator], Attempt],
    seed: tuple[int, int],
    limit: float,
    keep_draws: bool,
) -> tuple[Attempt | None, float]:
    """Repair one unit. Return the attempt, or None if `limit` stopped it, and the work spent.

    `base` is the log density at the draws, and `tilt` minus the unit's term there, if it is known.
    """
    draws, meter = omission.model.points, Meter(omission.model, limit)
    rng = np.random.default_rng(seed)

    def ratio(pair: PosteriorPair, tilt: Floats | None = None) -> Attempt:
        if tilt is None:
            return method(meter.watching(pair), particles_of(pair, draws, base), rng)
        particles = Particles(omission.model.flat_points, base, tilt, len(draws))
        return method(meter.watching(pair), particles, rng)

    try:
        estimate, failure, suggested = ratio(omission.posteriors(), tilt)
        if (reweighting := omission.reweighting()) is not None:
            suggested = -math.inf
            if estimate is not None:
                numerator, failure, _ = ratio(reweighting)
                estimate = numerator and estimate.divided_by(numerator, len(draws))
    except BudgetSpent:
        return None, meter.spent
    if estimate is not None and not keep_draws:
        estimate = _without_draws(estimate)
    return Attempt(estimate, failure, suggested), meter.spent
