"""The alphabetical order of text, which decides the baseline of a factor.

It is R's under a usual locale such as en_US, which is the default of the Unicode Collation
Algorithm (Unicode Technical Standard 10): spaces and signs, then digits, then letters. Accents
only break ties, and capitals only the ties that are left. Python's own order would put "Treated"
before "control", and "Forêt" before "Étang". The machine's locale is never consulted.
"""

import unicodedata
from typing import Any

# These orders are those that R's sort() gives: tests/labels/alphabet.R.
_SIGNS = "\t _-\u2013\u2014,;:!¡?¿.·'\"«»()[]{}§¶@*/\\&#%`^°©®+±÷\u00d7<=>¬|~\u2212≤≥¤¢$£¥€"
_ACCENTS = (
    "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335"
)
# Unicode sorts these as variants of other characters, but does not decompose them.
_VARIANTS = str.maketrans(
    {"ø": "o\u0338", "đ": "d\u0335", "ħ": "h\u0335", "ł": "l\u0335"}
    | {"ð": "d\u0336", "æ": "a\u0336e", "œ": "o\u0336e", "ß": "s\u0336s"}
    | {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
)


def alphabetical(text: str) -> Any:
    """Return the key that sorts text as R does.

    >>> sorted(["Treated", "control", "Forêt", "Étang", "10+", "<5"], key=alphabetical)
    ['<5', '10+', 'control', 'Étang', 'Forêt', 'Treated']
    """
    letters, accents = [], []
    for char in unicodedata.normalize("NFKD", text).lower().translate(_VARIANTS):
        if unicodedata.combining(char):
            accents.append(_rank(char, _ACCENTS))
        else:
            letters.append((char.isalnum(), _rank(char, _SIGNS)))
            accents.append(-1)
    return letters, accents, [char.isupper() for char in text], text


def casefolded(text: str) -> Any:
    """Return the key by which the fits in saved format 1 ordered their levels."""
    return text.casefold(), text.swapcase()


def _rank(char: str, order: str) -> int:
    return order.index(char) if char in order else len(order) + ord(char)
