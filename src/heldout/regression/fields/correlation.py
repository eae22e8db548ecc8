"""The correlation among the levels of a term, as a triangular factor U of its precision U'U.

Row i of U regresses level i on some earlier levels, and divides by the SD of what is left. So U
takes correlated values to independent standard normal ones. Values are shaped (point, slot, level),
and each point has its own decay.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from heldout.core.types import Floats, Indices

# Points are taken in batches of about this many values, a megabyte, which stay in the cache.
_BATCH_VALUES = 2**17
# This is near the cube root of a double's precision, which is the best for a central difference.
_DIFFERENCE = 1e-5


class Weights(NamedTuple):
    """A matrix for each point, of which every row has the same number of entries."""

    entries: Floats
    """They are shaped (point, entry, row)."""
    columns: Indices | None
    """The (entry, row) column of each, or None if the rows are full."""

    def times(self, values: Floats) -> Floats:
        if self.columns is None:
            return values @ self.entries
        return np.einsum("ner,nser->nsr", self.entries, values.take(self.columns, axis=-1))

    def transposed_times(self, values: Floats) -> Floats:
        """Multiply by the transpose of a square matrix."""
        if self.columns is None:
            return values @ self.entries.mT
        products = (self.entries[:, None] * values[:, :, None]).reshape(-1, self.columns.size)
        return summed(self.columns.ravel(), products, values.shape[-1]).reshape(values.shape)


class Prediction(NamedTuple):
    """The regression of some new places on the levels."""

    columns: Indices | None
    """The levels that predict each new place, as in `Weights`."""
    coefficients: Callable[[Floats], Floats]
    """From decays to the entries of those `Weights`. One more holds the log residual variance."""


@dataclass(frozen=True, eq=False)
class Correlation(ABC):
    """The joint normal law of a term's levels, for any value of its decay."""

    places: Floats
    """They are shaped (level, coordinate)."""

    @property
    def variance(self) -> float:
        """The mean variance of a level."""
        return 1.0

    @property
    def exact(self) -> bool:
        """Whether U is that of the law itself, and not of an approximation."""
        return True

    @property
    def columns(self) -> Indices | None:
        """Those of U, with the diagonal first. An entry that a row lacks is a 0 on the diagonal."""
        return None

    @abstractmethod
    def entries(self, decay: Floats) -> Floats:
        """Return those of U."""

    @abstractmethod
    def over(self, places: Floats) -> Self:
        """Return the same law at other places, which are distinct and in lexical order."""

    @abstractmethod
    def prediction(self, places: Floats) -> Prediction:
        """Regress each of some new places on the levels."""

    def __len__(self) -> int:
        return len(self.places)

    @property
    def size(self) -> int:
        """The number of entries of U."""
        return len(self) ** 2 if self.columns is None else self.columns.size

    def factor(self, decay: Floats) -> Weights:
        return Weights(self.entries(decay), self.columns)

    def log_density(self, decay: Floats, values: Floats) -> Floats:
        """Return the log density of the values at each point, without its power of 2 pi."""

        def of_batch(decay: Floats, values: Floats) -> Floats:
            entries, columns = factor = self.factor(decay)
            diagonal = np.einsum("nii->ni", entries) if columns is None else entries[:, 0]
            white = factor.times(values).reshape(len(values), -1)
            return values.shape[1] * np.log(diagonal).sum(axis=1) - np.vecdot(white, white) / 2

        return in_batches(of_batch, self.size, decay, values)

    def slope(self, decay: Floats, values: Floats) -> Floats:
        """Return the derivatives of `log_density` in the values."""

        def of_batch(decay: Floats, values: Floats) -> Floats:
            factor = self.factor(decay)
            return -factor.transposed_times(factor.times(values))

        return in_batches(of_batch, self.size, decay, values)

    def score(self, decay: Floats, values: Floats) -> Floats:
        """Return the derivative of `log_density` in the decay."""
        step = _DIFFERENCE * self._room(decay)
        above, below = (self.log_density(decay + shift, values) for shift in (step, -step))
        return (above - below) / (2 * step)

    @property
    def pairs(self) -> tuple[Indices, Indices]:
        """The row and the column of each entry in the lower triangle of the precision."""
        return self._products[0], self._products[1]

    def precision(self, decay: Floats) -> Floats:
        """Return the precision at `pairs`, as (point, pair)."""
        return self._gram(self.entries(decay))

    def draw(self, decay: Floats, n_slots: int, rng: np.random.Generator) -> Floats:
        """Draw values at each decay, by solving U x = z within the band of U."""
        rows, columns = np.arange(len(self)), self.columns
        if columns is None:
            columns = np.tile(rows[:, None], len(self))
            used = columns <= rows
        else:
            used = np.vstack([rows >= 0, columns[1:] < rows])
        band = np.zeros((len(self), (rows - columns).max() + 1))
        cells = (columns * band.shape[1] + rows - columns)[used]

        def of_batch(decay: Floats) -> Floats:
            values = rng.standard_normal((len(decay), n_slots, len(self)))
            every = np.broadcast_to(self.entries(decay), (len(decay), *used.shape))
            for own, entries in zip(values, every, strict=True):
                band.ravel()[cells] = entries[used]
                own[:] = scipy.linalg.lapack.dtbtrs(band.T, own.T, uplo="L")[0].T
            return values

        return in_batches(of_batch, self.size, decay)

    def levels_of(self, places: Floats) -> Indices:
        """Return the level at each place. Places that are new are numbered after the levels."""
        found = np.unique(np.vstack([self.places, places]), axis=0, return_inverse=True)[1].ravel()
        levels = np.full(found.max() + 1, -1)
        levels[found[: len(self)]] = np.arange(len(self))
        levels[levels < 0] = np.arange(len(self), len(levels))
        return levels[found[len(self) :]]

    def _room(self, decay: Floats) -> Floats:
        """Return about how far the decay is from the ends of its range."""
        return decay

    def _gram(self, entries: Floats) -> Floats:
        """Return U'U at `pairs`, from the entries of U."""
        rows, columns, owners = self._products
        if self.columns is None:
            return (entries @ entries.mT)[:, rows, columns]
        one, other = np.tril_indices(len(self.columns))

        def of_batch(entries: Floats) -> Floats:
            products = entries.take(one, axis=1) * entries.take(other, axis=1)
            return summed(owners, products.reshape(len(entries), -1), len(rows))

        return in_batches(of_batch, len(owners), entries)

    @cached_property
    def _products(self) -> tuple[Indices, Indices, Indices]:
        """The `pairs`, and the one that each product of two entries in a row of U adds to."""
        if self.columns is None:
            return *np.tril_indices(len(self)), np.arange(0)
        one, other = self.columns[np.array(np.tril_indices(len(self.columns)))]
        cells = np.maximum(one, other) * len(self) + np.minimum(one, other)
        cells, owners = np.unique(cells.ravel(), return_inverse=True)
        return *np.divmod(cells, len(self)), owners


class Kriging:
    """The normal law of the values at new `places`, given those of the levels that are `needed`."""

    def __init__(self, correlation: Correlation, places: Floats) -> None:
        self.correlation = correlation
        self.places, of_rows = np.unique(places, axis=0, return_inverse=True)
        self.of_rows: Indices = of_rows.ravel()
        """Results have a value for each of the places as they were given, repeats included."""
        self.columns, self.coefficients = correlation.prediction(self.places)
        self.needed: Indices = np.arange(len(correlation))
        if self.columns is not None:
            self.needed = np.unique(self.columns)
            self.columns = np.searchsorted(self.needed, self.columns)

    def moments(self, decay: Floats, known: Floats) -> tuple[Floats, Floats]:
        """Return the (point, slot, place) means, and the (point, place) variances."""

        def of_batch(decay: Floats, known: Floats) -> Floats:
            coefficients = self.coefficients(decay)
            means = Weights(coefficients[:, :-1], self.columns).times(known)
            variances = np.broadcast_to(np.exp(coefficients[:, -1:]), means[:, :1].shape)
            return np.concatenate([means, variances], axis=1).take(self.of_rows, axis=-1)

        size = len(self.needed) * len(self.places) if self.columns is None else self.columns.size
        found = in_batches(of_batch, size, decay, known)
        return found[:, :-1], found[:, -1]

    def draw(self, decay: Floats, known: Floats, rng: np.random.Generator) -> Floats:
        """Draw the values jointly: a draw from the prior, plus the kriging of what it misses."""
        whole, old, new = self._together

        def of_batch(decay: Floats, known: Floats) -> Floats:
            free = whole.draw(decay, known.shape[1], rng)
            return free[..., new[self.of_rows]] + self.moments(decay, known - free[..., old])[0]

        drawn = in_batches(of_batch, len(whole), decay, known)
        if whole.exact:
            return drawn
        # An approximate prior may give the errors the wrong size, though they are alike as they
        # should be. For a very smooth field on a fine grid they were three times too large.
        means, variances = self.moments(decay, known)
        drawn -= means
        return means + drawn / np.sqrt((drawn**2 / variances[:, None]).mean(axis=(0, 1)))

    def log_density(self, decay: Floats, known: Floats, values: Floats) -> Floats:
        """Return the joint log density of values at places that are distinct."""
        whole, old, new = self._together
        both = np.empty((*known.shape[:2], len(whole)))
        both[..., old], both[..., new[self.of_rows]] = known, values
        before = self.correlation.over(self.correlation.places[self.needed])
        return whole.log_density(decay, both) - before.log_density(decay, known)

    @cached_property
    def _together(self) -> tuple[Correlation, Indices, Indices]:
        """The law of the needed levels and the new places, and where each of those is in it."""
        both = np.vstack([self.correlation.places[self.needed], self.places])
        places, found = np.unique(both, axis=0, return_inverse=True)
        old, new = np.split(found.ravel(), [len(self.needed)])
        return self.correlation.over(places), old, new


def inverse_root(covariance: Floats) -> Floats:
    """Return the full `Weights.entries` of U for one covariance matrix."""
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(covariance).T)[0]


def full_regression(root: Floats, between: Floats, variances: Floats | float) -> Floats:
    """Return `Prediction.coefficients` from `inverse_root` and (level, place) covariances."""
    white = root.T @ between
    return np.vstack([root @ white, np.log(variances - np.square(white).sum(axis=0))])


def summed(cells: Indices, values: Floats, size: int) -> Floats:
    """Add up each row of (n, value) values in their cells, and return the (n, size) sums."""
    if len(values) > 1:
        cells = (cells + size * np.arange(len(values))[:, None]).ravel()
    sums = np.bincount(cells, values.ravel(), size * len(values))
    return sums.astype(np.float64, copy=False).reshape(len(values), size)


def in_batches(use: Callable[..., Floats], width: int, *arrays: Floats) -> Floats:
    """Apply a function to a few rows of the arrays at a time, when each needs `width` values."""
    height = max(_BATCH_VALUES // width, 1)
    first = use(*(one[:height] for one in arrays))
    if len(arrays[0]) <= height:
        return first
    results = np.empty((len(arrays[0]), *first.shape[1:]))
    results[:height] = first
    for start in range(height, len(results), height):
        results[start : start + height] = use(*(one[start : start + height] for one in arrays))
    return results
