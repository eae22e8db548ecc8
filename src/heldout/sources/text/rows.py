"""Parsing the rows of a text table of draws into numbers, a band of rows at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from heldout.core.kernel.availability import can_compile, pays, work_of
from heldout.core.types import Floats, Indices
from heldout.sources.blocks.spill import Spill
from heldout.sources.opening import Line
from heldout.sources.text.delimited import wrong_width
from heldout.sources.text.header import split
from heldout.sources.text.numerals import MISSING
from heldout.support.errors import InputError

# A band ends at either size, which bounds the text in memory for wide and for narrow tables.
_BAND_CHARACTERS, _BAND_LINES = 2**24, 2**18
# NumPy parses this many bands while Numba loads.
_BANDS_TO_REPAY = 8
_QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class RowParser:
    origin: str
    header: Sequence[str]
    separator: str = ","
    decimal: str = "."
    labelled: frozenset[int] = frozenset()
    """These columns may hold words, such as 'chain:1'. Each word gets a number."""
    flags: frozenset[int] = frozenset()
    """These columns may hold true and false."""
    _codes: dict[str, int] = field(default_factory=dict)

    def fill(
        self, spill: Spill, lines: Iterable[Line], positions: Indices, extras: Sequence[int] = ()
    ) -> Floats:
        """Add the columns at `positions` to `spill`, and return the few `extras`, as (rows, k)."""
        wanted = [*positions.tolist(), *extras]
        kept = [np.empty((0, len(extras)))]
        read = 0
        for band in _bands(lines):
            read += sum(len(text) for _, text in band)
            # The compiler is loaded for a long file, or sooner if scoring will load it anyway.
            is_large = (read > _BANDS_TO_REPAY * _BAND_CHARACTERS and can_compile()) or (
                read > _BAND_CHARACTERS and pays(work_of(len(positions)))
            )
            values = self._parse_compiled(band, wanted) if is_large else None
            values = self.parse(band, wanted) if values is None else values
            spill.add_band([values[:, : len(positions)]])
            kept.append(values[:, len(positions) :].copy())
        return np.vstack(kept)

    def parse(self, band: Sequence[Line], wanted: Sequence[int]) -> Floats:
        """Return the wanted fields of some lines, as (lines, fields)."""
        # loadtxt does not look at the fields that it skips, so it would miss a shifted row.
        if all(self._count_fields(text) == len(self.header) for _, text in band):
            texts = [text for _, text in band]
            if self.decimal == "," and self.separator != ",":
                texts = [text.replace(".", "?").replace(",", ".") for text in texts]
            with suppress(ValueError):
                return np.loadtxt(
                    texts,
                    delimiter=None if self.separator == " " else self.separator,
                    comments=None,
                    quotechar='"',
                    usecols=wanted,
                    converters={at: partial(self._number, position=at) for at in self.flags},
                    ndmin=2,
                ).reshape(len(band), len(wanted))
        return np.array([self._parse_slowly(line, wanted) for line in band])

    def _parse_compiled(self, band: Sequence[Line], wanted: Sequence[int]) -> Floats | None:
        if self.separator in (" ", self.decimal) or len(set(wanted)) < len(wanted):
            return None
        from heldout.sources.text.plain_decimals import parse_rows

        texts = [text for _, text in band]
        return parse_rows(texts, len(self.header), wanted, self.separator, self.decimal)

    def _count_fields(self, text: str) -> int:
        if self.separator == " ":
            return len(_QUOTED.sub("x", text).split())
        quoted = text.rfind('"') + 1
        within = sum(part.count(self.separator) for part in _QUOTED.findall(text, 0, quoted))
        return text.count(self.separator) - within + 1

    def _parse_slowly(self, line: Line, wanted: Sequence[int]) -> Floats:
        """Parse field by field, for NA and other spellings, and to say what is wrong where."""
        number, text = line
        fields = split(text, self.separator)
        if len(fields) < len(self.header) or any(map(str.strip, fields[len(self.header) :])):
            raise wrong_width(self.origin, number, len(self.header), len(fields))
        values = np.empty(len(wanted))
        for at, position in enumerate(wanted):
            cell = fields[position].strip()
            try:
                values[at] = self._number(cell, position)
            except ValueError:
                if position not in self.labelled:
                    raise InputError(
                        f"{self.origin}, line {number}: {cell[:40]!r} in column "
                        f"{self.header[position][:60]} is not a number. Mend or remove the line."
                    ) from None
                values[at] = self._codes.setdefault(cell, -1 - len(self._codes))
        return values

    def _number(self, cell: str, position: int) -> float:
        if cell in MISSING:
            return np.nan
        if position in self.flags and cell.lower() in ("true", "false"):
            return cell.lower() == "true"
        if "_" in cell or ("." if self.decimal == "," else ",") in cell:
            raise ValueError(cell)
        return float(cell.replace(",", ".").replace("\u2212", "-"))


def _bands(lines: Iterable[Line]) -> Iterator[list[Line]]:
    band: list[Line] = []
    size = 0
    for line in lines:
        band.append(line)
        size += len(line[1])
        if size > _BAND_CHARACTERS or len(band) == _BAND_LINES:
            yield band
            band, size = [], 0
    if band:
        yield band
