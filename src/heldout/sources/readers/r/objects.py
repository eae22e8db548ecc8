"""R's saved objects as plain values. Nothing in the file is evaluated.

Only rdata's parser is used: its converter drops the attributes in which draws objects keep their
chains, and some their values.
"""

import math
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.types import Array
from heldout.sources.blocks import limits
from heldout.sources.opening import Unchanged, open_bytes, refusing_damage
from heldout.support.errors import InputError
from heldout.support.extras import require

KIND = "R data"

_set_aside: dict[Unchanged, "RValue"] = {}


class RValue:
    """One object of rdata's tree. Compact sequences are expanded only when they are asked for."""

    def __init__(self, node: Any) -> None:
        node = _followed(node)
        self._attributes = node.attributes
        # ALTREP is a sequence, numbers that are to be shown as text, or a wrapper of any vector.
        self._compact = ""
        if node.info.type.name == "ALTREP":
            info, state, self._attributes = node.value
            self._compact = _symbol(info.value[0])
            node = state if self._compact.startswith("compact") else state.value[0]
        self._node = node

    @property
    def is_workspace(self) -> bool:
        return self._node.info.type.name == "LIST"

    @cached_property
    def attributes(self) -> dict[str, "RValue"]:
        return dict(_pairs(self._attributes))

    @cached_property
    def numbers(self) -> Array | None:
        """Return the flat values of a numeric or logical object, with NA as NaN."""
        if self._compact.startswith("compact"):
            length, start, step = self._node.value
            if not length <= limits.MAX_DRAWS:
                raise ValueError(f"a sequence claims {length:.0f} values")
            return start + step * np.arange(int(length))
        if self._compact:
            return RValue(self._node).numbers if self._compact.startswith("wrap") else None
        if self._node.info.type.name not in ("REAL", "INT", "LGL"):
            return None
        values = self._node.value
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values

    @cached_property
    def strings(self) -> list[str]:
        """Return the values of a character vector, with NA as empty text."""
        return [text or "" for text in self.strings_or_none]

    @cached_property
    def strings_or_none(self) -> list[str | None]:
        if self._compact == "deferred_string":
            numbers = RValue(self._node).numbers
            values = [] if numbers is None else numbers.tolist()
            return [None if math.isnan(number) else f"{number:.15g}" for number in values]
        if self._compact:
            return RValue(self._node).strings_or_none if self._compact.startswith("wrap") else []
        if self._node.info.type.name != "STR":
            return []
        stored = (item.value for item in self._node.value)
        return [None if one is None else one.decode(errors="backslashreplace") for one in stored]

    @cached_property
    def items(self) -> list[tuple[str, "RValue"]]:
        """Return the members of a list or workspace, with their names."""
        if self.is_workspace:
            return _pairs(self._node)
        if self._node.info.type.name != "VEC":
            return []
        names = self.text("names") or [""] * len(self._node.value)
        return list(zip(names, map(RValue, self._node.value), strict=True))

    def text(self, attribute: str) -> list[str]:
        """Return the strings of an attribute such as "names", or none if it is absent."""
        return self.attributes[attribute].strings if attribute in self.attributes else []

    def counts(self, attribute: str) -> list[int]:
        """Return the whole numbers of an attribute such as "dim", or none if it is absent."""
        numbers = self.attributes[attribute].numbers if attribute in self.attributes else None
        return [] if numbers is None else [int(number) for number in numbers[:64]]

    def is_a(self, *classes: str) -> bool:
        return any(name in classes for name in self.text("class"))

    @property
    def array(self) -> Array | None:
        """Return the numbers in the object's own shape."""
        if self.numbers is None:
            return None
        shape = self.counts("dim") or [len(self.numbers)]
        if math.prod(shape) != len(self.numbers):
            raise ValueError(
                f"an array claims the shape {shape} but has {len(self.numbers)} values"
            )
        return self.numbers.reshape(shape, order="F")

    @property
    def dimnames(self) -> list[tuple[str, "RValue"]]:
        return self.attributes["dimnames"].items if "dimnames" in self.attributes else []

    @property
    def last_names(self) -> list[str]:
        """Return the names along the last axis: a matrix's columns."""
        return self.dimnames[-1][1].strings if self.dimnames else []


def _followed(node: Any) -> Any:
    return node.referenced_object if node.info.type.name == "REF" else node


def _symbol(node: Any) -> str:
    return _followed(node).value.value.decode(errors="backslashreplace")


def _pairs(node: Any) -> list[tuple[str, RValue]]:
    pairs = []
    while node is not None and node.info.type.name == "LIST":
        pairs.append((_symbol(node.tag) if node.tag else "", RValue(node.value[0])))
        node = node.value[1]
    return pairs


def set_aside(path: Path, root: RValue) -> None:
    """Keep a parsed file for the next call of `parse`.

    A file is first parsed to see if it is a saved result. If it holds draws, that work is reused.
    """
    _set_aside.clear()
    _set_aside[Unchanged.of(path)] = root


def parse(path: Path) -> RValue:
    if (root := _set_aside.pop(Unchanged.of(path), None)) is not None:
        return root
    require("rdata.parser", extra="r", purpose=f"Reading {path}")
    from heldout.sources.readers.r.parser import tree_of

    with refusing_damage(path, KIND), warnings.catch_warnings(action="ignore"):
        content = _content(path)
        try:
            return RValue(tree_of(content))
        except (ValueError, NotImplementedError, RecursionError) as error:
            if isinstance(error, ValueError) and "RObjectType" not in str(error):
                raise
            raise InputError(
                f"{path} is damaged, or holds a kind of object that cannot be read. "
                "Save only the draws: saveRDS(log_lik(fit), file), "
                "saveRDS(loo::extract_log_lik(fit), file), or NIMBLE's $samples."
            ) from error


def _content(path: Path) -> bytearray:
    content = bytearray()
    with open_bytes(path) as file:
        while piece := file.read(2**22):
            content += piece
            if max(len(content), path.stat().st_size) > limits.MAX_LOADED_BYTES:
                raise InputError(
                    f"{path} is past the limit of {limits.MAX_LOADED_BYTES:,} bytes for R data, "
                    "which is read whole. Write the log-likelihood as CSV or Parquet."
                )
    return content
