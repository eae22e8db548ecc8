"""A form of a regression's likelihood that is simple enough for `core.kernel.terms`."""

from typing import NamedTuple

from heldout.core.types import Floats, Indices


class CanonicalRows(NamedTuple):
    """Each row's term is y eta - trials b(eta) + constant, with eta = matrix @ beta + offset."""

    matrix: Floats
    offsets: Floats
    y: Floats
    trials: Floats
    constants: Floats
    binomial: bool
    """The cumulant b is log(1 + exp(eta)) if this is true, and otherwise Poisson's exp(eta)."""

    def take(self, rows: Indices) -> "CanonicalRows":
        matrix, offsets, y, trials, constants = (values[rows] for values in self[:5])
        return CanonicalRows(matrix, offsets, y, trials, constants, self.binomial)
