"""When two labels are the same label.

A subject or a day may come as a number in one file, as text in the next and as a date in a frame.
Factor levels, groups, `by=` and the pairing of observations all decide it here, in two steps:

1. Labels with the same `name_of` are always the same: 308, 308.0 and " 308".
2. Between two tables, `positions` also matches spellings of one number, such as "007" and 7,
   unless a table shows that it tells such spellings apart.
"""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from heldout.core.types import Array, Flags, Indices
from heldout.support.errors import InputError
from heldout.support.wording import listing

_WHOLE_WITH_POINT = re.compile(r"(-?[1-9]\d*|0)\.0+")
_NUMBER = re.compile(r"[-+]?(\d{1,99}\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_DURATION = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? )?(?P<sign>[-+]?)"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)"
)
_TRUTHS = {"TRUE": "1", "FALSE": "0"}


def cleaned(text: str) -> str:
    """Strip surrounding spaces, and give each accent and each space one encoding."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def name_of(label: Any) -> str:
    """Write a label of any type as text, such that the same label always gets the same text.

    >>> [name_of(one) for one in (308.0, " 308", "308.0", "0308", 0.1 + 0.2)]
    ['308', '308', '308', '0308', '0.3']
    >>> name_of(np.datetime64("2024-01-31T00:00")), name_of("1 days 02:00:00")
    ('2024-01-31', '26:00:00')
    """
    match label:
        case str():
            return _name_of_text(cleaned(label))
        case bytes():
            return name_of(label.decode(errors="backslashreplace"))
        case bool() | np.bool_():
            return "TRUE" if label else "FALSE"
        case np.datetime64() | np.timedelta64():
            return name_of(label.astype(f"{label.dtype.kind}8[us]").item())
        case float() | np.floating():
            return _name_of_float(float(label))
        case datetime.datetime():
            moment = label.astimezone(datetime.UTC) if label.tzinfo else label
            return str(moment.replace(tzinfo=None)).removesuffix(" 00:00:00")
        case datetime.timedelta():
            return _name_of_duration(label)
    return _name_of_text(str(label))


def duration_in(text: str) -> datetime.timedelta | None:
    """Read "26:30:00" or "1 days 02:30:00". Return None for other text, "26:30" included."""
    if (parts := _DURATION.fullmatch(text)) is None:
        return None
    clock = datetime.timedelta(**{u: float(parts[u]) for u in ("hours", "minutes", "seconds")})
    return datetime.timedelta(int(parts["days"] or 0)) + (-clock if parts["sign"] == "-" else clock)


def one_spelling(labels: Iterable[Any]) -> list[Any]:
    """Replace each label by the shortest of its spellings among these, with any text cleaned."""
    tidy = [cleaned(label) if isinstance(label, str) else label for label in labels]
    names = [name_of(label) for label in tidy]
    shortest: dict[str, Any] = {}
    for name, label in zip(names, tidy, strict=True):
        if name not in shortest or len(str(label)) < len(str(shortest[name])):
            shortest[name] = label
    return [shortest[name] for name in names]


def positions(labels: Sequence[Any], known: Sequence[Any]) -> Indices:
    """Return the position of each label among the distinct `known` ones, or -1 for a new label.

    >>> positions([7, "8.0", "9"], ["007", "008"]).tolist()
    [0, 1, -1]
    >>> positions(["1.10", "1.100"], ["1.1", "1.10"]).tolist()
    [1, -1]
    """
    as_written = {label: at for at, label in enumerate(known) if isinstance(label, str)}
    by_name = {name_of(label): at for at, label in enumerate(known)}
    by_number = defaultdict(list)
    for name, at in by_name.items():
        if (number := _number_in(name)) is not None:
            by_number[number].append(at)
    known_tells_apart = any(len(same) > 1 for same in by_number.values())
    names = [name_of(label) for label in labels]
    written_as_known = {by_name[name] for name in names if name in by_name}

    def position(label: Any, name: str) -> int:
        is_text = isinstance(label, str)
        if is_text and label in as_written:
            return as_written[label]
        same = by_number.get(_number_in(name) or "", [])
        if len(same) > 1 and not is_text:
            raise InputError(
                f"The number {name} could be the label "
                f"{listing([repr(known[at]) for at in same], 'or')}. Give the labels as text."
            )
        if name in by_name or not same:
            return by_name.get(name, -1)
        # Sections and plots are numbered 1.1 to 1.10, so as text a fraction's last 0 counts.
        numbered = isinstance(known[same[0]], str) and "." in name
        if is_text and (known_tells_apart or numbered or same[0] in written_as_known):
            return -1
        return same[0]

    return np.array([*map(position, labels, names)], dtype=np.intp)


def beyond_floats(values: Array) -> Flags:
    """Mark the floats that are too large to be sure that they kept a whole number's last digit."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, dtype=bool)
    return np.isfinite(values) & (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))


def refuse_rounded(labels: Array, what: str) -> None:
    """Refuse long ids that have been stored as floats, since different ids may now be equal."""
    for label in np.unique(labels[beyond_floats(labels)]):
        # A round number such as a dose of 1e18 has lost nothing.
        if labels.dtype.type(f"{label:.{np.finfo(labels.dtype).precision}g}") != label:
            raise InputError(
                f"{what} holds labels such as {label:.0f} as floating-point numbers, which round "
                "the last digits, so different labels may have become one. Read them from their "
                "source as text or integers, as with pandas.read_csv(file, dtype={'id': str})."
            )


def _name_of_text(text: str) -> str:
    if text.upper() in _TRUTHS:
        return text.upper()
    if whole := _WHOLE_WITH_POINT.fullmatch(text):
        return whole[1]
    if _ISO_MOMENT.fullmatch(text):
        with suppress(ValueError, OverflowError):
            return name_of(datetime.datetime.fromisoformat(text))
    return text if (duration := duration_in(text)) is None else _name_of_duration(duration)


def _name_of_float(number: float) -> str:
    if number.is_integer():
        return str(int(number))
    # Stata stores 0.1 in single precision, and it is read as 0.10000000149.
    if float(np.float32(number)) == number:
        number = float(str(np.float32(number)))
    # R's factor() goes by 15 digits too.
    return f"{number:.15g}"


def _name_of_duration(duration: datetime.timedelta) -> str:
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    clock = (datetime.datetime.min + rest).time().isoformat()
    return f"{'-' * (duration.days < 0)}{hours}{clock.removeprefix('00')}"


def _number_in(name: str) -> str | None:
    """Return the plainest spelling of the number that a name stands for, if there is one."""
    if not _NUMBER.fullmatch(name):
        return _TRUTHS.get(name)
    number = Decimal(name)
    return str(int(number)) if number == int(number) else _name_of_float(float(number))
