"""Imports of optional dependencies."""

import sys
from importlib import import_module
from typing import Any


class MissingExtraError(ImportError):
    """An optional dependency is needed and not installed."""


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        # This interpreter's pip keeps the installed heldout, whether from a clone, a wheel or git.
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}. Install heldout's '{extra}' extra: "
            f'"{sys.executable}" -m pip install "heldout[{extra}]"'
        ) from error
