"""Independent draws from a normal linear model with normal priors on its coefficients.

The coefficients integrate out in closed form, which leaves one dimension, the noise SD, to be
drawn from a fine grid.
"""

from collections.abc import Callable

import numpy as np

from heldout.core.triangles import triangle_of
from heldout.core.types import Floats

# The grid is narrowed to where the density is within exp(-35) of its peak, or 8.4 SDs of a normal.
# Its points are then under a hundredth of an SD apart.
_GRID, _NEGLIGIBLE = 2001, 35.0

Noise = Callable[[Floats], tuple[Floats, Floats]]
"""This takes the noise's unconstrained coordinate to its SD and its log prior."""


def draw_linear_model(
    design: Floats, y: Floats, noise: Noise | None, n: int, rng: np.random.Generator
) -> Floats:
    """Draw n points for y = design @ b + noise, where b has a standard normal prior.

    The last column is the noise's coordinate. With `noise` None the SD is 1, and there is none.
    """
    n_rows, dim = design.shape
    triangle = np.zeros((dim + 1, dim + 1))
    triangle[:n_rows] = triangle_of(np.column_stack([design, y]))
    left, singular_values, axes = np.linalg.svd(triangle[:dim, :dim])
    projected, residual_sum = triangle[:dim, dim] @ left, triangle[dim, dim] ** 2

    def log_marginal(coordinates: Floats, noise: Noise) -> Floats:
        sd, log_prior = noise(coordinates)
        marginal_variance = sd[:, None] ** 2 + singular_values**2
        fitted = (np.log(marginal_variance) + projected**2 / marginal_variance).sum(axis=1)
        return log_prior - (n_rows - dim) * np.log(sd) - (residual_sum / sd**2 + fitted) / 2

    coordinates, variance = np.empty(0), np.ones((1, 1))
    if noise is not None:
        coordinates = _draw_from_grid(lambda grid: log_marginal(grid, noise), n, rng)
        variance = noise(coordinates)[0][:, None] ** 2
    # These arrays are as large as the draws, and are changed in place.
    precisions = np.reciprocal(variance + singular_values**2)
    # Default priors make singular values tie, and rounding then picks the axes. Turning the noise
    # onto them first gives a seed the same draws whichever they are.
    along_axes = rng.standard_normal((n, dim)) @ axes.T
    along_axes *= np.sqrt(variance * precisions)
    along_axes += np.multiply(precisions, singular_values * projected, out=precisions)
    return np.hstack([along_axes @ axes, coordinates.reshape(n, -1)])


def _draw_from_grid(
    log_density: Callable[[Floats], Floats], n: int, rng: np.random.Generator
) -> Floats:
    """Draw n values from a density on the real line, by inverting its CDF on a grid."""
    low, high = -60.0, 40.0
    for _ in range(3):
        grid = np.linspace(low, high, _GRID)
        with np.errstate(all="ignore"):
            log_p = np.nan_to_num(log_density(grid), nan=-np.inf)
        inside = np.flatnonzero(log_p >= log_p.max() - _NEGLIGIBLE)
        low, high = grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, _GRID - 1)]
    density = np.exp(log_p - log_p.max())
    below = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return np.interp(rng.random(n) * below[-1], below, grid)
