"""Exponentials and logarithms of vectors, to a relative error of 2e-13 or less.

The arguments of an exponential lie within +-700, and those of log are positive and normal.
"""

import math

from numpy.polynomial import Chebyshev, Polynomial

from heldout.core.kernel.simd import (
    Vector,
    exponent,
    fused,
    inlined,
    lower_exponent,
    mantissa,
    raise_exponent,
    splat,
    where,
)

_LN2 = math.log(2)
# Adding this rounds a double to an integer, which is left in its low bits.
_ROUNDER = 1.5 * 2**52
_SQRT2 = math.sqrt(2)


def _economised(series: list[float], reach: float, n_terms: int) -> tuple[float, ...]:
    """Return a short polynomial that is nearly the power series between 0 and `reach`."""
    shortened = Polynomial(series).convert(domain=(0, reach), kind=Chebyshev).truncate(n_terms)
    return tuple(map(float, shortened.convert(kind=Polynomial).coef))


# The even and the odd terms of 2**r are polynomials in r^2, for |r| <= 1/2.
_POWER_OF_TWO = [_LN2**n / math.factorial(n) for n in range(24)]
_EVEN, _ODD = _economised(_POWER_OF_TWO[2::2], 0.25, 4), _economised(_POWER_OF_TWO[1::2], 0.25, 5)
_FINE_EVEN = _economised(_POWER_OF_TWO[2::2], 0.25, 6)
_FINE_ODD = _economised(_POWER_OF_TWO[1::2], 0.25, 6)
# So is 2 atanh(s) / s in s^2, for s <= 1/3.
_ATANH = _economised([2 / n for n in range(1, 50, 2)], 1 / 9, 10)


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = splat(coefficients[-1])
    for power in range(len(coefficients) - 2, -1, -1):
        value = coefficients[power] + x * value
    return value


@inlined
def reduced(x: Vector) -> tuple[Vector, Vector]:
    """Write exp(x) as 2**(n + r), with a whole n and |r| <= 1/2.

    Return r, and a double that carries n in its low bits.
    """
    carrier = fused(x, 1 / _LN2, _ROUNDER)
    return fused(x, 1 / _LN2, _ROUNDER - carrier), carrier


@inlined
def exp(x: Vector) -> Vector:
    """Return exp(x), with no more error than the rounding of x causes. Large counts need that."""
    r, carrier = reduced(x)
    q = r * r
    excess = q * _polynomial(_FINE_EVEN, q) + r * _polynomial(_FINE_ODD, q)
    return raise_exponent(1.0 + excess, carrier)


@inlined
def exp_both_ways(r: Vector, carrier: Vector) -> tuple[Vector, Vector]:
    """Return exp(x) and exp(-x) of a `reduced` x. Sharing a polynomial is cheaper than dividing."""
    q = r * r
    cosh, odd = 1.0 + q * _polynomial(_EVEN, q), _polynomial(_ODD, q)
    return raise_exponent(fused(r, odd, cosh), carrier), lower_exponent(cosh - r * odd, carrier)


@inlined
def expm1(x: Vector) -> Vector:
    r, carrier = reduced(x)
    q, scale = r * r, raise_exponent(splat(1.0), carrier)
    return scale * (q * _polynomial(_EVEN, q) + r * _polynomial(_ODD, q)) + (scale - 1.0)


@inlined
def log_scaled(x: Vector, power_of_two: Vector) -> Vector:
    """Return log(x * 2**power_of_two), by the series of atanh."""
    m, e = mantissa(x), exponent(x) + power_of_two
    small = m < _SQRT2
    m, e = where(small, m, m * 0.5), where(small, e, e + 1.0)
    s = (m - 1.0) / (m + 1.0)
    q = s * s
    rest = 1 / 11 + q * (1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19))))
    series = 1.0 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * rest))))
    return e * _LN2 + 2.0 * s * series


@inlined
def log(x: Vector) -> Vector:
    return log_scaled(x, splat(0.0))


@inlined
def log1p_to_one(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 to 1."""
    s = x / (2.0 + x)
    return s * _polynomial(_ATANH, s * s)
