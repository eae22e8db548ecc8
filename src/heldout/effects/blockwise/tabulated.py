"""Priors of single effects, of any smooth shape, rebuilt by integrating their slopes."""

import math
from functools import partial

import numpy as np

from heldout.core.types import Floats
from heldout.effects.blockwise.conditional import AlongCoordinates, OfModel
from heldout.effects.blockwise.mesh import Mesh, bends, masses, refined

OWN_TABLE_SLOPES, SHARED_TABLE_SLOPES = 160, 25
"""The work of a table at one point, as a number of slopes, when each block has one and when all
share one."""
# The first knots are closest at the centre. They reach this many widths of the prior, and this many
# posterior SDs beyond every effect.
_FIRST_KNOTS = np.sinh(np.linspace(-1.4, 1.4, 25)) / math.sinh(1.4)
_PRIOR_REACH, _OWN_REACH = 22, 10
# An interval may have this estimated error; at the kink of a Laplace prior, ten times as much was
# too rough. A table that ends with the second has failed.
_TOLERANCE, _FAILURE = 2e-4, 0.1
# Blocks with like priors have like errors, which add up. So more blocks than this share it out.
_FEW_BLOCKS = 400
# Beside a term this steep, differences can no longer resolve the slope of a prior.
_STEEPEST_TERM = 1e6
# A prior that falls further than this between two knots has vanished. A greater fall would only
# round away the rest of the table.
_DEEPEST_FALL = 1e4
_N_LANDMARKS = 16
# The guess at a hidden tail may move the total score this much. A slab of SD 300 moved it by 2.5.
_MOST_GUESSED = 0.1
# The log of a slope grows by 2 a unit of t for a normal tail, and by under this for a Student one.
_POWER_GROWTH = 0.2


class TabulatedPrior:
    """Each block's log prior at knots in t = asinh((effect - centre) / width).

    Beyond the knots it goes on in a line, and so as a power of the distance. If the blocks are
    taken to be `alike` in their priors, they share one table, and each fills in a part of it.
    """

    def __init__(self, at: OfModel, *, alike: bool = False) -> None:
        assert isinstance(at, AlongCoordinates)
        self.centre, self.width = -at.offsets[:, 0], at.scatter[:, 0]
        if alike:
            scales = at.scales[at.coordinates[:, 0]]
            self.width = np.median(self.width * scales) / scales
        tables = np.arange(1 if alike else at.shape[1])
        # An outlier's effect may lie where its prior has almost no mass.
        reach = max(np.max((np.abs(self.centre) + _OWN_REACH) / self.width), _PRIOR_REACH)
        first = np.tile(
            math.asinh(reach) * _FIRST_KNOTS[:, None, None], (1, at.shape[0], len(tables))
        )
        slopes = partial(self._shared_slopes if alike else self._slopes, at)
        tolerance = _TOLERANCE * min(_FEW_BLOCKS / at.shape[1], 1)
        ((_, flat),) = refined(first, tables, slopes, _errors, tolerance, together=True)
        mesh = Mesh(*(part.reshape(-1, *first.shape[1:]) for part in flat))
        self.knots, self.slopes = _filled(mesh)
        self.values = _integrated(Mesh(self.knots, self.slopes))[0]
        self.values[:, ~(_errors(mesh)[1:-1].max(axis=0) < _FAILURE)] = np.nan
        log_mass = _log_mass(self.knots, self.values)
        # Where terms hide the prior it is taken to fall as a power, but it may be steepening.
        if np.isnan(mesh.values).any():
            steeper = _log_mass(self.knots, _integrated(_filled(mesh, steepening=True))[0])
            log_mass[np.abs(steeper - log_mass) * at.shape[1] > _MOST_GUESSED] = np.nan
        self.log_mass = log_mass + np.log(self.width)

    @property
    def widths(self) -> Floats:
        return self.width[:, None]

    @property
    def landmarks(self) -> Floats:
        """Evenly chosen knots, which crowd wherever the prior changes quickly."""
        chosen = np.linspace(1, len(self.knots) - 2, _N_LANDMARKS, dtype=np.intp)
        return self._effects(self.knots[chosen])

    def __call__(self, effects: Floats) -> Floats:
        """Interpolate by Hermite's cubic, which has each knot's value and slope."""
        place = np.arcsinh((np.nan_to_num(effects[..., 0]) - self.centre) / self.width)
        inside, table = np.clip(place, self.knots[0], self.knots[-1]), self.knots[0]
        # A binary search of every table at once, by positions in the flattened arrays.
        left = np.arange(table.size).reshape(table.shape) + np.zeros(inside.shape, dtype=np.intp)
        n_left = len(self.knots) - 1
        while n_left > 1:
            stride = n_left // 2 * table.size
            left += stride * (self.knots.take(left + stride) <= inside)
            n_left -= n_left // 2
        right = left + table.size
        start, low = self.knots.take(left), self.values.take(left)
        width, rise = self.knots.take(right) - start, self.values.take(right) - low
        share, steepest = (inside - start) / width, 3 * np.abs(rise) + 10
        # Where the prior vanishes, steeper ends would overshoot (Fritsch and Carlson 1980).
        first, last = (
            np.clip(self.slopes.take(end) * width, -steepest, steepest) - rise
            for end in (left, right)
        )
        cubic = low + share * (rise + (1 - share) * ((1 - share) * first - share * last))
        return cubic + (place - inside) * np.where(place > 0, self.slopes[-1], self.slopes[0])

    def _slopes(self, at: OfModel, knots: Floats) -> Floats:
        """Return the slope in t of each block's log prior, or NaN where it cannot be told."""
        effects, stretch = self._effects(knots)[..., None], self.width * np.cosh(knots)
        of_density, of_terms = (f(effects)[..., 0] * stretch for f in (at.slopes, at.term_slopes))
        known = (np.abs(of_terms) < _STEEPEST_TERM) & (np.abs(of_density) < _STEEPEST_TERM**2)
        # A program that rejects a point gives it no gradient.
        known &= of_density.any(axis=-1, keepdims=True)
        return np.where(known, of_density - of_terms, np.nan)

    def _shared_slopes(self, at: OfModel, knots: Floats) -> Floats:
        """Return `_slopes` for one table, by moving each block to another of its knots."""
        n_points, n_blocks = at.shape[:2]
        padded = np.resize(knots, (math.ceil(len(knots) / n_blocks), n_blocks, n_points))
        slopes = self._slopes(at, padded.mT).mT.reshape(-1, n_points, 1)[: len(knots)]
        # A knot may have failed by another in its call, or by the terms of its own block.
        if len(again := np.flatnonzero(np.isnan(slopes).any(axis=(1, 2)))):
            found = self._slopes(at, knots[again].repeat(n_blocks, axis=-1))
            slopes[again] = np.take_along_axis(found, np.isnan(found).argmin(-1)[..., None], -1)
        return slopes

    def _effects(self, knots: Floats) -> Floats:
        return self.centre + self.width * np.sinh(knots)


def _log_mass(knots: Floats, log_prior: Floats) -> Floats:
    return masses(Mesh(knots, log_prior + np.log(np.cosh(knots)))).log_total


def _filled(mesh: Mesh, *, steepening: bool = False) -> Mesh:
    """Give each knot whose slope is not known the last known slope on the way from the centre.

    With `steepening`, a slope that was growing there goes on growing at that rate.
    """
    knots, slopes = mesh.knots, mesh.values.copy()
    unknown = np.flatnonzero(np.isnan(slopes).reshape(len(knots), -1).any(axis=1))
    for side, order in ((1, unknown[unknown > 0]), (-1, unknown[unknown < len(knots) - 1][::-1])):
        for k in order:
            last, earlier = k - side, np.clip(k - 2 * side, 0, len(knots) - 1)
            guess = slopes[last]
            if steepening:
                rate = np.log(np.abs(guess / slopes[earlier])) / np.abs(
                    knots[last] - knots[earlier]
                )
                rate = np.where(rate > _POWER_GROWTH, np.minimum(rate, 2), 0)
                guess = guess * np.exp(rate * np.abs(knots[k] - knots[last]))
            np.copyto(slopes[k], guess, where=np.isnan(slopes[k]) & (side * knots[k] > 0))
    return Mesh(knots, slopes)


def _integrated(slopes: Mesh) -> tuple[Floats, Floats]:
    """Return the log prior at each knot, less its highest, and the error of each rise."""
    widths, left, right = bends(slopes)
    before, after = slopes.values[:-1], slopes.values[1:]
    # Beside a steep interval, the curvature must not turn a fall into a rise.
    most = (np.abs(before) + np.abs(after)) / 4
    rises = widths * ((before + after) / 2 + np.clip((left + right) / 12, -most, most))
    values = np.zeros(slopes.values.shape)
    np.cumsum(np.clip(rises, -_DEEPEST_FALL, _DEEPEST_FALL), axis=0, out=values[1:])
    return values - values.max(axis=0), widths * np.abs(left - right) / 12


def _errors(slopes: Mesh) -> Floats:
    """Weigh each interval's error by the mass that lies beyond it, and add that of its own mass."""
    values, errors = _integrated(_filled(slopes))
    values += np.log(np.cosh(slopes.knots))
    before, after = np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
    beyond = before[-1] - np.minimum(before, after)
    depths = np.minimum(beyond[:-1], beyond[1:])
    total = masses(Mesh(slopes.knots, values)).errors
    total[1:-1] += errors / (1 + depths**4 / 100)
    return total
