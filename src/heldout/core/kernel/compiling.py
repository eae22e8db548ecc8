"""Compiling a kernel when it is first called, and keeping it on disk."""

import contextlib
import re
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from heldout.support.progress import announce

WHOLE, FLAG = numba.int64, numba.boolean
FLOATS, FLAGS = numba.float64[::1], numba.boolean[::1]
# A kernel's inputs are read-only, so that a user's read-only array needs no copy.
VECTOR, MATRIX = (numba.types.Array(numba.float64, n, "C", readonly=True) for n in (1, 2))

_IMPORT = re.compile(r"^from (heldout\.core\S*) import (\([^)]*|.*)", re.MULTILINE)
_loading = threading.Lock()


def kernel(purpose: str, *signature: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Decorate a function that Python calls. It runs without the interpreter's lock."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        loaded: list[Any] = []

        def call(*arguments: Any) -> None:
            if not loaded:
                with _loading, event.install_listener("numba:compile", _Notice(purpose)):
                    loaded[:] = loaded or [_compiled(function, signature)]
            loaded[0](*arguments)

        return call

    return decorate


def _compiled(function: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    # Numba renews its cache when the function's own file or its name changes, but it does not
    # watch the files that the function calls into.
    revision = zlib.crc32(b"".join(path.read_bytes() for path in sources_of(function.__module__)))
    function.__qualname__ = f"{function.__name__}_{revision:x}"

    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # With no writable folder for the cache, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def sources_of(module: str) -> list[Path]:
    """Return a module's file, and those in `core` that it imports, directly or not."""
    root, found, pending = Path(__file__).parents[3], set(), [module]
    while pending:
        path = root / f"{pending.pop().replace('.', '/')}.py"
        if path not in found and path.is_file():
            found.add(path)
            for origin, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
                pending += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return sorted(found)


class _Notice(event.Listener):  # type: ignore[misc]
    """This explains the wait once, however many routines are compiled."""

    def __init__(self, purpose: str) -> None:
        self.pending = [f"compiling its kernel for {purpose}, once for this installation..."]

    def on_start(self, _: Any) -> None:
        if self.pending:
            announce(self.pending.pop())

    def on_end(self, _: Any) -> None: ...
