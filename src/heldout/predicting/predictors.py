"""The variables along which calibration is checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from heldout.core.types import Array, Floats
from heldout.labels.observations import agree
from heldout.labels.options import per_observation
from heldout.models.capabilities import NewRows
from heldout.models.model import Model
from heldout.scoring.prepare import Prepared
from heldout.support.errors import InputError

# Text with more levels is mostly a name for each group or row, with too few rows to a level.
MOST_LEVELS = 30


class Predictor(NamedTuple):
    name: str
    values: Array
    """The values as they were given, for messages."""
    codes: Floats
    """Each value's rank among the distinct ones, or its level. It is NaN where one is missing."""
    is_ordered: bool


def predictors_of(
    model: Model | NewRows | None, given: Any, data: Prepared, y: Floats
) -> list[Predictor]:
    """Return the model's own predictors and those that the user gives, less constant ones."""
    predictive = None if model is None else model.predictive
    own = {} if predictive is None else {name: name for name in predictive.predictors}
    asked, found = _by_name(given), []
    for name, source in (own | asked).items():
        values = per_observation(source, data.observations, "predictors")[data.kept]
        predictor = _coded(name, values)
        n_levels = np.nanmax(predictor.codes, initial=-1) + 1
        is_usable = predictor.is_ordered or n_levels <= MOST_LEVELS
        if name in asked and agree(values, y):
            raise InputError(f"The predictor {name!r} is the outcome. Leave it out of predictors=.")
        if name in asked and not is_usable:
            raise InputError(
                f"The predictor {name!r} has {n_levels:,.0f} labels, and calibration is checked "
                f"for at most {MOST_LEVELS}. Give numbers, or fewer classes."
            )
        if is_usable and n_levels > 1:
            found.append(predictor)
    return found


def _by_name(given: Any) -> dict[str, Any]:
    """Map each name to its values, or to itself where it names a column of the model's data."""
    if given is None:
        return {}
    import pandas as pd

    if isinstance(given, Mapping | pd.DataFrame):
        return {str(name): values for name, values in given.items()}
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            "predictors must be names of columns of the model's data, a DataFrame, or a dict "
            "such as {'age': values}."
        )
    return {name: name for name in names}


def _coded(name: str, values: Array) -> Predictor:
    import pandas as pd

    known = ~pd.isna(values)
    column = pd.Series(values[known]).infer_objects()
    is_ordered = column.dtype.kind in "iufmM"
    codes = np.full(len(values), np.nan)
    codes[known] = pd.factorize(column, sort=is_ordered)[0]
    return Predictor(name, values, codes, is_ordered)
