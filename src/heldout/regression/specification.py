"""What a user asks for, parsed and checked, before any rows are chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from heldout.families import family_named
from heldout.families.family import Family
from heldout.regression.formula.design import columns_of
from heldout.regression.formula.outcomes import survival_parts
from heldout.regression.formula.parsing import Formula, parse
from heldout.regression.formula.syntax import split_formulas
from heldout.regression.terms import ETA
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError
from heldout.support.wording import listing


@dataclass(frozen=True, eq=False)
class Specification:
    text: str
    formulas: Mapping[str, Formula]
    """Eta has a formula, and so may the family's other parameters."""
    family: Family
    sigma: float | str | None
    dotted: tuple[str, ...]

    @classmethod
    def of(
        cls, text: str, rows: Rows, dotted: Sequence[str], family: str, link: str | None, sigma: Any
    ) -> "Specification":
        """A dot in the text stands for the columns in `dotted`, less those of the response."""
        main, *others = formulas_in(text, dotted)
        chosen = family_named(family, link, censored=survival_parts(main.response) is not None)
        if sigma is not None and not chosen.residual_sd:
            raise InputError(f"The {family} family has no sigma to fix. Leave sigma out.")
        if not (sigma is None or isinstance(sigma, str) or is_positive(sigma)):
            raise InputError(f"sigma must be a number above 0 or a column's name, not {sigma!r}.")
        formulas = {ETA: main}
        for formula in others:
            _check_parameter(name := formula.response.label, chosen, formulas, sigma)
            formulas[name] = formula
        _check_sides(formulas, rows)
        _check_family(main, chosen)
        return cls(text, formulas, chosen, sigma, tuple(dotted))

    def columns(self, rows: Rows, *, response: bool = True) -> list[str]:
        """Return the columns in which a row needs a value."""
        needed = [self.formulas[ETA].response] if response else []
        needed += [one for formula in self.formulas.values() for one in formula.predictors]
        names = columns_of(tuple(needed), rows)
        return [*names, self.sigma] if isinstance(self.sigma, str) else names


def formulas_in(text: str, columns: Sequence[str]) -> list[Formula]:
    """Parse "y ~ x; sigma ~ x". No dot stands for a column of the response."""
    first, *others = split_formulas(text)
    main = parse(first, columns)
    rest = [name for name in columns if name not in main.response.names]
    return [main, *(parse(other, rest) for other in others)]


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _check_parameter(name: str, family: Family, known: Mapping[str, Formula], sigma: Any) -> None:
    names = [extra.name for extra in family.extras]
    if name not in names:
        has = f"Those of a {family.name} model are {listing(names)}"
        raise InputError(
            f"A formula after a semicolon is for a parameter of the family, and {name} is none. "
            f"{has if names else f'A {family.name} model has none'}. Give two models separately."
        )
    if name in known:
        raise InputError(f"{name} has two formulas. Join their terms in one.")
    if name == family.residual_sd and sigma is not None:
        raise InputError("sigma is both fixed and given a formula. Leave one of them out.")


def _check_sides(formulas: Mapping[str, Formula], rows: Rows) -> None:
    response = formulas[ETA].response
    predictors = tuple(one for formula in formulas.values() for one in formula.predictors)
    own = columns_of((response,), rows)
    # A response of several columns, such as log(after/before), may share some with its terms.
    if len(own) == 1 or survival_parts(response) is not None:
        for name in set(own).intersection(columns_of(predictors, rows)):
            raise InputError(
                f"Column {name!r} is on both sides of the ~, so each response would help to "
                "predict itself. Take it off the right side."
            )


def _check_family(main: Formula, family: Family) -> None:
    if family.confines_eta and (main.groups or main.smooths):
        raise InputError(
            f"Under the {family.link} link, normal effects could give a {family.name} model a mean "
            "that it cannot have. Leave link out, or drop the group effects and smooths."
        )
    if family.categories == "ordered" and not main.intercept:
        raise InputError(
            "A cumulative model's thresholds are its intercepts. Take out the 0 or -1."
        )
