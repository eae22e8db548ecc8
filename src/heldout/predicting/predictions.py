"""Out-of-sample predictions, their accuracy and their calibration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.forecasts.rare_counts import RareCounts
from heldout.core.neighbours import compact_blocks
from heldout.core.pareto import k_threshold
from heldout.core.survey import SurveyDesign
from heldout.core.totals import INDEPENDENT
from heldout.core.types import Flags, Floats
from heldout.labels.groups import Groups
from heldout.labels.layout import Layout
from heldout.models.capabilities import Censoring, NewRows, Predictive
from heldout.models.model import Model, model_of
from heldout.predicting import plans
from heldout.predicting.batches import Summaries, Summariser
from heldout.predicting.calibration import (
    common_values,
    miscalibration,
    randomised_pit,
    targets_of,
    trends_of,
)
from heldout.predicting.outcomes import observed, replicates_of, simulated
from heldout.predicting.predictors import predictors_of
from heldout.predicting.validation import risk_time, validated
from heldout.results.finding import Finding
from heldout.results.predictions import Predictions, Probabilities, interval_levels
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.dependence.alarm import OTHER_QUESTIONS, dependence_of
from heldout.scoring.dependence.places import radii_of
from heldout.scoring.one_pass import wants_kernel
from heldout.scoring.options import OF_REPAIR, Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.smoothing import Estimates
from heldout.scoring.survey.folds import survey_folds
from heldout.scoring.survey.totals import Surveyed
from heldout.support.errors import InputError, warn_quoting
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted

_LEVELS = [0.5, *(level for p in (0.5, 0.8, 0.9, 0.95) for level in interval_levels(p))]
_OPTIONS = ("by", "stratify", "folds", "var", "r_eff", "log_p", "log_q", "drop_nan", "engine")
_CONDITIONAL = (
    "Each log-likelihood term is conditional on the other observations. These predictions are "
    "right only if y_rep was drawn on the same terms; ordinary posterior predictive draws have "
    "seen their own observation, and look too accurate."
)


@working("Predicting")
def predictions(
    source: Any,
    new_data: Any = None,
    horizon: float | None = None,
    *,
    y: ArrayLike | None = None,
    y_rep: Any = None,
    k: int | None = None,
    quantiles: ArrayLike = (),
    predictors: Any = None,
    **options: Any,
) -> Predictions:
    """Predict each observation without it, and measure accuracy and calibration.

    Args:
        source: a `Fit` or an adapted model, which needs nothing else; an ArviZ object or file with
            observed and posterior predictive groups; or any source of `loo`, with `y` and `y_rep`.
        new_data: a test table with the response, to predict in place of the fitted rows.
        horizon: for a time to an event, the time by which the predicted risks are checked.
        y: the observed data.
        y_rep: posterior predictive draws, from the log-likelihood's own draws and in its shape.
        k: for a model, predict from this many refits and not by importance sampling.
        quantiles: levels to keep beside the usual ones. Any other costs a second pass.
        predictors: more variables to check calibration along, beside those of a formula: names in
            the model's data, or a DataFrame or dict with a value for each observation.

    Under a `survey`, by default that of a fit, each observation is predicted without its primary
    unit, and the metrics and checks follow the design. `new_data` needs a `survey` of its own.

    With `by`, as for `loo`, each observation is predicted without its whole group; with
    `new_data`, `by` only makes the SEs over groups. It also takes
    `stratify` and `folds`, as `kfold` does; `near`, with `radius` for a buffer or `k` for blocks;
    and `var`, `r_eff`, `log_p`, `log_q`, `drop_nan`,
    `repair`, `engine`, `threads`, `executor`, `progress` and `seed`, as `loo` does. The seed serves
    the simulation and the PIT of counts too.

    >>> import heldout as ho
    >>> counts = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "y": [1, 2, 2, 4, 6, 9, 14, 20]}
    >>> predicted = predictions(ho.fit("y ~ x", counts, family="poisson", seed=1))
    >>> predicted.mean.shape, predicted.metrics["r2"].value > 0.9, predicted.calibrated
    ((8,), True, True)
    """
    return predict(source, options, new_data, horizon, y, y_rep, k, quantiles, predictors)


def predict(
    source: Any,
    options: dict[str, Any],
    new_data: Any = None,
    horizon: float | None = None,
    y: ArrayLike | None = None,
    y_rep: Any = None,
    k: int | None = None,
    quantiles: ArrayLike = (),
    predictors: Any = None,
    known: Estimates | None = None,
) -> Predictions:
    """Compute `predictions`, from any `known` LOO estimates of this model with these options."""
    levels, model = _levels(quantiles), model_of(source) if y_rep is None else None
    if y_rep is not None and (own := model_of(source)) is not None and own.survey is not None:
        raise InputError(
            "A survey fit's predictive draws are rescaled, so they do not go with its "
            "log-likelihood. Leave out y_rep, and the fit will predict by itself."
        )
    checked = Options.of(
        options, (*_OPTIONS, "near", "radius", "survey", *OF_REPAIR), sources=[model]
    )
    new = None if new_data is None else _new_rows(model, new_data, checked, k)
    origin = new or model
    predictive = None if origin is None else origin.predictive
    simulates, refits = predictive is not None, k is not None or checked.folds is not None
    if refits and (not simulates or checked.drop_nan):
        raise InputError(
            "k= and folds= refit the model and predict from the new draws, which needs a "
            "model that draws its outcome, and no y_rep or drop_nan. Leave them out to use PSIS."
        )
    if checked.near is not None and not refits:
        checked = replace(checked, radius=radii_of(checked.radius)[-1])
    if checked.stratify is not None and not refits:
        raise InputError("stratify= spreads labels over folds. Pass k= too.")
    # Stored predictive draws cannot follow a repair, and a model leaves no observation empty.
    checked = replace(checked, drop_nan=False) if simulates else replace(checked, repair=False)
    checked = checked if k is None else replace(checked, k=k)
    scored, is_new = source if new is None else new.loglik, new is not None
    if (survey := Surveyed.of(scored, checked, zero_ok=is_new)) is None:
        data = prepare(scored, checked, zero_ok=is_new)
    else:
        data = _of_survey(survey, is_new=is_new, refits=refits)
        checked = data.options
    if data.buffers is not None and data.loglik.dependent:
        raise InputError(
            "This model predicts each observation given all the others, so it cannot predict one "
            "without its neighbours. heldout.loo takes near= for it; here, leave near= out."
        )
    seed = settled_seed(data.loglik.seed if checked.seed is None else checked.seed)
    rows = (
        data if data.groups is None else prepare(data.source, replace(checked, by=None, r_eff=None))
    )
    outcomes = observed(y, rows, own_draws=y_rep is None)
    variables = predictors_of(new or model_of(source), predictors, rows, outcomes)
    censoring = None if predictive is None else predictive.censoring
    has_risks = predictive is not None and origin is not None and origin.event_risk is not None
    time = risk_time(horizon, outcomes, censoring, has_risks)

    no_mean = None
    if origin is None or predictive is None:
        plan = plans.by_importance(data, replicates_of(source, y_rep, rows), seed)
    else:
        no_mean = _why_no_mean(predictive, data.flat_points if new is None else new.points)
        simulate = partial(simulated, has_mean=no_mean is None, time=time)
        if new is not None:
            plan = plans.for_new_rows(data, new, simulate)
        elif refits:
            plan = plans.by_refits(data, simulate, seed)
        else:
            seeded = replace(data, options=replace(checked, seed=seed))
            if data.groups is not None and data.model and data.model.apart is not None:
                origin = data.model.apart(data.groups.codes)
            plan = plans.by_importance(seeded, partial(simulate, origin), seed, known)

    rare = None if predictive is not None and predictive.bounded else RareCounts.beside(outcomes)
    values = common_values(outcomes) if censoring is None else np.empty(0)
    summariser = Summariser(
        plan.batches, outcomes, plan.reliable, seed, checked, wants_kernel(rows), rare, values
    )
    summaries = summariser.summarise(levels)
    clusters, design = _clusters(data, plan), None
    if survey is not None:
        assumptions = survey.assumptions(plan.assumptions, "Metrics", fitted=not is_new)
        plan, design = plan._replace(assumptions=assumptions), survey.design
        clusters = Groups.of_labels(design.units) if design.is_clustered else None
    result = _assembled(
        rows.layout, clusters, design, plan, summariser, summaries, levels, no_mean, censoring
    )
    if data.separation is not None:
        assert clusters is not None
        blocks = f"The SEs of the metrics are over {len(clusters):,} compact blocks."
        result = replace(result, radius=checked.radius, assumptions=(*plan.assumptions, blocks))
    elif new is None and survey is None and not checked.given(OTHER_QUESTIONS):
        result = _noting_dependence(result, summaries, rows.model)
    exact = has_risks if time is not None else bool(summaries.exact_means.all())
    result = validated(
        result, plan, summaries, censoring, is_time=time is not None, horizon=horizon, exact=exact
    )

    trials = rows.loglik.trials if rows.loglik.measure == "mass" else None
    targets = targets_of(result, summaries.forecasts.records, plan.leverage, trials)
    result = replace(result, trends=trends_of(targets, variables))
    if not result.calibrated:
        failure = miscalibration(result, targets, variables)
        result = replace(result, findings=(*result.findings, failure))
    if data.loglik.dependent and not simulates:
        caveat = Finding("conditional_terms", _CONDITIONAL)
        result = replace(result, findings=(*result.findings, caveat))
        if result.reliable:
            warn_quoting("These predictions may mislead.", [f"[{caveat.code}] {caveat.message}"])
    warn_of_doubts(result.findings, "These predictions are not reliable.")
    return result


def _new_rows(model: Model | None, new_data: Any, options: Options, k: int | None) -> NewRows:
    if model is None or model.new_rows is None:
        raise InputError(
            "new_data needs a model that can predict another table, and no y_rep. Pass a "
            "heldout.fit or a Model with new_rows=, or leave new_data out to cross-validate."
        )
    if k is not None or options.given(("folds", "stratify")):
        raise InputError(
            "new_data is predicted without refits. Leave out k=, folds= and stratify=."
        )
    options.refuse(("var", "r_eff", "log_p", "log_q", "near"), "A prediction of new_data")
    return model.new_rows(new_data)


def _of_survey(survey: Surveyed, *, is_new: bool, refits: bool) -> Prepared:
    """Return a survey's rows, with options that keep each one's primary unit from predicting it."""
    data = survey.data
    if is_new:
        return data
    if data.loglik.dependent and survey.design.is_clustered:
        raise InputError(
            "This model predicts each observation given others, so it cannot leave a primary unit "
            "out of its predictions. heldout.loo can score it under the survey."
        )
    if not refits:
        return survey.by_units()
    folds = survey_folds(survey, data.options.seed or 0)
    return replace(data, options=replace(data.options, folds=folds, stratify=None))


def _clusters(data: Prepared, plan: plans.PredictionPlan) -> Groups | None:
    """Return the groups whose predictions miss together: those of `by`, or blocks under `near`."""
    if (separation := data.separation) is None:
        return data.groups
    if isinstance(plan.pairing, np.ndarray):
        return Groups.of_labels(plan.pairing)
    n_blocks = separation.widened(INDEPENDENT, None).n_independent(data.n_units)
    return Groups.of_labels(compact_blocks(separation.places, n_blocks))


def _noting_dependence(
    result: Predictions, summaries: Summaries, model: Model | None
) -> Predictions:
    summary = summaries.forecasts.records
    middles = np.nan_to_num(summary["below"] + summary["at_most"], nan=1) / 2
    whole = model if model is not None and model.n_obs == result.n_obs else None
    _, finding = dependence_of(middles, result.y, whole)
    return result if finding is None else replace(result, findings=(*result.findings, finding))


def _levels(quantiles: ArrayLike) -> Floats:
    extra = np.ravel(quantiles)
    if extra.dtype.kind not in "iuf" or not ((extra > 0) & (extra < 1)).all():
        raise InputError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}.")
    return np.unique(np.round([*_LEVELS, *extra], 14))


def _why_no_mean(predictive: Predictive, points: Floats) -> str | None:
    try:
        predictive.expected(points[:1], np.arange(1))
    except InputError as error:
        return str(error)
    return None


def _assembled(
    layout: Layout,
    groups: Groups | None,
    survey: SurveyDesign | None,
    plan: plans.PredictionPlan,
    summariser: Summariser,
    summaries: Summaries,
    levels: Floats,
    no_mean: str | None,
    censoring: Censoring | None,
) -> Predictions:
    y, summary = summariser.y, summaries.forecasts.records
    if censoring is not None:
        summary["below"][censoring.left], summary["at_most"][censoring.right] = 0, 1
    mean, sd, distance, spread = (summary[n].copy() for n in ("mean", "sd", "distance", "spread"))
    binary = bool(summary["binary"].all() and np.isin(y, (0, 1)).all())
    if binary and summaries.exact_means.all():
        # Rounding in the weights can carry a certainty past 1.
        mean = np.minimum(mean, 1)
        distance, spread = np.abs(y - mean), 2 * mean * (1 - mean)
        sd = np.sqrt(spread / 2)
    if no_mean is not None:
        mean[:] = sd[:] = distance[:] = np.nan
    with np.errstate(all="ignore"):
        crps = spread / 2 - distance
        scrps = np.where(spread > 0, -distance / spread - np.log(spread) / 2, np.nan)

    # The k of a repaired observation describes weights that are no longer used.
    weights_k = np.where(np.isin(plan.method, ("psis", "is", "integrated")), plan.pareto_k, -np.inf)
    mean_k = np.maximum(summary["mean_k"], weights_k)
    light = (summary["mean_k"] <= k_threshold(plan.n_draws)) & np.isfinite(mean + crps)
    pit, p_value = randomised_pit(summary, groups, survey, plan.leverage, summariser.seed)
    # A density gives no probability to a value, however often rounding has made it appear.
    table = np.minimum(summaries.forecasts.probabilities.T, 1)
    has_mass = table.any(axis=1)
    probabilities = Probabilities(summariser.values[has_mass], table[has_mass])
    result = Predictions(
        y=y,
        mean=mean,
        sd=sd,
        pit=pit,
        crps=crps,
        scrps=scrps,
        pareto_k=plan.pareto_k,
        mean_k=np.where(mean_k > -np.inf, mean_k, np.nan),
        weights_reliable=plan.reliable,
        mean_reliable=plan.reliable & light,
        method=plan.method,
        layout=layout,
        clusters=None if groups is None else groups.codes,
        survey=survey,
        levels=levels,
        quantiles=summaries.quantiles(),
        pit_p_value=p_value,
        probabilities=probabilities if has_mass.any() else None,
        binary=binary,
        criterion=plan.criterion,
        n_draws=plan.n_draws,
        seed=summariser.seed,
        assumptions=plan.assumptions,
        other_quantiles=summariser.quantiles,
    )
    censored = np.zeros(len(y), dtype=bool) if censoring is None else censoring.censored
    own = _findings(result, plan.reliable & ~light, censored, no_mean)
    return replace(result, findings=(*plan.findings, *own))


def _findings(
    result: Predictions, heavy: Flags, censored: Flags, no_mean: str | None
) -> Iterator[Finding]:
    if len(rows := np.flatnonzero(censored)):
        yield Finding(
            "censored",
            f"Only a bound is known for {counted(len(rows), 'observation')}, so the coverage of "
            "intervals is not shown. The PIT allows for that.",
            tuple(rows.tolist()),
        )
    if no_mean is not None:
        yield Finding("no_mean", f"{no_mean} The means and SDs, and their metrics, are NaN.")
    elif len(rows := np.flatnonzero(heavy)):
        yield Finding(
            "high_k",
            f"A few extreme draws decide the mean of {counted(len(rows), 'observation')} "
            f"({result.layout.listing(rows)}), and so the metrics; it may not exist. The quantiles "
            "and the PIT are not affected: use those, or tighter priors.",
            tuple(rows.tolist()),
        )
    if (undefined := np.isnan(result.scrps) & np.isfinite(result.crps)).any():
        yield Finding(
            "no_spread",
            "Every predictive draw is the same for observation "
            f"{result.layout.listing(np.flatnonzero(undefined))}, so the scaled CRPS is undefined. "
            "Use the CRPS.",
        )
