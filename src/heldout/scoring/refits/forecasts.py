"""Predicting along a series, with a posterior that is carried forward and at times refitted."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp, log_sum_exp, softmax
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import Smoothed, smooth
from heldout.core.types import Floats, Indices
from heldout.models.model import Model
from heldout.repair.methods import estimate_log_ratio
from heldout.repair.omission import Omission, particles_of
from heldout.repair.posteriors import variance_of
from heldout.scoring.options import Options
from heldout.scoring.refits.refitting import draws_without, unmixed
from heldout.sources.loglik import Fetch
from heldout.support.errors import InputError, concerning
from heldout.support.progress import tracking
from heldout.support.wording import counted

# A prior moves no posterior mean by more SDs than the SD of its log density over the draws.
_UNFELT = 0.05
# Of the usual 4,000 draws this is 80, which is about where a score has too few.
_LEAST_SHARE = 0.02


class Forecast(NamedTuple):
    """The score of one prediction, with the diagnostics of the weights behind it."""

    elpd: float
    pareto_k: float
    mcse: float
    ess: float
    method: str
    reliable: bool


@dataclass
class ForecastSeries:
    """The predictions along a series so far, and what is known of the refits that made them."""

    forecasts: list[Forecast] = field(default_factory=list)
    variance: float = 0.0
    """This is the Monte Carlo variance of their total."""
    n_fits: int = 0
    n_draws: int = 0
    unmixed_rows: list[int] = field(default_factory=list)
    """The refits to the rows before these had too high an R-hat."""
    diverged_rows: list[int] = field(default_factory=list)

    def extend(self, later: "ForecastSeries") -> None:
        """Add later predictions, which were made from other draws."""
        self.forecasts += later.forecasts
        self.variance += later.variance
        self.n_fits, self.n_draws = self.n_fits + later.n_fits, later.n_draws
        self.unmixed_rows += later.unmixed_rows
        self.diverged_rows += later.diverged_rows


class _Origin:
    """One refit to the rows before some time, from which later rows are predicted by reweighting.

    `influence` is each draw's effect on the total of those predictions, and `own_variance` the
    Monte Carlo variance from any further draws that their repairs made.
    """

    def __init__(self, future: Omission, draws: Floats) -> None:
        self.future, self.draws = future, draws
        self.points = draws.reshape(-1, draws.shape[-1])
        self.log_ratios = np.zeros(len(self.points))
        """They are the log-likelihood of the rows that have been added since the refit."""
        self.influence = np.zeros(len(self.points))
        self.own_variance = 0.0
        self._last = self.log_ratios, smooth(self.log_ratios)

    @property
    def variance(self) -> float:
        return self.own_variance + variance_of(self.influence, len(self.draws))

    @cached_property
    def _independent_terms(self) -> Fetch:
        return self.future.held_out_at(self.points, list(self.future.indices[:, None]))

    def smoothed(self, log_ratios: Floats) -> Smoothed:
        """Smooth some ratios. Those that one step checks are usually the next step's weights."""
        if not np.array_equal(log_ratios, self._last[0]):
            self._last = log_ratios, smooth(log_ratios)
        return self._last[1]

    def terms(self, row: int, n_rows: int) -> Floats:
        """Return the joint log-likelihood of the rows from `row` on, given those before."""
        rows, model = np.arange(row, row + n_rows), self.future.model
        if model.dependent:
            future = Omission(model, np.arange(row, model.n_obs))
            terms = future.held_out_terms(self.points, [rows])[:, 0]
        else:
            terms = self._independent_terms(rows - self.future.indices[0]).sum(axis=1)
        if np.isnan(terms).any():
            raise InputError(
                f"The log-likelihood of observation {model.layout.listing(rows)} is NaN at some "
                "draws of the fit to its past. Start later, or use tighter priors."
            )
        return terms


def forecast_series(
    model: Model,
    full: Floats,
    rows: Indices,
    horizon: int,
    options: Options,
    rng: np.random.Generator,
) -> ForecastSeries:
    """Score the `horizon` rows from each of `rows` on, given only the rows before.

    `rows` are consecutive, and `full` are draws given all the data. A refit serves later
    predictions too, reweighted by the likelihood of the rows since, until those weights fail.
    """
    series = ForecastSeries()
    origin: _Origin | None = None
    with tracking("Predicting", len(rows), options.progress) as advance:
        for row in rows.tolist():
            if origin is None or _too_heavy(origin, origin.log_ratios):
                future = Omission(model, np.arange(row, model.n_obs))
                series.variance += 0.0 if origin is None else origin.variance
                draws, diverged = draws_without(future, full, rng)
                origin = _Origin(future, draws)
                series.n_fits += 1
                if unmixed(origin.draws):
                    series.unmixed_rows.append(row)
                if diverged:
                    series.diverged_rows.append(row)
            ahead = origin.terms(row, horizon)
            forecast = _predict(origin, ahead, row, horizon, rng if options.repair else None)
            series.forecasts.append(forecast)
            if horizon > 1:
                ahead = origin.terms(row, 1)
            origin.log_ratios = origin.log_ratios + model.weight_of(row) * ahead
            advance(1)
    assert origin is not None
    series.variance += origin.variance
    series.n_draws = len(origin.points)
    return series


def forecast_relearning(
    model: Model, rows: Indices, horizon: int, options: Options, rng: np.random.Generator
) -> ForecastSeries:
    """Predict from the first of these rows by models whose knots and priors come from the past.

    Stop at the row from which the whole series' own model would predict the same.
    """
    series, quiet = ForecastSeries(), replace(options, progress=False)
    if model.relearning is None:
        return series
    with tracking("Refitting", len(rows), options.progress) as advance:
        for row in rows.tolist():
            with concerning(f"The fit to the first {counted(row, 'row')}"):
                if not (model.relearning.has_knots or _future_shapes_priors(model, row, rng)):
                    break
                own = model.relearning.model(np.arange(row), row + horizon)
                step = forecast_series(own, own.points, np.array([row]), horizon, quiet, rng)
            series.extend(step)
            advance(1)
    return series


def _future_shapes_priors(model: Model, row: int, rng: np.random.Generator) -> bool:
    """Say whether the past would give other priors, and the whole series' priors sway its fit."""
    assert model.relearning is not None
    if model.default_prior is None or not model.relearning.priors_differ(np.arange(row)):
        return False
    draws, _ = draws_without(Omission(model, np.arange(row, model.n_obs)), model.points, rng)
    return bool(model.default_prior.log_widening(np.concatenate(draws)).std() > _UNFELT)


def _predict(
    origin: _Origin, ahead: Floats, row: int, horizon: int, rng: np.random.Generator | None
) -> Forecast:
    """Score the rows from `row` on, by importance sampling from the origin's draws.

    `ahead` is their joint log-likelihood at each draw. If the weights fail and `rng` is given, the
    score is estimated again by moment matching or bridge sampling.
    """
    log_weights, k, _ = origin.smoothed(origin.log_ratios)
    weights, terms = np.exp(log_weights), log_weights + ahead
    elpd = float(log_sum_exp(terms))
    method = "refit" if row == origin.future.indices[0] else "psis"
    influence = (softmax(terms) if elpd > -math.inf else 0) - weights
    own_variance, reliable = 0.0, not _too_heavy(origin, origin.log_ratios + ahead)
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


def _too_heavy(origin: _Origin, log_ratios: Floats) -> bool:
    """Say whether importance ratios have too high a Pareto k, or too few effective draws.

    Ratios can have a light tail and still put nearly all their weight on a few draws.
    """
    if log_ratios.max() == -math.inf:
        return True
    log_weights, k, _ = origin.smoothed(log_ratios)
    effective_share = 1 / np.exp(2 * log_weights).sum() / len(log_ratios)
    return bool(k > k_threshold(len(log_ratios)) or effective_share < _LEAST_SHARE)
