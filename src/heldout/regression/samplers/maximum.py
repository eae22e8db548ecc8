"""The maximum of a regression's likelihood, with its effects integrated out."""

from functools import partial
from itertools import pairwise

import numpy as np

from heldout.core.modes.newton import Ellipsoid, find_mode
from heldout.core.types import Floats
from heldout.effects.blockwise.rules import hermite
from heldout.models.capabilities import Maximum
from heldout.regression.multilevel.approximation import LaplaceMarginal, QuadraticLikelihood
from heldout.regression.multilevel.marginal import (
    effects_per_group,
    marginal_by,
    marginal_lppd,
    marginal_of,
)
from heldout.regression.parameters import Parameters
from heldout.regression.posterior import Posterior
from heldout.regression.regression import Regression
from heldout.regression.samplers.modes import modes_beside
from heldout.regression.weighting import WEIGHT

# An SD this far below the response's is rounding error: the likelihood has no maximum.
_LEAST_LOG_NOISE = -15.0
_ORDERS = (5, 7, 11, 17, 25, 35)
_QUADRATURE_ERROR = 0.005
# One of Newton's steps may take this many terms, or about two seconds.
_MOST_TERMS = 5e7


def maximum_of(regression: Regression, points: Floats) -> Maximum:
    """Search from the posterior draws, where the marginal likelihood can be computed accurately."""
    posterior, n_rows = regression.posterior, len(regression.rows)
    if WEIGHT in regression.data.given:
        obstacle = "A survey's weighted likelihood has no deviance, AIC or BIC. Use LOO."
        return Maximum(None, len(posterior.parameters.all), obstacle=obstacle)
    if posterior.parameters.n_tilts:
        obstacle = (
            f"{regression.formula} has imputed predictors, whose own model AIC and BIC would not "
            "count fairly, so it has no deviance, AIC or BIC. Use LOO or WAIC."
        )
        return Maximum(None, posterior.parameters.tilt.start, obstacle=obstacle)
    defaults = _unconfined(regression)
    flat, n_params = Posterior(defaults, posterior.likelihood, flat=True), len(defaults.all)
    reported, own = posterior.parameters.reported(points), slice(defaults.n_coefficients)
    typical = np.median(reported, axis=0)
    # The medians of nearly collinear columns' coefficients need not fit together.
    typical[own] = reported[:, own].mean(axis=0)
    typical = defaults.locate(typical)
    if regression.family.measure == "density" and n_params > n_rows:
        terms = None
    elif not flat.multilevel:
        terms = _of_terms(flat, typical)
    elif (marginal := marginal_of(flat)) is not None:
        terms = _of_terms(marginal, typical)
    elif flat.linear:
        terms = _of_normal_effects(flat, typical)
    elif (terms := _by_quadrature(flat, typical)) is None:
        obstacle = (
            f"The likelihood of {regression.formula} cannot be integrated over its effects "
            "accurately, so it has no deviance, AIC or BIC. That needs a few effects of a single "
            "grouping, or a gaussian or lognormal response with one sigma. Use LOO."
        )
        return Maximum(None, n_params, obstacle=obstacle)
    obstacle = (
        f"The likelihood of {regression.formula} has no maximum, so it has no deviance, AIC or "
        "BIC. The model has too many parameters for its data; LOO and WAIC still apply."
    )
    lppd = partial(marginal_lppd, posterior, points) if flat.multilevel else None
    return Maximum(terms, n_params, not flat.multilevel, obstacle * (terms is None), lppd)


def _unconfined(regression: Regression) -> Parameters:
    """Return the fit's parameters with their default ranges, which no user's prior has bounded."""
    fitted = regression.parameters
    others = set(fitted.names[fitted.n_coefficients :])
    return regression.assembly.as_written(others.intersection(regression.priors))


def _of_terms(flat: Posterior, typical: Floats) -> Floats | None:
    """Return the terms at the highest peak. Those of a marginal likelihood are equal shares."""
    parameters, likelihood = flat.parameters, flat.likelihood
    start = parameters.start()
    near = Ellipsoid(typical, start.root)
    # A marginal likelihood is dear, and has no more digits than its integrals.
    summit = partial(find_mode, flat, tolerance=1e-6 if parameters.effects else 1e-9)
    # Neither a dispersion nor a prior can hide a peak of a log-concave family's likelihood.
    if parameters.effects or not likelihood.family.log_concave:
        first = find_mode(flat, near, tolerance=1e-3)
        others = [one for one in modes_beside(first, flat, near) if one is not first]
        peaks = [summit(mode.shape) if mode.found else mode for mode in (first, *others)]
    else:
        peaks = [summit(near)]
    if not peaks[0].found:
        peaks.append(summit(start))
    best = max(peaks, key=lambda peak: peak.log_density)
    if not best.found:
        return None
    n_rows = len(likelihood.data)
    if parameters.effects:
        return np.full(n_rows, best.log_density / n_rows)
    return flat.log_lik(best.shape.centre[None], np.arange(n_rows))[0]


def _of_normal_effects(flat: Posterior, typical: Floats) -> Floats | None:
    """Return equal shares of the maximum, for which Laplace's approximation is exact."""
    quadratic = QuadraticLikelihood.of(flat, np.zeros((1, flat.parameters.dim)))
    marginal, start = LaplaceMarginal(quadratic, profiled=True), typical[quadratic.hyper]
    best = find_mode(marginal, Ellipsoid(start, np.eye(len(start))), tolerance=1e-5)
    n_rows, n_noises = len(flat.likelihood.data), len(flat.parameters.defaults.extras)
    noise = best.shape.centre[:n_noises]
    if not best.found or (noise < _LEAST_LOG_NOISE).any():
        return None
    return np.full(n_rows, best.log_density / n_rows)


def _by_quadrature(flat: Posterior, typical: Floats) -> Floats | None:
    """Return equal shares of the maximum by the first rule that a finer one agrees with there."""
    n_slots, n_rows = effects_per_group(flat), len(flat.likelihood.data)
    shape = Ellipsoid(typical, flat.parameters.start().root)
    for orders in pairwise(_ORDERS) if n_slots else ():
        if orders[0] ** n_slots * n_rows * (len(typical) + 1) > _MOST_TERMS:
            break
        marginal, finer = (marginal_by(flat, [hermite(order, n_slots)]) for order in orders)
        if _agree(marginal, finer, shape.centre):
            shape, height, found = find_mode(marginal, shape, tolerance=1e-4)
            if found and _agree(marginal, finer, shape.centre):
                return np.full(n_rows, height / n_rows)
    return None


def _agree(one: Posterior, other: Posterior, point: Floats) -> bool:
    heights = [float(posterior.log_density(point[None])[0]) for posterior in (one, other)]
    return abs(heights[0] - heights[1]) < _QUADRATURE_ERROR
