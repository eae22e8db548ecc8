"""Temporary storage for values that are read a draw at a time, and needed by observation."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Self

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.sources.blocks import limits
from heldout.sources.loglik import Columns
from heldout.support.errors import InputError


def spans(wanted: Indices, gap: int, widest: int) -> list[Indices]:
    """Split ascending columns into ranges with no step above `gap`, and at most `widest` wide."""
    breaks = (np.diff(wanted) > gap) | (np.diff(wanted // widest) > 0)
    return np.split(wanted, np.flatnonzero(breaks) + 1)


def gather(
    read_range: Callable[[int, int], Array], columns: Indices, n_draws: int, gap: int, widest: int
) -> Floats:
    """Return any columns, from storage that can only read ranges of them."""
    order = np.argsort(columns, kind="stable")
    values = np.empty((n_draws, len(columns)), order="F")
    done = 0
    for span in spans(columns[order], gap, widest) if len(columns) else ():
        block = read_range(int(span[0]), int(span[-1]) + 1)
        values[:, order[done : done + len(span)]] = block[:, span - span[0]]
        done += len(span)
    return values


class Scratch:
    """A temporary file, which stays in memory while it is small.

    On disk it has no name, so that not even a killed process leaves it behind.
    """

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(limits.SPILL_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self.file.close)

    @contextmanager
    def filling(self) -> Iterator[Self]:
        """Free the space at once on failure: a notebook keeps the traceback, and so this object."""
        try:
            yield self
        except BaseException:
            self.close()
            raise

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Lend the file to one thread at a time, since they share its position."""
        with self._lock:
            yield self.file

    def write(self, content: bytes | memoryview) -> None:
        try:
            self.file.write(content)
        except OSError as error:
            raise InputError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for 8 bytes per value."
            ) from error


class Spill(Scratch):
    """A log-likelihood in a temporary file. Each band of consecutive draws is stored by column."""

    def __init__(self, n_obs: int) -> None:
        super().__init__()
        self.n_obs = n_obs
        self.n_draws = 0
        self._bands: list[tuple[int, int]] = []

    def add_band(self, pieces: Iterable[Array]) -> None:
        """Append some draws, given as (draws, k) pieces that cover the observations in order."""
        height = 0
        for piece in pieces:
            height = len(piece)
            self.write(np.ascontiguousarray(piece.T, dtype=np.float64).data)
        self._bands.append((self.n_draws, height))
        self.n_draws += height

    def __call__(self, columns: Columns) -> Floats:
        if isinstance(columns, slice):
            return self._read_range(columns.start, columns.stop)
        # A seek costs about as much as copying a few thousand values.
        gap = max(2048 * len(self._bands) // self.n_draws, 1)
        widest = limits.columns_in(limits.BLOCK_BYTES, self.n_draws)
        return gather(self._read_range, columns, self.n_draws, gap, widest)

    def _read_range(self, start: int, stop: int) -> Floats:
        values = np.empty((stop - start, self.n_draws))
        for first, height in self._bands:
            with self.open() as file:
                file.seek(8 * (first * self.n_obs + start * height))
                stored = file.read(8 * height * (stop - start))
            values[:, first : first + height] = np.frombuffer(stored).reshape(-1, height)
        return values.T
