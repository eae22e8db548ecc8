"""The arrays that `heldout.integrate` was given, and the functions that are computed from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.groups import TermsOf
from heldout.families.family import Terms
from heldout.labels.layout import Layout
from heldout.sources.loglik import Columns, as_indices
from heldout.support.errors import InputError


@dataclass(eq=False)
class Arrays:
    """The response, the linear predictor and the family's parameters.

    `eta` and each of `params` are shaped (draws or 1, rows or 1). `eta` may be a Dask array.
    """

    y: Floats
    eta: Array
    params: dict[str, Array]
    layout: Layout
    held: Indices | None = None
    """`eta` and `params` have only these rows, in ascending order. None stands for all."""

    def only(self, rows: Indices) -> "Arrays":
        """Keep some rows, which must ascend. Arrays that have been cut already stay as they are."""
        if self.held is not None:
            return self
        params = {name: _columns(values, rows) for name, values in self.params.items()}
        return replace(self, eta=_columns(self.eta, rows), params=params, held=rows)

    def at(self, draws: Indices) -> "Arrays":
        """Keep only these draws."""
        params = {name: _draws(values, draws) for name, values in self.params.items()}
        return replace(self, eta=self.eta[draws], params=params)

    def terms(self, draws: slice, rows: Indices) -> Terms:
        """Return the terms of some draws and rows, without the group effects."""
        # A Dask array is gathered by the process that needs it, and only once it has been cut.
        self.eta = np.asarray(self.eta)
        places = rows if self.held is None else np.searchsorted(self.held, rows)

        def part(values: Array) -> Floats:
            return _columns(_draws(values, draws), places).astype(np.float64)

        eta = part(self.eta)
        eta = np.broadcast_to(eta, (len(eta), len(rows)))
        if not np.isfinite(eta).all():
            bad = self.layout.listing(rows[~np.isfinite(eta).all(axis=0)])
            raise InputError(
                f"eta is missing or infinite at observation {bad}. Drop or correct it."
            )
        return Terms(self.y[rows], eta, {name: part(v) for name, v in self.params.items()})


@dataclass(frozen=True, eq=False)
class OfGroups:
    """A function of some units, which reads the arrays only at the rows of their groups."""

    compute: Callable[[TermsOf, Indices], Floats]
    arrays: Arrays
    groups: Blocks
    group_of: Indices
    """Each unit's group."""

    def narrowed(self, units: Columns) -> "OfGroups":
        """Return the function with only the arrays that these units need, to send to a worker."""
        rows = self.groups.members.take(np.unique(self.group_of[units])).rows
        return replace(self, arrays=self.arrays.only(np.sort(rows)))

    def __call__(self, units: Columns) -> Floats:
        return self.compute(self.narrowed(units).arrays.terms, as_indices(units))


def _draws(values: Array, draws: slice | Indices) -> Array:
    return values[draws] if len(values) > 1 else values


def _columns(values: Array, places: Indices) -> Array:
    return values[:, places] if values.shape[1] > 1 else values
