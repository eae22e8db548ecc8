"""What the text says of whether a piece is prior, or may be part of some outcomes' likelihood."""

from collections.abc import Sequence

import numpy as np

from heldout.core.types import Array
from heldout.models.adapters.stan.analysis.outcomes import Outcomes, observing
from heldout.models.adapters.stan.analysis.pieces import Density, Piece, called_by
from heldout.models.adapters.stan.analysis.views import root
from heldout.models.adapters.stan.language.program import (
    all_parts,
    conditions,
    is_summary,
    unsummarised,
    value_parts,
)
from heldout.models.adapters.stan.language.syntax import Expr, name
from heldout.models.adapters.totals import holds_total


class Evidence:
    """Tests of a piece, against the named outcomes. `y` holds the values of the first of them."""

    def __init__(self, outcomes: Outcomes, names: Sequence[str], y: Array) -> None:
        self.outcomes, self.names, self.y = outcomes, names, y
        self.program, self.pieces = outcomes.program, outcomes.pieces
        self.sources = outcomes.sources(*names)

    def is_prior(self, piece: Piece, *, is_beside_outcome: bool) -> bool:
        """Tell whether a piece is a density of parameters, or completes one."""
        priors = [one for one in self.pieces if self.outcomes.is_prior(one)]
        if piece in priors:
            return True
        if any(one.statement is piece.statement for one in priors):
            return not is_beside_outcome or any(self._truncates(piece, one) for one in priors)
        observed = (one for one in self.pieces if any(observing(one, self.names)))
        is_twin = any(self._truncates(piece, one) for one in priors)
        return is_twin and not any(self._truncates(piece, one) for one in observed)

    def _truncates(self, bound: Piece, piece: Piece) -> bool:
        """Tell whether a bound is a tail of the same family and parameters as a piece's density."""
        return bound.is_truncation and self._is_same_law(bound.densities[0], piece)

    def _is_same_law(self, density: Density, piece: Piece) -> bool:
        """Tell whether a piece holds a density of this family, and of the same parameters."""

        def law(one: Density) -> tuple[str, set[str]]:
            used = set().union(*(argument.names for argument in one.arguments))
            return one.family, {each for each in used if self.program.varies(name(each))}

        return any(not one.is_tail and law(one) == law(density) for one in piece.densities)

    def is_like_censored_value(self, piece: Piece, ours: Sequence[Piece]) -> bool:
        """Tell whether a bounded parameter has the distribution that `ours` give the outcome."""
        program = self.program
        if any(one.statement is piece.statement and one.is_tail for one in self.pieces):
            return False
        supports = [program.type_of(one).bounds for one in self.names]
        for density in piece.densities:
            bounds = (program.type_of(one).bounds for one in program.parameters_in(density.left))
            is_bounded = any(
                one and (one not in supports or not root(density.left)) for one in bounds
            )
            is_alike = any(self._is_same_law(density, one) for one in ours)
            if is_bounded and is_alike and program.varies(*density.arguments):
                return True
        return False

    def reads_outcomes(self, piece: Piece) -> bool:
        """Tell whether a piece reads the outcomes, apart from another distribution's arguments."""
        program, others = self.program, set(self.outcomes.observed) - set(self.names)

        def is_apart(density: Density) -> bool:
            is_ours = program.values_in(density.left, parts=unsummarised) & self.sources
            is_prior = self.outcomes.is_prior(piece) and not is_ours
            return is_prior or self.outcomes.subject(density) in others

        def onward(node: Expr) -> tuple[Expr, ...]:
            called = list(called_by(program, node))
            is_aside = is_summary(node) or (called and all(map(is_apart, called)))
            return () if is_aside else all_parts(node)

        is_other = piece.densities and all(map(is_apart, piece.densities))
        around = [] if is_other else conditions(piece.context)
        return bool(program.reads(piece.whole, *around, parts=onward) & self.sources)

    def reads_local_effect(self, piece: Piece) -> bool:
        """Tell whether it reads a parameter that has an element for each row, and no density."""
        given = self.program.reads(*(one.left for other in self.pieces for one in other.densities))
        return any(
            parameter in piece.whole.names and self._lengths & set(its.sizes)
            for parameter, its in self.program.declared_in("parameters").items()
            if parameter not in given
        )

    def may_be_likelihood(self, piece: Piece) -> bool:
        """Tell whether a piece is the probability of an event, or reads data in any form.

        Data may come as a count, a total or an array of them. The length of a parameter is no
        data, since the prior of that parameter needs it too.
        """
        program, exprs = self.program, [piece.whole, *conditions(piece.context)]
        if piece.densities:
            return program.varies(piece.whole)
        declared = program.declared_in("parameters")
        own = {size for one in program.parameters_in(piece.whole) for size in declared[one].sizes}
        lengths = {size for its in declared.values() for size in its.sizes} - self._lengths | own
        nodes = [node for expr in exprs for node, _ in program.trace(expr, value_parts)]
        called = filter(None, (program.functions.get(node.text) for node in nodes))
        nodes += [node for one in called for expr in one.exprs for node in expr.walk(value_parts)]
        if any(
            one.kind == "name" and program.is_data(one.text) and one not in lengths for one in nodes
        ):
            return True
        numbers = [
            np.array(float(one.text.rstrip("i")))
            for one in nodes
            if one.kind == "literal" and one.text[:1].isdigit()
        ]
        operations = [one.text for one in nodes if one.kind == "call"]
        is_total = holds_total(numbers, operations, (), y=self.y, n_obs=self.y.size)
        return is_total and program.varies(piece.whole) and not own & self._lengths

    @property
    def _lengths(self) -> set[Expr]:
        """The declared lengths of the outcomes, such as `N`."""
        return {size for one in self.names for size in self.program.type_of(one).sizes[:1]}
