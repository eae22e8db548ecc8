"""What a fitted regression says of responses: its own rows', and those of new tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.family import Params
from heldout.models.model import Model
from heldout.regression.formula.response import Response
from heldout.regression.likelihood import Data
from heldout.regression.multilevel.covariance import times
from heldout.regression.multilevel.grouped import GivenIntercepts, Grouped
from heldout.regression.multilevel.terms import GroupTerm
from heldout.regression.parameters import Values
from heldout.regression.posterior import Posterior
from heldout.sources.loglik import Columns, LogLik, as_indices
from heldout.support.errors import InputError

_BLOCK_VALUES = 2**21
_NORMAL_NODES = 48


@dataclass(frozen=True, eq=False)
class PredictiveDistribution:
    """Responses are given on their own scale. `seed` fixes the draws of the group effects."""

    posterior: Posterior
    response: Response
    seed: int

    @np.errstate(over="ignore")
    def expected(self, points: Floats, rows: Indices) -> Floats:
        response, family = self.response, self.posterior.likelihood.family
        is_normal = family.normal_in_eta and not family.on_log_scale
        if response.status is not None:
            raise InputError("A censored time is only a lower bound, so it has no error.")
        if family.categories == "unordered":
            raise InputError("Categories with no order have no mean.")
        if not (response.linear or (is_normal and response.has_mean)):
            raise InputError(
                f"A {family.name} model of {response.label} gives no usable mean on the response's "
                "own scale. Use quantiles of its predictive draws."
            )

        def mean(y: Floats, eta: Floats, params: Params) -> Floats:
            if response.levels is not None:
                return family.mean(eta, params)
            if response.linear:
                return response.restore(family.mean(eta, params))
            nodes, weights = np.polynomial.hermite_e.hermegauss(_NORMAL_NODES)
            values = (response.restore(eta + params[family.residual_sd] * node) for node in nodes)
            return sum(map(np.multiply, weights / weights.sum(), values), np.zeros(1))

        return self.posterior.likelihood.expectation(self._values(points), rows, mean)

    @np.errstate(over="ignore")
    def simulate(self, points: Floats, rows: Indices, rng: np.random.Generator) -> Floats:
        modelled = self.posterior.likelihood.simulate(self._values(points), rows, rng)
        return self.response.restore(modelled)

    @np.errstate(over="ignore")
    def simulate_without(self, points: Floats, rows: Indices, rng: np.random.Generator) -> Floats:
        likelihood = self.posterior.likelihood
        assert isinstance(likelihood, Grouped)
        if self.response.status is not None:
            raise InputError("Censored times cannot be predicted for new groups. Leave out by=.")
        return self.response.restore(likelihood.simulate_without(self._values(points), rows, rng))

    @np.errstate(over="ignore")
    def cdf(self, points: Floats, rows: Indices) -> tuple[Floats, Floats]:
        likelihood, values = self.posterior.likelihood, self._values(points)
        at_most = likelihood.cdf(values, rows)
        if likelihood.family.measure == "mass":
            below = at_most - np.exp(likelihood.pointwise(values, rows))
            below[:, likelihood.data.y[rows] <= 0] = 0
            return np.maximum(below, 0, out=below), at_most
        if (events := likelihood.data.given.get("event")) is not None:
            return at_most, np.where(events[rows], at_most, 1.0)
        if self.response.decreasing:
            at_most = 1 - at_most
        return at_most, at_most.copy()

    @np.errstate(over="ignore")
    def predict(self, points: Floats, data: Data, rng: np.random.Generator) -> Floats:
        family, values = self.posterior.likelihood.family, self.with_new_groups(points, data, rng)
        draws = self.integrated_effects(values, data, rng)
        for block in _blocks(len(data), len(points)):
            _, eta, params = data.terms(values, block)
            modelled = family.simulate(eta + draws[:, block], params, rng)
            draws[:, block] = self.response.restore(modelled)
        return draws

    def integrated_effects(self, values: Values, data: Data, rng: np.random.Generator) -> Floats:
        """Draw what an intercept that was integrated out adds to each row, as (point, row)."""
        effects = np.zeros((values.n_points, len(data)))
        for name, codes in data.groups.items() if self.posterior.parameters.integrated else ():
            groups, which = np.unique(codes, return_inverse=True)
            effects += self._effects(values, name, groups, int(rng.integers(2**31)))[:, which]
        return effects

    def log_lik_of(self, fitted: LogLik, points: Floats, data: Data) -> LogLik:
        """Return `fitted` with the terms of other rows in place of its own."""
        likelihood = self.posterior.likelihood.predicting(data)
        first = len(likelihood.data) - len(data)
        values = self.with_new_groups(points, data, np.random.default_rng([self.seed, 3]))

        @np.errstate(all="ignore")
        def fetch(columns: Columns) -> Floats:
            return likelihood.pointwise(values, as_indices(columns) + first)

        @np.errstate(all="ignore")
        def joint(rows: Indices) -> Floats:
            return likelihood.joint(values, rows + first)

        return replace(fitted, fetch=fetch, joint=joint if fitted.dependent else None)

    def group_effects(self, points: Floats, term: GroupTerm) -> Iterator[tuple[str, str, Floats]]:
        """Yield each effect's slot, level and draws, which are made a few groups at a time."""
        names, values = term.groups.names, self._values(points)
        _, root, standard = values.effects[term.name]
        for place, slot in enumerate(term.slots):
            for block in _blocks(len(names), len(points)):
                if standard is None:
                    effects = self._effects(values, term.name, as_indices(block), self.seed)
                else:
                    effects = times(term.basis @ root, standard[..., block])[:, place]
                yield from zip(repeat(slot), names[block], effects.T)

    def conditional_terms(self, fit: Model, effect: GroupTerm) -> LogLik:
        likelihood = self.posterior.likelihood
        assert isinstance(likelihood, Grouped)
        terms = GivenIntercepts(likelihood, self._values(fit.flat_points), self.seed)

        def at_mean() -> Floats:
            return terms.at_mean(self._values(fit.posterior_mean()[None]), fit.draw_weights())

        return replace(
            fit.to_loglik(),
            fetch=terms,
            dependent=False,
            joint=None,
            at_mean=at_mean,
            n_params=fit.n_params + effect.n_levels,
        )

    def _values(self, points: Floats) -> Values:
        return self.posterior.parameters.values(points)

    def with_new_groups(self, points: Floats, data: Data, rng: np.random.Generator) -> Values:
        """Return the values with a draw of the effects of each group that was not fitted."""
        values = self._values(points)
        for name, effects in values.effects.items():
            if (known := effects.standard) is not None:
                n_new = max(data.groups[name].max() + 1 - known.shape[2], 0)
                new = rng.standard_normal((*known.shape[:2], n_new))
                values.effects[name] = effects._replace(standard=np.concatenate([known, new], 2))
        return values

    def _effects(self, values: Values, name: str, groups: Indices, seed: int) -> Floats:
        """Draw these groups' effects, each from its own stream. A new group has no rows."""
        likelihood = self.posterior.likelihood
        intercepts = Grouped(likelihood.family, likelihood.data, name).intercepts(values)
        return intercepts.drawn(groups, seed)


def _blocks(n_columns: int, n_draws: int) -> Iterator[slice]:
    width = max(_BLOCK_VALUES // n_draws, 1)
    return (slice(start, min(start + width, n_columns)) for start in range(0, n_columns, width))
