"""`Model`, through which everything that scores a fitted model evaluates it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.modes.newton import Mode
from heldout.core.smoothing import posterior_weights
from heldout.core.types import Array, Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Observations
from heldout.models.capabilities import Evaluation, EventRisk, UnscaledPriors
from heldout.models.checks import (
    check_functions,
    check_keywords,
    checked_draws,
    checked_weights,
    nonnegative,
)
from heldout.models.contract import (
    Capabilities,
    Computation,
    Labels,
    Likelihood,
    OfObservations,
    OfPoints,
    Outcome,
    Prediction,
    Priors,
    Rebuilding,
    Sampling,
    WholePrior,
)
from heldout.models.modes import distinct_modes
from heldout.sources.blocks.spill import Spill
from heldout.sources.loglik import Columns, Fetch, LogLik, as_indices, dependent_block_size
from heldout.support.turns import TakingTurns, Turns
from heldout.support.workers import Verified

# Work on many observations at many points is done in pieces of about this many values.
_PIECE = 2**21
# NUTS takes about this many leapfrog steps for each kept draw, each with the overhead of a call.
_STEPS_PER_DRAW, _CALL_WORK = 60, 4000
# In more dimensions than this, draws are moved a coordinate at a time and not by a dense matrix.
_WIDEST_MAP = 400


class Model:
    """Unconstrained posterior draws, with the functions that made them.

    The four arguments are all that repair, K-fold and leave-future-out need. Every function takes
    many points at once, shaped (n, dim). Further keywords declare capabilities, in these groups:

    | group | keywords |
    |---|---|
    | `Likelihood` | `joint, given_kept, given, given_others, weights, survey, unscored` |
    | `Sampling` | `gradient, refit, log_q, seed, findings` |
    | `Priors` | `log_prior, names, constrain, unscaled_priors` |
    | `WholePrior` | `prior_density, non_centred_prior, owners, prior_from_data, checked_constants`|
    | `Outcome` | `y, trials, measure, is_mass` |
    | `Labels` | `name, description, layout, column, whole_table, other_columns` |
    | `Prediction` | `predictive, apart, new_data, new_rows, event_risk` |
    | `Rebuilding` | `maximum, default_prior, relearning` |
    | `Computation` | `evaluation, integrable, integrator, effects, known_modes, hidden_peaks` |

    In that order they unlock dependent or weighted terms, harder repairs, `sensitivity`,
    `evidence`, checks that models share their data, `by="column"`, `predictions`, AIC, and speed.

    Args:
        draws: (chain, draw, dim), on the unconstrained scale.
        n_obs: the number of observations.
        log_density: points -> (n,), the log posterior up to a constant, Jacobian included.
        log_lik: points, indices -> (n, len(indices)), the pointwise log-likelihood.
        **capabilities: any of the keywords above, which each group describes. An optional function
            is kept as an attribute of the same name, which is None where the model lacks it.
    """

    def __init__(
        self,
        *,
        draws: ArrayLike,
        n_obs: int,
        log_density: OfPoints,
        log_lik: OfObservations,
        **capabilities: Unpack[Capabilities],
    ) -> None:
        check_keywords(capabilities, Capabilities.__annotations__)
        self.points, self.n_obs = checked_draws(draws, n_obs), n_obs
        self._turns = Turns()
        self._take_computation(capabilities)
        self.log_density: OfPoints = self._guarded(log_density)
        self.log_lik: OfObservations = self._guarded(log_lik)
        self._take_likelihood(capabilities)
        self._take_sampling(capabilities)
        self._take_priors(capabilities)
        self._take_whole_prior(capabilities)
        self._take_outcome(capabilities)
        self._take_labels(capabilities)
        self._take_prediction(capabilities)
        self._take_rebuilding(capabilities)
        if not self.evaluation.built_in:
            self.log_density = Verified(self.log_density, self.points[0, :1])
            self.log_lik = Verified(self.log_lik, self.points[0, :1], np.arange(n_obs))
            check_functions(self)

    def _take_likelihood(self, given: Likelihood) -> None:
        self.dependent = given.get("joint") is not None
        self.joint: OfObservations = self._guarded(given.get("joint")) or self._summed_log_lik
        self.weights = checked_weights(given.get("weights"), self.n_obs, dependent=self.dependent)
        # Group effects that are integrated out make terms dependent, but ask no other question.
        usual = "others" if self.dependent and self.effects is None else None
        self.given, self.given_others = given.get("given", usual), given.get("given_others")
        self.given_kept = self._guarded(given.get("given_kept"))
        self.survey = given.get("survey")
        self.unscored = tuple(given.get("unscored", ()))

    def _take_sampling(self, given: Sampling) -> None:
        self.gradient: OfPoints | None = self._guarded(given.get("gradient"))
        self.refit, self.seed, log_q = given.get("refit"), given.get("seed"), given.get("log_q")
        self.log_q: Floats | None = None if log_q is None else np.array(log_q, dtype=np.float64)
        self.findings = tuple(one for one in given.get("findings", ()) if one is not None)

    def _take_priors(self, given: Priors) -> None:
        self.log_prior: OfPoints | None = self._guarded(given.get("log_prior"))
        self.names = None if (names := given.get("names")) is None else tuple(names)
        self.constrain: OfPoints | None = self._guarded(given.get("constrain"))
        unscaled = self._guarded(given.get("unscaled_priors"))
        self.unscaled_priors: Callable[[], UnscaledPriors] | None = unscaled

    def _take_whole_prior(self, given: WholePrior) -> None:
        self.prior_density: OfPoints | None = self._guarded(given.get("prior_density"))
        self.non_centred_prior: OfPoints | None = self._guarded(given.get("non_centred_prior"))
        self.owners = None if (owners := given.get("owners")) is None else tuple(owners)
        self.prior_from_data = given.get("prior_from_data", False)
        self.checked_constants = given.get("checked_constants", False)

    def _take_outcome(self, given: Outcome) -> None:
        y, trials, is_mass = given.get("y"), given.get("trials"), given.get("is_mass")
        self.y: Array | None = None if y is None else np.array(y)
        self.trials = None if trials is None else nonnegative(trials, self.n_obs, "trials")
        self.measure = given.get("measure")
        self.is_mass = None if is_mass is None else nonnegative(is_mass, self.n_obs, "is_mass") > 0

    def _take_labels(self, given: Labels) -> None:
        self.name, self.description = given.get("name", ""), given.get("description")
        self.layout = given.get("layout") or Layout.of_shape(self.n_obs)
        self.observations = Observations(self.layout, self.y, given.get("column"))
        self.whole_table = given.get("whole_table")
        self.other_columns = given.get("other_columns", ())

    def _take_prediction(self, given: Prediction) -> None:
        self.predictive, self.new_data = given.get("predictive"), given.get("new_data")
        self.new_rows, self.apart = given.get("new_rows"), given.get("apart")
        self.event_risk: EventRisk | None = self._guarded(given.get("event_risk"))

    def _take_rebuilding(self, given: Rebuilding) -> None:
        self.maximum, self.default_prior = given.get("maximum"), given.get("default_prior")
        self.relearning = given.get("relearning")

    def _take_computation(self, given: Computation) -> None:
        self.evaluation = given.get("evaluation", Evaluation())
        self.integrable, self.integrator = given.get("integrable", True), given.get("integrator")
        self.effects, self.known_modes = given.get("effects"), given.get("known_modes")
        self.hidden_peaks = given.get("hidden_peaks", False)

    def _guarded(self, function: Any) -> Any:
        """Wrap a function so that threads take turns in the model, unless it is thread safe."""
        if function is None or self.evaluation.thread_safe:
            return function
        return TakingTurns(function, self._turns)

    @property
    def draws(self) -> Any:
        """The draws as users want them. `points` is always the unconstrained array."""
        return self.points

    @property
    def flat_points(self) -> Floats:
        """The unconstrained draws as (n_draws, dim), chain after chain."""
        return self.points.reshape(-1, self.n_params)

    @property
    def n_params(self) -> int:
        return self.points.shape[-1]

    @property
    def call_work(self) -> float:
        """The cost of evaluating the density at one point, in the units of `Evaluation`."""
        term_work = self.evaluation.term_work or (20 if self.dependent else 4)
        return self.n_obs * term_work + 8 * self.n_params

    @property
    def point_work(self) -> float:
        """The cost of proposing one point, by a linear map, and evaluating the density there."""
        return self.call_work + self.n_params * min(self.n_params, _WIDEST_MAP) / 16

    @property
    def pass_work(self) -> float:
        """The cost of `point_work` for every draw."""
        return len(self.flat_points) * self.point_work

    @property
    def sampling_work(self) -> float:
        """The cost of one run of the model's sampler."""
        if (n_points := self.evaluation.sampler_points) is not None:
            return max(n_points * self.point_work, self.pass_work)
        return _STEPS_PER_DRAW * len(self.flat_points) * (self.point_work + _CALL_WORK)

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The posterior's modes that predict differently, heaviest first; empty if only one."""
        found = self.known_modes
        if found is None:
            # Compiling a gradient would take longer than the search.
            gradient = None if self.evaluation.compiled_on_demand else self.gradient
            found = distinct_modes(
                self.log_density,
                gradient,
                self.log_lik,
                self.flat_points,
                self.n_obs,
                self.point_work,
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

    def without_survey(self) -> Self:
        """Return the same posterior with no design, so that its rows can be scored one by one."""
        other = copy.copy(self)
        other.survey = None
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
            given=self.given,
            joint=_AtDraws(self.joint, points) if self.dependent else None,
            blocks=None if effects is None else effects.groups,
            given_effects=None if effects is None else self._given_effects,
            findings=self.findings,
        )
        if effects is not None:
            loglik = replace(loglik, joint=MarginalJoints(self.joint, points, effects.each))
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
        """Compute all terms once and store them, for a model that cannot compute just a few."""
        with Spill(self.n_obs).filling() as spill:
            for band in bands(self.flat_points, self.n_obs):
                spill.add_band([self.log_lik(band, np.arange(self.n_obs))])
        return spill

    def _given_effects(self) -> LogLik:
        assert self.effects is not None
        loglik = self.effects.given
        return replace(loglik, given_effects=None, column=self.observations.column)

    def _log_correction(self) -> Floats | None:
        """Return log p - log q at each draw, or None unless the draws are an approximation's."""
        if self.log_q is None:
            return None
        return self.log_density(self.flat_points) - self.log_q.ravel()

    def _summed_log_lik(self, points: Floats, indices: Indices) -> Floats:
        if len(indices) == 0:
            return np.zeros(len(points))
        terms = (self.log_lik(band, indices) for band in bands(points, len(indices)))
        return np.concatenate([one.sum(axis=1, dtype=np.float64) for one in terms])


@dataclass(frozen=True, eq=False)
class _AtDraws:
    """A function of points and observations, with the model's draws fixed as the points."""

    function: OfObservations
    points: Floats
    portable = True

    def __call__(self, columns: Columns) -> Floats:
        return self.function(self.points, as_indices(columns))


@dataclass(frozen=True, eq=False)
class MarginalJoints(_AtDraws):
    """The joint terms of a model whose effects are integrated out.

    One set of observations takes the integrals of every group, so many sets cost no more.
    """

    each: Callable[[Floats, Sequence[Indices], Indices], Floats]

    def of_each(self, sets: Sequence[Indices]) -> Floats:
        return self.each(self.points, sets, np.arange(0))


class _Deferred:
    """A fetch that is built only when first used, since a score by groups may never use it."""

    def __init__(self, make: Callable[[], Fetch]) -> None:
        self.made = TakingTurns(cache(make), Turns())

    def __call__(self, columns: Columns) -> Array:
        return self.made()(columns)


def bands(points: Floats, n_terms: int) -> list[Floats]:
    """Split points so that the terms at each part fit in memory.

    Splitting the observations instead would repeat the work of a model that computes all at once.
    """
    height = max(_PIECE // n_terms, 1)
    return np.split(points, range(height, len(points), height))


def model_of(source: object) -> Model | None:
    """Return the source if it is a model, and None if it is only draws."""
    return source if isinstance(source, Model) else None
