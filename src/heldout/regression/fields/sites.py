"""The correlation of gp(): a function of the distance between sites.

Up to `MOST_EXACT` sites, each is regressed on all those before it, which is exact. With more, it is
regressed on some near ones (Vecchia 1988; Datta et al. 2016). Sites are in the order of their first
coordinate, so that the precision is then a band. Either way, the regressions are computed at a few
ranges and interpolated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from heldout.core.types import Floats, Indices
from heldout.regression.fields.correlation import (
    Correlation,
    Prediction,
    full_regression,
    inverse_root,
)
from heldout.regression.fields.tabulated import Tabulated, with_ends, without_ends

MOST_EXACT = 500
"""A factorisation of this many sites takes about 2 ms, and a fit needs thousands."""
# Guinness (2018) finds 30 neighbours enough. A few are farther ones, for clumps and transects.
_NEAREST, _FARTHER = 25, 5
# Neighbours are sought among the sites before, to this many spacings deep, and within these limits.
_DEPTH, _WINDOWS = 3, (60, 320)
# This share of the variance is each site's own. Without it, smooth fields are singular to rounding.
_JITTER = 1e-6
# Beyond these logs of the range over the extent, the correlations are all 0 or all 1.
_LOG_RANGES = -20, 8
# The regressions of this many sites on their neighbours take 8 MB.
_SITES_AT_ONCE = 1000
# The approximation is checked against the exact field on this many sites, in about a second.
_CHECKED = 1500


class Kernel(NamedTuple):
    """A correlation function."""

    of_distance: Callable[[Floats], Floats]
    """The distance is in ranges."""
    piece: float
    """One polynomial interpolates over this much of the log range. Smooth fields need less."""


def _exponential(x: Floats) -> Floats:
    return np.exp(-x)


def _matern32(x: Floats) -> Floats:
    return (1 + math.sqrt(3) * x) * np.exp(-math.sqrt(3) * x)


def _exp_quad(x: Floats) -> Floats:
    return np.exp(-x * x / 2)


KERNELS = {
    "matern32": Kernel(_matern32, 1.0),
    "exponential": Kernel(_exponential, 1.0),
    "exp_quad": Kernel(_exp_quad, 0.3),
}


@dataclass(frozen=True, eq=False)
class Sites(Correlation):
    """A place is a point in space, and the decay is the range in the units of its coordinates."""

    kernel: Kernel
    extent: float
    """The size of the fitted region: the length of an evenly filled line, or a box's diagonal."""

    @classmethod
    def of(cls, places: Floats, kernel: str) -> "Sites":
        return cls(places, KERNELS[kernel], math.sqrt(12 * places.var(axis=0).sum()))

    @property
    def exact(self) -> bool:
        return len(self) <= MOST_EXACT

    @cached_property
    def columns(self) -> Indices | None:
        if self.exact:
            return None
        n, n_axes = self.places.shape
        window = int(np.clip(_DEPTH * n ** (1 - 1 / n_axes), *_WINDOWS))
        farther = np.geomspace(_NEAREST, window, _FARTHER + 2)[1:-1].astype(int)
        ranks, chosen = np.r_[:_NEAREST, farther], []
        for own in np.array_split(np.arange(n)[:, None], math.ceil(n / _SITES_AT_ONCE)):
            earlier = own - np.arange(1, window + 1)
            distances = _distances(self.places[own], self.places[earlier])[:, 0] / self.extent
            # On a grid, rounding must not break the ties, or the unit would change the model.
            distances = np.where(earlier < 0, np.inf, distances.round(9))
            found = own - 1 - np.argsort(distances, kind="stable")[:, ranks]
            chosen.append(np.hstack([own, np.where(found < 0, own, found)]))
        return np.ascontiguousarray(np.vstack(chosen).T)

    def entries(self, decay: Floats) -> Floats:
        return self._factors(self._position(decay))

    def precision(self, decay: Floats) -> Floats:
        return self._precisions(self._position(decay))

    def over(self, places: Floats) -> Self:
        return replace(self, places=places)

    def prediction(self, places: Floats) -> Prediction:
        columns = None
        if self.columns is not None:
            # Neighbours on all sides are at hand, so twice as many reach as far.
            columns = np.transpose(scipy.spatial.KDTree(self.places).query(places, 2 * _NEAREST)[1])
        table = Tabulated(partial(self._regressions, places, columns), with_ends(self._degree))
        return Prediction(columns, lambda decay: table(self._position(decay)))

    def loss(self, decay: float, information: Floats) -> float:
        """Return the leave-one-out elpd that the approximation is expected to cost.

        Each site is taken to be observed with normal noise, whose precision is its `information`.
        The loss is computed on the first sites, where the exact field is affordable, and scaled up.
        """
        if self.columns is None:
            return 0.0
        n = min(len(self), _CHECKED)
        noise, places = np.diag(1 / np.maximum(information[:n], _JITTER)), self.places[:n]
        exact = self._covariances(_distances(places, places), decay) + noise
        factor = np.zeros((n, n))
        entries = self.entries(np.array([decay]))[0, :, :n]
        np.add.at(factor, (np.arange(n), self.columns[:, :n]), entries)
        root = np.linalg.inv(factor)
        root = inverse_root(root @ root.T + noise)
        ours, theirs = root @ root.T, np.square(inverse_root(exact)).sum(axis=1)
        squares = np.vecdot(ours @ exact, ours) / ours.diagonal()
        return float((squares - 1 + np.log(theirs / ours.diagonal())).mean() / 2 * len(self))

    @property
    def _degree(self) -> int:
        """The relative error is about 1e-5 at degree 6. At 4 it is far below Vecchia's."""
        return 6 if self.columns is None else 4

    @cached_property
    def _factors(self) -> Tabulated:
        return Tabulated(self._computed, with_ends(self._degree))

    @cached_property
    def _precisions(self) -> Tabulated:
        """U'U has twice the degree of U, so this table adds no error."""
        return Tabulated(self._squared, without_ends(2 * self._degree))

    def _position(self, decay: Floats) -> Floats:
        """Return where these ranges lie in the tables."""
        logs = np.log(4 * decay / self.extent)
        return np.fmin(np.fmax(logs, _LOG_RANGES[0]), _LOG_RANGES[1]) / self.kernel.piece

    def _range(self, positions: Floats) -> Floats:
        return np.exp(positions * self.kernel.piece) * self.extent / 4

    def _squared(self, positions: Floats) -> Floats:
        return self._gram(self._factors(positions))

    def _computed(self, positions: Floats) -> Floats:
        """Return the entries of U at these positions, without interpolation."""
        if self.columns is None:
            distances = _distances(self.places, self.places)
            ranges = self._range(positions)
            return np.array([inverse_root(self._covariances(distances, one)) for one in ranges])
        found = self._regressions(self.places, self.columns[1:], positions)
        weights = np.concatenate([np.ones_like(found[:, :1]), -found[:, :-1]], axis=1)
        return weights * np.exp(-found[:, -1:] / 2)

    def _regressions(self, places: Floats, columns: Indices | None, positions: Floats) -> Floats:
        """Return `Prediction.coefficients`. A neighbour at the place itself stands for none."""
        ranges = self._range(positions)
        if columns is None:
            distances = _distances(self.places, places)
            roots = zip(self._computed(positions), ranges, strict=True)
            return np.array(
                [full_regression(root, self._covariances(distances, one), 1) for root, one in roots]
            )
        found = np.empty((len(ranges), len(columns) + 1, len(places)))
        for start in range(0, len(places), _SITES_AT_ONCE):
            own = slice(start, start + _SITES_AT_ONCE)
            neighbours = self.places[columns[:, own].T]
            among, to = (_distances(neighbours, one) for one in (neighbours, places[own, None]))
            used = to > 0
            both_used = (used & used.mT) | np.eye(len(columns), dtype=bool)
            for coefficients, one in zip(found, ranges, strict=True):
                between = self._covariances(to, one) * used
                weights = np.linalg.solve(self._covariances(among, one) * both_used, between)
                coefficients[:-1, own] = weights[..., 0].T
                coefficients[-1, own] = np.log(1 - (weights * between).sum(axis=(1, 2)))
        return found

    def _covariances(self, distances: Floats, decay: float) -> Floats:
        covariances = (1 - _JITTER) * self.kernel.of_distance(distances / decay)
        # Products of tiny correlations would be subnormal numbers, whose arithmetic is very slow.
        covariances[covariances < 1e-20] = 0
        covariances[distances == 0] = 1
        return covariances


def _distances(one: Floats, other: Floats) -> Floats:
    """Return the (..., a, b) distances between (..., a, axis) and (..., b, axis) places."""
    axes = range(one.shape[-1])
    return np.sqrt(sum(np.square(one[..., :, None, k] - other[..., None, :, k]) for k in axes))
