"""Out-of-sample predictions, their accuracy and their calibration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.forecasts.rare_counts import RareCounts
from heldout.core.forecasts.uniformity import uniformity_by_groups, uniformity_p_value
from heldout.core.pareto import k_threshold
from heldout.core.types import Array, Flags, Floats
from heldout.labels.groups import Groups
from heldout.labels.layout import Layout
from heldout.models.capabilities import Censoring, Predictive
from heldout.models.model import model_of
from heldout.predicting import plans
from heldout.predicting.batches import Summariser
from heldout.predicting.outcomes import observed, replicates_of, simulated
from heldout.results.finding import Finding
from heldout.results.predictions import Predictions, interval_levels
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.one_pass import wants_kernel
from heldout.scoring.options import OF_REPAIR, Options
from heldout.scoring.prepare import prepare
from heldout.support.errors import InputError, warn
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted

_LEVELS = [0.5, *(level for p in (0.5, 0.8, 0.9, 0.95) for level in interval_levels(p))]
_OPTIONS = ("by", "stratify", "folds", "var", "r_eff", "log_p", "log_q", "drop_nan", "engine")
_CONDITIONAL = (
    "Each log-likelihood term is conditional on the other observations. These predictions are "
    "right only if y_rep was drawn on the same terms; ordinary posterior predictive draws have "
    "seen their own observation, and look too accurate."
)


def predictions(
    source: Any,
    *,
    y: ArrayLike | None = None,
    y_rep: Any = None,
    k: int | None = None,
    quantiles: ArrayLike = (),
    **options: Any,
) -> Predictions:
    """Predict each observation without it, and measure accuracy and calibration.

    Args:
        source: a `Fit` or an adapted model, which needs nothing else; an ArviZ object or file with
            observed and posterior predictive groups; or any source of `loo`, with `y` and `y_rep`.
        y: the observed data.
        y_rep: posterior predictive draws, from the log-likelihood's own draws and in its shape.
        k: for a model, predict from this many refits and not by importance sampling.
        quantiles: levels to keep beside the usual ones. Any other costs a second pass.

    With `by`, as for `loo`, each observation is predicted without its whole group. It also takes
    `stratify` and `folds`, as `kfold` does, and `var`, `r_eff`, `log_p`, `log_q`, `drop_nan`,
    `repair`, `engine`, `threads`, `executor`, `progress` and `seed`, as `loo` does. The seed serves
    the simulation and the PIT of counts too.

    >>> import heldout as ho
    >>> counts = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "y": [1, 2, 2, 4, 6, 9, 14, 20]}
    >>> predicted = predictions(ho.fit("y ~ x", counts, family="poisson", seed=1))
    >>> predicted.mean.shape, predicted.metrics["r2"].value > 0.9, predicted.calibrated
    ((8,), True, True)
    """
    levels, model = _levels(quantiles), model_of(source) if y_rep is None else None
    checked = Options.of(options, (*_OPTIONS, *OF_REPAIR), sources=[model])
    predictive = None if model is None else model.predictive
    simulates, refits = predictive is not None, k is not None or checked.folds is not None
    if refits and (not simulates or checked.drop_nan):
        raise InputError(
            "k= and folds= refit the model and predict from the new draws, which needs a "
            "model that draws its outcome, and no y_rep or drop_nan. Leave them out to use PSIS."
        )
    if checked.stratify is not None and not refits:
        raise InputError("stratify= spreads labels over folds. Pass k= too.")
    # Stored predictive draws cannot follow a repair, and a model leaves no observation empty.
    checked = replace(checked, drop_nan=False) if simulates else replace(checked, repair=False)
    data = prepare(source, checked if k is None else replace(checked, k=k))
    seed = settled_seed(data.loglik.seed if checked.seed is None else checked.seed)
    rows = (
        data if data.groups is None else prepare(data.source, replace(checked, by=None, r_eff=None))
    )
    outcomes = observed(y, rows, own_draws=y_rep is None)

    no_mean = None
    if model is None or predictive is None:
        plan = plans.by_importance(data, replicates_of(source, y_rep, rows), seed)
    else:
        no_mean = _why_no_mean(predictive, model.flat_points)
        simulate = partial(simulated, predictive, has_mean=no_mean is None)
        if refits:
            plan = plans.by_refits(data, simulate, seed)
        else:
            seeded = replace(data, options=replace(checked, seed=seed))
            plan = plans.by_importance(seeded, simulate, seed)

    rare = None if predictive is not None and predictive.bounded else RareCounts.beside(outcomes)
    summariser = Summariser(
        plan.batches, outcomes, plan.reliable, seed, checked, wants_kernel(rows), rare
    )
    censoring = None if predictive is None else predictive.censoring
    result = _assembled(rows.layout, data.groups, plan, summariser, levels, no_mean, censoring)
    if data.loglik.dependent and not simulates:
        caveat = Finding("conditional_terms", _CONDITIONAL)
        result = replace(result, findings=(*result.findings, caveat))
        if result.reliable:
            warn(f"These predictions may mislead. [{caveat.code}] {caveat.message}")
    warn_of_doubts(result.findings, "These predictions are not reliable.")
    return result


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
    plan: plans.PredictionPlan,
    summariser: Summariser,
    levels: Floats,
    no_mean: str | None,
    censoring: Censoring | None,
) -> Predictions:
    y, summaries = summariser.y, summariser.summarise(levels)
    summary = summaries.forecasts.records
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
    pit, p_value = _calibration(summary, groups, summariser.seed)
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
        levels=levels,
        quantiles=summaries.quantiles(),
        pit_p_value=p_value,
        binary=binary,
        criterion=plan.criterion,
        n_draws=plan.n_draws,
        seed=summariser.seed,
        assumptions=plan.assumptions,
        other_quantiles=summariser.quantiles,
    )
    censored = np.zeros(len(y), dtype=bool) if censoring is None else np.any(censoring, axis=0)
    own = _findings(result, plan.reliable & ~light, censored, no_mean)
    return replace(result, findings=(*plan.findings, *own))


def _calibration(summary: Array, groups: Groups | None, seed: int) -> tuple[Floats, float]:
    rng = np.random.default_rng([seed, 3])
    uniform = rng.random(len(summary))
    pit = np.clip(summary["below"] + uniform * (summary["at_most"] - summary["below"]), 0, 1)
    # A share of draws is often exactly 0 or 1 under a true model. The observation's rank among
    # them, spread over its step, is what is uniform.
    step = summary["step"]
    ranks = (pit + uniform * step) / (1 + step)
    if groups is None:
        return pit, uniformity_p_value(ranks)
    return pit, uniformity_by_groups(ranks, groups.members(), rng)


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
        yield Finding("no_mean", f"{no_mean} The means, SDs and metrics are NaN.")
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
    if not result.calibrated:
        yield _miscalibrated(result)


def _miscalibrated(result: Predictions) -> Finding:
    low, high = (result.pit < 0.05).mean(), (result.pit > 0.95).mean()
    tail = np.minimum(result.pit, 1 - result.pit)
    # A calibrated model has one this far out in only 5% of data sets.
    outliers = np.argsort(tail, kind="stable")[: (tail < 0.025 / result.n_obs).sum()]
    if low + high > 0.15:
        reading = (
            "Too many are extreme, as with overdispersion or outliers: try a family with heavier "
            "tails, or a missing predictor."
        )
    elif len(outliers):
        reading = (
            f"The model all but rules out {counted(len(outliers), 'observation')} "
            f"({result.layout.listing(outliers)}): check those data, or try another family."
        )
    elif low + high < 0.05:
        reading = "The predictions seem too wide: try a family with less dispersion."
    else:
        reading = "The distribution seems to have the wrong shape: try another family."
    return Finding(
        "miscalibrated",
        f"The PIT values are not uniform: {low:.1%} of them are under 0.05 "
        f"and {high:.1%} over 0.95, against 5% each. {reading} heldout.plot.pit and "
        "heldout.plot.intervals show where.",
        tuple(outliers.tolist()),
    )
