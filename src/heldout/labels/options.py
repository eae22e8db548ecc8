"""Options that have a value for each observation, put in the order of the source.

A plain array goes by position. A pandas or xarray object goes by its labels wherever the source has
the same ones. Where label and position disagree and nothing decides, the option is refused.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.labels.identity import beyond_floats
from heldout.labels.layout import Layout, layout_of
from heldout.labels.matching import Mismatch, has_coordinates, is_numbered, match_labels
from heldout.labels.observations import Observations, agree
from heldout.support.errors import InputError
from heldout.support.libraries import is_instance


def per_observation(
    given: Any, observations: Observations, option: str, *, known: Array | None = None
) -> Array:
    """Return a flat array with the option's value for each observation.

    `given` may also name a column of the source's table, or one of its dimensions. `known` holds
    the values that it should have, if the source has a copy of its own.
    """
    if isinstance(given, str):
        return _named(given, observations, option)
    layout, values = observations.layout, _as_array(given)
    theirs = layout_of(given, like=layout)
    by_position = _by_position(values, layout)
    by_label, contested = _by_label(values, theirs, layout)
    if by_label is not None and (by_position is None or agree(by_label, by_position)):
        return by_label
    if by_position is None:
        raise InputError(
            f"{option} is shaped {values.shape}, but there are {layout.n_obs:,} observations. "
            f"Give one value for each, shaped {_shapes(layout)[-1]}."
        )
    if not has_coordinates(theirs):
        return by_position if by_label is None else by_label

    # Labels and positions disagree. The source's own copy of the values can tell which is meant.
    known = _own_column(given, observations) if known is None else known
    for reading in (by_label, by_position):
        if reading is not None and agree(reading, known):
            return reading
    if by_label is None:
        if not _is_rearranged(by_position, known) and not _labels_clash(layout, theirs):
            return by_position
    elif not contested:
        return by_label
    elif observations.column is None and not has_coordinates(layout):
        return by_position
    raise InputError(
        f"The labels of {option} are in another order than the source's observations, and do not "
        f"settle which is which. If its values are in the source's order, pass {option}.values. "
        f"Otherwise put them in that order first, as with {option}.sort_index()."
    )


def _named(name: str, observations: Observations, option: str) -> Array:
    if observations.column is not None:
        return observations.column(name)
    variable, *others = observations.layout.variables
    names = [axis.name for axis in variable.axes]
    if others or name not in names:
        raise InputError(
            f"{option}={name!r} names no column or dimension of this source. "
            "Give a label for each observation."
        )
    return variable.labels_by_axis(np.arange(variable.n_obs))[names.index(name)]


def _as_array(given: Any) -> Array:
    values = np.asanyarray(given)
    # Beside text, NumPy would turn a missing label into the word 'nan'. Beside a missing label,
    # it would turn long ids into floats, and round them.
    if values.dtype.kind == "U":
        return np.asarray(given, dtype=object)
    if beyond_floats(values).any():
        as_given = np.asarray(given, dtype=object)
        if any(isinstance(item, int | np.integer) for item in as_given.flat):
            return as_given
    return values


def _shapes(layout: Layout) -> list[tuple[int, ...]]:
    variable, *others = layout.variables
    return [(layout.n_obs,), *[variable.shape] * (not others and variable.cells is None)]


def _by_position(values: Array, layout: Layout) -> Array | None:
    """Take the values in order, or return None if their shape does not fit.

    There may be values for the rows that the source left out as missing, too.
    """
    variable, *others = layout.variables
    if values.shape in _shapes(layout):
        return values.ravel()
    if not others and values.shape in (variable.shape, (math.prod(variable.shape),)):
        return values.ravel()[variable.cells]
    return None


def _by_label(values: Array, theirs: Layout, layout: Layout) -> tuple[Array | None, bool]:
    """Order the values by their labels, or give None if those do not fit the layout's.

    The second result is `Match.contested`.
    """
    unlabelled = all(axis.name is None and axis.coords is None for axis in theirs.variables[0].axes)
    # Rows that were picked from a table and numbered anew are not its first rows.
    renumbered = theirs.n_obs > layout.n_obs and not _has_own_labels(layout)
    if unlabelled or renumbered or theirs.n_obs < layout.n_obs or len(layout.variables) > 1:
        return None, False
    try:
        match = match_labels(layout, theirs)
    except Mismatch:
        return None, False
    if match.guessed and (values.ndim == 1 or theirs.n_obs > layout.n_obs):
        return None, False
    return values.ravel()[match.order], match.contested


def _has_own_labels(layout: Layout) -> bool:
    """Tell whether some axis has labels other than 0, 1, 2 and so on."""
    return not is_numbered(Layout(tuple(replace(v, cells=None) for v in layout.variables)))


def _own_column(given: Any, observations: Observations) -> Array | None:
    """Return the column of the source's table that has the name of a Series."""
    is_series = is_instance(given, "pandas.Series", "polars.Series", "xarray.DataArray")
    if observations.column is not None and is_series and isinstance(given.name, str):
        with suppress(InputError):
            return observations.column(given.name)
    return None


def _is_rearranged(values: Array, known: Array | None) -> bool:
    return known is not None and agree(np.sort(values.astype(str)), np.sort(known.astype(str)))


def _labels_clash(ours: Layout, theirs: Layout) -> bool:
    """Tell whether both sides have labels, and some label is at another position in each."""
    if not (_has_own_labels(ours) and _has_own_labels(theirs)) or ours.n_obs != theirs.n_obs:
        return False
    a, b = (np.array(layout.describe(np.arange(layout.n_obs))) for layout in (ours, theirs))
    return bool((np.isin(a, b) & (a != b)).any())
