"""Whether an outcome is scored by its elements, by its rows, or each element given the rest."""

import re
from collections.abc import Sequence

from heldout.models.adapters.stan.analysis.outcomes import Outcomes
from heldout.models.adapters.stan.analysis.pieces import Piece
from heldout.models.adapters.stan.analysis.refusals import one_for_many, unsplittable
from heldout.models.adapters.stan.analysis.shares import Share
from heldout.models.adapters.stan.analysis.views import subscripts
from heldout.models.adapters.stan.language.program import conditions
from heldout.models.adapters.stan.language.syntax import Expr, name

MULTIVARIATE = re.compile(r"multi|dirichlet|(inv_)?wishart|lkj|gaussian_dlm|hmm")
SUMS = ("sum", "dot_product", "dot_self")
_NORMAL = re.compile(r"multi_(normal|student_t)(_cholesky|_prec)?(_lpdf)?")


class Cells:
    """This holds the likelihood of the named outcomes, and says what one observation of each is."""

    def __init__(
        self,
        outcomes: Outcomes,
        names: Sequence[str],
        shares: Sequence[Share],
        censoring: Sequence[Piece],
    ) -> None:
        self.outcomes, self.program = outcomes, outcomes.program
        self.shares, self.censoring = shares, censoring
        self.pieces = [*(share.piece for share in shares), *censoring]
        self.depths = {one: self._depth(one) for one in names}
        """So many of an outcome's indices pick a cell. The others run within it."""
        self.joint = [
            share
            for share in self.shares
            if _is_normal(share) and not self.is_by_rows(share.outcome)
        ]
        """These are the normal or Student vectors whose elements are scored given the rest."""
        densities = [share.piece for share in shares if share.piece.densities]
        for piece in (*densities, *censoring) if self.joint else ():
            if piece.factors or all(piece is not share.piece for share in self.joint):
                raise unsplittable(piece.line, "weights a multivariate density, or adds to it")

    def shares_of(self, outcome: str) -> list[Share]:
        return [share for share in self.shares if share.outcome == outcome]

    def is_by_rows(self, outcome: str) -> bool:
        return self.depths[outcome] < self.program.rank(name(outcome))

    def transforms(self, outcome: str) -> bool:
        """Tell whether a function of the outcome has a density, as in `log(y) ~ normal(...)`."""
        return any(share.is_transformed for share in self.shares_of(outcome))

    def is_stans_own(self, share: Share) -> bool:
        """Tell whether a share is one of Stan's distributions, and so is normalised by definition.

        It must not be chosen by the outcome's value, and its arguments must not read the outcome.
        """
        piece, program = share.piece, self.program

        is_density = share.density is not None and piece.is_one_call and piece.sign > 0
        if not is_density and (piece.statement.kind != "tilde" or not piece.is_truncation):
            return False
        if piece.densities[0].function in program.functions:
            return False
        deciding = (*piece.densities[0].arguments, *piece.factors, *conditions(piece.context))
        return not program.reads_elements(*deciding) & self.outcomes.sources(share.outcome)

    def _depth(self, outcome: str) -> int:
        depth = full = self.program.rank(name(outcome))
        for share in self.shares_of(outcome):
            rank, rows = self.program.rank(share.view), self._row_depth(share.view)
            expr, is_call = share.piece.expr, share.piece.is_one_call
            if rank == 0 or (share.density is None and (rank == 1 or not rows)):
                continue
            if not is_call and (expr.text in SUMS or self.program.rank(expr)):
                # It adds up a vector of terms, one for each element or row of the view.
                depth = min(depth, len(subscripts(share.view) or ()) or full) if rank > 1 else depth
                continue
            is_multivariate = _is_multivariate(share)
            if is_call and not is_multivariate and expr.text not in self.program.functions:
                # One of Stan's univariate densities has a term for each element.
                continue
            if rows:
                depth = min(depth, rows)
            elif is_call and is_multivariate and rank > 1:
                depth = min(depth, len(self.program.type_of(outcome).array_sizes) or full)
            elif not is_call or (is_multivariate and not _is_normal(share)):
                raise one_for_many(share.piece.line, outcome)
        return depth

    def _row_depth(self, view: Expr) -> int:
        """Return the number of single indices with which a view starts."""
        ranks = [self.program.rank(one) for one in subscripts(view) or ()]
        return next((at for at, rank in enumerate(ranks) if rank), len(ranks))


def _is_multivariate(share: Share) -> bool:
    return share.density is not None and bool(MULTIVARIATE.match(share.density.family))


def _is_normal(share: Share) -> bool:
    is_call = share.density is not None and share.piece.is_one_call
    return is_call and bool(_NORMAL.fullmatch(share.piece.expr.text))
