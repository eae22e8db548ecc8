"""Letting one thread at a time into a user's functions."""

import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Turns:
    """A lock that can be pickled. A copy in another process is a new, unlocked one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Turns, ()


class TakingTurns(Generic[P, T]):
    """Wraps a function so that it is called only while the lock of `turns` is held.

    Compiled models often keep state between calls, so two threads must not be in them at once.
    """

    def __init__(self, function: Callable[P, T], turns: Turns) -> None:
        self.function, self.turns = function, turns

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        with self.turns.lock:
            return self.function(*args, **kwargs)
