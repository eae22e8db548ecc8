"""Checking that a score does not rest on a prior that the user never chose."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.types import Indices
from heldout.models.model import Model, model_of
from heldout.results.finding import Finding
from heldout.results.score import Score
from heldout.scoring.one_pass import summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.scoring.smoothing import psis_loo
from heldout.support.errors import InputError

# Half the difference in elpd that a verdict needs.
_TOLERATED = 2.0
# Along a direction in which the prior has the share k of the posterior's precision, and costs the
# fit d in elpd, the log prior has the posterior variance 2 d (1 - k) + k² / 2. For d = 2 that is at
# least 1/2, of which a fourfold widening takes (15/16)², and 1,000 draws may show somewhat less.
_FELT_VARIANCE, _SCREENED_DRAWS = 0.3, 1000
# Independent priors on a year and its square, over 36 years, show their cost only at the second.
_MOST_WIDENINGS = 3
# Reweighted draws cannot follow a wider prior all the way, so they show only a part of its effect.
_SHOWN_SHARE = 0.25


def checking_default_prior(score: Score, source: Any, rescore: Callable[[Model], Score]) -> Score:
    """Add a finding if the score moves by more than 2 when the model's default priors are widened.

    `rescore` scores another model as `source` was scored. That takes a new fit, so it is done only
    if the prior visibly shapes the draws where the likelihood is not flat, or if leaving out a unit
    leaves some coefficient with no data.
    """
    if (model := model_of(source)) is None or (prior := model.default_prior) is None:
        return score
    # A test set is scored given all the fitted rows.
    sets = None if score.criterion == "lppd" else _left_out_together(score, model.n_obs)
    if (plain := prior.unshrunk()) and (gain := rescore(plain).elpd - score.elpd) > _TOLERATED:
        message = (
            f"The shrinkage prior holds this model back: without it, elpd is {gain:.1f} higher. "
            "That happens where columns are nearly collinear and their difference matters, as for "
            "a year and its square. Write such a term in the formula, or leave shrinkage out."
        )
        return replace(score, findings=(*score.findings, Finding("prior_too_tight", message)))
    is_all_there_is = sets is not None and prior.informs_alone(sets)
    if not is_all_there_is and (not _feels_prior(model) or _is_felt_only_where_flat(model)):
        return score
    try:
        finding = _under_wider_priors(score, model, rescore)
    except InputError as error:
        message = "The default priors may move this elpd, and wider ones could not be tried."
        finding = Finding("prior_matters", f"{message} {error}")
    return score if finding is None else replace(score, findings=(*score.findings, finding))


def _feels_prior(model: Model) -> bool:
    """Say whether the default prior varies enough over the draws that it could move the elpd."""
    assert model.default_prior is not None
    points = model.flat_points[:: max(len(model.flat_points) // _SCREENED_DRAWS, 1)]
    return bool(model.default_prior.log_widening(points).var() > _FELT_VARIANCE)


def _is_felt_only_where_flat(model: Model) -> bool:
    """Say whether a wider prior can neither lose nor gain much, without a new fit.

    A loss shows when the draws are reweighted to the wider prior. A gain may lie far beyond them,
    but not above the maximum of the likelihood.
    """
    assert model.default_prior is not None
    loglik, ratios = model.to_loglik(), model.default_prior.log_widening(model.flat_points)
    if loglik.log_correction is not None:
        ratios = ratios + loglik.log_correction
    own, wider = (
        psis_loo(prepare(one, Options(progress=False))).elpd.sum()
        for one in (loglik, replace(loglik, log_correction=ratios))
    )
    return bool(own - wider < _SHOWN_SHARE * _TOLERATED) and _fits_as_well_as_any(model)


def _left_out_together(score: Score, n_obs: int) -> Indices:
    """Give each observation a number, the same for those that the score leaves out together."""
    pointwise = score.pointwise
    if score.criterion == "lfo":
        start = n_obs - score.n_obs - score.horizon + 1
        # The past is never left out, so its rows are not one set.
        return np.minimum(np.arange(n_obs), start)
    units = np.arange(n_obs) if pointwise.membership is None else pointwise.membership.groups
    if pointwise.survey is not None and pointwise.fold is None:
        return pointwise.survey.units
    return units if pointwise.fold is None else pointwise.fold[units]


def _under_wider_priors(
    score: Score, model: Model, rescore: Callable[[Model], Score]
) -> Finding | None:
    """Refit with ever wider priors, and return a finding if the elpd moves by more than 2.

    Stop once the elpd falls, the prior no longer shapes the draws, or there is nothing to gain.
    """
    fitted, factor = model, 1.0
    for _ in range(_MOST_WIDENINGS):
        assert model.default_prior is not None
        factor, model = factor * model.default_prior.widening, model.default_prior.widened()
        wider = rescore(model)
        gain, noise = wider.elpd - score.elpd, math.hypot(*np.nan_to_num([score.mcse, wider.mcse]))
        if abs(gain) > max(_TOLERATED, 3 * noise):
            return _finding(gain, factor)
        if gain < -3 * noise or not _feels_prior(model) or _fits_as_well_as_any(fitted):
            break
    return None


def _fits_as_well_as_any(model: Model) -> bool:
    """Say whether the in-sample lppd is within 2 of the maximum of the likelihood.

    The prior is then felt only where the likelihood is flat, as for a zero inflation that may be
    absent. No width can gain much there, and each is far slower to sample than the last.
    """
    if model.maximum is None or (best := model.maximum()).terms is None:
        return False
    if not best.pointwise:
        return bool(best.marginal_lppd and best.terms.sum() - best.marginal_lppd() < _TOLERATED)
    lppd = summarise_draws(prepare(model, Options(progress=False)), "lppd").columns["lppd"]
    return bool(best.terms.sum() - lppd.sum() < _TOLERATED)


def _finding(gain: float, factor: float) -> Finding:
    tried = f"with default priors {factor:g} times as wide, elpd is {abs(gain):.1f}"
    if gain > 0:
        return Finding(
            "prior_too_tight",
            f"The default priors hold this model back: {tried} higher. Its effects are larger "
            f"than they allow for. Fit it again with a prior_scale= (or --prior-scale) that is "
            f"{factor:g} times as large; its default is 1.",
        )
    return Finding(
        "prior_matters",
        f"This score depends on the default priors: {tried} lower. The data say little of some "
        "coefficient, as under separation, or when all rows of a level are left out together. "
        "Give priors that you believe, or pool such levels with a group term like (1|level).",
    )
