"""CmdStanPy's fits, read from their CSV files so that the same checks apply."""

from pathlib import Path
from typing import Any

from heldout.sources import stan_csv
from heldout.sources.loglik import LogLik, Names
from heldout.support.errors import InputError


def read(fit: Any, names: Names) -> LogLik:
    # Version 1 keeps the files in a run set, and version 2 on the fit itself.
    holder = getattr(fit, "runset", None) or getattr(fit, "_runset", fit)
    files = getattr(holder, "csv_files", None) or [getattr(holder, "csv_file", None)]
    if files[0] is None:
        raise InputError(f"A {type(fit).__name__} has no draws. Pass what model.sample returns.")
    return stan_csv.read([Path(file) for file in files], names)
