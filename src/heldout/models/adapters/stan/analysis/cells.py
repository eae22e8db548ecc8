"""Whether an outcome is scored by its elements, by its rows, or each element given the rest."""

import re
from collections.abc import Sequence

from heldout.models.adapters.stan.analysis.outcomes import Outcomes, root, subscripts
from heldout.models.adapters.stan.analysis.refusals import one_for_many, unsplittable
from heldout.models.adapters.stan.analysis.shares import Attribution, Share
from heldout.models.adapters.stan.language.syntax import Expr, name

MULTIVARIATE = re.compile(r"multi|dirichlet|(inv_)?wishart|lkj|gaussian_dlm|hmm")
_NORMAL = re.compile(r"multi_(normal|student_t)(_cholesky|_prec)?(_lpdf)?")


class Cells:
    """This holds the likelihood of the named outcomes, and says what one observation of each is."""

    def __init__(self, outcomes: Outcomes, names: Sequence[str]) -> None:
        self.outcomes, self.program = outcomes, outcomes.program
        self.shares = Attribution(outcomes, names).shares()
        self.pieces = [share.piece for share in self.shares]
        self.depths = {one: self._depth(one) for one in names}
        """So many of an outcome's indices pick a cell. The others run within it."""
        self.joint = [
            share
            for share in self.shares
            if _is_normal(share) and not self.is_by_rows(share.outcome)
        ]
        """These are the normal or Student vectors whose elements are scored given the rest."""
        for share in self.shares if self.joint else ():
            if share.role != "jacobian" and (share not in self.joint or share.piece.factors):
                raise unsplittable(
                    share.piece.line, "weights a multivariate density, or adds to it"
                )

    def shares_of(self, outcome: str) -> list[Share]:
        return [share for share in self.shares if share.outcome == outcome]

    def is_by_rows(self, outcome: str) -> bool:
        return self.depths[outcome] < self.program.rank(name(outcome))

    def transforms(self, outcome: str) -> bool:
        """Tell whether a function of the outcome has a density, as in `log(y) ~ normal(...)`."""
        densities = (share.density for share in self.shares_of(outcome) if share.density)
        return any(one.suffix == "lpdf" and not root(one.left) for one in densities)

    def _depth(self, outcome: str) -> int:
        depth = full = self.program.rank(name(outcome))
        for share in self.shares_of(outcome):
            rank, rows = self.program.rank(share.view), self._row_depth(share.view)
            if rank == 0 or share.role in ("completion", "jacobian"):
                continue
            is_call, is_multivariate = share.piece.is_one_call, _is_multivariate(share)
            is_users = share.piece.expr.text in self.program.functions
            if is_call and not is_multivariate and not is_users:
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
