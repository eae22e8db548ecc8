"""The one way in from R, through which no exception or warning escapes as Python's."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import heldout
from heldout.r import answers, sources
from heldout.results.result import Result
from heldout.scoring.options import Options
from heldout.support.errors import HeldoutWarning, InputError, NewGroupsWarning
from heldout.support.extras import MissingExtraError
from heldout.support.progress import listener

VERSION = heldout.__version__


def call(
    name: str,
    arguments: Sequence[Any],
    options: Mapping[str, Any] | None,
    on_progress: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Call a function of `sources`, of `answers` or of heldout itself.

    The answer has the `value`, or an `error` with its `cause`, and the messages of any `warnings`.
    A result comes as plain vectors. Its findings are there, and so are not among the warnings.
    """
    listener.set(on_progress)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        for category in (HeldoutWarning, NewGroupsWarning):
            warnings.simplefilter("always", category)
        try:
            value = _function(name)(*arguments, **(options or {}))
            if isinstance(value, Result) and not name.startswith("sources."):
                value = answers.of_result(value)
                caught = [one for one in caught if one.category is not HeldoutWarning]
        except (InputError, MissingExtraError) as error:
            cause = "input" if isinstance(error, InputError) else "extra"
            return {"error": answers.in_r(str(error)), "cause": cause}
        except Exception as error:  # R shows no traceback, whatever has gone wrong.
            return {"error": f"{type(error).__name__}: {error}", "cause": "python"}
    return {"value": value, "warnings": [str(one.message) for one in caught]}


def option_names(name: str) -> list[str]:
    """Return the keywords that one of heldout's functions takes."""
    own = list(inspect.signature(_function(name)).parameters)[1:]
    return own + [field.name for field in fields(Options) if "options" in own]


def _function(name: str) -> Callable[..., Any]:
    if name == "option_names":
        return option_names
    home, _, own = name.rpartition(".")
    return getattr({"": heldout, "sources": sources, "answers": answers}[home], own)
