"""Data sets saved by Stata, SPSS and R."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.types import Flags
from heldout.sources.opening import refusing_damage
from heldout.sources.readers.r.objects import KIND, RValue, parse
from heldout.sources.tables.cells import chosen_sheet, columns_held
from heldout.sources.tables.request import Hints, Uses
from heldout.support.errors import InputError
from heldout.support.extras import require


def read_labelled(path: Path, origin: str, package: str) -> pd.DataFrame:
    """Read a Stata or SPSS file. The codes that it declares as missing are missing."""
    pyreadstat = require("pyreadstat", extra=package.lower(), purpose=f"Reading {origin}")
    read = pyreadstat.read_dta if package == "Stata" else pyreadstat.read_sav
    with refusing_damage(origin, f"{package} data"):
        frame, notes = read(str(path))
    for name, labels in notes.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    return frame.mask(frame == "")


def read_r(path: Path, origin: str, uses: Uses, hints: Hints) -> pd.DataFrame:
    root = parse(path)
    with refusing_damage(origin, KIND):
        objects = [(path.stem, root)] if root.is_a("data.frame") else root.items
        frames = {name: value.items for name, value in objects if value.is_a("data.frame")}
        if not frames:
            raise InputError(f"{origin} holds no data frame. Save one, with saveRDS(data, file).")
        ranks = {name: columns_held(dict(items), uses) for name, items in frames.items()}
        items = frames[chosen_sheet(origin, ranks, hints.sheet)]
        # Columns that are lists or matrices have no single value a row.
        flat = [(name, v) for name, v in items if not v.items and v.counts("dim")[1:] in ([], [1])]
        columns = [pd.Series(_from_r(value), name=name) for name, value in flat]
        if len({len(column) for column in columns}) != 1:
            raise ValueError("its columns differ in length")
        return pd.concat(columns, axis=1)


def _from_r(value: RValue) -> Any:
    numbers = value.numbers
    if numbers is None:
        return [text or None for text in value.strings]
    if value.is_a("factor"):
        places = np.nan_to_num(numbers).astype(np.int64) - 1
        return pd.Categorical.from_codes(places, value.text("levels"), value.is_a("ordered"))
    if value.is_a("integer64"):
        whole = numbers.astype(np.float64).view(np.int64)
        return pd.Series(whole).where(whole != np.iinfo(np.int64).min)
    # R's arrays are big-endian, which pandas does not take.
    numbers = numbers.astype(numbers.dtype.newbyteorder("="))
    if value.is_a("Date", "POSIXct"):
        return pd.to_datetime(numbers * (86_400.0 if value.is_a("Date") else 1.0), unit="s")
    if value.is_a("haven_labelled_spss"):
        numbers = np.where(_declared_missing(value), np.nan, numbers)
    if (codes := value.attributes.get("labels")) and codes.numbers is not None:
        labels = dict(zip(codes.numbers.tolist(), codes.text("names"), strict=True))
        return _labelled(pd.Series(numbers), labels)
    return numbers


def _declared_missing(value: RValue) -> Flags:
    """Mark the codes, such as 99, that haven keeps from SPSS and that R takes as missing."""

    def declared(name: str, default: Any) -> Any:
        return value.attributes[name].numbers if name in value.attributes else default

    low, high = declared("na_range", (np.nan, np.nan))
    codes = np.asarray(value.numbers)
    return np.isin(codes, declared("na_values", ())) | ((low <= codes) & (codes <= high))


def _labelled(codes: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """Make a factor if every value has a label. A scale with labelled ends stays numbers."""
    if not codes.dropna().isin(labels).all():
        return codes
    levels = list(dict.fromkeys(labels[code] for code in sorted(codes.dropna().unique())))
    return codes.map(labels).astype(pd.CategoricalDtype(levels))
