"""Small pieces of the sentences that users read."""

import re
import unicodedata
from collections.abc import Sequence

# Control characters, line separators and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Return a user's text with control characters written as escapes, so it is safe to print."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(text))


def display_width(text: str) -> int:
    """Return the number of a terminal's columns that a text takes."""
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return '1 draw' or '4,000 draws'."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(
    items: Sequence[object], conjunction: str = "and", *, most: int = 8, total: int | None = None
) -> str:
    """Return 'a, b and c', or 'a, b and 7 more'. `total` counts items that were not passed."""
    shown = [str(item) for item in items[:most]]
    hidden = (len(items) if total is None else total) - len(shown)
    if hidden > 0:
        shown.append(f"{hidden:,} more")
    if len(shown) <= 1:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}"
