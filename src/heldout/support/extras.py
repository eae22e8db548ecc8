"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any


class MissingExtraError(ImportError):
    """An optional dependency is needed and not installed."""


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}. Install heldout's '{extra}' extra: "
            f'pip install ".[{extra}]" in the heldout folder.'
        ) from error
