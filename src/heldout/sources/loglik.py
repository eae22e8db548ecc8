"""The one form that every input takes: pointwise log-likelihood draws, in blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.results.finding import Finding
from heldout.results.layout import Layout

Columns = slice | Indices
"""Some observations: a slice with its start and stop given, or indices in any order."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogLik:
    """A draws x observations matrix that need never be in memory whole."""

    fetch: Callable[[Columns], Array]
    """Some columns as (n_draws, k), chain after chain: any real dtype and memory order.

    It may return a view of the user's data, and is called from several threads at once.
    """
    layout: Layout
    n_draws: int
    """Of all chains together."""
    n_chains: int = 1
    has_chains: bool = True
    """False where the order of the draws is unknown, so that r_eff cannot be estimated."""
    origin: str | None = None
    """The file or object, as an error should name it."""
    block_size: int | None = None
    """The number of columns that is cheapest to fetch at once, where storage decides that."""
    unit: str = "observation"
    y: Array | None = None
    """The observed data, a value or a row per column."""
    measure: str | None = None
    n_params: int | None = None
    seed: int | None = None
    log_correction: Floats | None = None
    """log p - log q per draw, where the draws come from an approximation q."""
    conditional: bool = False
    """Whether each term is conditional on the other observations, so that they do not add up."""
    joint: Callable[[Indices], Floats] | None = None
    """For conditional terms: per draw, the log-likelihood of some observations given the rest."""
    only_total: bool = False
    """Whether the one column is the sum over all observations, which allows only DIC."""
    findings: tuple[Finding, ...] = ()

    @property
    def n_obs(self) -> int:
        return self.layout.n_obs

    @property
    def labels(self) -> Array:
        return self.layout.labels

    def to_numpy(self) -> Floats:
        """The whole matrix, as a new array shaped (chain, draw, obs)."""
        values = np.array(self.fetch(slice(0, self.n_obs)), dtype=np.float64)
        return values.reshape(self.n_chains, -1, self.n_obs)

    def __repr__(self) -> str:
        return f"LogLik(n_chains={self.n_chains}, n_draws={self.n_draws}, n_obs={self.n_obs})"


@runtime_checkable
class YieldsLogLik(Protocol):
    """Anything that knows its own pointwise log-likelihood, such as a Model."""

    def to_loglik(self) -> LogLik: ...


def as_indices(columns: Columns) -> Indices:
    return np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns
