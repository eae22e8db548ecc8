"""What a model may declare beyond its density and its terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.sources.loglik import LogLik


class Censoring(NamedTuple):
    """Which observations are only a bound on the outcome. Each array has a flag for each."""

    left: Flags
    """The outcome is at most y."""
    right: Flags
    """The outcome is at least y."""


class Predictive(Protocol):
    """This is the predictive distribution of a model's own observations, at (n, dim) points.

    Each result is shaped (n, len(indices)), and is given the other observations where the terms of
    the log-likelihood are. A model that can only simulate returns None for the rest.
    """

    bounded: bool
    """This is true if the outcome is known to be one of a few categories, or a count of trials."""
    censoring: Censoring | None
    """It is None if every outcome was seen exactly."""
    predictors: tuple[str, ...]
    """The names, for the model's `column`, of the data that the outcome is predicted from."""

    def expected(self, points: Floats, indices: Indices) -> Floats | None: ...

    def simulate(self, points: Floats, indices: Indices, rng: np.random.Generator) -> Floats: ...

    def cdf(self, points: Floats, indices: Indices) -> tuple[Floats, Floats] | None:
        """Return P(Y < y) and P(Y <= y)."""


class UnscaledPriors(NamedTuple):
    """The names of the variables whose prior is not changed by a power of `log_prior`."""

    effects: tuple[str, ...]
    """Their distribution is taken to be a lower level of a hierarchy, and is not in `log_prior`."""
    flat: tuple[str, ...]
    """Their prior is uniform, perhaps between bounds."""


class NewData(Protocol):
    """A model with this capability predicts and scores a table that it was not fitted to."""

    def predict(self, new_data: Any = None, *, seed: int | None = None) -> Floats: ...

    def log_lik_of(self, new_data: Any) -> LogLik: ...


class Maximum(NamedTuple):
    """This is the maximum of the likelihood, with any group effects integrated out."""

    terms: Floats | None
    """They have a value for each observation, and sum to the maximum."""
    n_params: int
    pointwise: bool = True
    """If this is false, the terms are only shares of a marginal likelihood."""
    obstacle: str = ""
    """This says why there are no terms."""


@dataclass(frozen=True, eq=False)
class IntegratedEffects:
    """The model's density and terms have integrated out these group effects."""

    groups: Indices
    """This is each observation's group. Given a point, different groups are independent."""
    given: LogLik
    """The terms given draws of the effects, with `at_mean`."""
    each: Callable[[Floats, Sequence[Indices], Indices], Floats]
    """It takes points, sets of observations and the observations that are omitted, and gives each
    set's log-likelihood given the rest.
    """


@dataclass(frozen=True, eq=False)
class DefaultPrior:
    """Some of the model's priors were chosen for the user, so its scores must not rest on them."""

    widening: float
    widened: Callable[[], Any]
    """Fit the model again with those priors `widening` times as wide, and return that `Model`."""
    log_widening: Callable[[Floats], Floats]
    """Return the log ratio of the wider prior to the model's own at (n, dim) points."""
    informs_alone: Callable[[Indices], bool]
    """Given each observation's set, say whether one set alone informs some parameter."""


@dataclass(frozen=True, eq=False)
class Relearning:
    """The data set the model's priors or knots, so those of a refit come from its training data."""

    model: Callable[[Indices, int], Any]
    """Given training observations and n, fit the first n with the knots and priors that the
    training ones give, and return that `Model`."""
    has_knots: bool
    priors_differ: Callable[[Indices], bool]
    """Say whether these training observations would give priors unlike the model's own."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """This says how a model's functions may be called, and what they cost."""

    built_in: bool = False
    """The functions are heldout's own, and so need no checking."""
    thread_safe: bool = False
    """They may run in several threads at once, which compiled ones often may not."""
    all_terms_at_once: bool = False
    """One observation's term costs as much as all of them, as in a compiled program."""
    compiled_on_demand: bool = False
    """`gradient` and the like are compiled when first called, and so are not checked before."""
    term_work: float | None = None
    """One term takes this much work. The unit is a simple term in NumPy, or about 5 ns."""
    sampler_points: float | None = None
    """One run of the sampler evaluates this many points. By default it is taken to be NUTS."""
