"""Stretching draws about their centre, to reach mass that lies far beyond them.

Without its one informative observation, a parameter may fall back on a wide prior. Affine maps and
local moves then stop short, and nothing in the draws themselves shows it.
"""

import math

import numpy as np

from heldout.core.types import Flags, Floats
from heldout.repair.affine import positive
from heldout.repair.posteriors import Particles, PosteriorPair

# Draws are stretched by random factors of up to 50.
_WIDEST = math.log(50)
# True draws leave about one draw's share of the mass beyond them, and seldom this many.
_MOST_SHARES = 8
# Beyond this, rounding leaves nothing of the sum of base and tilt.
_LARGEST_TILT = 1e13
# The tilt's slope is taken by steps of this many SDs.
_STEP = 1e-4
# With fewer draws for each dimension, the way that they follow the tilt is lost in noise.
_DRAWS_PER_DIMENSION = 3


def falls_short(
    pair: PosteriorPair, particles: Particles, power: float, rng: np.random.Generator, every: Floats
) -> bool:
    """Tell whether base + power * tilt has much mass at higher tilts than these draws reach."""
    return shares_beyond(pair, particles, power, rng, every) > _MOST_SHARES


def shares_beyond(
    pair: PosteriorPair, particles: Particles, power: float, rng: np.random.Generator, every: Floats
) -> float:
    """Measure the mass at higher tilts than the particles reach, in units of one particle's share.

    The draws are stretched about their median. A stretch keeps the normalising constant, so the
    mean density ratio at those that pass the highest tilt is a lower bound on the share of mass
    there. The particles may be a few of a larger sample, `every`, which gives the shape.
    """
    log_factors = rng.uniform(0, _WIDEST, len(particles.points))

    def mass(there: Particles, log_ratios: Floats) -> float:
        beyond = log_ratios[there.tilt > particles.tilt.max()]
        return float(np.exp(np.minimum(beyond, 50)).sum())

    shares = mass(*_stretched(pair, particles, power, log_factors, rng))
    if (offsets := _along_tilt(pair, particles, every)) is None:
        return shares
    points = particles.points + offsets * np.expm1(log_factors)[:, None]
    return max(shares, mass(*_moved(pair, particles, power, points, log_factors)))


def stretch_move(
    pair: PosteriorPair, particles: Particles, power: float, rng: np.random.Generator
) -> Particles:
    """Make one Metropolis move by a random stretch, which can cross orders of magnitude."""
    n_draws = len(particles.points)
    log_factors = rng.choice([0.7, 2.0], n_draws) * rng.standard_normal(n_draws)
    there, log_odds = _stretched(pair, particles, power, log_factors, rng)
    return particles.moved_to(there, -rng.standard_exponential(n_draws) < log_odds)


def _stretched(
    pair: PosteriorPair,
    particles: Particles,
    power: float,
    log_factors: Floats,
    rng: np.random.Generator,
) -> tuple[Particles, Floats]:
    """Return the stretched draws and their log ratios. Some are stretched along one axis only."""
    centre = np.median(particles.points, axis=0)
    offsets = particles.points - centre
    along: Flags = (rng.random((len(offsets), 1)) < 0.5) | _freest_axis(offsets, particles.tilt)
    log_scales = log_factors[:, None] * along
    points = centre + offsets * np.exp(log_scales)
    return _moved(pair, particles, power, points, log_scales.sum(axis=1))


def _moved(
    pair: PosteriorPair, particles: Particles, power: float, points: Floats, log_jacobians: Floats
) -> tuple[Particles, Floats]:
    """Return the particles at their new points, and the log ratios of the new mass to the old."""
    base, tilt = evaluate_leniently(pair, points)
    log_ratios = base - particles.base + power * (tilt - particles.tilt) + log_jacobians
    return Particles(points, base, tilt), log_ratios


def _along_tilt(pair: PosteriorPair, particles: Particles, every: Floats) -> Floats | None:
    """Return the part of each particle's offset that the tilt sees, or None if it cannot be found.

    What an observation alone informs is often a sum of coordinates, such as a baseline level's
    intercept less all the contrasts. The tilt's slope gives that sum, and the draws' regression on
    it gives the direction in which it varies while the other observations hold the rest.
    """
    n_draws, dim = every.shape
    if n_draws < _DRAWS_PER_DIMENSION * dim:
        return None
    highest, steps = particles.points[particles.tilt.argmax()], _STEP * positive(every.std(axis=0))
    base, tilt = evaluate_leniently(pair, highest + np.vstack([np.diag(steps), -np.diag(steps)]))
    slope, centre = (tilt[:dim] - tilt[dim:]) / steps, every.mean(axis=0)
    sums = (every - centre) @ slope
    if not (np.isfinite(base).all() and sums @ sums > 0):
        return None
    return np.outer((particles.points - centre) @ slope, sums @ (every - centre) / (sums @ sums))


def _freest_axis(offsets: Floats, tilt: Floats) -> Flags:
    """Mark the coordinate in which the draws of the highest tilt stand out most."""
    squares = np.square(offsets)
    highest = squares[tilt >= np.quantile(tilt, 0.9)].mean(axis=0)
    usual = squares.mean(axis=0)
    return np.arange(len(usual)) == np.argmax(highest / np.where(usual > 0, usual, 1))


def evaluate_leniently(pair: PosteriorPair, points: Floats) -> tuple[Floats, Floats]:
    """Return the base and the tilt. A model that breaks down so far out has no mass there."""
    try:
        with np.errstate(all="ignore"):
            base, tilt = (np.asarray(term(points), np.float64) for term in (pair.base, pair.tilt))
    except Exception:  # The model's own code may raise anything.
        base = tilt = np.full(len(points), np.nan)
    usable = np.isfinite(base) & (np.abs(tilt) < _LARGEST_TILT)
    return np.where(usable, base, -np.inf), np.where(usable, tilt, 0.0)
