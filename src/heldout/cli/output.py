"""What every command does with its result, or with a refusal."""

import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import click

import heldout
from heldout.cli.destinations import check_destination, save_plot, save_report
from heldout.cli.options import Command, bundle
from heldout.support.errors import HeldoutWarning, InputError
from heldout.support.extras import MissingExtraError
from heldout.support.progress import waiting, working
from heldout.support.wording import listing, plain

BAD_INPUT, UNRELIABLE, INTERRUPTED = 2, 3, 130

_output_options = bundle(
    click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON."),
    click.option("--report", metavar="FILE.html", help="Save a report that needs no network."),
    click.option("--plot", metavar="FILE", help="Save the main plots as .png, .svg or .pdf."),
    click.option("--strict", is_flag=True, help="Exit with status 3 if the result is unreliable."),
)


class Printout(NamedTuple):
    result: Any
    preamble: Sequence[str] = ()
    """This text is printed above the result."""
    criteria: Callable[[], Any] = lambda: None
    """This makes the table of criteria for the report of one score."""
    predict: Callable[[], Any] = lambda: None
    """This makes the predictions for the report of one score."""
    fits: dict[str, Any] | None = None
    """The report draws the curves of these fits."""
    conclusion_first: bool = False
    condensed: Any = None
    """If this is given, it stands for the result in the text."""
    further: Sequence[Any] = ()
    """These results follow the main one in the text, the JSON and the report."""
    appendix: Sequence[str] = ()
    """This text is printed last."""
    save: Callable[[], Sequence[Path]] = lambda: ()
    """This writes the command's own files, and returns them."""


def predictor(
    source: Any, result: Any, given: dict[str, Any], estimates: Any = None
) -> Callable[[], Any]:
    """Return a function that gives the predictions for one score's report, or gives None.

    They start from the score's LOO `estimates`, if those are given.
    """
    from heldout.predicting.on_demand import may_predict, quiet_predictions, reusable
    from heldout.results.score import Score
    from heldout.scoring.options import Options

    options = Options(**given)
    if isinstance(result, Score) and may_predict(source, result, options):
        return functools.partial(quiet_predictions, source, options, reusable(estimates))
    return lambda: None


def with_sensitivity(result: Any, models: Any, options: dict[str, Any]) -> Any:
    """Attach a check of the priors of one model, or of the verdicts on a dict of them."""
    if isinstance(models, dict) and result.criterion != "loo":
        raise InputError("--sensitivity checks the verdicts of LOO. Leave out --criterion.")
    if isinstance(models, dict) and result.models[0].score.separation is not None:
        raise InputError("--sensitivity checks the verdicts of plain LOO. Leave out --near.")
    others = "criterion", "weights", "near", "radius"
    own = {name: value for name, value in options.items() if name not in others}
    return replace(result, sensitivity=heldout.sensitivity(models, **own))


def presents_result(compute: Callable[..., Printout]) -> Command:
    """Turn a function that returns a result into the body of a command."""

    @functools.wraps(compute)
    @_exit_statuses()
    def command(
        *, as_json: bool, report: str | None, plot: str | None, strict: bool, **arguments: Any
    ) -> None:
        check_destination("--report", report, arguments)
        check_destination("--plot", plot, arguments)
        with warnings.catch_warnings(record=True) as caught, waiting(f"heldout {compute.__name__}"):
            warnings.simplefilter("always", HeldoutWarning)
            shown = compute(**arguments)

        result = shown.result
        lost = _echo(_json(shown) if as_json else _text(shown))
        _echo_warnings(caught, findings_shown=not as_json)
        # The result is printed first, so that neither a full disk nor a closed pipe costs it.
        with warnings.catch_warnings(record=True) as caught:
            with waiting("Saving"):
                saved = shown.save()
            if saved:
                _echo(plain(f"heldout: saved {listing(saved, most=len(saved))}"), err=True)
            with waiting("Saving"):
                if report is not None:
                    criteria, predicted = shown.criteria(), shown.predict()
                    save_report(result, criteria, predicted, shown.fits, [*shown.further], report)
                if plot is not None:
                    save_plot(result, shown.further, plot)
        _echo_warnings(caught, findings_shown=False)
        if lost is not None:
            _fail_for_output(lost)
        if strict and not all(one.reliable for one in (result, *shown.further)):
            sys.exit(UNRELIABLE)

    return _output_options(command)


@working("Writing the result")
def _text(shown: Printout) -> str:
    from heldout.report.text import render_text

    results = (shown.result if shown.condensed is None else shown.condensed, *shown.further)
    texts = [render_text(one, conclusion_first=shown.conclusion_first) for one in results]
    return "\n\n".join([*shown.preamble, *texts, *shown.appendix])


@working("Writing the result")
def _json(shown: Printout) -> str:
    """Write one document, which loads as the main result."""
    text: str = shown.result.to_json()
    if not shown.further:
        return text
    further = [json.loads(one.to_json()) for one in shown.further]
    return json.dumps(json.loads(text) | {"further": further})


@contextmanager
def _exit_statuses() -> Iterator[None]:
    """Exit on a refusal or on Ctrl-C. Click's status would be 1, as that of a crash is."""
    try:
        yield
    except (InputError, MissingExtraError) as error:
        _echo(f"heldout: error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        _echo("\nheldout: interrupted", err=True)
        sys.exit(INTERRUPTED)


@contextmanager
def reporting_lost_output() -> Iterator[None]:
    """Report a failure to write what Click prints itself, such as the help."""
    try:
        yield
    except OSError as error:
        if _echo("", end="") is None:
            raise
        _fail_for_output(error)


def _fail_for_output(error: OSError) -> NoReturn:
    _echo(f"heldout: error: Cannot write to standard output: {error.strerror}.", err=True)
    sys.exit(BAD_INPUT)


def _echo(text: str, *, err: bool = False, end: str = "\n") -> OSError | None:
    """Print, and return any error in writing. A closed pipe, as after `| head`, is no error."""
    stream = sys.stderr if err else sys.stdout
    # A name that the output's encoding lacks is spelled out, and does not cost the result.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        click.echo(
            (text + end).encode(encoding, "backslashreplace").decode(encoding), nl=False, err=err
        )
    except OSError as error:
        # Python flushes once more as it exits, and would complain again.
        with suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return None if isinstance(error, BrokenPipeError) else error
    return None


def _echo_warnings(caught: list[warnings.WarningMessage], *, findings_shown: bool) -> None:
    """Print the warnings, without the findings that they quote if those were just printed."""
    for warning in (one.message for one in caught):
        summary = warning.summary if isinstance(warning, HeldoutWarning) else None
        _echo(f"heldout: warning: {summary if findings_shown and summary else warning}", err=True)
