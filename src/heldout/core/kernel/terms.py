"""The log-likelihood of a canonical regression, in one pass from its coefficients.

Its twin is `Family.log_prob`. The linear predictors never leave the nearest cache.
"""

import math

import numpy as np

from heldout.core.canonical import BINOMIAL, NORMAL, CanonicalRows
from heldout.core.kernel.compiling import FLAG, FLOATS, MATRIX, VECTOR, WHOLE, kernel
from heldout.core.kernel.elementary import exp, log1p_to_one
from heldout.core.kernel.simd import (
    LANES,
    Pointer,
    inlined,
    load,
    maximum,
    minimum,
    offset,
    splat,
    start_of,
    store,
    where,
)
from heldout.core.kernel.workspace import aligned
from heldout.core.types import Floats

# The coefficients of a panel of points stay in the nearest cache while a band of rows uses them.
_PANEL, _BAND = 4 * LANES, 16


def pointwise(coefficients: Floats, sigma: Floats, rows: CanonicalRows) -> Floats:
    """Return the terms as (point, row), for coefficients that are (point, column)."""
    return _computed(coefficients, sigma, rows, summed=False).T


def total(coefficients: Floats, sigma: Floats, rows: CanonicalRows) -> Floats:
    """Return the sum of the terms at each point."""
    return _computed(coefficients, sigma, rows, summed=True)[0]


def _computed(coefficients: Floats, sigma: Floats, rows: CanonicalRows, *, summed: bool) -> Floats:
    panels, width = _in_panels(coefficients)
    scales = np.ones((2, width))
    scales[:, : len(sigma)] = 1 / sigma, np.log(sigma)
    results = np.zeros(width) if summed else aligned(len(rows.y) * width)
    _terms(panels, scales, *rows, summed, aligned(2 * _BAND * _PANEL), results)
    return results.reshape(-1, width)[:, : len(coefficients)]


def _in_panels(coefficients: Floats) -> tuple[Floats, int]:
    """Return the coefficients as (panel, column, point), and the padded number of points."""
    n_points, n_columns = coefficients.shape
    n_panels = math.ceil(n_points / _PANEL)
    padded = np.zeros((n_panels * _PANEL, n_columns))
    padded[:n_points] = coefficients
    panels = aligned(padded.size)
    panels.reshape(n_panels, n_columns, _PANEL)[:] = padded.reshape(n_panels, _PANEL, n_columns).mT
    return panels, len(padded)


@kernel("large fits", FLOATS, MATRIX, MATRIX, *[VECTOR] * 4, WHOLE, FLAG, FLOATS, FLOATS)
def _terms(
    panels: Floats,
    scales: Floats,
    matrix: Floats,
    offsets: Floats,
    y: Floats,
    trials: Floats,
    constants: Floats,
    form: int,
    summed: bool,
    tile: Floats,
    results: Floats,
) -> None:
    """Fill `results`. The rows of `scales` hold each point's 1 / sigma and log(sigma).

    Each step has a short loop of its own over a tile, so that many values are in flight.
    """
    (n_rows, n_columns), width = matrix.shape, scales.shape[1]
    etas, powers = start_of(tile), offset(start_of(tile), _BAND * _PANEL)
    for first in range(0, n_rows, _BAND):
        height = min(_BAND, n_rows - first)
        for point in range(0, width, _PANEL):
            panel = offset(start_of(panels), point * n_columns)
            for i in range(first, first + height):
                row = offset(start_of(matrix), i * n_columns)
                _linear(row, n_columns, offsets[i], panel, offset(etas, (i - first) * _PANEL))

            for s in range(0, 0 if form == NORMAL else height * _PANEL, LANES):
                eta = load(etas, s)
                power = minimum(eta, 0.0 - eta) if form == BINOMIAL else eta
                store(powers, s, where(power < 709.0, exp(maximum(power, -700.0)), math.inf))

            for i in range(first, first + height):
                target = offset(start_of(results), point if summed else i * width + point)
                own_y, size, constant = y[i], trials[i], constants[i]
                for s in range(0, _PANEL, LANES):
                    at = (i - first) * _PANEL + s
                    eta = load(etas, at)
                    if form == NORMAL:
                        z = (own_y - eta) * load(start_of(scales), point + s)
                        term = -0.5 * z * z - load(start_of(scales), width + point + s)
                    elif form == BINOMIAL:
                        # In this form nothing cancels.
                        slope = where(eta < 0.0, own_y, own_y - size)
                        term = slope * eta - size * log1p_to_one(load(powers, at))
                    else:
                        term = own_y * eta - load(powers, at)
                    term += constant
                    store(target, s, load(target, s) + term if summed else term)


@inlined
def _linear(row: Pointer, n_columns: int, start: float, panel: Pointer, etas: Pointer) -> None:
    a = b = c = d = splat(start)
    for j in range(n_columns):
        x, at = row[j], j * _PANEL
        a += x * load(panel, at)
        b += x * load(panel, at + LANES)
        c += x * load(panel, at + 2 * LANES)
        d += x * load(panel, at + 3 * LANES)
    store(etas, 0, a)
    store(etas, LANES, b)
    store(etas, 2 * LANES, c)
    store(etas, 3 * LANES, d)
