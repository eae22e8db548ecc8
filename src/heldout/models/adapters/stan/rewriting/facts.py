"""What the inspecting program records of each cell, besides its term."""

from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.pieces import Density, Piece
from heldout.models.adapters.stan.analysis.shares import Share
from heldout.models.adapters.stan.language.syntax import (
    Expr,
    binary,
    literal,
)
from heldout.models.adapters.stan.rewriting.elements import (
    BINOMIAL,
    OneElement,
)

FACTS = (
    "route",  # a number made from the pieces that reach the cell, and 0 if none does
    "calls",  # how many of those give it a distribution
    "densities",  # how many give it a density or a mass, and not a cumulative probability
    "by_hand",  # how many are neither a density nor the plain probability of an interval
    "weight",
    "transformed",  # 1 if a function of it stands to the left of the density
    "left",  # the value of that function
    "completion",  # the part of its term that is no distribution, such as a Jacobian
    "limit",  # where a truncation cuts it off
    "other_limit",
    "binomial",  # 1 if it has trials
    "trials",
    "gap",  # summed over cells, what the statements add less what the terms received
)
"""The inspecting program records these for each cell, after its term."""


def facts_of(
    cells: Cells, share: Share, term: Expr, weight: Expr, element: OneElement
) -> dict[str, str]:
    """Return how one term of a share changes each fact of its cell, as in `+= 1`."""
    piece, density = share.piece, share.density
    # Sums of these square roots differ for all but very long lists of pieces.
    facts = {"route": f"+= sqrt({cells.shares.index(share)}.5)"}
    if has_gap(cells, share):
        facts["gap"] = f"-= {binary(weight, '*', term)}"
    if density is not None or weight != literal(1):
        facts["weight"] = f"= {weight}"
    if density is not None:
        facts |= _density_facts(cells, share, density, element)
    elif _is_censoring(cells, share):
        facts["calls"] = "+= 1"
    elif not piece.is_truncation:
        facts["by_hand"] = "+= 1"
    elif all(one.context == piece.context for one in piece.densities):
        limits = zip(("limit", "other_limit"), piece.densities, strict=False)
        facts |= {fact: f"= {element(one.left)}" for fact, one in limits}
    return facts


def _density_facts(
    cells: Cells, share: Share, density: Density, element: OneElement
) -> dict[str, str]:
    """Return the facts of a share that gives its view a distribution."""
    piece, facts = share.piece, {"calls": "+= 1"}
    if piece.is_tail and not piece.is_probability:
        facts["by_hand"] = "+= 1"
    if cells.is_by_rows(share.outcome):
        return facts
    if not piece.is_tail and (not share.is_transformed or density.suffix == "lpdf"):
        facts["densities"] = "+= 1"
    is_single = cells.program.rank(share.view) or not cells.program.rank(density.left)
    if is_single and _is_known_at(cells, piece, density.left):
        facts["left"] = f"= {element(density.left)}"
    if share.is_transformed:
        facts["transformed"] = "= 1"
    if BINOMIAL.fullmatch(density.family) and piece.is_one_call:
        facts["binomial"] = "= 1"
        facts["trials"] = f"= {element(density.arguments[0])}"
    return facts


def _is_known_at(cells: Cells, piece: Piece, left: Expr) -> bool:
    """Tell whether a density's left side means the same where the piece stands."""
    counters = {one.variable for one in piece.context if one.kind == "for"}
    is_direct = any(one.left == left and one.context == piece.context for one in piece.densities)
    return is_direct or left.names <= {*cells.program.block_of, *counters}


def has_gap(cells: Cells, share: Share) -> bool:
    """Tell whether a share's terms must be shown to add up to what its statement adds."""
    is_added = share.piece.statement.kind == "target" and share.density is not None
    return is_added and share not in cells.joint


def _is_censoring(cells: Cells, share: Share) -> bool:
    """Tell whether a share is the probability beyond a limit that the outcome doesn't hold."""
    piece, others = share.piece, cells.shares_of(share.outcome)
    if not piece.densities:
        # A difference of Phi is an interval's, unless it is that of an ordered category.
        return piece.is_probability and cells.program.type_of(share.outcome).base != "int"
    is_fixed = not cells.program.varies(*(one.left for one in piece.densities))
    return piece.is_probability and is_fixed and any(one.density for one in others)
