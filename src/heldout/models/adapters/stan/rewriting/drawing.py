"""The program that draws a new value of each observation."""

from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.shares import Share
from heldout.models.adapters.stan.language.program import conditions
from heldout.models.adapters.stan.language.syntax import Expr, call
from heldout.models.adapters.stan.rewriting.elements import OneElement
from heldout.models.adapters.stan.rewriting.terms import Rewriter


def drawing_program(cells: Cells) -> str:
    """Return the program that generates a new value in each cell, or '' if there can be none."""
    if (
        cells.joint
        or cells.censoring
        or not all(_is_drawable(cells, share) for share in cells.shares)
    ):
        return ""
    return _Drawing(cells).terms()


class _Drawing(Rewriter):
    """It records a draw wherever the program of the terms records a density."""

    def _term(self, share: Share, factors: tuple[Expr, ...], element: OneElement) -> Expr:
        density = element(share.piece.expr)
        family, (_, *arguments) = density.text.rpartition("_")[0], density.parts
        if family == "binomial_logit":
            return call("binomial_rng", arguments[0], call("inv_logit", arguments[1]))
        return call(f"{family}_rng", *arguments)


def _is_drawable(cells: Cells, share: Share) -> bool:
    """A density that is chosen by the outcome's own value, as in a hurdle, is only a part."""
    piece, density, program = share.piece, share.density, cells.program
    if density is None or density.is_tail or share.is_transformed:
        return False
    chosen = share.outcome in program.reads(*conditions(piece.context))
    is_whole = piece.is_one_call and piece.sign > 0 and not cells.is_by_rows(share.outcome)
    return is_whole and not chosen and density.function not in program.functions
