"""The records and protocols that a model passes for the keywords in `contract.py`."""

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
    intervals: Floats | None = None
    """The two ends, as (2, n), where an outcome is known to lie between them, and else NaN."""

    @classmethod
    def between(cls, lower: Floats, upper: Floats) -> "Censoring | None":
        """Return it from each outcome's bounds, or None if all pairs of them are equal."""
        left, right, apart = np.isinf(lower), np.isinf(upper), lower < upper
        closed = apart & ~left & ~right
        intervals = np.where(closed, [lower, upper], np.nan) if closed.any() else None
        return cls(left, right, intervals) if apart.any() else None

    @property
    def censored(self) -> Flags:
        """Mark the observations that are censored in any way."""
        closed = False if self.intervals is None else ~np.isnan(self.intervals[0])
        return self.left | self.right | closed

    def bounds(self, y: Floats) -> Floats:
        """Return each outcome's lower and upper bound, as (2, n)."""
        ends = np.array([np.where(self.left, -np.inf, y), np.where(self.right, np.inf, y)])
        if self.intervals is None:
            return ends
        return np.where(np.isnan(self.intervals), ends, self.intervals)


class Predictive(Protocol):
    """The predictive distribution of a model's own observations, at (n, dim) points.

    Each result is shaped (n, len(indices)). If the model's terms are conditional on the other
    observations, so are these. A model that can only simulate returns None from the other methods.
    """

    @property
    def bounded(self) -> bool:
        """Whether the outcome is known to be one of a few categories, or a count of trials."""

    @property
    def censoring(self) -> Censoring | None:
        """None if every outcome was seen exactly."""

    @property
    def predictors(self) -> tuple[str, ...]:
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
    """Predictions and scores for a table that the model was not fitted to."""

    def predict(self, new_data: Any = None, *, seed: int | None = None) -> Floats: ...

    def log_lik_of(self, new_data: Any) -> LogLik: ...


EventRisk = Callable[[Floats, Indices, float], Floats]


class NewRows(NamedTuple):
    """The rows of a test table, with what the model predicts for them."""

    loglik: Any
    """Their log-likelihood, as `heldout.read` takes it. It holds any outcomes and labels."""
    points: Floats
    """Draws from the posterior of the fitted rows, as (n, dim)."""
    predictive: Predictive
    """The new rows' distribution. It is evaluated only at `points`."""
    event_risk: EventRisk | None = None
    """As the keyword of `Model`, for the new rows."""


class Maximum(NamedTuple):
    """The maximum of the likelihood, with any group effects integrated out."""

    terms: Floats | None
    """A value for each observation. They sum to the maximum, and are None if there is none."""
    n_params: int
    pointwise: bool = True
    """False if the terms are only shares of their groups' marginal likelihoods."""
    obstacle: str = ""
    """The reason why there are no terms."""
    marginal_lppd: Callable[[], float] | None = None
    """Where effects were integrated out, gives the lppd that the maximum can be compared with."""


@dataclass(frozen=True, eq=False)
class IntegratedEffects:
    """Group effects that have been integrated out of the model's density and terms."""

    groups: Indices
    """Each observation's group. Given a point, different groups are independent."""
    given: LogLik
    """The terms given draws of the effects, with `at_mean`."""
    each: Callable[[Floats, Sequence[Indices], Indices], Floats]
    """points, sets of observations, omitted observations -> each set's log-likelihood given the
    observations that are neither in it nor omitted.
    """


@dataclass(frozen=True, eq=False)
class DefaultPrior:
    """Priors that were chosen for the user, with the means to check that no score rests on them."""

    widening: float
    widened: Callable[[], Any]
    """Fit the model again with those priors `widening` times as wide, and return that `Model`."""
    log_widening: Callable[[Floats], Floats]
    """Return the log ratio of the wider prior to the model's own at (n, dim) points."""
    informs_alone: Callable[[Indices], bool]
    """Given each observation's set, say whether one set alone informs some parameter."""
    unshrunk: Callable[[], Any]
    """If a shrinkage prior seems to hide effects, return the `Model` without it, and else None."""


@dataclass(frozen=True, eq=False)
class Relearning:
    """For a model whose knots or priors come from its data: how to take them from training rows."""

    model: Callable[[Indices, int], Any]
    """Given training observations and n, fit the first n with the knots and priors that the
    training ones give, and return that `Model`."""
    has_knots: bool
    priors_differ: Callable[[Indices], bool]
    """Say whether these training observations would give priors unlike the model's own."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How a model's functions may be called, and what they cost. Budgets of work use the costs."""

    built_in: bool = False
    """The functions are heldout's own, and so need no checking."""
    thread_safe: bool = False
    """They may run in several threads at once, which compiled ones often may not."""
    all_terms_at_once: bool = False
    """One observation's term costs as much as all of them, as in a compiled program."""
    terms_in_density: bool = False
    """The terms are proved to be parts of `log_density`, and so are finite wherever it is."""
    compiled_on_demand: bool = False
    """`gradient` and the like are compiled when first called, and so are not checked before."""
    term_work: float | None = None
    """The cost of one term. The unit is a simple term in NumPy, or about 5 ns."""
    sampler_points: float | None = None
    """How many points one run of the sampler evaluates. By default, as many as NUTS would."""
