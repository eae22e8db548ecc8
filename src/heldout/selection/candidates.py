"""The terms that a search chooses among, and the formula of any choice."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.regression.formula.marginality import lower_terms
from heldout.regression.formula.parsing import Expression, Formula, parse
from heldout.regression.multilevel.terms import SmoothTerm
from heldout.regression.regression import Regression
from heldout.regression.terms import ETA
from heldout.support.errors import InputError
from heldout.support.wording import listing

Bundle = tuple[str, ...]
"""Terms that compete to enter together, since they may predict nothing one at a time."""

# Beyond this correlation, either column alone carries under 5% of what their difference does.
_NEARLY_COLLINEAR = 0.9

_PLAIN_NAME = re.compile(r"([^\W\d]|\.(?!\d))[\w.]*")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One term of the formula, such as log(x):f."""

    label: str
    variables: frozenset[str]
    """The labels of the variables that it multiplies: log(x) and f."""
    names: frozenset[str]
    """The columns of the table that it reads: x and f."""
    columns: Indices
    """Its columns in the reference's design matrix."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """All the terms of the reference's formula, and the rules for their order of entry."""

    whole: Formula
    terms: dict[str, Candidate]
    parts: dict[str, set[str]]
    """The lower-order terms that must enter before each term: a and b for a:b, x for I(x^2)."""
    partners: dict[str, str]
    """For each term of one column, the most correlated such term, if they are nearly collinear."""
    constant: Indices
    """The columns that every submodel has: the intercept, or a factor's levels in its place."""

    @classmethod
    def of(cls, regression: Regression) -> "Candidates":
        predictor = regression.predictors[ETA]
        formula = predictor.design.formula
        # A smooth's straight part is a term of the formula, which takes over its label and curves.
        curves, end = {}, len(predictor.names)
        for smooth in smooth_terms(regression):
            curves[smooth.formula.variable.label] = smooth.label, np.arange(end, end + smooth.size)
            end += smooth.size
        terms = {}
        for places, (label, span) in zip(
            formula.terms, regression.term_columns.items(), strict=True
        ):
            variables = [formula.variables[place] for place in places]
            columns = np.arange(span.start, span.stop)
            if label in curves:
                label, curved = curves[label]
                columns = np.r_[columns, curved]
            multiplied = frozenset(variable.label for variable in variables)
            terms[label] = Candidate(label, multiplied, _names_in(variables), columns)
        labels = list(terms)
        parts = {
            label: {labels[place] for place in lower}
            for label, lower in zip(labels, lower_terms(formula), strict=True)
        }
        partners = _partners(regression.data.matrices[ETA], terms, parts)
        return cls(formula, terms, parts, partners, np.flatnonzero(predictor.centring.constant))

    def kept(self, keep: str | Iterable[str] | None) -> tuple[str, ...]:
        """Return the terms that every submodel has, in the formula's order."""
        texts = [] if keep is None else [keep] if isinstance(keep, str) else list(keep)
        named = {label for text in texts for label in self._named(text)}
        named |= {t.label for t in self.terms.values() if np.isin(t.columns, self.constant).any()}
        named = named.union(*(self.parts[label] for label in named))
        return tuple(label for label in self.terms if label in named)

    def bundles(self, chosen: Collection[str]) -> list[Bundle]:
        """Return each term that could enter with its missing parts, and each pair of partners."""
        left = [term for term in self.terms if term not in chosen]
        taken = set(chosen)
        pairs = {tuple(sorted(pair)) for pair in self.partners.items() if taken.isdisjoint(pair)}
        return [(*sorted(self.parts[t].difference(chosen)), t) for t in left] + sorted(pairs)

    def columns(self, chosen: Iterable[str]) -> Indices:
        """Return the design's columns for the submodel with these terms."""
        return np.unique(np.concatenate([self.constant, *(self.terms[t].columns for t in chosen)]))

    def formula(self, chosen: Sequence[str]) -> str:
        """Write the submodel with these terms as a formula, with the offsets and group terms."""
        whole = self.whole
        right = ["0"] * (not whole.intercept)
        right += [_quoted(label, self.terms[label].names) for label in chosen]
        right += [_quoted(f"offset({one.label})", one.names) for one in whole.offsets]
        for group in whole.groups:
            right.append(
                _quoted(group.label, _names_in([*group.effects.predictors, *group.grouping]))
            )
        return f"{_quoted(whole.response.label, whole.response.names)} ~ {' + '.join(right) or 1}"

    def unused_names(self, chosen: Iterable[str]) -> frozenset[str]:
        """Return the table's columns that the submodel with these terms does not read."""
        fixed = replace(self.whole, terms=(), smooths=())
        used = _names_in([fixed.response, *fixed.predictors])
        return _names_in(self.whole.predictors).difference(
            used, *(self.terms[t].names for t in chosen)
        )

    def _named(self, text: str) -> list[str]:
        """Return the labels of the terms in a text such as "a * b", however it is spaced."""
        if text in self.terms:
            return [text]
        formula, labels = parse(f"y ~ {text}", []), []
        by_variables = {term.variables: label for label, term in self.terms.items()}
        for places in formula.terms:
            names = [formula.variables[place].label for place in places]
            if frozenset(names) not in by_variables:
                raise InputError(
                    f"keep names {':'.join(names)!r}, which is no term of the formula. Those are "
                    f"{listing([repr(label) for label in self.terms], most=20)}."
                )
            labels.append(by_variables[frozenset(names)])
        return labels


def smooth_terms(regression: Regression) -> list[SmoothTerm]:
    return [term for term in regression.effects if isinstance(term, SmoothTerm)]


def _partners(
    matrix: Floats, terms: dict[str, Candidate], parts: dict[str, set[str]]
) -> dict[str, str]:
    """Pair up nearly collinear columns of a centred matrix, among terms that have no parts."""
    labels = [label for label, term in terms.items() if len(term.columns) == 1 and not parts[label]]
    columns = matrix[:, [terms[label].columns[0] for label in labels]]
    columns = columns / np.linalg.norm(columns, axis=0)
    correlations = np.abs(columns.T @ columns) - np.eye(len(labels))
    return {
        label: labels[row.argmax()]
        for label, row in zip(labels, correlations, strict=True)
        if row.max() > _NEARLY_COLLINEAR
    }


def _names_in(expressions: Iterable[Expression]) -> frozenset[str]:
    return frozenset(name for expression in expressions for name in expression.names)


def _quoted(label: str, names: Iterable[str]) -> str:
    """Put back the backticks that a label leaves off the names of unusual columns."""
    unusual = sorted((n for n in names if not _PLAIN_NAME.fullmatch(n)), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, unusual)), r"`\g<0>`", label) if unusual else label
