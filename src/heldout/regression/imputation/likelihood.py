"""The likelihood of rows whose missing predictors are summed out, over their completions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.categories import Cumulative
from heldout.families.family import Family, Statistic, weighted
from heldout.regression.categories import Multinomial, Ordinal
from heldout.regression.imputation.tilt import Tilt
from heldout.regression.likelihood import Data, Independent
from heldout.regression.parameters import Values
from heldout.regression.weighting import WEIGHT, Weighted
from heldout.results.finding import Finding

# Sums are taken over about this many values at once, which stay in the processor's cache.
_TILE = 2**16


@dataclass(frozen=True, eq=False)
class Completions:
    """Copies of some rows with their gaps filled, in the order of the rows that are their `owners`.

    A row without gaps is its own single completion.
    """

    owners: Indices
    log_weights: Floats
    """These are at a tilt of 0, and lack the constant that makes each row's weights sum to 1."""
    statistics: Floats
    """These are (completion, k), and the `tilt` gives their coefficients in the log weights."""
    tilt: Tilt
    matrices: dict[str, Floats]
    offsets: dict[str, Floats]
    loadings: dict[str, Floats]
    """These three are as in `Data`. Only the terms that have gaps need be among the loadings."""

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.owners)

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, rows: Indices) -> "Completions":
        """Return the completions of these rows."""
        sizes = self.sizes[rows]
        owners = np.repeat(np.arange(len(rows)), sizes)
        own = np.arange(len(owners)) + (self.starts[rows] - np.cumsum(sizes) + sizes)[owners]
        designs = (self.matrices, self.offsets, self.loadings)
        parts = ({name: one[own] for name, one in design.items()} for design in designs)
        return Completions(owners, self.log_weights[own], self.statistics[own], self.tilt, *parts)

    def log_prior(self, values: Values) -> Floats:
        """Return the log weights, less each row's constant, as (point, completion)."""
        return self.log_weights + self.tilt.coefficients(values.tilt) @ self.statistics.T

    def log_sums(self, logs: Floats) -> Floats:
        """Return the log of each row's sum of exp(logs), as (point, row)."""
        peaks = np.maximum.reduceat(logs, self.starts, axis=1).clip(min=np.finfo(float).min)
        with np.errstate(divide="ignore"):
            return np.log(self.sums(np.exp(logs - peaks.repeat(self.sizes, axis=1)))) + peaks

    def normalised(self, logs: Floats) -> tuple[Floats, Floats]:
        """Return `log_sums`, and each completion's share of its row's sum."""
        totals = self.log_sums(logs)
        return totals, np.exp(logs - totals.repeat(self.sizes, axis=1))

    def sums(self, terms: Floats) -> Floats:
        return np.add.reduceat(terms, self.starts, axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Incomplete(Data):
    """Rows of which some lack a predictor. The matrices hold one completion of each."""

    completions: Completions
    fineness: Indices
    """How many times each row's quadrature has been refined."""
    error: float = 0.0
    """About how far the total log-likelihood may be off, where refinement has had to stop."""

    @classmethod
    def of(cls, data: Data, completions: Completions, fineness: Indices) -> "Incomplete":
        shared = {one.name: getattr(data, one.name) for one in fields(Data)}
        return cls(**shared, completions=completions, fineness=fineness)

    @property
    def findings(self) -> tuple[Finding, ...]:
        message = (
            "The outcome fixes some missing predictors more narrowly than their imputation can "
            f"resolve, so the log-likelihood may be off by {self.error:.1f}. Check that no "
            "predictor is computed from the outcome, or drop the rows that lack the most."
        )
        return (Finding("coarse_imputation", message),) if self.error else ()

    @property
    def plain(self) -> Data:
        """The rows as if their one completion had been observed."""
        return Data(**{one.name: getattr(self, one.name) for one in fields(Data)})

    @cached_property
    def completed(self) -> Data:
        """Every completion as a row, with the response of its owner."""
        own = self.completions
        copies = replace(self.plain, matrices={}, offsets={}).take(own.owners)
        loadings = copies.loadings | own.loadings
        return replace(copies, matrices=own.matrices, offsets=own.offsets, loadings=loadings)

    def take(self, rows: Indices) -> "Incomplete":
        return Incomplete.of(
            self.plain.take(rows), self.completions.take(rows), self.fineness[rows]
        )

    def tiles(self, values: Values) -> Iterator[tuple[slice, Values]]:
        """Split the points, so that all completions can be evaluated at once at each part."""
        height = max(_TILE // max(len(self.completions.owners), 1), 1)
        for start in range(0, values.n_points, height):
            yield (points := slice(start, start + height)), values.at(points)

    def averaged(self, values: Values, of: Callable[[Values, Data], Floats]) -> Floats:
        """Average a function of values and complete rows, which gives (..., point, row)."""
        own, parts = self.completions, []
        for _, some in self.tiles(values):
            weights = own.normalised(own.log_prior(some))[1]
            parts.append(own.sums(weighted(weights, of(some, self.completed))))
        return np.concatenate(parts, axis=-2)


@dataclass(frozen=True, eq=False)
class Imputed(Independent):
    """Each row's term is the density of its response given its observed predictors."""

    data: Incomplete

    @property
    def cost(self) -> int:
        # A completion's weight takes about twice the work of its likelihood.
        return 1 + 3 * len(self._parts[1].data.completions.owners) // len(self.data)

    def pointwise(self, values: Values, rows: Indices) -> Floats:
        terms, mixed = super().pointwise(values, rows), self.data.completions.sizes[rows] > 1
        if mixed.any():
            terms[:, mixed] = Imputed(self.family, self.data.take(rows[mixed]))._mixed(values)
        return terms

    def total(self, values: Values) -> Floats:
        complete, mixed = self._parts
        return complete.total(values) + mixed._mixed(values, summed=True)

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        """By Fisher's identity, a derivative is the completions' own, averaged given y."""
        own, totals, derivatives = self.data.completions, np.zeros(values.n_points), []
        for points, some in self.data.tiles(values):
            (log_prior, prior), (log_joint, joint) = map(own.normalised, self._logs(some))
            given = self._completed.with_shares(some, joint, latent=latent)[1]
            of_statistics = ((joint - prior) * self._weights[own.owners]) @ own.statistics
            derivatives.append(given._replace(tilt=own.tilt.pull_back(some.tilt, of_statistics)))
            totals[points] = (log_joint - log_prior) @ self._weights
        return totals, Values.combined(np.concatenate, derivatives)

    def completed(self, values: Values) -> tuple[Independent, Floats]:
        """Return the likelihood of the completions, and the probability of each given its y."""
        return self._completed, self.data.completions.normalised(self._logs(values)[1])[1]

    def statistic(self, values: Values, rows: Indices, statistic: Statistic) -> Floats:
        """Average a statistic over the completions. That suits a mean, but not a quantile."""
        return self.data.take(rows).averaged(
            values, lambda some, data: statistic(*data.terms(some, slice(None)))
        )

    def simulate(self, values: Values, rows: Indices, rng: np.random.Generator) -> Floats:
        """Draw a completion of each row, and then its response."""
        data, draws = self.data.take(rows), np.empty((values.n_points, len(rows)))
        own = data.completions
        for points, some in data.tiles(values):
            # The largest of the log weights plus Gumbel noise is a draw from those weights.
            keys = own.log_prior(some) + rng.gumbel(size=(some.n_points, len(own.owners)))
            is_drawn = keys == np.maximum.reduceat(keys, own.starts, 1).repeat(own.sizes, axis=1)
            terms = data.completed.terms(some, slice(None)).flat()
            _, eta, params = terms.take(np.flatnonzero(is_drawn))
            draws[points] = self.family.simulate(eta, params, rng).reshape(-1, len(rows))
        return draws

    @cached_property
    def _parts(self) -> tuple[Independent, "Imputed"]:
        """The likelihoods of the rows that have one completion, and of the others."""
        mixed = self.data.completions.sizes > 1
        complete = likelihood_of(self.family, self.data.plain.take(np.flatnonzero(~mixed)))
        return complete, Imputed(self.family, self.data.take(np.flatnonzero(mixed)))

    @cached_property
    def _completed(self) -> Independent:
        return likelihood_of(self.family, self.data.completed)

    @cached_property
    def _weights(self) -> Floats:
        return self.data.given.get(WEIGHT, np.ones(len(self.data)))

    def _logs(self, values: Values) -> tuple[Floats, Floats]:
        """Return each completion's log weight, and that plus its log-likelihood."""
        data, prior = self.data.completed, self.data.completions.log_prior(values)
        terms = self.family.log_prob(*data.terms(values, slice(None))) + data.log_jacobian
        return prior, prior + terms

    def _mixed(self, values: Values, *, summed: bool = False) -> Floats:
        """Return every row's term as (point, row), or their total."""
        own, parts = self.data.completions, []
        if len(self.data) == 0:
            return np.zeros(values.n_points)
        for _, some in self.data.tiles(values):
            prior, joint = self._logs(some)
            terms = own.log_sums(joint) - own.log_sums(prior)
            parts.append(terms @ self._weights if summed else terms)
        return np.concatenate(parts)


def likelihood_of(family: Family, data: Data) -> Independent:
    """Return the likelihood of these rows, which may have gaps or a survey's weights."""
    if isinstance(data, Incomplete):
        return Imputed(family, data)
    if WEIGHT in data.given:
        return Weighted(family, data)
    if family.categories == "unordered" and not data.groups:
        return Multinomial(family, data)
    if isinstance(family, Cumulative) and len(data.matrices) == 1 and not data.groups:
        return Ordinal(family, data)
    return Independent(family, data)
