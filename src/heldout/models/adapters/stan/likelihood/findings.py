"""What there is to say about derived terms that have passed their proof."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from heldout.core.types import Array
from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.outcomes import Outcomes, observing, root
from heldout.models.adapters.stan.analysis.pieces import Piece
from heldout.models.adapters.stan.language.program import (
    REDUCTIONS,
    Program,
    conditions,
    value_parts,
)
from heldout.models.adapters.stan.language.syntax import Expr, name
from heldout.models.adapters.stan.language.unfolding import densities_called
from heldout.models.adapters.stan.likelihood.exchanges import is_lagged
from heldout.models.adapters.stan.likelihood.inspection import Inspection
from heldout.models.adapters.stan.running.engine import Data
from heldout.models.adapters.totals import holds_total
from heldout.results.finding import Finding


def findings_of(inspection: Inspection, outcome: str, y: Array) -> Iterator[Finding]:
    """Yield the findings about an outcome, whose scored values are `y`."""
    cells, outcomes = inspection.cells, inspection.outcomes
    for parameter in outcomes.bounded_by(outcome):
        yield Finding(
            "bounded_support",
            f"The bounds of {parameter!r} are computed from {outcome!r}, so an observation that is "
            "left out still limits it, and the score is too high. Give it bounds that do not "
            "depend on the outcome.",
        )
    if lines := [*_priors_reading(outcomes, outcome), *_others_made_from(cells, outcome)]:
        yield Finding(
            "outcome_in_prior",
            f"Line {lines[0]} reads elements of {outcome!r} and is not scored, so an observation "
            "that is left out still informs the fit, and the score is too high. Make a prior free "
            "of the outcome, or score the line's own outcome too with var=.",
        )
    if lines := _holding_totals(inspection, y):
        yield Finding(
            "unscored_term",
            f"Line {lines[0]} holds the number of elements of {outcome!r}, or a sum of them, and "
            "is not scored. If it is part of the likelihood, add it in the same statement as each "
            "observation's density. If it is prior, write it as a density of the parameter.",
        )
    if (by_hand := _densities_by_hand(cells, outcome)) and not inspection.is_normalised(outcome):
        yield Finding(
            "own_density",
            f"The constants and any Jacobian of {by_hand[0]} are taken on trust. If it leaves one "
            "out, this score cannot be compared with that of another distribution.",
        )
    if not cells.joint and is_lagged(inspection, outcome):
        yield Finding(
            "lagged_outcome",
            f"Some terms of {outcome!r} are computed from its other elements, as in an "
            "autoregression. Leaving a term out does not hide its value from those. To score "
            "forecasts, use lfo.",
        )


def _priors_reading(outcomes: Outcomes, outcome: str) -> list[int]:
    """Return the lines of the priors that read an outcome, other than through a summary."""
    program, sources = outcomes.program, outcomes.sources(outcome)

    def onward(node: Expr) -> tuple[Expr, ...]:
        return () if node.text in REDUCTIONS else value_parts(node)

    def reads(*exprs: Expr) -> bool:
        return bool(program.values_in(*exprs, parts=onward) & sources)

    return [
        piece.line
        for piece in outcomes.pieces
        for one in piece.densities
        if program.varies(one.left) and not reads(one.left) and reads(*one.arguments)
    ]


def _others_made_from(cells: Cells, outcome: str) -> list[int]:
    """Return the lines that observe data made from an outcome, and are not scored."""
    unscored = (one for one in cells.outcomes.observed if one not in cells.depths)
    made = [one for one in unscored if outcome in cells.program.reads(name(one))]
    return [piece.line for piece in cells.outcomes.pieces if any(observing(piece, made))]


def _holding_totals(inspection: Inspection, y: Array) -> list[int]:
    """Return the lines that are written by hand, taken for prior, and hold a total of y."""
    program, pieces, shapes = (
        inspection.program,
        inspection.outcomes.pieces,
        inspection.posterior.shapes,
    )
    with_density = {piece.statement for piece in pieces if piece.densities}

    def holds(piece: Piece) -> bool:
        nodes = _ingredients(program, piece)
        lengths = {n for one in program.parameters_in(piece.whole) for n in shapes.get(one, ())}
        called = [node.text for node in nodes if node.kind == "call"]
        return holds_total(_constants(nodes, inspection.data), called, lengths, y=y, n_obs=len(y))

    rest = (piece for piece in pieces if piece not in inspection.cells.pieces)
    return [piece.line for piece in rest if piece.statement not in with_density and holds(piece)]


def _ingredients(program: Program, piece: Piece) -> list[Expr]:
    """Return all that enters a piece, its loops and the functions that it calls, by arithmetic."""
    exprs = (piece.whole, *conditions(piece.context))
    nodes = [node for expr in exprs for node, _ in program.trace(expr, value_parts)]
    called = filter(None, (program.functions.get(node.text) for node in nodes))
    return nodes + [node for one in called for expr in one.exprs for node in expr.walk(value_parts)]


def _constants(nodes: list[Expr], data: Data) -> Iterator[Array]:
    for node in nodes:
        if node.kind == "name" and isinstance(data.get(node.text), np.ndarray):
            yield data[node.text]
        elif node.kind == "literal":
            # A literal may also be a string, or a bound that is left out.
            with suppress(ValueError):
                yield np.array(float(node.text))


def _densities_by_hand(cells: Cells, outcome: str) -> list[str]:
    """Return the user's densities of an outcome that do not hand it on to another density."""
    pieces = (share.piece for share in cells.shares_of(outcome))
    called = (one.function for piece in pieces for one in piece.densities if not one.is_tail)
    return [
        function.name
        for function in filter(None, map(cells.program.functions.get, called))
        if function.arguments[0] not in (root(one.parts[0]) for one in densities_called(function))
    ]
