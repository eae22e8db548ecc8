"""WAIC, and the log pointwise predictive density that it penalises."""

import math
from typing import Any

import numpy as np

from heldout.models.model import model_of
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.findings.weights import about_units
from heldout.scoring.integration.plan import (
    INTEGRATION_FAILURES,
    failure,
    for_whole_groups,
    plan_integration,
)
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.survey.totals import Surveyed
from heldout.support.errors import InputError
from heldout.support.progress import working

# Above this p_waic of one observation, WAIC is unreliable (Vehtari, Gelman and Gabry 2017).
_HIGHEST_PENALTY = 0.4
_DOMINATED = (
    "For {units}, one draw or none supplies nearly all of the predictive density, which is then "
    "probably far too low. They lie in the model's tails; check them, and take more draws."
)


@working("WAIC")
def waic(source: Any, **options: Any) -> Score:
    """Compute the widely applicable information criterion (Watanabe 2010), with `loo`'s options.

    `elpd` is lppd less the summed variances of the log-likelihood; `ic` is the usual WAIC.
    """
    checked = Options.of(options, sources=[source])

    def scorer(source: Any) -> Score:
        return integrated_waic(summarise_draws(prepare(source, checked), "waic"))

    return warn_if_unreliable(checking_default_prior(scorer(source), source, scorer))


@working("Log predictive density")
def lppd(source: Any, *, data: Any = None, held_out: bool = False, **options: Any) -> Score:
    """Compute the log pointwise predictive density, with the options of `loo`.

    On the data that a model was fitted to, it always favours the more flexible model, and
    `compare` refuses it. On a separate test set it is an honest score.

    Args:
        source: as for `loo`. The log-likelihood may hold -inf.
        data: a test table, when `source` is a `Fit`.
        held_out: say that the log-likelihood is that of a test set.
    """
    if data is None:
        return warn_if_unreliable(_lppd_score(source, options, held_out))

    def scorer(source: Any) -> Score:
        if (model := model_of(source)) is None or model.new_data is None:
            raise InputError(
                "data= needs a model from heldout.fit. For other models, compute the "
                "log-likelihood of the test set and pass that with held_out=True."
            )
        return _lppd_score(model.new_data.log_lik_of(data), options, held_out=True)

    return warn_if_unreliable(checking_default_prior(scorer(source), source, scorer))


def _lppd_score(source: Any, options: dict[str, Any], held_out: bool) -> Score:
    """Compute eq. 3 of Vehtari, Gelman and Gabry (2017)."""
    checked = Options.of(options, sources=[source])
    if (survey := Surveyed.of(source, checked, zero_ok=True)) is not None:
        return survey.totalled(_of_prepared(survey.data, held_out))
    return _of_prepared(prepare(source, checked, zero_ok=True), held_out)


def _of_prepared(prepared: Prepared, held_out: bool) -> Score:
    prepared, findings = for_whole_groups(prepared)
    data = prepared.in_sample()
    summary = summarise_draws(data, "lppd")
    density = summary.columns["lppd"].copy()
    # The error is about 1 over the effective number of draws, so above 0.5 one draw dominates.
    dominated = ((summary.columns["error"] > 0.5) | (density == -np.inf)) & data.seen
    pointwise = Pointwise.of(
        data.layout,
        "lppd",
        reliable=~dominated,
        counts=data.counts,
        elpd=density,
        lppd=density,
        p=np.zeros(len(density)),
        mcse=summary.pointwise_mcse(),
    )
    where = (
        "The observations are a test set that the model was not fitted to."
        if held_out
        else "On the data that the model was fitted to, lppd is too high and cannot rank models."
    )
    finding = about_units("dominant_draw", data, np.flatnonzero(dominated), _DOMINATED)
    return assemble(
        data,
        pointwise,
        (*findings, *draw_findings(summary), finding),
        criterion="lppd",
        variant="held-out" if held_out else None,
        mcse=summary.mcse(summary.influence),
        assumptions=(where,),
    )


def integrated_waic(summary: DrawSummary) -> Score:
    """Compute WAIC, with the model's local effects integrated out if a penalty is too high."""
    data, penalty = summary.data, summary.columns["variance"]
    doubted = np.argsort(-penalty)[: np.count_nonzero(penalty > _HIGHEST_PENALTY)].tolist()
    if not (doubted and data.options.repair):
        return waic_score(summary)
    integration, refusal = plan_integration(data, doubted)
    if integration is None:
        return waic_score(summary, refusal)
    try:
        marginal = summarise_draws(integration.at_draws(integration.affordable_stride), "waic")
    except INTEGRATION_FAILURES as error:
        return waic_score(summary, failure(error))
    return waic_score(marginal, integration.finding(marginal.data), *draw_findings(summary))


def waic_score(summary: DrawSummary, *findings: Finding | None) -> Score:
    """Compute eqs. 11 and 12 of Vehtari, Gelman and Gabry (2017).

    The summary may be one made for LOO, but then the Monte Carlo errors are NaN.
    """
    data = summary.data
    density, penalty = summary.columns["lppd"].copy(), summary.columns["variance"].copy()
    doubtful = (penalty > _HIGHEST_PENALTY) & data.seen
    usual = summary.in_sample.columns["lppd"].copy()
    own = summary.estimator.criterion == "waic"
    pointwise = Pointwise.of(
        data.layout,
        "waic",
        reliable=~doubtful,
        counts=data.counts,
        elpd=density - penalty,
        lppd=usual,
        p=penalty + (usual - density),
        mcse=summary.pointwise_mcse() if own else np.full(len(penalty), np.nan),
    )
    units = np.flatnonzero(doubtful)
    message = (
        f"The penalty p_waic is above {_HIGHEST_PENALTY} for {{units}}, at worst "
        f"{penalty[units].max(initial=0):.3g}. They sway the posterior too much for WAIC to hold. "
        "Use LOO, which copes with more."
    )
    finding = about_units(
        "high_p_waic", data, units[np.argsort(-penalty[units], kind="stable")], message
    )
    return assemble(
        data,
        pointwise,
        (*findings, *draw_findings(summary), finding),
        criterion="waic",
        mcse=summary.mcse(summary.influence) if own else math.nan,
    )
