"""The second moments of a design's columns, with far rows weighted down.

The weights depend only on the space that the columns span, so every coding of a model has the same.
"""

import numpy as np

from heldout.core.triangles import triangle_of
from heldout.core.types import Floats

# A lognormal predictor with a log SD of 2.5 settles in about 30 rounds. Its cubic may not settle at
# all, which does no harm, since every round is the same under any coding.
_MOST_ROUNDS, _SETTLED = 200, 1e-4
# A share of a direction's sum of squares that is this small is rounding error.
_ROUNDING = 1e-13
# With this margin, normal columns need their rows sorted into near and suspect only once.
_MARGIN = 0.8


def moment_root(matrix: Floats, *, has_constant: bool) -> Floats:
    """Return the upper triangular R for which R'R is the weighted mean of x x' over the rows.

    The matrix must have full column rank. If its columns span a constant, the result is m m' + C
    for the weighted mean m and covariance C, and C has the usual divisor of n - 1.
    """
    triangle = triangle_of(matrix)
    basis = matrix @ np.linalg.inv(triangle)
    weights = row_weights(basis, has_constant=has_constant)
    weighted, total = basis * np.sqrt(weights)[:, None], weights.sum()
    moments = weighted.T @ weighted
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
    weights, leverages = np.ones(len(basis)), np.vecdot(basis, basis)
    far, alone = np.zeros(len(basis), dtype=bool), np.zeros(len(basis))
    moments, floor = np.eye(basis.shape[1]), np.inf
    for _ in range(_MOST_ROUNDS):
        (shares, axes), total = np.linalg.eigh(moments), weights.sum()
        # Weights raise no leverage by more than 1 / shares[0], so most rows stay near for certain.
        if shares[0] < floor:
            floor = _MARGIN * shares[0]
            near = len(basis) * leverages <= limit * floor
            if near.all():
                break
            suspects, rows = np.flatnonzero(~near), basis[~near]
            of_near = (others := basis[near]).T @ others
        distances = total * np.square(rows @ (axes / np.sqrt(shares))).sum(axis=1) - has_constant
        # A dummy can lie exactly on the limit, where rounding must not decide.
        if not far[beyond := suspects[distances > limit * (1 + 1e-6)]].all():
            far[beyond] = True
            shares, axes = np.linalg.eigh(of_near + (rows.T * ~far[suspects]) @ rows)
            alone[suspects] = np.square(rows @ axes[:, shares < _ROUNDING]).sum(axis=1)
        limits, before = limit + total * alone[suspects], weights[suspects]
        weights[suspects] = limits / np.maximum(distances, limits)
        if np.allclose(weights[suspects], before, rtol=_SETTLED, atol=0):
            break
        moments = of_near + (rows.T * weights[suspects]) @ rows
    return weights
