"""What every command does with its result, or with a refusal."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from heldout.cli.options import Command, bundle
from heldout.support.errors import HeldoutWarning, InputError
from heldout.support.extras import MissingExtraError

BAD_INPUT, UNRELIABLE = 2, 3

_output_options = bundle(
    click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON."),
    click.option("--strict", is_flag=True, help="Exit with status 3 if the result is unreliable."),
)


class Shown(NamedTuple):
    result: Any
    preamble: Sequence[str] = ()
    """Text to print above it."""


def presents_result(compute: Callable[..., Shown]) -> Command:
    """Turn a function that returns a result into the body of a command."""

    @functools.wraps(compute)
    def command(*, as_json: bool, strict: bool, **arguments: Any) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", HeldoutWarning)
                result, preamble = compute(**arguments)
        except (InputError, MissingExtraError) as error:
            click.echo(f"heldout: error: {error}", err=True)
            sys.exit(BAD_INPUT)

        click.echo(result.to_json() if as_json else "\n\n".join([*preamble, str(result)]))
        for warning in caught:
            message = str(warning.message)
            if warning.category is HeldoutWarning and not as_json:
                # The findings were just printed in full.
                message = message.partition(" [")[0]
            click.echo(f"heldout: warning: {message}", err=True)
        if strict and not result.reliable:
            sys.exit(UNRELIABLE)

    return _output_options(command)
