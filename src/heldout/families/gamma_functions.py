"""Log-gamma functions of large arrays, to 1e-11, at a third of the cost of SciPy's.

SciPy takes one value at a time. Here every argument is raised by 6, where Stirling's formula needs
only a few more terms, so that all values take the same steps and NumPy can vectorise them.
"""

import math

import numpy as np
import scipy

from heldout.core.types import Floats

_SHIFT = 6
# The continued fraction for the remainder of Stirling's formula (DLMF eq. 5.10.1).
_FRACTION = 1 / 12, 1 / 30, 53 / 210, 195 / 371, 22999 / 22737
# Beyond this, adding a count changes no factor, and a product of six would soon overflow.
_HUGE = 1e40
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(1024)])


def log_factorial(y: Floats) -> Floats:
    """Return log y!. Small counts are looked up, which also spares a Poisson fit SciPy's import."""
    if np.all((y >= 0) & (y < len(_LOG_FACTORIALS)) & (y == np.floor(y))):
        return _LOG_FACTORIALS[np.asarray(y, np.intp)]
    return scipy.special.gammaln(y + 1)


def log_gamma(x: Floats) -> Floats:
    """Return log Gamma(x) for x above 0."""
    z = x + _SHIFT
    values = (z - 0.5) * np.log(z)
    values -= z
    values += _remainder(z)
    values -= np.log(_shifted_over(np.minimum(x, _HUGE)))
    values += math.log(2 * math.pi) / 2
    return values


def log_rising(x: Floats, count: Floats) -> Floats:
    """Return log Gamma(x + count) - log Gamma(x), without losing digits where x is large."""
    z = x + _SHIFT
    end = z + count
    values = np.log1p(count / z)
    values *= end - 0.5
    values += count * np.log(z / math.e)
    values += _remainder(end)
    values -= _remainder(z)
    x = np.minimum(x, _HUGE)
    values += np.log(_shifted_over(x) / _shifted_over(x + count))
    return values


def _shifted_over(x: Floats) -> Floats:
    """Return x (x + 1) ... (x + 5), which is Gamma(x + 6) / Gamma(x), by pairs from both ends."""
    ends = x + 5
    ends *= x
    product = ends + 4
    product *= ends
    ends += 6
    product *= ends
    return product


def _remainder(z: Floats) -> Floats:
    """Return log Gamma(z) less Stirling's formula, for z of at least 6."""
    tail = _FRACTION[-1] / z
    for numerator in _FRACTION[-2::-1]:
        tail += z
        np.divide(numerator, tail, out=tail)
    return tail
