"""Sampling a regression that has group effects or smooths."""

import math
from typing import Any, NamedTuple

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.mixing import HIGHEST_R_HAT
from heldout.core.modes.newton import Mode
from heldout.core.samplers.alternating import alternating
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler, unobserved
from heldout.core.samplers.independence import covering, independence
from heldout.core.samplers.proposals import Proposal, WeightedSample, tuned
from heldout.core.types import Floats
from heldout.regression.multilevel.approximation import (
    LaplaceMarginal,
    QuadraticLikelihood,
    centre_of,
    laplace_fit,
)
from heldout.regression.posterior import Posterior
from heldout.regression.samplers.convergence import LEAST_ESS, mixing
from heldout.regression.samplers.modes import leverage_of
from heldout.regression.terms import ETA
from heldout.support.errors import InputError

# The independence sampler factorises about four times for each draw.
_MOST_INDEPENDENT_WORK = 1e5
# The factorisations of a large normal model may take about 12 s, and those of each pilot a fifth
# of that. With more draws for each, the hyperparameters would have too few effective ones.
_SAMPLING_WORK, _PILOT_SHARE, _MOST_REPEATS = 2.4e9, 0.2, 6
# Short pilots can cover sigma and three SDs. With correlated slopes in two groupings they failed.
_FEW_HYPER = 4
# Further modes are sought from fits without these shares of the rows of highest leverage.
_TRIMMED_SHARES = (0.1, 0.4)
# Two fits are different modes if some coefficient differs by this many posterior SDs.
_APART = 3.0


class LaplaceFit(NamedTuple):
    """Laplace's approximation to a multilevel posterior, about one of its modes."""

    quadratic: QuadraticLikelihood
    mode: Mode
    """This is the mode of the hyperparameters alone."""

    @property
    def centre(self) -> Floats:
        return centre_of(self.quadratic, self.mode.shape.centre)


def laplace_fits(posterior: Posterior) -> list[LaplaceFit]:
    """Return a fit for each mode, heaviest first. The points must hold the effects.

    A heavy-tailed or mixed family may have a mode that ignores the rows with outlying predictors.
    """
    family, data = posterior.likelihood.family, posterior.likelihood.data
    origin = np.zeros(posterior.parameters.dim)
    fits = [LaplaceFit(*laplace_fit(posterior, origin))]
    leverage = leverage_of(data.matrices[ETA])
    if not family.log_concave and np.ptp(leverage) > 1e-9:
        for share in _TRIMMED_SHARES:
            kept = np.argsort(leverage)[: int((1 - share) * len(data))]
            start = LaplaceFit(*laplace_fit(posterior.keeping(kept), origin)).centre
            other = LaplaceFit(*laplace_fit(posterior, _tolerating(posterior, start)))
            if other.mode.found and all(_apart(one, other) for one in fits):
                fits.append(other)
    if not np.isfinite(fits[0].mode.log_density):
        raise InputError(
            "The posterior of the group effects could not be approximated. Check the offsets, and "
            "that the priors allow plausible values."
        )
    return sorted(fits, key=lambda fit: -fit.mode.log_mass)


def sample_effects(
    fits: list[LaplaceFit], length: RunLength, rng: np.random.Generator, advance: Advance
) -> Chains:
    """Draw from the posterior about the heaviest fit, and record the mass that the others hold.

    For a normal response, the hyperparameters are drawn from their exact marginal posterior, if
    that mixes well. It is tried for a small model, for one with fields, and for one with few
    hyperparameters that cannot afford a factorisation for each draw. Any other model takes the
    alternating sampler.
    """
    quadratic, mode = fits[0]
    posterior, n_rows = quadratic.posterior, len(quadratic.posterior.likelihood.data)
    is_exact = posterior.linear and mode.found
    is_costly = quadratic.work * length.chains * length.draws > _SAMPLING_WORK
    spares = posterior.has_fields or (is_costly and len(quadratic.hyper) <= _FEW_HYPER)
    if is_exact and quadratic.work + n_rows < _MOST_INDEPENDENT_WORK:
        marginal = LaplaceMarginal(quadratic)
        if chains := independence(marginal, [mode], length, rng, advance, thrifty=True):
            return chains._replace(points=_completed(quadratic, chains.points, rng))
    elif is_exact and spares and (chains := _sparingly(fits[0], length, rng, advance)):
        return chains
    n_terms = n_rows * posterior.likelihood.cost
    chains = alternating(posterior, quadratic, mode.shape, length, rng, advance, n_terms=n_terms)
    shares = softmax(np.array([fit.mode.log_mass for fit in fits]))
    return chains._replace(missed_share=float(1 - shares[0]))


@np.errstate(all="ignore")
def _sparingly(
    fit: LaplaceFit, length: RunLength, rng: np.random.Generator, advance: Advance
) -> Chains | None:
    """Run independence chains on the hyperparameters of a large model with a normal response.

    Pilots must be short, and may miss a tail, as that of an SD near 0. A run that mixes badly is
    then taken as a long pilot. Return None if the next mixes badly too.
    """
    quadratic, marginal = fit.quadratic, LaplaceMarginal(fit.quadratic)
    n_kept, affordable = length.chains * length.draws, _SAMPLING_WORK / quadratic.work
    repeats = min(math.ceil(n_kept / affordable), _MOST_REPEATS)
    n_pilot = int(np.clip(_PILOT_SHARE * affordable, 100, 1000))
    proposal, evaluations = covering(marginal, [fit.mode], rng, n_pilot), n_pilot
    # A run that was asked to be very short would not have converged by any sampler.
    enough = min(LEAST_ESS, n_kept / 40)
    for shown in (advance, unobserved):
        chains, judged = _sharing_factors(marginal, proposal, repeats, length, rng, shown)
        evaluations += chains.evaluations
        r_hats, sizes = mixing(chains.points[..., quadratic.hyper])
        if sizes.min() >= enough and (r_hats.max() <= HIGHEST_R_HAT or enough < LEAST_ESS):
            return chains._replace(evaluations=evaluations)
        proposal = tuned(proposal, judged, rng, split=True)
    return None


def _sharing_factors(
    marginal: LaplaceMarginal,
    proposal: Proposal,
    repeats: int,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[Chains, WeightedSample]:
    """Return independence chains, and all that they proposed.

    Each factorisation serves both to judge a proposal, and for `repeats` draws of the rest.
    """
    quadratic, judged = marginal.quadratic, []

    def proposed() -> tuple[Any, Floats]:
        whitening = quadratic.given(hyper := proposal.draw(length.chains, rng))
        log_p = marginal.at(whitening)
        judged.append(WeightedSample(hyper, log_p, log_p - proposal.log_density(hyper)))
        return whitening, judged[-1].log_weights

    held, log_weights = proposed()
    points, accepted = np.empty((length.chains, length.draws, quadratic.partition.dim)), []
    # The first steps are warm-up. An independence chain forgets its start once it has moved.
    for first in range(-10 * repeats, length.draws, repeats):
        other, theirs = proposed()
        accepted.append(theirs + rng.standard_exponential(length.chains) > log_weights)
        held.adopt(other, accepted[-1])
        log_weights = np.where(accepted[-1], theirs, log_weights)
        for draw in range(max(first, 0), min(first + repeats, length.draws)):
            points[:, draw] = held.place(rng.standard_normal(held.mean.shape))
            advance(1 / length.draws)
    chains = Chains(points, Sampler.INDEPENDENCE, float(np.mean(accepted)), np.size(accepted))
    return chains, WeightedSample.joined(judged)


def _completed(quadratic: QuadraticLikelihood, hyper: Floats, rng: np.random.Generator) -> Floats:
    """Draw the coefficients and effects, which are normal given (chain, draw) hyperparameters."""
    maps = map(quadratic.given, quadratic.batches(np.concatenate(hyper)))
    points = [whitening.place(rng.standard_normal(whitening.mean.shape)) for whitening in maps]
    return np.concatenate(points).reshape(*hyper.shape[:2], -1)


def _tolerating(posterior: Posterior, point: Floats) -> Floats:
    """Return the best point that differs from this one in one of the family's own parameters.

    A fit to trimmed rows has too light a tail, say, for the outliers that it left out.
    """
    axes = np.zeros((len(posterior.parameters.extras), len(point)))
    axes[np.arange(len(axes)), list(posterior.parameters.extras.values())] = 1
    trials = np.vstack([point, *(point + step * axes for step in range(-5, 6))])
    return trials[posterior.log_density(trials).argmax()]


def _apart(fit: LaplaceFit, other: LaplaceFit) -> bool:
    """Say whether some coefficient of `other` lies far out in the posterior of `fit`."""
    z = fit.quadratic.given(fit.mode.shape.centre[None]).standardise(other.centre[None])[0]
    return bool(np.abs(z[-fit.quadratic.partition.n_coefficients :]).max() > _APART)
