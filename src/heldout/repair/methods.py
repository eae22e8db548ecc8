"""The repairs in order of cost, each tried only if the last was not good enough."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import resampled
from heldout.core.mixing import HIGHEST_R_HAT, r_hat
from heldout.core.modes.newton import Mode
from heldout.core.types import Floats
from heldout.models.diverged import Diverged
from heldout.models.failures import EXPECTED_FAILURES
from heldout.repair.affine import DRAWS_PER_DIMENSION
from heldout.repair.bridging import bridge
from heldout.repair.matching import NEGLIGIBLE_ERROR, is_sound, match_moments
from heldout.repair.modes import across_modes
from heldout.repair.posteriors import LogRatio, Particles, PosteriorPair, RepairError, evaluated
from heldout.repair.stretching import falls_short
from heldout.repair.tempering import Metropolis, UnmixedError, temper

GOOD_ERROR = 0.1
"""A repair with a Monte Carlo error under this needs no further method."""
TOLERABLE_ERROR = 0.3
"""Above this, the error estimate is itself in doubt, and the repair does not count."""
UNREACHED = "new draws did not mix, or could not be bridged to the original ones"
"""The failure that points to a difficult posterior, and not to an error in the model's code."""
# A match with a higher k than this is checked by up to this many Metropolis moves.
_LIGHT_K, _FEW_MOVES = 0.3, 40
# If they do not mix, they may shift the estimate by half of a good error without casting doubt.
_NEGLIGIBLE_DRIFT = 0.05
# A thinned match starts with this many draws, and its tails are probed with the second number.
_FEWEST_TRIED, _PROBED = 1000, 200


class Attempt(NamedTuple):
    """The outcome of trying to repair one unit."""

    estimate: LogRatio | None
    failure: str | None = None
    """Why the repair was abandoned, if it was."""
    suggested: float = -math.inf
    """The highest log ratio that matching gave, trusted or not. It shows if smoothing flatters."""


def estimate_log_ratio(
    pair: PosteriorPair,
    particles: Particles,
    rng: np.random.Generator,
    *,
    match: bool,
    sample: bool,
    thin: bool = False,
    probe_tails: bool = True,
    modes: Sequence[Mode] = (),
) -> Attempt:
    """Estimate the log ratio of the pair's normalising constants, from draws of its base.

    Moment matching is tried if `match`, and then new draws if `sample`, until the error is small.
    If `thin`, matching uses only as many draws as it needs. If `probe_tails`, a match is discarded
    when much mass lies beyond its draws. If `modes` are given, the mass passes between them, which
    neither method can follow, and importance sampling from all of them is used instead.
    """
    if particles.base.min() == -math.inf:
        return Attempt(None, "log_density is -inf at some of the draws that it starts from")
    pair = pair.reporting_failures()
    best: LogRatio | None = None
    suggestions = [-math.inf]
    by_cost = chain(
        _matched(pair, particles, rng, thin, probe_tails, suggestions) if match else (),
        _sampled(pair, particles, rng) if sample else (),
    )
    try:
        for estimate in _over_modes(pair, modes, particles, rng) if modes else by_cost:
            if best is None or estimate.error < best.error:
                best = estimate
            if best.error < GOOD_ERROR:
                break
    except UnmixedError:
        return Attempt(None, UNREACHED)
    except EXPECTED_FAILURES as error:
        return Attempt(None, str(error))
    if best is not None and best.error < TOLERABLE_ERROR:
        return Attempt(best, None, max(suggestions))
    return Attempt(None, UNREACHED if sample or modes else None, max(suggestions))


class Resampled(NamedTuple):
    """New posterior draws, and whether the sampler that made them diverged."""

    draws: Floats
    """Shaped (chain, draw, dim)."""
    diverged: bool = False


def refitted(refit: Callable[[int], Floats], dim: int, rng: np.random.Generator) -> Resampled:
    """Run a model's own sampler, and check its draws."""
    returned = refit(int(rng.integers(2**31)))
    draws = np.asarray(returned, dtype=np.float64)
    draws = draws[None] if draws.ndim == 2 else draws
    if draws.ndim != 3 or draws.shape[-1] != dim or draws.shape[1] < 4:
        raise RepairError(f"refit returned the shape {draws.shape}, not (chain, draw, {dim})")
    if not np.isfinite(draws).all():
        raise RepairError("refit returned draws that are not finite")
    return Resampled(draws, isinstance(returned, Diverged))


def has_mixed(tilt: Floats, n_chains: int) -> bool:
    """Tell whether a refit's chains agree about the tilt, which is given chain after chain."""
    return not r_hat(np.clip(tilt, -1e300, 1e300).reshape(n_chains, -1)) > HIGHEST_R_HAT


def _over_modes(
    pair: PosteriorPair, modes: Sequence[Mode], particles: Particles, rng: np.random.Generator
) -> Iterator[LogRatio]:
    for _ in range(2):
        if (estimate := across_modes(pair, modes, particles, rng)) is not None:
            yield estimate


def _matched(
    pair: PosteriorPair,
    particles: Particles,
    rng: np.random.Generator,
    thin: bool,
    probe_tails: bool,
    suggestions: list[float],
) -> Iterator[LogRatio]:
    """Yield the moment-matching estimate, or a bridge from its draws, if either can be trusted.

    Each log ratio that is seen on the way is appended to `suggestions`.
    """
    n_draws, dim = particles.points.shape
    stride = n_draws // _FEWEST_TRIED if thin else 1
    # Repairs that start at different draws do not share their errors.
    first = slice(rng.integers(stride), None, stride) if stride > 1 else None
    matched, k = match_moments(pair, particles, first)
    suggestions.append(matched.log_ratio)
    if not is_sound(matched, k):
        return
    # An affine map leaves a funnel's tail heavy, and the estimate then flatters more often than
    # not. A few Metropolis moves turn the matched draws into true ones, and a bridge has no tail.
    worth_moving = k > _LIGHT_K and NEGLIGIBLE_ERROR < matched.error < GOOD_ERROR
    n_moved = min(n_draws, pair.n_movable)
    if worth_moving and n_moved >= 2 * DRAWS_PER_DIMENSION * dim:
        metropolis = Metropolis(pair, rng, _FEW_MOVES)
        try:
            moved = metropolis.mix(_redrawn(pair, matched, n_moved, rng), 1.0)
        except UnmixedError as unmixed:
            if metropolis.stretching:
                return
            # In many dimensions the moves are slow, but they still show which way the draws drift.
            drifted = bridge(pair, particles, unmixed.particles.points, n_chains=1).log_ratio
            suggestions.append(drifted)
            if not abs(drifted - matched.log_ratio) < _NEGLIGIBLE_DRIFT:
                matched = matched._replace(
                    own_variance=GOOD_ERROR**2, error=math.hypot(matched.error, GOOD_ERROR)
                )
        else:
            yield bridge(pair, particles, moved.points, n_chains=1)
            return
    if probe_tails and falls_short(
        pair, _redrawn(pair, matched, _PROBED, rng), 1.0, rng, matched.points
    ):
        suggestions.append(math.inf)
    else:
        yield matched


def _redrawn(pair: PosteriorPair, matched: LogRatio, n: int, rng: np.random.Generator) -> Particles:
    """Resample n equally weighted draws from a match."""
    return pair.evaluate(matched.points[resampled(np.exp(matched.log_weights), rng, n)])


def _sampled(
    pair: PosteriorPair, particles: Particles, rng: np.random.Generator
) -> Iterator[LogRatio]:
    """Yield estimates from new draws: by the model's own sampler, and then by tempering."""
    if pair.refit is not None:
        draws, diverged = refitted(pair.refit, particles.points.shape[1], rng)
        points = draws.reshape(-1, draws.shape[-1])
        tilt = evaluated(pair.tilt, points)
        if not diverged and has_mixed(tilt, len(draws)):
            yield bridge(pair, particles, points, n_chains=len(draws))
        if tilt.max() == math.inf:
            return  # The target has mass where the base has none, and tempering cannot go there.
    tempered = temper(pair, particles, rng)
    # The direct bridge rests on the last draws alone, which are checked hardest.
    yield bridge(pair, particles, tempered.points, n_chains=1)
    yield tempered
