"""Writing a result as JSON. The format is described in docs/reference/results.md.

A record stores its fields, less those whose metadata has `stored` set to False. It may also list
`DERIVED` attributes, which are written for other programs to read, and computed afresh on loading.
"""

import json
import math
from dataclasses import Field, fields
from typing import Any, get_type_hints

import numpy as np

from heldout.support.version import __version__

FORMAT_VERSION = 3


def encode(result: object) -> str:
    header = {
        "format": "heldout",
        "format_version": FORMAT_VERSION,
        "heldout_version": __version__,
        "kind": type(result).__name__.lower(),
    }
    return json.dumps(header | _plain(result), allow_nan=False)


def stored_name(attribute: Field[Any]) -> str | None:
    """Return a field's key in the JSON, or None if it has none.

    A field whose metadata has `stored_as` is written from the attribute of that name.
    """
    if not attribute.metadata.get("stored", True):
        return None
    return attribute.metadata.get("stored_as", attribute.name)


def _plain(value: Any) -> Any:
    """Return a value that strict JSON can hold. NaN becomes null, and an infinity text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        ready = kind in "biuU" or (kind == "f" and np.isfinite(value).all())
        return value.tolist() if ready else _plain(value.tolist())
    if callable(value):
        return None
    if type(value) in (list, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, tuple):
        # A named tuple is stored by the names of its fields, as `decoding` reads it.
        return _plain(dict(zip(get_type_hints(type(value)), value, strict=True)))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    names = [*getattr(value, "DERIVED", ()), *filter(None, map(stored_name, fields(value)))]
    return {name: _plain(getattr(value, name)) for name in names}
