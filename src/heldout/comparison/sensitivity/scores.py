"""A model's LOO under a prior raised to a power, from the draws that it has."""

import math
from dataclasses import replace

import numpy as np

from heldout.comparison.sensitivity.reach import log_prior_at, read_by_prior
from heldout.core.logspace import log_sum_exp
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import smooth
from heldout.core.types import Floats
from heldout.models.model import Model
from heldout.results.finding import Finding
from heldout.results.score import Score
from heldout.results.sensitivity import POWERS
from heldout.scoring.criteria.loo import repair_from_model, to_score
from heldout.scoring.integration.leave_out import integrate_local_effects
from heldout.scoring.prepare import Prepared
from heldout.scoring.smoothing import PsisEstimate, psis_loo

# Draws with a lower log weight are dropped: they count for nothing, and the model may overflow
# there.
_NEGLIGIBLE = -60.0


def scaled_scores(model: Model, data: Prepared) -> list[Score]:
    """Return the score at each of `POWERS`. Integration and repair are done once, for all."""
    estimate = psis_loo(data)
    staying = read_by_prior(model)
    estimate = integrate_local_effects(estimate, staying)
    estimate = repair_from_model(estimate, keep_draws=True, staying=staying)
    score = to_score(estimate)
    return [score if power == 1 else _scaled(model, estimate, score, power) for power in POWERS]


def _scaled(model: Model, estimate: PsisEstimate, score: Score, power: float) -> Score:
    """Return the LOO score under prior^power, by weighting each draw with prior^(power - 1)."""

    def tilt(points: Floats) -> Floats:
        if estimate.integrator is not None:
            points = estimate.integrator.completed(points)
        return (power - 1) * log_prior_at(model, points)

    data = estimate.summary.data
    before = data.loglik.log_correction
    before = np.zeros(data.loglik.n_draws) if before is None else before
    after = before + tilt(data.flat_points)
    scaled = psis_loo(replace(data, loglik=replace(data.loglik, log_correction=after)))
    elpd, reliable = scaled.elpd.copy(), (scaled.doubts == "") & (estimate.doubts == "")

    # A repaired elpd is log Z - log Z(without the unit). Scaling the prior multiplies each Z by the
    # mean of prior^(power - 1) under that posterior.
    gain = log_sum_exp(after) - log_sum_exp(before)
    for unit, repair in estimate.repairs.items():
        weighty = repair.log_weights > _NEGLIGIBLE
        log_weights = repair.log_weights[weighty] + tilt(repair.points[weighty])
        elpd[unit] = estimate.elpd[unit] + gain - log_sum_exp(log_weights)
        sound = smooth(log_weights).pareto_k <= k_threshold(len(log_weights))
        reliable[unit] = sound and estimate.doubts[unit] == ""

    repaired = np.array(list(estimate.repairs), dtype=np.intp)
    influence = scaled.influence - scaled.influence_of(repaired).sum(axis=0)
    errors = estimate.counts[repaired] * estimate.mcse[repaired]
    elpd += data.log_jacobian()
    lppd = score.pointwise.lppd + scaled.summary.columns["lppd"] - estimate.summary.columns["lppd"]
    findings = [finding for finding in score.findings if finding.casts_doubt]
    if (k := smooth(after).pareto_k) > k_threshold(len(after)):
        message = (
            f"The prior at the power {power:g} moves the posterior further than these draws reach "
            f"(Pareto k is {k:.2f}). Refit with that prior, and compare again."
        )
        findings.append(Finding("scaling_failed", message))
    elif len(failed := np.flatnonzero(~reliable & score.pointwise.reliable)):
        message = (
            f"With the prior at the power {power:g}, the weights fail for {data.named(failed)}. "
            "Take more draws, or refit with that prior."
        )
        findings.append(Finding("scaling_failed", message, tuple(failed.tolist())))
    return Score.summing(
        replace(score.pointwise, elpd=elpd, lppd=lppd, p=lppd - elpd, reliable=reliable),
        criterion="loo",
        mcse=math.hypot(scaled.summary.mcse(influence), *errors.tolist()),
        findings=tuple(findings),
        **data.attributes(),
    )
