"""What every command does with its result, or with a refusal."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click

from heldout.cli.options import Command, bundle
from heldout.support.errors import HeldoutWarning, InputError
from heldout.support.extras import MissingExtraError
from heldout.support.files import write_atomically
from heldout.support.wording import listing

BAD_INPUT, UNRELIABLE, INTERRUPTED = 2, 3, 130
_ENDINGS = {"--plot": (".png", ".svg", ".pdf"), "--report": (".html", ".htm")}

_output_options = bundle(
    click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON."),
    click.option("--report", metavar="FILE.html", help="Save a report that needs no network."),
    click.option("--plot", metavar="FILE", help="Save the main plots as .png, .svg or .pdf."),
    click.option("--strict", is_flag=True, help="Exit with status 3 if the result is unreliable."),
)


class Shown(NamedTuple):
    result: Any
    preamble: Sequence[str] = ()
    """Text to print above it."""
    criteria: Any = None
    """A table for the report of one score."""


def presents_result(compute: Callable[..., Shown]) -> Command:
    """Turn a function that returns a result into the body of a command."""

    @functools.wraps(compute)
    @_interruptible()
    def command(
        *, as_json: bool, report: str | None, plot: str | None, strict: bool, **arguments: Any
    ) -> None:
        with _refusing():
            _check_destination("--report", report)
            _check_destination("--plot", plot)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", HeldoutWarning)
                result, preamble, criteria = compute(**arguments)

        _echo(result.to_json() if as_json else "\n\n".join([*preamble, str(result)]))
        _echo_warnings(caught, findings_shown=not as_json)
        # The result is printed first, so that a full disk does not cost the work.
        with _refusing(), warnings.catch_warnings(record=True) as caught:
            if report is not None:
                _save_report(result, criteria, report)
            if plot is not None:
                _save_plot(result, plot)
        _echo_warnings(caught, findings_shown=False)
        if strict and not result.reliable:
            sys.exit(UNRELIABLE)

    return _output_options(command)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Click would exit with 1, which a script cannot tell from a crash."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nheldout: interrupted", err=True)
        sys.exit(INTERRUPTED)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (InputError, MissingExtraError) as error:
        click.echo(f"heldout: error: {error}", err=True)
        sys.exit(BAD_INPUT)


def _echo(text: str) -> None:
    """A name that the output's encoding lacks is spelled out, and does not cost the result."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def _echo_warnings(caught: list[warnings.WarningMessage], *, findings_shown: bool) -> None:
    for warning in caught:
        message = str(warning.message)
        if warning.category is HeldoutWarning and findings_shown:
            message = message.partition(" [")[0]
        click.echo(f"heldout: warning: {message}", err=True)


def _check_destination(option: str, given: str | None) -> None:
    """Before the long work. The ending also keeps a slip from overwriting an input."""
    if given is None:
        return
    if Path(given).suffix.lower() not in _ENDINGS[option]:
        endings = listing(_ENDINGS[option], "or")
        raise InputError(f"{option} {given}: give a file name that ends in {endings}.")
    try:
        path = Path(given).resolve()
        usable = not path.is_dir() and path.parent.is_dir() and os.access(path.parent, os.W_OK)
    except OSError as error:
        raise InputError(f"{option} {given}: {error.strerror}. Choose another file.") from error
    if not usable:
        raise InputError(f"{option} {given}: choose a file in a writable folder that exists.")


def _save_report(result: Any, criteria: Any, path: str) -> None:
    from heldout.report.page import render_page

    write_atomically(path, render_page(result, criteria))


def _save_plot(result: Any, path: str) -> None:
    from heldout.report.plot.files import main_panels, picture

    if not (panels := main_panels(result)):
        raise InputError("This result is only a total, with nothing to plot. Leave out --plot.")
    write_atomically(path, picture(panels, Path(path).suffix[1:].lower()))
