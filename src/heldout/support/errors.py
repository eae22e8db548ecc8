"""The error and the warning that users see."""

import inspect
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from heldout.support.progress import make_way
from heldout.support.wording import listing, plain


class InputError(ValueError):
    """Raised for bad input. The message names the place and the remedy."""

    def __init__(self, message: str) -> None:
        # Messages quote users' files, and end up on terminals.
        super().__init__("\n".join(plain(line) for line in message.split("\n")))


class HeldoutWarning(UserWarning):
    """Issued once per call for a result that is not reliable."""

    summary: str | None = None
    """The message without the findings that it quotes, if it quotes any."""


class NewGroupsWarning(UserWarning):
    """Issued when rows to be predicted belong to groups that were not fitted."""


def warn_quoting(summary: str, findings: Iterable[str]) -> None:
    """Issue a `HeldoutWarning` whose text is the summary followed by the findings' messages."""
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
    make_way()
    warnings.warn(warning, stacklevel=level)


@contextmanager
def concerning(place: str) -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with `place`, such as a file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option whose value is not one of the choices, and list those."""
    if not isinstance(value, str) or value not in choices:
        known = listing([repr(choice) for choice in choices], "or", most=len(choices))
        raise InputError(f"{option} must be {known}, not {value!r}.")
