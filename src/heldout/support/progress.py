"""One line on standard error that says what a long call is doing.

Every public function is marked `working`, so none can be silent for long. Its steps add themselves
to the line with `waiting`, or with `tracking` if they can count their work:

    0:12 Comparing the models > Scoring 'zinb' > Integrating [####------] 45%, 0:09 left

The line is rewritten after a carriage return, which terminals and notebooks both understand.
"""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from heldout.support.wording import display_width, plain

P = ParamSpec("P")
T = TypeVar("T")

# A step that ends sooner is not shown, as it would only flicker.
_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_REDRAWS = 0.2
_BAR_WIDTH, _USUAL_COLUMNS = 10, 80

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""A host with a console of its own, such as R, sets this to be given the line instead.

It is called only on the host's own thread, and so only as a step begins or advances.
"""


def working(what: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorate a public function, so that a long call shows `what`. It obeys any `progress=`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*arguments: P.args, **options: P.kwargs) -> T:
            wanted = options.get("progress")
            with waiting(what, None if wanted is None else bool(wanted)):
                return function(*arguments, **options)

        return call

    return decorate


@contextmanager
def waiting(what: str, wanted: bool | None = None) -> Iterator[None]:
    """Show a step of unknown length, as `tracking` does."""
    with tracking(what, 0, wanted):
        yield


@contextmanager
def tracking(what: str, total: int, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Show a step, and yield the function that adds an amount to its work done, out of `total`.

    With `wanted` None it is shown in a terminal or a notebook, once it has lasted a second. False
    hides it and the steps within it. True, on the outermost step, shows them at once and anywhere.
    """
    step, outer = _Step(what, total), _is_shown.get()
    is_outermost = outer is None and _line.taken.acquire(blocking=False)
    if is_outermost and wanted is None:
        is_shown = listener.get() is not None or _is_watched()
    else:
        is_shown = bool(is_outermost or outer) and wanted is not False

    def advance(amount: float) -> None:
        step.done, step.advanced = min(step.done + amount, total), time.monotonic()
        if is_shown:
            _line.notice()

    try:
        _is_shown.set(is_shown)
        if is_shown:
            _line.add(step, at_once=bool(wanted))
        yield advance
    finally:
        _is_shown.set(outer)
        if is_shown:
            _line.remove(step)
        if is_outermost:
            _line.taken.release()


def announce(message: str) -> None:
    """Print a line to standard error, to explain a wait such as that for a compiler."""
    make_way()
    print(f"heldout: {message}", file=sys.stderr)


def make_way() -> None:
    """Erase the line for a moment, so that a message can be printed."""
    _line.hidden_until = time.monotonic() + _SECONDS_BETWEEN_REDRAWS
    _line.write("")


@dataclass(eq=False)
class _Step:
    what: str
    total: int
    done: float = 0
    began: float = field(default_factory=time.monotonic)
    advanced: float = 0
    """The time at which `done` last grew."""

    def text(self, now: float, *, in_full: bool) -> str:
        if not self.total:
            return plain(self.what)
        share = self.done / self.total
        if not in_full:
            return f"{plain(self.what)} {int(100 * share)}%"
        bar = ("#" * int(_BAR_WIDTH * share)).ljust(_BAR_WIDTH, "-")
        text = f"{plain(self.what)} [{bar}] {int(100 * share)}%"
        left = self.began + (self.advanced - self.began) / share - now if share else 0
        return f"{text}, {_clock(left)} left" if left >= 1 else text


class _Line:
    """The steps that are running, outermost first. A thread redraws them, even in a long step."""

    def __init__(self) -> None:
        self.taken = threading.Lock()
        """The outermost call holds this. Calls on other threads, such as its refits, are hidden."""
        self.steps: list[_Step] = []
        self.written, self.hidden_until, self.at_once = "", 0.0, False
        self._ended = threading.Event()
        self._redrawing: threading.Thread | None = None

    def add(self, step: _Step, *, at_once: bool) -> None:
        self.steps.append(step)
        if len(self.steps) == 1:
            self.at_once = at_once
            self._ended.clear()
            if listener.get() is None:
                self._redrawing = threading.Thread(target=self._redraw, daemon=True)
                self._redrawing.start()
        self.notice()

    def remove(self, step: _Step) -> None:
        self.steps.remove(step)
        if not self.steps:
            self._ended.set()
            if self._redrawing is not None:
                self._redrawing.join()
            self._redrawing = None
            self.write("")

    def notice(self) -> None:
        """Pass on a change that cannot wait for the next redraw."""
        if (tell := listener.get()) is not None:
            tell(self._text())
        elif self.at_once and self._redrawing is not None:
            self.write(self._text())

    def write(self, text: str) -> None:
        before, self.written = self.written, text
        if text != before:
            blanks = " " * (display_width(before) - display_width(text))
            # Losing the terminal must not cost the result.
            with suppress(OSError):
                print(f"\r{text}{blanks}", end="" if text else "\r", file=sys.stderr, flush=True)

    def _redraw(self) -> None:
        due = time.monotonic() + (0 if self.at_once else _QUIET_SECONDS)
        while not self._ended.wait(_SECONDS_BETWEEN_REDRAWS):
            if time.monotonic() >= max(due, self.hidden_until):
                self.write(self._text())

    def _text(self) -> str:
        now, quiet = time.monotonic(), 0 if self.at_once else _QUIET_SECONDS
        if not (running := self.steps.copy()):
            return ""
        steps = running[:1] + [step for step in running[1:] if now - step.began >= quiet]
        # The outermost count says the most about the whole wait.
        counted = next((step for step in steps if step.total), None)
        parts = [step.text(now, in_full=step is counted) for step in steps]
        return _fitted(_clock(now - steps[0].began), parts)


def _fitted(clock: str, parts: list[str]) -> str:
    """Join the parts within the terminal's width, as a line that wraps cannot be rewritten."""
    columns = 0
    with suppress(OSError):
        columns = os.get_terminal_size(2).columns
    room = (columns or _USUAL_COLUMNS) - len(clock) - 2
    while len(parts) > 1 and display_width(" > ".join(parts)) > room:
        parts = parts[1:]
    text = " > ".join(parts)
    while text and display_width(text) > room:
        text = text[1:]
    return f"{clock} {text}"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _is_watched() -> bool:
    """Tell whether standard error is a terminal or a Jupyter notebook."""
    stream = sys.stderr
    return type(stream).__module__.startswith("ipykernel") or bool(stream and stream.isatty())


_line = _Line()
# This is None outside any step.
_is_shown: ContextVar[bool | None] = ContextVar("is_shown", default=None)
