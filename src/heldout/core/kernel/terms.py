"""The log-likelihood of a binomial or Poisson regression, in one pass from its coefficients.

Its twin is `Family.log_prob`. The linear predictors never leave the nearest cache.
"""

import math

import numpy as np

from heldout.core.canonical import CanonicalRows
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


def pointwise(coefficients: Floats, rows: CanonicalRows) -> Floats:
    """Return the terms as (point, row), for coefficients that are (point, column)."""
    panels, width = _in_panels(coefficients)
    terms = aligned(len(rows.y) * width)
    _terms(panels, width, *rows, False, aligned(2 * _BAND * _PANEL), terms)
    return terms.reshape(-1, width)[:, : len(coefficients)].T


def total(coefficients: Floats, rows: CanonicalRows) -> Floats:
    """Return the sum of the terms at each point."""
    panels, width = _in_panels(coefficients)
    totals = np.zeros(width)
    _terms(panels, width, *rows, True, aligned(2 * _BAND * _PANEL), totals)
    return totals[: len(coefficients)]


def _in_panels(coefficients: Floats) -> tuple[Floats, int]:
    """Lay them out as (panel, column, point), and give the number of points with the padding."""
    n_points, n_columns = coefficients.shape
    n_panels = math.ceil(n_points / _PANEL)
    padded = np.zeros((n_panels * _PANEL, n_columns))
    padded[:n_points] = coefficients
    panels = aligned(padded.size)
    panels.reshape(n_panels, n_columns, _PANEL)[:] = padded.reshape(n_panels, _PANEL, n_columns).mT
    return panels, len(padded)


@kernel("large fits", FLOATS, WHOLE, MATRIX, *[VECTOR] * 4, FLAG, FLAG, FLOATS, FLOATS)
def _terms(
    panels: Floats,
    width: int,
    matrix: Floats,
    offsets: Floats,
    y: Floats,
    trials: Floats,
    constants: Floats,
    binomial: bool,
    summed: bool,
    tile: Floats,
    results: Floats,
) -> None:
    """Each step has a short loop of its own over a tile, so that many values are in flight."""
    n_rows, n_columns = matrix.shape
    etas, powers = start_of(tile), offset(start_of(tile), _BAND * _PANEL)
    for first in range(0, n_rows, _BAND):
        height = min(_BAND, n_rows - first)
        for point in range(0, width, _PANEL):
            panel = offset(start_of(panels), point * n_columns)
            for i in range(first, first + height):
                row = offset(start_of(matrix), i * n_columns)
                _linear(row, n_columns, offsets[i], panel, offset(etas, (i - first) * _PANEL))

            for s in range(0, height * _PANEL, LANES):
                eta = load(etas, s)
                power = minimum(eta, 0.0 - eta) if binomial else eta
                store(powers, s, where(power < 709.0, exp(maximum(power, -700.0)), math.inf))

            for i in range(first, first + height):
                target = offset(start_of(results), point if summed else i * width + point)
                successes, size, constant = y[i], trials[i], constants[i]
                for s in range(0, _PANEL, LANES):
                    at = (i - first) * _PANEL + s
                    eta, power = load(etas, at), load(powers, at)
                    if binomial:
                        # In this form nothing cancels.
                        slope = where(eta < 0.0, successes, successes - size)
                        term = slope * eta - size * log1p_to_one(power) + constant
                    else:
                        term = successes * eta - power + constant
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
