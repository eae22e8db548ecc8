"""The names of the models that `heldout fit` is given."""

from collections.abc import Sequence
from typing import Any

from heldout.support.errors import InputError


def split_name(argument: str) -> tuple[str | None, str]:
    """Split "NAME=FORMULA". An equals sign that belongs to the formula gives no name.

    >>> split_name("line=y ~ x"), split_name("I(y >= 1) ~ s(x, k=5)")
    (('line', 'y ~ x'), (None, 'I(y >= 1) ~ s(x, k=5)'))
    """
    left, tilde, _ = argument.partition("~")
    if not tilde:
        raise InputError(
            'Give the table first, and then each formula in quotes, as in: counts.csv "y ~ x"'
        )
    if _is_response(left):
        return None, argument
    for place, letter in enumerate(left):
        if letter == "=" and _is_response(left[place + 1 :]):
            if not (name := left[:place].strip()):
                raise InputError(f'{argument} has no name before its =. Write "line=y ~ x".')
            return name, argument[place + 1 :].strip()
    return None, argument


def model_names(given: Sequence[str | None], fits: Sequence[Any]) -> list[str]:
    """Name each unnamed fit by its formula, with its family and link if those are needed."""
    unnamed = [one for name, one in zip(given, fits, strict=True) if name is None]
    names = [name or _by_formula(one, unnamed) for name, one in zip(given, fits, strict=True)]
    check_distinct(names)
    return names


def check_distinct(names: Sequence[str | None]) -> None:
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice. Give each model once, under its own name.")


def _by_formula(fit: Any, among: Sequence[Any]) -> str:
    families = [other.family for other in among if other.formula == fit.formula]
    detail = fit.family + f", {fit.link}" * (families.count(fit.family) > 1)
    return str(fit.formula if len(families) == 1 else f"{fit.formula} [{detail}]")


def _is_response(text: str) -> bool:
    from heldout.regression.formula.syntax import Syntax

    try:
        Syntax(f"{text} ~ 1")
    except InputError:
        return False
    return True
