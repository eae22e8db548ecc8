"""Rows of totals and of means, which would otherwise be fitted as observations.

A summary row is the sum or the mean of the block of rows before it, and the next block starts after
it. Ordinary rows match now and then by chance, so each match is weighed in bits: minus the binary
logarithm of a cautious estimate of that chance, less a penalty for the number of rows that were
tried. The table is refused once the matches of successive blocks add up to `_ENOUGH_BITS`.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from heldout.core.types import Flags, Floats, Indices
from heldout.sources.tables.cells import TextCells
from heldout.sources.tables.numbers import matching
from heldout.sources.tables.request import overriding
from heldout.support.errors import InputError

# This is a chance of about 1 in 6,000. The tests hold that tables of small counts stay below it.
_ENOUGH_BITS = 12.5
# These bound the time on a large table. A grand total is sought whatever the number of rows.
_MOST_BLOCKS = 12
_LONGEST_SUBTOTAL = 5_000
_MOST_COLUMNS = 8


@np.errstate(all="ignore")
def refuse_totals(cells: TextCells, numbers: list[Floats]) -> None:
    """Refuse a summary row in these numeric columns. The first, the response, must match."""
    if len(cells.lines) < 4 or not np.isfinite(numbers[0]).any():
        return
    rows = _SummarySearch(cells, [_Column(values) for values in numbers[:_MOST_COLUMNS]])
    down = np.arange(len(cells.lines))
    for statistic in ("sum", "mean"):
        for order, side in ((down, "above"), (down[::-1], "below")):
            if (row := rows.first_summary(order, statistic)) is not None:
                raise InputError(
                    f"{cells.origin}, line {cells.lines[row]}: this row is the {statistic} of rows "
                    f"{side} it, so it is a summary and no observation. Remove it and any others "
                    "like it. If it is an observation, " + overriding("--keep-totals")
                )


class _Column:
    """A column of numbers, with what sets the chance of a match: its rounding, spread and ties."""

    def __init__(self, values: Floats) -> None:
        self.present = np.isfinite(values)
        self.values = np.where(self.present, values, 0.0)
        sample = values[self.present][:_LONGEST_SUBTOTAL]
        sample = sample if sample.any() else np.ones(1)
        distinct, counts = np.unique(sample, return_counts=True)
        self.digit = np.quantile(_last_digit(distinct[distinct != 0]), 0.4, method="lower")
        # The width of a flat distribution with this median absolute deviation, or of a few values.
        gap = np.diff(distinct).min() if len(distinct) > 1 else self.digit
        self.spread = max(4 * np.median(np.abs(sample - np.median(sample))), 3 * gap)
        self.large = np.quantile(np.abs(sample), 0.7)
        self.ties = (counts @ (counts - 1)) / max(len(sample) * (len(sample) - 1), 1)

    def bits(self, order: Indices, ends: Indices, statistic: str) -> Floats:
        """Return the bits by which each row `order[end]` is the sum or mean of the rows before it.

        A row that is not, even allowing for rounding, has NaN.
        """
        values, before = self.values[order], ends - 1
        own, count = values[ends], np.cumsum(self.present[order])[before]
        share = 1 / count if statistic == "mean" else 1
        miss = np.abs(own - np.cumsum(values)[before] * share)
        # The rows and their summary may each have been rounded for display.
        digit = _last_digit(own)
        slack = digit / 2 + self.digit * np.sqrt(count) * share + 1e-12 * np.abs(own)
        # Ties show a coarser grid than the digits do, as with the logarithms of counts, and a few
        # rows cannot show that there is none. A mean with extra digits is off any such grid.
        ties = np.maximum(self.ties, (count < 6) / len(self.values) ** 2)
        ties = ties * ((digit > self.digit / 50) | (self.digit < 1e-6))
        # In sorted rows or a time series, neighbours are closer than the column's spread.
        reach = (np.maximum.accumulate(values) - np.minimum.accumulate(values))[before]
        scale = np.minimum(self.spread, reach)
        grid = np.maximum(np.minimum(digit, self.digit), ties * self.spread)
        if statistic == "sum":
            terms = np.cumsum(values != 0)[before]
            chance = np.minimum((2 * miss + grid) / np.maximum(scale, np.abs(own)), 1)
            # Even under a heavy tail, one of n values is seldom many times the largest other.
            excess = np.abs(own) / np.maximum.accumulate(np.abs(values))[before]
            chance /= np.where((excess > 1.5) & (np.abs(own) > self.large), excess**2 * terms, 1)
        else:
            terms, chance = count, np.clip((2 * miss + grid) / scale, ties, 1)
        bits = np.where(terms >= 2, -np.log2(chance), 0)
        return np.where((miss <= slack) & self.present[order[ends]], bits, np.nan)


class _SummarySearch:
    def __init__(self, cells: TextCells, columns: list[_Column]) -> None:
        self._cells = cells
        self._response, *self._others = columns

    def first_summary(self, order: Indices, statistic: str) -> int | None:
        """Walk through the rows in `order`, and return the first summary row, if there is one."""
        first, evidence = None, 0.0
        for block in range(_MOST_BLOCKS):
            lengths = np.arange(1, len(order))
            # A grand total is among the last few rows; short blocks are likelier than long ones.
            cost = 2 * np.log2(np.minimum(lengths, len(order) - lengths))
            tried = (lengths <= _LONGEST_SUBTOTAL) | ((block == 0) & (cost < 6))
            ends, cost = lengths[tried], cost[tried]
            if not len(ends):
                break
            span = order[: ends[-1] + 1]
            bits = self._response.bits(span, ends, statistic)
            if not (matches := np.isfinite(bits)).any():
                break
            ends, bits, cost = ends[matches], bits[matches], cost[matches]
            # Other columns only confirm a match that is unusual in the response itself.
            if (unusual := bits > 2).any():
                bits[unusual] += self._support(span, ends[unusual], statistic)
            best = int(np.argmax(bits - cost))
            evidence += (gain := bits[best] - cost[best] - 2)
            if first is None and gain > 0:
                first = int(order[ends[best]])
            if evidence >= _ENOUGH_BITS:
                return first
            if evidence < -8:
                break
            order = order[ends[best] + 1 :]
        return None

    def _support(self, order: Indices, ends: Indices, statistic: str) -> Floats:
        """Add the bits from the best other column of numbers, and from the rows' labels."""
        support = np.zeros(len(ends))
        ordinary = order[: min(ends[-1], _LONGEST_SUBTOTAL)]
        for other in self._others:
            # A column that follows the response says little more when it matches too.
            r = np.corrcoef(self._response.values[ordinary], other.values[ordinary])[0, 1]
            shared = np.nan_to_num(-np.log2(1 - min(r**2, 1)) / 2)
            bits = other.bits(order, ends, statistic) - shared - np.log2(len(self._others))
            support = np.fmax(support, bits)
        return support + self._label_bits[order[ends]]

    @cached_property
    def _label_bits(self) -> Floats:
        """The bits from each row's rarest label, since a summary often says Total, or nothing."""
        bits = np.zeros(len(self._cells.lines))
        for column in self._cells.columns[:_MOST_COLUMNS]:
            is_label: Flags = matching(column, r"|.*\pL\pL.*")
            if is_label.any():
                codes = np.where(is_label, column.dictionary_encode().indices.to_numpy() + 1, 0)
                counts = pd.Series(np.bincount(codes)[codes])
                as_rare = counts.rank(method="max", pct=True).to_numpy()
                bits = np.maximum(bits, -np.log2(as_rare) * is_label)
        return bits


def _last_digit(values: Floats) -> Floats:
    """Find the place value of each last digit: 0.01 for 20.54, and 1 for 300."""
    places = 10.0 ** -np.arange(16)
    scaled = values[:, None] / places
    exact = np.abs(scaled - np.round(scaled)) <= 1e-15 * np.abs(scaled)
    return np.where(exact.any(axis=1), places[exact.argmax(axis=1)], places[-1])
