"""Censored values that a program declares as bounded parameters, as the Stan User's Guide does.

If `y_cens ~ normal(mu, sigma)` is all that reads `vector<lower=U>[M] y_cens`, then integrating it
out leaves P(y > U) for each element. That is a censored observation's term. So the statement is
read as that probability, times the density of `y_cens` truncated at U, which is part of the prior.
"""

from collections.abc import Iterator
from dataclasses import replace

from heldout.models.adapters.stan.analysis.pieces import Piece, densities_in, log_probability
from heldout.models.adapters.stan.analysis.views import root, subscripts
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.language.syntax import NOTHING, Expr, call, index


def with_latent_censoring(program: Program, pieces: list[Piece]) -> list[Piece]:
    """Add the probability of each such parameter's range after its density, and take it off."""
    return [one for piece in pieces for one in (piece, *_probabilities(program, piece, pieces))]


def _probabilities(program: Program, piece: Piece, pieces: list[Piece]) -> Iterator[Piece]:
    if not piece.is_one_call or not piece.expr.text.endswith("_lpdf") or piece.sign < 0:
        return
    density = piece.densities[0]
    parameter, indices = root(density.left), subscripts(density.left)
    if program.block_of.get(parameter) != "parameters" or indices is None:
        return
    declared, own = program.type_of(parameter), {parameter}
    bounds = dict(zip(declared.sides, declared.bounds, strict=True))
    others = [one for one in pieces if one is not piece]
    if not declared.sizes and not program.reads(*declared.bounds):
        # A single number with a fixed bound is a parameter that happens to be unused.
        return
    is_leaf = parameter not in program.reads(*density.arguments, *(one.whole for one in others))
    is_truncated = any(one.statement is piece.statement and one.is_truncation for one in others)
    if not bounds or not is_leaf or is_truncated or density.function in program.functions:
        return
    if not program.parameters_in(*density.arguments) - own or _is_missing(
        program, parameter, others
    ):
        return

    def limit(side: str) -> Expr:
        if (bound := bounds.get(side)) is None:
            return NOTHING
        if program.rank(bound):
            return index(bound, *indices)
        is_many = program.rank(density.left)
        return call("rep_vector", bound, call("num_elements", density.left)) if is_many else bound

    expr = log_probability(density.family, limit("lower"), limit("upper"), density.arguments)
    tails = tuple(densities_in(program, expr, piece.context))
    probability = replace(piece, expr=expr, densities=tails, is_probability=True, is_of_latent=True)
    yield from (probability, replace(probability, sign=-1, is_probability=False))


def _is_missing(program: Program, parameter: str, pieces: list[Piece]) -> bool:
    """Tell whether it has the bounds of an observed variable, and so stands for missing values."""
    ours = program.type_of(parameter)
    lefts = {root(one.left) for piece in pieces for one in piece.densities if not one.is_tail}
    observed = (program.type_of(one) for one in lefts if program.is_data(one))
    return any((its.sides, its.bounds) == (ours.sides, ours.bounds) for its in observed)
