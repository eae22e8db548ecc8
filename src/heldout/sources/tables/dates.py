"""Dates and durations that are written as text."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import pandas as pd

from heldout.labels.identity import duration_in, name_of
from heldout.sources.tables.request import overriding
from heldout.support.errors import InputError

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_MONTH = "|".join(MONTHS)
_FIELD = rf"(\d+(?!\d)|{_MONTH})(?:st|nd|rd|th|(?<=[a-z])[a-z]*)?"
_DATE = re.compile(
    r"^(?![\d, ]+$)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    + "[-/., ]*".join([_FIELD] * 3)
    + r"(?:[t, ]+(\d\d?:\d\d.*))?$"
)
# A month's name is rewritten as its number after a #, since %b depends on the locale.
_NUMBERED = {name: f"#{number}" for number, name in enumerate(MONTHS, 1)}
# The formats that are unambiguous, day first and month first. A column must fit one of the three:
# where Excel has converted only some of its dates, it has swapped their days and months.
_READINGS = (("%Y %m %d", "%d #%m %Y", "%Y #%m %d", "#%m %d %Y"), ("%d %m %Y",), ("%m %d %Y",))
_FULL_YEAR = re.compile(r"(\d{4} #?\d\d? \d\d?|#?\d\d? #?\d\d? \d{4})$")
# With points, 1.2.10 is as likely the number of a section.
_SHORT_YEAR = re.compile(
    rf"(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.|\d\d?[a-z]*[- ]?({_MONTH})[a-z]*[- ]?)\d\d([t, ].*:.*)?$"
)
# So many distinct values decide whether a column is mostly dates. All are then checked.
_SAMPLE = 200


def as_times(
    column: pd.Series, place: Callable[[int], str], date_format: str | None = None
) -> pd.Series | None:
    """Read a text column as dates or as durations, if it is mostly one of those."""
    dates = as_dates(column, place, date_format)
    return _as_durations(column, place) if dates is None else dates


def readings_as_dates(labels: list[Any]) -> dict[int, list[Any]]:
    """Return the labels as dates, under each order of day, month and year that fits them best.

    The keys number the orders. Labels that are no dates stay as they are.
    """
    text = pd.Series([name_of(label) for label in labels], dtype=object)
    readings = _readings(text, None)
    most = max((dates.count() for dates in readings), default=0)
    return {
        order: dates.astype(object).where(dates.notna(), text).tolist()
        for order, dates in enumerate(readings)
        if dates.count() == most > 0
    }


def _as_durations(column: pd.Series, place: Callable[[int], str]) -> pd.Series | None:
    codes, distinct = pd.factorize(column)
    sample = [duration_in(text.strip()) is not None for text in distinct[:_SAMPLE]]
    if 2 * sum(sample) <= len(sample):
        return None
    durations = pd.to_timedelta([duration_in(text.strip()) for text in distinct])
    if durations.isna().any():
        at = durations.isna().argmax()
        raise InputError(
            f"{place(int((codes == at).argmax()))}: {distinct[at]!r} is not a duration like the "
            f"others in column {column.name!r}. Write it as h:mm:ss or leave it empty; for labels, "
            f"write factor({column.name})."
        )
    return pd.Series(durations.array.take(codes, allow_fill=True), column.index, name=column.name)


def as_dates(
    column: pd.Series, place: Callable[[int], str], date_format: str | None = None
) -> pd.Series | None:
    """Read a text column as dates, if it is mostly dates. Times with a zone are given in UTC."""
    codes, distinct = pd.factorize(column)
    text = pd.Series(distinct, dtype=object).str.strip()

    def quoted(at: int) -> str:
        return f"{place(int((codes == at).argmax()))}: {text[at]!r}"

    readings = _readings(text, date_format)
    if not readings:
        if _most(text, _SHORT_YEAR):
            raise InputError(
                f"{quoted(0)} has no century, and could be read as several dates. For "
                f"labels write factor({column.name}); for dates write the year in full, or "
                + overriding("--date-format '%d/%m/%y' or the like")
            )
        return None
    dates, *others = sorted(readings, key=lambda reading: -reading.count())
    if dates.isna().any():
        raise InputError(
            f"{quoted(dates.isna().argmax())} is not a date like the others in column "
            f"{column.name!r}. Correct it or leave it empty; for labels, write "
            f"factor({column.name})."
        )
    for other in others:
        if other.notna().all() and (other != dates).any():
            raise InputError(
                f"{quoted((other != dates).argmax())} could have the day or the month first. "
                "Write dates year first, as in 2024-01-31, or "
                + overriding("--date-format '%d/%m/%Y' or '%m/%d/%Y'")
            )
    return pd.Series(dates.array.take(codes, allow_fill=True), column.index, name=column.name)


def _most(text: pd.Series, pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.match(c.lower())) for c in text[:_SAMPLE]) > len(text[:_SAMPLE])


def _readings(text: pd.Series, date_format: str | None) -> list[pd.Series]:
    """Return the dates under each order of day, month and year that could be meant."""
    if date_format is not None:
        try:
            dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise InputError(f"--date-format cannot be read: {error}.") from None
        if 2 * dates.count() > len(dates):
            return [dates.dt.tz_localize(None)]
    if not _most(text, _DATE):
        return []
    parts = text.str.lower().str.extract(_DATE)
    first, second, third = (parts[at].replace(_NUMBERED) for at in range(3))
    days = first + " " + second + " " + third
    if not _most(days.fillna(""), _FULL_YEAR):
        return []
    readings = [
        reduce(pd.Series.fillna, (pd.to_datetime(days, format=f, errors="coerce") for f in formats))
        for formats in _READINGS
    ]
    clock = "1970-01-01 " + parts[3].fillna("0:00").str.upper()
    times = pd.to_datetime(clock, format="mixed", errors="coerce", utc=True)
    return [dates + (times - pd.Timestamp(0, tz="UTC")).dt.as_unit("us") for dates in readings]
