"""Polynomial and spline bases, equal to those of R's poly, bs and ns.

Each function takes the fitted rows, and returns a function that evaluates the basis at any rows.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from heldout.core.types import Floats

# The same limit as for the basis of s(x): beyond it, a basis only interpolates the noise.
_MOST_COLUMNS = 100


def polynomials(*variables: Floats, degree: float = 1, raw: bool = False) -> Callable[..., Floats]:
    """Learn R's poly: the products of each variable's polynomials, up to a total degree."""
    if len(variables) == 2 and np.ndim(variables[1]) == 0:
        degree, variables = float(variables[1]), variables[:1]
    if not variables or any(np.ndim(x) != 1 for x in variables):
        raise ValueError("write it as in poly(x, 2) or poly(x, z, degree = 2)")
    n = whole("degree", degree, 1)
    if math.comb(n + len(variables), n) - 1 > _MOST_COLUMNS:
        raise ValueError(f"it would have over {_MOST_COLUMNS} columns, so lower the degree")
    if any(n >= len(np.unique(x)) for x in variables):
        raise ValueError("the degree must be below the number of distinct values")
    return partial(_products, variables, n, bool(raw))


def _products(fitted: tuple[Floats, ...], degree: int, raw: bool, *variables: Floats) -> Floats:
    bases = [
        np.vander(x, degree + 1, increasing=True) if raw else _orthonormal(known, x, degree)
        for known, x in zip(fitted, variables, strict=True)
    ]
    # Each unit of degree goes to a variable, or to none. In R's order the first runs fastest.
    shares = combinations_with_replacement(range(len(bases) + 1), degree)
    powers = np.array([np.bincount(share, minlength=len(bases) + 1)[1:] for share in shares])
    powers = powers[np.lexsort(powers.T)[1:]]
    return np.prod([basis[:, own] for basis, own in zip(bases, powers.T, strict=True)], axis=0)


def _orthonormal(fitted: Floats, x: Floats, degree: int) -> Floats:
    """Return 1, and the polynomials that are orthonormal on the fitted values, at x.

    The three-term recurrence (Kennedy and Gentle 1980, pp. 343-344) keeps the digits that a QR of
    the powers loses on skewed values.
    """
    n, points = len(fitted), np.concatenate([fitted, x])
    columns, norm = [np.zeros(len(points)), np.full(len(points), n**-0.5)], 0.0
    for _ in range(degree):
        following = (points - fitted @ columns[-1][:n] ** 2) * columns[-1] - norm * columns[-2]
        norm = float(np.linalg.norm(following[:n]))
        columns.append(following / norm)
    return np.column_stack([np.ones(len(points)), *columns[2:]])[n:]


def b_splines(
    x: Floats,
    df: float | None = None,
    knots: Floats | None = None,
    degree: float = 3,
    intercept: bool = False,
    boundary_knots: Floats | None = None,
) -> Callable[[Floats], Floats]:
    n = whole("degree", degree, 1)
    return _splines(x, df, knots, boundary_knots, n, intercept, least_df=n + bool(intercept))


def natural_splines(
    x: Floats,
    df: float | None = None,
    knots: Floats | None = None,
    intercept: bool = False,
    boundary_knots: Floats | None = None,
) -> Callable[[Floats], Floats]:
    """Learn R's ns: the mixtures of cubic B-splines that have no curvature at either end."""
    splines = _splines(x, df, knots, boundary_knots, 3, intercept, least_df=1 + bool(intercept))
    curvature = splines(splines.t[[0, -1]], nu=2)
    return partial(_straight_outside, splines, np.linalg.qr(curvature.T, mode="complete").Q[:, 2:])


def _straight_outside(splines: Any, mixtures: Floats, x: Floats) -> Floats:
    inside = np.clip(x, splines.t[0], splines.t[-1])
    return (splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)) @ mixtures


def _splines(
    x: Floats,
    df: float | None,
    inner: Floats | None,
    ends: Floats | None,
    degree: int,
    intercept: bool,
    least_df: int,
) -> Any:
    from scipy.interpolate import BSpline

    low, high = (x.min(), x.max()) if ends is None else np.sort(ends)
    if inner is None:
        n_inner = 0 if df is None else whole("df", df, least_df) - least_df
        inner = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, n_inner + 2)[1:-1])
    inner = np.sort(np.atleast_1d(inner))
    if len(inner) > _MOST_COLUMNS:
        raise ValueError(f"it can have {_MOST_COLUMNS} knots")
    if not (low < high and np.all((inner > low) & (inner < high))):
        raise ValueError("its knots must lie strictly inside its range, so lower df or give knots")
    knots = np.concatenate([np.full(degree + 1, low), inner, np.full(degree + 1, high)])
    return BSpline(knots, np.eye(len(inner) + degree + 1)[:, 0 if intercept else 1 :], degree)


def whole(name: str, value: float, least: int) -> int:
    """Return an argument such as a degree as an integer, or refuse it."""
    if np.ndim(value) or not least <= value <= _MOST_COLUMNS or value != int(value):
        raise ValueError(f"{name} must be a whole number from {least} to {_MOST_COLUMNS}")
    return int(value)
