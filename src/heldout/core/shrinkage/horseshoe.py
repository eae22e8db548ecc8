"""The horseshoe prior (Carvalho, Polson and Scott 2010).

Each coefficient is normal about 0 with a scale of its own. Those local scales are half-Cauchy with
the global scale tau, and tau is half-Cauchy too. Multiplied by a wide normal prior, this gives the
regularised horseshoe of Piironen and Vehtari (2017), in the form of Nishimura and Suchard (2023).
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from heldout.core.logspace import log_sum_exp, softmax
from heldout.core.types import Floats, Indices

# Interpolation between these sizes errs by under 1e-3 in a coefficient's log density.
_SPACING = 0.1
_LOG_SIZES = np.arange(-28, 6, _SPACING)
_LOG_TAUS = np.arange(-20, 4, 0.125)


@dataclass(frozen=True, eq=False)
class Horseshoe:
    """The horseshoe's density of the coefficients, with all its scales integrated out."""

    shrunk: Indices
    """These coordinates of a point are the standardised coefficients that it applies to."""
    tau_scale: float
    """The scale of the half-Cauchy prior of the global scale."""

    @classmethod
    def expecting(cls, n_relevant: float, shrunk: Indices, n_rows: int) -> "Horseshoe":
        """Expect `n_relevant` coefficients, or half, to matter (Piironen and Vehtari, eq. 3.12)."""
        relevant = min(n_relevant, len(shrunk) / 2)
        return cls(shrunk, relevant / (len(shrunk) - relevant) / math.sqrt(n_rows))

    def log_density(self, points: Floats) -> Floats:
        """Return the log prior of (n, dim) points, up to a constant."""
        return log_sum_exp(self._by_tau(*self._on_grid(points)), axis=1)

    def gradient(self, points: Floats) -> Floats:
        """Return the gradient of `log_density`, as (n, dim)."""
        below, share = self._on_grid(points)
        weights = softmax(self._by_tau(below, share), axis=1)
        slopes = weights @ np.diff(_log_densities(), axis=0).T / _SPACING
        coefficients, gradient = points[:, self.shrunk], np.zeros(points.shape)
        gradient[:, self.shrunk] = np.take_along_axis(slopes, below, axis=1) / np.where(
            coefficients == 0, np.inf, coefficients
        )
        return gradient

    def _on_grid(self, points: Floats) -> tuple[Indices, Floats]:
        """Place each log |coefficient| on the grid: the index below it, and the fraction beyond."""
        sizes = np.fmax(np.abs(points[:, self.shrunk]), math.exp(_LOG_SIZES[0]))
        places = np.minimum((np.log(sizes) - _LOG_SIZES[0]) / _SPACING, len(_LOG_SIZES) - 2)
        below = places.astype(np.intp)
        return below, places - below

    def _by_tau(self, below: Indices, share: Floats) -> Floats:
        """Return the joint log density of each point and each log tau of the grid."""
        n_cells = len(below) * len(_LOG_SIZES)
        cells = (below + len(_LOG_SIZES) * np.arange(len(below))[:, None]).ravel()
        counts = np.bincount(cells, 1 - share.ravel(), n_cells)
        counts += np.bincount(cells + 1, share.ravel(), n_cells)
        of_tau = log_half_cauchy(np.exp(_LOG_TAUS), self.tau_scale)
        return counts.reshape(len(below), -1) @ _log_densities() + of_tau


def log_half_cauchy(value: Floats, scale: Floats | float) -> Floats:
    """Return the log density of the logarithm of a half-Cauchy value, up to a constant."""
    return -np.log(value / scale + scale / value)


@cache
def _log_densities() -> Floats:
    """Tabulate p(coefficient | tau) = exp(x) E1(x) / tau, with x = coefficient² / (2 tau²)."""
    x = np.exp(2 * (_LOG_SIZES[:, None] - _LOG_TAUS)) / 2
    moderate = np.minimum(x, 500)
    scaled = np.where(x < 500, np.exp(moderate) * scipy.special.exp1(moderate), 1 / (x + 1))
    return np.log(scaled) - _LOG_TAUS
