"""`heldout.read`, which turns an array, an object or files of draws into a `LogLik`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from heldout.sources.blocks.joining import join_chains, join_variables, named
from heldout.sources.formats import ARRAY, FIT, JSON, format_of, format_of_object, is_dict, is_frame
from heldout.sources.loglik import LogLik, Names, YieldsLogLik
from heldout.sources.paths import find_files, names_files
from heldout.sources.readers import choice
from heldout.sources.readers.arrays import in_memory
from heldout.sources.readers.unmarked import confirmed
from heldout.sources.sampler_findings import flags_in, with_flags
from heldout.support.errors import InputError
from heldout.support.libraries import ArrayConvertible, comes_from, is_instance
from heldout.support.progress import working

Var = str | Sequence[str] | None
_DICT = "the dict"


@working("Reading the draws")
def read(source: Any, var: Var = None) -> LogLik:
    """Open pointwise log-likelihood draws, without loading more of them than is needed.

    Args:
        source: an array shaped (draw, obs) or (chain, draw, *obs); a dict of them; an xarray or
            ArviZ object; a pandas or Polars frame; a CmdStanPy fit; a path, folder, glob or list
            of chain files; a LogLik, Fit or Model.
        var: the variable, or the object in an R workspace. Several names are joined as separate
            observations. A source that has no variables ignores it.

    >>> import numpy as np
    >>> read(np.zeros((4, 100, 3, 5)))
    LogLik(n_chains=4, n_draws=400, n_obs=15)
    """
    names = as_names(var)
    if isinstance(source, LogLik):
        return source
    if isinstance(source, YieldsLogLik):
        return source.to_loglik()
    choice.check_without_prior(names, "a sampler's output")
    return read_variables(source, names)


def read_variables(source: Any, names: Names) -> LogLik:
    """Read some variables of a sampler's output, whether or not they are a log-likelihood."""
    if names_files(source):
        return _read_files(find_files(source), names)
    if isinstance(source, list | tuple) and any(map(_is_labelled, source)):
        return _read_chains(source, names)
    if is_dict(source):
        return _read_dict(source, names)
    return format_of_object(source).read(source, names)


def as_names(var: Var) -> Names:
    if var is None:
        return ()
    names = tuple(var) if isinstance(var, list | tuple) else (var,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"var must be a variable's name or a list of names, not {var!r}.")
    if len(set(names)) < len(names):
        raise InputError(f"var names a variable twice, which would count it twice: {var!r}.")
    return tuple(map(str, names))


def _is_labelled(item: Any) -> bool:
    """Tell whether an item of a list has names, which stacking it as an array would lose."""
    is_grid = is_instance(item, "xarray.DataArray", "xarray.Variable") and item.ndim > 1
    return isinstance(item, Mapping | LogLik) or is_frame(item) or is_grid


def _read_chains(items: Sequence[Any], names: Names) -> LogLik:
    parts = []
    for number, item in enumerate(items):
        part = read(item) if isinstance(item, LogLik) else read_variables(item, names)
        if part.dependent or part.log_correction is not None:
            raise InputError(f"Item {number} of the list is not a plain chain. Score it alone.")
        parts.append(replace(part, origin=f"item {number} of the list"))
    return join_chains(parts, "the list")


def _read_files(paths: list[Path], names: Names) -> LogLik:
    kind, *others = map(format_of, paths)
    for path, other in zip(paths[1:], others, strict=True):
        if other != kind:
            raise InputError(
                f"{paths[0]} ({kind.title}) and {path} ({other.title}) differ in format, so they "
                "are not chains of one model. Name only the files of draws."
            )
    if kind is FIT:
        raise InputError(f"{paths[0]} is a saved fit, not draws. Open it with heldout.load.")
    if kind is JSON:
        raise InputError(
            f"{paths[0]} is JSON, not draws. A saved result can be opened with load or given to "
            "compare, but not scored again."
        )
    if kind.together:
        return kind.read(paths, names)
    return join_chains([kind.read(path, names) for path in paths])


def _read_dict(source: Mapping[Any, Any], names: Names) -> LogLik:
    """Read a dict of arrays by variable, or of such dicts by ArviZ's groups."""
    if isinstance(group := source.get("log_likelihood"), Mapping):
        loglik = read_variables(group, choice.choose(names, list(map(str, group)), _DICT))
    else:
        keys = {str(key): key for key in source}
        chosen = choice.choose(names, keys, _DICT)
        parts = [_read_entry(source[keys[name]], name, is_named=bool(names)) for name in chosen]
        loglik = join_variables(parts, _DICT)
    flags = flags_in(source)
    return loglik if flags is None else with_flags(loglik, flags)


def _read_entry(value: Any, name: str, *, is_named: bool) -> LogLik:
    """Read one entry of a dict. Unless the user named it, it must look like a log-likelihood."""
    is_group = name.startswith(choice.OTHER_GROUPS) and isinstance(value, Mapping)
    if is_group and not any(choice.is_usual(str(key)) for key in value):
        raise choice.none_found(_DICT, (), "arviz")
    origin = f"variable {name!r}"
    if isinstance(value, LogLik | YieldsLogLik):
        part = read(value)
    elif not is_dict(value) and format_of_object(value) is ARRAY:
        part = in_memory.read(value, (), origin)
    else:
        part = replace(read_variables(value, ()), origin=origin)
    part = named(choice.on_log_scale(part, name), name)
    if is_named or is_frame(value) or not isinstance(value, ArrayConvertible | list | tuple):
        return part
    return confirmed(part, name, _DICT, from_sampler=comes_from(value, "jax", "jaxlib"))
