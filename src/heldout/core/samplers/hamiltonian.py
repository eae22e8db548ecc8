"""Hamiltonian Monte Carlo (Neal 2011), with chains that step together in whitened space."""

import math

import numpy as np

from heldout.core.modes.newton import Ellipsoid, Target
from heldout.core.samplers import driver
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler
from heldout.core.types import Floats, Indices

# Many chains estimate a covariance in few iterations, and cost little more than one in NumPy.
_WARMUP, _WARMUP_CHAINS = 120, 24
# This is above Stan's 0.8, since the posteriors that reach this sampler are far from normal.
_AIMED_ACCEPTANCE = 0.88
_MOST_LEAPFROGS = 100
# A quarter turn, pi/2, takes a standard normal to an independent point.
_DURATIONS = (1.0, 2.2)
# The share of draws that should be effective: 800 of the usual 4,000.
_LEAST_EFFICIENCY, _MOST_THINNING = 0.2, 5


class _Ensemble:
    """Chains whose mass matrix is the inverse of the covariance that `shape` gives."""

    def __init__(
        self, target: Target, shape: Ellipsoid, points: Floats, rng: np.random.Generator
    ) -> None:
        self.target, self.shape, self.rng = target, shape, rng
        # For a normal target, the best step shrinks as the fourth root of the dimension.
        self.step = driver.StepSize(len(shape.centre) ** -0.25, _AIMED_ACCEPTANCE, longest=1.0)
        self.steps, self.evaluations = {"hamiltonian": self.step}, 0
        self.move_to(points)

    def select(self, chains: Indices) -> None:
        self.move_to(self.points[chains])

    def move_to(self, points: Floats) -> None:
        self.points = points
        self.log_p, self.gradient = self.target.with_gradient(points)

    def iterate(self) -> driver.Rates:
        """Move every chain by one leapfrog trajectory."""
        root, rng = self.shape.root, self.rng
        n_leapfrogs = min(math.ceil(rng.uniform(*_DURATIONS) / self.step.value), _MOST_LEAPFROGS)
        # A short step now and then lets a chain into, and out of, a narrow region.
        step = self.step.value * np.minimum(rng.uniform(0.2, 2.5, (len(self.points), 1)), 1)
        momentum = rng.standard_normal(self.points.shape)
        energy = np.square(momentum).sum(axis=1) / 2 - self.log_p
        points, gradient = self.points, self.gradient
        with np.errstate(all="ignore"):
            for leapfrog in range(n_leapfrogs):
                momentum = momentum + (step if leapfrog else step / 2) * (gradient @ root)
                points = points + (step * momentum) @ root.T
                log_p, gradient = self.target.with_gradient(points)
            momentum += step / 2 * (gradient @ root)
            log_ratio = energy - np.square(momentum).sum(axis=1) / 2 + log_p
        acceptance = driver.acceptance_chance(log_ratio)
        accepts = rng.random(len(acceptance)) < acceptance
        self.points = np.where(accepts[:, None], points, self.points)
        self.gradient = np.where(accepts[:, None], gradient, self.gradient)
        self.log_p = np.where(accepts, log_p, self.log_p)
        self.evaluations += n_leapfrogs * len(points)
        return {"hamiltonian": acceptance}

    def reshape(self, visited: Floats) -> None:
        """Take the points' covariance, shrunk towards its diagonal if they are few."""
        n, dim = visited.shape
        covariance = np.atleast_2d(np.cov(self.shape.standardise(visited), rowvar=False))
        weight = n / (n + 5 * dim)
        shrunk = weight * covariance + (1 - weight) * np.diag(np.diag(covariance) + 1e-3)
        self.shape = Ellipsoid(visited.mean(axis=0), self.shape.root @ np.linalg.cholesky(shrunk))


def hamiltonian(
    target: Target,
    mode: Ellipsoid,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    spliced: bool = False,
) -> Chains:
    """Return posterior draws, starting about `mode`. Slow chains are continued, and thinned.

    `spliced` builds each chain from several short ones run side by side. That is much quicker on
    a small table, but leaves R-hat less able to see a fault.
    """
    dim = len(mode.centre)
    n_parallel = length.chains * math.ceil(_WARMUP_CHAINS / length.chains)
    starts = mode.place(rng.standard_normal((n_parallel, dim)))
    # A start far below the mode would hold the step size down for all, so it is pulled in.
    floor = target.log_density(mode.centre[None])[0] - 2 * dim - 10
    for _ in range(30):
        low = target.log_density(starts) < floor
        if not low.any():
            break
        starts[low] = (starts[low] + mode.centre) / 2
    ensemble = _Ensemble(target, mode, starts, rng)
    driver.warm_up(ensemble, max(length.warmup or 0, _WARMUP))
    if not spliced:
        ensemble.select(np.arange(length.chains))
    # Where the steps are tiny already, a longer run would take minutes and mend little.
    affordable = min(max(int(_MOST_LEAPFROGS * ensemble.step.value), 1), _MOST_THINNING)
    enough = _LEAST_EFFICIENCY * length.chains * length.draws
    points, acceptance = driver.sample(
        ensemble, length, advance, enough=enough, most_thinning=affordable
    )
    return Chains(points, Sampler.HAMILTONIAN, acceptance, ensemble.evaluations)
