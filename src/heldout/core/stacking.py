"""The mixture of models with the best leave-out score (Yao et al. 2018)."""

from collections.abc import Sequence

import numpy as np

from heldout.core.types import Flags, Floats

# The mean log score may fall short of its maximum by this much.
_TOLERANCE = 1e-10
# A large problem starts from the weights for about this many of its observations.
_PILOT_SIZE = 3000
# At least so many models join the working set in each round. It affects only the speed.
_FEWEST_ENTERING = 32
# A gain this near 1 might be above it, for all that single precision can tell.
_MARGIN = 5e-6


def stacking(
    elpd: Sequence[Floats], counts: Floats | None = None, tolerance: float = _TOLERANCE
) -> tuple[Floats, float]:
    """Return the stacking weights, and a bound on how far their mean log score is from the best.

    `elpd` holds each model's pointwise values. A model's gain is the mean ratio of its density to
    the mixture's. At the optimum none is above 1, and a model whose gain is below 1 has no weight.
    Identical models share their weight equally.

    Most models get no weight, so only a working set is optimised. It takes in the models with the
    highest gains, until no other would gain.
    """
    if counts is not None:
        elpd, counts = [values[counts > 0] for values in elpd], counts[counts > 0]
    n_obs = len(elpd[0])
    shares = np.full(n_obs, 1 / n_obs) if counts is None else counts / counts.sum()

    weights = _first_weights(elpd, shares)
    working = weights > 0
    while True:
        densities = np.array([values for values, used in zip(elpd, working, strict=True) if used])
        peaks = densities.max(axis=0)
        np.exp(np.subtract(densities, peaks, out=densities), out=densities)
        start = weights[working]
        # No observation may start out with a density of 0.
        start = np.where(start > 0, np.maximum(start, 1 / n_obs), 0)
        weights[working], shortfall = _maximised(densities, shares, start / start.sum(), tolerance)
        if working.all():
            return weights, shortfall
        log_base = peaks + np.log(weights[working] @ densities / shares)
        log_gains = _log_gains(elpd, log_base, ~working)
        entering = _highest(log_gains, max(_FEWEST_ENTERING, working.sum()))
        entering &= log_gains > -_MARGIN
        if not entering.any():
            return weights, shortfall
        working |= entering
        # Newton's method can only double a density at each step.
        weights[entering & (log_gains > 1)] = 1 / n_obs


def _first_weights(elpd: Sequence[Floats], shares: Floats) -> Floats:
    """Start from the weights for a sample of the observations, or else from the best models."""
    if (stride := len(shares) // _PILOT_SIZE) > 3:
        return stacking([values[::stride] for values in elpd], shares[::stride], 1e-5)[0]
    best = _highest(np.array([(shares * values).sum() for values in elpd]), _FEWEST_ENTERING)
    return best / best.sum()


def _highest(values: Floats, n: int) -> Flags:
    """Mark the n highest values, and any that tie with them."""
    return values >= np.sort(values)[-n:][0]


@np.errstate(over="ignore", divide="ignore")
def _log_gains(elpd: Sequence[Floats], log_base: Floats, asked: Flags) -> Floats:
    log_gains, terms = np.full(len(elpd), -np.inf), np.empty(len(log_base), dtype=np.float32)
    for model in np.flatnonzero(asked).tolist():
        np.subtract(elpd[model], log_base, out=terms, casting="same_kind")
        # Where the sum would overflow, its largest term ranks the model well enough.
        peak = terms.max()
        log_gains[model] = peak if peak > 50 else np.log(np.exp(terms, out=terms).sum())
    return log_gains


def _maximised(
    densities: Floats, shares: Floats, weights: Floats, tolerance: float
) -> tuple[Floats, float]:
    """Maximise mean log(w P) - sum(w) over w >= 0 by Newton's method. The solution sums to 1."""
    roots, scaled = np.sqrt(shares), np.empty_like(densities)
    for _ in range(500):
        inverse = 1 / (weights @ densities)
        gains = densities @ (shares * inverse)
        shortfall = float(gains.max() - 1)
        if shortfall < tolerance:
            break
        np.multiply(densities, roots * inverse, out=scaled)
        curvature = scaled @ scaled.T
        curvature += np.diag(1e-9 * np.maximum(curvature.diagonal(), 1e-3))
        step = _bounded_newton_step(curvature, gains - 1, weights)

        # log(1 + x) > x - 0.9 x^2 above -0.6, so a step that costs no density more than 60% gains.
        loss = -((step @ densities) * inverse).min()
        weights = np.maximum(weights + step * (0.6 / max(loss, 0.6)), 0)
        weights /= weights.sum()
    return weights, shortfall


def _bounded_newton_step(curvature: Floats, gradient: Floats, weights: Floats) -> Floats:
    """Maximise g's - s'Hs/2 subject to w + s >= 0, by an active set."""
    step = np.zeros_like(weights)
    free = weights > 0
    for _ in range(10 * len(weights)):
        move = np.zeros_like(step)
        pull = gradient - curvature @ step
        move[free] = np.linalg.solve(curvature[free][:, free], pull[free])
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
