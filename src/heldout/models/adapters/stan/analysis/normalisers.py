"""Recognising a normalising constant that was written by hand, and so reads no observation."""

from heldout.models.adapters.stan.analysis.pieces import Piece
from heldout.models.adapters.stan.language.program import Program, conditions
from heldout.models.adapters.stan.language.syntax import Expr, name


def could_be_normaliser(
    program: Program, piece: Piece, likelihood: list[Piece], lengths: set[Expr]
) -> bool:
    """Tell whether a piece has the likelihood's own arguments, once for each observation.

    `lengths` are the declared lengths of the outcomes, such as `N`.
    """
    named = set().union(*(one.whole.names for one in likelihood))
    exprs = _with_intermediates(program, piece, named)
    is_repeated = any(_spans(program, expr, lengths) for expr in exprs)
    if not program.varies(piece.whole):
        return is_repeated

    ours = program.values_in(piece.whole)
    theirs = program.values_in(*(one.whole for one in likelihood))
    # The number of observations may also be another integer, or one for each group.
    counts = {one for one in ours if program.type_of(one).base == "int"}
    counts.update(*(factor.names for factor in piece.factors))
    parameters = ours & set(program.declared_in("parameters"))
    if any(map(program.is_data, counts)) and parameters <= theirs:
        return True
    shares_covariate = any(
        program.is_data(one) and lengths & set(program.type_of(one).sizes) for one in ours & theirs
    )
    shared = set().union(*(expr.names for expr in exprs)) & named
    return shares_covariate or (is_repeated and program.varies(*map(name, shared)))


def _with_intermediates(program: Program, piece: Piece, named: set[str]) -> list[Expr]:
    """Return a piece, with what defines its local variables and its own transformed parameters."""
    exprs = [piece.whole, *conditions(piece.context)]
    own = set(program.declared_in("transformed parameters")) - named
    for variable in program.reads(piece.whole) - (set(program.block_of) - own):
        for statement, context in program.definitions.get(variable, ()):
            exprs += [statement.exprs[1], *conditions(context)]
    return exprs


def _spans(program: Program, expr: Expr, lengths: set[Expr]) -> bool:
    """Tell whether it holds one of these lengths, or a whole array of one that is no parameter."""

    def onward(node: Expr) -> tuple[Expr, ...]:
        return node.parts[1:] if node.kind == "index" else node.parts

    def is_array(node: Expr) -> bool:
        if node.kind != "name" or program.block_of.get(node.text) == "parameters":
            return False
        return bool(lengths & set(program.type_of(node.text).sizes))

    return any(node in lengths or is_array(node) for node in expr.walk(onward))
