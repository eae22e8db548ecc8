"""Translating what Stan 2.32 accepted, and later versions removed, into today's Stan.

rstan is still at 2.32, so most published programs need this. The changes are those of the chapter
"Removed Features" in Stan's reference manual. The text keeps its lines, and text that is not valid
in either version is left for Stan's compiler to refuse.
"""

from collections.abc import Callable

from heldout.models.adapters.stan.language.old_functions import update_functions
from heldout.models.adapters.stan.language.tokens import (
    ASSIGNMENTS,
    TYPE,
    Token,
    levels,
    nested,
    split,
    text_at,
)

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LOGICAL = ("&&", "||")
_BETWEEN_OPERANDS = (*_LOGICAL, *ASSIGNMENTS, "?", ":", ",", "|", ";", "return", "in")


def modernised(code: str, compiles: Callable[[str], bool]) -> str:
    """Return code without comments in today's syntax. `compiles` asks Stan about a program."""
    root = nested(code)
    for tokens in levels(root):
        _update_arrays(tokens)
        _update_assignments(tokens)
    types = _Types(root)
    update_functions(root, compiles)
    for tokens in levels(root):
        _update_fabs(tokens, types)
        _update_conditions(tokens, types)
    return str(root)


def _after_type(tokens: list[Token], at: int) -> int:
    """Return the position after the bounds and sizes of the type whose first word is at `at`."""
    at += 1
    if text_at(tokens, at) == "<":
        while text_at(tokens, at) not in (">", ""):
            at += 1
        at += 1
    return at + (text_at(tokens, at) == "[")


def _starts_type(token: Token) -> bool:
    return token.text != "array" and bool(TYPE.fullmatch(token.text))


def _update_arrays(tokens: list[Token]) -> None:
    """Turn `real x[N]` into `array[N] real x`, and a function's `real[,]` into `array[,] real`."""
    for first in [one for one in tokens if _starts_type(one)]:
        start = tokens.index(first)
        end = _after_type(tokens, start)
        if text_at(tokens, start + 1) == "[" and all(
            one.text == "," for one in tokens[start + 1].inside
        ):
            sizes = tokens.pop(start + 1)
            # `real[]x` needs no space, and `real x` does.
            for following in tokens[start + 1 : start + 2]:
                following.space = following.space or " "
        elif text_at(tokens, end + 1) == "[" and tokens[end].is_word:
            sizes = tokens.pop(end + 1)
        else:
            continue
        tokens[start:start] = [Token("array", first.space), sizes]
        first.space = " "


def _update_assignments(tokens: list[Token]) -> None:
    """Turn `x <- 1` into `x = 1`, and `x[:][1] = y` into `x[:, 1] = y`, which is what it meant."""
    for start, first in enumerate(tokens):
        if not first.is_word or text_at(tokens, start - 1) not in ("", ";", "{", "(", "else"):
            continue
        end = start + 1
        while text_at(tokens, end) == "[":
            end += 1
        is_arrow = (text_at(tokens, end), text_at(tokens, end + 1)) == ("<", "-")
        # In `if (x<-1)`, the same signs are a comparison. Only a statement has a semicolon.
        if is_arrow and not tokens[end + 1].space and tokens[-1].text in (";", "{"):
            tokens[end : end + 2] = [Token("=", tokens[end].space)]
        if text_at(tokens, end) in ASSIGNMENTS and end - start > 2:
            joined, *others = tokens[start + 1 : end]
            for one in others:
                joined.inside += [Token(",", joined.end[:-1] + one.space), *one.inside]
                joined.end = one.end
            del tokens[start + 2 : end]


class _Types:
    """What the declarations say of an expression: whether it is surely an integer, or surely not.

    A name that is declared as both, in different scopes, counts as neither.
    """

    def __init__(self, root: Token) -> None:
        integers: set[str] = set()
        reals: set[str] = set()
        for tokens in levels(root):
            for at, one in enumerate(tokens):
                if _starts_type(one):
                    declared = text_at(tokens, _after_type(tokens, at))
                    (integers if one.text == "int" else reals).add(declared)
                elif one.text == "in":
                    # A loop over a range counts. Any other takes the elements of a container.
                    integers.add(text_at(tokens, at - 1))
                    if not any(later.text == ":" for later in tokens):
                        reals.add(text_at(tokens, at - 1))
        self.integers, self.reals = integers - reals, reals - integers

    def is_integer(self, expression: list[Token]) -> bool:
        if any(one.text in (*_COMPARISONS, *_LOGICAL) for one in expression):
            return not any(one.text == "?" for one in expression)
        return all(
            self.is_integer(one.inside)
            if one.text == "("
            else one.text in (*self.integers, "[", "+", "-", "*", "/", "%", "!")
            or one.text.isdigit()
            for one in expression
        )

    def is_real(self, expression: list[Token]) -> bool:
        if any(one.text in (*_COMPARISONS, *_LOGICAL, "?", "!") for one in expression):
            return False
        return any(
            self.is_real(one.inside)
            if one.text in ("(", "{") and not (at and expression[at - 1].is_word)
            else one.text in self.reals and text_at(expression, at + 1) != "("
            for at, one in enumerate(expression)
        )


def _update_fabs(tokens: list[Token], types: _Types) -> None:
    """Replace `fabs` by `abs`. Of an integer, `fabs` was real, so `fabs(n) / 2` must stay so."""
    for at, one in enumerate(tokens):
        if one.text == "fabs" and text_at(tokens, at + 1) == "(":
            one.text = "abs"
            if not types.is_real(tokens[at + 1].inside):
                one.text = "(1.0 * abs"
                tokens[at + 1].end += ")"


def _update_conditions(tokens: list[Token], types: _Types) -> None:
    """Add `!= 0` to each condition that may be real, as in `if (x)`, `x && y` and `!x`."""

    def compare(condition: list[Token]) -> None:
        is_ternary = any(one.text == "?" for one in condition)
        if condition and not is_ternary and not types.is_integer(condition):
            condition[-1].end += " != 0"

    for at, one in enumerate(tokens[:-1]):
        if one.text in ("if", "while"):
            compare(tokens[at + 1].inside)
        elif one.text == "!":
            end = at + 2
            while text_at(tokens, end) in ("(", "["):
                end += 1
            if not types.is_integer(tokens[at + 1 : end]):
                one.text = "!("
                tokens[end - 1].end += " != 0)"
    for part in split(tokens, _BETWEEN_OPERANDS):
        if text_at(tokens, part.start - 1) in _LOGICAL or text_at(tokens, part.stop) in _LOGICAL:
            compare(tokens[part])
