"""Scoring the units of one fold, from draws that never saw them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from heldout.core.pareto import k_threshold
from heldout.core.smoothing import smooth
from heldout.core.types import Flags, Floats, Indices
from heldout.labels.groups import Groups
from heldout.labels.layout import Layout
from heldout.repair.budget import BudgetSpent, Meter, refits_quickly
from heldout.repair.methods import GOOD_ERROR, TOLERABLE_ERROR, estimate_log_ratio
from heldout.repair.modes import modes_under, probes, shifts_mode
from heldout.repair.omission import Omission, particles_of
from heldout.repair.posteriors import LogRatio, RepairError
from heldout.results.finding import Finding
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.groups import grouped
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.scoring.refits.refitting import diverged_refit, draws_without
from heldout.sources.loglik import LogLik
from heldout.sources.read import read
from heldout.support.errors import InputError

# Below this Monte Carlo error, a plain average over the refit's draws needs no second look.
_QUIET_ERROR = 0.03
# Under a Pareto k of 1/3 the terms have three moments, so their Monte Carlo error can be believed.
_LIGHT_TAIL = 0.3
_ONE_THREAD = Options(threads=1, progress=False)


@dataclass
class FoldScores:
    """The scores of one fold. Each array has a value for each of its units, in their order."""

    elpd: Floats
    mcse: Floats
    reliable: Flags
    method: list[str]
    n_draws: int
    variance: float
    """The Monte Carlo variance of the fold's total that comes from draws made for this fold."""
    influence: Floats | None = None
    """Each full-posterior draw's effect on that total. Folds share those draws, so these add up."""
    findings: list[Finding] = field(default_factory=list)


def score_with_function(
    function: Callable[[Indices, Indices], Any], test: Indices, n_obs: int, groups: Groups | None
) -> FoldScores:
    """Call a user's function from (train, test) to the test observations' log-likelihood draws."""
    loglik = read(function(np.delete(np.arange(n_obs), test), test.copy()))
    if loglik.n_obs != len(test):
        raise InputError(
            f"The refit function returned {loglik.n_obs:,} columns for {len(test):,} test "
            "observations. Return the log-likelihood of the test rows alone, as (draw, test)."
        )
    loglik = replace(loglik, layout=Layout.of_labels(test))
    if groups is not None:
        loglik = grouped(loglik, _among(groups, test), None, zero_ok=True)
    return _averaged(loglik)[0]


def score_with_model(
    omission: Omission,
    full: Floats,
    rng: np.random.Generator,
    *,
    groups: Groups | None,
    most_repairs: int,
    work: float,
) -> FoldScores:
    """Refit the model without a fold, and score each of the fold's units from the new draws.

    A unit's score is its likelihood averaged over those draws. Where few draws carry that average,
    up to `most_repairs` units are estimated again by moment matching or bridge sampling, within a
    budget of `work`. `full` are draws given all the data, and `groups` any units of several rows.
    """
    model, test = omission.model, omission.indices
    members = (
        list(test[:, None]) if groups is None else [test[m] for m in _among(groups, test).members()]
    )
    if len(members) == 1 and most_repairs and not model.modes and omission.reweighting() is None:
        # One unit's score is a ratio of evidences: bridge between the refit and the full posterior.
        pair = omission.posteriors()
        attempt = estimate_log_ratio(pair, particles_of(pair, full), rng, match=False, sample=True)
        if attempt.estimate is not None:
            return _bridged_to_full(attempt.estimate)

    draws, diverged = draws_without(omission, full, rng)
    points = draws.reshape(-1, draws.shape[-1])
    fetch = omission.held_out_at(points, members)
    layout = Layout.of_labels(model.layout.describe([unit[0] for unit in members]))
    loglik = LogLik(fetch=fetch, layout=layout, n_draws=len(points), n_chains=len(draws))
    scores, summary, noisy = _averaged(loglik)
    if diverged:
        scores.findings.append(diverged_refit("without it"))
    shifting = _shifting_mode(omission, members, points)
    scores.reliable[shifting] = False

    influence, own_variance, meter = summary.influence.copy(), 0.0, Meter(model, work)
    for unit in list(dict.fromkeys([*np.flatnonzero(shifting).tolist(), *noisy]))[:most_repairs]:
        pair, needed = meter.watching(omission.restoring(members[unit])), not scores.reliable[unit]
        try:
            estimate, failure, _ = estimate_log_ratio(
                pair,
                particles_of(pair, draws),
                rng,
                match=True,
                sample=needed or refits_quickly(model),
                modes=model.modes if shifting[unit] else (),
            )
        except BudgetSpent:
            continue
        if estimate is not None and (needed or estimate.error < scores.mcse[unit]):
            scores.elpd[unit], scores.mcse[unit] = estimate.log_ratio, estimate.error
            scores.reliable[unit], scores.method[unit] = True, estimate.method
            influence += estimate.influence - summary.influence_of(np.array([unit]))[0]
            own_variance += estimate.own_variance
        elif needed and failure is not None:
            message = f"The repair of {layout.listing([unit])} was abandoned: {failure}."
            scores.findings.append(Finding("repair_failed", message))
    scores.variance = summary.mcse(influence) ** 2 + own_variance
    return scores


def _among(groups: Groups, rows: Indices) -> Groups:
    """Return the groups of these rows alone, numbered from 0."""
    present, codes = np.unique(groups.codes[rows], return_inverse=True)
    return Groups(groups.labels[present], codes)


def _shifting_mode(omission: Omission, members: list[Indices], points: Floats) -> Flags:
    """Find the units that are far likelier in a mode which the fold's draws seldom visit."""
    modes = omission.model.modes
    with suppress(RepairError), np.errstate(all="ignore"):
        if modes and len(moved := modes_under(omission.log_density, modes)) > 1:
            return shifts_mode(moved, points, omission.held_out_terms(probes(moved), members))
    return np.zeros(len(members), dtype=bool)


def _bridged_to_full(estimate: LogRatio) -> FoldScores:
    """Return a one-unit fold's score, given the log ratio of the evidence without it to with it."""
    return FoldScores(
        elpd=np.array([-estimate.log_ratio]),
        mcse=np.array([estimate.error]),
        reliable=np.array([True]),
        method=[estimate.method],
        n_draws=len(estimate.points),
        variance=estimate.own_variance,
        influence=-estimate.influence,
    )


def _averaged(loglik: LogLik) -> tuple[FoldScores, DrawSummary, list[int]]:
    """Average the likelihood, and list the units where few draws carry it, worst first."""
    summary = summarise_draws(prepare(loglik, _ONE_THREAD), "lppd")
    elpd, mcse = summary.columns["lppd"].copy(), summary.pointwise_mcse()
    reliable = (mcse <= TOLERABLE_ERROR) & (elpd > -np.inf)
    noisy = ~reliable | (mcse > GOOD_ERROR)
    for unit in np.flatnonzero(reliable & (mcse > _QUIET_ERROR)):
        k = smooth(loglik.fetch(np.array([unit]))[:, 0].astype(np.float64)).pareto_k
        reliable[unit] = k <= k_threshold(loglik.n_draws)
        noisy[unit] |= k > _LIGHT_TAIL
    scores = FoldScores(
        elpd=elpd,
        mcse=mcse,
        reliable=reliable,
        method=["refit"] * len(elpd),
        n_draws=loglik.n_draws,
        variance=summary.mcse(summary.influence) ** 2,
        findings=[f for f in draw_findings(summary) if f.code != "transposed"],
    )
    return scores, summary, [unit for unit in np.lexsort((-mcse, reliable)).tolist() if noisy[unit]]
