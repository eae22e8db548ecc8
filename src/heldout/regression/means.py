"""The mean response of each row of a regression, or what stands in for it, on its own scale."""

import ast
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Real

import numpy as np

from heldout.core.types import Floats
from heldout.families.categories import Categories
from heldout.families.family import Family, Params
from heldout.regression.fields.new_places import Residuals, kriged, with_drawn_sites, with_residuals
from heldout.regression.fields.serial import Serial
from heldout.regression.formula.factors import level_name
from heldout.regression.formula.response import Response
from heldout.regression.imputation.likelihood import Incomplete
from heldout.regression.likelihood import Data
from heldout.regression.parameters import Values
from heldout.regression.regression import Regression
from heldout.support.errors import InputError
from heldout.support.wording import listing

OfRows = Callable[[Floats, Params], Floats]
"""A function of eta, shaped (point, row), and of the family's other parameters."""

# An array of a block takes 4 MB, or 16 with categories, however many rows and draws there are.
_BLOCK_VALUES = 2**19
_NORMAL_NODES = 48
# Gauss-Hermite nodes along each linear predictor whose group effects are integrated out, by the
# number of such predictors. With 40, a logistic mean is right to 0.002 for an SD of up to 5.
_NODES = {1: 40, 2: 16, 3: 8}


def has_mean(family: Family, response: Response) -> bool:
    """Say whether the response has a finite mean on its own scale that can be computed."""
    is_normal = family.normal_in_eta and not family.on_log_scale
    return response.linear or (is_normal and response.has_mean)


def mean_of(family: Family, response: Response) -> OfRows:
    """Return the function that gives the mean of y itself, even for a model of log(y)."""
    if not has_mean(family, response):
        raise InputError(
            f"A {family.name} model of {response.label} gives no usable mean on the response's "
            "own scale. Use quantiles of its predictive draws."
        )
    if response.levels is not None:
        return family.mean
    if response.linear:
        return lambda eta, params: response.restore(family.mean(eta, params))
    kinds = [step.kind for step in response.steps]
    if "log" in kinds:
        # The lognormal's mean. `factor` is the multiple of the logarithm that is modelled.
        factor = math.prod(step.a for step in response.steps[kinds.index("log") :])
        return lambda eta, params: response.restore(
            eta + params[family.residual_sd] ** 2 / (2 * factor)
        )

    def by_quadrature(eta: Floats, params: Params) -> Floats:
        sd = params[family.residual_sd]
        parts = (w * response.restore(eta + sd * z) for z, w in _normal_rule(_NORMAL_NODES))
        return sum(parts, np.zeros(1))

    return by_quadrature


def probability_of(family: Family, response: Response, category: object) -> OfRows:
    """Return the function that gives the probability of one category of the response."""
    if response.levels is None:
        raise InputError(f"{response.label} has no labelled categories. Leave out category=.")
    labels = response.levels.labels
    if level_name(category) not in labels:
        choices = listing([repr(label) for label in labels], "or")
        raise InputError(f"category must be {choices}, not {category!r}.")
    code = np.array([float(labels.index(level_name(category)))])
    if family.categories == "two":
        return lambda eta, params: np.abs(1 - code - _of_one_trial(family, eta, params))
    return lambda eta, params: np.exp(family.log_prob(code, eta, params))


def every_probability(family: Family, eta: Floats, params: Params) -> Floats:
    """Return each category's probability, as (category, point, row) but laid out row by row."""
    assert isinstance(family, Categories)
    values = np.empty((eta.shape[1], len(family.labels), len(eta))).transpose(1, 2, 0)
    for place, probability in enumerate(family.probabilities(eta, params)):
        values[place] = probability
    return values


@dataclass(frozen=True, eq=False)
class Quantity:
    """What is to be computed for each row: one number, or one for each category."""

    name: str
    """It is worded to follow "the", as in "mean of y"."""
    of: OfRows
    """It gives (point, row) values, or (category, point, row) ones."""
    linear: bool = False
    """If it is linear in eta, then integrating group effects out is setting them to 0."""
    parts: tuple[str | None, ...] = (None,)
    """The labels of the categories, or None for the one number."""

    @classmethod
    def mean(cls, family: Family, response: Response, category: object = None) -> "Quantity":
        """Return the mean response, or the probability of a `category`."""
        if category is not None:
            name = f"probability that {_name_of(response)} is {category}"
            return cls(name, probability_of(family, response, category))
        if family.categories == "unordered" and response.levels is not None:
            choices = listing([repr(label) for label in response.levels.labels], "or")
            raise InputError(
                f"Categories with no order have no mean. For a probability, set category= to "
                f"{choices}."
            )
        linear = family.link == "identity" and not family.confines_eta and response.linear
        return cls(f"mean of {_name_of(response)}", mean_of(family, response), linear)

    @classmethod
    def to_contrast(cls, family: Family, response: Response, horizon: object) -> "Quantity":
        """Return what describes an effect: a probability where there is one, and else the mean."""
        name, levels = _name_of(response), response.levels
        if horizon is not None:
            return cls._survival(family, response, horizon)
        if family.categories == "two":
            event = f"that {name} is {levels.labels[1]}" if levels else f"of {name}"
            event = "of success" if response.failures is not None else event
            return cls(f"probability {event}", partial(_of_one_trial, family))
        if levels is not None:
            name = f"probability of each category of {name}"
            return cls(name, partial(every_probability, family), parts=levels.labels)
        if not has_mean(family, response) and family.link == "identity" and family.residual_sd:
            # The noise is symmetric, and a monotone transformation keeps the median.
            return cls(f"median of {name}", lambda eta, _: response.restore(eta))
        return cls.mean(family, response)

    @classmethod
    def _survival(cls, family: Family, response: Response, horizon: object) -> "Quantity":
        if not (family.on_log_scale or response.status) or response.steps:
            raise InputError(
                "horizon is a survival time, for a weibull, lognormal or gamma model of "
                "Surv(time, status). Leave it out."
            )
        if not (isinstance(horizon, Real) and 0 < float(horizon) < math.inf):
            raise InputError(f"horizon must be a time above 0, not {horizon!r}.")
        time = np.array([float(horizon)])
        return cls(
            f"probability that {_name_of(response)} exceeds {time[0]:g}",
            lambda eta, params: 1 - family.cdf(time.clip(*family.support), eta, params),
        )


class RowMeans:
    """Computes a quantity for any rows, at some posterior draws.

    A row has the fitted effects of its own groups. The effects of a group that was not fitted are
    integrated over their normal distribution, and so are all groups' if they are `averaged`. So
    is a field at a new place, given the fitted places, unless it is a gp() that has been `drawn`.
    """

    def __init__(
        self, regression: Regression, quantity: Quantity, points: Floats, *, averaged: bool = False
    ) -> None:
        self.quantity, self.values = quantity, regression.posterior.parameters.values(points)
        self._regression = regression
        self._averaged = averaged

    def of_all(self, data: Data) -> Floats:
        """Return the quantity for every row, as (part, point, row)."""
        means = np.empty((len(self.quantity.parts), self.values.n_points, len(data)))
        drawn, (data,) = self.drawn([data])
        for block in self.blocks(len(data)):
            means[..., block] = drawn.of(data, block)
        return means

    def drawn(self, tables: list[Data]) -> tuple["RowMeans", list[Data]]:
        """Return the means and the tables, with each gp() drawn at the tables' new sites."""
        other = copy.copy(self)
        other.values, tables = with_drawn_sites(self._regression.fields, self.values, tables)
        return other, tables

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Split the rows so that the memory in use does not grow with their number."""
        n_parts = len(self.quantity.parts)
        width = max(_BLOCK_VALUES * min(n_parts, 4) // (self.values.n_points * n_parts), 1)
        return (slice(start, start + width) for start in range(0, n_rows, width))

    def of(self, data: Data, block: slice) -> Floats:
        """Return the quantity for a block of rows, as (part, point, row)."""
        data = data.take(np.arange(*block.indices(len(data))))
        if isinstance(data, Incomplete):
            return data.averaged(self.values, self._of_complete)
        return self._of_complete(self.values, data)

    @np.errstate(over="ignore", divide="ignore")
    def _of_complete(self, values: Values, data: Data) -> Floats:
        data, variances = self._without_unknown_effects(values, data)
        fitted, residuals = self._regression.posterior.likelihood, None
        if isinstance(fitted, Serial):
            residuals = Residuals(fitted, values, data).moments()
        values, data, of_fields = kriged(self._regression.effects, values, data)
        variances |= {name: one + variances.get(name, 0.0) for name, one in of_fields.items()}
        linear = data.linear(values, slice(None), order="F")

        def at(shifts: dict[str, Floats]) -> Floats:
            shifted = linear | {name: linear[name] + shift for name, shift in shifts.items()}
            terms = data.terms_at(shifted, values, slice(None))
            _, eta, params = terms if residuals is None else with_residuals(terms, *residuals)
            return np.array(self.quantity.of(eta, params), copy=None, ndmin=3)

        if self.quantity.linear or not variances:
            return at({})
        if len(variances) not in _NODES:
            raise InputError(
                f"Group effects can be averaged over in at most {max(_NODES)} linear predictors, "
                f"and this model has them in {len(variances)}. Use fitted groups, with their "
                'effects held: for a contrast, pass groups="held".'
            )
        sds, total = {name: np.sqrt(v) for name, v in variances.items()}, np.zeros(1)
        for nodes in product(_normal_rule(_NODES[len(sds)]), repeat=len(sds)):
            shifts = {name: z * sds[name] for name, (z, _) in zip(sds, nodes, strict=True)}
            total = total + math.prod(weight for _, weight in nodes) * at(shifts)
        return total

    def _without_unknown_effects(
        self, values: Values, data: Data
    ) -> tuple[Data, dict[str, Floats]]:
        """Take out the effects to be integrated, and return their variance in each predictor."""
        groups, loadings = dict(data.groups), dict(data.loadings)
        variances: dict[str, Floats] = {}
        for term in self._regression.group_terms:
            name, related = term.name, term.correlation
            predictor, root, _ = values.effects[name]
            # A new group's relatives say something of it, so it is kriged.
            unknown = ((groups[name] >= term.n_levels) & (related is None)) | self._averaged
            if unknown.any():
                scaled = root.mT @ (loadings[name] * unknown[:, None]).T
                scaled *= 1 if related is None else math.sqrt(related.variance)
                variances[predictor] = variances.get(predictor, 0.0) + (scaled**2).sum(axis=1)
                groups[name] = np.where(unknown, 0, groups[name])
                loadings[name] = loadings[name] * ~unknown[:, None]
        return replace(data, groups=groups, loadings=loadings), variances


def _normal_rule(n_nodes: int) -> list[tuple[float, float]]:
    """Return the nodes and weights for the mean of a function of a standard normal variable."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    return list(zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True))


def _of_one_trial(family: Family, eta: Floats, params: Params) -> Floats:
    return family.mean(eta, {**params, "trials": np.ones(1)})


def _name_of(response: Response) -> str:
    """Name the response without its transformations, as y for log(y) or factor(y)."""
    tree, names = response.inner.tree, response.inner.names
    if response.status is not None and response.status.type == "interval2":
        return response.label
    if isinstance(tree, ast.Name) or (isinstance(tree, ast.Call) and response.levels and names):
        return names[0] if len(names) == 1 else response.label
    return ast.unparse(tree) if response.steps else response.label
