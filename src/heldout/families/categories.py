"""Families for one of several categories, which are numbered from 0."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, islice

import numpy as np
import scipy

from heldout.core.types import Flags, Floats
from heldout.families.family import Extra, Family, Params, is_count, logistic, softplus
from heldout.families.links import RELINKS

# The outermost thresholds. Every link gives a probability of 0 or 1 there, and a finite slope.
_FAR = 1e100


class Categories(Family):
    """The response is the number of a category. Each has a label, and a value for taking means."""

    measure = "mass"
    requirement = "one of its categories"

    def __init__(self, labels: tuple[str, ...] = (), values: Floats | None = None) -> None:
        self.labels = labels
        self.values = np.arange(float(len(labels))) if values is None else values

    def admits(self, y: Floats, params: Params) -> Flags:
        return is_count(y) & (y < len(self.labels))

    def constant(self, y: Floats, params: Params) -> Floats:
        return np.zeros(1)

    def mean(self, eta: Floats, params: Params) -> Floats:
        """Return the mean of the values that the categories stand for."""
        rises = zip(np.diff(self.values), self._shares_up_to(eta, params), strict=True)
        return sum((rise * (1 - share) for rise, share in rises), self.values[:1])

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        # Predictions lay eta out row by row, and arrays of two layouts are slow to combine.
        uniform = rng.random(eta.shape[::-1]).T
        passed = sum(uniform > share for share in self._shares_up_to(eta, params))
        return np.asarray(passed, np.float64)

    @abstractmethod
    def probabilities(self, eta: Floats, params: Params) -> Iterator[Floats]:
        """Yield the probability of each category."""

    @abstractmethod
    def _shares_up_to(self, eta: Floats, params: Params) -> Iterator[Floats]:
        """Yield P(Y <= k) for each category k but the last."""


class Cumulative(Categories):
    """The link of P(Y <= k) is threshold k less eta (McCullagh 1980).

    The thresholds have mean 0, since eta has an intercept. The extras are the gaps between them.
    """

    name = "cumulative"
    other_links = ("probit", "cloglog")
    categories = "ordered"

    def __init__(
        self, labels: tuple[str, ...] = (), values: Floats | None = None, link: str = "logit"
    ) -> None:
        super().__init__(labels, values)
        self.link, self.relink = link, RELINKS["logit", link]
        self.extras = tuple(Extra(f"gap[{label}]", "gap") for label in labels[1:-1])
        above = np.tri(max(len(labels) - 1, 1), len(self.extras), -1)
        self.layout = above - above.mean(axis=0)
        """This (threshold, gap) matrix takes the gaps to the thresholds."""
        self.moves = np.pad(self.layout, [(1, 1), (0, 0)])
        """Its rows k and k + 1 do so for the thresholds below and above category k."""

    def for_levels(self, labels: tuple[str, ...], values: Floats) -> "Cumulative":
        return Cumulative(labels, values, self.link)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        shares = np.cumsum(np.bincount(y.astype(np.intp)))[:-1] / len(y)
        # The rows of a refit may lack the lowest category.
        shares = np.maximum(shares, 0.5 / len(y))
        return -float(self.relink.inverse(scipy.special.logit(shares)).mean() + offset.mean())

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        low, high = map(self.relink.value, self._margins(y, eta, params))
        values = np.log(-np.expm1(low - high))
        values -= softplus(low)
        values -= softplus(-high)
        return values

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        of_low, of_high = self.threshold_slopes(y, eta, params)
        return -(of_low + of_high)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        (of_low, of_high), k = self.threshold_slopes(y, eta, params), y.astype(np.intp)
        by_gap = zip(self.extras, self.moves.T, strict=True)
        return {gap.name: of_low * moves[k] + of_high * moves[k + 1] for gap, moves in by_gap}

    @np.errstate(over="ignore")
    def threshold_slopes(self, y: Floats, eta: Floats, params: Params) -> tuple[Floats, Floats]:
        """Return the derivatives of the log-probability in the thresholds below and above y."""
        margins = self._margins(y, eta, params)
        low, high = map(self.relink.value, margins)
        narrow = 1 / np.expm1(high - low)
        return (
            (-1 / (1 + np.exp(-low)) - narrow) * self.relink.slope(margins[0]),
            (1 / (1 + np.exp(high)) + narrow) * self.relink.slope(margins[1]),
        )

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        inside = logistic(self.relink.value(_chosen(self._thresholds(params), y + 1) - eta))
        return np.where(y < 0, 0.0, inside)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        """Count the thresholds that eta passes when it is given the link's noise."""
        latent = eta + self.relink.inverse(scipy.special.logit(rng.random(eta.shape[::-1]).T))
        passed = np.zeros_like(latent, dtype=np.min_scalar_type(len(self.labels)))
        for threshold in self._each_threshold(params):
            passed += latent > threshold
        return passed.astype(np.float64)

    def probabilities(self, eta: Floats, params: Params) -> Iterator[Floats]:
        """A difference of products keeps the digits of a small probability in either tail."""
        last_below, last_above = np.zeros(1), np.ones(1)
        for threshold in self._each_threshold(params):
            odds = np.exp(np.minimum(self.relink.value(threshold - eta), 700))
            above = 1 / (1 + odds)
            below = np.multiply(odds, above, out=odds)
            yield below * last_above - last_below * above
            last_below, last_above = below, above
        yield last_above

    def _shares_up_to(self, eta: Floats, params: Params) -> Iterator[Floats]:
        return (logistic(self.relink.value(one - eta)) for one in self._each_threshold(params))

    def _each_threshold(self, params: Params) -> Floats:
        """Return the thresholds between the categories, along a new first axis."""
        return np.ascontiguousarray(np.moveaxis(self._thresholds(params), -1, 0)[1:-1])

    def _thresholds(self, params: Params) -> Floats:
        """Return the thresholds along a new last axis, with a far one at either end."""
        gaps = [params[gap.name] for gap in self.extras]
        # Gaps have shapes of their own only where some have formulas.
        if len({gap.shape for gap in gaps}) > 1:
            gaps = list(np.broadcast_arrays(*gaps))
        shape = gaps[0].shape if gaps else (1,)
        thresholds = np.array(gaps).reshape(len(gaps), math.prod(shape)).T @ self.moves.T
        thresholds = thresholds.reshape(*shape, len(self.moves))
        thresholds[..., 0], thresholds[..., -1] = -_FAR, _FAR
        return thresholds

    def _margins(self, y: Floats, eta: Floats, params: Params) -> tuple[Floats, Floats]:
        """Return the thresholds below and above each response, less eta."""
        thresholds = self._thresholds(params)
        return _chosen(thresholds, y) - eta, _chosen(thresholds, y + 1) - eta


class Categorical(Categories):
    """The log odds against the first category are eta for the second, and extras for the others."""

    name = "categorical"
    link = "logit"
    categories = "unordered"

    def __init__(self, labels: tuple[str, ...] = (), values: Floats | None = None) -> None:
        super().__init__(labels, values)
        self.extras = tuple(Extra(f"eta[{label}]", "log odds") for label in labels[2:])

    def for_levels(self, labels: tuple[str, ...], values: Floats) -> "Categorical":
        return Categorical(labels, values)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return -float(offset.mean())

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        shares = enumerate(self._log_shares(eta, params))
        return sum((np.where(y == k, share, 0.0) for k, share in shares), np.zeros(1))

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return (y == 1) - np.exp(self._log_shares(eta, params)[1])

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        shares = np.exp(self._log_shares(eta, params))
        return {one.name: (y == k) - shares[k] for k, one in enumerate(self.extras, start=2)}

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        shares = enumerate(self.probabilities(eta, params))
        return sum((share * (k <= y) for k, share in shares), np.zeros(1))

    def probabilities(self, eta: Floats, params: Params) -> Iterator[Floats]:
        log_odds = [np.zeros(1), eta, *(params[one.name] for one in self.extras)]
        highest = reduce(np.maximum, log_odds)
        odds = [np.exp(one - highest) for one in log_odds]
        scale = 1 / reduce(np.add, odds)
        return (np.multiply(one, scale, out=one) for one in odds)

    def _shares_up_to(self, eta: Floats, params: Params) -> Iterator[Floats]:
        return islice(accumulate(self.probabilities(eta, params)), len(self.labels) - 1)

    def _log_shares(self, eta: Floats, params: Params) -> Floats:
        """Return the log-probability of every category, along a new first axis."""
        others = (params[one.name] for one in self.extras)
        log_odds = np.array(np.broadcast_arrays(0.0, eta, *others))
        log_odds -= log_odds.max(axis=0)
        log_odds -= np.log(np.exp(log_odds).sum(axis=0))
        return log_odds


def _chosen(values: Floats, places: Floats) -> Floats:
    """Return the values at these places on their last axis, or at its ends for places beyond them.

    The places broadcast against the other axes.
    """
    inside = np.clip(places, 0, values.shape[-1] - 1).astype(np.intp)
    if np.ndim(inside) == values.shape[-2] == 1:
        return values[..., 0, :].take(inside, axis=-1)
    starts = np.arange(0, values.size, values.shape[-1]).reshape(values.shape[:-1])
    return values.take(starts + inside)
