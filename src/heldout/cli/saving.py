"""The folder of fits that --save writes."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from heldout.support.errors import InputError, concerning

# File systems allow 255 bytes, and a letter takes up to 4.
_LONGEST = 60
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def check_folder(given: str) -> None:
    """Refuse, before any sampling, a folder that cannot be made or written to."""
    nearest = next(one for one in (Path(given), *Path(given).parents) if os.path.lexists(one))
    if not (given and nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(
            f"--save {given}: {nearest if given else 'this'} is not a folder that can be written "
            "to. Name a folder, which need not exist yet."
        )


def save_fits(fits: Mapping[str, Any], given: str, table: str, keep: Sequence[str]) -> list[Path]:
    """Write each fit to FOLDER/NAME.fit, with the columns in `keep`, and return the files."""
    folder = Path(given)
    paths = [folder / name for name in file_names(fits)]
    with concerning(f"--save {given}"):
        for path in paths:
            is_table = path.exists() and Path(table).exists() and path.samefile(table)
            if is_table or path.is_symlink():
                what = "the table" if is_table else "a link to another file"
                raise InputError(f"{path} is {what}, which would be lost. Choose another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make it: {error.strerror}. Choose another.") from error
        for fit, path in zip(fits.values(), paths, strict=True):
            fit.save(path, keep=keep)
    return paths


def file_names(names: Iterable[str]) -> list[str]:
    """Turn models' names into file names that are distinct, and harmless on any system or shell.

    >>> file_names(["line", "Line", "../up", "y ~ x + I(x^2)", "nul"])
    ['line.fit', 'Line_2.fit', 'up.fit', 'y_x_I_x_2.fit', 'model_nul.fit']
    """
    files: dict[str, str] = {}
    for name in names:
        words = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFKC", name))
        stem = words.strip("._-")[:_LONGEST] or "model"
        if _WINDOWS_DEVICE.match(stem):
            stem = f"model_{stem}"
        # Some file systems do not tell capitals from small letters.
        unique, number = stem, 1
        while unique.casefold() in files:
            number += 1
            unique = f"{stem}_{number}"
        files[unique.casefold()] = f"{unique}.fit"
    return list(files.values())
