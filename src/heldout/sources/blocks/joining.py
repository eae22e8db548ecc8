"""One LogLik out of several: variables side by side, or chains one after another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.layout import Layout
from heldout.sources.blocks.dask_arrays import DaskColumns
from heldout.sources.loglik import Columns, Fetch, LogLik, is_portable, narrowed
from heldout.sources.sampler_findings import with_divergences
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing


@dataclass(frozen=True)
class Stacked:
    """The draws of several fetches, one after another."""

    parts: Sequence[Fetch]

    @property
    def portable(self) -> bool:
        return all(map(is_portable, self.parts))

    def __call__(self, columns: Columns) -> Array:
        return np.vstack([part(columns) for part in self.parts])


@dataclass(frozen=True)
class _SideBySide:
    """The columns of several fetches, which begin at `starts`."""

    parts: Sequence[Fetch]
    starts: Indices
    n_draws: int

    @property
    def portable(self) -> bool:
        return all(map(is_portable, self.parts))

    def __call__(self, columns: Columns) -> Array:
        bounds = zip(self.parts, self.starts[:-1].tolist(), self.starts[1:].tolist(), strict=True)
        if isinstance(columns, slice):
            blocks = [
                part(slice(max(columns.start, start) - start, min(columns.stop, stop) - start))
                for part, start, stop in bounds
                if start < columns.stop and columns.start < stop
            ]
            return blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        values = np.empty((self.n_draws, len(columns)))
        for part, start, stop in bounds:
            if (own := (columns >= start) & (columns < stop)).any():
                values[:, own] = part(columns[own] - start)
        return values


@dataclass(frozen=True)
class Derived:
    """Some of the draws or columns of another fetch, or a multiple of its values."""

    fetch: Fetch
    rows: Indices | None = None
    columns: Indices | None = None
    factor: float = 1

    @property
    def portable(self) -> bool:
        return is_portable(self.fetch)

    def narrowed(self, columns: Columns) -> Fetch | None:
        fetch = narrowed(self.fetch, columns if self.columns is None else self.columns[columns])
        return None if fetch is None else replace(self, fetch=fetch)

    def __call__(self, columns: Columns) -> Array:
        values = self.fetch(columns if self.columns is None else self.columns[columns])
        values = values if self.rows is None else values[self.rows]
        return values if self.factor == 1 else self.factor * values


def picked(fetch: Fetch, columns: Indices) -> Fetch:
    """Return a fetch for some of the columns, in this order."""
    if isinstance(fetch, DaskColumns):
        return DaskColumns(fetch.matrix[:, columns])
    is_in_place = np.array_equal(columns, np.arange(len(columns)))
    return fetch if is_in_place else Derived(fetch, columns=columns)


def reordered(fetch: Fetch, rows: Indices, n_rows: int) -> Fetch:
    """Return a fetch for some of the `n_rows` draws, in this order."""
    if np.array_equal(rows, np.arange(n_rows)):
        return fetch
    if isinstance(fetch, DaskColumns):
        return DaskColumns(fetch.matrix[rows].rechunk({0: -1}))
    return Derived(fetch, rows=rows)


def named(loglik: LogLik, name: str) -> LogLik:
    if len(loglik.layout.variables) > 1:
        return loglik
    return replace(loglik, layout=Layout((replace(loglik.layout.variables[0], name=name),)))


def join_variables(parts: Sequence[LogLik], origin: str) -> LogLik:
    """Join variables of the same draws, as separate observations."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        if (part.n_chains, part.n_draws) != (first.n_chains, first.n_draws):
            sizes = [
                f"{p.layout.variables[0].name} has {counted(p.n_draws, 'draw')} in "
                f"{counted(p.n_chains, 'chain')}"
                for p in (first, part)
            ]
            raise InputError(f"In {origin}, {listing(sizes)}. Join only variables of one run.")
        if part.dependent:
            raise InputError(f"In {origin}, conditional terms cannot be joined. Score each alone.")
    fetches = tuple(part.fetch for part in parts)
    matrices = [fetch.matrix for fetch in fetches if isinstance(fetch, DaskColumns)]
    starts = np.cumsum([0, *(part.n_obs for part in parts)])
    observed = [part.y for part in parts if part.y is not None]
    one_kind = len(observed) == len(parts) and len({y.shape[1:] for y in observed}) == 1
    joined: Fetch = _SideBySide(fetches, starts, first.n_draws)
    if len(matrices) == len(parts):
        joined = DaskColumns(np.concatenate(matrices, axis=1))
    return LogLik(
        fetch=joined,
        layout=Layout(tuple(variable for part in parts for variable in part.layout.variables)),
        n_draws=first.n_draws,
        n_chains=first.n_chains,
        has_chains=all(part.has_chains for part in parts),
        origin=origin,
        block_size=min((part.block_size for part in parts if part.block_size), default=None),
        y=np.concatenate(observed) if one_kind else None,
        log_correction=first.log_correction,
        n_divergent=first.n_divergent,
        findings=tuple(dict.fromkeys(finding for part in parts for finding in part.findings)),
    )


def join_chains(parts: Sequence[LogLik], origin: str | None = None) -> LogLik:
    """Join sources that each hold one or more chains of the same model."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts[1:]:
        check_same_observations(first.layout, part.layout, str(first.origin), str(part.origin))
        if first.y is not None and part.y is not None and not _same(first.y, part.y):
            raise InputError(
                f"{first.origin} and {part.origin} hold different observed data, so they are not "
                "chains of one model. Score them separately."
            )
    owners = [str(part.origin) for part in parts for _ in range(part.n_chains)]
    lengths = [part.n_draws // part.n_chains for part in parts for _ in range(part.n_chains)]
    check_same_length(lengths, owners)
    block_size = min((part.block_size for part in parts if part.block_size), default=0)
    joined = replace(
        first,
        fetch=Stacked([part.fetch for part in parts]),
        n_draws=sum(lengths),
        n_chains=len(lengths),
        has_chains=True,
        origin=origin or listing([part.origin for part in parts], most=4),
        block_size=-(-block_size // len(parts)) or None,
        findings=tuple(dict.fromkeys(finding for part in parts for finding in part.findings)),
    )
    check_distinct_chains(joined, owners)
    return with_divergences(joined, sum(part.n_divergent for part in parts))


def check_same_observations(a: Layout, b: Layout, origin_a: str, origin_b: str) -> None:
    if a.n_obs != b.n_obs:
        difference = f"{a.n_obs:,} and {b.n_obs:,} observations"
    elif not _same(a.labels, b.labels):
        difference = "their observations are labelled or ordered differently"
    else:
        return
    raise InputError(
        f"{origin_a} and {origin_b} are files of different models ({difference}). "
        "Give only the chains of one model, or use compare."
    )


def check_same_length(lengths: Sequence[int], owners: Sequence[str]) -> None:
    short, long = int(np.argmin(lengths)), int(np.argmax(lengths))
    if lengths[short] != lengths[long]:
        raise InputError(
            f"The chains differ in length: {owners[short]} has {counted(lengths[short], 'draw')} "
            f"and {owners[long]} has {lengths[long]:,}. If one is incomplete, leave it out."
        )


def check_distinct_chains(loglik: LogLik, owners: Sequence[object] = ()) -> None:
    """Refuse two chains with the same draws, which would understate the Monte Carlo error.

    Ever wider blocks of columns are compared, until no two chains are alike.
    """
    owners = owners or [f"chain {at + 1} of {loglik.origin}" for at in range(loglik.n_chains)]
    alike = [list(range(loglik.n_chains))] if loglik.n_chains > 1 else []
    start, width = 0, 4
    while alike and start < loglik.n_obs:
        block = loglik.fetch(slice(start, min(start + width, loglik.n_obs)))
        chains = [chain.tobytes() for chain in np.split(block, loglik.n_chains)]
        groups = defaultdict(list)
        for number, group in enumerate(alike):
            for chain in group:
                groups[number, chains[chain]].append(chain)
        alike = [group for group in groups.values() if len(group) > 1]
        start, width = start + width, min(4 * width, 1024)
    # Chains of nothing but NaN are alike too, and scoring has a better message for those.
    if alike and np.isfinite(np.frombuffer(chains[alike[0][0]], block.dtype)).any():
        a, b = alike[0][:2]
        raise InputError(
            f"{owners[a]} and {owners[b]} hold the same draws. Leave out the duplicate, or run "
            "each chain with its own seed or id."
        )


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
