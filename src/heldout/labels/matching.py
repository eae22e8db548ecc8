"""Matching the observations of two sources by their labels."""

from typing import Any, NamedTuple

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.identity import positions
from heldout.labels.layout import Axis, Layout, Variable
from heldout.support.errors import InputError


class Match(NamedTuple):
    order: Indices
    """The position in the other layout of each of the reference's observations."""
    guessed: bool = False
    """If true, some axis lacks labels on one side, and was matched by position."""
    contested: bool = False
    """If true, one side has row numbers in another order, and the other may be merely numbered.

    A table that was sorted keeps its old row numbers, and a sampler numbers from 0 whatever it is
    given. The numbers alone do not say whether the sampler saw the table before or after.
    """


class Mismatch(InputError):
    """The labels are not those of the same observations."""


def match_labels(reference: Layout, other: Layout) -> Match:
    """Find each of the reference's observations in `other`, which may hold more of them."""
    ours, theirs = reference.variables, other.variables
    if len(ours) == len(theirs) == 1:
        return _match_variables(ours[0], theirs[0])
    partners = list(range(len(theirs)))
    names = [variable.name for variable in theirs]
    by_name = len(set(names)) == len(names) == len(ours) and {v.name for v in ours} == set(names)
    if by_name:
        partners = [names.index(variable.name) for variable in ours]
    if [v.n_obs for v in ours] != [theirs[partner].n_obs for partner in partners]:
        if by_name:
            raise Mismatch("Their variables of the same name differ in size. Use the same data.")
        return Match(np.arange(reference.n_obs), guessed=True)

    parts = [_match_variables(v, theirs[p]) for v, p in zip(ours, partners, strict=True)]
    return Match(
        np.concatenate([other.starts[p] + m.order for p, m in zip(partners, parts, strict=True)]),
        guessed=not by_name or any(part.guessed for part in parts),
        contested=any(part.contested for part in parts),
    )


def is_numbered(layout: Layout) -> bool:
    """Tell whether the observations have no labels but an unbroken count from 0."""
    return all(
        variable.cells is None and all(_labels(axis) is None for axis in variable.axes)
        for variable in layout.variables
    )


def has_coordinates(layout: Layout) -> bool:
    return any(axis.coords is not None for variable in layout.variables for axis in variable.axes)


def _match_variables(ours: Variable, theirs: Variable) -> Match:
    """Pair the axes by name, or else in order, and then match the labels along each pair."""
    if _same_grid(ours, theirs):
        return Match(np.arange(ours.n_obs))
    # An axis of length 1 says nothing about order.
    our_axes, their_axes = (
        [a for a in zip(v.axes, v.positions(np.arange(v.n_obs)), strict=True) if a[0].size > 1]
        for v in (ours, theirs)
    )
    if len(our_axes) != len(their_axes) or not our_axes:
        return Match(np.arange(ours.n_obs), guessed=bool(our_axes))

    our_names = [axis.name for axis, _ in our_axes]
    named = {
        axis.name: (axis, at) for axis, at in their_axes if axis.name and axis.name in our_names
    }
    unnamed = (item for item in their_axes if item[0].name not in named)
    if len(named) < len(their_axes) or len(set(our_names)) == len(our_names):
        their_axes = [named.pop(name) if name in named else next(unnamed) for name in our_names]

    codes, guessed, contested = [], False, False
    for (our_axis, our_at), (their_axis, their_at) in zip(our_axes, their_axes, strict=True):
        keys = _keys(our_axis, their_axis)
        both = np.concatenate([keys.ours[our_at], keys.theirs[their_at]])
        codes.append(np.unique(both, return_inverse=True)[1])
        guessed, contested = guessed or keys.guessed, contested or keys.contested
    cells = np.ravel_multi_index(codes, [code.max() + 1 for code in codes])
    order = _located(cells[: ours.n_obs], cells[ours.n_obs :], ours, theirs)
    return Match(order, guessed, contested)


def _same_grid(ours: Variable, theirs: Variable) -> bool:
    def same(a: Any, b: Any) -> bool:
        return a is b or np.array_equal(a, b)

    return (
        ours.shape == theirs.shape
        and same(ours.cells, theirs.cells)
        and all(
            a.name == b.name and same(a.coords, b.coords)
            for a, b in zip(ours.axes, theirs.axes, strict=True)
        )
    )


class _Keys(NamedTuple):
    """A key for each position of two axes. Positions with equal keys are the same observation."""

    ours: Array
    theirs: Array
    guessed: bool = False
    contested: bool = False


def _keys(ours: Axis, theirs: Axis) -> _Keys:
    """Match two axes by their labels. If one has none, the other's may be its row numbers."""
    a, b = _labels(ours), _labels(theirs)
    if a is not None and b is not None:
        return _keys_of_labels(a, b)
    if b is not None:
        keys = _keys(theirs, ours)
        return keys._replace(ours=keys.theirs, theirs=keys.ours)
    count = np.arange(theirs.size)
    if a is None:
        return _Keys(np.arange(ours.size), count)

    if a.dtype.kind != "O":
        # A pandas index, or the same dimension, counts 0, 1, 2, ... as labels too.
        if theirs.coords is not None and theirs.name in (None, ours.name):
            return _Keys(a, count)
        # A table that lost some rows keeps the numbers that they had in the whole.
        if theirs.size > ours.size and np.isin(a, count).all():
            return _Keys(a, count)
        index = a - a.min()
        if a.min() in (0, 1) and np.array_equal(np.sort(index), count):
            return _Keys(index, count, contested=not np.array_equal(index, count))
    return _Keys(np.arange(ours.size), count, guessed=True)


def _keys_of_labels(ours: Array, theirs: Array) -> _Keys:
    """Give equal keys to the same label on two axes, whatever its type or spelling on each."""
    if ours.dtype == theirs.dtype and (ours.dtype.kind != "O" or set(ours) <= set(theirs)):
        return _Keys(ours, theirs)
    known, their_keys = np.unique(theirs, return_inverse=True)
    return _Keys(positions(ours.tolist(), known.tolist()), their_keys)


def _labels(axis: Axis) -> Array | None:
    """Return an axis's coordinates, unless they are the count from 0 that libraries fill in."""
    if axis.coords is None or np.array_equal(axis.coords, np.arange(axis.size)):
        return None
    return axis.coords


def _located(wanted: Indices, cells: Indices, ours: Variable, theirs: Variable) -> Indices:
    """Return the position in `cells` of each wanted one."""
    if np.array_equal(wanted, cells):
        return np.arange(len(cells))
    if len(absent := np.flatnonzero(~np.isin(wanted, cells))):
        shapes = f" They are shaped {ours.shape} and {theirs.shape}." * (ours.shape != theirs.shape)
        raise Mismatch(
            f"They hold different observations: {Layout((ours,)).listing(absent, 4)} only in the "
            f"first.{shapes} Give both the same rows, with the same labels and axes. To pair by "
            "position, pass plain arrays."
        )
    if any(len(np.unique(side)) < len(side) for side in (wanted, cells)):
        raise Mismatch(
            "Their observations are in different orders, and the labels repeat, so they cannot be "
            "paired. Give each observation a label of its own, or store both in one order."
        )
    ascending = np.argsort(cells)
    return ascending[np.searchsorted(cells, wanted, sorter=ascending)]
