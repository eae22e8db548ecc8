"""Integrals along one effect, of any shape, on knots that are added where they are needed.

A fixed rule about one peak misses a second peak, a spike in a prior, or a very long tail. Here each
block at each point has knots of its own, and the intervals with the largest errors are halved until
all are small. One call of the model adds a knot to every block that needs one.

The log of an integrand is interpolated, and not the integrand itself: a normal peak and a power
tail then need few knots. Arrays have the knots or intervals along their first axis.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices

# Each round halves this many intervals of every block. Twenty rounds narrow one a millionfold.
_HALVED, _MOST_ROUNDS = 8, 24
# Knots lie on a sinh scale, so a new end that is this much further out doubles their reach.
_OUTWARD = 0.7
# A log integrand is held at this depth below its peak, so that a cliff shows as a finite bend.
_DEPTH = 30.0
# A tail that is continued in a line is taken to be wrong by this share of its mass.
_TAIL_ERROR = 0.5
# A tail that falls more slowly than this may not fall at all. That of a Cauchy prior falls by 1.
_SLOWEST_DECAY = 0.05
# Knots closer than this count as one.
_NEAREST = 1e-9


class Mesh(NamedTuple):
    """Ascending knots for each block, and the values there of one or more functions a block."""

    knots: Floats
    values: Floats


def refined(
    knots: Floats,
    owners: Indices,
    evaluate: Callable[[Floats], Floats],
    errors: Callable[[Mesh], Floats],
    tolerance: float,
    *,
    together: bool = False,
) -> Iterator[tuple[Indices, Mesh]]:
    """Halve intervals until none has an error above `tolerance`, or the rounds run out.

    `evaluate` turns (knot, point, block) knots into (knot, point, function) values. `owners` gives
    each function's block, in ascending order. `errors` takes a mesh with a column for each function
    and point, and counts the tail beyond each end as an interval. A tail is "halved" by a knot
    further out.

    Yield the meshes of the columns that each round finishes, after their positions in a flattened
    (point, function) array. If `together`, all go on to the same round, and so come at once.
    """
    shape, values = knots.shape[1:], evaluate(knots).reshape(len(knots), -1)
    # A cell is one block at one point. These are the unfinished ones, and their columns.
    cells, columns = np.arange(math.prod(shape)), np.arange(values.shape[1])
    knots, cell_of = knots.reshape(len(knots), -1), (cells[:: shape[1], None] + owners).ravel()
    for _ in range(_MOST_ROUNDS):
        mesh = Mesh(knots.take(cell_of, axis=1), values)
        worst = np.fmax(errors(mesh), 0)
        if len(cells) < len(columns):
            worst = np.maximum.reduceat(worst, np.flatnonzero(np.diff(cell_of, prepend=-1)), axis=1)
        rough = worst.max(axis=0) > tolerance
        if not rough.any():
            break
        if not (together or rough.all()):
            kept = rough[cell_of]
            yield columns[~kept], Mesh(*(part.compress(~kept, axis=1) for part in mesh))
            cells, columns = cells[rough], columns[kept]
            cell_of = (rough.cumsum() - 1)[cell_of[kept]]
            knots, worst, values = knots[:, rough], worst[:, rough], values.compress(kept, axis=1)
        # An end that will do gets no knot further out, where a model may fail.
        worst[[0, -1]] = np.where(worst[[0, -1]] > tolerance, worst[[0, -1]], -1)
        chosen = np.argpartition(-worst, _HALVED, axis=0)[:_HALVED]
        ends = np.concatenate([knots[:1] - 2 * _OUTWARD, knots, knots[-1:] + 2 * _OUTWARD])
        middles = np.zeros((_HALVED, math.prod(shape)))
        middles[:, cells] = np.take_along_axis(ends[:-1] + ends[1:], chosen, axis=0) / 2
        found = evaluate(middles.reshape(_HALVED, *shape)).reshape(_HALVED, -1)
        knots = np.concatenate([knots, middles[:, cells]])
        order = np.argsort(knots, axis=0, kind="stable")
        knots = np.take_along_axis(knots, order, axis=0)
        values = np.concatenate([values, found[:, columns]])
        values = np.take_along_axis(values, order.take(cell_of, axis=1), axis=0)
    yield columns, Mesh(knots.take(cell_of, axis=1), values)


def bends(mesh: Mesh) -> tuple[Floats, Floats, Floats]:
    """Return each interval's width, and its sag: how far a parabola lies above its chord.

    The sag is measured by the curvature at the left end and again at the right, as h² f'' / -2.
    Their mean corrects the integral, and their difference estimates its error.
    """
    widths = np.maximum(np.diff(mesh.knots, axis=0), _NEAREST)
    secants = np.diff(mesh.values, axis=0) / widths
    inner = (secants[:-1] - secants[1:]) / (widths[:-1] + widths[1:])
    curvatures, squares = np.concatenate([inner[:1], inner, inner[-1:]]), widths * widths
    return widths, curvatures[:-1] * squares, curvatures[1:] * squares


class Masses(NamedTuple):
    """The integral of a function's exponential."""

    log_total: Floats
    """It is NaN if the integrand does not fall away at both ends."""
    shares: Floats
    """Each interval's share of the total."""
    errors: Floats
    """The estimated error of the first tail's share, of each interval's, and of the last tail's."""


def masses(mesh: Mesh) -> Masses:
    """Integrate the exponential of the mesh's values, and go on beyond its ends in a line."""
    peak = mesh.values.max(axis=0)
    values = np.maximum(mesh.values - peak, -_DEPTH)
    widths, left, right = bends(Mesh(mesh.knots, values))
    heights, falls = np.exp(values), np.abs(np.diff(values, axis=0)) + _NEAREST
    under_chords = widths * np.maximum(heights[:-1], heights[1:]) * -np.expm1(-falls) / falls
    # This is the mean of s (1 - s) under exp(-fall s), to 5%. It is how much of a sag counts.
    counting = 1 / (6 + falls * falls / (10 + falls))
    lifts = (left + right) / 2 * counting
    parts = under_chords * np.exp(np.clip(lifts, -1, 1))
    errors = under_chords * (np.abs(left - right) / 2 * counting + lifts * lifts)

    ends, decays = heights[[0, -1]], (values[[1, -2]] - values[[0, -1]]) / widths[[0, -1]]
    tails = np.where(
        values[[0, -1]] > -_DEPTH, ends / np.where(decays > _SLOWEST_DECAY, decays, np.nan), 0
    )
    total = parts.sum(axis=0) + tails.sum(axis=0)
    guessed = np.where(np.isnan(tails), np.inf, _TAIL_ERROR * tails)
    errors = np.concatenate([guessed[:1], errors, guessed[1:]]) / parts.sum(axis=0)
    return Masses(peak + np.log(total), parts / total, errors)
