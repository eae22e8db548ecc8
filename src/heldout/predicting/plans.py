"""Which draws, with which weights, predict each observation: by PSIS, K refits or a test set."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heldout.core.forecasts.trends import HIGHEST_LEVERAGE
from heldout.core.mixing import HIGHEST_R_HAT
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import FEWEST_DRAWS
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.models.capabilities import NewRows
from heldout.models.model import Model
from heldout.predicting.batches import Batch, pieces, same_weights
from heldout.predicting.leave_out import LeaveOut
from heldout.predicting.outcomes import Simulate, SimulateFrom
from heldout.repair.methods import Resampled
from heldout.repair.omission import Omission
from heldout.results.finding import Finding
from heldout.scoring.criteria.loo import repair_from_model, to_score
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.integration.leave_out import integrate_local_effects
from heldout.scoring.prepare import Prepared
from heldout.scoring.refits.folds import held_out_by_fold, make_folds
from heldout.scoring.refits.refitting import (
    diverged_refit,
    draws_without,
    over_folds,
    relearnt,
    unmixed,
)
from heldout.scoring.smoothing import Estimates, PsisEstimate, psis_loo
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError
from heldout.support.wording import listing

# Up to this k, smoothing the terms given the effects has no bias to speak of.
_SOUND_K = 0.3
# Pairs can be left out by importance sampling if this share of the units has a sound Pareto k.
_MOSTLY = 0.9


class PredictionPlan(NamedTuple):
    criterion: str
    batches: list[Batch]
    pareto_k: Floats
    reliable: Flags
    method: Array
    n_draws: int
    assumptions: tuple[str, ...]
    findings: tuple[Finding, ...]
    leverage: float
    """The effective number of parameters for each unit that is left out, from 0 to 1."""
    pairing: Indices | Callable[[], tuple[Batch, bool]]
    """How two observations are both left out. It is each one's fold, or else a function that gives
    one batch for all observations, and says whether its weights are sound enough to multiply."""


def by_importance(
    data: Prepared, predictor: Simulate | LogLik, seed: int, known: Estimates | None = None
) -> PredictionPlan:
    """Plan to predict by PSIS weights, with integration and repair where the options allow.

    Those steps are not repeated if a score of the same data has made them `known`.
    """
    if known is not None and all(len(one.points) for one in known.final.repairs.values()):
        plain, estimate = known
    else:
        plain = psis_loo(data)
        estimate = repair_from_model(integrate_local_effects(plain), keep_draws=True)
    score, leave_out = to_score(estimate), LeaveOut(data, predictor, seed)
    pareto_k, reliable, method = (
        getattr(score.pointwise, name).copy() for name in ("pareto_k", "reliable", "method")
    )
    rest = np.delete(np.arange(score.n_obs), list(estimate.repairs))
    batches = list(leave_out.repaired(estimate))
    # Drawing new group effects is slow, so units whose plain weights are sound keep the sampler's.
    if estimate.integrator and not any(one.casts_doubt for one in draw_findings(plain.summary)):
        sound = ((plain.pareto_k <= _SOUND_K) & (plain.doubts == "") & reliable)[rest]
        kept, rest = rest[sound], rest[~sound]
        pareto_k[kept], method[kept] = plain.pareto_k[kept], plain.method[kept]
        batches += leave_out.smoothed(plain, kept)
    batches += leave_out.smoothed(estimate, rest)

    units = np.arange(score.n_obs) if data.groups is None else data.groups.codes
    findings = tuple(
        replace(one, observations=tuple(np.flatnonzero(np.isin(units, one.observations)).tolist()))
        if data.groups is not None
        else one
        for one in score.findings
    )
    by_row = pareto_k[units], reliable[units], method[units]

    def for_pairs() -> tuple[Batch, bool]:
        # The sampler's own effects also carry what two rows of one group say of each other.
        chosen = plain if _mostly_sound(plain) else estimate
        is_made = chosen is estimate and len(rest) == score.n_obs
        made = batches if is_made else leave_out.smoothed(chosen, np.arange(score.n_obs))
        return made[0]._replace(rows=np.arange(len(units))), _mostly_sound(chosen)

    return PredictionPlan(
        "loo",
        batches,
        *by_row,
        data.loglik.n_draws,
        score.assumptions,
        findings,
        _leverage(plain),
        for_pairs,
    )


def _mostly_sound(estimate: PsisEstimate) -> bool:
    too_high = estimate.pareto_k > k_threshold(estimate.summary.data.loglik.n_draws)
    return bool(1 - too_high.mean() >= _MOSTLY)


def for_new_rows(data: Prepared, new: NewRows, simulate: SimulateFrom) -> PredictionPlan:
    """Plan to predict a test set, from the posterior as it is."""
    n_obs, findings = data.source.n_obs, data.source.findings
    assumptions = ["The model was not fitted to these observations."]
    if data.groups is not None:
        assumptions.append("The SEs are over groups.")
    elif any(one.code == "new_groups" for one in findings):
        assumptions.append("The SEs hold for these groups alone; by= gives SEs over groups.")
    if len(new.points) < FEWEST_DRAWS:
        message = f"{len(new.points)} draws are too few to predict from. Take more draws."
        findings += (Finding("few_draws", message),)
    return PredictionPlan(
        "test",
        _equally_weighted(partial(simulate, new), new.points, np.arange(n_obs)),
        np.full(n_obs, np.nan),
        np.ones(n_obs, dtype=bool),
        np.full(n_obs, "test", dtype=object),
        len(new.points),
        tuple(assumptions),
        findings,
        leverage=0,
        pairing=np.zeros(n_obs, dtype=np.intp),
    )


def _equally_weighted(simulate: Simulate, points: Floats, rows: Indices) -> list[Batch]:
    equal = partial(same_weights, np.full(len(points), -math.log(len(points))))
    return [Batch(piece, partial(simulate, points), equal) for piece in pieces(rows, len(points))]


def by_refits(data: Prepared, simulate: SimulateFrom, seed: int) -> PredictionPlan:
    """Plan by a refit without each fold. The model must have a predictive distribution."""
    model, options = data.model, data.options
    assert model is not None
    if model.refit is None:
        raise InputError("This model cannot be refitted. Leave out k= and folds= to use PSIS.")
    if model.dependent and model.apart is None:
        raise InputError(
            "This model predicts each observation given all the others, so those of a fold would "
            "help to predict each other. Leave out k= and folds= to use PSIS."
        )
    # As in `kfold`, models share their folds unless a seed is given.
    members = held_out_by_fold(make_folds(data, options.seed or 0), data)
    models, refits = zip(*over_folds(model, members, _refit, options, seed), strict=True)

    batches, reliable, failed = [], np.ones(model.n_obs, dtype=bool), []
    folds = np.empty(model.n_obs, dtype=np.intp)
    for fold, (rows, (draws, _)) in enumerate(zip(members, refits, strict=True)):
        points = draws.reshape(-1, draws.shape[-1])
        own = models[fold]
        if own.apart is not None:
            own = own.apart(np.isin(np.arange(own.n_obs), rows).astype(np.intp))
        batches += _equally_weighted(partial(simulate, own), points, rows)
        folds[rows] = fold
        if unmixed(draws) or len(points) < FEWEST_DRAWS:
            reliable[rows] = False
            failed.append(fold)
    findings = list(model.findings)
    if failed:
        message = (
            f"The refit without fold {listing(failed)} has too few draws, or an R-hat above "
            f"{HIGHEST_R_HAT}. Take more draws."
        )
        findings.append(
            Finding("not_converged", message, tuple(np.flatnonzero(~reliable).tolist()))
        )
    if diverged := [fold for fold, refit in enumerate(refits) if refit.diverged]:
        findings.append(diverged_refit(f"without fold {listing(diverged)}"))
    return PredictionPlan(
        "kfold",
        batches,
        np.full(model.n_obs, np.nan),
        reliable,
        np.full(model.n_obs, "refit", dtype=object),
        min(refit.draws[..., 0].size for refit in refits),
        (f"The model was refitted without each of {len(members):,} folds.",),
        tuple(findings),
        _leverage(psis_loo(data)),
        folds,
    )


def _refit(omission: Omission, full: Floats, rng: np.random.Generator) -> tuple[Model, Resampled]:
    """Return draws without a fold, and the model that they are parameters of."""
    omission, full = relearnt(omission, full)
    return omission.model, draws_without(omission, full, rng)


def _leverage(plain: PsisEstimate) -> float:
    """Return the mean of the units' p_loo, counting each as at most 1."""
    if plain.summary.data.loglik.dependent:
        # Terms given the other observations hide the effects that they have integrated out.
        return HIGHEST_LEVERAGE
    columns = plain.summary.columns
    return float(np.clip(np.nan_to_num(columns["lppd"] - columns["elpd"], nan=1), 0, 1).mean())
