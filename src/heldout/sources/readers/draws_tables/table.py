"""A table with a row per draw, whether it is text, Parquet, a frame or an R object."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.layout import Layout
from heldout.results.finding import Finding
from heldout.sources.blocks import limits
from heldout.sources.blocks.joining import Stacked, check_same_length, picked, reordered
from heldout.sources.loglik import Columns, Fetch, LogLik, Names
from heldout.sources.readers.choice import as_option, is_deviance, resembles_usual
from heldout.sources.readers.draws_tables.columns import Selection, select
from heldout.sources.readers.draws_tables.flattened import refuse_hidden_chains
from heldout.sources.sampler_findings import (
    DIVERGENCE_FLAG,
    STEP_SIZE,
    approximation_finding,
    divergence_flag,
    refuse_warm_up,
    with_flags,
)
from heldout.support.errors import InputError

_ROLES = {
    "chain": re.compile(r"\.?chain(__)?", re.IGNORECASE),
    "draw": re.compile(r"\.?(iter|iteration|draw)(__)?", re.IGNORECASE),
    "stepsize": STEP_SIZE,
}
_ROW_NAMES = re.compile(r"|X|\.\.\.1|Unnamed: \d+|index|rows?|rowname|sample|__index_level_\d+__")
# V1 from R, column_0 from Polars, Column1 from Julia and Excel, 0 from pandas, log_lik_1 by hand.
_UNNAMED = re.compile(r"(?:X|(?i:v|col(?:umn)?|obs|log_?lik)[_ ]?)?([0-9]{1,12})")
_CHAIN_PREFIX = re.compile(r"(?:X|chain[.:]?)?([0-9]{1,4})\.([^0-9.].*)")
_INDEXED = re.compile(r".*(\[.+]|\.[0-9]+\.)")
_RESULTS = frozenset({"elpd_loo", "elpd_waic", "elpd_kfold", "pareto_k", "looic"})
_APPROXIMATE = frozenset({"lp_approx__", "log_g__", "log_q__"})


@dataclass(frozen=True)
class ColumnPlan:
    """The columns of a table that are needed, as its header shows before any row is read."""

    origin: str
    selection: Selection
    positions: Indices
    """The columns to read: the selection's, once for each chain if the chains lie side by side."""
    roles: dict[str, int]
    """The positions of the columns that number chains and draws, or hold sampler statistics."""
    findings: tuple[Finding, ...]
    unconfirmed: bool = False
    """If true, the columns have no names, and are only assumed to be observations."""

    def assemble(
        self, fetch: Fetch, n_rows: int, extras: Mapping[str, Array], n_chains: int | None = None
    ) -> LogLik:
        """Return the log-likelihood, from a fetch of `positions` and the columns of `roles`."""
        n_obs = self.selection.layout.n_obs
        limits.check_size(self.origin, n_rows, [n_obs])
        if "chain" in extras:
            rows, n_chains = _rows_by_chain(extras, self.origin)
            fetch = reordered(fetch, rows, n_rows)
            extras = {role: values[rows] for role, values in extras.items()}
        elif self.selection.only_total and len(set(extras.get("draw", range(n_rows)))) < n_rows:
            raise _repeated_draws(self.origin)
        if "stepsize" in extras:
            refuse_warm_up(extras["stepsize"][: n_rows // (n_chains or 1)], self.origin)
        if len(self.positions) > n_obs:
            chains = np.arange(len(self.positions)).reshape(-1, n_obs)
            fetch = Stacked([picked(fetch, columns) for columns in chains])
            n_chains, n_rows = len(chains) * (n_chains or 1), len(chains) * n_rows
        loglik = self.selection.to_loglik(fetch, n_rows, n_chains, self.origin)
        loglik = replace(loglik, findings=self.findings)
        if flags := [values for role, values in extras.items() if role.startswith("divergent")]:
            loglik = with_flags(loglik, flags)
        if self.unconfirmed and not loglik.has_chains:
            refuse_hidden_chains(loglik)
        return loglik


def plan_table(
    header: Sequence[str], peek: Callable[[int], Array], names: Names, origin: str
) -> ColumnPlan:
    """Decide what each column is. `peek` gives its first values, which may be row numbers."""
    if ".log_weight" in header:
        raise weighted_draws(origin)
    if found := _RESULTS.intersection(header):
        raise InputError(
            f"{origin} is a table of pointwise results ({min(found)}), not draws. Save the whole "
            "loo object with saveRDS, or pass the elpd column to Score.from_pointwise."
        )
    roles: dict[str, int] = {}
    candidates: list[str | None] = list(header)
    flag = divergence_flag(header)
    for position, name in enumerate(header):
        for role, pattern in _ROLES.items():
            if pattern.fullmatch(name):
                roles.setdefault(role, position)
                candidates[position] = None
        if name == flag:
            roles["divergent"], candidates[position] = position, None
        if (match := _CHAIN_PREFIX.fullmatch(name)) and DIVERGENCE_FLAG.fullmatch(match[2]):
            roles[f"divergent in chain {match[1]}"] = position
    # Only at the edges: within a table, a column without a name may be an observation.
    for edge in (range(len(header)), reversed(range(len(header)))):
        for position in edge:
            if candidates[position] is not None and not _ROW_NAMES.fullmatch(header[position]):
                break
            candidates[position] = None
    findings = (approximation_finding(),) if _APPROXIMATE.intersection(header) else ()
    if selection := _all_unnamed(candidates, _counts_rows(peek(0)), names):
        # Only var="*" confirms them. Any other var may be meant for another model of `compare`.
        if unconfirmed := names != ("*",):
            _refuse_numbering(selection.positions, peek, origin)
        return ColumnPlan(origin, selection, selection.positions, roles, findings, unconfirmed)
    chains = _side_by_side(candidates)
    # R's reshape names its rows 1.pre, 2.pre and so on, as if the numbers were chains.
    if len(chains) > 1 and not _names_variables(header[-1], *filter(None, chains[0])):
        selection = select(candidates, names, origin, "any")
        return ColumnPlan(origin, selection, selection.positions, roles, findings, unconfirmed=True)
    selections = [select(chain, names, origin, "any") for chain in chains]
    if any(
        not np.array_equal(s.layout.labels, selections[0].layout.labels) for s in selections[1:]
    ):
        raise InputError(f"The chains in {origin} have different columns. Check the header.")
    positions = np.concatenate([selection.positions for selection in selections])
    return ColumnPlan(origin, selections[0], positions, roles, findings)


def read_columns(
    header: Sequence[str],
    load: Callable[[list[int]], Sequence[Array]],
    names: Names,
    origin: str,
    *,
    take: Callable[[Indices], Array] | None = None,
    n_chains: int | None = None,
) -> LogLik:
    """Read a table whose columns can be had in any order.

    `load` gives columns of any type, and `take` a matrix of numbers, where that is quicker.
    """
    if not header:
        raise InputError(f"{origin} is empty: it has no columns.")
    plan = plan_table(header, lambda at: load([at])[0][:100], names, origin)

    def fetch(columns: Columns) -> Array:
        positions = plan.positions[columns]
        if take is not None:
            return take(positions)
        loaded = zip(positions, load(positions.tolist()), strict=True)
        return np.array([as_floats(values, header[at], origin) for at, values in loaded]).T

    if plan.selection.only_total:
        # A column with a list in each row is no total, and fetching it says so.
        fetch(slice(0, 1))
    extras = {role: load([at])[0] for role, at in plan.roles.items()}
    return plan.assemble(fetch, len(load([0])[0]), extras, n_chains)


def as_floats(values: Array, name: str, origin: str) -> Array:
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise not_numbers(name, origin)
    return values.astype(np.float64, copy=False)


def not_numbers(name: str, origin: str) -> InputError:
    return InputError(
        f"Column {name!r} of {origin} does not hold plain numbers. Convert it to floats, with a "
        "column per observation."
    )


def could_be_row_names(header: Sequence[str], names: Names) -> bool:
    """Tell whether the columns could be named after the data's rows, as rstanarm's are.

    They are not if any has a sampler's kind of name, or is one of the `names` asked for.
    """
    has_roles = any(pattern.fullmatch(name) for name in header for pattern in _ROLES.values())
    return not (
        has_roles
        or _names_variables(*header)
        or all(map(_UNNAMED.fullmatch, header))
        or _RESULTS.intersection(header)
        or any("*" in name or column.startswith(name) for name in names for column in header)
    )


def _names_variables(*header: str) -> bool:
    """Tell whether any of these is the name that a sampler would give a column."""
    return any(
        _INDEXED.fullmatch(name)
        or name.startswith(("chain.", "chain:", ".log_weight"))
        or name.endswith("__")
        or resembles_usual(name)
        or is_deviance(name)
        for name in header
    )


def weighted_draws(origin: str) -> InputError:
    return InputError(
        f"The draws in {origin} carry importance weights (.log_weight), which would be ignored. "
        "Resample them first, with posterior::resample_draws."
    )


def _are_counts(values: Array) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    return bool(((values >= 0) & (values < np.inf) & (values == np.floor(values))).all())


def _counts_rows(values: Array) -> bool:
    """Tell whether a column holds row names: words, or distinct whole numbers."""
    if values.dtype.kind not in "iuf":
        # Negative numbers stored as text are an observation, which is then refused by name.
        return not any(re.match(r"-[\d.]", str(value)) for value in values)
    return _are_counts(values) and 2 < len(values) == len(np.unique(values))


def _refuse_numbering(positions: Indices, peek: Callable[[int], Array], origin: str) -> None:
    """Refuse unnamed chain and iteration numbers, which would be scored as observations."""
    edges = {at: peek(at) for at in (*positions[:3].tolist(), *positions[-3:].tolist())}
    counts = [at for at, values in edges.items() if _are_counts(values)]
    if numbering := [at for at in counts if edges[at].any() and len(counts) < len(edges)]:
        raise InputError(
            f"Column {numbering[0] + 1} of {origin} holds whole numbers such as "
            f"{edges[numbering[0]].max():.0f}, as chain or iteration numbers do. Remove it, or "
            "call it 'chain' or 'draw' in a header. If it is an observation, pass "
            f"{as_option('*')}."
        )


def _all_unnamed(header: list[str | None], counts_rows: bool, names: Names) -> Selection | None:
    """Take all columns for observations, if none has a name of its own."""
    numbers = {}
    for position, name in enumerate(header):
        if name is not None and not (position == 0 and counts_rows):
            if not (match := _UNNAMED.fullmatch(name)):
                return None
            numbers[position] = int(match[1])
    labels = list(numbers.values())
    if not labels or set(names) & set(header) or any("*" in n and n != "*" for n in names):
        return None
    if labels == list(range(labels[0], labels[0] + len(labels))) and labels[0] <= 1 + counts_rows:
        layout = Layout.of_shape(len(labels), first_index=min(labels[0], 1))
    else:
        layout = Layout.of_labels(labels)
    return Selection(np.array(list(numbers)), layout)


def _side_by_side(header: list[str | None]) -> list[list[str | None]]:
    """Split the header by chain. R writes a 3-D array as X1.log_lik.1., X2.log_lik.1., ..."""
    chains: dict[int, list[str | None]] = {}
    for position, name in enumerate(header):
        if name is not None:
            if not (match := _CHAIN_PREFIX.fullmatch(name)) or len(chains) > 256:
                return [header]
            if int(match[1]) not in chains:
                chains[int(match[1])] = [None] * len(header)
            chains[int(match[1])][position] = match[2]
    return list(chains.values()) or [header]


def _rows_by_chain(extras: Mapping[str, Array], origin: str) -> tuple[Indices, int]:
    """Return the order of the rows by chain and draw, and the number of chains."""
    chain = extras["chain"] if extras["chain"].dtype.kind in "iuf" else extras["chain"].astype(str)
    labels, owner, lengths = np.unique(chain, return_inverse=True, return_counts=True)
    shown = [f"{label:g}" if isinstance(label, float) else label for label in labels.tolist()]
    check_same_length(lengths.tolist(), [f"chain {label} of {origin}" for label in shown])
    if len(labels) > lengths[0]:
        raise InputError(f"{origin} has more chains than draws in each. Check its chain column.")
    draw = extras.get("draw")
    if draw is None or draw.dtype.kind not in "iuf":
        return np.argsort(owner, kind="stable"), len(labels)
    rows = np.lexsort((draw, owner))
    by_chain = draw[rows].reshape(len(labels), -1)
    if (by_chain[:, 1:] == by_chain[:, :-1]).any():
        raise _repeated_draws(origin)
    return rows, len(labels)


def _repeated_draws(origin: str) -> InputError:
    return InputError(
        f"{origin} has several rows for the same draw. If it is in long format, pivot it to a row "
        "per draw and a column per observation; if it joins two runs, number their chains apart."
    )
