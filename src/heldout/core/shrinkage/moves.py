"""The moves of a horseshoe's scales, and of the coefficients that they hold.

They are jumps of single coefficients, a stretch of the global scale with all that is shrunk to it,
and a draw of the local scales. Each leaves the posterior as it is, given the other parameters.
"""

import math
from collections.abc import Callable

import numpy as np

from heldout.core.shrinkage.horseshoe import Horseshoe, log_half_cauchy
from heldout.core.shrinkage.quadratic import Quadratic, Roles
from heldout.core.types import Flags, Floats, Indices

_AIMED_ACCEPTANCE = {"hamiltonian": 0.8, "jumps": 0.5, "stretch": 0.4}
_JUMPS_PER_COEFFICIENT, _PARTNERS = 4, 3


class ScaleMoves:
    """This holds each chain's point and scales. `log_density` leaves the horseshoe out."""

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
        # Each move's length is tuned as a share of its longest.
        self.lengths = {"hamiltonian": 0.5, "jumps": 1.0, "stretch": 0.3}

    def copy_chain(self, n_chains: int) -> None:
        for name in ("points", "scales", "tau", "log_p"):
            setattr(self, name, np.repeat(getattr(self, name), n_chains, axis=0))

    def set_precision(self, precision: Floats) -> None:
        """Take the quadratic's precision of the shrunk coefficients, given all else."""
        self._shrunk_precision, self._partners = precision.copy(), _closest_partners(precision)

    def move(self, linear_terms: Floats) -> dict[str, float]:
        """Make each move once, given each chain's quadratic, and return the acceptance rates."""
        rates = {"jumps": self._jumps(linear_terms), "stretch": self._stretch()}
        self._draw_scales()
        return rates

    def tune(self, rates: dict[str, float], count: int) -> None:
        for move, rate in rates.items():
            change = 2 * (rate - _AIMED_ACCEPTANCE[move]) / math.sqrt(count + 2)
            self.lengths[move] = min(max(self.lengths[move] * math.exp(change), 1e-3), 1)

    def prior_precision(self) -> Floats:
        """Return the horseshoe's precision given the scales, as (chain, dim)."""
        precision = np.zeros(self.points.shape)
        precision[:, self.shrunk] = self.scales**-2
        return precision

    def _jumps(self, linear_terms: Floats) -> float:
        """Jump under the quadratic, and correct for its error (Liu 2001, section 9.4.3)."""
        # It needs Numba, which other fits should not wait for.
        from heldout.core.shrinkage.jumps import jump

        quadratic, shrunk = Quadratic(self._shrunk_precision, linear_terms), self.shrunk
        noise_precision = self.roles.noise_precision(self.points)[:, shrunk[:1]]
        coefficients, scales = self.points.take(shrunk, axis=1), self.scales.copy()
        error_before = self.log_p - quadratic.log_density(coefficients, noise_precision)
        n_moves = math.ceil(self.lengths["jumps"] * _JUMPS_PER_COEFFICIENT * len(shrunk))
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

    def _stretch(self) -> float:
        """Multiply tau, and with it the coefficients that are too small for the data to see.

        A local scale, in units of its coefficient's standard error, is softplus(u), and every u
        moves as far as log tau does. Each coefficient keeps its ratio to its scale.
        """
        shrunk, shift = self.shrunk, self.rng.normal(0, 3 * self.lengths["stretch"], len(self.tau))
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
    ) -> tuple[Flags, float]:
        chance = np.exp(np.minimum(np.where(np.isnan(log_ratio), -np.inf, log_ratio), 0))
        accepted = self.rng.random(len(chance)) < chance
        self.points = np.where(accepted[:, None], points, self.points)
        self.scales = np.where(accepted[:, None], scales, self.scales)
        self.log_p = np.where(accepted, log_p, self.log_p)
        return accepted, float(chance.sum()) / len(chance)


def _closest_partners(precision: Floats) -> Indices:
    """Return, for each coefficient, those whose columns are most correlated with its own."""
    likeness = np.abs(precision) / np.sqrt(np.diag(precision))
    np.fill_diagonal(likeness, -1)
    return np.argsort(-likeness, axis=1)[:, :_PARTNERS].copy()
