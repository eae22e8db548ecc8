"""Pairing the observations of two models."""

from typing import Any, NamedTuple

import numpy as np

from heldout.core.types import Array, Indices
from heldout.results.comparison import Entry
from heldout.results.layout import Axis, Layout, Variable
from heldout.support.errors import InputError


class Pairing(NamedTuple):
    order: Indices
    """The other model's position of each of the reference's observations."""
    guessed: bool
    """Whether the sources leave room for another pairing."""


def pair(reference: Layout, other: Layout) -> Pairing:
    if reference.n_obs != other.n_obs:
        raise InputError(
            f"They have {reference.n_obs:,} and {other.n_obs:,} observations. Fit every model to "
            "the same data; rows with missing values must be dropped from all of them."
        )
    ours, theirs = reference.variables, other.variables
    if len(ours) == len(theirs) == 1 and _same_grid(ours[0], theirs[0]):
        return Pairing(np.arange(other.n_obs), guessed=False)
    partners = list(range(len(theirs)))
    names = [variable.name for variable in theirs]
    by_name = len(set(names)) == len(names) == len(ours) and {v.name for v in ours} == set(names)
    if by_name:
        partners = [names.index(variable.name) for variable in ours]
    if [v.n_obs for v in ours] != [theirs[partner].n_obs for partner in partners]:
        if by_name:
            raise InputError("Their variables of the same name differ in size. Use the same data.")
        return Pairing(np.arange(other.n_obs), guessed=True)

    parts = [_pair_variables(v, theirs[p]) for v, p in zip(ours, partners, strict=True)]
    order = np.concatenate(
        [other.starts[p] + part.order for p, part in zip(partners, parts, strict=True)]
    )
    return Pairing(order, any(part.guessed for part in parts) or (len(ours) > 1 and not by_name))


def check_same_data(witness: Entry, entry: Entry) -> bool:
    """Refuse different counts or observed data. True if the data confirm the pairing."""
    ours, theirs = (one.design(None).counts for one in (witness, entry))
    if not np.all((1 if ours is None else ours) == (1 if theirs is None else theirs)):
        raise InputError("Their rows have different counts. Pass the same counts for both.")
    reference, other = witness.score, entry.score
    if reference.y is None or other.y is None or reference.y.shape != other.y.shape:
        return False

    y, other_y = witness.aligned(reference.y), entry.aligned(other.y)
    numeric = [values.dtype.kind in "biuf" for values in (y, other_y)]
    if numeric[0] != numeric[1]:
        return False
    if numeric[0]:
        # One sampler may have stored the data in single precision.
        same = np.isclose(
            y.astype(float), other_y.astype(float), rtol=2e-7, atol=1e-30, equal_nan=True
        )
    else:
        same = y == other_y
    differing = np.flatnonzero(~same.reshape(len(y), -1).all(axis=1))
    if len(differing):
        first = differing[0]
        (label,) = reference.pointwise.layout.describe([witness.aligned(np.arange(len(y)))[first]])
        raise InputError(
            f"Their observed data differ at {len(differing):,} of {len(y):,} {reference.unit}s, "
            f"first at {label} ({y[first]} and {other_y[first]}). Fit both to the same response, "
            "in the same order or with the same labels. If one models a transformation such as "
            "log(y), score it with log_jacobian= and compare that score."
        )
    return True


def _same_grid(ours: Variable, theirs: Variable) -> bool:
    def same(a: Any, b: Any) -> bool:
        return a is b or np.array_equal(a, b)

    return (
        (ours.shape, ours.first_index) == (theirs.shape, theirs.first_index)
        and same(ours.cells, theirs.cells)
        and all(
            a.name == b.name and same(a.coords, b.coords)
            for a, b in zip(ours.axes, theirs.axes, strict=True)
        )
    )


def _pair_variables(ours: Variable, theirs: Variable) -> Pairing:
    columns = np.arange(ours.n_obs)
    # An axis of length 1 says nothing about order.
    our_axes, their_axes = (
        [item for item in zip(v.axes, v.positions(columns), strict=True) if item[0].size > 1]
        for v in (ours, theirs)
    )
    if len(our_axes) != len(their_axes):
        return Pairing(columns, guessed=True)

    our_names = [axis.name for axis, _ in our_axes]
    named = {
        axis.name: (axis, at) for axis, at in their_axes if axis.name and axis.name in our_names
    }
    unnamed = (item for item in their_axes if item[0].name not in named)
    if len(named) < len(their_axes) or len(set(our_names)) == len(our_names):
        their_axes = [named.pop(name) if name in named else next(unnamed) for name in our_names]

    keys, guessed = [], False
    for (our_axis, our_at), (their_axis, their_at) in zip(our_axes, their_axes, strict=True):
        our_keys, their_keys, guess = _keys(our_axis, their_axis)
        both = np.concatenate([our_keys[our_at], their_keys[their_at]])
        keys.append(np.unique(both, return_inverse=True)[1].reshape(2, -1))
        guessed |= guess
    if all(np.array_equal(*key) for key in keys):
        return Pairing(columns, guessed)
    return Pairing(_matching_order(np.stack(keys, axis=1), ours, theirs), guessed)


def _keys(ours: Axis, theirs: Axis) -> tuple[Array, Array, bool]:
    """What identifies a position on each axis, and whether that is a guess."""
    positions = np.arange(ours.size), np.arange(theirs.size)
    a, b = _labels(ours), _labels(theirs)
    if a is not None and b is not None:
        if (a.dtype.kind == "O") != (b.dtype.kind == "O"):
            return a.astype(str), b.astype(str), False
        return a, b, False
    if a is None and b is None:
        return *positions, False

    # One axis has labels and the other only positions.
    labels, labelled, bare = (a, ours, theirs) if a is not None else (b, theirs, ours)
    assert labels is not None
    if labels.dtype.kind != "O":
        if bare.coords is not None and bare.name == labelled.name:
            # The same dimension, so its 0, 1, 2, ... are labels too.
            return (labels, bare.coords, False) if a is not None else (bare.coords, labels, False)
        index = labels - labels.min()
        if labels.min() in (0, 1) and np.array_equal(np.sort(index), np.arange(bare.size)):
            shuffled = not np.array_equal(index, np.arange(bare.size))
            return (
                (index, positions[1], shuffled)
                if a is not None
                else (positions[0], index, shuffled)
            )
    return *positions, True


def _labels(axis: Axis) -> Array | None:
    """An axis's coordinates, unless they are the 0, 1, 2, ... that libraries fill in."""
    if axis.coords is None or np.array_equal(axis.coords, np.arange(axis.size)):
        return None
    return axis.coords


def _matching_order(keys: Indices, ours: Variable, theirs: Variable) -> Indices:
    """`keys` is shaped (model, axis, observation)."""
    cells = np.ravel_multi_index(tuple(keys.swapaxes(0, 1)), tuple(keys.max(axis=(0, 2)) + 1))
    for side, (variable, which) in enumerate(((ours, "first"), (theirs, "second"))):
        if len(alone := np.flatnonzero(~np.isin(cells[side], cells[1 - side]))):
            shapes = f" They are shaped {ours.shape} and {theirs.shape}." * (
                ours.shape != theirs.shape
            )
            raise InputError(
                f"They hold different observations: {Layout((variable,)).listing(alone, 4)} "
                f"only in the {which}.{shapes} Fit both to the same rows, with the same labels and "
                "axes. To pair by position, pass plain arrays."
            )
    if len(np.unique(cells[0])) < cells.shape[1]:
        raise InputError(
            "Their observations are in different orders, and the labels repeat, so they cannot be "
            "paired. Give each observation a label of its own, or store both in one order."
        )
    order = np.empty(cells.shape[1], dtype=np.intp)
    order[np.argsort(cells[0])] = np.argsort(cells[1])
    return order
