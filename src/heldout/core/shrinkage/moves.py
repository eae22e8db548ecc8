"""The moves of a horseshoe's scales, and of the coefficients that they hold.

There are three: jumps of single coefficients, a rescaling of the global scale together with the
coefficients near 0, and a draw of the local scales. Each leaves the posterior invariant.
"""

import math
from collections.abc import Callable

import numpy as np

from heldout.core.samplers.driver import Rates, StepSize, acceptance_chance
from heldout.core.shrinkage.horseshoe import Horseshoe, log_half_cauchy
from heldout.core.shrinkage.quadratic import Quadratic, Roles
from heldout.core.types import Flags, Floats, Indices

# A full sweep tries each coefficient about this often, and swaps it with one of this many others.
_JUMPS_PER_COEFFICIENT, _PARTNERS = 4, 3
SHORTEST_STEP = 1e-3
"""No step is tuned below this share of its longest, from where it could not recover in warm-up."""


class ScaleMoves:
    """Each chain's point, local scales and global scale. It starts with one chain, at the origin.

    `log_density` is the posterior without the horseshoe.
    """

    def __init__(
        self,
        log_density: Callable[[Floats], Floats],
        prior: Horseshoe,
        roles: Roles,
        rng: np.random.Generator,
    ) -> None:
        self.log_density, self.prior, self.roles, self.rng = log_density, prior, roles, rng
        self.shrunk = prior.shrunk
        self.points = np.zeros((1, len(roles.coefficients)))
        self.scales = np.full((1, len(self.shrunk)), len(self.shrunk) ** -0.5)
        self.tau = np.array([prior.tau_scale])
        self.log_p = log_density(self.points)
        # Each step size is a share of the move's longest: of a full sweep, or of 3 in log tau.
        self.steps = {
            "jumps": StepSize(1.0, aim=0.5, longest=1, shortest=SHORTEST_STEP),
            "stretch": StepSize(0.3, aim=0.4, longest=1, shortest=SHORTEST_STEP),
        }

    def select(self, chains: Indices) -> None:
        """Go on with these chains, which may repeat."""
        self.points, self.log_p = self.points[chains], self.log_p[chains]
        self.scales, self.tau = self.scales[chains], self.tau[chains]

    def set_precision(self, precision: Floats) -> None:
        """Set the approximate precision of the shrunk coefficients, given the other parameters."""
        self._shrunk_precision, self._partners = precision.copy(), _closest_partners(precision)

    def move(self, linear_terms: Floats) -> Rates:
        """Make each move once. `linear_terms` are each chain's approximate slopes at 0."""
        rates = {"jumps": self._jumps(linear_terms), "stretch": self._stretch()}
        self._draw_scales()
        return rates

    def prior_precision(self) -> Floats:
        """Return the horseshoe's precision given the scales, as (chain, dim)."""
        precision = np.zeros(self.points.shape)
        precision[:, self.shrunk] = self.scales**-2
        return precision

    def _jumps(self, linear_terms: Floats) -> Floats:
        """Make many jumps under the quadratic approximation, and accept or reject them together.

        That corrects for the approximation's error (Liu 2001, section 9.4.3).
        """
        # It needs Numba, which other fits should not wait for.
        from heldout.core.shrinkage.jumps import jump

        quadratic, shrunk = Quadratic(self._shrunk_precision, linear_terms), self.shrunk
        noise_precision = self.roles.noise_precision(self.points)[:, shrunk[:1]]
        coefficients, scales = self.points.take(shrunk, axis=1), self.scales.copy()
        error_before = self.log_p - quadratic.log_density(coefficients, noise_precision)
        n_moves = math.ceil(self.steps["jumps"].value * _JUMPS_PER_COEFFICIENT * len(shrunk))
        jump(
            coefficients,
            scales,
            np.ascontiguousarray(linear_terms - coefficients @ quadratic.precision),
            quadratic.precision,
            noise_precision.flatten(),
            self.tau,
            self._partners,
            self.rng.random((len(scales), n_moves, 3)),
            self.rng.standard_normal((len(scales), n_moves, 2)),
        )
        points = self.points.copy()
        points[:, shrunk] = coefficients
        log_p = self.log_density(points)
        error = log_p - quadratic.log_density(coefficients, noise_precision)
        return self._accept(error - error_before, points, log_p, scales)[1]

    def _stretch(self) -> Floats:
        """Multiply tau, and with it the coefficients that are too small for the data to see.

        A local scale, in units of its coefficient's standard error, is softplus(u), and every u
        moves as far as log tau does. Each coefficient keeps its ratio to its scale.
        """
        shrunk, shift = (
            self.shrunk,
            self.rng.normal(0, 3 * self.steps["stretch"].value, len(self.tau)),
        )
        noise_precision = self.roles.noise_precision(self.points)[:, shrunk]
        errors = (noise_precision * np.diag(self._shrunk_precision)) ** -0.5
        sizes = self.scales / errors
        u = sizes + np.log(-np.expm1(-sizes))
        stretched = np.logaddexp(0, u + shift[:, None])
        scales, tau, points = stretched * errors, self.tau * np.exp(shift), self.points.copy()
        points[:, shrunk] *= stretched / sizes
        log_p = self.log_density(points)

        def of_scales(sizes: Floats, tau: Floats) -> Floats:
            """Return the log prior of u and log tau."""
            jacobian = np.log(-np.expm1(-sizes) / sizes)
            local = (log_half_cauchy(sizes * errors, tau[:, None]) + jacobian).sum(axis=1)
            return local + log_half_cauchy(tau, self.prior.tau_scale)

        log_ratio = log_p + of_scales(stretched, tau) - self.log_p - of_scales(sizes, self.tau)
        accepted, rate = self._accept(log_ratio, points, log_p, scales)
        self.tau = np.where(accepted, tau, self.tau)
        return rate

    def _draw_scales(self) -> None:
        """Slice-sample the local scales (Polson, Scott and Windle 2014, supplement)."""
        tau, (level, share) = self.tau[:, None], 1 - self.rng.random((2, *self.scales.shape))
        highest = (1 + np.square(tau / self.scales)) / level - 1
        rate = np.square(self.points[:, self.shrunk] / tau) / 2 + 1e-200
        self.scales = tau / np.sqrt(-np.log1p(share * np.expm1(-rate * highest)) / rate)

    def _accept(
        self, log_ratio: Floats, points: Floats, log_p: Floats, scales: Floats
    ) -> tuple[Flags, Floats]:
        chance = acceptance_chance(log_ratio)
        accepted = self.rng.random(len(chance)) < chance
        self.points = np.where(accepted[:, None], points, self.points)
        self.scales = np.where(accepted[:, None], scales, self.scales)
        self.log_p = np.where(accepted, log_p, self.log_p)
        return accepted, chance


def _closest_partners(precision: Floats) -> Indices:
    """Return, for each coefficient, those whose columns are most correlated with its own."""
    likeness = np.abs(precision) / np.sqrt(np.diag(precision))
    np.fill_diagonal(likeness, -1)
    return np.argsort(-likeness, axis=1)[:, :_PARTNERS].copy()
