"""A gradient-free sampler that carries the draws at hand to the tilted posterior.

The tilt is turned up in steps small enough for importance sampling. After each, the draws are
resampled, and moved by Metropolis steps until they have forgotten where they were. This is the
sequential Monte Carlo sampler of Del Moral, Doucet and Jasra (2006).
"""

import math
from itertools import count, pairwise

import numpy as np

from heldout.core.logspace import resampled, softmax
from heldout.core.types import Floats
from heldout.repair.affine import Affine, halves
from heldout.repair.bridging import bridged, solve_bridge
from heldout.repair.posteriors import LogRatio, Particles, PosteriorPair, RepairError, variance_of
from heldout.repair.stretching import falls_short, stretch_move

MOST_MOVES = 1500
"""One run makes at most this many moves, and each evaluates the model once at every draw."""
# Each step keeps this share of the draws effective. About a half is usual for such samplers.
_EFFECTIVE_SHARE = 0.4
# The proposals' degrees of freedom, so that their tails are heavier than a normal posterior's.
_TAIL_DEGREES = 8
# Draws that take this many moves to mix get stretch moves too, and are watched in rounds.
_SLOW_MIXING, _MOVES_PER_ROUND = 50, 40
# About this many draws are stretched, to look for mass beyond them.
_PROBED = 1000
# The correlation with their starting places at which draws move on, and at which they are final.
_MIXED_ON_THE_WAY, _MIXED = 0.25, 0.05


class UnmixedError(RepairError):
    """The draws did not mix within the allowed moves. `particles` holds them as they were then."""

    def __init__(self, particles: Particles) -> None:
        super().__init__("the built-in sampler did not mix")
        self.particles = particles


def temper(pair: PosteriorPair, start: Particles, rng: np.random.Generator) -> LogRatio:
    """Carry the draws to the tilted posterior, and add up the log ratios bridged at each step."""
    metropolis = Metropolis(pair, rng, MOST_MOVES)
    particles, power, steps = start, 0.0, []
    while power < 1:
        increment = _next_increment(particles.tilt, 1 - power)
        power = 1.0 if increment == 1 - power else power + increment
        moved = metropolis.mix(
            particles.take(resampled(softmax(increment * particles.tilt), rng)), power
        )
        while not (step := solve_bridge(increment * particles.tilt, increment * moved.tilt)).sound:
            moved = metropolis.mix(moved, power)
        steps.append(step)
        particles = moved

    # The draws that end one step begin the next, so their two influences add before squaring.
    shared = [one.influence_to + following.influence_from for one, following in pairwise(steps)]
    own_variance = sum(variance_of(own, 1) for own in (*shared, steps[-1].influence_to))
    return bridged(steps, "tempered_bridge", start, particles.points, particles.tilt, own_variance)


class Metropolis:
    """Moves all the draws by Crank-Nicolson proposals about a Student-t fitted to other draws.

    At a step size of 1 the proposals are independent, and at a small one they are a random walk
    that keeps the shape of the sample. So one tuning number covers near-normal and awkward
    posteriors alike.
    """

    def __init__(self, pair: PosteriorPair, rng: np.random.Generator, most_moves: int) -> None:
        self.pair, self.rng = pair, rng
        self.step_size, self.moves_left = 1.0, most_moves
        self.stretching = False

    def mix(self, particles: Particles, power: float) -> Particles:
        """Move the draws under base + power * tilt until they forget where they began."""
        origin = np.column_stack([particles.points, particles.tilt])
        enough = _MIXED if power == 1 else _MIXED_ON_THE_WAY
        noise = 3 / math.sqrt(len(origin))
        for n_moves in count(1):
            particles = self._move(particles, power)
            now = np.column_stack([particles.points, particles.tilt])
            if _largest_correlation(origin, now) < enough + noise:
                break
            self.stretching |= n_moves > _SLOW_MIXING
        drifting = (self.stretching and power == 1) or self._fall_short(particles, power)
        n_moves = _MOVES_PER_ROUND
        while drifting:
            self.stretching, before = True, particles.tilt
            for _ in range(n_moves):
                particles = self._move(particles, power)
            drifting = _has_risen(before, particles.tilt) or self._fall_short(particles, power)
            n_moves *= 2  # Or a slow drift would pass for none.
        return particles

    def _fall_short(self, particles: Particles, power: float) -> bool:
        """Look twice for mass beyond the draws, as over many steps one look gives false alarms."""
        stride = max(len(particles.points) // _PROBED, 1)
        parts = (particles.take(slice(start, None, stride)) for start in (0, stride // 2))
        return all(
            falls_short(self.pair, part, power, self.rng, particles.points) for part in parts
        )

    def _move(self, particles: Particles, power: float) -> Particles:
        if self.moves_left == 0:
            raise UnmixedError(particles)
        self.moves_left -= 1
        if self.stretching and self.moves_left % 2:
            return stretch_move(self.pair, particles, power, self.rng)
        return self._step(particles, power)

    def _step(self, particles: Particles, power: float) -> Particles:
        """Make one Metropolis move of every draw, and tune the step size toward 30% accepted."""
        rng, (n_draws, dim) = self.rng, particles.points.shape
        proposed, log_odds = np.empty_like(particles.points), np.empty(n_draws)
        for learn, use in halves(n_draws):
            shape = Affine.fitted(particles.points[learn])
            here = shape.inverse()(particles.points[use])
            distance = _TAIL_DEGREES + np.square(here).sum(axis=1)
            spread = np.sqrt(distance / rng.chisquare(_TAIL_DEGREES + dim, len(here)))
            there = math.sqrt(1 - self.step_size**2) * here
            there += self.step_size * spread[:, None] * rng.standard_normal(here.shape)
            proposed[use] = shape(there)
            farther = (_TAIL_DEGREES + np.square(there).sum(axis=1)) / distance
            log_odds[use] = (_TAIL_DEGREES + dim) / 2 * np.log(farther)

        proposals = self.pair.evaluate(proposed)
        log_odds += proposals.base - particles.base + power * (proposals.tilt - particles.tilt)
        accepted = -rng.standard_exponential(n_draws) < log_odds
        self.step_size = min(self.step_size * math.exp(2 * (accepted.mean() - 0.3)), 1.0)
        return particles.moved_to(proposals, accepted)


def _next_increment(tilt: Floats, most: float) -> float:
    """Return the largest rise in the power, up to `most`, that keeps enough effective draws."""

    def keeps_enough_draws(increment: float) -> bool:
        weights = softmax(increment * tilt)
        return bool(1 / (weights @ weights) >= _EFFECTIVE_SHARE * len(weights))

    increment = most
    while not keeps_enough_draws(increment) and increment > 1e-12:
        increment *= 0.8
    return increment


def _has_risen(before: Floats, after: Floats) -> bool:
    """Tell whether more draws than chance allows have passed the old median or upper quantiles."""
    shares = np.array([0.5, 0.1, 0.02])
    marks = np.quantile(before, 1 - shares)
    gained = (after[:, None] > marks).mean(axis=0) - (before[:, None] > marks).mean(axis=0)
    return bool((gained > 2 * np.sqrt(2 * shares * (1 - shares) / len(after))).any())


def _largest_correlation(before: Floats, after: Floats) -> float:
    """Return the largest correlation of a column with its earlier self."""
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    scales = np.linalg.norm(before, axis=0) * np.linalg.norm(after, axis=0)
    return float(((before * after).sum(axis=0) / np.where(scales > 0, scales, 1)).max())
