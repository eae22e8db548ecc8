"""The second step of LOO: smoothing again, with the model's local effects integrated out."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.mixing import effective_size
from heldout.core.modes.newton import Ellipsoid
from heldout.core.samplers.proposals import Proposal, WeightedSample, tuned
from heldout.core.types import Floats, Indices
from heldout.repair.affine import covariance_root
from heldout.repair.policy import has_lone_effect, in_doubt, near_threshold
from heldout.results.finding import Finding
from heldout.scoring.findings.draws import draw_findings, sampler_doubts
from heldout.scoring.integration.plan import (
    INTEGRATION_FAILURES,
    Integration,
    failure,
    plan_integration,
)
from heldout.scoring.prepare import Prepared
from heldout.scoring.smoothing import PsisEstimate, psis_loo
from heldout.scoring.tails import tail_bias
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted

# Importance sampling from one fitted proposal seldom works in more dimensions.
_MOST_DIMENSIONS = 20
# The proposal has parts of this weight at the posteriors without each of the worst units.
_MOST_SHIFTS, _SIDE_SHARE = 4, 0.05
# A unit with a larger p_loo has heavy-tailed weights, whatever k was estimated. On sleepstudy with
# slopes, draws that missed one row's tail gave it a k of 0.39, and the total was 0.5 too high.
_INFLUENTIAL_P = 1.0
# The fewest and the most new points, and the share of them that must be effective.
_NEW_POINTS, _LEAST_EFFECTIVE_SHARE = (1000, 2000), 0.15
# There are more than the fewest only while they take less work than this, about half a second.
_QUICK_WORK = 5e7
# The proposal is this much wider than the draws, and one part of it much wider.
_WIDENING, _WIDE_PART = 1.1, 2.5
# Beyond this many SDs there is no mass to speak of, and differences lose their accuracy.
_FARTHEST = 10
# A further proposal is fitted to new points only where every unit has so many effective ones.
_LOCATING_ESS = 10
# A unit that failed at the sampler's draws needs this many to pass at the first new points. On the
# salamanders with `mined * spp`, two runs in eight passed a row with 50 to 70, and 1.2 too high.
_CONFIRMING_ESS = 100
# A further one covers this many of the worst units, and keeps this share for the whole posterior.
_MOST_COVERED, _WHOLE_SHARE = 30, 0.3
# For a gp() of 52 sites whose buffers hold a fifth of them, two were too few in one run of six.
_MOST_FURTHER = 3
# A pass at the draws with more work than this, about 5 s, is skipped if it would be too rough.
_COSTLY_PASS = 1e9
# Weights count as even if the largest is under this many times the mean.
_EVEN_AT_DRAWS, _EVEN_AT_NEW_POINTS = 1.1, 8


def integrate_local_effects(estimate: PsisEstimate, staying: Collection[int] = ()) -> PsisEstimate:
    """Return the estimate with the model's local effects integrated out, if that is called for.

    It is when smoothing is in doubt or misses a tail; when the sampler is in doubt, as it often is
    over a hierarchy; when modes are known only without the effects; when a unit with an effect of
    its own barely passes; and when an effect may have a second peak. If it cannot be done, a
    finding says why. The coordinates in `staying` are not taken for effects.
    """
    data = estimate.summary.data
    if (model := data.model) is None or not data.options.repair:
        return estimate
    failed, findings = in_doubt(estimate), draw_findings(estimate.summary)
    doubted, of_sampler = failed or near_threshold(estimate), sampler_doubts(estimate.summary)
    lone = not failed and has_lone_effect(estimate, data.omissions)
    is_needed = bool(failed or of_sampler or lone or model.marginal_modes or tail_bias(estimate))
    if not (is_needed or doubted or model.hidden_peaks):
        return estimate
    for_all = of_sampler or lone or model.marginal_modes or model.hidden_peaks
    integration, refusal = plan_integration(data, [] if for_all else doubted, staying)
    if integration is None:
        return replace(estimate, findings=(refusal,)) if doubted or not of_sampler else estimate
    # A k that barely passes, with a bias too small to matter, is feared only as the sign of a
    # second peak. A built-in fit's other parameters have been searched for those already.
    if not is_needed and model.evaluation.built_in and integration.integrator.single_peaked:
        return estimate
    try:
        smoothed = _at_new_points(integration, None) if _is_pass_wasted(integration) else None
        if smoothed is None:
            first = _smoothed(integration.at_draws(integration.widest_stride))
            if any(first.doubts) or of_sampler:
                integration, first = _more_jointly(integration, first, staying)
            smoothed = _precise_enough(integration, first, trust_draws=not of_sampler)
    except INTEGRATION_FAILURES as error:
        return replace(estimate, findings=(failure(error),))

    n_high = len(estimate.doubted("high_k"))
    before = f"Before that, {counted(n_high, data.noun)} had a high k." if n_high else ""
    integrated = integration.finding(smoothed.summary.data, before)
    if of_sampler and smoothed.summary.data.new_points is not None:
        findings = (_superseded(of_sampler), *(f for f in findings if f not in of_sampler))
    plain = estimate.summary if data.removed is None else None
    return replace(
        smoothed,
        summary=replace(smoothed.summary, given_effects=plain),
        findings=(integrated, *integration.standing(findings)),
        integrator=integration.integrator,
    )


def _is_pass_wasted(integration: Integration) -> bool:
    """Tell whether a pass at the sampler's draws would be costly, and still too rough.

    Each parameter that the data determine adds about 2 / ESS to the squared error of the total.
    """
    draws = integration.marginal(integration.widest_stride).points
    if draws[..., 0].size * integration.integrator.point_work < _COSTLY_PASS:
        return False
    variance = sum(2 / effective_size(one) for one in np.moveaxis(draws, -1, 0))
    return variance > integration.aimed_error**2


def _more_jointly(
    integration: Integration, first: PsisEstimate, staying: Collection[int]
) -> tuple[Integration, PsisEstimate]:
    """If many effects remain, try to take all out together, and return what is to be used."""
    n_kept = len(integration.integrator.kept)
    if n_kept <= _MOST_DIMENSIONS:
        return integration, first
    joint, _ = plan_integration(integration.data, [], staying, jointly=True)
    if joint is not None and len(joint.integrator.kept) < n_kept:
        with suppress(*INTEGRATION_FAILURES):
            return joint, _smoothed(joint.at_draws(joint.widest_stride))
    return integration, first


def _precise_enough(
    integration: Integration, first: PsisEstimate, *, trust_draws: bool
) -> PsisEstimate:
    """Return the `first` estimate, from a few draws, or one from more points if it is too rough.

    Unless `trust_draws`, new points are used in any case if they can be.
    """
    stride = integration.widest_stride
    shortfall = first.summary.mcse(first.influence) / integration.aimed_error
    if any(first.doubts) or sampler_doubts(first.summary):
        shortfall = np.inf
    elif _suspects(first):
        shortfall = max(shortfall, 2**0.5)  # This doubles the draws.
    if shortfall <= 1 and trust_draws:
        return first
    if (renewed := _at_new_points(integration, first)) is not None:
        return renewed
    finer = max(round(stride / max(shortfall, 1) ** 2), integration.affordable_stride)
    # A second pass must gain enough draws to be worth repeating the first.
    return _smoothed(integration.at_draws(finer)) if 1.5 * finer <= stride else first


def _suspects(estimate: PsisEstimate) -> list[int]:
    """List the units that are in doubt, and then those that sway the posterior most."""
    p = estimate.summary.columns["lppd"] - estimate.summary.columns["elpd"]
    influential = np.argsort(-p)[: np.count_nonzero(p > _INFLUENTIAL_P)].tolist()
    return list(dict.fromkeys([*in_doubt(estimate), *influential]))


def _at_new_points(integration: Integration, first: PsisEstimate | None) -> PsisEstimate | None:
    """Sample the few remaining parameters by importance, or return None if that is not reliable.

    Their posterior has no funnel, and one proposal with heavy tails covers it with and without each
    unit. So the new points need neither the sampler's mixing nor a repair. The `first` estimate,
    at the sampler's draws, shows which units need covering. Without one, the new points show that.
    """
    draws = integration.marginal(integration.widest_stride).flat_points
    # One proposal cannot cover several modes, which repairs then have to follow.
    if integration.known_modes:
        return None
    if integration.integrator.tied or draws.shape[1] > min(_MOST_DIMENSIONS, len(draws) / 10):
        return None
    root = _WIDENING * covariance_root(np.atleast_2d(np.cov(draws, rowvar=False))).T
    whole = Ellipsoid(draws.mean(axis=0), root)
    shifted = []
    if first is not None and (worst := _suspects(first)[:_MOST_SHIFTS]):
        centres = _weights_without(first, np.array(worst)).T @ draws
        shifted = [whole._replace(centre=centre) for centre in centres]
    # The sampler may have missed a long tail, such as that of a small SD.
    shapes = [whole, *shifted, whole._replace(root=_WIDE_PART * root)]
    proposal = Proposal.over_modes(shapes, np.r_[1, [_SIDE_SHARE] * (len(shapes) - 1)])
    given = integration.data.options.seed
    seed = settled_seed(integration.data.loglik.seed if given is None else given)
    rng = np.random.default_rng(seed)

    def smoothed_at(proposal: Proposal, n_points: float) -> PsisEstimate | None:
        points = proposal.draw(n := int(np.clip(n_points, *_NEW_POINTS)), rng)
        points = points[np.abs(whole.standardise(points)).max(axis=1) < _FARTHEST]
        if (renewed := integration.at_points(points, proposal.log_density(points))) is None:
            return None
        assert renewed.loglik.log_correction is not None
        weights = softmax(renewed.loglik.log_correction)
        return None if 1 / (weights @ weights) < _LEAST_EFFECTIVE_SHARE * n else _smoothed(renewed)

    estimate = smoothed_at(proposal, _QUICK_WORK / integration.integrator.point_work)
    unsettled = estimate and (any(estimate.doubts) or _is_unconfirmed(estimate, first))
    # A posterior that lacks a whole buffer may lie beyond the draws. The new points show where.
    n_further = int(np.clip(integration.affordable_points / _NEW_POINTS[0], 1, _MOST_FURTHER))
    for further in range(n_further):
        if estimate is None or not unsettled or estimate.ess.min() < _LOCATING_ESS:
            break
        proposal = _covering(estimate, proposal, rng)
        estimate = smoothed_at(proposal, integration.affordable_points / 2)
        # Stopping at the first k that passes would favour points that miss a tail.
        unsettled = estimate and (
            any(estimate.doubts) or (further == 0 and bool(near_threshold(estimate)))
        )
    return None if estimate is None or any(estimate.doubts) else replace(estimate, seed=seed)


def _is_unconfirmed(estimate: PsisEstimate, first: PsisEstimate | None) -> bool:
    """Tell whether the first new points may have passed only by missing some unit's tail."""
    if first is None:
        return bool(_suspects(estimate))
    return bool((estimate.ess[first.doubts != ""] < _CONFIRMING_ESS).any())


def _weights_without(estimate: PsisEstimate, units: Indices) -> Floats:
    """Return the (point, unit) importance weights of the posterior without each of these units."""
    data = estimate.summary.data
    log_weights = -(data.removed or data.loglik.fetch)(units)
    correction = data.loglik.log_correction
    return softmax(log_weights if correction is None else log_weights + correction[:, None])


def _covering(estimate: PsisEstimate, drawn_from: Proposal, rng: np.random.Generator) -> Proposal:
    """Fit a proposal to the worst units' leave-out posteriors, from an estimate at new points.

    The root of the sum of their squared densities makes the sum of their weights' variances least.
    """
    data = estimate.summary.data
    assert data.loglik.log_correction is not None
    needs = np.linalg.norm(
        _weights_without(estimate, estimate.ess.argsort()[:_MOST_COVERED]), axis=1
    )
    shares = (1 - _WHOLE_SHARE) * needs / needs.sum()
    with np.errstate(divide="ignore"):
        log_weights = np.log(shares + _WHOLE_SHARE * softmax(data.loglik.log_correction))
    log_p = log_weights + drawn_from.log_density(data.flat_points)
    return tuned(drawn_from, WeightedSample(data.flat_points, log_p, log_weights), rng, split=True)


def _smoothed(marginal: Prepared) -> PsisEstimate:
    """Smooth, but take k as 0 where the weights are so even that their tail means nothing.

    A term that barely varies has only the tail of the integrals' errors. New points come from
    heavier tails than the posterior's, so their weights are bounded.
    """
    estimate = psis_loo(marginal)
    heaviest = estimate.summary.columns["top_share"] * marginal.loglik.n_draws
    steady = heaviest < (_EVEN_AT_DRAWS if marginal.new_points is None else _EVEN_AT_NEW_POINTS)
    k = np.where(steady, np.minimum(estimate.pareto_k, 0), estimate.pareto_k)
    return replace(estimate, pareto_k=k, first_k=k, doubts=np.where(steady, "", estimate.doubts))


def _superseded(findings: list[Finding]) -> Finding:
    """Turn the doubts about the sampler into advice, since elpd no longer uses its draws."""
    return Finding(
        "resampled",
        "elpd rests on the new draws alone, but lppd, p and any other use of the sampler's draws "
        f"are in doubt. {' '.join(finding.message for finding in findings)}",
    )
