"""The error and the warning that users see."""

import inspect
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from heldout.support.wording import listing, plain


class InputError(ValueError):
    """This refuses bad input. The message names the place and the remedy."""

    def __init__(self, message: str) -> None:
        # Messages quote users' files, and end up on terminals.
        super().__init__("\n".join(plain(line) for line in message.split("\n")))


class HeldoutWarning(UserWarning):
    """This is issued once per call for a result that is not reliable."""

    summary: str | None = None
    """The message without the findings that it quotes, if it quotes any."""


class NewGroupsWarning(UserWarning):
    """This says how many groups of the rows to be predicted were not among the fitted ones."""


def warn_quoting(summary: str, findings: Iterable[str]) -> None:
    """Issue a warning that sums up, and then gives each finding in full."""
    warning = HeldoutWarning(plain(" ".join([summary, *findings])))
    warning.summary = summary
    _issue(warning)


def warn(message: str, category: type[Warning] = HeldoutWarning) -> None:
    _issue(category(plain(message)))


def _issue(warning: Warning) -> None:
    """Issue a warning, attributed to the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("heldout."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


@contextmanager
def concerning(place: str) -> Iterator[None]:
    """Put the model or file being worked on in front of any refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        known = listing([repr(choice) for choice in choices], "or", most=len(choices))
        raise InputError(f"{option} must be {known}, not {value!r}.")
