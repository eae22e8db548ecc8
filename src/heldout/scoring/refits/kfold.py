"""K-fold cross-validation (Vehtari, Gelman and Gabry 2017, section 2.3)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Observations
from heldout.models.model import Model
from heldout.repair.budget import needed_work
from heldout.repair.omission import Omission
from heldout.repair.posteriors import variance_of
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.dependence.alarm import noting_dependence
from heldout.scoring.findings.draws import missed_mode
from heldout.scoring.findings.weights import beyond_refit_draws
from heldout.scoring.integration.plan import with_refits
from heldout.scoring.one_pass import summarise_draws
from heldout.scoring.options import OF_REPAIR, Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.refits.folds import held_out_by_fold, make_folds, places_of
from heldout.scoring.refits.held_out import FoldScores, score_with_function, score_with_model
from heldout.scoring.refits.refitting import (
    needs_relearning,
    over_folds,
    prepare_model,
    relearnt,
    run_folds,
    starting_draws,
)
from heldout.scoring.survey.folds import survey_folds
from heldout.scoring.survey.totals import Surveyed
from heldout.scoring.units import Units
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.seeds import settled_seed

_OPTIONS = ("k", "by", "stratify", "folds", "near", "survey", "log_jacobian", *OF_REPAIR)


@working("K-fold")
def kfold(
    model: Model | Callable[[Indices, Indices], Any],
    *,
    k: int = Options.k,
    n_obs: int | None = None,
    **options: Any,
) -> Score:
    """Refit the model without each fold in turn, and score that fold.

    Args:
        model: a `Fit` or `Model`; or a function from (train, test) indices to the log-likelihood
            draws of the test observations, shaped (draw, test) or (chain, draw, test).
        k: the number of folds. The number of observations gives exact LOO.
        n_obs: the number of observations, for a function, unless labels show it.

    Keyword Args:
        by: a label per observation, or a column's name. Groups are kept whole and scored jointly.
        stratify: labels, or a column's name, to spread evenly over the folds.
        folds: a fold label per observation, or a column's name, in place of random folds.
        near: times or places, as for `loo`. The folds are then compact blocks of about equal
            size, and the SE is over those.
        survey: as for `loo`. Folds hold whole primary units, spread evenly over the strata.
        repair: recompute held-out points too influential for a plain average, as `loo` does.
        seed: for the folds and the refits. The default is 0, so that models share their folds.

    It also takes `log_jacobian`, `threads`, `executor` and `progress`, as `loo` does.
    """
    checked = Options.of(options | {"k": k}, _OPTIONS, sources=[model])
    scorer = partial(kfold_score, options=checked, n_obs=n_obs)
    score = checking_default_prior(scorer(model), model, scorer)
    return warn_if_unreliable(noting_dependence(score, model, checked))


def kfold_score(source: Any, options: Options, n_obs: int | None = None) -> Score:
    """Return the score of `kfold`, without its warning or its check of default priors."""
    seed = settled_seed(options.seed or 0)
    if callable(source):
        options.refuse(("survey",), "K-fold with a refit function")
        return _with_function(source, options, n_obs, seed)
    if (survey := Surveyed.of(source, options)) is not None:
        by_units = replace(survey.data.options, folds=survey_folds(survey, seed), stratify=None)
        score = kfold_score(survey.data.model, by_units)
        way = f"The model was refitted without each of {np.max(by_units.folds) + 1:,} folds"
        assumptions = (*survey.data.assumptions, f"{way} of whole primary units.")
        return survey.totalled(replace(score, assumptions=assumptions))
    data, model = prepare_model(source, options, "K-fold")
    folds = make_folds(data, seed)
    held_out = held_out_by_fold(folds, data)
    if not any(needs_relearning(model, rows) for rows in held_out):
        results, data, integration = with_refits(
            data, held_out, partial(_score_folds, held_out=held_out, seed=seed)
        )
        model = data.model or model
    else:
        task = partial(_score_relearnt, options, len(held_out), seed)
        results, integration = over_folds(model, held_out, task, options, seed), None
    lppd = summarise_draws(data.in_sample(), "lppd").columns["lppd"].copy()
    findings = (*model.findings, integration, missed_mode(model))
    return _gathered(data, folds, results, lppd, model, findings, seed)


def _score_folds(data: Prepared, held_out: list[Indices], seed: int) -> list[FoldScores]:
    assert data.model is not None
    return over_folds(data.model, held_out, _fold_task(data, len(held_out)), data.options, seed)


def _fold_task(
    data: Prepared, n_folds: int
) -> Callable[[Omission, Floats, np.random.Generator], FoldScores]:
    """Return the function that scores one fold, with that fold's share of the repairs."""
    model, repair = data.model, data.options.repair
    assert model is not None
    most, work = math.ceil(repair / n_folds), math.inf
    if repair is True:
        # Each fold can afford one repair with new draws, however many folds there are.
        most, work = model.n_obs, max(needed_work(model) / n_folds, 2 * model.sampling_work)
    return partial(score_with_model, groups=data.groups, most_repairs=most, work=work)


def _score_relearnt(
    options: Options,
    n_folds: int,
    seed: int,
    omission: Omission,
    full: Floats,
    rng: np.random.Generator,
) -> FoldScores:
    """Score a fold that may need a model of its own, whose effects must be found anew."""
    omission, full = relearnt(omission, full)
    alone = replace(options, threads=1, executor=None, progress=False)

    def score(data: Prepared) -> FoldScores:
        model = data.model or omission.model
        draws = full if model is omission.model else starting_draws(model, seed)
        return _fold_task(data, n_folds)(Omission(model, omission.indices), draws, rng)

    scores, _, integration = with_refits(prepare(omission.model, alone), [omission.indices], score)
    if scores.influence is not None:
        scores.variance += variance_of(scores.influence, len(full))
        scores.influence = None
    scores.findings += [one for one in omission.model.findings if one.casts_doubt]
    scores.findings += [integration] if integration else []
    return scores


def _with_function(function: Any, options: Options, n_obs: int | None, seed: int) -> Score:
    """Score the folds by a user's function from (train, test) indices to log-likelihood draws."""
    given = [len(one) for one in (options.by, options.stratify, options.folds) if np.ndim(one) == 1]
    n_obs = given[0] if n_obs is None and given else n_obs
    if not isinstance(n_obs, Integral) or n_obs < 2:
        raise InputError(
            "With a refit function, pass n_obs: the number of observations, 2 or more."
        )
    units = Units.of(Observations(Layout.of_shape(n_obs)), options)
    folds = make_folds(units, seed)
    jobs = [
        partial(score_with_function, function, test, n_obs, units.groups)
        for test in held_out_by_fold(folds, units)
    ]
    results = run_folds(jobs, options, thread_safe=False)
    return _gathered(units, folds, results, np.full(units.n_units, np.nan), None, (), seed)


def _gathered(
    units: Units,
    folds: Indices,
    results: list[FoldScores],
    lppd: Floats,
    model: Model | None,
    findings: Iterable[Finding | None],
    seed: int,
) -> Score:
    """Put the folds' results into one `Score`, with the units back in the data's order."""
    in_data_order = np.argsort(np.argsort(folds, kind="stable"))

    def column(name: str) -> Any:
        return np.concatenate([getattr(result, name) for result in results])[in_data_order]

    elpd, reliable = column("elpd") + units.log_jacobian(), column("reliable")
    pointwise = Pointwise.of(
        units.layout,
        column("method").astype(object),
        reliable=reliable,
        elpd=elpd,
        lppd=lppd,
        p=lppd - elpd,
        mcse=column("mcse"),
        fold=folds,
    )
    variance = sum(result.variance for result in results)
    shared = [result.influence for result in results if result.influence is not None]
    if model is not None and shared:
        variance += variance_of(np.sum(shared, axis=0), len(model.points))

    by_code: dict[str, Finding] = {}
    for fold, result in enumerate(results):
        for one in result.findings:
            by_code.setdefault(one.code, replace(one, message=f"Fold {fold}: {one.message}"))
    dealt = "random" if units.options.stratify is None else "stratified"
    kind = f"{dealt if units.options.folds is None else 'given'} folds"
    if (separation := units.separation) is not None:
        kind = f"compact blocks{separation.along}, and the SE is over those"
        separation = replace(separation, places=places_of(units))
    return assemble(
        units,
        pointwise,
        (
            *findings,
            *by_code.values(),
            beyond_refit_draws(units, np.flatnonzero(~reliable), has_model=model is not None),
        ),
        criterion="kfold",
        mcse=math.sqrt(variance),
        n_draws=min(result.n_draws for result in results),
        n_chains=None,
        seed=seed,
        assumptions=(f"The model was refitted without each of {len(results):,} {kind}.",),
        separation=separation,
    )
