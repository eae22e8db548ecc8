"""Dicts of arrays by variable."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from heldout.sources import arrays
from heldout.sources.choice import OTHER_GROUPS, choose, is_usual, none_found, on_log_scale
from heldout.sources.formats import reader_of_object
from heldout.sources.joining import join_variables, named
from heldout.sources.loglik import LogLik, Names, YieldsLogLik


def read(source: Mapping[Any, Any], names: Names) -> LogLik:
    keys = {str(key): key for key in source}
    if isinstance(group := source.get("log_likelihood"), Mapping):
        return reader_of_object(group)(group, names)
    chosen = choose(names, keys, "the dict")
    parts = []
    for name in chosen:
        value = source[keys[name]]
        is_group = name.startswith(OTHER_GROUPS) and isinstance(value, Mapping)
        if is_group and not any(is_usual(str(key)) for key in value):
            raise none_found("the dict", (), "arviz")
        parts.append(named(on_log_scale(_read_entry(value, f"variable {name!r}"), name), name))
    return join_variables(parts, "the dict")


def _read_entry(value: Any, origin: str) -> LogLik:
    if isinstance(value, LogLik | YieldsLogLik):
        return value if isinstance(value, LogLik) else value.to_loglik()
    reader = reader_of_object(value)
    if reader is arrays.read:
        return arrays.read(value, (), origin)
    return replace(reader(value, ()), origin=origin)
