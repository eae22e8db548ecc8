"""Opening users' files, compressed or not, and turning a failure to read one into a refusal."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from heldout.sources.blocks import limits
from heldout.support.errors import InputError
from heldout.support.extras import MissingExtraError, require

Line = tuple[int, str]
"""A line is its number, from 1, and its text."""

_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "zstandard",
}


@contextmanager
def refusing_damage(path: object, kind: str) -> Iterator[None]:
    """Refuse the file as damaged if the code within fails.

    Every exception is caught, because h5py, Arrow, Zarr, rdata and openpyxl raise all kinds of them
    on damaged input. The original is kept as the cause.
    """
    try:
        yield
    except (InputError, MissingExtraError):
        raise
    except MemoryError as error:
        raise InputError(
            f"{path} needs more memory than is available. If it is not damaged, save the "
            "log-likelihood alone as .npy, netCDF or CSV, which are read in blocks."
        ) from error
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as {kind}: it is damaged or truncated "
            f"({str(error)[:200] or type(error).__name__}). Copy or save it again."
        ) from error


class _Expanding(io.RawIOBase):
    """A decompressed stream, which is refused if it expands past `limits.MAX_EXPANSION`."""

    def __init__(self, path: Path, packed: IO[bytes], codec: str) -> None:
        if codec == "zstandard":
            module = require(codec, extra="r", purpose=f"Reading {path}")
        else:
            module = import_module(codec)
        self._path, self._packed, self._codec = path, packed, codec
        self._stream = module.open(packed, "rb")
        self._expanded = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with refusing_damage(self._path, self._codec):
            count: int = self._stream.readinto(buffer)
        self._expanded += count
        limits.check_expansion(str(self._path), self._packed.tell(), self._expanded)
        return count


@contextmanager
def open_bytes(path: Path, *, ahead: int = 2 * limits.FREE_EXPANSION_BYTES) -> Iterator[IO[bytes]]:
    """Open a file, and decompress it if it is compressed.

    The first `ahead` bytes are decompressed at once, so that a file that expands without bound is
    refused before a parser has started on it.
    """
    try:
        with path.open("rb", buffering=min(ahead, 2**20)) as file:
            if (codec := _codec_of(file)) is None:
                yield file
            else:
                expanded = io.BufferedReader(_Expanding(path, file, codec), ahead)
                expanded.peek()
                yield expanded
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return _codec_of(file) is not None


def _codec_of(file: IO[bytes]) -> str | None:
    start = file.read(8)
    file.seek(0)
    return next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)


def first_bytes(path: Path) -> bytes:
    with open_bytes(path, ahead=4096) as file:
        return file.read(4096)


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[Line]]:
    """Open a UTF-8 file as numbered lines. Each ends in a newline, unless the file does not."""
    with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8", "replace") as text:
        yield _numbered_lines(text, path)


def _numbered_lines(text: IO[str], path: Path) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE_LENGTH), ""), 1):
        if len(line) == limits.MAX_LINE_LENGTH:
            raise InputError(
                f"{path} has a line past the limit of {limits.MAX_LINE_LENGTH:,} characters. Save "
                "so many columns as .npy or netCDF."
            )
        if "\0" in line:
            raise InputError(
                f"{path} is not UTF-8 text: it has another encoding, is damaged, or is in a format "
                "that heldout does not read. From a spreadsheet, save it as 'CSV UTF-8'."
            )
        yield number, line.removeprefix("\ufeff") if number == 1 else line


@dataclass(frozen=True)
class Unchanged:
    """A file's path, size and time, to check that it is the same file each time it is reopened."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "Unchanged":
        status = path.stat()
        return cls(path.resolve(), status.st_size, status.st_mtime_ns)

    def checked(self) -> Path:
        if not self.path.exists():
            raise InputError(
                f"{self.path} is not there to be read. It must stay in place while it is scored, "
                "and any workers must see it at the same path."
            )
        if Unchanged.of(self.path) != self:
            raise InputError(f"{self.path} has changed since it was opened. Read it again.")
        return self.path

    def open(self) -> IO[bytes]:
        # The smallest buffer, since reads are scattered and each fills an array directly.
        return self.checked().open("rb", buffering=16)
