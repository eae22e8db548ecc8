"""Weights for averaging models (Yao et al. 2018). Pointwise elpd is shaped (obs, model)."""

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.types import Floats

_TOLERANCE = 1e-10
_REWEIGHTINGS = 1000
# From this many observations on, a reweighted total is as good as normal.
_NORMAL_FROM = 20_000


def stacking(elpd: Floats, counts: Floats | None = None) -> tuple[Floats, float]:
    """The mixture with the best leave-out score, and how far it is from optimal.

    Maximises mean log(P w) - sum(w) over w >= 0, whose solution sums to 1, by Newton steps that
    respect the bounds. Identical models share their weight equally. The second value bounds the
    shortfall of the mean log score.
    """
    if counts is not None:
        elpd, counts = elpd[counts > 0], counts[counts > 0]
    n_obs, n_models = elpd.shape
    shares = np.full(n_obs, 1 / n_obs) if counts is None else counts / counts.sum()
    roots = np.sqrt(shares)
    densities = np.ascontiguousarray(elpd.T) - elpd.max(axis=1)
    np.exp(densities, out=densities)
    scaled = np.empty_like(densities)

    weights = np.full(n_models, 1 / n_models)
    for _ in range(200):
        mixture = weights @ densities
        gains = densities @ (shares / mixture)
        shortfall = float(gains.max() - 1)
        if shortfall < _TOLERANCE:
            break
        np.multiply(densities, roots / mixture, out=scaled)
        curvature = scaled @ scaled.T
        curvature[np.diag_indices(n_models)] += 1e-9 * np.maximum(curvature.diagonal(), 1e-3)
        step = _bounded_newton_step(curvature, gains - 1, weights)

        change = (step @ densities) / mixture
        # An observation that only one model explains must not lose that model in one step.
        length = min(1.0, 0.9 / max(-change.min(), 1e-300))
        slope = (gains - 1) @ step
        while length > 1e-12 and (
            shares @ np.log1p(length * change) - length * step.sum() < 0.01 * length * slope - 1e-15
        ):
            length /= 2
        weights = np.maximum(weights + length * step, 0)
        weights /= weights.sum()
    return weights, shortfall


def _bounded_newton_step(curvature: Floats, gradient: Floats, weights: Floats) -> Floats:
    """Maximise g's - s'Hs/2 subject to w + s >= 0, by an active set."""
    step = np.zeros_like(weights)
    free = weights > 0
    for _ in range(10 * len(weights)):
        move = np.zeros_like(step)
        pull = gradient - curvature @ step
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], pull[free])
        room = np.divide(weights + step, -move, out=np.full_like(step, np.inf), where=move < 0)
        if room.min() < 1:
            blocked = room.argmin()
            step += max(room[blocked], 0) * move
            step[blocked], free[blocked] = -weights[blocked], False
            continue
        step += move
        pull = np.where(free, 0, gradient - curvature @ step)
        if pull.max() < _TOLERANCE / 10:
            break
        free |= pull >= pull.max() * (1 - 1e-9)
    return step


def bootstrapped_pseudo_bma(
    elpd: Floats, counts: Floats | None, rng: np.random.Generator
) -> Floats:
    """softmax(elpd), averaged over Dirichlet(1) reweightings of the observations."""
    counts = np.ones(len(elpd)) if counts is None else counts
    n = counts.sum()
    gaps = elpd - elpd.max(axis=1, keepdims=True)
    if len(gaps) >= _NORMAL_FROM:
        centred = gaps - counts @ gaps / n
        covariance = (centred.T * counts) @ centred * n / (n + 1)
        totals = rng.multivariate_normal(
            counts @ gaps, covariance, size=20 * _REWEIGHTINGS, check_valid="ignore"
        )
    else:
        batches = (rng.gamma(counts, size=(100, len(gaps))) for _ in range(_REWEIGHTINGS // 100))
        totals = np.concatenate([n * (b @ gaps) / b.sum(axis=1, keepdims=True) for b in batches])
    return softmax(totals, axis=1).mean(axis=0)
