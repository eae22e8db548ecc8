"""Which variables a program observes, and how its statements pick their elements."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from heldout.models.adapters.stan.analysis.pieces import Density, Piece, called_by, pieces_of
from heldout.models.adapters.stan.analysis.refusals import unsplittable
from heldout.models.adapters.stan.language.program import (
    FLATTENING,
    Program,
    all_parts,
    unsummarised,
    value_parts,
)
from heldout.models.adapters.stan.language.syntax import Expr, Parts, index, name
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError

# These functions pick or arrange elements without changing them.
_VIEWS = ("segment", "head", "tail", "col", "row", *FLATTENING)


def root(expr: Expr) -> str:
    """Return the variable of which an expression is a view, or '' if it is none."""
    expr = expr.bare
    if expr.kind == "index" or expr.text == "'" or (expr.kind == "call" and expr.text in _VIEWS):
        return root(expr.parts[0])
    return expr.text if expr.kind == "name" else ""


def views(expr: Expr, parts: Parts = all_parts) -> Iterator[Expr]:
    """Return the views in an expression, from left to right."""
    if root(expr):
        yield expr.bare
    for part in parts(expr):
        yield from (view for view in views(part, parts) if root(view) != root(expr))


def subscripts(view: Expr) -> tuple[Expr, ...] | None:
    """Return the indices, reading `y[i][j]` as `y[i, j]`, or None if indexing is not enough."""
    view = view.bare
    if view.kind == "name":
        return ()
    if view.kind == "index":
        first = subscripts(view.parts[0])
        is_plain = first is not None and all(one.kind != "range" for one in first)
        return (*first, *view.parts[1:]) if first is not None and is_plain else None
    if view.text == "row":
        return subscripts(index(*view.parts))
    is_turned = view.text in ("'", *FLATTENING)
    return (subscripts(view.parts[0]) or None) if is_turned else None


class Outcomes:
    """This holds the pieces of a program's density, and the variables that they observe."""

    def __init__(self, program: Program) -> None:
        self.program, self.pieces = program, pieces_of(program)
        self.observed = self._observed()

    def chosen(self, asked: Sequence[str]) -> tuple[str, ...]:
        """Return the outcomes to score: those asked for, or the only one."""
        if unknown := [one for one in asked if not self.program.is_data(one)]:
            raise InputError(
                f"var={unknown[0]!r} is neither data nor a saved log-likelihood. {self.summary}"
            )
        unexplained = self.unexplained()
        if asked or (len(self.observed) == 1 and not unexplained):
            return tuple(asked or self.observed)
        if self.observed:
            by_hand = f" It also adds terms that read {quoted(unexplained)}." if unexplained else ""
            raise InputError(
                f"{self.summary}{by_hand} Choose with var= (--var); several names are joined as "
                "separate observations."
            )
        raise self._nothing_observed()

    @property
    def summary(self) -> str:
        observed = quoted(self.observed) if self.observed else "nothing that has a distribution"
        return f"The program observes {observed}."

    def unexplained(self) -> list[str]:
        """Return the data that only enter what may be a likelihood written out by hand."""
        explained = [piece for piece in self.pieces if any(observing(piece, self.observed))]
        known = self.program.reads(*(piece.whole for piece in explained))
        pieces = (
            piece
            for piece in self.pieces
            if self.program.varies(piece.whole) and not any(one.is_tail for one in piece.densities)
        )
        read = (one for piece in pieces for one in self._data_in(piece, unsummarised))
        return [one for one in dict.fromkeys(read) if one not in known]

    def unscored(self, likelihood: Collection[Piece]) -> list[str]:
        """Return the arrays that are observed, or may be, outside these pieces."""
        rest = [piece for piece in self.pieces if piece not in likelihood]
        observed = (root(view) for piece in rest for _, view in observing(piece, self.observed))
        read = {one for piece in rest for one in self._data_in(piece, unsummarised)}
        found = dict.fromkeys([*observed, *(one for one in self.unexplained() if one in read)])
        return [one for one in found if self.program.rank(name(one))]

    def sources(self, *outcomes: str) -> set[str]:
        """Return some outcomes, and the arrays that they were made from in transformed data."""
        made_from = self.program.values_in(*map(name, outcomes))
        return {*outcomes, *(one for one in made_from if self.program.rank(name(one)))}

    def bounded_by(self, *outcomes: str) -> list[str]:
        """Return the parameters whose bounds are computed from these outcomes."""
        declared, sources = self.program.declared_in("parameters"), self.sources(*outcomes)
        return [one for one, its in declared.items() if self.program.reads(*its.bounds) & sources]

    def is_transformed(self, outcomes: Sequence[str]) -> bool:
        """Tell whether the program gives a density to a function of the data."""
        lefts = (root(one.left) for piece in self.pieces for one, _ in observing(piece, outcomes))
        return any(self.program.block_of.get(one) != "data" for one in lefts)

    def subject(self, density: Density) -> str:
        """Return the first variable to the left of a density's bar, if it is data."""
        every = [*views(density.left, value_parts), *views(density.left)]
        return root(every[0]) if every and self.program.is_data(root(every[0])) else ""

    def _observed(self) -> list[str]:
        lefts = [(piece, one) for piece in self.pieces for one in piece.densities]
        found = {self.subject(one): None for _, one in lefts if not one.is_tail}
        anchors = [piece for piece in self.pieces if any(observing(piece, list(found)))]
        for piece, one in lefts:
            # A tail probability that stands alone is that of a censored observation.
            is_apart = all(
                piece is not other and piece.loop not in other.context for other in anchors
            )
            is_censoring = piece.sign > 0 and all(d.is_tail for d in piece.densities)
            if is_apart and is_censoring and not self.program.varies(one.left):
                found[self.subject(one)] = None
        return [one for one in found if one]

    def _nothing_observed(self) -> InputError:
        """Say why no statement seems to give data a distribution."""
        for piece in self.pieces:
            if piece.expr.text.startswith(("reduce_sum", "map_rect")):
                return unsplittable(
                    piece.line,
                    f"hides the likelihood in {piece.expr.text}",
                    "Pass the same model written without it, for which the draws still hold",
                )
            if any(self._is_partly_data(one) for one in piece.densities):
                return unsplittable(
                    piece.line,
                    "gives a density to a variable that is made of both data and parameters",
                    "Put the data itself to the left of `~`, and any missing values in a "
                    "statement of their own",
                )
            if read := self._data_in(piece, all_parts):
                return unsplittable(
                    piece.line,
                    f"reads {quoted(read)}, but no statement gives data a distribution",
                    "If it is one observation's probability, name the outcome with var= (--var)",
                )
        return InputError("The program has no likelihood: no statement gives data a distribution.")

    def _is_partly_data(self, density: Density) -> bool:
        read = self.program.values_in(density.left, parts=unsummarised)
        arrays = [one for one in read if self.program.is_data(one) and self.program.rank(name(one))]
        return bool(arrays) and self.program.varies(density.left)

    def _data_in(self, piece: Piece, parts: Parts) -> list[str]:
        """Return the arrays of data that a piece reads outside its densities' arguments."""

        def onward(node: Expr) -> Iterable[Expr]:
            return [density.left for density in called_by(self.program, node)] or parts(node)

        read = self.program.reads(piece.whole, parts=onward, control=parts is all_parts)
        declared = self.program.declared_in("data").items()
        return [variable for variable, its in declared if variable in read and its.sizes]


def observing(piece: Piece, outcomes: Sequence[str]) -> Iterator[tuple[Density, Expr]]:
    """Yield a piece's probability functions of these outcomes, each with its view."""
    for density in piece.densities:
        every = [*views(density.left, value_parts)] or [*views(density.left)]
        if view := next((one for one in every if root(one) in outcomes), None):
            yield density, view
