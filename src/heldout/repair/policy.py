"""Which leave-out scores are recomputed from the model, in what order, and which are then kept."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from heldout.core.totals import SamplingDesign, standard_error
from heldout.core.types import Flags, Indices
from heldout.models.failures import EXPECTED_FAILURES, reporting_failures
from heldout.repair.budget import needed_work, optional_work
from heldout.repair.checks import bounding_units, check_density_fits_draws, falls_back
from heldout.repair.estimate import LooEstimate
from heldout.repair.matching import NEGLIGIBLE_ERROR
from heldout.repair.methods import UNREACHED
from heldout.repair.modes import probes, shifts_mode
from heldout.repair.omission import Omissions
from heldout.repair.schedule import RepairOptions, Schedule
from heldout.repair.tails import own_coordinates
from heldout.support.seeds import settled_seed

E = TypeVar("E", bound=LooEstimate)

# At most this many sound units are recomputed to lower the total's error.
_MOST_POLISHED = 100
# Sound estimates are polished only if the budget covers this many passes over the draws.
_FEWEST_PASSES = 20
# Above this k, smoothing is too high on average.
_BIASED_K = 0.3
# A bias in the total that is under this is not worth a repair, unless some k is suspect.
_TOTAL_BIAS = 0.12
# Nor is a change that could at most be this share of the standard error. The share is capped, so
# that a score stays within 0.5 of exact, and far below the difference of 4 that a verdict needs.
_SHARE_OF_SE, _MOST_CHANGE = 0.025, 0.4
# Once begun, polishing goes on to this share of those limits, and to this error in the total.
_POLISHED_SHARE, _TOTAL_ERROR = 0.25, 0.2
# k is estimated to about 0.1, so one this near the threshold may be over it.
_SUSPECT_K, _K_ERROR = 0.55, 0.1
# A repair that lowers a score by this much, for a k under 1, shows that k understates the error.
_FLATTERY = 0.3
# A row that alone informs a parameter had at most 18% of 4,000 draws effective, in 2,000 runs.
_LONE_SHARE = 0.3
# Each unit that is probed for that costs an evaluation of the model at 600 points.
_MOST_PROBED = 5


def repair(
    estimate: E,
    omissions: Omissions,
    options: RepairOptions,
    *,
    polish: bool = True,
    keep_draws: bool = False,
    in_vain: bool = False,
) -> E:
    """Return the estimate with its doubtful units recomputed from the model, within a budget.

    If `polish`, the units that add most to the error are recomputed too. With `keep_draws`, each
    repair keeps its weighted draws of the posterior without the unit. If `in_vain`, the score
    will be unreliable whatever is repaired, and gets only the small budget of optional repairs.
    """
    model, doubts, polish = omissions.model, estimate.doubts.copy(), polish and not in_vain
    shifting = shifting_mode(omissions) & (estimate.counts > 0)
    doubts[shifting & (doubts == "")] = "missed_mode"
    doubts[bounding_units(omissions)] = "bounded_support"
    doubts[[u for u in _falling_back(estimate, omissions) if not doubts[u]]] = "wide_prior"
    hopeless = doubts == "bounded_support"
    # No repair can follow a mode that is known only with the effects integrated out.
    if model.marginal_modes:
        doubts[shifting], hopeless = "missed_mode", hopeless | shifting
    estimate = replace(estimate, doubts=doubts)
    needed = _worst_first(estimate, (doubts != "") & ~hopeless)
    affordable = optional_work(model) >= _FEWEST_PASSES * model.pass_work
    # A built-in fit has been searched for modes, so a suspect k alone is no reason to polish it.
    worthwhile = affordable and (bool(in_doubt(estimate)) or not model.evaluation.built_in)
    optional = _worth_polishing(estimate) if polish and worthwhile else []
    # An approximation's draws that could not be replaced are no place to start from.
    if not (needed or optional) or model.log_q is not None:
        return estimate

    seed = settled_seed(model.seed if options.seed is None else options.seed)
    try:
        check_density_fits_draws(
            reporting_failures(model), model.points, np.random.default_rng(seed)
        )
        schedule = Schedule(omissions, replace(options, seed=seed), estimate, shifting, keep_draws)
    except EXPECTED_FAILURES as error:
        return replace(estimate, failures=dict.fromkeys(needed, str(error)), seed=seed)

    schedule.doubtful.update(needed, _passing_above(estimate, _SUSPECT_K))
    work = optional_work(model) if in_vain else needed_work(model)
    work_left = schedule.repair(needed, work, all_needed=True)
    # A score that stays unreliable is not worth polishing.
    if not schedule.unsettled(needed):
        schedule.repair(optional, optional_work(model), all_needed=False)
    # Where smoothing has been caught flattering, a k near the threshold is no longer enough.
    if polish and _flatters(estimate, schedule):
        suspects = _passing_above(estimate, _SUSPECT_K - _K_ERROR)
        schedule.doubtful.update(suspects)
        schedule.repair(suspects, work_left, all_needed=True)
        needed += suspects
    return _with_repairs(replace(estimate, seed=seed), schedule, schedule.unsettled(needed))


def in_doubt(estimate: LooEstimate) -> list[int]:
    """List the units for which smoothing has failed, and then those whose biases matter."""
    flattered = np.isin(np.arange(len(estimate.elpd)), _flattered(estimate))
    return _worst_first(estimate, estimate.doubts != "") + _worst_first(estimate, flattered)


def near_threshold(estimate: LooEstimate) -> list[int]:
    """List the units that barely pass. A second mode can cause that, and hide a large error."""
    return [u for u in _passing_above(estimate, _SUSPECT_K) if estimate.mcse[u] > NEGLIGIBLE_ERROR]


def has_lone_effect(estimate: LooEstimate, omissions: Omissions) -> bool:
    """Tell whether a unit with an effect of its own may have passed only by chance."""
    if not (uneven := _uneven(estimate)):
        return False
    try:
        own = own_coordinates(replace(omissions, model=reporting_failures(omissions.model)))
    except EXPECTED_FAILURES:
        return False
    return not own.keys().isdisjoint(uneven)


def shifting_mode(omissions: Omissions) -> Flags:
    """Find the units without which the posterior favours a mode that its draws seldom visit."""
    model = omissions.model
    if not (modes := model.modes or model.marginal_modes):
        return np.zeros(len(omissions), dtype=bool)
    # Any effects that the modes lack are held at their means.
    draws, dim = model.flat_points, len(modes[0].shape.centre)
    points = np.tile(draws.mean(axis=0), (len(about_modes := probes(modes)), 1))
    points[:, :dim] = about_modes
    with np.errstate(all="ignore"):
        return shifts_mode(modes, draws[:, :dim], -omissions.terms(points))


def _falling_back(estimate: LooEstimate, omissions: Omissions) -> list[int]:
    """List the passing units that alone inform some parameter. Only the worst few are tried.

    Where there are many such units, most fail, and their repairs put the others in doubt.
    """
    if omissions.model.log_q is not None:
        return []
    return [unit for unit in _uneven(estimate)[:_MOST_PROBED] if falls_back(omissions[unit])]


def _uneven(estimate: LooEstimate) -> list[int]:
    """List the passing units whose weights are as uneven as a lone row's, the worst first."""
    passing = np.array(_passing_above(estimate, _SUSPECT_K - _K_ERROR), np.intp)
    uneven = passing[estimate.ess[passing] < _LONE_SHARE * len(estimate.influence)]
    return sorted(uneven.tolist(), key=estimate.ess.__getitem__)


def _worst_first(estimate: LooEstimate, chosen: Flags) -> list[int]:
    """List the chosen units, from the highest Pareto k down."""
    units = np.flatnonzero(chosen)
    return units[np.argsort(-estimate.pareto_k[units], kind="stable")].tolist()


def _passing_above(estimate: LooEstimate, k: float) -> list[int]:
    """List the units that are not in doubt, but whose Pareto k is above this."""
    return _worst_first(
        estimate, (estimate.doubts == "") & (estimate.counts > 0) & (estimate.pareto_k > k)
    )


def _flattered(estimate: LooEstimate, share: float = 1.0) -> Indices:
    """Choose the units that pass, but whose repair could change the total by enough to matter.

    Smoothing lacks the mass beyond the farthest draw. For a Pareto tail that is k / (1 - k) times
    that draw's weight, and such biases add up. So the repair of some units can be expected to gain
    their sum, give or take their Monte Carlo error. Units are taken, largest first, until the rest
    can gain only this `share` of what is tolerated.
    """
    units = np.array(_passing_above(estimate, _BIASED_K), np.intp)
    k, counts = estimate.pareto_k[units], estimate.counts[units]
    biases, errors = counts * estimate.top_share[units] * k / (1 - k), counts * estimate.mcse[units]
    rising = np.argsort(biases, kind="stable")
    units, bias = units[rising], np.cumsum(biases[rising])
    change = bias + np.sqrt(np.cumsum(errors[rising] ** 2))
    se = standard_error(estimate.elpd, SamplingDesign(estimate.counts))
    # A single unit has no standard error.
    matters = change > share * min(_SHARE_OF_SE * np.nan_to_num(se), _MOST_CHANGE)
    suspect = estimate.pareto_k[units] > _SUSPECT_K
    return units[matters & (suspect | (bias > share * _TOTAL_BIAS))][::-1]


def _worth_polishing(estimate: LooEstimate) -> list[int]:
    """Choose the units that pass, but are near the threshold or add most to the total's error."""
    suspects = near_threshold(estimate)
    if not in_doubt(estimate):
        return suspects
    chosen = dict.fromkeys([*suspects, *_flattered(estimate, _POLISHED_SHARE).tolist()])
    units = np.array(list(chosen), np.intp)
    taken = np.concatenate([np.flatnonzero(estimate.doubts != ""), units])
    if (room := _MOST_POLISHED - len(taken)) > 0:
        units = np.concatenate([units, _sharing_most_error(estimate, taken, room)])
    return units[:_MOST_POLISHED].tolist()


def _sharing_most_error(estimate: LooEstimate, repaired: Indices, most: int) -> Indices:
    """Choose further units, each the one whose repair most lowers the total's Monte Carlo error.

    The errors of all units largely cancel, as their slopes sum to that of the posterior. Repairing
    the influential ones leaves the errors of the rest pulling one way.
    """
    left = estimate.influence - estimate.influence_of(repaired).sum(axis=0)
    tolerable = _TOTAL_ERROR * math.sqrt(estimate.efficiency(left))
    if np.linalg.norm(left) <= tolerable:
        return repaired[:0]
    others = np.argsort(-estimate.mcse, kind="stable")
    others = others[~np.isin(others, repaired)][: 4 * most]
    influences = estimate.rough_influence_of(others)
    squares, chosen = np.square(influences).sum(axis=1), list[int]()
    while len(chosen) < min(most, len(others)) and np.linalg.norm(left) > tolerable:
        gains = 2 * influences @ left - squares
        gains[chosen] = -np.inf
        if gains.max() < 0.01 * (left @ left):
            break
        chosen.append(int(gains.argmax()))
        left = left - influences[chosen[-1]]
    return others[chosen]


def _flatters(estimate: LooEstimate, schedule: Schedule) -> bool:
    """Tell whether a repair found smoothing far too high for a unit whose k was under 1."""
    found = schedule.suggestions | {unit: one.log_ratio for unit, one in schedule.estimates.items()}
    return any(
        estimate.elpd[unit] + log_ratio > max(_FLATTERY, 3 * estimate.mcse[unit])
        for unit, log_ratio in found.items()
        if estimate.pareto_k[unit] < 1 and not schedule.shifting[unit]
    )


def _with_repairs(estimate: E, schedule: Schedule, unconfirmed: list[int]) -> E:
    """Return the estimate with the repairs that are worth keeping.

    Those are the needed ones, and any that has a smaller error than smoothing or shows it to be too
    high. The `unconfirmed` units stay in doubt.
    """
    elpd, mcse, ess, method, doubts = (
        values.copy()
        for values in (estimate.elpd, estimate.mcse, estimate.ess, estimate.method, estimate.doubts)
    )
    kept = {
        unit: one
        for unit, one in sorted(schedule.estimates.items())
        if doubts[unit]
        or one.error < mcse[unit]
        or elpd[unit] + one.log_ratio > 2 * math.hypot(one.error, mcse[unit])
    }
    repaired = np.array(list(kept), np.intp)
    influence = estimate.influence - estimate.influence_of(repaired).sum(axis=0)
    for unit, one in kept.items():
        elpd[unit], mcse[unit], method[unit] = -one.log_ratio, one.error, one.method
        ess[unit] = 1 / np.exp(2 * one.log_weights).sum()
        influence -= estimate.counts[unit] * one.influence
        if unit not in unconfirmed:
            doubts[unit] = ""
    for unit, failure in schedule.failures.items():
        if failure == UNREACHED:
            doubts[unit] = doubts[unit] or "out_of_reach"
    for unit in unconfirmed:
        doubts[unit] = doubts[unit] or "unconfirmed"
    return replace(
        estimate,
        elpd=elpd,
        mcse=mcse,
        ess=ess,
        method=method,
        doubts=doubts,
        influence=influence,
        own_variance=sum(
            estimate.counts[unit] ** 2 * one.own_variance for unit, one in kept.items()
        ),
        repairs=kept,
        failures=schedule.failures,
        n_matched=schedule.n_tried(sample=False),
        n_resampled=schedule.n_tried(sample=True),
    )
