"""Data sets saved by Stata and SPSS, and the labelled variables that R's haven keeps from them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from heldout.labels.identity import cleaned, name_of
from heldout.sources.opening import refusing_damage
from heldout.support.extras import require


def read_labelled(path: Path, origin: str, package: str) -> pd.DataFrame:
    """Read a Stata or SPSS file. The codes that it declares as missing are missing."""
    pyreadstat = require("pyreadstat", extra=package.lower(), purpose=f"Reading {origin}")
    read = pyreadstat.read_dta if package == "Stata" else pyreadstat.read_sav
    with refusing_damage(origin, f"{package} data"):
        frame, notes = read(str(path))
        # pyreadstat gives a duration as a time of day, in which 25 hours are 1 hour.
        if clocks := [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "time"]:
            raw, _ = read(str(path), usecols=clocks, disable_datetime_conversion=True)
            for name in clocks:
                frame[name] = pd.to_timedelta(raw[name], unit="ms" if package == "Stata" else "s")
    return with_value_labels(frame, notes.variable_value_labels)


def with_value_labels(
    frame: pd.DataFrame, value_labels: Mapping[str, Mapping[Any, str]]
) -> pd.DataFrame:
    """Make a factor of each column whose values all have labels, in the order of their codes.

    A scale that is labelled only at its ends stays numbers. `attrs["codes"]` keeps each factor's
    code for each label, by the column's cleaned name.
    """
    kept = {}
    for name, labels in value_labels.items():
        codes = frame[name].mask(frame[name] == "")
        used = codes.dropna().drop_duplicates().tolist()
        if used and all(code in labels for code in used):
            label_of = _distinct(labels)
            code_of = kept[cleaned(name)] = {label_of[code]: code for code in sorted(used)}
            frame[name] = codes.map(label_of).astype(pd.CategoricalDtype(list(code_of)))
    frame.attrs["codes"] = kept
    return frame


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Tell apart codes that share a label, as "other (8)" and "other (9)"."""
    counts = Counter(map(name_of, labels.values()))
    return {
        code: cleaned(label)
        if cleaned(label) and counts[name_of(label)] == 1
        else cleaned(f"{label} ({name_of(code)})")
        for code, label in labels.items()
    }
