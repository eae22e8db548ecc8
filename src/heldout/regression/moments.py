"""The second moments of a design's columns, with far rows weighted down.

The weights depend only on the space that the columns span, so every coding of a model has the same.
"""

import numpy as np

from heldout.core.types import Flags, Floats

# Lognormal predictors with a log SD of up to 5 settle within 60 rounds.
_MOST_ROUNDS, _SETTLED = 200, 1e-4
# A share of a direction's sum of squares that is this small is rounding error.
_ROUNDING = 1e-13


def moment_root(matrix: Floats, *, has_constant: bool) -> Floats:
    """Return the upper triangular R for which R'R is the weighted mean of x x' over the rows.

    The matrix must have full column rank. If its columns span a constant, the result is m m' + C
    for the weighted mean m and covariance C, and C has the usual divisor of n - 1.
    """
    basis, triangle = np.linalg.qr(matrix)
    weights = row_weights(basis, has_constant=has_constant)
    moments, total = (basis.T * weights) @ basis, weights.sum()
    if has_constant and total > 1:
        mean = weights @ basis / total
        moments = (moments - np.outer(mean, mean)) / (total - 1)
    else:
        moments /= total
    root = np.linalg.cholesky(moments).T @ triangle
    return root * np.sign(np.diag(root))[:, None]


def row_weights(basis: Floats, *, has_constant: bool) -> Floats:
    """Return Huber's weights min(1, limit / d²), iterated, for rows of orthonormal columns.

    d is a row's Mahalanobis distance under the weighted moments. With p columns besides the
    constant the limit is 2p + 6, which normal rows pass less than once in a hundred.

    The rows of a rare level are far too, but in a direction in which no other row varies. Lower
    weights would only shrink that variance towards 0, so that part of their distance is allowed.
    """
    limit = 2 * (basis.shape[1] - has_constant) + 6
    weights, alone = np.ones(len(basis)), np.zeros(len(basis))
    far = np.zeros(len(basis), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        root = np.linalg.cholesky((basis.T * weights) @ basis)
        white, total = basis @ np.linalg.inv(root).T, weights.sum()
        distances = total * np.vecdot(white, white) - has_constant
        # A dummy can lie exactly on the limit, where rounding must not decide.
        if ((beyond := distances > limit * (1 + 1e-6)) & ~far).any():
            far |= beyond
            alone = np.square(basis @ unseen_directions(basis, ~far)).sum(axis=1)
        limits = limit + total * alone
        before, weights = weights, limits / np.maximum(distances, limits)
        if np.abs(weights / before - 1).max() < _SETTLED:
            break
    return weights


def unseen_directions(basis: Floats, seen: Flags) -> Floats:
    """Return, as columns, the combinations of orthonormal columns that are 0 in the rows `seen`."""
    shares, directions = np.linalg.eigh((basis.T * seen) @ basis)
    return directions[:, shares < _ROUNDING]
