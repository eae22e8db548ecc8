"""How sensitive each of a model's parameters is to the prior."""

from collections.abc import Iterator

import numpy as np

from heldout.comparison.sensitivity.reach import log_prior_at, parameter_names, unscaled_finding
from heldout.core.mixing import effective_size
from heldout.core.pareto import k_threshold
from heldout.core.power_scaling import THRESHOLD, noise_floor, sensitivity_of
from heldout.core.smoothing import smooth
from heldout.core.types import Floats
from heldout.models.model import Model
from heldout.results.finding import Finding
from heldout.results.sensitivity import ModelSensitivity
from heldout.scoring.units import Units

# So many terms of the log-likelihood, 16 MB, are evaluated at a time.
_BAND_VALUES = 2**21


def of_parameters(name: str, model: Model, units: Units) -> tuple[ModelSensitivity, list[Finding]]:
    """Return each parameter's sensitivities, and its moments under the scaled priors."""
    points, weights = model.flat_points, model.draw_weights()
    log_prior = log_prior_at(model, points)
    parts = np.array([log_prior, _log_likelihood(model, units)])
    values = np.asarray(model.constrain(points)) if model.constrain else points
    prior, likelihood = np.transpose([sensitivity_of(one, weights, parts) for one in values.T])

    mean, sd = _moments(values, weights)
    moments, findings = {}, list(_findings(model, parts, prior))
    for word, power in (("weaker", 0.5), ("stronger", 2.0)):
        with np.errstate(divide="ignore"):
            scaled = smooth(np.log(weights) + (power - 1) * log_prior)
        moved = _moments(values, np.exp(scaled.log_weights))
        if scaled.pareto_k > k_threshold(len(points)):
            moved = np.full_like(moved, np.nan)
            message = (
                f"The {word} prior moves the posterior further than these draws reach (Pareto k is "
                f"{scaled.pareto_k:.2f}), so its means and SDs are left out. Refit to see them."
            )
            findings.append(Finding("no_scaled_means", message))
        moments[f"mean_{word}"], moments[f"sd_{word}"] = moved

    names = parameter_names(model)
    result = ModelSensitivity(
        name=name, parameters=names, prior=prior, likelihood=likelihood, mean=mean, sd=sd, **moments
    )
    return result, findings


def _log_likelihood(model: Model, units: Units) -> Floats:
    """Return the likelihood that the posterior holds, with its weights or counts, at each draw."""
    points, rows = model.flat_points, units.kept
    bands = np.array_split(points, min(len(points) * len(rows) // _BAND_VALUES + 1, len(points)))
    # A model's weights hold any counts already.
    powers = units.row_counts if model.weights is None else model.weights[rows]
    if powers is None:
        return np.concatenate([model.joint(band, rows) for band in bands])
    held = np.flatnonzero(powers)
    return np.concatenate([model.log_lik(band, rows[held]) @ powers[held] for band in bands])


def _moments(values: Floats, weights: Floats) -> Floats:
    mean = weights @ values
    return np.array([mean, np.sqrt(weights @ np.square(values - mean))])


def _findings(model: Model, parts: Floats, prior: Floats) -> Iterator[Finding]:
    if np.ptp(parts[0]) < 1e-9:
        yield Finding(
            "flat_prior",
            "The top level of the prior is flat, so no power changes the posterior, and this check "
            "cannot see whether any bounds matter.",
        )
        return
    if (unscaled := unscaled_finding(model)) is not None:
        yield unscaled
    # Uneven weights lower the effective sample size by this factor.
    evenness = 1 / np.square(model.draw_weights()).sum() / len(model.flat_points)
    of_prior, of_likelihood = (
        noise_floor(part, evenness * effective_size(part.reshape(model.points.shape[:2])))
        for part in parts
    )
    if of_prior > THRESHOLD / 2:
        yield Finding(
            "noisy_sensitivity",
            f"Monte Carlo error alone gives sensitivities to the prior of about {of_prior:.2f}, so "
            f"one near {THRESHOLD} means little. Take more draws.",
        )
    if of_likelihood > THRESHOLD / 2 and (prior >= THRESHOLD).any():
        yield Finding(
            "more_draws",
            "Monte Carlo error alone gives sensitivities to the likelihood of about "
            f"{of_likelihood:.2f}, so a weak likelihood may pass for a conflict. Take more draws.",
        )
