"""Observations divided into groups, folds or clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.labels.identity import one_spelling, refuse_rounded
from heldout.labels.layout import Layout, as_coords
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Groups:
    labels: Array
    """The groups' labels, sorted."""
    codes: Indices
    """Each observation's group, as a position in `labels`."""

    @classmethod
    def of(
        cls,
        given: Any,
        observations: Observations,
        option: str,
        *,
        kept: Indices | slice = slice(None),
        fewest: int = 2,
    ) -> "Groups":
        """Group the `kept` observations by a user's label for each, or by a column's name."""
        import pandas as pd

        layout, values = observations.layout, per_observation(given, observations, option)[kept]
        if len(missing := np.arange(layout.n_obs)[kept][pd.isna(values)]):
            raise InputError(
                f"{option} has no label for observation {layout.listing(missing)}. "
                "Give every observation one."
            )
        refuse_rounded(values, option)
        groups = cls.of_labels(values)
        if len(groups) < fewest:
            raise InputError(
                f"{option} puts every observation in a single group, so no other group is left "
                "to learn from. Give labels with two groups or more."
            )
        return groups

    @classmethod
    def of_labels(cls, values: Array) -> "Groups":
        """Group observations by their labels, however each label is spelt."""
        labels, codes = np.unique(as_coords(values), return_inverse=True)
        if labels.dtype.kind in "fO":
            labels, merged = np.unique(
                np.array(one_spelling(labels.tolist()), labels.dtype), return_inverse=True
            )
            codes = merged[codes]
        return cls(labels, codes)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def layout(self) -> Layout:
        return Layout.of_labels(self.labels, axis="group")

    def members(self) -> list[Indices]:
        """Return the positions of each group's observations."""
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.codes))[:-1])

    def sums(self, values: Floats | None) -> Floats:
        """Sum the values within each group. Without values, count its members."""
        return np.bincount(self.codes, values, len(self)).astype(np.float64)

    def mean_response(self, y: Array | None) -> Floats | None:
        """Return each group's mean response, by which to check that models share their data."""
        if y is None or y.ndim > 1 or y.dtype.kind not in "biuf":
            return None
        return self.sums(y) / self.sums(None)
