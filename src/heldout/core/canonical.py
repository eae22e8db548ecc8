"""The rows of a Poisson, binomial or normal regression, as `core.kernel.terms` reads them."""

from typing import NamedTuple

from heldout.core.types import Floats, Indices

POISSON, BINOMIAL, NORMAL = range(3)
"""Less its constant, a term is y eta - exp(eta), or y eta - trials log(1 + exp(eta)), or
-((y - eta) / sigma)^2 / 2 - log(sigma)."""


class CanonicalRows(NamedTuple):
    """Each row has eta = matrix @ beta + offset."""

    matrix: Floats
    offsets: Floats
    y: Floats
    trials: Floats
    constants: Floats
    form: int

    def take(self, rows: Indices) -> "CanonicalRows":
        matrix, offsets, y, trials, constants = (values[rows] for values in self[:5])
        return CanonicalRows(matrix, offsets, y, trials, constants, self.form)
