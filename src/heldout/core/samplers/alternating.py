"""A sampler for many latent coordinates that are nearly normal given a few hyperparameters.

An approximation writes the latent coordinates as m + L^-T z, where m and L depend on the
hyperparameters, so that z is nearly standard normal whatever they are. Hamiltonian steps on z
alternate with Metropolis steps on the hyperparameters that hold z fixed. Both are accepted by the
true density, so a poor approximation costs time and nothing else.
"""

import math
from collections.abc import Mapping
from typing import Any, Protocol, Self

import numpy as np

from heldout.core.modes.newton import Ellipsoid
from heldout.core.samplers import driver
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler, unobserved
from heldout.core.types import Flags, Floats, Indices

# Eight runs visit enough points in this many iterations. Fewer runs are given more.
_WARMUP, _WARMUP_RUNS = 75, 8
# The approximation averages the likelihood's curvature over at most this many draws.
_MOST_EXPANDED = 100
# Short runs go side by side until a step has about this many terms, or there are this many.
_TERMS_AT_ONCE, _MOST_RUNS, _SHORTEST_RUN = 130_000, 24, 60
# The first two are Stan's default and what its users raise it to after divergences. The third lies
# between the best rates of a random walk in one dimension and in many (Gelman et al. 1996).
_AIMED_ACCEPTANCE, _CAUTIOUS_ACCEPTANCE, _AIMED_HYPER_ACCEPTANCE = 0.8, 0.98, 0.35
# A quarter turn, pi/2, takes a standard normal to an independent point. A little more makes up for
# the proposals that are rejected.
_DURATIONS = (1.5, 2.1)
# A trajectory has at most this many gradients, and this share of them have shortened steps.
_MOST_KICKS, _SHORT_SHARE = 40, 0.1
# The error in energy is Stan's. The share is that at which divergences make a score unreliable.
_DIVERGENT_ERROR, _TOLERATED_DIVERGENCES = 1000, 0.001
# The proposal's t distribution must cover the exponential tail of a log SD that is near 0.
_DEGREES = 6.0
# In terms of the likelihood: about half a minute of factorisations, and of thinned steps.
_AFFORDABLE_WORK = 4e9
_FEWEST_HYPER_STEPS = 0.25
# The share of draws that should be effective: 400 of the usual 4,000 (Vehtari et al. 2021).
_LEAST_EFFICIENCY, _MOST_THINNING = 0.1, 8


class LatentTarget(Protocol):
    """A log density of (n, dim) points, with its gradient in the latent coordinates."""

    def log_density(self, points: Floats) -> Floats: ...

    def latent_gradient(self, points: Floats) -> Floats: ...


class LatentMap(Protocol):
    """The map from z to a whole point, for each chain's value of the hyperparameters.

    `place` applies it and `standardise` inverts it. `pull_back` turns a gradient at the points into
    one in z, `log_volume` is its log Jacobian, and `adopt` takes over some chains from another map.
    """

    hyper: Floats

    @property
    def log_volume(self) -> Floats: ...

    def place(self, z: Floats) -> Floats: ...

    def standardise(self, points: Floats) -> Floats: ...

    def pull_back(self, gradient: Floats) -> Floats: ...

    def adopt(self, other: Any, which: Flags) -> None: ...


class Approximation(Protocol):
    """A normal approximation to the latent coordinates, given any hyperparameters."""

    @property
    def hyper(self) -> Indices:
        """These coordinates of a point are the hyperparameters."""

    @property
    def work(self) -> float:
        """Making one map takes as long as this many terms of the likelihood."""

    def given(self, hyper: Floats) -> LatentMap: ...

    def about(self, points: Floats) -> Self:
        """Return the approximation that best suits these draws."""


class Scales(Protocol):
    """Further parameters of the target, such as a horseshoe's scales, that move by themselves."""

    @property
    def steps(self) -> Mapping[str, driver.StepSize]: ...

    def move(self, points: Floats) -> tuple[Floats, driver.Rates]:
        """Update them given each chain's point. Return the points, which may have moved too."""

    def reshape(self, visited: Floats) -> None: ...

    def select(self, chains: Indices) -> None: ...


class _Runs:
    """The chains, as a `driver.Ensemble`. `shape` approximates the hyperparameters' posterior."""

    def __init__(
        self,
        target: LatentTarget,
        approximation: Approximation,
        shape: Ellipsoid,
        points: Floats,
        rng: np.random.Generator,
        scales: Scales | None,
    ) -> None:
        self.target, self.approximation, self.shape, self.rng = target, approximation, shape, rng
        self.step = driver.StepSize(0.5, _AIMED_ACCEPTANCE, longest=_DURATIONS[1])
        self.angle = driver.StepSize(1.0, _AIMED_HYPER_ACCEPTANCE, longest=math.pi / 2)
        self.steps = {"hamiltonian": self.step, "hyper": self.angle}
        self.hyper_steps, self.hyper_steps_due, self.thinning = 1.0, 0.0, 1
        self.evaluations, self.divergences, self.scales = 0, 0, scales
        if scales is not None:
            self.steps |= scales.steps
            scales.select(np.zeros(len(points), dtype=np.intp))
            scales.reshape(points)
        self.move_to(points)

    def iterate(self) -> driver.Rates:
        """Update the hyperparameters and then the latent coordinates, repeatedly if thinning."""
        # A long trajectory crosses a flat tail, in which short ones would only wander.
        if self.thinning > 1:
            self.latent_step(self.rng.uniform(1, self.thinning))
        rates: driver.Rates = {}
        for _ in range(math.ceil(self.thinning / 2)):
            # Where factorisations are costly, some iterations have no step of the hyperparameters.
            n_steps, self.hyper_steps_due = divmod(self.hyper_steps_due + self.hyper_steps, 1)
            if n_steps:
                rates["hyper"] = np.mean([self.hyper_step() for _ in range(int(n_steps))], axis=0)
            if self.scales is not None:
                points, of_scales = self.scales.move(self.points)
                self.move_to(points)
                rates |= of_scales
            rates["hamiltonian"], diverged = self.latent_step()
        self.divergences += int(diverged.sum())
        return rates

    def select(self, chains: Indices) -> None:
        if self.scales is not None:
            self.scales.select(chains)
        self.move_to(self.points[chains])

    def move_to(self, points: Floats) -> None:
        self.map = self.approximation.given(points[:, self.approximation.hyper])
        self.points, self.z = points.copy(), self.map.standardise(points)
        self.log_p = self.target.log_density(points)
        self.log_volume = self.map.log_volume

    def latent_step(self, stretch: float = 1) -> tuple[Floats, Flags]:
        """Move z by a Hamiltonian trajectory, which `stretch` lengthens.

        Return each chain's chance of acceptance, and whether it diverged. The standard normal part
        of the motion is a rotation, so only the rest needs gradients (Shahbaba et al. 2014).
        """
        rng, n = self.rng, len(self.z)
        duration, longest = (
            stretch * rng.uniform(*_DURATIONS),
            min(self.step.value, 2 / stretch**0.5),
        )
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

    def hyper_step(self) -> Floats:
        """Move the hyperparameters with z held fixed, and return each chain's chance of acceptance.

        The proposal is the mixed preconditioned Crank-Nicolson one (Kamatani 2018), under which a
        multivariate t is invariant. At an angle of pi/2 it ignores the current point.
        """
        rng, old = self.rng, self.shape.standardise(self.map.hyper)
        (n, dim), old_size = old.shape, _DEGREES + np.vecdot(old, old)
        spread = np.sqrt(old_size / rng.chisquare(_DEGREES + dim, n))[:, None]
        noise = rng.normal(size=(n, dim))
        new = math.cos(self.angle.value) * old + math.sin(self.angle.value) * spread * noise
        proposed = self.approximation.given(self.shape.place(new))
        log_p = self.target.log_density(points := proposed.place(self.z))
        log_volume = proposed.log_volume
        log_ratio = log_p + log_volume - self.log_p - self.log_volume
        log_ratio += (_DEGREES + dim) / 2 * np.log((_DEGREES + np.vecdot(new, new)) / old_size)
        rates, accepts = self._accept(log_ratio, points, log_p)
        self.map.adopt(proposed, accepts)
        self.log_volume[accepts] = log_volume[accepts]
        self.evaluations += n
        return rates

    def reshape(self, visited: Floats) -> None:
        """Fit the hyperparameters' shape and the normal approximation to these draws."""
        hyper = visited[:, self.approximation.hyper]
        covariance = np.atleast_2d(np.cov(self.shape.standardise(hyper), rowvar=False))
        n, dim = hyper.shape
        weight = n / (n + 20 * dim)
        root = np.linalg.cholesky(weight * covariance + (1 - weight) * np.eye(dim))
        self.shape = Ellipsoid(hyper.mean(axis=0), self.shape.root @ root)
        chosen = self.rng.permutation(n)[:_MOST_EXPANDED]
        self.approximation = self.approximation.about(visited[chosen])
        if self.scales is not None:
            self.scales.reshape(visited)
        self.move_to(self.points)

    def run(self, length: RunLength, advance: Advance) -> Chains:
        self.divergences = 0
        points, acceptance = driver.sample(self, length, advance)
        return Chains(
            points, Sampler.SPARSE, acceptance, self.evaluations, divergences=self.divergences
        )

    def _accept(self, log_ratio: Floats, points: Floats, log_p: Floats) -> tuple[Floats, Flags]:
        rates = driver.acceptance_chance(log_ratio)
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
    scales: Scales | None = None,
) -> Chains:
    """Return posterior draws, given the rough `shape` of the hyperparameters' posterior.

    On a small table each chain is spliced from several runs. A run that mixes slowly or diverges is
    taken as more warm-up, and followed by one that is thinned or has shorter steps. `n_terms` is
    the number of terms in the likelihood, which sets how much work can be afforded.
    """
    n_kept, dim = length.chains * length.draws, len(shape.centre)
    most_runs = min(_TERMS_AT_ONCE / (n_terms + approximation.work), n_kept / _SHORTEST_RUN)
    n_runs = length.chains * max(round(min(most_runs, _MOST_RUNS) / length.chains), 1)
    starts = _starts(target, approximation, shape, n_runs, rng)
    runs = _Runs(target, approximation, shape, starts, rng, scales)
    affordable = _AFFORDABLE_WORK / (approximation.work * n_kept)
    runs.hyper_steps = float(np.clip(affordable, _FEWEST_HYPER_STEPS, 1 + dim // 2))
    lengthening = math.sqrt(max(_WARMUP_RUNS / n_runs, 1))
    driver.warm_up(runs, max(length.warmup or 0, round(lengthening * _WARMUP)))
    chains = runs.run(length, advance)

    # The coefficients come before the hyperparameters, and the effects after them.
    watched = chains.points[..., : approximation.hyper[-1] + 1]
    efficiency = driver.least_effective_size(watched) / n_kept
    work = runs.evaluations * n_terms + n_kept * runs.hyper_steps * approximation.work
    thinning = min(math.ceil(2 * _LEAST_EFFICIENCY / efficiency), _MOST_THINNING)
    thinning = min(thinning, int(_AFFORDABLE_WORK / work)) if efficiency < _LEAST_EFFICIENCY else 1
    diverged = chains.divergences > _TOLERATED_DIVERGENCES * n_kept
    if thinning <= 1 and not diverged:
        return chains
    if diverged:
        runs.step.value, runs.step.aim = runs.step.value / 3, _CAUTIOUS_ACCEPTANCE
    runs.reshape(np.concatenate(chains.points))
    driver.tune_steps(runs, _WARMUP // 5)
    runs.thinning = max(thinning, 1)
    return runs.run(length, unobserved)


def _starts(
    target: LatentTarget,
    approximation: Approximation,
    shape: Ellipsoid,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """Draw n starts from the approximation, and pull in those where the density is tiny."""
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
