"""Draws in R's .rds and .RData files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.layout import Layout
from heldout.sources.blocks.joining import join_chains, join_variables, named
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import refusing_damage
from heldout.sources.readers import choice
from heldout.sources.readers.arrays.in_memory import by_axes
from heldout.sources.readers.draws_tables.table import (
    as_floats,
    could_be_row_names,
    read_columns,
    weighted_draws,
)
from heldout.sources.readers.r.objects import KIND, RValue, parse
from heldout.sources.readers.unmarked import confirmed, holds_observations
from heldout.sources.sampler_findings import divergence_flag, with_flags
from heldout.support.errors import InputError

# Where NIMBLE, jagsUI, runjags and R2jags keep the draws, beside summaries of the same names.
_HOLDERS = ("samples", "mcmc", "BUGSoutput", "sims.array")
_FITS = ("brmsfit", "stanfit", "stanreg")


def read(path: Path, names: Names) -> LogLik:
    root = parse(path)
    with refusing_damage(path, KIND):
        return _read_value(root, names, str(path))


def is_result(value: RValue) -> bool:
    return value.is_a("loo", "waic", "kfold")


def holds_draws(value: RValue, depth: int = 3) -> bool:
    """Tell whether an object could hold draws, unlike the data and settings around it."""
    if value.is_a("draws", "rvar", "mcmc", "mcmc.list", "mcarray"):
        return True
    if value.is_a("data.frame"):
        return any(choice.resembles_usual(name) for name, _ in value.items)
    if len(value.counts("dim")) > 1:
        return value.numbers is not None
    members = [] if depth == 0 or is_result(value) or value.is_a(*_FITS) else value.items
    return any(holds_draws(member, depth - 1) for _, member in members)


def _read_value(value: RValue, names: Names, origin: str, label: str = "") -> LogLik:
    """Read any object. `label` is the name that it has in its list or workspace."""
    if is_result(value):
        raise InputError(
            f"{origin} is a saved loo or waic result, not draws. It can be opened with load or "
            "given to compare, but not scored again."
        )
    if value.is_a(*_FITS):
        raise InputError(
            f"{origin} is a whole fit, whose log-likelihood only R can extract. Save that: "
            "saveRDS(log_lik(fit), file), or saveRDS(loo::extract_log_lik(fit), file)."
        )
    if value.is_a("rvar", "mcarray"):
        return _read_variable(value, origin, label)
    if value.is_a("data.frame"):
        return _read_vectors(value.items, names, origin)
    if (array := value.array) is not None:
        return _read_array(value, array, names, origin, label)
    members = value.items
    if not value.is_workspace and members and all(_names_a_chain(name) for name, _ in members):
        return join_chains(
            [
                replace(_read_chain(member, names, f"chain {number} of {origin}"), has_chains=True)
                for number, (_, member) in enumerate(members, 1)
            ],
            origin,
        )
    return _read_members(value, names, origin)


def _names_a_chain(name: str) -> bool:
    return re.fullmatch(r"(chain[:_ ]?)?\d*", name) is not None


def _read_chain(value: RValue, names: Names, origin: str) -> LogLik:
    if value.items and all(len(member.counts("dim")) < 2 for _, member in value.items):
        return _read_vectors(value.items, names, origin)
    return _read_value(value, names, origin)


def _read_members(value: RValue, names: Names, origin: str) -> LogLik:
    """Read a workspace or a named list. 'fit$log_lik' names a variable within an object."""
    members = dict(value.items)
    if ".log_weight" in members:
        raise weighted_draws(origin)
    if not names or not all(name.partition("$")[0] in members for name in names):
        candidates = [name for name, member in value.items if holds_draws(member)]
        holders = [] if value.is_workspace else [name for name in _HOLDERS if name in candidates]
        if value.is_workspace and not names:
            candidates += [name for name, member in value.items if is_result(member)]
        if holders or (
            len(candidates) == 1 and not _is_one_variable(members[candidates[0]], value)
        ):
            only = (holders or candidates)[0]
            loglik = _read_value(members[only], names, origin, only)
            if loglik.layout.variables[0].name or names:
                return loglik
            return confirmed(loglik, only, origin, from_sampler=True)
        names = _choose_member(members, candidates, names, origin, value.is_workspace)
    choice.check_named(tuple(name.partition("$")[0] for name in names), members, origin)
    parts = []
    for name in names:
        label, _, inner = name.partition("$")
        member = members[label]
        if not value.is_workspace:
            _refuse_unclear_axes(member, value, f"{label} in {origin}")
        part = _read_value(member, (inner,) if inner else (), origin, label)
        parts.append(part if part.layout.variables[0].name else named(part, label))
    loglik = join_variables(parts, origin)
    flag = divergence_flag(members)
    flags = None if flag is None else members[flag].attributes.get("draws", members[flag]).numbers
    return loglik if flags is None else with_flags(loglik, flags)


def _is_one_variable(member: RValue, parent: RValue) -> bool:
    """Tell whether a member is a single variable, and not a table of several named ones."""
    if member.is_a("rvar", "mcarray"):
        return True
    return not parent.is_workspace and member.numbers is not None and not member.last_names


def _choose_member(
    members: dict[str, RValue], candidates: list[str], names: Names, origin: str, workspace: bool
) -> Names:
    if names:
        raise InputError(
            f"{origin} has no object {choice.quoted(names, 'or')}. It has "
            f"{choice.quoted(candidates or list(members))}. For a variable within one, write "
            "'object$variable'."
        )
    usual = [name for name in candidates if choice.is_usual(name)]
    likely = [name for name in candidates if choice.resembles_usual(name)]
    if len(usual) == 1 and (len(likely) == 1 or not workspace):
        return (usual[0],)
    if len(candidates) > 1 and (workspace or likely):
        raise choice.several(candidates, origin)
    if deviances := [name for name in candidates if choice.is_deviance(name)]:
        return (deviances[0],)
    raise choice.none_found(origin, list(members), "any")


def _is_from_extract(value: RValue) -> bool:
    """Tell whether this is from rstan's extract, which gives (draw, i, j) without chains."""
    return [name for name, _ in value.dimnames[:2]] == ["iterations", ""] and not value.last_names


def _refuse_unclear_axes(member: RValue, parent: RValue, place: str) -> None:
    """Refuse a 3-D array whose second axis may not be the chains.

    In BUGS's sims.list it is (draw, i, j), and vectors of draws of the same length lie beside it.
    """
    shape = member.counts("dim")
    if len(shape) < 3 or member.is_a("mcarray") or member.last_names or _is_from_extract(member):
        return
    for _, other in parent.items:
        if other.array is not None and other.array.shape[0] == shape[0] and other.array.ndim == 1:
            raise InputError(
                f"{place} is shaped {tuple(shape)}, and its second axis could be chains or "
                "observations. Save it alone as iterations x chains x observations, or as a matrix."
            )


def _read_variable(value: RValue, origin: str, label: str) -> LogLik:
    """Read an rvar of posterior or an mcarray of rjags, which record their own chains."""
    if value.is_a("rvar"):
        draws = value.attributes["draws"].array
        assert draws is not None
        n_chains = (value.counts("nchains") or [1])[0]
        loglik = _read_grid(draws, (0,), origin)
        _check_chains(n_chains, loglik.n_draws, origin)
        loglik = replace(loglik, n_chains=n_chains, has_chains=True)
    elif value.text("type") not in ([], ["trace"]):
        raise InputError(f"{origin} holds summaries, not draws. Monitor with type = 'trace'.")
    else:
        rank = len(value.counts("dim"))
        loglik = _read_grid(value.array, (rank - 1, rank - 2), origin)
    name = label or "".join(value.text("varname"))
    return choice.on_log_scale(replace(loglik, only_total=loglik.n_obs == 1), name)


def _check_chains(n_chains: int, n_draws: int, origin: str) -> None:
    if n_chains < 1 or n_draws % n_chains or n_chains > n_draws // n_chains:
        raise InputError(
            f"{origin} has {n_draws:,} draws in {n_chains:,} chains, which is more chains than "
            "draws in each, or no equal split. In R an array is iterations x chains x observations."
        )


def _read_grid(array: Array | None, sample_axes: tuple[int, ...], origin: str) -> LogLik:
    assert array is not None
    loglik = by_axes(array, sample_axes, origin, first_index=1)
    _check_chains(loglik.n_chains, loglik.n_draws, origin)
    return loglik


def _read_array(value: RValue, array: Array, names: Names, origin: str, label: str) -> LogLik:
    if array.ndim < 2:
        raise InputError(
            f"{label or 'The object'} in {origin} is a vector, but a pointwise log-likelihood is a "
            "matrix of draws x observations."
        )
    pooled = array.ndim == 2 or _is_from_extract(value)
    grid = _read_grid(array, (0,) if pooled else (1, 0), origin)
    header = value.last_names
    if not header or array.ndim > 3:
        only_total = choice.is_deviance(label) and grid.n_obs == 1
        return choice.on_log_scale(replace(grid, only_total=only_total), label)
    if len(header) != grid.n_obs:
        raise ValueError("its column names do not match its columns")
    n_chains = grid.n_chains if array.ndim == 3 or value.is_a("mcmc") else None
    for n_chains in value.counts("nchains"):
        _check_chains(n_chains, grid.n_draws, origin)
    # rstanarm names the columns of its log-likelihood after the rows of the data.
    if not value.text("class") and could_be_row_names(header, names):
        labels = Layout.of_labels(np.array(header, dtype=object))
        by_row = replace(grid, layout=labels, n_chains=n_chains or 1, has_chains=bool(n_chains))
        if choice.resembles_usual(label) or holds_observations(by_row):
            return by_row

    def load(positions: list[int]) -> list[Array]:
        return list(grid.fetch(np.array(positions)).T)

    return read_columns(header, load, names, origin, take=grid.fetch, n_chains=n_chains)


def _read_vectors(members: Sequence[tuple[str, RValue]], names: Names, origin: str) -> LogLik:
    """Read a data frame, or one chain of a draws_list."""
    header = [name for name, _ in members]
    columns = [
        np.array(member.strings, dtype=object) if member.numbers is None else member.numbers
        for _, member in members
    ]
    for name, values in zip(header, columns, strict=True):
        if len(values) != len(columns[0]):
            raise InputError(
                f"Column {name!r} of {origin} has another length than the first. Give each "
                "observation a column of its own."
            )
    plain = {at for at, (_, member) in enumerate(members) if not member.is_a("factor")}

    def take(positions: Indices) -> Array:
        chosen = ((at, columns[at] if at in plain else columns[at].astype(str)) for at in positions)
        return np.array([as_floats(values, header[at], origin) for at, values in chosen]).T

    return read_columns(header, lambda some: [columns[i] for i in some], names, origin, take=take)
