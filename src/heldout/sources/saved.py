"""Results that were computed earlier: our JSON, and R's loo and waic objects."""

from typing import Any

from heldout.results.result import Result
from heldout.sources.formats import JSON, R_DATA, format_of
from heldout.sources.opening import open_bytes, refusing_damage
from heldout.sources.paths import find_files, names_files
from heldout.sources.read import Var, as_names
from heldout.support.errors import concerning


def saved_result(source: Any, var: Var = None) -> Result | None:
    """Return the result that `source` names, or None when it is anything else, such as draws."""
    if not names_files(source) or len(paths := find_files(source)) > 1:
        return None
    kind = format_of(paths[0])
    if kind is R_DATA:
        from heldout.sources.readers.r.results import read_result

        return read_result(paths[0], as_names(var))
    if kind is not JSON:
        return None
    from heldout.results.decoding import decode

    with open_bytes(paths[0]) as file, refusing_damage(paths[0], "JSON"):
        text = file.read().decode("utf-8-sig")
    with concerning(str(paths[0])):
        return decode(text)
