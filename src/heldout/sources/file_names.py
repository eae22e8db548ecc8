"""Recognising Zarr stores and CODA files by their names, and sorting the files of chains."""

import re
from pathlib import Path

from heldout.sources.opening import first_bytes

ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_CODA_NAME = r"((coda.*|index\d*|(chain|table)\d+)\.txt|\.ind|\.out)(\.gz)?$"
_CODA_START = rb"\s*[^\s[]+(\[[^]\n]*])?[ \t]+[-\d]\S*([ \t]+\d+)?[ \t]*[\r\n]|$"


def is_zarr(path: Path) -> bool:
    has_metadata = (path.joinpath(name).exists() for name in ZARR_METADATA)
    return path.is_dir() and (path.suffix == ".zarr" or any(has_metadata))


def is_coda(path: Path) -> bool:
    """Tell whether name and content are CODA's. The content alone could be that of a table."""
    return bool(
        re.search(_CODA_NAME, path.name.lower())
        and re.match(_CODA_START, first_bytes(path).removeprefix(b"\xef\xbb\xbf"))
    )


def in_natural_order(paths: list[Path]) -> list[Path]:
    """Sort so that chain 2 comes before chain 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))
