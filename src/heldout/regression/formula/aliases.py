"""The columns of an interaction that its rows cannot estimate, as when a cell is empty."""

from dataclasses import dataclass

import numpy as np

from heldout.core.types import Flags, Floats
from heldout.regression.centring import independent_columns

# Only an exact dependence is dropped. A near one, as among high powers, is refused later.
_EXACT = 1e-11
# The fitted rows obey the dependence to rounding, and a row of an empty cell misses it by about 1.
_OBEYED = 1e-7


@dataclass(frozen=True, eq=False)
class Aliases:
    """In the fitted rows, the dropped columns are the kept ones times `weights`."""

    kept: Flags
    weights: Floats
    sizes: Floats
    """The largest size of each dropped column in the fitted rows."""

    @classmethod
    def find(cls, matrix: Floats, droppable: Flags, *, only_empty: bool) -> "Aliases | None":
        """Find the `droppable` columns that earlier ones give, or else only those that are 0."""
        dropped = droppable & ~matrix.any(axis=0)
        if droppable.any() and not only_empty:
            independent = independent_columns(matrix, _EXACT)
            # With a column for every row, the rest depend on them only for want of more rows.
            if independent.sum() < len(matrix):
                dropped = droppable & ~independent
        if not dropped.any():
            return None
        kept, lost = matrix[:, ~dropped], matrix[:, dropped]
        units = np.maximum(np.abs(kept).max(axis=0), np.finfo(float).tiny)
        weights = np.linalg.lstsq(kept / units, lost)[0] / units[:, None]
        return cls(~dropped, weights, np.abs(lost).max(axis=0))

    def estimable(self, matrix: Floats) -> Flags:
        """Mark the rows whose prediction is the same whichever of the columns had been dropped."""
        misses = matrix[:, ~self.kept] - matrix[:, self.kept] @ self.weights
        return np.asarray((np.abs(misses) <= _OBEYED * self.sizes).all(axis=1))
