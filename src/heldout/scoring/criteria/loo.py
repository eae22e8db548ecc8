"""Leave-one-out cross-validation by Pareto smoothed importance sampling."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from heldout.core.totals import total
from heldout.models.failures import EXPECTED_FAILURES, reporting_failures
from heldout.repair.omission import true_draws
from heldout.repair.policy import repair
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.results.separation import AtRadius
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.dependence.alarm import noting_dependence
from heldout.scoring.dependence.places import radii_of
from heldout.scoring.findings.draws import (
    draw_findings,
    missed_mode,
    poor_approximation,
    sampler_doubts,
)
from heldout.scoring.findings.weights import loo_findings
from heldout.scoring.integration.leave_out import integrate_local_effects
from heldout.scoring.options import COMMON, Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.smoothing import PsisEstimate, psis_loo
from heldout.scoring.survey.clusters import leaving_units_out
from heldout.scoring.survey.totals import Surveyed
from heldout.scoring.tails import doubt_missed_tails
from heldout.support.progress import waiting, working
from heldout.support.seeds import settled_seed


@working("LOO")
def loo(source: Any, **options: Any) -> Score:
    """Estimate how well a model predicts new data, by PSIS-LOO (Vehtari et al. 2017, 2024).

    Args:
        source: pointwise log-likelihood draws shaped (draw, obs) or (chain, draw, *obs), or a
            file, sampler result, `LogLik`, `Fit` or `Model` that has them.

    Keyword Args:
        var: the variable to read; a list of names joins them as separate observations.
        r_eff: the relative efficiency of the draws, one number or one per observation. By
            default it is estimated from the chains, and is 1 for a 2-D matrix.
        by: a label per observation, a column of a fit's table or the name of a dimension.
            Whole groups are then left out.
        near: the times or places of the observations: names of a fit's columns, or an array with
            a row for each. It needs `radius`.
        radius: each observation is predicted without all those within this distance, in the units
            of `near`, or in days for dates. Of a list of radii the largest is scored, and
            `heldout.plot.radius` shows them all.
        survey: a `Survey`, by default that of a fit. Totals are then weighted, SEs follow the
            strata and primary units, and each row is predicted without its whole primary unit.
        counts: how many times each row was seen. One unit of a row is left out, not the row.
        log_jacobian: added to each observation, for a model of a transformed response.
        log_p: for draws from an approximation, the log posterior at each, up to a constant.
        log_q: the approximation's log density at each.
        drop_nan: leave out observations that are NaN in every draw.
        correct: reweight draws from an approximation by log p - log q, where the source has them.
        conditional: score a multilevel fit given its group effects, not integrated over them.
        repair: recompute from the model, if there is one, the observations for which smoothing
            fails. A number sets how many at most.
        engine: "numpy", "numba", or "auto", which loads Numba only for large inputs.
        threads: how many to use; by default one per core, up to 16.
        executor: runs blocks and refits, for example a Dask client.
        progress: whether to show it. By default long work does, in a terminal or a notebook.
        seed: for the repair.

    >>> import numpy as np, heldout as ho
    >>> rng = np.random.default_rng(1)
    >>> y = rng.normal(size=50)
    >>> mean = y.mean() + rng.normal(size=(4, 1000, 1)) / np.sqrt(50)
    >>> score = ho.loo(-0.5 * (y - mean) ** 2 - 0.5 * np.log(2 * np.pi))
    >>> round(score.elpd), round(score.p), score.reliable
    (-66, 1, True)
    """
    checked = Options.of(options, (*COMMON, "near", "radius"), sources=[source])
    scorer = partial(loo_score, options=checked)
    score = scorer(source)
    with waiting("Checking the score", checked.progress):
        score = noting_dependence(checking_default_prior(score, source, scorer), source, checked)
    return warn_if_unreliable(score)


def loo_score(source: Any, options: Options) -> Score:
    """Compute `loo` from checked options, without its warning or its check of default priors."""
    if (survey := Surveyed.of(source, options)) is not None:
        return _of_survey(survey)
    if options.near is not None and not isinstance(options.radius, float):
        return _over_radii(source, options)
    data = prepare(source, options)
    estimate = psis_loo(data)
    estimate = integrate_local_effects(estimate)
    estimate = repair_from_model(estimate)
    return to_score(estimate)


def _of_survey(survey: Surveyed) -> Score:
    if (design := survey.design).is_clustered:
        score = leaving_units_out(survey.data, design.units, design.row_weights)
        return survey.totalled(score, score.mcse)
    estimate = repair_from_model(integrate_local_effects(psis_loo(survey.data)))
    return survey.totalled(to_score(estimate), survey.mcse_of(estimate))


def _over_radii(source: Any, options: Options) -> Score:
    """Return the buffered score at the largest radius, with the totals at any others."""
    # The largest comes first, as it is the one that may be refused.
    radii = radii_of(options.radius)[::-1]
    scores = [loo_score(source, replace(options, radius=radius)) for radius in radii]
    if len(scores) == 1:
        return scores[0]
    totals = [
        AtRadius(r, one.elpd, one.se, one.reliable) for r, one in zip(radii, scores, strict=True)
    ]
    assert scores[0].separation is not None
    return replace(
        scores[0], separation=replace(scores[0].separation, by_radius=tuple(totals[::-1]))
    )


def repair_from_model(
    estimate: PsisEstimate, *, keep_draws: bool = False, staying: Collection[int] = ()
) -> PsisEstimate:
    """Recompute what smoothing got wrong, if there is a model and the options allow it.

    With `keep_draws`, each repair keeps its draws. The coordinates `staying` are never integrated.
    """
    data = estimate.summary.data
    if data.model is None or not data.options.repair:
        return estimate
    if data.loglik.log_correction is not None and (
        any(estimate.doubts) or poor_approximation(data)
    ):
        estimate = _from_true_draws(estimate, staying)
        data = estimate.summary.data
        if data.model is None:  # Integration has left nothing to repair.
            return estimate
    in_vain = bool(sampler_doubts(estimate.summary))
    estimate = repair(
        estimate, data.omissions, data.options, keep_draws=keep_draws, in_vain=in_vain
    )
    estimate = doubt_missed_tails(estimate)
    return replace(estimate, findings=(*estimate.findings, missed_mode(data.model)))


def to_score(estimate: PsisEstimate, *, subsample: bool = False) -> Score:
    """Turn a finished estimate into a `Score`, with the findings about it.

    If the units are only a `subsample`, their p is not the model's, and no finding quotes it.
    """
    summary, data = estimate.summary, estimate.summary.data
    elpd, lppd = estimate.elpd + data.log_jacobian(), summary.in_sample.columns["lppd"].copy()
    pointwise = Pointwise.of(
        data.layout,
        estimate.method,
        reliable=estimate.doubts == "",
        counts=data.counts,
        elpd=elpd,
        p=lppd - elpd,
        lppd=lppd,
        pareto_k=estimate.first_k,
        mcse=estimate.mcse,
        ess=estimate.ess,
        r_eff=summary.columns["r_eff"].copy(),
    )
    p_loo = None if subsample else total(pointwise.p, data.counts)
    return assemble(
        data,
        pointwise,
        (
            *estimate.findings,
            *draw_findings(summary),
            *loo_findings(data, estimate, estimate.first_k, p_loo),
        ),
        criterion="loo",
        mcse=estimate.total_mcse,
        seed=estimate.seed,
        assumptions=(_efficiency_assumption(data),),
    )


def _from_true_draws(estimate: PsisEstimate, staying: Collection[int]) -> PsisEstimate:
    """Compute LOO anew from posterior draws, after those of an approximation have failed."""
    data = estimate.summary.data
    assert data.model is not None
    seed = settled_seed(data.model.seed if data.options.seed is None else data.options.seed)
    try:
        model = data.model.with_draws(
            true_draws(reporting_failures(data.model), np.random.default_rng(seed))
        )
    except EXPECTED_FAILURES as error:
        message = f"No posterior draws could be made: {error}."
        return replace(estimate, findings=(Finding("repair_failed", message),), seed=seed)
    message = (
        "The approximation's draws could not be corrected reliably, so LOO was computed from new "
        "draws of the posterior itself. The Pareto k shown are those of the approximation."
    )
    renewed = psis_loo(prepare(model, replace(data.options, seed=seed)).only(data.kept))
    renewed = integrate_local_effects(renewed, staying)
    findings = (Finding("resampled", message), *renewed.findings)
    return replace(renewed, first_k=estimate.first_k, findings=findings, seed=seed)


def _efficiency_assumption(data: Prepared) -> str:
    if data.options.r_eff is not None:
        return "r_eff was given, not estimated."
    if data.new_points is not None:
        return "The importance draws are independent (r_eff = 1)."
    if data.loglik.has_chains:
        return "r_eff was estimated from the chains."
    return "The draws were taken as independent (r_eff = 1), as the source has no chains."
