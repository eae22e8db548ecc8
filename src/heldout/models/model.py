"""The contract between a fitted model and everything that scores it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.modes.newton import Mode
from heldout.core.smoothing import posterior_weights
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Column, Observations
from heldout.models.capabilities import (
    DefaultPrior,
    Evaluation,
    IntegratedEffects,
    Maximum,
    NewData,
    Predictive,
    Relearning,
    UnscaledPriors,
)
from heldout.models.checks import check_functions, checked_draws, checked_weights, nonnegative
from heldout.models.modes import distinct_modes
from heldout.results.description import Description
from heldout.results.finding import Finding
from heldout.sources.blocks.spill import Spill
from heldout.sources.loglik import Columns, Fetch, LogLik, as_indices, dependent_block_size
from heldout.support.turns import TakingTurns, Turns
from heldout.support.workers import Verified

OfPoints = Callable[[Floats], Floats]
OfObservations = Callable[[Floats, Indices], Floats]
Refit = Callable[[Indices, int], Floats]

# Work on many observations or many points is done in pieces of about this many values.
_PIECE = 2**21
# NUTS takes about this many leapfrog steps for each kept draw, each with the overhead of a call.
_STEPS_PER_DRAW, _CALL_WORK = 60, 4000
# In more dimensions than this, draws are moved a coordinate at a time and not by a dense matrix.
_WIDEST_MAP = 400


class Model:
    """A model holds unconstrained posterior draws, with the functions that made them.

    The first four arguments are all that repair, K-fold and leave-future-out need. Each of the
    others declares a capability. It is kept as an attribute of the same name, which is None where
    the model lacks it. Every function takes many points at once, shaped (n, dim).

    Args:
        draws: (chain, draw, dim), on the unconstrained scale.
        n_obs: the number of observations.
        log_density: points -> (n,), the log posterior up to a constant, Jacobian included.
        log_lik: points, indices -> (n, len(indices)), the pointwise log-likelihood.
        joint: points, indices -> (n,), those observations given the rest. Give it when the terms
            of `log_lik` are each given the others, and `dependent` is then true. Otherwise the
            attribute is their sum.
        gradient: points -> (n, dim), the gradient of `log_density`.
        log_prior: points -> (n,), the log prior up to a constant, without the Jacobian, for
            `sensitivity`. Of a hierarchy, give only the top level.
        names: the names of the parameters that `constrain` returns.
        constrain: points -> (n, len(names)), the parameters on their own scales.
        refit: kept indices, seed -> (chain, draw, dim), the model's own sampler.
        log_q: (chain, draw), the log density of the approximation that the draws came from.
        weights: (n_obs,), where `log_density` holds `weights * log_lik`. Leaving an observation
            out removes its weighted term, and its score is still the plain `log_lik`.
        y: the observed data, which lets `compare` check that models share them.
        trials: (n_obs,), for a binomial response; `compare` checks these too.
        measure: "density" or "mass".
        is_mass: (n_obs,), true where a term is a probability though the outcome has a density: a
            censored value, or a hurdle's zero.

    Other Args:
        name: what a comparison calls the model, if it is passed in a list.
        description: its formula, likelihood, priors and sampler, for the methods of a report.
        layout: the labels of the observations.
        unscored: the names of other observed arrays, which stay in every refit.
        unscaled_priors: a function that names the priors that `log_prior` does not scale.
        column: a function from the name of a column of the data to its values.
        predictive: the predictive distribution of the observations.
        new_data: predictions and scores for another table.
        default_prior: how to widen any priors that the user did not choose, to check the scores.
        relearning: how refits get knots and priors that the held-out observations had no part in.
        maximum: a function that gives the `Maximum` of the likelihood.
        effects: the group effects that have been integrated out.
        integrable: whether local effects may be found and integrated out.
        known_modes: every mode of the posterior, which spares the search for them. If the last
            coordinates are group effects, the modes may be those with the effects integrated out.
        evaluation: how the functions may be called, and what they cost.
        seed: the seed of the draws, which makes their repairs repeatable too.
        findings: what the sampler or the adapter has to say, such as divergences.
    """

    def __init__(
        self,
        *,
        draws: ArrayLike,
        n_obs: int,
        log_density: OfPoints,
        log_lik: OfObservations,
        joint: OfObservations | None = None,
        gradient: OfPoints | None = None,
        log_prior: OfPoints | None = None,
        names: Sequence[str] | None = None,
        constrain: OfPoints | None = None,
        refit: Refit | None = None,
        log_q: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        y: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        measure: str | None = None,
        is_mass: ArrayLike | None = None,
        name: str = "",
        description: Description | None = None,
        layout: Layout | None = None,
        unscored: Sequence[str] = (),
        unscaled_priors: Callable[[], UnscaledPriors] | None = None,
        column: Column | None = None,
        predictive: Predictive | None = None,
        new_data: NewData | None = None,
        default_prior: DefaultPrior | None = None,
        relearning: Relearning | None = None,
        maximum: Callable[[], Maximum] | None = None,
        effects: IntegratedEffects | None = None,
        integrable: bool = True,
        known_modes: Sequence[Mode] | None = None,
        evaluation: Evaluation = Evaluation(),  # noqa: B008
        seed: int | None = None,
        findings: Sequence[Finding | None] = (),
    ) -> None:
        turns = Turns()

        def guarded(function: Any) -> Any:
            return function if evaluation.thread_safe else function and TakingTurns(function, turns)

        self.points, self.n_obs = checked_draws(draws, n_obs), n_obs
        self.log_density: OfPoints = guarded(log_density)
        self.log_lik: OfObservations = guarded(log_lik)
        if not evaluation.built_in:
            self.log_density = Verified(self.log_density, self.points[0, :1])
            self.log_lik = Verified(self.log_lik, self.points[0, :1], np.arange(n_obs))
        self.dependent = joint is not None
        self.joint: OfObservations = guarded(joint) or self._summed_log_lik
        self.gradient: OfPoints | None = guarded(gradient)
        self.log_prior: OfPoints | None = guarded(log_prior)
        self.unscaled_priors: Callable[[], UnscaledPriors] | None = guarded(unscaled_priors)
        self.constrain: OfPoints | None = guarded(constrain)
        self.names = None if names is None else tuple(names)
        self.refit = refit
        self.log_q: Floats | None = None if log_q is None else np.array(log_q, dtype=np.float64)
        self.weights = checked_weights(weights, n_obs, dependent=self.dependent)
        self.y: Array | None = None if y is None else np.array(y)
        self.trials = None if trials is None else nonnegative(trials, n_obs, "trials")
        self.layout = layout or Layout.of_shape(n_obs)
        self.unscored = tuple(unscored)
        self.observations = Observations(self.layout, self.y, column)
        self.measure, self.name, self.seed = measure, name, seed
        self.is_mass: Flags | None = None if is_mass is None else np.array(is_mass, dtype=bool)
        self.description = description
        self.predictive, self.new_data = predictive, new_data
        self.default_prior, self.relearning = default_prior, relearning
        self.maximum, self.effects, self.integrable = maximum, effects, integrable
        self.known_modes, self.evaluation = known_modes, evaluation
        self.findings = tuple(finding for finding in findings if finding is not None)
        if not evaluation.built_in:
            check_functions(self)

    @property
    def draws(self) -> Any:
        """These are the draws as users want them. `points` is always the unconstrained array."""
        return self.points

    @property
    def flat_points(self) -> Floats:
        """These are the unconstrained draws as (n_draws, dim), chain after chain."""
        return self.points.reshape(-1, self.n_params)

    @property
    def n_params(self) -> int:
        return self.points.shape[-1]

    @property
    def call_work(self) -> float:
        """Evaluating the density at one point takes this much work."""
        term_work = self.evaluation.term_work or (20 if self.dependent else 4)
        return self.n_obs * term_work + 8 * self.n_params

    @property
    def point_work(self) -> float:
        """Moving one point and evaluating the density there takes this much work."""
        return self.call_work + self.n_params * min(self.n_params, _WIDEST_MAP) / 16

    @property
    def pass_work(self) -> float:
        """Moving all the draws and evaluating the density at each takes this much work."""
        return len(self.flat_points) * self.point_work

    @property
    def sampling_work(self) -> float:
        """One run of the model's sampler takes this much work."""
        if (n_points := self.evaluation.sampler_points) is not None:
            return max(n_points * self.point_work, self.pass_work)
        return _STEPS_PER_DRAW * len(self.flat_points) * (self.point_work + _CALL_WORK)

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """These modes predict differently, heaviest first. There are none if only one is known."""
        found = self.known_modes
        if found is None:
            found = distinct_modes(
                self.log_density, self.log_lik, self.flat_points, self.n_obs, self.point_work
            )
        return tuple(found) if len(found) > 1 and not self.marginal_modes else ()

    @property
    def marginal_modes(self) -> tuple[Mode, ...]:
        """The `known_modes`, if there are several and they lack the trailing group effects."""
        known = tuple(self.known_modes or ())
        return known if len(known) > 1 and len(known[0].shape.centre) < self.n_params else ()

    def weight_of(self, indices: Indices | int) -> Floats:
        """Return the power to which the posterior raises each of these observations' likelihood."""
        return np.ones(np.shape(indices)) if self.weights is None else self.weights[indices]

    def draw_weights(self) -> Floats:
        """Return each draw's weight. They are equal unless the draws are an approximation's."""
        return posterior_weights(self._log_correction(), len(self.flat_points))

    def posterior_mean(self) -> Floats:
        """Return the point at which the classic DIC evaluates the likelihood, as (dim,)."""
        return self.draw_weights() @ self.flat_points

    def with_draws(self, draws: Floats) -> Self:
        """Return the same posterior, represented by other true draws from it."""
        other = copy.copy(self)
        other.points, other.log_q = draws, None
        return other

    def to_loglik(self) -> LogLik:
        """Return the pointwise log-likelihood at the draws, which is computed as it is read."""
        points, effects = self.flat_points, self.effects
        loglik = LogLik(
            fetch=_AtDraws(self.log_lik, points),
            layout=self.layout,
            n_draws=len(points),
            n_chains=len(self.points),
            y=self.y,
            trials=self.trials,
            n_masses=self._n_masses(),
            column=self.observations.column,
            weights=self.weights,
            measure=self.measure,
            n_params=self.n_params,
            seed=self.seed,
            description=self.description,
            log_correction=self._log_correction(),
            dependent=self.dependent,
            joint=_AtDraws(self.joint, points) if self.dependent else None,
            blocks=None if effects is None else effects.groups,
            given_effects=None if effects is None else self._given_effects,
            findings=self.findings,
        )
        if self.evaluation.all_terms_at_once:
            return replace(loglik, fetch=_Deferred(self._spilled))
        if effects is not None:
            return replace(loglik, block_size=dependent_block_size(len(points)))
        return loglik

    def _n_masses(self) -> Floats | None:
        if self.is_mass is None or self.measure == "mass" or not self.is_mass.any():
            return None
        return self.is_mass.astype(np.float64)

    def _spilled(self) -> Spill:
        """Evaluate each draw once, and not once for every block of observations."""
        points, height = self.flat_points, max(_PIECE // self.n_obs, 1)
        with Spill(self.n_obs).filling() as spill:
            for start in range(0, len(points), height):
                band = points[start : start + height]
                spill.add_band([self.log_lik(band, np.arange(self.n_obs))])
        return spill

    def _given_effects(self) -> LogLik:
        assert self.effects is not None
        loglik = self.effects.given
        return replace(loglik, given_effects=None, column=self.observations.column)

    def _log_correction(self) -> Floats | None:
        if self.log_q is None:
            return None
        return self.log_density(self.flat_points) - self.log_q.ravel()

    def _summed_log_lik(self, points: Floats, indices: Indices) -> Floats:
        width = max(_PIECE // len(points), 1)
        summed = np.zeros(len(points))
        for start in range(0, len(indices), width):
            summed += self.log_lik(points, indices[start : start + width]).sum(axis=1)
        return summed


@dataclass(frozen=True, eq=False)
class _AtDraws:
    """This function of some observations has the draws filled in. Workers can call it too."""

    function: OfObservations
    points: Floats
    portable = True

    def __call__(self, columns: Columns) -> Floats:
        return self.function(self.points, as_indices(columns))


class _Deferred:
    """This fetch is made on its first use, since a score by groups may never use it."""

    def __init__(self, make: Callable[[], Fetch]) -> None:
        self.made = TakingTurns(cache(make), Turns())

    def __call__(self, columns: Columns) -> Array:
        return self.made()(columns)


def model_of(source: object) -> Model | None:
    """Return the source if it is a model, and None if it is only draws."""
    return source if isinstance(source, Model) else None
