"""Moves of single coefficients between the horseshoe's spike and its tails.

Given its local scale a coefficient hardly moves, and the reverse, so a Gibbs sampler takes hundreds
of steps to let a predictor in or out. These moves do it in one. They leave the product of a
quadratic and the horseshoe unchanged, and are reversible because their order is random.
"""

import math

import numba

from heldout.core.kernel.simd import routine
from heldout.core.types import Floats, Indices

# The SD of a proposal in a log local scale. The spike and the tails lie orders of magnitude apart.
_LOG_STEP = 3.0
# This share of the moves exchange two correlated columns' coefficients.
_SWAPPED_SHARE = 0.2


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def jump(
    coefficients: Floats,
    scales: Floats,
    slopes: Floats,
    precision: Floats,
    noise_precision: Floats,
    tau: Floats,
    partners: Indices,
    uniforms: Floats,
    normals: Floats,
) -> None:
    """Change each chain's coefficients and local scales in place.

    `slopes` is the quadratic's gradient at a noise SD of 1, and is kept up to date. The random
    numbers are shaped (chain, move, 3) and (chain, move, 2).
    """
    for chain in range(len(coefficients)):
        beta, scale, slope = coefficients[chain], scales[chain], slopes[chain]
        for move in range(uniforms.shape[1]):
            j = int(uniforms[chain, move, 0] * len(beta))
            kind, threshold = uniforms[chain, move, 1], math.log1p(-uniforms[chain, move, 2])
            if kind < _SWAPPED_SHARE:
                k = partners[j, int(kind / _SWAPPED_SHARE * partners.shape[1])]
                _swap(beta, scale, slope, precision, j, k, threshold / noise_precision[chain])
                continue
            curvature = noise_precision[chain] * precision[j, j]
            linear = noise_precision[chain] * slope[j] + curvature * beta[j]
            proposed = scale[j] * math.exp(_LOG_STEP * normals[chain, move, 0])
            before = _log_marginal(scale[j], tau[chain], curvature, linear)
            if threshold < _log_marginal(proposed, tau[chain], curvature, linear) - before:
                scale[j] = proposed
            variance = 1 / (curvature + 1 / scale[j] ** 2)
            drawn = variance * linear + math.sqrt(variance) * normals[chain, move, 1]
            _shift(beta, slope, precision, j, drawn)


@routine
def _log_marginal(scale: float, tau: float, curvature: float, linear: float) -> float:
    """Return the log density of a log scale, with its coefficient integrated out."""
    widening = 1 + curvature * scale**2
    of_prior = scale / tau + tau / scale
    return (linear * scale) ** 2 / (2 * widening) - math.log(math.sqrt(widening) * of_prior)


@routine
def _swap(
    beta: Floats, scale: Floats, slope: Floats, precision: Floats, j: int, k: int, threshold: float
) -> None:
    """Let two correlated columns exchange their coefficients, which leaves the prior as it was."""
    sign = math.copysign(1.0, precision[j, k])
    new_j, new_k = sign * beta[k], sign * beta[j]
    step_j, step_k = new_j - beta[j], new_k - beta[k]
    gain = step_j * (slope[j] - precision[j, j] * step_j / 2 - precision[j, k] * step_k)
    gain += step_k * (slope[k] - precision[k, k] * step_k / 2)
    if j != k and threshold < gain:
        scale[j], scale[k] = scale[k], scale[j]
        _shift(beta, slope, precision, j, new_j)
        _shift(beta, slope, precision, k, new_k)


@routine
def _shift(beta: Floats, slope: Floats, precision: Floats, j: int, value: float) -> None:
    """Set coefficient j to `value`, and update the quadratic's gradient."""
    step = value - beta[j]
    beta[j] = value
    for k in range(len(slope)):
        slope[k] -= precision[j, k] * step
