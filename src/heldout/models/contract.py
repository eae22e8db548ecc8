"""What a model may declare beyond its draws, density and terms, by what that makes possible.

Each class names some optional keywords of `Model`, and a keyword that is left out becomes an
attribute of None. Functions take many points at once, as (n, dim) on the unconstrained scale.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from heldout.core.modes.newton import Mode
from heldout.core.survey import SurveyDesign
from heldout.core.types import Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Column, Observations
from heldout.models.capabilities import (
    DefaultPrior,
    Evaluation,
    EventRisk,
    IntegratedEffects,
    Maximum,
    NewData,
    NewRows,
    Predictive,
    Relearning,
    UnscaledPriors,
)
from heldout.results.description import Description
from heldout.results.finding import Finding

OfPoints = Callable[[Floats], Floats]
OfObservations = Callable[[Floats, Indices], Floats]
Refit = Callable[[Indices, int], Floats]


class Likelihood(TypedDict, total=False):
    """For right scores where the likelihood is not the plain sum of `log_lik`'s terms.

    Attributes:
        joint: points, indices -> (n,), those observations given the rest. Give it when each term
            of `log_lik` is conditional on the others. `Model.dependent` is then true; otherwise
            `Model.joint` is the terms' sum.
        given_kept: points, sets of observations, omitted observations -> (n, len(sets)), each set
            given those that are not omitted. With `joint`, it makes refits quicker to score.
        given: which other observations each term is conditional on. It is "past" in an
            autoregression, where the terms add up, and "others" for all the rest. Scores of the
            two kinds are never ranked together. The default is "others" if there is a `joint`,
            and otherwise None: the terms are independent, and so are of both kinds.
        given_others: for terms given the past, a function that returns the same posterior as a
            `Model` whose terms are given all the others, or raises `InputError` if it cannot.
        weights: (n_obs,), where `log_density` holds `weights * log_lik`. Leaving an observation
            out removes its weighted term, and its score is still the plain `log_lik`.
        survey: the design that a `heldout.fit` was given. Scores follow it by default.
        unscored: the names of other observed arrays, which stay in every refit.
    """

    joint: OfObservations | None
    given_kept: Callable[[Floats, Sequence[Indices], Indices], Floats] | None
    given: str | None
    given_others: Callable[[], Any] | None
    weights: ArrayLike | None
    survey: SurveyDesign | None
    unscored: Sequence[str]


class Sampling(TypedDict, total=False):
    """For repairs and refits of harder posteriors, and for draws that are not exact.

    Attributes:
        gradient: points -> (n, dim), the gradient of `log_density`.
        refit: kept indices, seed -> (chain, draw, dim), the model's own sampler.
        log_q: (chain, draw), the log density of the approximation that the draws came from.
        seed: the seed of the draws, which makes their repairs repeatable too.
        findings: what the sampler has to report, such as divergences. Every score carries them.
    """

    gradient: OfPoints | None
    refit: Refit | None
    log_q: ArrayLike | None
    seed: int | None
    findings: Sequence[Finding | None]


class Priors(TypedDict, total=False):
    """For `sensitivity`.

    Attributes:
        log_prior: points -> (n,), the log prior up to a constant, without the Jacobian. Of a
            hierarchy, give only the top level.
        names: the names of the parameters that `constrain` returns.
        constrain: points -> (n, len(names)), the parameters on their own scales.
        unscaled_priors: a function that names the priors that `log_prior` does not scale.
    """

    log_prior: OfPoints | None
    names: Sequence[str] | None
    constrain: OfPoints | None
    unscaled_priors: Callable[[], UnscaledPriors] | None


class WholePrior(TypedDict, total=False):
    """For `evidence` and `bayes_factors`.

    Attributes:
        prior_density: points -> (n,), `log_density` without the likelihood, up to a constant.
            Unlike `log_prior`, it has the Jacobian and every level of a hierarchy. Without it the
            likelihood is subtracted, which leaves only rounding error far from the posterior.
        non_centred_prior: `prior_density` with its effects standardised, if that leaves its
            integral, and the prior of the other parameters, as they are. It spares integrating a
            large field out of the prior.
        owners: (dim,), the name of the parameter or array that each coordinate belongs to.
        prior_from_data: whether any prior was scaled to the data, as default priors often are.
        checked_constants: whether `log_lik` has been checked to keep every constant of the data's
            density. Otherwise the result says that it assumes so.
    """

    prior_density: OfPoints | None
    non_centred_prior: OfPoints | None
    owners: Sequence[str] | None
    prior_from_data: bool
    checked_constants: bool


class Outcome(TypedDict, total=False):
    """For `compare` to check that models score the same data in the same way.

    Attributes:
        y: the observed data.
        trials: (n_obs,), for a binomial response.
        measure: "density" or "mass".
        is_mass: (n_obs,), true where a term is a probability though the outcome has a density: a
            censored value, or a hurdle's zero.
    """

    y: ArrayLike | None
    trials: ArrayLike | None
    measure: str | None
    is_mass: ArrayLike | None


class Labels(TypedDict, total=False):
    """For names in messages and reports, pairing observations by label, and `by="column"`.

    Attributes:
        name: what a comparison calls the model, if it is passed in a list.
        description: its formula, likelihood, priors and sampler, for the methods of a report.
        layout: the labels of the observations.
        column: a function from the name of a column of the data to its values.
        whole_table: the rows before any were left out, of which `layout` picks some. A survey's
            design is read from all of them.
        other_columns: the names that `column` takes, less those of the outcome. Times, groups and
            places are sought among them, to test whether the residuals are dependent. None says
            that rows are copies of each other, as under `counts=`, and so cannot be tested.
    """

    name: str
    description: Description | None
    layout: Layout | None
    column: Column | None
    whole_table: Observations | None
    other_columns: Sequence[str] | None


class Prediction(TypedDict, total=False):
    """For `predictions`, `average` and `lppd(data=)`.

    Attributes:
        predictive: the predictive distribution of the observations.
        apart: for dependent terms, a function from a label for each observation to the same `Model`
            with a `predictive` that is given only the observations with other labels.
        new_data: predictions and scores for another table.
        new_rows: a function from a test table to its `NewRows`, for `predictions(new_data=)`.
        event_risk: points, indices, time -> (n, len(indices)), the probability of an event by that
            time. It declares that the outcome is a time to an event. Without it, the risks of a
            right-censored outcome are estimated from `predictive`'s draws.
    """

    predictive: Predictive | None
    apart: Callable[[Indices], Any] | None
    new_data: NewData | None
    new_rows: Callable[[Any], NewRows] | None
    event_risk: EventRisk | None


class Rebuilding(TypedDict, total=False):
    """For AIC and BIC, and for checks that need the model under other priors, as `fit` allows.

    Attributes:
        maximum: a function that gives the `Maximum` of the likelihood.
        default_prior: how to widen any priors that the user did not choose, to check the scores.
        relearning: how refits get knots and priors that the held-out observations had no part in.
    """

    maximum: Callable[[], Maximum] | None
    default_prior: DefaultPrior | None
    relearning: Relearning | None


class Computation(TypedDict, total=False):
    """For speed: what heldout would otherwise have to find out, or to assume cautiously.

    Attributes:
        evaluation: how the functions may be called, and what they cost.
        integrable: whether local effects may be found and integrated out, as they are by default.
        integrator: a function from the model to the `Integrator` of its effects, which then need
            not be found, or to None. It may serve a model whose terms are dependent.
        effects: the group effects that have already been integrated out.
        known_modes: every mode of the posterior, which spares the search for them. If the last
            coordinates are group effects, the modes may be those with the effects integrated out.
        hidden_peaks: whether a group's effects may have a second peak that no draw visits, as under
            a likelihood that discounts outliers. LOO then looks for one, whatever Pareto k says.
    """

    evaluation: Evaluation
    integrable: bool
    integrator: Callable[[Any], Any] | None
    effects: IntegratedEffects | None
    known_modes: Sequence[Mode] | None
    hidden_peaks: bool


class Capabilities(
    Likelihood, Sampling, Priors, WholePrior, Outcome, Labels, Prediction, Rebuilding, Computation
):
    """All the optional keywords of `Model`."""
