"""Getting a table's file onto the disk: out of a pipe, a zip archive or a compressed file."""

import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from heldout.sources.blocks import limits
from heldout.sources.opening import is_compressed, open_bytes, refusing_damage
from heldout.support.errors import InputError
from heldout.support.wording import listing

ZIP = b"PK\x03\x04"
_ENCRYPTED = 0x1


@contextmanager
def on_disk(name: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a file. A pipe can be read only once, so its content is put in one."""
    path = Path(name).expanduser()
    if name != "-" and path.is_file():
        yield path
    elif name == "-":
        with _copied(sys.stdin.buffer) as copy:
            yield copy
    elif path.is_fifo():
        with path.open("rb") as pipe, _copied(pipe) as copy:
            yield copy
    else:
        raise InputError(f"No such file: {str(path)!r}. Check the path and the working folder.")


@contextmanager
def decompressed(path: Path) -> Iterator[Path]:
    """Yield the path of an uncompressed file, for the libraries that take nothing else."""
    if is_compressed(path):
        with open_bytes(path) as file, _copied(file) as copy:
            yield copy
    else:
        yield path


def is_workbook(path: Path, origin: str) -> bool:
    """Tell an Excel workbook, which is itself a zip archive, from a table that was zipped."""
    with refusing_damage(origin, "an Excel workbook or a zip archive"):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "content.xml" in names or "xl/workbook.bin" in names:
            raise InputError(f"{origin} is an .ods or .xlsb file. Save it as .xlsx or CSV.")
        return "[Content_Types].xml" in names


@contextmanager
def unzipped(path: Path, origin: str) -> Iterator[Path]:
    """Yield the path of a copy of the only file in a zip archive."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        # macOS adds hidden files of its own to an archive.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            held = listing([repr(member.filename) for member in members]) or "no file"
            raise InputError(f"{origin} holds {held}. Unzip it, and give the file of the table.")
        if members[0].flag_bits & _ENCRYPTED:
            raise InputError(f"{origin} needs a password. Unzip it, and give the table's file.")
        limits.check_expansion(origin, path.stat().st_size, members[0].file_size)
        copy = Path(folder, "input")
        with refusing_damage(origin, "a zip archive"), copy.open("wb") as target:
            shutil.copyfileobj(archive.open(members[0]), target)
        yield copy


@contextmanager
def _copied(file: IO[bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "input")).open("wb") as target:
            shutil.copyfileobj(file, target)
        yield copy
