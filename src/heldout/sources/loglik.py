"""The one form that every input takes: pointwise log-likelihood draws, in blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.types import Array, Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Column, Observations
from heldout.results.description import Description
from heldout.results.finding import Finding
from heldout.sources.blocks.function import ComputedColumns
from heldout.support.errors import InputError
from heldout.support.progress import working

Columns = slice | Indices
"""Observations are given as a slice with its start and stop, or as indices in any order."""
Fetch = Callable[[Columns], Array]
Names = tuple[str, ...]
"""These are the variables that the user asked for. With none, the reader is to find one."""

# So many integrated terms take a fraction of a second, which lets even a small fit be shared out.
_INTEGRATED_VALUES = 2**19


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogLik:
    """A draws x observations matrix that need never be in memory whole."""

    fetch: Fetch
    """This returns columns as (n_draws, k), chain after chain, in any real dtype and order.

    It may return a view of the user's data, and is called from several threads at once.
    """
    layout: Layout
    n_draws: int
    """The draws of all chains are counted together."""
    n_chains: int = 1
    has_chains: bool = True
    """This is false where the order of the draws is unknown, so that r_eff cannot be estimated."""
    origin: str | None = None
    """Errors call the file or object by this name."""
    block_size: int | None = None
    """This many columns are cheapest to fetch at once, where storage decides that."""
    unit: str = "observation"
    y: Array | None = None
    """The observed data have a value or a row per column."""
    trials: Floats | None = None
    """For a binomial response, each column has this many trials."""
    n_masses: Floats | None = None
    """So many of each column's observations have a probability and not a density.

    A count has one, and so has a censored value or a hurdle's zero. If None, `measure` says.
    """
    weights: Floats | None = None
    """The posterior raises each column's likelihood to this power, where that is not 1."""
    column: Column | None = None
    """This gives a column of the table that the model was fitted to, if there is one."""
    measure: str | None = None
    n_params: int | None = None
    seed: int | None = None
    description: Description | None = None
    log_correction: Floats | None = None
    """This is log p - log q per draw, where the draws come from an approximation q."""
    dependent: bool = False
    """If true, each term is given the other observations, so the terms do not add up."""
    joint: Callable[[Indices], Floats] | None = None
    """For dependent terms, this gives the log-likelihood of some observations given the rest."""
    given: str | None = None
    """Each term is given the 'past', or all the 'others'. Independent terms have None."""
    blocks: Indices | None = None
    """Columns with the same number share group effects, and are cheapest to fetch together."""
    given_effects: Callable[[], "LogLik"] | None = None
    """Where group effects were integrated out, this gives the terms given draws of them."""
    at_mean: Callable[[], Floats] | None = None
    """This gives the terms at the posterior mean, if the source knows them and has no model."""
    only_total: bool = False
    """If true, the one column is the sum over all observations, which allows only DIC."""
    n_divergent: int = 0
    """The source marks this many draws as divergent. The counts add up when chains are joined."""
    findings: tuple[Finding, ...] = ()

    @classmethod
    def from_function(
        cls,
        fn: Callable[[Indices], ArrayLike],
        n_obs: int,
        *,
        labels: ArrayLike | None = None,
        block_size: int | None = None,
    ) -> "LogLik":
        """Compute blocks on demand, so that the matrix need never exist.

        Args:
            fn: indices -> (draw, len(indices)) or (chain, draw, len(indices)). It is called from
                several threads at once, and must use the same draws every time.
            n_obs: the number of observations.
            labels: a label per observation, by which models are paired.
            block_size: the most observations to ask `fn` for at once.
        """
        fetch = ComputedColumns(fn, n_obs, n_obs if block_size is None else block_size)
        if labels is not None and np.shape(labels) != (n_obs,):
            raise InputError(
                f"labels is shaped {np.shape(labels)}. Give one for each of {n_obs:,}."
            )
        return cls(
            fetch=fetch,
            layout=Layout.of_shape(int(n_obs)) if labels is None else Layout.of_labels(labels),
            n_draws=fetch.n_draws,
            n_chains=fetch.n_chains,
            has_chains=len(fetch.samples) == 2,
            origin=fetch.origin,
            block_size=block_size,
        )

    @property
    def n_obs(self) -> int:
        return self.layout.n_obs

    @property
    def observations(self) -> Observations:
        return Observations(self.layout, self.y, self.column)

    @property
    def labels(self) -> Array:
        return self.layout.labels

    @working("Reading the draws")
    def to_numpy(self) -> Floats:
        """Return the whole matrix, as a new array shaped (chain, draw, obs)."""
        values = np.array(self.fetch(slice(0, self.n_obs)), dtype=np.float64)
        return values.reshape(self.n_chains, -1, self.n_obs)

    def bare(self, fetch: Fetch | None = None) -> "LogLik":
        """Return a copy that is light to send to another process, with this fetch or with none."""
        fetch = fetch or _not_sent
        return replace(self, fetch=fetch, joint=None, y=None, column=None, given_effects=None)

    def __repr__(self) -> str:
        return f"LogLik(n_chains={self.n_chains}, n_draws={self.n_draws}, n_obs={self.n_obs})"


@runtime_checkable
class YieldsLogLik(Protocol):
    """Anything that knows its own pointwise log-likelihood, such as a Model."""

    def to_loglik(self) -> LogLik: ...


def dependent_block_size(n_draws: int) -> int:
    """Return a large size, since a group is integrated anew for each block that has its rows."""
    return max(2**23 // n_draws, 1)


def ordered_block_size(n_draws: int, blocks: Indices) -> int:
    """Return a size for columns in the order of their groups, which few blocks then cut through."""
    several_groups = 8 * int(np.bincount(blocks).max())
    return min(max(_INTEGRATED_VALUES // n_draws, several_groups), dependent_block_size(n_draws))


def joint_block_size(n_draws: int, sizes: Indices) -> int:
    """Return a size for columns that are each the joint term of a group with so many members."""
    return max(int(_INTEGRATED_VALUES / n_draws / sizes.mean()), 1)


def as_indices(columns: Columns) -> Indices:
    return np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns


def is_portable(fetch: Callable[[Indices], Array]) -> bool:
    """Tell whether `fetch` is worth sending to another process, and gets its values there.

    The fetch says so itself, so that the claim does not outlive a `replace(loglik, fetch=...)`.
    """
    return getattr(fetch, "portable", False)


def narrowed(fetch: Callable[[Indices], Array], columns: Columns) -> Fetch | None:
    """Return a copy of `fetch` that holds only what it needs to compute these columns.

    It is None unless the fetch computes its values from large arrays, and says how to cut them.
    """
    narrow = getattr(fetch, "narrowed", None)
    return None if narrow is None else narrow(columns)


def _not_sent(columns: Columns) -> Array:
    raise AssertionError("The values were left in the process that has their source.")
