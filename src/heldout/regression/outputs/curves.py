"""A fit's mean response along one column, with all else held at typical values."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heldout.core.types import Flags, Floats
from heldout.regression.fields.new_places import with_drawn_sites
from heldout.regression.fields.terms import Autoregression, GaussianProcess
from heldout.regression.formula.design import columns_of
from heldout.regression.formula.factors import categories
from heldout.regression.likelihood import EVERY
from heldout.regression.means import every_probability
from heldout.regression.multilevel.terms import GroupTerm
from heldout.regression.reading import uses_in_all
from heldout.regression.regression import Regression
from heldout.sources.tables.request import Use
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError

# A curve has this many segments, and an axis has room for the names of this many levels.
_GRID = 100
_MOST_LEVELS = 50
# More curves could not be told apart, and their legend would leave the plot no room.
_MOST_CATEGORIES = 10


@dataclass(frozen=True, eq=False)
class Curve:
    """The posterior median and interval of the mean response, at each value of a grid."""

    category: str | None
    """With categories that have no order, each has a curve of its probability."""
    low: Floats
    median: Floats
    high: Floats


def curve_quantity(regression: Regression) -> str:
    """Name what a fit's curves measure. Only fits that agree in this can share an axis."""
    response, trials = regression.response, regression.data.given.get("trials")
    tree, names = response.inner.tree, response.inner.names
    label = response.label
    if isinstance(tree, ast.Name) or (response.levels is not None and len(names) == 1):
        label = names[0]
    elif response.steps:
        label = ast.unparse(tree)
    if regression.family.categories == "unordered":
        assert response.levels is not None
        few = len(response.levels.labels) <= _MOST_CATEGORIES
        return f"probability of {'each' if few else f'the {_MOST_CATEGORIES} commonest'} {label}"
    if trials is not None and (trials != 1).any():
        return f"share of successes in {label}"
    return label


def curve_columns(regression: Regression) -> list[str]:
    """Return the columns along which the fit can vary. Groupings and offsets are not among them."""
    terms = tuple(
        formula.variables[place]
        for formula in regression.specification.formulas.values()
        for term in formula.terms
        for place in term
    )
    sites = (term for term in regression.fields if isinstance(term, GaussianProcess))
    terms += tuple(variable for term in sites for variable in term.formula.variables)
    return columns_of(terms, regression.rows)


def curve_categories(regression: Regression) -> list[int]:
    """Return the numbers of the unordered categories that get a curve: the ten commonest."""
    assert regression.response.levels is not None
    n_categories = len(regression.response.levels.labels)
    counts = np.bincount(regression.data.y.astype(np.intp), minlength=n_categories)
    return sorted(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES].tolist())


def interacting_columns(regression: Regression, name: str) -> list[str]:
    """Return the other columns that share a term with this one."""
    terms = [
        columns_of(tuple(formula.variables[place] for place in term), regression.rows)
        for formula in regression.specification.formulas.values()
        for term in formula.terms
    ]
    together = (other for columns in terms if name in columns for other in columns)
    return [other for other in dict.fromkeys(together) if other != name]


def is_factor(regression: Regression, name: str) -> bool:
    """Say whether the formulas use this column as labels, and not as a number."""
    uses = uses_in_all(regression.specification.formulas.values())
    numeric = regression.rows.column(name).infer_objects().dtype.kind in "iufmM"
    return not numeric or Use.LABEL in uses.get(name, Use.NONE)


def grid_of(column: pd.Series, *, factor: bool) -> pd.Series:
    """Return each level of a column, or else evenly spaced values over its range."""
    column = column.dropna()
    if not factor:
        low, high = column.min(), column.max()
        return pd.Series([*(low + (high - low) * (k / _GRID) for k in range(_GRID)), high])
    firsts = np.unique(categories(column).codes, return_index=True)[1]
    if len(firsts) > _MOST_LEVELS:
        raise InputError(
            f"{column.name} has {len(firsts):,} levels, and {_MOST_LEVELS} can be drawn. Choose "
            "another column."
        )
    return column.iloc[firsts].reset_index(drop=True)


@np.errstate(over="ignore")
def curves(
    regression: Regression,
    points: Floats,
    name: str,
    grid: pd.Series,
    p: float,
    fixed: Mapping[str, pd.Series] = {},
) -> list[Curve]:
    """Return the posterior median of the mean response, and its central interval of level `p`.

    Other columns are at their median or commonest value, and group effects and any ar() are 0. A
    gp() is drawn given the fitted sites. A binomial mean is for one trial. A transformed
    response has its mean taken back through the transformation.
    A combination of levels that was never seen has NaN. `fixed` gives the one value of any column
    that is to be held elsewhere.
    """
    rows, shown = _along(regression, name, grid, fixed, _typical)
    # The typical levels of two factors may never occur together.
    if not shown.any():
        rows, shown = _along(regression, name, grid, fixed, lambda column: column.iloc[:1])
    if not shown.any():
        return []
    data = regression.predictors_of(replace(rows, used=rows.used[shown]))
    if "trials" in data.given:
        data = replace(data, given={"trials": np.ones(len(data))})
    values = regression.posterior.parameters.values(points)
    for term in regression.effects:
        if isinstance(term, GroupTerm | Autoregression):
            del values.effects[term.name]
    values, (data,) = with_drawn_sites(regression.fields, values, [data])
    _, eta, params = data.terms_at(data.linear(values, EVERY, order="F"), values, EVERY)

    family, response = regression.family, regression.response
    means: dict[str | None, Floats]
    if response.levels is None:
        means = {None: response.restore(family.mean(eta, params))}
    elif family.categories == "unordered":
        probabilities, labels = every_probability(family, eta, params), response.levels.labels
        means = {labels[code]: probabilities[code] for code in curve_categories(regression)}
    else:
        means = {None: family.mean(eta, params)}
    levels = [(1 - p) / 2, 0.5, (1 + p) / 2]
    bands = np.full((len(means), len(levels), len(grid)), np.nan)
    bands[..., shown] = [np.quantile(draws, levels, axis=0) for draws in means.values()]
    return [Curve(label, *band) for label, band in zip(means, bands, strict=True)]


def _along(
    regression: Regression,
    name: str,
    grid: pd.Series,
    fixed: Mapping[str, pd.Series],
    held: Callable[[pd.Series], pd.Series],
) -> tuple[Rows, Flags]:
    """Return a row for each grid value, with other columns `held`, and which can be predicted."""
    one_row = {
        other: fixed[other] if other in fixed else held(regression.rows.column(other))
        for other in regression.columns(response=False)
    }
    table = {other: one.repeat(len(grid)).reset_index(drop=True) for other, one in one_row.items()}
    rows = Rows.of(regression.read(table | {name: grid}, observed=False))
    return rows, np.all([design.estimable(rows) for design in regression.designs], axis=0)


def _typical(column: pd.Series) -> pd.Series:
    """Return the column's lower median or commonest label, as a series of one.

    It is a value that occurs, since a formula may use a number as a label.
    """
    column = column.dropna()
    if column.infer_objects().dtype.kind in "iufmM":
        return column.sort_values().iloc[[(len(column) - 1) // 2]]
    return column[column == column.value_counts().index[0]].iloc[:1]
