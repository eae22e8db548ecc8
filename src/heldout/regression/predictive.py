"""What a fitted regression says of responses: its own rows', and those of new tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.family import Params
from heldout.models.capabilities import Censoring
from heldout.regression.fields.new_places import Forecast, Residuals, drawn_levels, with_residuals
from heldout.regression.fields.serial import Serial
from heldout.regression.formula.response import Response
from heldout.regression.imputation.likelihood import Incomplete, likelihood_of
from heldout.regression.likelihood import Data, Independent
from heldout.regression.means import mean_of
from heldout.regression.multilevel.covariance import times
from heldout.regression.multilevel.marginal import Marginal, marginal_of
from heldout.regression.multilevel.terms import GroupTerm
from heldout.regression.parameters import Values
from heldout.regression.posterior import Posterior, Remembering
from heldout.sources.loglik import Columns, LogLik, as_indices
from heldout.support.errors import InputError

_BLOCK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class PredictiveDistribution:
    """Responses are given on their own scale. `seed` fixes the draws of new groups' effects."""

    posterior: Posterior
    response: Response
    seed: int
    remembering: Remembering | None = None
    """It holds the values at a fit's draws, which every batch of rows needs."""

    @property
    def bounded(self) -> bool:
        return bool(self.posterior.likelihood.family.categories)

    @property
    def censoring(self) -> Censoring | None:
        return censoring_of(self.posterior.likelihood.data)

    @np.errstate(over="ignore")
    def expected(self, points: Floats, rows: Indices) -> Floats:
        response, family = self.response, self.posterior.likelihood.family
        if response.status is not None:
            raise InputError("A censored value is known only by its bounds, so it has no error.")
        if family.categories == "unordered":
            raise InputError("Categories with no order have no mean.")
        mean = mean_of(family, response)
        statistic = self.posterior.likelihood.statistic
        of_rows = partial(statistic, statistic=lambda y, eta, params: mean(eta, params))
        return _in_pieces(of_rows, self._values(points), rows)

    @np.errstate(over="ignore")
    def simulate(self, points: Floats, rows: Indices, rng: np.random.Generator) -> Floats:
        simulate = partial(self.posterior.likelihood.simulate, rng=rng)
        return self.response.restore(_in_pieces(simulate, self._values(points), rows))

    @np.errstate(over="ignore")
    def cdf(self, points: Floats, rows: Indices) -> tuple[Floats, Floats]:
        likelihood, values = self.posterior.likelihood, self._values(points)
        if self.response.status is not None:
            below, at_most = (
                likelihood.statistic(values, rows, partial(self._cdf_at, bound))
                for bound in ("lower", "upper")
            )
            return below, at_most
        at_most = _in_pieces(likelihood.cdf, values, rows)
        if likelihood.family.measure == "mass":
            below = likelihood.pointwise(values, rows)
            np.subtract(at_most, np.exp(below, out=below), out=below)
            below[:, likelihood.data.y[rows] <= 0] = 0
            return np.maximum(below, 0, out=below), at_most
        if self.response.decreasing:
            at_most = 1 - at_most
        return at_most, at_most.copy()

    @np.errstate(divide="ignore")
    def _cdf_at(self, bound: str, y: Floats, eta: Floats, params: Params) -> Floats:
        """Return the CDF at each row's 'lower' or 'upper' bound."""
        family = self.posterior.likelihood.family
        return family.cdf(np.clip(params[bound], *family.support), eta, params)

    @np.errstate(over="ignore")
    def event_risk(self, points: Floats, rows: Indices, time: float) -> Floats:
        """Return the probability that each row's event comes by `time`, as (point, row)."""
        likelihood = self.posterior.likelihood

        def by_time(y: Floats, eta: Floats, params: Params) -> Floats:
            return likelihood.family.cdf(np.full(len(y), time), eta, params)

        return likelihood.statistic(self._values(points), rows, by_time)

    @np.errstate(over="ignore")
    def predict(self, points: Floats, data: Data, rng: np.random.Generator) -> Floats:
        family, values = self.posterior.likelihood.family, self.with_new_groups(points, data, rng)
        draws = np.empty((len(points), len(data)))
        if isinstance(fitted := self.posterior.likelihood, Serial):
            draws = Residuals(fitted, values, data).draw(rng)
        for block in _blocks(len(data), len(points) * _depth(values)):
            if isinstance(data, Incomplete):
                modelled = self.likelihood_of(data).simulate(values, np.r_[block], rng)
                draws[:, block] = self.response.restore(modelled)
                continue
            terms = data.terms(values, block)
            if isinstance(fitted, Serial):
                terms = with_residuals(terms, draws[:, block], 0.0)
            draws[:, block] = self.response.restore(family.simulate(terms.eta, terms.params, rng))
        return draws

    def likelihood_of(self, data: Data) -> Independent:
        """Return the likelihood of other rows, each given the fitted ones."""
        fitted, effects = self.posterior.likelihood, self.posterior.parameters.effects.values()
        is_complete = not (isinstance(data, Incomplete) or isinstance(fitted.data, Incomplete))
        if self.posterior.has_fields and fitted.family.normal_in_eta and is_complete:
            return Forecast(fitted.family, data, fitted, [one.term for one in effects])
        return likelihood_of(fitted.family, data)

    def log_lik_of(self, fitted: LogLik, points: Floats, data: Data) -> LogLik:
        """Return `fitted` with the terms of other rows in place of its own.

        A new group's effects are drawn at each point. A single effect a group is integrated out
        instead, which has no such noise, and the rows of a new group then have a joint term.
        """
        likelihood = self.likelihood_of(data)
        values = self.with_new_groups(points, data, np.random.default_rng([self.seed, 3]))
        fitted = replace(fitted, given=None)
        if isinstance(likelihood, Forecast):
            return replace(
                fitted,
                fetch=lambda columns: likelihood.pointwise(values, as_indices(columns)),
                dependent=True,
                joint=partial(likelihood.joint, values),
            )
        marginal = None if isinstance(data, Incomplete) else marginal_of(self.posterior)
        is_new = np.zeros(len(data), dtype=bool)
        if marginal is not None:
            ((name, covariance),) = self.posterior.parameters.effects.items()
            is_new = data.groups[name] >= covariance.term.shape[1]

        @np.errstate(all="ignore")
        def of_new_groups(rows: Indices, groups: Indices) -> Floats:
            """Return the log-likelihood of each group of these rows, as (point, group)."""
            assert marginal is not None
            assert isinstance(marginal.likelihood, Marginal)
            own = replace(marginal.likelihood, data=replace(data.take(rows), groups={name: groups}))
            return own.by_group(marginal.parameters.values(points))

        @np.errstate(all="ignore")
        def fetch(columns: Columns) -> Floats:
            terms = likelihood.pointwise(values, rows := as_indices(columns))
            if (new := is_new[rows]).any():
                terms[:, new] = of_new_groups(rows[new], np.arange(new.sum()))
            return terms

        def joint(rows: Indices) -> Floats:
            total, new = fetch(rows[~is_new[rows]]).sum(axis=1), rows[is_new[rows]]
            if len(new):
                total += of_new_groups(new, data.groups[name][new]).sum(axis=1)
            return total

        dependent = bool(is_new.any())
        return replace(
            fitted,
            fetch=fetch,
            weights=None,
            dependent=dependent,
            joint=joint if dependent else None,
        )

    def group_effects(self, points: Floats, term: GroupTerm) -> Iterator[tuple[str, str, Floats]]:
        """Yield each effect's slot, level and draws, which are made a few groups at a time."""
        names, values = term.groups.names, self._values(points)
        _, root, standard = values.effects[term.name]
        assert standard is not None
        for place, slot in enumerate(term.slots):
            for block in _blocks(len(names), len(points)):
                effects = times(term.basis @ root, standard[..., block])[:, place]
                yield from zip(repeat(slot), names[block], effects.T)

    def _values(self, points: Floats) -> Values:
        return (self.remembering or self.posterior.parameters).values(points)

    def with_new_groups(self, points: Floats, data: Data, rng: np.random.Generator) -> Values:
        """Return the values with a draw of the effects of each group or place that is new."""
        values = self.posterior.parameters.values(points)
        for name, effects in values.effects.items():
            if (known := effects.standard) is not None:
                term = self.posterior.parameters.effects[name].term
                new = drawn_levels(term, values, data.groups[name], data.places.get(name), rng)
                values.effects[name] = effects._replace(standard=np.concatenate([known, new], 2))
        return values


def censoring_of(data: Data) -> Censoring | None:
    """Say how these rows are censored, or return None if none is."""
    given = data.given
    return Censoring.between(given["lower"], given["upper"]) if "event" in given else None


def _in_pieces(of: Callable[[Values, Indices], Floats], values: Values, rows: Indices) -> Floats:
    """Return `of(values, rows)`, as (point, row), in bounded memory however many categories."""
    if (n_pieces := min(_depth(values), len(rows))) <= 1:
        return of(values, rows)
    return np.vstack([of(values, own).T for own in np.array_split(rows, n_pieces)]).T


def _depth(values: Values) -> int:
    """Count the linear predictors in pairs. A categorical model has one for each category."""
    return max(len(values.coefficients) // 2, 1)


def _blocks(n_columns: int, n_draws: int) -> Iterator[slice]:
    width = max(_BLOCK_VALUES // n_draws, 1)
    return (slice(start, min(start + width, n_columns)) for start in range(0, n_columns, width))
