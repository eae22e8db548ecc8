"""What is left of a program without its likelihood, and the wording of both."""

from collections.abc import Collection, Iterable

from heldout.models.adapters.stan.analysis.outcomes import Outcomes, observing
from heldout.models.adapters.stan.analysis.pieces import Piece
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.language.syntax import call
from heldout.models.adapters.stan.rewriting.blocks import prior_model
from heldout.models.adapters.stan.running.engine import Data, Engine
from heldout.results.description import Description, stated_likelihood


class Remainder:
    """The remainder is the prior, with the likelihood of any outcome that is not scored."""

    def __init__(self, outcomes: Outcomes, likelihood: Collection[Piece], data: Data) -> None:
        program = outcomes.program
        rest = [piece for piece in outcomes.pieces if piece not in likelihood]
        self.lines = prior_model(outcomes, likelihood)
        self.engine = Engine(program.rewritten({}, {"model": self.lines}), data)
        self.unscored = outcomes.unscored(likelihood)
        self.description = Description(
            likelihood=stated_likelihood(_statements(likelihood)), priors=_statements(rest)
        )
        lower_levels = [
            piece
            for piece in rest
            if any(observing(piece, outcomes.observed)) or not _is_fixed(program, piece)
        ]
        top_level = prior_model(outcomes, [*likelihood, *lower_levels])
        self.top_level = Engine(program.rewritten({}, {"model": top_level}), data)
        """This program has only the priors that read a single parameter each."""


def _is_fixed(program: Program, piece: Piece) -> bool:
    """A piece may sum the priors of many parameters, as `lprior` does in the programs of brms."""
    parts = [(one.left, *one.arguments) for one in piece.densities] or [(piece.whole,)]
    return all(len(program.parameters_in(*exprs)) <= 1 for exprs in parts)


def _statements(pieces: Iterable[Piece]) -> tuple[str, ...]:
    """Write a density with a tilde, and anything else, such as a mixture, as the program has it."""
    statements = []
    for piece in pieces:
        if piece.densities and (piece.is_one_call or piece.expr.kind == "name"):
            statements += [
                f"{one.left} ~ {call(one.family, *one.arguments)}"
                for one in piece.densities
                if not one.is_tail
            ] or [f"target += {piece.whole}"]
        else:
            statements.append(f"target += {piece.whole}")
    return tuple(dict.fromkeys(statements))
