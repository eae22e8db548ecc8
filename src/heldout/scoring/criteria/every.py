"""A score by any criterion that can rank models, with the others that the same pass gives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from heldout.results.score import Score
from heldout.scoring.criteria.dic import dic_score, integrated_dic
from heldout.scoring.criteria.loo import loo_score, repair_from_model, to_score
from heldout.scoring.criteria.maximum import (
    MAXIMUM_CRITERIA,
    has_maximum,
    maximum_score,
    obstacle_to,
)
from heldout.scoring.criteria.subsampling import subsampled_score
from heldout.scoring.criteria.waic import integrated_waic, waic_score
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.dependence.alarm import noting_dependence
from heldout.scoring.integration.leave_out import integrate_local_effects
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.refits.kfold import kfold_score
from heldout.scoring.refits.lfo import lfo_score
from heldout.scoring.smoothing import Estimates, psis_loo
from heldout.scoring.survey.totals import has_survey
from heldout.support.errors import InputError, check_choice

FROM_ONE_FIT = ("loo", "waic", "dic", "aic", "aicc", "bic")
CRITERIA = (*FROM_ONE_FIT, "kfold", "lfo")


class Scores(NamedTuple):
    """A source's score by the criterion that was asked for, and by any that come cheaply."""

    main: Score
    others: Callable[[], list[Score]] | None = None
    """Returns the other criteria. AIC's maximum is sought only when it is called."""
    estimates: Estimates | None = None
    """What a LOO score was made from. It holds the source's draws, so it is not kept for long."""


def scores_by(criterion: str, source: Any, options: Options, *, or_dic: bool = False) -> Scores:
    """Score a source by the named criterion, without a warning.

    A source that has only a total log-likelihood is refused, unless `or_dic` lets it give its DIC
    instead.
    """
    check_choice("criterion", criterion, CRITERIA)
    options.check_criterion(criterion)
    scorer = partial(_scores_by, criterion, options=options, or_dic=or_dic)
    main, others, estimates = scorer(source)
    if criterion not in MAXIMUM_CRITERIA:
        main = checking_default_prior(main, source, lambda wider: scorer(wider).main)
    return Scores(noting_dependence(main, source, options), others, estimates)


def _scores_by(criterion: str, source: Any, options: Options, *, or_dic: bool) -> Scores:
    if criterion == "loo" and (options.near is not None or has_survey(source, options)):
        # The other criteria answer another question, and so do not stand beside this one.
        return Scores(loo_score(source, options))
    if options.subsample is not None:
        return Scores(subsampled_score(source, options, options.subsample))
    if criterion in ("kfold", "lfo"):
        return Scores((kfold_score if criterion == "kfold" else lfo_score)(source, options))

    data = prepare(source, options, total_ok=or_dic or criterion not in ("loo", "waic"))
    if criterion in MAXIMUM_CRITERIA:
        score = maximum_score(data, criterion)
        # A value that is missing can rank nothing.
        if obstacle := obstacle_to(score):
            raise InputError(obstacle)
        return Scores(score)
    if data.loglik.only_total:
        return Scores(dic_score(summarise_draws(data, "waic")))
    waic = estimates = None
    if criterion == "loo":
        plain = psis_loo(data)
        summary, estimate = plain.summary, repair_from_model(integrate_local_effects(plain))
        main, estimates = to_score(estimate), Estimates(plain, estimate)
        if estimate.integrator is not None:
            waic = waic_score(estimate.summary, *estimate.findings)
    else:
        summary = summarise_draws(data, "waic")
        main = integrated_waic(summary) if criterion == "waic" else integrated_dic(data)
    # These are made at once, so that a comparison does not keep the source's draws alive.
    others = _from_same_pass(summary, criterion, waic)
    with_maximum = partial(_with_maximum, others, data if has_maximum(data) else None)
    return Scores(main, with_maximum, estimates)


def _from_same_pass(summary: DrawSummary, criterion: str, waic: Score | None) -> list[Score]:
    """Return WAIC and DIC, but not the `criterion`. LOO's integration may have given `waic`."""
    data, usual = summary.data, summary.in_sample.data.loglik
    scores = [] if criterion == "waic" else [waic or waic_score(summary)]
    has_deviance = not usual.dependent or (usual.joint is not None and data.counts is None)
    if criterion != "dic" and has_deviance and data.removed is None:
        scores.append(dic_score(summary) if data.groups is None else integrated_dic(data))
    return scores


def _with_maximum(scores: list[Score], data: Prepared | None) -> list[Score]:
    return scores if data is None else scores + [maximum_score(data, c) for c in MAXIMUM_CRITERIA]
