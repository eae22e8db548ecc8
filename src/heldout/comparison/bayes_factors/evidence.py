"""A model's marginal likelihood, with the findings that qualify it or cast doubt on it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.comparison.bayes_factors.posterior import PosteriorIntegral, integrate_posterior
from heldout.comparison.bayes_factors.prior.integral import (
    ImproperPrior,
    Prior,
    PriorIntegral,
    integrate_prior,
    prior_of,
)
from heldout.comparison.bayes_factors.sampling import MOST_ERROR
from heldout.core.types import Indices
from heldout.models.failures import EXPECTED_FAILURES, reporting_failures
from heldout.models.model import Model, model_of
from heldout.repair.checks import check_density_fits_draws
from heldout.repair.posteriors import RepairError
from heldout.results.evidence import Evidence
from heldout.results.finding import Finding
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.loading import saved_fit
from heldout.scoring.units import numbers
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted, listing

# These findings of a model concern only the leaving out of observations.
_OF_SCORES = ("lagged_outcome", "whole_weights", "switched_labels")
# Sampling may be all but exact. Quadratures and continued tails still err by about this much.
_LEAST_ERROR = 0.001


@working("Computing the marginal likelihood")
def evidence(
    model: Any, seed: int | None = None, *, log_jacobian: ArrayLike | None = None
) -> Evidence:
    """Estimate a model's log marginal likelihood: the log probability of its data under its prior.

    The prior must be proper, but need not be normalised. Its own integral is divided out, so a
    program may drop constants, and bound or order its parameters. The result depends on the widths
    of the priors however much data there is; `bayes_factors` shows by how much. The `log_lik` of
    your own `Model` must keep every constant, which cannot be checked.

    Args:
        model: the result of `fit`, `from_stan` or another adapter, a `Model`, or a saved fit.
        seed: the same seed gives the same result. The result records the one used.
        log_jacobian: a value for each observation, if the model is of a transformed response. For
            a program of log(y), -log(y) gives the marginal likelihood of y. `fit` needs none.

    >>> import heldout as ho
    >>> counts = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 2, 2, 6, 9, 14]}
    >>> model = ho.fit("y ~ x", counts, family="poisson", prior_sd=1, seed=1)
    >>> round(ho.evidence(model, seed=1).log_marginal)
    -14
    """
    seed = settled_seed(seed)
    result = Marginal.of(checked_model(model), seed, log_jacobian).evidence
    warn_of_doubts(result.findings, "This marginal likelihood is not reliable.")
    return result


def checked_model(source: Any) -> Model:
    """Return a source as a model that has a marginal likelihood, or refuse it."""
    if (model := model_of(source) or saved_fit(source)) is None:
        raise InputError(
            "A marginal likelihood needs the model's prior, which draws and scores do not hold. "
            "Pass the result of heldout.fit, from_stan or another adapter, or a heldout.Model."
        )
    if model.survey is not None:
        raise InputError(
            "A survey fit has no marginal likelihood: its weighted likelihood is no probability of "
            "the data, and ignores the clusters. Rank such fits with compare."
        )
    return model


@dataclass(frozen=True, eq=False)
class Marginal:
    """A model's marginal likelihood, with the two integrals whose ratio it is."""

    model: Model
    prior: Prior
    of_prior: PriorIntegral
    of_posterior: PosteriorIntegral
    evidence: Evidence

    @classmethod
    def of(cls, model: Model, seed: int, log_jacobian: ArrayLike | None = None) -> "Marginal":
        """Compute both integrals, or raise `InputError` if either cannot be computed."""
        model, rng = reporting_failures(model), np.random.default_rng(seed)
        every, shift = np.arange(model.n_obs), 0.0
        if log_jacobian is not None:
            terms = numbers(log_jacobian, model.observations, "log_jacobian", every)
            shift = float(terms @ model.weight_of(every))
        prior, of_prior = _prior_integral(model, rng)
        try:
            of_posterior = integrate_posterior(model, rng)
        except EXPECTED_FAILURES as error:
            raise InputError(f"The posterior could not be integrated: {error}.") from error
        integral = of_posterior.integral
        if not math.isfinite(integral.log_value):
            raise InputError(
                "The posterior could not be integrated: neither a proposal nor the model's own "
                "draws cover it. Sample for longer, with MCMC, or compare the models by loo."
            )
        mcse = math.sqrt(integral.error**2 + of_prior.variance + _LEAST_ERROR**2)
        result = Evidence(
            log_marginal=integral.log_value + of_posterior.correction - of_prior.log_mass + shift,
            mcse=mcse,
            pareto_k=max(integral.pareto_k, of_prior.pareto_k),
            method="bridge" if of_posterior.is_bridged else "importance",
            n_draws=len(integral.sample.points),
            n_obs=model.n_obs,
            seed=seed,
            description=model.description,
            findings=(
                *_doubts(of_posterior, mcse),
                *_undeclared_bounds(model, prior, of_prior),
                *_inherited(of_posterior),
                *_notes(of_posterior),
            ),
        )
        return cls(model, prior, of_prior, of_posterior, result)


def _prior_integral(model: Model, rng: np.random.Generator) -> tuple[Prior, PriorIntegral]:
    """Return the model's prior and its integral, or refuse the model and give the remedy."""
    remedy = "Use independent priors and non-centred effects, or compare the models by loo."
    try:
        prior = prior_of(model)
        if prior.is_subtracted:
            remedy = "Give the Model a prior_density=, so that no likelihood has to be subtracted."
        return prior, integrate_prior(prior.density, rng)
    except ImproperPrior as error:
        raise _improper(model, error) from None
    except EXPECTED_FAILURES as error:
        raise InputError(f"The prior could not be integrated: {error}. {remedy}") from error


def _named(model: Model, coordinates: Indices) -> str:
    """Name the parameters that some coordinates belong to."""
    names = model.owners or (model.names if len(model.names or ()) == model.n_params else None)
    if names is None:
        return f"coordinate {listing(coordinates.tolist())} (counting from 0)"
    return quoted(list(dict.fromkeys(names[j] for j in coordinates)))


def _improper(model: Model, error: ImproperPrior) -> InputError:
    which = _named(model, error.coordinates)
    why = "Its integral is infinite, as that of a flat prior is"
    if error.together:
        why = "It is flat when they move together, as when only their differences have priors"
    return InputError(
        f"The prior of {which} is improper, so the model has no marginal likelihood. {why}. Give a "
        "proper prior that you believe, and declare the bounds of a uniform one; or compare the "
        "models by loo, which needs none."
    )


def _doubts(found: PosteriorIntegral, mcse: float) -> Iterator[Finding]:
    """Yield the findings that make the estimate unreliable."""
    model, integral = found.posterior.model, found.integral
    remedy = (
        "Sample for longer, or reparameterise the model so that its posterior is nearer normal."
    )
    if not found.modes.complete:
        yield Finding(
            "missed_mode",
            "The chains disagree, or the posterior has mirror images or relabellings, and not all "
            "its modes could be found. Each adds to the marginal likelihood. Order the components "
            "or fix the signs, which leaves it the same under a symmetric prior, and sample again.",
        )
    if not integral.is_sound:
        yield Finding(
            "noisy_evidence",
            f"The proposal does not cover the posterior (Pareto k is {integral.pareto_k:.2f}), so "
            f"the estimate may be off by far more than its Monte Carlo error. {remedy}",
        )
    elif mcse > MOST_ERROR:
        yield Finding(
            "noisy_evidence",
            f"The Monte Carlo error is {mcse:.2f}, and the work allowed did not bring it under "
            f"{MOST_ERROR}. {counted(len(found.posterior.kept), 'parameter')} had to be sampled. "
            + remedy,
        )
    if model.weights is not None and (model.weights % 1).any():
        yield Finding(
            "weighted_likelihood",
            "The likelihood's terms are raised to fractional powers, so it is no probability of "
            "the data, and a Bayes factor changes with the scale of the weights. Compare by loo.",
        )
    if model.log_q is None:
        try:
            with np.errstate(all="ignore"):
                thinned = model.points[:, :: max(len(model.flat_points) // 250, 1)]
                check_density_fits_draws(model, thinned, np.random.default_rng(0))
        except RepairError as error:
            yield Finding("not_converged", f"Either the chains have not converged, or {error}.")


def _undeclared_bounds(model: Model, prior: Prior, of_prior: PriorIntegral) -> list[Finding]:
    """Report parameters that the likelihood needs to be positive, though their prior does not.

    The sampler never goes below 0, so the draws are right. But the prior's mass there is counted
    against the model, which its author hardly meant.
    """
    # About 2% of a normal prior lies further than 1.5 interquartile ranges below its median.
    reaches_below = of_prior.medians < 1.5 * of_prior.spreads
    suspects = np.flatnonzero(reaches_below & (model.flat_points > 0).all(axis=0))
    if model.evaluation.built_in or not len(suspects):
        return []
    whole = replace(prior.density, function=model.log_density)
    near_zero = 1e-3 * prior.density.scales
    try:
        above, below = (whole.along(suspects, way * near_zero[suspects]) for way in (1, -1))
        of_own = replace(whole, function=prior.function).along(suspects, -near_zero[suspects])
    except EXPECTED_FAILURES:
        return []
    if not len(found := suspects[np.isfinite(above) & ~np.isfinite(below) & (of_own != -np.inf)]):
        return []
    message = (
        f"The likelihood is not defined where {_named(model, found)} is negative, but the prior "
        "has mass there, so the marginal likelihood is too low. Declare the lower bound."
    )
    return [Finding("bounded_support", message)]


def _inherited(found: PosteriorIntegral) -> Iterator[Finding]:
    """Yield those of the model's own findings that bear on its marginal likelihood.

    An importance sample does not rely on the model's draws. So divergences no longer matter once
    the effects are integrated out, nor do chains in different modes once all the modes are found.
    """
    mended = [*_OF_SCORES]
    if found.is_reliable and not found.is_bridged:
        if found.posterior.integrator is not None:
            mended += ["divergences", "few_divergences"]
        if len(found.modes.found) > 1:
            mended.append("not_converged")
    return (one for one in found.posterior.model.findings if one.code not in mended)


def _notes(found: PosteriorIntegral) -> Iterator[Finding]:
    """Yield what the estimate assumes and how it was made. None of this makes it unreliable."""
    model, integrator = found.posterior.model, found.posterior.integrator
    if not model.checked_constants:
        yield Finding(
            "assumed_constants",
            "This assumes that log_lik keeps every constant of the data's density, such as "
            "-log(2 pi) / 2 or -log(y!), which cannot be checked. If it drops any, the result is "
            "off by their sum, and so is a Bayes factor unless both models drop the same.",
        )
    if model.prior_from_data:
        yield Finding(
            "prior_from_data",
            "Some priors are defaults that were scaled to the data, and state nobody's belief. A "
            "Bayes factor depends on them. To report one, choose the priors yourself.",
        )
    if model.unscored:
        yield Finding(
            "conditional_evidence",
            f"This is the probability of the scored data given {quoted(model.unscored)}, which the "
            "model also observes. For that of all the data, name them all in the adapter's var=.",
        )
    if integrator is not None:
        yield Finding("integrated", f"The model's {integrator.description} were integrated out.")
    if len(found.modes.found) > 1:
        yield Finding("several_modes", f"It is summed over {len(found.modes.found)} modes.")
    elif not found.modes.searched and model.known_modes is None and integrator is None:
        yield Finding(
            "modes_unsearched",
            "The model is too large for a search for other modes. If it is a mixture or has latent "
            "factors, order its components and fix their signs, or the estimate may be too low.",
        )
