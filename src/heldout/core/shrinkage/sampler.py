"""Draws from a smooth posterior that is multiplied by a horseshoe.

Given its scales the horseshoe is normal. Each iteration makes a Hamiltonian move of all parameters,
which a quadratic approximation guides and the true density accepts, and then moves the scales.
"""

import math

import numpy as np
import scipy

from heldout.core.modes.newton import Target
from heldout.core.samplers import driver
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler
from heldout.core.shrinkage.horseshoe import Horseshoe
from heldout.core.shrinkage.moves import SHORTEST_STEP, ScaleMoves
from heldout.core.shrinkage.quadratic import Quadratic, Roles
from heldout.core.types import Floats

# The quadratic is averaged over the chains' points, so warm-up has at least this many.
_WARMUP, _WARMUP_CHAINS = 100, 4
_NEWTON_STEPS, _HALVINGS = 15, 30
# A quarter turn takes a normal distribution's draw to an independent one.
_QUARTER_TURN, _MOST_LEAPFROGS = math.pi / 2, 12
# The noise SD that sets a trajectory's metric is the chain's own, blurred by this much in its log.
_BLUR = 0.2
# A run ends once this share of its draws are effective, or twice the number that a fit requires.
_LEAST_EFFICIENCY, _AMPLE_DRAWS, _MOST_THINNING = 0.1, 200, 8


class _HorseshoeChains(ScaleMoves):
    """The chains, as a `driver.Ensemble`: the moves of the scales, and a Hamiltonian one."""

    def __init__(
        self, target: Target, prior: Horseshoe, roles: Roles, rng: np.random.Generator
    ) -> None:
        super().__init__(target.log_density, prior, roles, rng)
        self.target, self.n_iterations = target, 0
        self.steps["hamiltonian"] = driver.StepSize(0.5, 0.8, longest=1, shortest=SHORTEST_STEP)

    def approach(self, n_chains: int) -> None:
        """Bring one chain to the posterior's bulk by noisy Newton steps, and then copy it."""
        for _ in range(_NEWTON_STEPS):
            self.reshape(self.points)
            noise_precision = self.roles.noise_precision(self.points)
            normal = _Conditional(self.quadratic, noise_precision, self.prior_precision())
            step = normal.mean + normal.velocity(self.rng) - self.points
            trials = self.points + 0.5 ** np.arange(_HALVINGS)[:, None] * step
            log_p = self.target.log_density(trials)
            gains = log_p - self.log_p
            gains -= (trials**2 - self.points**2) @ self.prior_precision()[0] / 2
            # A draw may well be lower than the last one, but not by much.
            best = int(np.argmax(gains > min(gains.max(), 0) - 3 - math.sqrt(step.size)))
            self.points, self.log_p = trials[[best]], log_p[[best]]
            self._jumps(self._linear_terms())
            self._draw_scales()
        self.select(np.zeros(n_chains, dtype=np.intp))
        self.reshape(self.points[:1])

    def iterate(self) -> driver.Rates:
        self.n_iterations += 1
        return {"hamiltonian": self._hamiltonian()} | self.move(self._linear_terms())

    def reshape(self, visited: Floats) -> None:
        """Fit the quadratic at the chains' latest points, since each costs a whole Hessian."""
        self.quadratic = Quadratic.near(self.target, visited[-len(self.points) :], self.roles)
        self.set_precision(self.quadratic.precision[np.ix_(self.shrunk, self.shrunk)])

    def _hamiltonian(self) -> Floats:
        """Move all parameters by split Hamiltonian Monte Carlo (Shahbaba et al. 2014).

        The motion under the normal approximation is exact, and gradients correct only its error.
        """
        quadratic, rng, noise = self.quadratic, self.rng, self.roles.log_noise
        # The metric must not depend on what is moved, so it depends on an auxiliary point.
        anchor, prior_precision = np.zeros(self.points.shape), self.prior_precision()
        if noise is not None:
            anchor[:, noise] = self.points[:, noise] + _BLUR * rng.standard_normal(len(anchor))
            prior_precision[:, noise] = _BLUR**-2
        noise_precision = self.roles.noise_precision(anchor)
        normal = _Conditional(quadratic, noise_precision, prior_precision, anchor)

        def energy(points: Floats, log_p: Floats, velocity: Floats) -> Floats:
            squares = prior_precision * (np.square(points - anchor) + np.square(velocity))
            squares += noise_precision * velocity * (velocity @ quadratic.precision)
            return squares.sum(axis=1) / 2 - log_p

        def turned(points: Floats, velocity: Floats) -> tuple[Floats, Floats]:
            away = points - normal.mean
            return normal.mean + cosine * away + sine * velocity, cosine * velocity - sine * away

        length = self.steps["hamiltonian"].value
        n_leapfrogs = min(max(round(1 / length), 1), _MOST_LEAPFROGS)
        # A short step now and then lets a chain into, and out of, a narrow region.
        step = _QUARTER_TURN * length * np.minimum(rng.uniform(0.1, 2.5, (len(anchor), 1)), 1)
        cosine, sine = np.cos(step / 2), np.sin(step / 2)
        points, velocity = self.points, normal.velocity(rng)
        before = energy(points, self.log_p, velocity)
        for _ in range(n_leapfrogs):
            points, velocity = turned(points, velocity)
            _, gradient = self.target.with_gradient(points)
            force = gradient - quadratic.gradient(points, noise_precision)
            points, velocity = turned(points, velocity + step * normal.solve(force))
        log_p = self.target.log_density(points)
        return self._accept(before - energy(points, log_p, velocity), points, log_p, self.scales)[1]

    def _linear_terms(self) -> Floats:
        """Return the quadratic's slope at 0 in the shrunk coefficients, given the others."""
        others = self.points.copy()
        others[:, self.shrunk] = 0
        return (self.quadratic.linear - others @ self.quadratic.precision)[:, self.shrunk]


class _Conditional:
    """Each chain's approximate posterior given its scales: the quadratic times a normal prior."""

    def __init__(
        self,
        quadratic: Quadratic,
        noise_precision: Floats,
        prior_precision: Floats,
        prior_mean: Floats | float = 0.0,
    ) -> None:
        precisions = noise_precision[:, :, None] * quadratic.precision
        diagonals = precisions.reshape(len(precisions), -1)[:, :: len(quadratic.linear) + 1]
        diagonals += prior_precision
        self._roots = [
            scipy.linalg.lapack.dpotrf(one.T, lower=True, overwrite_a=True)[0] for one in precisions
        ]
        self.mean = self.solve(noise_precision * quadratic.linear + prior_precision * prior_mean)

    def solve(self, forces: Floats) -> Floats:
        """Multiply each chain's vector by its covariance."""
        pairs = zip(self._roots, forces, strict=True)
        return np.array(
            [scipy.linalg.lapack.dpotrs(root, force, lower=True)[0] for root, force in pairs]
        )

    def velocity(self, rng: np.random.Generator) -> Floats:
        """Return a draw less the mean."""
        pairs = zip(self._roots, rng.standard_normal(self.mean.shape), strict=True)
        return np.array(
            [scipy.linalg.lapack.dtrtrs(root, z, lower=True, trans=1)[0] for root, z in pairs]
        )


@np.errstate(all="ignore")
def sample_with_horseshoe(
    target: Target,
    prior: Horseshoe,
    roles: Roles,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
) -> Chains:
    """Draw from `target` times `prior`. Chains that mix slowly are continued, and thinned."""
    chains = _HorseshoeChains(target, prior, roles, rng)
    chains.approach(max(length.chains, _WARMUP_CHAINS))
    driver.warm_up(chains, max(length.warmup or 0, _WARMUP))
    chains.select(np.arange(length.chains))
    enough = min(_LEAST_EFFICIENCY * length.chains * length.draws, _AMPLE_DRAWS)
    points, acceptance = driver.sample(
        chains, length, advance, enough=enough, most_thinning=_MOST_THINNING
    )
    # An iteration evaluates the density for each of three moves, and at least one gradient.
    return Chains(points, Sampler.HORSESHOE, acceptance, 4 * chains.n_iterations * length.chains)
