"""Posterior predictive draws that a source keeps beside its log-likelihood."""

from typing import Any

from heldout.sources.blocks.joining import join_chains
from heldout.sources.formats import format_of, format_of_object, is_dict
from heldout.sources.loglik import LogLik, YieldsLogLik
from heldout.sources.paths import find_files, names_files
from heldout.sources.read import Var, as_names
from heldout.sources.readers.arviz.labelled import read_tree_predictive


def may_hold_predictive(source: Any) -> bool:
    """Say, without reading it, whether a source is of a kind that can hold replicated data."""
    if isinstance(source, LogLik | YieldsLogLik) or is_dict(source):
        return False
    if names_files(source):
        return all(format_of(item).has_groups for item in find_files(source))
    return format_of_object(source).has_groups


def is_whole_run(source: Any) -> bool:
    """Tell whether an object in memory has ArviZ's group `posterior` or `log_likelihood`."""
    if names_files(source) or not may_hold_predictive(source):
        return False
    with format_of_object(source).load().open_tree(source) as tree:
        return any(tree.group(name) is not None for name in ("posterior", "log_likelihood"))


def read_predictive(source: Any, var: Var = None) -> LogLik | None:
    """Return any replicated data, with the draws and columns of `read(source, var)`."""
    if not may_hold_predictive(source):
        return None
    parts, on_disk = [], names_files(source)
    for item in find_files(source) if on_disk else [source]:
        kind = format_of(item) if on_disk else format_of_object(item)
        with kind.load().open_tree(item) as tree:
            if (part := read_tree_predictive(tree, as_names(var))) is None:
                return None
        parts.append(part)
    return join_chains(parts)
