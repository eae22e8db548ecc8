"""A sampler for many latent coordinates that are nearly normal given a few hyperparameters.

An approximation writes the latent coordinates as m + L^-T z, where m and L depend on the
hyperparameters, so that z is nearly standard normal whatever they are. Hamiltonian steps on z
alternate with Metropolis steps on the hyperparameters that hold z fixed. Both are accepted by the
true density, so a poor approximation costs time and nothing else.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from heldout.core.mixing import effective_size, rank_normalised
from heldout.core.modes.newton import Ellipsoid
from heldout.core.samplers.chains import Advance, Chains, RunLength, unobserved
from heldout.core.types import Flags, Floats, Indices

NAME = "sparse Hamiltonian sampler"

_WINDOWS = (12, 18, 30, 15)
_MOST_EXPANDED = 100
# Short runs go side by side until a step has about this many terms, or there are this many.
_TERMS_AT_ONCE, _MOST_RUNS, _SHORTEST_RUN = 130_000, 24, 60
_AIMED_ACCEPTANCE, _AIMED_HYPER_ACCEPTANCE = 0.8, 0.35
# A quarter turn, pi/2, takes a standard normal to an independent point. A little more makes up for
# the proposals that are rejected.
_DURATIONS = (1.5, 2.1)
_MOST_KICKS, _SHORT_SHARE = 40, 0.1
_DIVERGENT_ERROR, _TOLERATED_DIVERGENCES = 1000, 0.001
_DEGREES = 6.0
# In terms of the likelihood: about half a minute of factorisations, and of thinned steps.
_AFFORDABLE_WORK = 4e9
_FEWEST_HYPER_STEPS = 0.25
_LEAST_EFFICIENCY, _MOST_THINNING = 0.1, 8


class LatentTarget(Protocol):
    def log_density(self, points: Floats) -> Floats: ...

    def latent_gradient(self, points: Floats) -> Floats: ...


class LatentMap(Protocol):
    """For each of several values of the hyperparameters, this takes z to a whole point."""

    hyper: Floats

    @property
    def log_volume(self) -> Floats: ...

    def place(self, z: Floats) -> Floats: ...

    def standardise(self, points: Floats) -> Floats: ...

    def pull_back(self, gradient: Floats) -> Floats: ...

    def adopt(self, other: Any, which: Flags) -> None: ...


class Approximation(Protocol):
    @property
    def hyper(self) -> Indices:
        """These coordinates of a point are the hyperparameters."""

    @property
    def work(self) -> float:
        """Making one map takes as long as this many terms of the likelihood."""

    def given(self, hyper: Floats) -> LatentMap: ...

    def about(self, points: Floats) -> Self:
        """Return the approximation that best suits these draws."""


class _Runs:
    """These chains step together, so that they share each call of the target."""

    def __init__(
        self,
        target: LatentTarget,
        approximation: Approximation,
        shape: Ellipsoid,
        points: Floats,
        rng: np.random.Generator,
        gibbs_step: Callable[[Floats], Floats] | None,
    ) -> None:
        self.target, self.approximation, self.shape, self.rng = target, approximation, shape, rng
        self.step, self.angle, self.aimed_acceptance = 0.5, 1.0, _AIMED_ACCEPTANCE
        self.hyper_steps, self.hyper_steps_due = 1.0, 0.0
        self.evaluations, self.gibbs_step = 0, gibbs_step
        self.move_to(points)

    def move_to(self, points: Floats) -> None:
        self.map = self.approximation.given(points[:, self.approximation.hyper])
        self.points, self.z = points.copy(), self.map.standardise(points)
        self.log_p = self.target.log_density(points)
        self.log_volume = self.map.log_volume

    def latent_step(self, stretch: float = 1) -> tuple[Floats, Flags]:
        """Return each chain's acceptance rate, and whether it diverged.

        The standard normal part of the motion is a rotation, so only the rest needs kicks
        (Shahbaba et al. 2014).
        """
        if self.gibbs_step:
            self.move_to(self.gibbs_step(self.points))
        rng, n = self.rng, len(self.z)
        duration, longest = stretch * rng.uniform(*_DURATIONS), min(self.step, 2 / stretch**0.5)
        n_kicks = min(math.ceil(duration / longest), _MOST_KICKS)
        # A short step now and then lets a chain into, and out of, a narrow region.
        shortening = np.minimum(rng.random((n, 1)) / _SHORT_SHARE, 1)
        step = min(duration / n_kicks, longest) * shortening
        z, momentum = self.z, rng.standard_normal(self.z.shape)
        energy = np.vecdot(momentum, momentum) / 2 - self.log_p
        for kick in range(n_kicks):
            z, momentum = _rotated(z, momentum, step if kick else step / 2)
            gradient = self.map.pull_back(self.target.latent_gradient(self.map.place(z)))
            momentum += step * (gradient + z)
        z, momentum = _rotated(z, momentum, step / 2)
        log_p = self.target.log_density(points := self.map.place(z))
        log_ratio = energy - np.vecdot(momentum, momentum) / 2 + log_p
        rates, accepts = self._accept(log_ratio, points, log_p)
        self.z[accepts] = z[accepts]
        self.evaluations += n_kicks * n
        return rates, ~(log_ratio > -_DIVERGENT_ERROR)

    def hyper_step(self) -> float:
        """Propose by a turn that leaves a multivariate t as it is, and return the acceptance rate.

        At a quarter turn the proposal ignores the current point (Kamatani 2018).
        """
        rng, old = self.rng, self.shape.standardise(self.map.hyper)
        (n, dim), old_size = old.shape, _DEGREES + np.vecdot(old, old)
        spread = np.sqrt(old_size / rng.chisquare(_DEGREES + dim, n))[:, None]
        noise = rng.normal(size=(n, dim))
        new = math.cos(self.angle) * old + math.sin(self.angle) * spread * noise
        proposed = self.approximation.given(self.shape.place(new))
        log_p = self.target.log_density(points := proposed.place(self.z))
        log_volume = proposed.log_volume
        log_ratio = log_p + log_volume - self.log_p - self.log_volume
        log_ratio += (_DEGREES + dim) / 2 * np.log((_DEGREES + np.vecdot(new, new)) / old_size)
        rates, accepts = self._accept(log_ratio, points, log_p)
        self.map.adopt(proposed, accepts)
        self.log_volume[accepts] = log_volume[accepts]
        self.evaluations += n
        return float(rates.mean())

    def hyper_rates(self) -> list[float]:
        """Take the steps that are due, which may be none where they are dear."""
        n_steps, self.hyper_steps_due = divmod(self.hyper_steps_due + self.hyper_steps, 1)
        return [self.hyper_step() for _ in range(int(n_steps))]

    def tune(self, n_steps: int, *, reshape: bool) -> None:
        """Tune the lengths of both steps and, if asked, then fit both approximations anew."""
        visited, moves = [], np.zeros(len(self.z))
        for count in range(n_steps):
            gain, rates = 1.5 / math.sqrt(count + 2), self.latent_step()[0]
            miss = rates.mean() - self.aimed_acceptance
            self.step = min(self.step * math.exp(gain * miss), _DURATIONS[1])
            for rate in self.hyper_rates():
                turn = math.exp(gain * (rate - _AIMED_HYPER_ACCEPTANCE))
                self.angle = min(self.angle * turn, math.pi / 2)
            if count >= n_steps // 3:
                visited.append(self.points.copy())
                moves += rates
        # A chain that started on a cliff would stay there, so it joins the liveliest.
        if (stuck := moves < np.median(moves) / 5).any():
            self.points[stuck] = self.points[moves.argmax()]
            self.move_to(self.points)
        if reshape:
            self.reshape(np.concatenate(np.array(visited)[:, ~stuck]))

    def reshape(self, points: Floats) -> None:
        hyper = points[:, self.approximation.hyper]
        covariance = np.atleast_2d(np.cov(self.shape.standardise(hyper), rowvar=False))
        n, dim = hyper.shape
        weight = n / (n + 20 * dim)
        root = np.linalg.cholesky(weight * covariance + (1 - weight) * np.eye(dim))
        self.shape = Ellipsoid(hyper.mean(axis=0), self.shape.root @ root)
        chosen = self.rng.permutation(n)[:_MOST_EXPANDED]
        self.approximation = self.approximation.about(points[chosen])
        self.move_to(self.points)

    def run(self, length: RunLength, thinning: int, advance: Advance) -> Chains:
        n_draws = math.ceil(length.chains * length.draws / len(self.z))
        points = np.empty((len(self.z), n_draws, self.points.shape[1]))
        acceptance, n_divergent = 0.0, 0
        for draw in range(n_draws):
            # A long trajectory crosses a flat tail, in which short ones would only wander.
            if thinning > 1:
                self.latent_step(self.rng.uniform(1, thinning))
            for _ in range(math.ceil(thinning / 2)):
                self.hyper_rates()
                rates, diverged = self.latent_step()
            points[:, draw] = self.points
            acceptance += rates.mean() / n_draws
            n_divergent += int(diverged.sum())
            advance(1 / n_draws)
        points = points.reshape(length.chains, -1, points.shape[-1])[:, : length.draws]
        return Chains(points, NAME, acceptance, self.evaluations, divergences=n_divergent)

    def _accept(self, log_ratio: Floats, points: Floats, log_p: Floats) -> tuple[Floats, Flags]:
        rates = np.exp(np.minimum(np.where(log_ratio < np.inf, log_ratio, -np.inf), 0))
        accepts = self.rng.random(len(rates)) < rates
        self.points[accepts], self.log_p[accepts] = points[accepts], log_p[accepts]
        return rates, accepts


@np.errstate(all="ignore")
def alternating(
    target: LatentTarget,
    approximation: Approximation,
    shape: Ellipsoid,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    n_terms: int,
    gibbs_step: Callable[[Floats], Floats] | None = None,
) -> Chains:
    """Return posterior draws, given the rough `shape` of the hyperparameters' posterior.

    On a small table each chain is spliced from several runs. A run that mixes slowly or diverges is
    taken as more warm-up, and followed by one that is thinned or has shorter steps. A `gibbs_step`
    comes before each latent step, and moves whatever else the target depends on.
    """
    n_kept, dim = length.chains * length.draws, len(shape.centre)
    most_runs = min(_TERMS_AT_ONCE / (n_terms + approximation.work), n_kept / _SHORTEST_RUN)
    n_runs = length.chains * max(round(min(most_runs, _MOST_RUNS) / length.chains), 1)
    starts = _starts(target, approximation, shape, n_runs, rng)
    runs = _Runs(target, approximation, shape, starts, rng, gibbs_step)
    affordable = _AFFORDABLE_WORK / (approximation.work * n_kept)
    runs.hyper_steps = float(np.clip(affordable, _FEWEST_HYPER_STEPS, 1 + dim // 2))
    lengthening = max((length.warmup or 0) / sum(_WINDOWS), math.sqrt(max(8 / n_runs, 1)))
    for window, n_steps in enumerate(_WINDOWS, start=1):
        runs.tune(round(lengthening * n_steps), reshape=window < len(_WINDOWS))
    chains = runs.run(length, 1, advance)

    # The coefficients come before the hyperparameters, and the effects after them.
    watched = np.moveaxis(chains.points[..., : approximation.hyper[-1] + 1], -1, 0)
    efficiency = min(effective_size(rank_normalised(draws)) for draws in watched) / n_kept
    work = runs.evaluations * n_terms + n_kept * runs.hyper_steps * approximation.work
    thinning = min(math.ceil(2 * _LEAST_EFFICIENCY / efficiency), _MOST_THINNING)
    thinning = min(thinning, int(_AFFORDABLE_WORK / work)) if efficiency < _LEAST_EFFICIENCY else 1
    diverged = chains.divergences > _TOLERATED_DIVERGENCES * n_kept
    if thinning <= 1 and not diverged:
        return chains
    if diverged:
        runs.step, runs.aimed_acceptance = runs.step / 3, 0.98
    runs.reshape(np.concatenate(chains.points))
    runs.tune(_WINDOWS[-1], reshape=False)
    return runs.run(length, max(thinning, 1), unobserved)


def _starts(
    target: LatentTarget,
    approximation: Approximation,
    shape: Ellipsoid,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """Draw from the approximation, and pull in the draws at which it is far too high."""
    dim = len(shape.centre)
    centre = approximation.given(shape.centre[None]).place(np.zeros(1))
    standard, z = rng.standard_normal((n, dim)), rng.standard_normal((n, centre.shape[1] - dim))
    floor = target.log_density(centre)[0] - 2 * centre.shape[1] - 10
    for _ in range(30):
        points = approximation.given(shape.place(standard)).place(z)
        if not (low := ~(target.log_density(points) > floor)).any():
            break
        standard[low], z[low] = 0.7 * standard[low], 0.7 * z[low]
    return points


def _rotated(z: Floats, momentum: Floats, angle: Floats) -> tuple[Floats, Floats]:
    cosine, sine = np.cos(angle), np.sin(angle)
    return cosine * z + sine * momentum, cosine * momentum - sine * z
