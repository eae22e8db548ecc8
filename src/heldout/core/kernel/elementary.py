"""exp, expm1 and log on vectors, to a few units in the last place.

The arguments of exp lie within +-700, and those of log are positive and normal.
"""

import math

from heldout.core.kernel.simd import (
    Vector,
    exponent,
    inlined,
    lower_exponent,
    mantissa,
    raise_exponent,
    splat,
    where,
)

_LN2 = math.log(2)
# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
_LN2_HEAD = 726817 / 2**20
_LN2_REST = 4.7493250390316726e-07
# Adding this rounds a double to an integer, which is left in its low bits.
_ROUNDER = 1.5 * 2**52
_SQRT2 = math.sqrt(2)
_TAYLOR = tuple(1 / math.factorial(n) for n in range(13))


@inlined
def _reduced(x: Vector) -> tuple[Vector, Vector, Vector]:
    """cosh(r) - 1, sinh(r) and the carrier of n, for x = n ln 2 + r."""
    carrier = x * (1 / _LN2) + _ROUNDER
    n = carrier - _ROUNDER
    r = x - n * _LN2_HEAD - n * _LN2_REST
    q, c = r * r, _TAYLOR
    even = q * (c[2] + q * (c[4] + q * (c[6] + q * (c[8] + q * (c[10] + q * c[12])))))
    odd = r * (c[1] + q * (c[3] + q * (c[5] + q * (c[7] + q * (c[9] + q * c[11])))))
    return even, odd, carrier


@inlined
def exp_both_ways(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) and exp(-x). They share one polynomial, which is cheaper than a division."""
    even, odd, carrier = _reduced(x)
    cosh = even + 1.0
    return raise_exponent(cosh + odd, carrier), lower_exponent(cosh - odd, carrier)


@inlined
def expm1(x: Vector) -> Vector:
    even, odd, carrier = _reduced(x)
    scale = raise_exponent(splat(1.0), carrier)
    return scale * (even + odd) + (scale - 1.0)


@inlined
def log_scaled(x: Vector, power_of_two: Vector) -> Vector:
    """log(x * 2**power_of_two), by the series of atanh."""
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
