"""The register of readers. A reader's module is imported only when an input needs it.

To add a format, write a module with `read(source, names) -> LogLik` and give it a line here. For
ArviZ's groups, the module has `open_tree(source)` in its place.
"""

import re
from collections.abc import Generator, Mapping, Set
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from heldout.sources.file_names import is_coda
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import first_bytes
from heldout.sources.readers.arviz.labelled import read_tree
from heldout.support.errors import InputError
from heldout.support.libraries import ArrayConvertible, comes_from, is_instance


@dataclass(frozen=True)
class Format:
    title: str
    module: str
    """The reader's module within `readers`. It is empty for saved results and fits."""
    content: bytes = b""
    """The start of the file, once decompressed, matches this pattern."""
    together: bool = False
    """If true, `read` takes the list of all files. Otherwise it takes one, and they are joined."""
    has_groups: bool = False
    """If true, it is laid out in ArviZ's groups, and the module has `open_tree`."""

    def read(self, source: Any, names: Names) -> LogLik:
        if not self.has_groups:
            return self.load().read(source, names)
        with self.load().open_tree(source) as tree:
            return read_tree(tree, names)

    def load(self) -> ModuleType:
        return import_module(f"heldout.sources.readers.{self.module}")


ARRAY = Format("array", "arrays.in_memory")
ZARR = Format("Zarr", "arviz.zarr_store", has_groups=True)
R_DATA = Format("R data", "r.draws", rb"RD[XAB][23]\r?\n|[XB]\n[\0\2\3]\0\0|A\r?\n[23]\r?\n")
JSON = Format("JSON", "", rb"\s*\{")
FIT_HEADER = "heldout-fit.json"
FIT = Format("saved fit", "", rb"(?s)PK\x03\x04.{26}" + re.escape(FIT_HEADER.encode()))
CODA = Format("CODA", "coda", together=True)
TEXT = Format("text table", "draws_tables.csv_files")

FILES = (
    FIT,
    Format("NumPy", "arrays.numpy_files", rb"\x93NUMPY|PK\x03\x04|PK\x05\x06"),
    Format("netCDF", "arviz.netcdf", rb"\x89HDF|CDF[\1\2\5]", has_groups=True),
    Format("Parquet", "draws_tables.parquet", rb"PAR1"),
    R_DATA,
    JSON,
    Format("Stan CSV", "stan.csv_files", rb"(?s).*?# *(stan_version|method = )", together=True),
)
_FRAMES = (
    *(f"{package}.DataFrame" for package in ("pandas", "polars", "dask", "dask_expr")),
    "polars.LazyFrame",
    "pyarrow.Table",
    "pyarrow.RecordBatch",
)


@runtime_checkable
class _WithRunSet(Protocol):
    """A CmdStanPy fit, or a wrapper of one, keeps its files in a run set."""

    runset: Any


def is_frame(source: object) -> bool:
    """Tell whether this is a data frame of pandas, Polars, Dask or Arrow."""
    return is_instance(source, *_FRAMES)


def _is_xarray(source: object) -> bool:
    """Tell whether this is a labelled array, or a dataset or tree of them, as ArviZ's are."""
    is_collection = isinstance(source, Mapping) and comes_from(
        source, "xarray", "arviz", "datatree"
    )
    return is_collection or is_instance(source, "xarray.DataArray")


def is_dict(source: object) -> bool:
    """Tell whether this is a plain dict, which has no format: each entry may have its own."""
    return isinstance(source, Mapping) and not _is_xarray(source)


def format_of_object(source: object) -> Format:
    """Choose the reader for an object in memory by its type, or refuse it."""
    if type(source).__name__.startswith("ELPDData"):
        raise InputError(
            "This is a result of ArviZ's loo or waic, not draws. Pass the ArviZ object that it was "
            "computed from, or its pointwise values to Score.from_pointwise."
        )
    if _is_xarray(source):
        return Format("xarray", "arviz.xarrays", has_groups=True)
    if is_frame(source):
        return Format("data frame", "draws_tables.frames")
    if isinstance(source, _WithRunSet) or comes_from(source, "cmdstanpy"):
        return Format("CmdStanPy", "stan.cmdstanpy_fits")
    if isinstance(source, ArrayConvertible | list | tuple):
        return ARRAY
    if isinstance(source, Generator | Set):
        raise InputError(f"A {type(source).__name__} has no fixed order. Pass sorted(...) of it.")
    if callable(source):
        raise InputError("To score a function, wrap it: LogLik.from_function(fn, n_obs).")
    raise InputError(
        f"Cannot read a log-likelihood from a value of type {type(source).__name__}. Give an array "
        "shaped (draw, obs) or (chain, draw, obs), an ArviZ object, a data frame or a file's path."
    )


def format_of(path: Path) -> Format:
    """Choose the reader for a file by its first bytes. A folder is a Zarr store."""
    if path.is_dir():
        return ZARR
    if path.suffix.lower() == ".stan":
        raise InputError(f"{path} is a Stan program, not draws. Pass from_stan(program, data).")
    start = first_bytes(path).removeprefix(b"\xef\xbb\xbf")
    for candidate in FILES:
        if re.match(candidate.content, start):
            return candidate
    if re.match(rb"\x80[\2-\5]", start):
        raise InputError(
            f"{path} is a Python pickle, which could run code and is never loaded. Save the "
            "log-likelihood with numpy.save or idata.to_netcdf."
        )
    return CODA if is_coda(path) else TEXT
