"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from heldout.support.wording import plain

# Work that ends sooner shows no bar, which would only flicker.
_QUIET_SECONDS = 0.5


@contextmanager
def tracking(what: str, total: int, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield the function that adds an amount to it, out of `total`.

    With `wanted` None, the bar appears only on a terminal and only after half a second.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    shown = on_terminal if wanted is None else wanted
    due = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
    done = 0.0
    bar: Any = None

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, bar
            done = min(done + amount, total)
            if shown and bar is None and time.monotonic() >= due:
                bar = stack.enter_context(_new_bar(transient=on_terminal))
                bar.add_task(plain(what), total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance


def announce(message: str) -> None:
    """Print a line to standard error, to explain a wait such as that for a compiler."""
    print(f"heldout: {message}", file=sys.stderr)


def _new_bar(*, transient: bool) -> Any:
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=transient,
        redirect_stdout=False,
    )
