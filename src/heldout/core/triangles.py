"""The triangle of a QR factorisation, which a regression needs of its design several times."""

from contextlib import suppress

import numpy as np

from heldout.core.types import Floats

# Householder's method takes about 5 ms for this many rows times squared columns.
_SLOW = 1e7
# Cholesky's loses as many digits as the sum of the columns' variance inflation factors has.
_MOST_INFLATION = 1e6
# Squares of smaller columns would lose digits to underflow.
_LEAST_SIZE = 1e-100


def triangle_of(matrix: Floats) -> Floats:
    """Return an upper triangular R with R'R = X'X, with no more rows than the matrix X has.

    If X is large and its columns are far from collinear, R comes from X'X, in a third of the time.
    """
    if matrix.size * max(matrix.shape[1], 20) > _SLOW:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            products = matrix.T @ matrix
            sizes = np.sqrt(products.diagonal())
            lower = np.linalg.cholesky(products / np.outer(sizes, sizes))
            if (
                sizes.min() > _LEAST_SIZE
                and np.square(np.linalg.inv(lower)).sum() < _MOST_INFLATION
            ):
                return lower.T * sizes
    return np.asarray(np.linalg.qr(matrix, mode="r"))
