"""To which observation each piece of the density belongs.

A piece is an observation's if it holds a probability function of it, or if it completes such a
piece, as a truncation, a hurdle or a Jacobian does. Any other piece is prior, unless it might be
either, and then the program is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from heldout.models.adapters.stan.analysis.normalisers import could_be_normaliser
from heldout.models.adapters.stan.analysis.outcomes import (
    Outcomes,
    observing,
    root,
    subscripts,
    views,
)
from heldout.models.adapters.stan.analysis.pieces import Density, Piece, called_by, is_rescaled
from heldout.models.adapters.stan.analysis.refusals import unsplittable
from heldout.models.adapters.stan.language.program import (
    all_parts,
    conditions,
    unsummarised,
    value_parts,
)
from heldout.models.adapters.stan.language.syntax import Context, Expr, Parts, index, name
from heldout.models.adapters.stan.language.unfolding import is_one_density
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Share:
    """A share is a piece of the likelihood, with the elements of an outcome that it belongs to."""

    piece: Piece
    view: Expr
    """This is the outcome as the piece reads it, such as `y`, `y[n]` or `y[rows, 2]`."""
    role: Literal["density", "by_hand", "jacobian", "completion"]
    """A completion is another part of a density, such as its truncation or its hurdle."""
    density: Density | None = None

    @property
    def outcome(self) -> str:
        return root(self.view)


class Attribution:
    """This attributes each of a program's pieces to one of the named outcomes, or to the prior."""

    def __init__(self, outcomes: Outcomes, names: Sequence[str]) -> None:
        self.outcomes, self.names = outcomes, names
        self.program, self.pieces = outcomes.program, outcomes.pieces
        self.sources = outcomes.sources(*names)

    def shares(self) -> list[Share]:
        """Return the likelihood of the outcomes. All the other pieces are prior."""
        own = {piece: self._as_density(piece) for piece in self.pieces}
        anchors = [share for share in own.values() if share]
        found = (share or self._as_completion(piece, anchors) for piece, share in own.items())
        shares = [share for share in found if share and share.outcome in self.names]
        if idle := set(self.names) - {share.outcome for share in shares}:
            raise InputError(
                f"No statement gives {quoted(sorted(idle))} a distribution. {self.outcomes.summary}"
            )
        return shares

    def possible_likelihoods(self) -> list[list[Piece]]:
        """Return the pieces that read the outcomes, with the doubtful ones and without."""
        reading = [piece for piece in self.pieces if self._reads_outcomes(piece)]
        rest = (
            piece
            for piece in self.pieces
            if piece not in reading and not any(observing(piece, self.outcomes.observed))
        )
        return [reading + [piece for piece in rest if self._is_doubtful(piece, reading)], reading]

    def _as_density(self, piece: Piece) -> Share | None:
        """Return the share of a piece that holds a probability function of observed data."""
        found = sorted(observing(piece, self.names), key=lambda pair: not root(pair[0].left))
        if not found:
            others = observing(piece, self.outcomes.observed)
            return next((Share(piece, view, "density", one) for one, view in others), None)
        density, outcome = found[0][0], root(found[0][1])
        seen = {_in_scope(piece, view, one.context) for one, view in found}
        if piece.is_truncation and len(seen) == 1:
            return Share(piece, seen.pop(), "completion")
        lefts = {one.left for one, _ in found if one.suffix == "lpdf"}
        functions = self.program.functions
        is_mixed = any(
            self._is_prior(one)
            or (one.function in functions and not is_one_density(functions[one.function]))
            or (not one.is_tail and self.outcomes.subject(one) not in ("", outcome))
            for one in piece.densities
        )
        if len(seen) > 1 or len(lefts) > 1 or is_mixed or not piece.is_increment:
            raise unsplittable(
                piece.line,
                f"adds one number that holds more than one term of {outcome!r}, or weights "
                "or other densities too",
            )
        if piece.sign < 0 or is_rescaled(self.program, piece.expr):
            raise unsplittable(
                piece.line,
                f"changes the density of {outcome!r} by more than a known weight or a mixture",
            )
        if lefts and self._may_hide_jacobian(piece, density):
            raise unsplittable(
                piece.line,
                f"transforms {outcome!r} where a Jacobian cannot be told from its density",
                "Add each to the target by itself",
            )
        return Share(piece, seen.pop(), "density", density)

    def _may_hide_jacobian(self, piece: Piece, density: Density) -> bool:
        def outside_densities(node: Expr) -> tuple[Expr, ...]:
            return () if any(called_by(self.program, node)) else unsummarised(node)

        is_in_function = density.family in self.program.functions and not root(density.left)
        read = self.program.values_in(piece.expr, parts=outside_densities)
        return is_in_function or bool(read & self.sources)

    def _as_completion(self, piece: Piece, anchors: list[Share]) -> Share | None:
        """Return any share of a piece that is no density. `anchors` are the shares that are."""
        reads, title = self._reads_outcomes(piece), quoted(self.names)
        if self._has_prior([piece]) or not piece.is_increment:
            if not reads:
                return None
            raise unsplittable(
                piece.line,
                f"reads {title} through other variables or a function",
                "Put the data itself to the left of `~`",
            )
        stands_alone = all(one.piece.statement is not piece.statement for one in anchors)
        if stands_alone and self._truncates_prior(piece):
            return None
        if share := self._as_written_by_hand(piece, anchors):
            return share
        beside = self._completed_by(piece, anchors)
        elements = {share.view for share in beside} or self._tested_elements(piece)
        if len(elements) == 1 and not self._may_be_own_prior(piece):
            return Share(piece, elements.pop(), "completion")
        own = [share.piece for share in anchors if share.outcome in self.names]
        is_ours = any(share.outcome in self.names for share in beside)
        if reads or (is_ours and len(elements) > 1):
            raise unsplittable(
                piece.line, f"belongs to the likelihood of {title}, but to no single observation"
            )
        if is_ours or (not beside and self._is_doubtful(piece, own)):
            raise unsplittable(
                piece.line,
                f"could be prior or part of the likelihood of {title}",
                "If it is prior, write it as a density of the parameter. If not, add it in the "
                "same statement as each observation's density",
            )
        return None

    def _is_prior(self, density: Density) -> bool:
        """Tell whether it is a density of parameters, perhaps scaled by a summary of the data."""
        is_of_parameters = self.program.varies(density.left) and not self._is_of_outcome(density)
        return is_of_parameters and not density.is_tail

    def _is_of_outcome(self, density: Density) -> bool:
        read = self.program.values_in(density.left, parts=unsummarised)
        return bool(read & self.sources)

    def _has_prior(self, pieces: list[Piece]) -> bool:
        densities = (one for piece in pieces for one in piece.densities if not one.is_tail)
        return any(self.program.varies(one.left) for one in densities)

    def _statement_of(self, piece: Piece) -> list[Piece]:
        return [one for one in self.pieces if one.statement is piece.statement]

    def _reads_outcomes(self, piece: Piece) -> bool:
        """Tell whether a piece reads the outcomes, apart from another variable's arguments."""
        others = set(self.outcomes.observed) - set(self.names)
        has_prior = any(map(self._is_prior, piece.densities))

        def is_apart(density: Density) -> bool:
            is_bound = has_prior and density.is_tail and not self._is_of_outcome(density)
            return is_bound or self._is_prior(density) or self.outcomes.subject(density) in others

        def onward(node: Expr) -> tuple[Expr, ...]:
            called = list(called_by(self.program, node))
            return () if called and all(map(is_apart, called)) else all_parts(node)

        is_other = piece.densities and all(map(is_apart, piece.densities))
        around = [] if is_other else conditions(piece.context)
        return bool(self.program.reads(piece.whole, *around, parts=onward) & self.sources)

    def _as_written_by_hand(self, piece: Piece, anchors: list[Share]) -> Share | None:
        """Find a Jacobian, or a likelihood written out by hand, by the element that it reads."""
        if piece.densities:
            return None
        for outcome in self.names:
            has_density = any(share.outcome == outcome for share in anchors)
            parts = value_parts if has_density else all_parts
            sources = self.outcomes.sources(outcome)
            seen = {
                _in_scope(piece, view.substitute(dict.fromkeys(sources, name(outcome))), where)
                for expr, where in self._with_definitions(piece, parts)
                for view in views(expr, parts)
                if root(view) in sources
            }
            if len(seen) == 1:
                return Share(piece, seen.pop(), "jacobian" if has_density else "by_hand")
            is_rescaling = len(sources) > 1 and not self.program.varies(piece.whole)
            if has_density and is_rescaling and self._lengths(outcome) & set(piece.factors):
                return Share(piece, name(outcome), "jacobian")
        return None

    def _with_definitions(self, piece: Piece, parts: Parts) -> Iterator[tuple[Expr, Context]]:
        """Return a piece, and the values of the variables that it reads, other than data."""
        yield piece.whole, piece.context
        for variable in self.program.values_in(piece.whole, parts=parts):
            if not self.program.is_data(variable):
                for statement, context in self.program.definitions.get(variable, ()):
                    yield statement.exprs[1], context

    def _tested_elements(self, piece: Piece) -> set[Expr]:
        """Return the elements that decide whether a piece is added, as in `if (y[n] == 0)`."""
        tests = [around.exprs[0] for around in piece.context if around.kind == "if"]
        seen = (view for test in tests for view in views(test) if root(view) in self.names)
        return {view for view in seen if self.program.rank(view) == 0}

    def _completed_by(self, piece: Piece, anchors: list[Share]) -> list[Share]:
        """Return the densities that a piece completes, with their views as seen from it."""
        near = [share for share in anchors if share.piece.statement is piece.statement]
        if not near and self._has_prior(self._statement_of(piece)):
            return []
        near = near or [share for share in anchors if self._truncates(piece, share.piece)]
        if not near and piece.loop is not None:
            # The innermost branch or loop that holds a density decides.
            for around in reversed(piece.context[piece.context.index(piece.loop) :]):
                if near := [share for share in anchors if around in share.piece.context]:
                    is_event = any(density.suffix != "lpdf" for density in piece.densities)
                    near = (
                        near
                        if around.kind == "if" or is_event or self._reads_outcomes(piece)
                        else []
                    )
                    break
        return [replace(one, view=_in_scope(piece, one.view, one.piece.context)) for one in near]

    def _truncates(self, bound: Piece, piece: Piece) -> bool:
        """Tell whether a bound is a tail of the same family and parameters as a piece's density."""

        def signature(density: Density) -> tuple[str, set[str]]:
            used = set().union(*(argument.names for argument in density.arguments))
            return density.family, {one for one in used if self.program.varies(name(one))}

        if not bound.is_truncation or not self.program.varies(*bound.densities[0].arguments):
            return False
        own = signature(bound.densities[0])
        return any(not one.is_tail and signature(one) == own for one in piece.densities)

    def _truncates_prior(self, piece: Piece) -> bool:
        """Tell whether it stands beside a prior, or is a tail of a prior and of no likelihood."""
        priors = [one for one in self.pieces if self._has_prior([one])]
        beside = piece.is_truncation and self._has_prior(self._statement_of(piece))
        is_twin = any(self._truncates(piece, one) for one in priors)
        observed = (one for one in self.pieces if any(observing(one, self.names)))
        return beside or (is_twin and not any(self._truncates(piece, one) for one in observed))

    def _lengths(self, *outcomes: str) -> set[Expr]:
        return {size for one in outcomes for size in self.program.type_of(one).sizes[:1]}

    def _may_be_own_prior(self, piece: Piece) -> bool:
        """Tell whether it is written by hand and reads a local effect that has no other prior."""
        given = self.program.reads(*(one.left for other in self.pieces for one in other.densities))
        return not piece.densities and any(
            parameter in piece.whole.names and self._lengths(*self.names) & set(its.sizes)
            for parameter, its in self.program.declared_in("parameters").items()
            if parameter not in given
        )

    def _is_doubtful(self, piece: Piece, likelihood: list[Piece]) -> bool:
        """Tell whether a piece that reads no observation could be part of their likelihood."""
        program = self.program
        if self._has_prior(self._statement_of(piece)) or self._truncates_prior(piece):
            return False
        if any(piece.loop in one.context for one in likelihood):
            return True
        if piece.densities:
            return program.varies(piece.whole) and any(d.suffix != "lpdf" for d in piece.densities)
        return could_be_normaliser(program, piece, likelihood, self._lengths(*self.names))


def _in_scope(piece: Piece, view: Expr, context: Context) -> Expr:
    """Keep what is fixed where the piece stands, such as `y[i]` after a loop over `y[i, j]`."""
    left_behind = [around for around in context if around not in piece.context]
    is_loop = any(around.kind in ("for", "while") for around in left_behind)
    unfixed = {around.variable for around in left_behind if around.kind == "for"} | {
        one.variable
        for around in left_behind
        for one in around.body + around.otherwise
        if one.kind == "declare" or (one.kind == "assign" and is_loop)
    }
    if not view.names & unfixed:
        return view
    indices = subscripts(view) or ()
    fixed = next((at for at, one in enumerate(indices) if one.names & unfixed), 0)
    return index(name(root(view)), *indices[:fixed])
