"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari 2020)."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp, log_sum_exp, softmax
from heldout.core.mixing import HIGHEST_R_HAT
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import smooth
from heldout.core.types import Floats
from heldout.models.model import Model
from heldout.repair.methods import estimate_log_ratio
from heldout.repair.modes import probes, shifts_mode
from heldout.repair.omission import Omission, particles_of
from heldout.repair.posteriors import variance_of
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.findings.weights import beyond_refit_draws
from heldout.scoring.integration.plan import for_refits
from heldout.scoring.options import Options
from heldout.scoring.refits.refitting import draws_without, prepare_model, starting_draws, unmixed
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError
from heldout.support.progress import tracking
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted, listing


def lfo(model: Model, *, start: int, horizon: int = Options.horizon, **options: Any) -> Score:
    """Score each prediction of a series from its past alone. The rows must be in time order.

    The posterior is carried forward by importance sampling, and refitted only when Pareto k
    demands it. Each pointwise value is labelled by the first row that it predicts.

    Args:
        model: a `Fit` or `Model` of the whole series.
        start: the number of rows in the first fit.
        horizon: how many rows each prediction covers, jointly.

    It also takes `log_jacobian`, `repair`, `progress` and `seed`, as `loo` does.
    """
    checked = Options.of(options, ("log_jacobian", "repair", "progress", "seed"), sources=[model])
    return warn_if_unreliable(lfo_score(model, replace(checked, start=start, horizon=horizon)))


class Forecast(NamedTuple):
    elpd: float
    pareto_k: float
    mcse: float
    ess: float
    method: str
    reliable: bool


@dataclass
class ForecastOrigin:
    """An origin is one refit, with the predictions that are made from it."""

    future: Omission
    draws: Floats
    log_ratios: Floats
    """They are the log-likelihood of the rows that have been added since the refit."""
    influence: Floats
    own_variance: float = 0.0

    @property
    def points(self) -> Floats:
        return self.draws.reshape(-1, self.draws.shape[-1])

    @property
    def variance(self) -> float:
        return self.own_variance + variance_of(self.influence, len(self.draws))


def lfo_score(source: Any, options: Options) -> Score:
    if options.by is not None:
        raise InputError("Leave-future-out predicts rows in order, not groups. Leave out by.")
    data, model = prepare_model(source, options, "Leave-future-out")
    if len(model.layout.variables) > 1:
        raise InputError(
            "Leave-future-out needs one series in time order, and this model scores several "
            "variables, one after another. Give it a single observed variable, with time first."
        )
    start, horizon = _checked_span(options.start, options.horizon, model.n_obs)
    data, integration = for_refits(data, [np.arange(start, model.n_obs)])
    future_in_fits = _future_in_fits(model)
    model = data.model or model
    seed = settled_seed(model.seed if options.seed is None else options.seed)
    rng, full = np.random.default_rng(seed), starting_draws(model, seed)
    rows = np.arange(start, model.n_obs - horizon + 1)

    forecasts, variance, n_fits, unsettled = [], 0.0, 0, []
    origin: ForecastOrigin | None = None
    with tracking("Predicting", len(rows), options.progress) as advance:
        for row in rows.tolist():
            future = Omission(model, np.arange(row, model.n_obs))
            if origin is None or _too_heavy(origin.log_ratios):
                variance += 0.0 if origin is None else origin.variance
                draws = draws_without(future, full, rng)
                origin = ForecastOrigin(future, draws, *np.zeros((2, draws[..., 0].size)))
                n_fits += 1
                if unmixed(draws):
                    unsettled.append(row)
            ahead = future.held_out_terms(origin.points, [np.arange(row, row + horizon)])[:, 0]
            forecasts.append(_predict(origin, ahead, row, horizon, rng if options.repair else None))
            if horizon > 1:
                ahead = future.held_out_terms(origin.points, [np.array([row])])[:, 0]
            origin.log_ratios = origin.log_ratios + model.weight_of(row) * ahead
            advance(1)
    assert origin is not None

    elpd, pareto_k, mcse, ess, method, reliable = map(np.array, zip(*forecasts, strict=True))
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
    assumptions = (
        f"Each prediction covers the next {counted(horizon, 'row')} from those before, starting "
        f"after {start:,}.",
        f"That took {counted(n_fits, 'fit')}.",
        *["The SE allows for the overlap of the predictions."] * (horizon > 1),
    )
    return assemble(
        data,
        pointwise,
        (
            *scored.findings,
            integration,
            future_in_fits,
            _unmixed(unsettled),
            _changes_mode(model, start),
            beyond_refit_draws(data, np.flatnonzero(~reliable), has_model=True),
        ),
        criterion="lfo",
        horizon=int(horizon),
        mcse=math.sqrt(variance + origin.variance),
        n_draws=len(origin.points),
        n_chains=None,
        seed=seed,
        assumptions=assumptions,
    )


def _predict(
    origin: ForecastOrigin, ahead: Floats, row: int, horizon: int, rng: np.random.Generator | None
) -> Forecast:
    """Score the rows from `row` on, whose terms are `ahead`. Without `rng`, nothing is repaired."""
    log_weights, k, _ = smooth(origin.log_ratios)
    weights, terms = np.exp(log_weights), log_weights + ahead
    elpd = float(log_sum_exp(terms))
    method = "refit" if row == origin.future.indices[0] else "psis"
    influence = (softmax(terms) if elpd > -math.inf else 0) - weights
    own_variance, reliable = 0.0, not _too_heavy(origin.log_ratios + ahead)
    if not reliable and rng is not None:
        seen = np.arange(origin.future.indices[0], row)
        pair = origin.future.restoring(np.arange(row, row + horizon), seen)
        estimate, *_ = estimate_log_ratio(
            pair, particles_of(pair, origin.draws), rng, match=True, sample=True
        )
        if estimate is not None:
            elpd = estimate.log_ratio - float(log_mean_exp(origin.log_ratios))
            influence = estimate.influence - (weights - 1 / len(weights))
            own_variance, method, reliable = estimate.own_variance, estimate.method, True
    origin.influence += influence
    origin.own_variance += own_variance
    mcse = math.sqrt(own_variance + variance_of(influence, len(origin.draws)))
    return Forecast(elpd, k, mcse, 1 / (weights @ weights), method, reliable)


def _too_heavy(log_ratios: Floats) -> bool:
    """Ratios can have a light tail and still leave next to no effective draws."""
    if log_ratios.max() == -math.inf:
        return True
    log_weights, k, _ = smooth(log_ratios)
    return k > k_threshold(len(log_ratios)) or np.exp(2 * log_weights).sum() > 50 / len(log_ratios)


def _unmixed(rows: list[int]) -> Finding | None:
    if not rows:
        return None
    return Finding(
        "not_converged",
        f"The refit to the first {listing(rows, 'or')} rows has an R-hat above {HIGHEST_R_HAT}. So "
        "few rows may leave the posterior ill-defined: start later, or use tighter priors.",
    )


def _future_in_fits(model: Model) -> Finding | None:
    """Nothing says when another variable was observed, so its future cannot be left out."""
    if not model.unscored:
        return None
    return Finding(
        "future_in_fits",
        f"The model also observes {quoted(model.unscored)}, and every fit saw all of that. Any "
        "part that lies in the future informs the predictions, and the score is then too high. "
        "Score a model without it, unless all of it was known at the start.",
    )


def _changes_mode(model: Model, start: int) -> Finding | None:
    """Importance weights cannot carry draws from one mode to another."""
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
