"""Families for one of several categories, which are numbered from 0."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from heldout.core.types import Flags, Floats
from heldout.families.family import Extra, Family, Params, is_count, logistic, softplus
from heldout.families.links import RELINKS


class _Categories(Family):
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
        uniform = rng.random(eta.shape)
        passed = [uniform > share for share in self._shares_up_to(eta, params)]
        return np.sum(passed, axis=0, dtype=np.float64)

    def _shares_up_to(self, eta: Floats, params: Params) -> Iterator[Floats]:
        """Yield P(Y <= k) for each category k but the last."""
        return (self.cdf(np.array([k]), eta, params) for k in range(len(self.labels) - 1))


class Cumulative(_Categories):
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

    def for_levels(self, labels: tuple[str, ...], values: Floats) -> "Cumulative":
        return Cumulative(labels, values, self.link)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        shares = np.cumsum(np.bincount(y.astype(np.intp)))[:-1] / len(y)
        # The rows of a refit may lack the lowest category.
        shares = np.maximum(shares, 0.5 / len(y))
        return -float(self.relink.inverse(special.logit(shares)).mean() + offset.mean())

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        low, high = self._log_odds(y, *self._margins(y, eta, params))
        return np.log(-np.expm1(low - high)) - softplus(low) - softplus(-high)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        of_low, of_high = self._threshold_slopes(y, eta, params)
        return -(of_low + of_high)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        of_low, of_high = self._threshold_slopes(y, eta, params)
        moves = zip(self.extras, self._weights(y - 1), self._weights(y), strict=True)
        return {gap.name: of_low * low + of_high * high for gap, low, high in moves}

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        inside = logistic(self.relink.value(self._threshold(y, params) - eta))
        return np.where(y < 0, 0.0, np.where(y > len(self.extras), 1.0, inside))

    def _weights(self, k: Floats) -> Floats:
        """Return each gap's coefficient in threshold k, as (gap, row)."""
        return self.layout.T.take(k.astype(np.intp), axis=1, mode="clip")

    def _threshold(self, k: Floats, params: Params) -> Floats:
        parts = zip(self.extras, self._weights(k), strict=True)
        return sum((params[gap.name] * weight for gap, weight in parts), np.zeros(1))

    def _margins(self, y: Floats, eta: Floats, params: Params) -> tuple[Floats, Floats]:
        """Return the thresholds below and above each response, less eta."""
        return self._threshold(y - 1, params) - eta, self._threshold(y, params) - eta

    def _log_odds(self, y: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the log odds of Y < y and of Y <= y."""
        return (
            np.where(y > 0, self.relink.value(low), -np.inf),
            np.where(y > len(self.extras), np.inf, self.relink.value(high)),
        )

    def _threshold_slopes(self, y: Floats, eta: Floats, params: Params) -> tuple[Floats, Floats]:
        """Return the derivatives of the log-probability in the thresholds below and above y."""
        margins = self._margins(y, eta, params)
        low, high = self._log_odds(y, *margins)
        narrow = 1 / np.expm1(np.minimum(high - low, 700))
        return (
            -(logistic(low) + narrow) * self.relink.slope(margins[0]),
            (logistic(-high) + narrow) * self.relink.slope(margins[1]),
        )


class Categorical(_Categories):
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
        shares = enumerate(np.exp(self._log_shares(eta, params)))
        return sum((share * (k <= y) for k, share in shares), np.zeros(1))

    def _log_shares(self, eta: Floats, params: Params) -> Floats:
        """Return the log-probability of every category, along a new first axis."""
        others = (params[one.name] for one in self.extras)
        log_odds = np.array(np.broadcast_arrays(0.0, eta, *others))
        log_odds -= log_odds.max(axis=0)
        return log_odds - np.log(np.exp(log_odds).sum(axis=0))
