"""The log-likelihood of whole groups, as the unit that is left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.effects.sets import Sets
from heldout.labels.groups import Groups
from heldout.models.model import MarginalJoints
from heldout.scoring.validity import check_finite, refusal
from heldout.sources.blocks.dask_arrays import DaskColumns
from heldout.sources.loglik import (
    Columns,
    Fetch,
    LogLik,
    as_indices,
    dependent_block_size,
    is_portable,
    joint_block_size,
    narrowed,
)

# A block of groups holds about this many of their members' values.
_SUMMED_VALUES = 2**21


def grouped(loglik: LogLik, groups: Groups, counts: Floats | None, *, zero_ok: bool) -> LogLik:
    """Make one column for each group, which holds the log-likelihood of its members jointly."""
    members, joint = Sets.of_codes(groups.codes), None
    fetch: Fetch
    if not loglik.dependent:
        block_size = max(int(_SUMMED_VALUES / loglik.n_draws / members.sizes.mean()), 1)
        if isinstance(loglik.fetch, DaskColumns):
            terms = _Terms(loglik.bare(), counts, zero_ok)
            fetch = _summed_on_dask(loglik.fetch, terms, groups.codes)
        else:
            fetch = sums_of(loglik, members, counts, zero_ok=zero_ok)
    else:
        fetch = joints = joints_of(loglik, members, counts)
        joint, block_size = joints.together, joint_block_size(loglik.n_draws, members.sizes)
        if isinstance(loglik.joint, MarginalJoints):
            block_size = dependent_block_size(loglik.n_draws)
    return replace(
        loglik,
        fetch=fetch,
        joint=joint,
        layout=groups.layout,
        unit="group",
        y=groups.mean_response(loglik.y),
        trials=None if loglik.trials is None else groups.sums(loglik.trials),
        n_masses=None if loglik.n_masses is None else groups.sums(loglik.n_masses),
        weights=None,
        column=None,
        given_effects=None,
        block_size=block_size,
        blocks=None,
        findings=tuple(replace(finding, observations=()) for finding in loglik.findings),
    )


def sums_of(loglik: LogLik, sets: Sets, counts: Floats | None, *, zero_ok: bool) -> Fetch:
    """Return a fetch of each set's sum of independent terms. The sets may overlap."""
    return _Sums(loglik.fetch, sets, _Terms(loglik.bare(), counts, zero_ok))


def joints_of(loglik: LogLik, sets: Sets, counts: Floats | None) -> "_Joints":
    """Return a fetch of each set's log-likelihood given the rest, for dependent terms."""
    if loglik.joint is None or counts is not None:
        raise refusal(
            loglik,
            "Each term of this log-likelihood is conditional on the other observations, so their "
            "sum is not a group's likelihood, and the source has no joint term for these groups. "
            "Compute one log-likelihood per group in the model.",
        )
    return _Joints(loglik.joint, sets)


@dataclass(frozen=True, eq=False)
class _OfMembers:
    """A fetch with a column for each group, which is computed from its members by `source`."""

    source: Callable[[Indices], Array]
    members: Sets

    @property
    def portable(self) -> bool:
        return is_portable(self.source)

    def narrowed(self, columns: Columns) -> "_OfMembers | None":
        source = narrowed(self.source, self.members.take(as_indices(columns)).rows)
        return None if source is None else replace(self, source=source)


class _Joints(_OfMembers):
    """Fetches each group's joint term. `source` gives that of any observations, given the rest."""

    def __call__(self, columns: Columns) -> Floats:
        wanted = self.members.take(as_indices(columns))
        if isinstance(self.source, MarginalJoints):
            return self.source.of_each(wanted.split())
        joint = narrowed(self.source, wanted.rows) or self.source
        return np.stack([joint(rows) for rows in wanted.split()]).T

    def together(self, groups: Indices) -> Floats:
        """Return the joint term of all the members of these groups."""
        return self.source(np.sort(self.members.take(groups).rows))


@dataclass(frozen=True, eq=False)
class _Terms:
    """Checks the terms of independent observations, and sums them with their frequency weights."""

    loglik: LogLik
    counts: Floats | None
    zero_ok: bool

    def sums(self, read: Callable[[Indices], Array], sets: Sets) -> Floats:
        """Return each set's sum, as (draw, set). Each row is read once, a piece at a time."""
        from scipy.sparse import csc_array

        rows, places = np.unique(sets.rows, return_inverse=True)
        counts = np.ones(len(places)) if self.counts is None else self.counts[sets.rows]
        summing = csc_array((counts, (sets.owners, places)))
        summing.eliminate_zeros()  # A row that was never seen adds nothing, even where it is -inf.
        n_draws = self.loglik.n_draws
        sums, width = np.zeros((len(sets), n_draws)), max(_SUMMED_VALUES // n_draws, 1)
        for start in range(0, len(rows), width):
            piece = slice(start, start + width)
            terms = np.asarray(read(rows[piece]), dtype=np.float64)
            check_finite(self.loglik, terms, rows[piece], zero_ok=self.zero_ok)
            sums += summing[:, piece] @ terms.T
        return sums.T


@dataclass(frozen=True, eq=False)
class _Sums(_OfMembers):
    """Fetches each group's sum of the independent terms in `source`."""

    terms: _Terms

    def __call__(self, columns: Columns) -> Floats:
        return self.terms.sums(self.source, self.members.take(as_indices(columns)))


def _summed_on_dask(source: DaskColumns, terms: _Terms, codes: Indices) -> DaskColumns:
    """Sum each group within each chunk, and then bring those parts together and add them up."""
    chunks = _slices(source.matrix.chunks[1])
    present = [np.unique(codes[chunk]) for chunk in chunks]
    parts = source.mapped(partial(_parts, terms, codes), chunks, list(map(len, present)))

    of_group = Sets.of_codes(np.concatenate(present))
    runs = list(of_group.runs(source.matrix.chunksize[1]))
    blocks = _slices(tuple(int(of_group.sizes[run].sum()) for run in runs))
    in_order = DaskColumns(parts.matrix[:, of_group.rows])
    return in_order.mapped(partial(_totals, of_group.owners), blocks, list(map(len, runs)))


def _parts(terms: _Terms, codes: Indices, chunk: slice, values: Array) -> Floats:
    """Return the sum of each group's terms within one chunk of columns."""
    present = Sets.of_codes(np.unique(codes[chunk], return_inverse=True)[1])
    sets = Sets(chunk.start + present.rows, present.sizes)
    return terms.sums(lambda rows: values[:, rows - chunk.start], sets)


def _totals(owners: Indices, block: slice, parts: Array) -> Floats:
    """Add up the chunks' partial sums of each group in a block."""
    return Sets.of_codes(owners[block] - owners[block.start]).sums(parts)


def _slices(widths: tuple[int, ...]) -> list[slice]:
    stops = np.cumsum(widths).tolist()
    return [slice(stop - width, stop) for stop, width in zip(stops, widths, strict=True)]
