"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari 2020)."""

import math
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from heldout.core.mixing import HIGHEST_R_HAT
from heldout.models.model import Model
from heldout.repair.modes import probes, shifts_mode
from heldout.repair.omission import Omission
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.findings.weights import beyond_refit_draws
from heldout.scoring.integration.plan import with_refits
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared
from heldout.scoring.refits.forecasts import ForecastSeries, forecast_relearning, forecast_series
from heldout.scoring.refits.refitting import diverged_refit, prepare_model, starting_draws
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted, listing


@working("Leave-future-out")
def lfo(model: Model, *, start: int, horizon: int = Options.horizon, **options: Any) -> Score:
    """Score each prediction of a series from its past alone. The rows must be in time order.

    The posterior is carried forward by importance sampling, and refitted only when Pareto k
    demands it. A `Fit` is refitted at every step at which the future would shape its knots or
    its priors. Each pointwise value is labelled by the first row that it predicts.

    Args:
        model: a `Fit` or `Model` of the whole series.
        start: the number of rows in the first fit.
        horizon: how many rows each prediction covers, jointly.

    It also takes `log_jacobian`, `repair`, `progress` and `seed`, as `loo` does.
    """
    checked = Options.of(options, ("log_jacobian", "repair", "progress", "seed"), sources=[model])
    scorer = partial(lfo_score, options=replace(checked, start=start, horizon=horizon))
    return warn_if_unreliable(checking_default_prior(scorer(model), model, scorer))


def lfo_score(source: Any, options: Options) -> Score:
    """Return the score of `lfo`, without its warning or its check of default priors."""
    if options.by is not None:
        raise InputError("Leave-future-out predicts rows in order, not groups. Leave out by.")
    data, model = prepare_model(source, options, "Leave-future-out")
    if len(model.layout.variables) > 1:
        raise InputError(
            "Leave-future-out needs one series in time order, and this model scores several "
            "variables, one after another. Give it a single observed variable, with time first."
        )
    start, horizon = _checked_span(options.start, options.horizon, model.n_obs)
    seed = settled_seed(model.seed if options.seed is None else options.seed)
    rng, rows = np.random.default_rng(seed), np.arange(start, model.n_obs - horizon + 1)
    future_in_fits, integration = _future_in_fits(model), None
    series = forecast_relearning(model, rows, horizon, options, rng)
    if len(rest := rows[len(series.forecasts) :]):

        def forecast(data: Prepared) -> ForecastSeries:
            assert data.model is not None
            full = starting_draws(data.model, seed)
            return forecast_series(data.model, full, rest, horizon, options, rng)

        later, data, integration = with_refits(data, [np.arange(rest[0], model.n_obs)], forecast)
        model = data.model or model
        series.extend(later)
    elpd, pareto_k, mcse, ess, method, reliable = map(np.array, zip(*series.forecasts, strict=True))
    log_jacobian = np.convolve(data.log_jacobian()[start:], np.ones(horizon), "valid")
    data = data.only(rows)
    scored = data.loglik
    pointwise = Pointwise.of(
        scored.layout,
        method.astype(object),
        reliable=reliable,
        elpd=elpd + log_jacobian,
        pareto_k=pareto_k,
        mcse=mcse,
        ess=ess,
    )
    assumptions = [
        f"Each prediction covers the next {counted(horizon, 'row')} from those before, starting "
        f"after {start:,}.",
        f"That took {counted(series.n_fits, 'fit')}.",
    ]
    if horizon > 1:
        assumptions.append("The SE allows for the overlap of the predictions.")
    return assemble(
        data,
        pointwise,
        (
            *scored.findings,
            integration,
            future_in_fits,
            _unmixed(series.unmixed_rows),
            _diverged(series.diverged_rows),
            _changes_mode(model, start),
            beyond_refit_draws(data, np.flatnonzero(~reliable), has_model=True),
        ),
        criterion="lfo",
        horizon=int(horizon),
        mcse=math.sqrt(series.variance),
        n_draws=series.n_draws,
        n_chains=None,
        seed=seed,
        assumptions=tuple(assumptions),
    )


def _unmixed(rows: list[int]) -> Finding | None:
    if not rows:
        return None
    return Finding(
        "not_converged",
        f"The refit to the first {listing(rows, 'or')} rows has an R-hat above {HIGHEST_R_HAT}. So "
        "few rows may leave the posterior ill-defined: start later, or use tighter priors.",
    )


def _diverged(rows: list[int]) -> Finding | None:
    return diverged_refit(f"to the first {listing(rows, 'or')} rows") if rows else None


def _future_in_fits(model: Model) -> Finding | None:
    """Return a doubt if the model has other observed variables, whose future stays in every fit."""
    if not model.unscored:
        return None
    return Finding(
        "future_in_fits",
        f"The model also observes {quoted(model.unscored)}, and every fit saw all of that. Any "
        "part that lies in the future informs the predictions, and the score is then too high. "
        "Score a model without it, unless all of it was known at the start.",
    )


def _changes_mode(model: Model, start: int) -> Finding | None:
    """Return a doubt if the first rows favour another mode than the whole series does.

    Importance weights cannot carry draws from one mode to another.
    """
    if not model.modes:
        return None
    with np.errstate(all="ignore"):
        tilts = -Omission(model, np.arange(start, model.n_obs)).term(probes(model.modes))
    if not shifts_mode(model.modes, model.flat_points, tilts)[0]:
        return None
    return Finding(
        "missed_mode",
        f"The posterior has several modes, and the first {start:,} rows favour another than the "
        "whole series does. Start later, or use priors that rule one out.",
    )


def _checked_span(start: Any, horizon: Any, n_obs: int) -> tuple[int, int]:
    for name, value in (("start", start), ("horizon", horizon)):
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number of rows, 1 or more, not {value!r}.")
    if start + horizon > n_obs:
        raise InputError(
            f"start={start} with horizon={horizon} is beyond the series, which has {n_obs:,} rows. "
            f"start counts the rows in the first fit, and can be at most {n_obs - horizon:,}."
        )
    return int(start), int(horizon)
