"""The log density as a sum of pieces, and the probability functions in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from heldout.models.adapters.stan.language.program import Program, value_parts
from heldout.models.adapters.stan.language.syntax import (
    CONDITIONAL,
    NOTHING,
    Context,
    Expr,
    Statement,
    binary,
    call,
    grouped,
    literal,
    located,
)

_DISCRETE = re.compile(
    r"bernoulli|(beta_)?(neg_)?binomial|poisson|categorical|ordered_|(dirichlet_)?multinomial"
    r"|hypergeometric|discrete_range|yule_simon"
)
_CDFS = ("Phi", "Phi_approx", "inv_logit")


@dataclass(frozen=True)
class Density:
    """This is a call such as `normal_lpdf(left | arguments)`, or of a function that makes one."""

    family: str
    suffix: str
    left: Expr
    arguments: tuple[Expr, ...]
    context: Context

    @property
    def function(self) -> str:
        return f"{self.family}_{self.suffix}"

    @property
    def is_tail(self) -> bool:
        """Tell whether it is a cumulative probability, as in censoring and truncation."""
        return self.suffix.endswith("cdf")


@dataclass(frozen=True, eq=False)
class Piece:
    """A piece is one summand of what a statement adds to the target: `sign * factors * expr`."""

    statement: Statement
    context: Context
    expr: Expr
    sign: int = 1
    factors: tuple[Expr, ...] = ()
    """These are scalars that are known from the data, such as a weight."""
    densities: tuple[Density, ...] = ()
    is_probability: bool = False
    """If true, it is the log probability of a tail or an interval, and nothing more."""
    is_of_latent: bool = False
    """If true, this is the probability of the range of a parameter that is a censored value."""

    @property
    def line(self) -> int:
        return self.statement.line

    @property
    def loop(self) -> Statement | None:
        """Return the innermost loop around it."""
        return next((one for one in reversed(self.context) if one.kind in ("for", "while")), None)

    @property
    def whole(self) -> Expr:
        return self.times(self.factors, self.expr)

    def times(self, factors: tuple[Expr, ...], expr: Expr) -> Expr:
        signed = product((*factors, expr))
        return signed if self.sign > 0 else Expr("prefix", "-", (grouped(signed),))

    @property
    def is_tail(self) -> bool:
        """Tell whether its probability functions are all cumulative ones."""
        return bool(self.densities) and all(one.is_tail for one in self.densities)

    @property
    def is_truncation(self) -> bool:
        """Tell whether it divides by a tail probability, as truncation does."""
        return self.sign < 0 and self.is_tail

    @property
    def is_increment(self) -> bool:
        """Tell whether it is a `~` or a `target +=`, and not the work of an `_lp` function."""
        return self.statement.kind in ("tilde", "target")

    @property
    def is_one_call(self) -> bool:
        """Tell whether it is nothing but a probability function, and so may be vectorised."""
        return self.expr.kind == "call" and bool(CONDITIONAL.fullmatch(self.expr.text))


def product(factors: tuple[Expr, ...]) -> Expr:
    return reduce(lambda a, b: binary(a, "*", b), factors) if factors else literal(1)


def pieces_of(program: Program) -> list[Piece]:
    """Return the pieces in the order of the program. A call of an `_lp` function is one piece."""
    found: list[Piece] = []
    for title in ("transformed parameters", "model"):
        for statement, context in located(program.blocks[title].statements):
            if statement.kind == "target":
                found += _summands(program, Piece(statement, context, statement.exprs[0]))
            elif statement.kind == "tilde":
                found += _of_tilde(program, statement, context)
            else:
                nodes = (node for expr in statement.exprs for node in expr.walk())
                found += [Piece(statement, context, node) for node in nodes if adds_to_target(node)]
    return [
        replace(
            piece,
            densities=tuple(densities_in(program, piece.expr, piece.context)),
            is_probability=piece.sign > 0 and _is_probability(_spelt_out(program, piece.expr)),
        )
        for piece in found
    ]


def _is_probability(expr: Expr) -> bool:
    """Tell whether an expression only takes logs and differences of cumulative probabilities."""
    if match := CONDITIONAL.fullmatch(expr.text):
        return match[2].endswith("cdf")
    if expr.text == "-" and len(expr.parts) == 2 and all(one.text in _CDFS for one in expr.parts):
        return True
    is_difference = expr.kind == "binary" and expr.text == "-" and "_l" not in expr.parts[1].text
    if is_difference or expr.text in ("()", "log", "log1m", "log1m_exp", "log_diff_exp"):
        parts = [part for part in expr.parts if part != literal(1)]
        return bool(parts) and all(map(_is_probability, parts))
    return False


def adds_to_target(expr: Expr) -> bool:
    return expr.kind == "call" and expr.text.endswith("_lp")


def _summands(program: Program, piece: Piece) -> Iterator[Piece]:
    """Split a piece at its signs, and take known factors out of each part."""
    expr = piece.expr.bare
    piece, parts = replace(piece, expr=expr), expr.parts

    def is_factor(part: Expr) -> bool:
        is_known = not program.varies(part) and not any(densities_in(program, part))
        is_total = any(node.text == "sum" for node in part.walk())
        return is_known and not is_total and program.rank(part) == 0

    def within(part: Expr, sign: int = 1, *factors: Expr) -> Iterator[Piece]:
        inner = replace(piece, expr=part, sign=piece.sign * sign, factors=piece.factors + factors)
        return _summands(program, inner)

    if expr.text in ("+", "-") and (expr.kind == "prefix" or any(densities_in(program, expr))):
        if expr.kind == "binary":
            yield from within(parts[0])
        yield from within(parts[-1], -1 if expr.text == "-" else 1)
    elif expr.text == "*" and is_factor(parts[0]):
        is_negated = parts[0].text == "-" and parts[0].kind == "prefix"
        factor = parts[0].parts[0] if is_negated else parts[0]
        yield from within(parts[1], -1 if is_negated else 1, factor.bare)
    elif expr.text == "*" and is_factor(parts[1]):
        yield from within(parts[0], 1, parts[1].bare)
    elif expr.text == "/" and is_factor(parts[1]) and program.varies(parts[0]):
        yield from within(parts[0], 1, binary(literal(1.0), "/", parts[1]))
    else:
        yield piece


def _of_tilde(program: Program, statement: Statement, context: Context) -> Iterator[Piece]:
    """Yield the density with its constants, and the probability of any range of truncation."""
    family, (left, *arguments) = statement.exprs[0].text, statement.exprs[0].parts
    is_discrete = _is_discrete(program, family)
    if left.bare.text in ("==", "!=", "<", "<=", ">", ">="):
        # stanli may take a comparison of reals for a real.
        left = grouped(Expr("ternary", parts=(left, literal(1), literal(0))))
    yield Piece(
        statement, context, call(family + ("_lpmf" if is_discrete else "_lpdf"), left, *arguments)
    )
    low, high = statement.exprs[1:] or (NOTHING, NOTHING)
    if low == high == NOTHING:
        return
    if is_discrete and low != NOTHING:
        low = binary(low, "-", literal(1))
    yield Piece(statement, context, log_probability(family, low, high, arguments), sign=-1)


def log_probability(family: str, low: Expr, high: Expr, arguments: Sequence[Expr]) -> Expr:
    """Return the log probability of lying above `low` and up to `high`. One may be NOTHING."""
    if high == NOTHING:
        return call(f"{family}_lccdf", low, *arguments)
    within = call(f"{family}_lcdf", high, *arguments)
    if low == NOTHING:
        return within
    return call("log_diff_exp", within, call(f"{family}_lcdf", low, *arguments))


def _is_discrete(program: Program, family: str) -> bool:
    if f"{family}_lpdf" in program.functions:
        return False
    return f"{family}_lpmf" in program.functions or bool(_DISCRETE.match(family))


def densities_in(program: Program, expr: Expr, context: Context = ()) -> Iterator[Density]:
    """Yield the probability functions that go into an expression, directly or by variables."""

    def onward(node: Expr) -> tuple[Expr, ...]:
        return () if any(called_by(program, node)) else value_parts(node)

    for node, where in program.trace(expr, onward, context):
        yield from called_by(program, node, where)


def called_by(
    program: Program, node: Expr, context: Context = (), within: frozenset[str] = frozenset()
) -> Iterator[Density]:
    """Yield the density that a node calls, or those that the user's function calls in turn."""
    if node.kind != "call":
        return
    if match := CONDITIONAL.fullmatch(node.text):
        left = node.parts[0].bare if within else _spelt_out(program, node.parts[0].bare)
        yield Density(match[1], match[2], left, node.parts[1:], context)
    elif (function := program.functions.get(node.text)) and node.text not in within:
        given = dict(zip(function.arguments, map(grouped, node.parts), strict=False))
        for one in (one for expr in function.exprs for one in expr.walk()):
            for inner in called_by(program, one, (), within | {node.text}):
                # The function's own variables mean nothing where it is called.
                own = dict.fromkeys(inner.left.names, literal(0))
                left = inner.left.substitute(own | given).bare
                yield Density(node.text, inner.suffix, left, node.parts, context)


def _spelt_out(program: Program, expr: Expr) -> Expr:
    """Replace each local variable that is set only once by what it is set to."""
    values = {}
    for variable in expr.names - set(program.block_of):
        made = [statement for statement, _ in program.definitions.get(variable, ())]
        if len(made) == 1 and made[0].exprs[0].kind == "name" and made[0].text in ("", "="):
            value = made[0].exprs[1]
            is_counter = program.type_of(variable).base == "int" and expr.kind != "name"
            if not is_counter and variable not in program.reads(value):
                values[variable] = grouped(_spelt_out(program, value))
    return expr.substitute(values).bare
