"""A model's posterior without some of its observations."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from heldout.core.logspace import resampled
from heldout.core.smoothing import smooth
from heldout.core.types import Floats, Indices
from heldout.effects.sets import Sets
from heldout.labels.groups import Groups
from heldout.models.model import Model, bands
from heldout.repair.methods import Resampled, refitted
from heldout.repair.modes import draws_over_modes, probes, shifts_mode
from heldout.repair.posteriors import Particles, PosteriorPair, RepairError, evaluated
from heldout.repair.tempering import MOST_MOVES, Metropolis, temper
from heldout.sources.blocks.spill import Spill
from heldout.sources.loglik import Fetch, as_indices

# All draws are moved to check a match if a pass over them takes under 40 ms, and otherwise this
# many. A compiled program's pass takes longer than its work says, as each point is two calls.
_CHEAP_PASS, _FEWEST_MOVED = 8e6, 1000
_NONE = np.arange(0)


@dataclass(frozen=True, eq=False)
class Omission:
    """A model's posterior without the observations `indices`."""

    model: Model
    indices: Indices
    counts: Floats | None = None
    """How many of each row's observations are scored, where that is not 1: rows may have been
    seen several times, and a buffer has 0 but for its centre."""
    shares: Floats | None = None
    """Where rows were seen several times, the power of each row's likelihood that is removed."""

    @property
    def powers(self) -> Floats | None:
        """The weight of each removed term, or None for the plain likelihood."""
        if self.shares is not None or self.model.weights is None:
            return self.shares
        return self.model.weights[self.indices]

    def term(self, points: Floats) -> Floats:
        """Return the term that is removed from the log density."""
        return self._summed(points, self.powers)

    def log_density(self, points: Floats) -> Floats:
        return self.posteriors().tilted(points)

    def posteriors(self) -> PosteriorPair:
        """Pair the full posterior with the one that lacks these observations."""
        model, refit = self.model, None
        # A sampler can drop a whole row, but not one unit of it.
        if model.refit is not None and self.shares is None:
            refit = partial(model.refit, np.delete(np.arange(model.n_obs), self.indices))
        # A built-in fit's effects are non-centred, and so it has no funnel to check for.
        fewest = 0 if model.evaluation.built_in else _FEWEST_MOVED
        cheap = model.pass_work <= _CHEAP_PASS and not model.evaluation.all_terms_at_once
        n_movable = len(model.flat_points) if cheap else fewest
        return PosteriorPair(model.log_density, self._tilt, refit, n_movable)

    def reweighting(self) -> PosteriorPair | None:
        """Return the second pair that weights or a buffer need, or None if there are neither.

        The term that is removed then differs from the one that is scored. This pair's tilt removes
        the first and adds the second, and its constant is the numerator of the score.
        """
        scored, removed = (1 if powers is None else powers for powers in (self.counts, self.powers))
        if np.all(scored == removed):
            return None
        if self.powers is None:
            return Omission(self.model, self.indices[self.counts == 0]).posteriors()
        return replace(
            self.posteriors(),
            tilt=partial(self._summed, powers=np.subtract(scored, removed)),
            refit=None,
        )

    def held_out_terms(self, points: Floats, units: list[Indices]) -> Floats:
        """Return the log-likelihood of omitted units, given the kept data, as (point, unit)."""
        model = self.model
        if not model.dependent:
            if model.evaluation.all_terms_at_once or all(len(unit) == 1 for unit in units):
                sets = Sets.of(units)
                return sets.sums(model.log_lik(points, sets.rows))
            return np.stack([model.joint(points, unit) for unit in units]).T
        if model.effects is not None:
            return model.effects.each(points, units, self.indices)
        if model.given_kept is not None:
            return model.given_kept(points, units, self.indices)
        of_all = self.term(points)
        rests = (Omission(model, np.setdiff1d(self.indices, unit)) for unit in units)
        return np.stack([of_all - rest.term(points) for rest in rests]).T

    def held_out_at(self, points: Floats, units: list[Indices]) -> Fetch:
        """Return a fetch of `held_out_terms`, with a column for each unit.

        A model that computes all its terms at once is run only once, and they are stored.
        """
        if not self.model.evaluation.all_terms_at_once:
            return lambda wanted: self.held_out_terms(
                points, [units[u] for u in as_indices(wanted)]
            )
        with Spill(len(units)).filling() as spill:
            for band in bands(points, sum(map(len, units))):
                spill.add_band([self.held_out_terms(band, units)])
        return spill

    def restoring(self, unit: Indices, seen: Indices = _NONE) -> PosteriorPair:
        """Pair the posterior that lacks these observations with the one that regains `unit`.

        The observations `seen` are put back too, as the full posterior holds them.
        """
        back = np.concatenate([seen, unit])
        pair = Omission(self.model, np.setdiff1d(self.indices, back)).posteriors()
        pair = replace(pair, base=self.log_density)
        if self.model.weights is None:
            return replace(pair, tilt=lambda points: self.held_out_terms(points, [back])[:, 0])
        powers = np.concatenate([self.model.weights[seen], np.ones(len(unit))])
        return replace(pair, tilt=Omission(self.model, back, shares=powers).term, refit=None)

    def draws(self, full: Floats, rng: np.random.Generator) -> Resampled:
        """Sample this posterior, by refitting or by tempering `full`."""
        pair, modes = self.posteriors(), self.model.modes
        # Another library's sampler would stay in the mode that it starts in.
        if modes and not self.model.evaluation.built_in:
            with np.errstate(all="ignore"):
                tilts = pair.tilt(probes(modes))
            if shifts_mode(modes, np.concatenate(full), tilts)[0]:
                return Resampled(draws_over_modes(pair.tilted, modes, full, rng))
        if pair.refit is not None:
            return refitted(pair.refit, full.shape[-1], rng)
        return Resampled(temper(pair, particles_of(pair, full), rng).points[None])

    def _tilt(self, points: Floats) -> Floats:
        return -self.term(points)

    def _summed(self, points: Floats, powers: Floats | None) -> Floats:
        if len(self.indices) == 0:
            return np.zeros(len(points))
        if powers is not None:
            return self.model.log_lik(points, self.indices) @ powers
        if len(self.indices) == 1:
            return self.model.log_lik(points, self.indices)[:, 0]
        return self.model.joint(points, self.indices)


@dataclass(frozen=True, eq=False)
class Omissions:
    """The `Omission` of each unit of a score, by the unit's number."""

    model: Model
    rows: Indices
    """The model's observations that are scored."""
    groups: Groups | None
    counts: Floats | None
    """How often each of the rows was seen."""
    buffers: Sets | None = None
    """For each of the rows, the positions of all those that are left out with it."""

    def __len__(self) -> int:
        return len(self.rows if self.groups is None else self.groups)

    def __getitem__(self, unit: int) -> Omission:
        if self.buffers is not None:
            own = self.buffers.take(np.array([unit])).rows
            shares = (
                None if self.counts is None or self.model.weights is not None else self.counts[own]
            )
            return Omission(self.model, self.rows[own], 1.0 * (own == unit), shares)
        own = np.array([unit]) if self.groups is None else self._members[unit]
        model, rows = self.model, self.rows[own]
        if self.counts is None:
            return Omission(model, rows)
        counts = self.counts[own]
        # Without weights of its own, a model holds each row as often as it was seen.
        weights = counts if model.weights is None else model.weights[rows]
        if self.groups is not None:
            return Omission(model, rows, counts, weights)
        # A row that was seen once is left out whole, as if there were no counts.
        return Omission(model, rows, None, None if counts[0] == 1 else weights / counts)

    def terms(self, points: Floats) -> Floats:
        """Return the term that each unit removes, as (point, unit)."""
        if self.groups is None and self.buffers is None and self.model.weights is None:
            return self.model.log_lik(points, self.rows)
        return np.array([self[unit].term(points) for unit in range(len(self))]).T

    @cached_property
    def _members(self) -> list[Indices]:
        return [] if self.groups is None else self.groups.members()


def particles_of(pair: PosteriorPair, draws: Floats, base: Floats | None = None) -> Particles:
    """Evaluate the pair at (chain, draw, dim) draws. `base` is their log density, if known."""
    points = draws.reshape(-1, draws.shape[-1])
    base = evaluated(pair.base, points) if base is None else base
    return Particles(points, base, evaluated(pair.tilt, points), len(draws))


def true_draws(model: Model, rng: np.random.Generator) -> Floats:
    """Return draws from the posterior itself, even where the model holds an approximation's."""
    if model.log_q is None:
        return model.points
    pair = Omission(model, _NONE).posteriors()
    if pair.refit is not None:
        draws, diverged = refitted(pair.refit, model.points.shape[-1], rng)
        if diverged:
            raise RepairError("its sampler diverged")
        return draws
    particles = particles_of(pair, model.points)
    # Half the correction keeps enough distinct draws to shape a proposal; the moves do the rest.
    weights = np.exp(smooth((particles.base - model.log_q.ravel()) / 2).log_weights)
    particles = particles.take(resampled(weights, rng))
    metropolis = Metropolis(pair, rng, MOST_MOVES)
    for _ in range(4):
        particles = metropolis.mix(particles, 1.0)
    return particles.points[None]
