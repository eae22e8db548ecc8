"""Hamiltonian Monte Carlo (Neal 2011), with chains that step together in whitened space.

Each step follows a normal approximation exactly, and is pushed only by what that misses (Shahbaba
et al. 2014). So a nearly normal posterior takes few steps, however many its dimensions.
"""

import math
from functools import partial

import numpy as np

from heldout.core.modes.newton import Ellipsoid, Target
from heldout.core.samplers import driver
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler
from heldout.core.samplers.levels import LevelMove, Levels
from heldout.core.types import Floats, Indices

# Many chains estimate a covariance in few iterations, and cost little more than one in NumPy.
_WARMUP, _PARALLEL_CHAINS = 120, 24
# This is above Stan's 0.8, since the posteriors that reach this sampler are far from normal.
_AIMED_ACCEPTANCE = 0.88
_MOST_LEAPFROGS = 100
# A quarter turn, pi/2, takes a standard normal to an independent point. These do so on average,
# once some steps have been shortened.
_DURATIONS = (1.3, 2.4)
# The share of draws that should be effective: 800 of the usual 4,000.
_LEAST_EFFICIENCY, _MOST_THINNING = 0.2, 5
# Short runs agree if this share of their draws is effective. Their R-hat is then about 1.05.
_AGREEING = 0.1


class _Ensemble:
    """Chains whose normal approximation is the point `centre + root @ z`, for standard normal z.

    If there are `levels`, they have a move of their own, and `root` spans the other directions.
    """

    def __init__(
        self,
        target: Target,
        mode: Ellipsoid,
        levels: Levels | None,
        points: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.target, self.centre, self.rng = target, mode.centre, rng
        self.level_move = move = None if levels is None else LevelMove(levels, mode)
        self.root = mode.root if move is None else move.others
        self.inverse = np.linalg.inv(mode.root) if move is None else move.to_others
        self.stretch = 1.0
        """How many times as wide as the approximation the posterior is, along its widest axis."""
        # For a normal target, the best leapfrog step shrinks as the fourth root of the dimension.
        self.step = driver.StepSize(len(self.centre) ** -0.25, _AIMED_ACCEPTANCE, _DURATIONS[1])
        self.steps, self.evaluations = {"hamiltonian": self.step}, 0
        self.move_to(points)

    def select(self, chains: Indices) -> None:
        self.move_to(self.points[chains])

    def move_to(self, points: Floats) -> None:
        self.points = points
        self.log_p, self.gradient = self.target.with_gradient(points)

    def iterate(self) -> driver.Rates:
        """Move every chain's levels, and then the chain along one trajectory."""
        root, rng = self.root, self.rng
        if self.level_move is not None:
            self.move_to(self.level_move(self.points, rng))
            # The move itself takes about as long as the gradient after it.
            self.evaluations += 2 * len(self.points)
        duration = self.stretch * rng.uniform(*_DURATIONS)
        n_leapfrogs = min(math.ceil(duration / self.step.value), _MOST_LEAPFROGS)
        # A short step now and then lets a chain into, and out of, a narrow region.
        shortening = np.minimum(rng.uniform(0.2, 2.5, (len(self.points), 1)), 1)
        step = min(duration / n_leapfrogs, self.step.value) * shortening
        cos, sin = np.cos(step), np.sin(step)
        z = start = (self.points - self.centre) @ self.inverse.T
        momentum, gradient = rng.standard_normal(z.shape), self.gradient
        energy = np.square(momentum).sum(axis=1) / 2 - self.log_p
        with np.errstate(all="ignore"):
            for leapfrog in range(n_leapfrogs):
                momentum = momentum + (step if leapfrog else step / 2) * (gradient @ root + z)
                z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
                points = self.points + (z - start) @ root.T
                log_p, gradient = self.target.with_gradient(points)
            momentum += step / 2 * (gradient @ root + z)
            log_ratio = energy - np.square(momentum).sum(axis=1) / 2 + log_p
        acceptance = driver.acceptance_chance(log_ratio)
        accepts = rng.random(len(acceptance)) < acceptance
        self.points = np.where(accepts[:, None], points, self.points)
        self.gradient = np.where(accepts[:, None], gradient, self.gradient)
        self.log_p = np.where(accepts, log_p, self.log_p)
        self.evaluations += n_leapfrogs * len(points)
        return {"hamiltonian": acceptance}

    def reshape(self, visited: Floats) -> None:
        """Take the normal distribution that spreads the points and their gradients alike.

        Its covariance is the geometric mean of the points' and of the inverse of the gradients'.
        For a normal posterior that is exact, where the points' alone would be noisy.
        """
        # Chains that are all stuck on a cliff must end in a high R-hat, and not in an overflow.
        gradients = np.nan_to_num(self.target.with_gradient(visited)[1]).clip(-1e50, 1e50)
        z, slopes = (visited - self.centre) @ self.inverse.T, gradients @ self.root
        # Both covariances lean on the present shape, the more so if the points are few.
        leaning = z.shape[1] / len(z)
        of_z, of_slopes = (
            (centred := one - one.mean(axis=0)).T @ centred / len(z) + leaning * np.eye(z.shape[1])
            for one in (z, slopes)
        )
        variances, axes = np.linalg.eigh(of_slopes)
        sds = np.sqrt(np.maximum(variances, leaning))
        products, turn = np.linalg.eigh((axes * sds).T @ of_z @ (axes * sds))
        widths = np.maximum(products, leaning**2) ** 0.25
        root = axes / sds @ turn * widths
        shift = z.mean(axis=0) + slopes.mean(axis=0) @ root @ root.T
        self.centre = self.centre + self.root @ shift
        self.root, self.inverse = self.root @ root, (axes * sds @ turn / widths).T @ self.inverse
        # The widest axis of a normal sample is this wide by chance (Marchenko and Pastur 1967).
        by_chance = math.sqrt((1 + math.sqrt(leaning)) ** 2 + leaning)
        self.stretch = float(np.max(widths / by_chance, initial=1))
        if self.level_move is not None:
            self.level_move.reshape(self.centre)


def hamiltonian(
    target: Target,
    mode: Ellipsoid,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    levels: Levels | None = None,
    *,
    spliced: bool = False,
) -> Chains:
    """Return posterior draws, starting about `mode`. Slow chains are continued, and thinned.

    Each chain is several short runs end to end, which are much quicker side by side. That leaves
    R-hat less able to see a fault. So if the runs disagree, whole chains are run in their place,
    unless the caller accepts them `spliced`.
    """
    dim = len(mode.centre)
    n_parallel = length.chains * math.ceil(_PARALLEL_CHAINS / length.chains)
    starts = mode.place(rng.standard_normal((n_parallel, dim)))
    # A start far below the mode would hold the step size down for all, so it is pulled in.
    floor = target.log_density(mode.centre[None])[0] - 2 * dim - 10
    for _ in range(30):
        low = target.log_density(starts) < floor
        if not low.any():
            break
        starts[low] = (starts[low] + mode.centre) / 2
    ensemble = _Ensemble(target, mode, levels, starts, rng)
    driver.warm_up(ensemble, max(length.warmup or 0, _WARMUP))
    # Where the steps are tiny already, a longer run would take minutes and mend little.
    longest = _MOST_LEAPFROGS * ensemble.step.value / ensemble.stretch
    n_kept = length.chains * length.draws
    sample = partial(
        driver.sample,
        ensemble,
        advance=advance,
        enough=_LEAST_EFFICIENCY * n_kept,
        most_thinning=min(max(int(longest), 1), _MOST_THINNING),
    )
    runs, acceptance = sample(RunLength(n_parallel, math.ceil(n_kept / n_parallel)))
    points = np.ascontiguousarray(runs.reshape(length.chains, -1, dim)[:, : length.draws])
    if not spliced and driver.least_effective_size(runs) < _AGREEING * n_kept:
        ensemble.select(np.arange(length.chains))
        points, acceptance = sample(length)
    return Chains(points, Sampler.HAMILTONIAN, acceptance, ensemble.evaluations)
