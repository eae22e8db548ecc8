"""The program that computes the terms at other values of the outcome.

The new values, `heldout_values`, are copied into a variable of their own. All that depends on the
outcome is computed afresh from that copy, and then the given lines are run. A summary such as
`sd(y)` keeps its value from the data, since it only sets a scale.

Real values come in as one more parameter, so the program is loaded only once. Integers cannot be
parameters, and come in as data.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from heldout.models.adapters.stan.language.parsing import parse
from heldout.models.adapters.stan.language.program import Program, is_summary, outside_summaries
from heldout.models.adapters.stan.language.syntax import (
    Expr,
    Statement,
    Type,
    braced,
    located,
    name,
)
from heldout.models.adapters.stan.rewriting.blocks import each_element, model_lines
from heldout.models.adapters.stan.rewriting.elements import helpers_for
from heldout.models.adapters.stan.rewriting.terms import BY_CHANCE

STAND_IN = name("heldout_stand_in")
"""This parameter can be put in the place of an expression, to see how that is used."""

Change = Callable[[Expr], Expr | None]
"""Such a function gives what replaces an expression, or None to keep it."""


def moving_program(
    program: Program,
    variable: str,
    outputs: Sequence[str],
    lines: Sequence[str],
    added: Mapping[str, list[str]],
    change: Change = lambda _: None,
) -> str:
    """Return the program that declares `outputs`, and runs `lines` with `variable` moved."""
    copied = _dependent_statements(program, variable)
    moved = {variable} | {one.variable for one in copied if one.kind == "declare"}

    def renamed(expr: Expr) -> Expr:
        if is_summary(expr):
            return expr
        if expr.kind == "name":
            return name(f"heldout_moved_{expr.text}") if expr.text in moved else expr
        return replace(expr, parts=tuple(map(renamed, expr.parts)))

    def changed(expr: Expr) -> Expr:
        return change(expr) or replace(expr, parts=tuple(map(changed, expr.parts)))

    def without_output(statement: Statement) -> list[str] | None:
        is_increment = statement.sets_variable and statement.variable == "jacobian"
        return [] if statement.kind == "call" or is_increment else None

    def written(statements: Iterable[Statement]) -> list[str]:
        moving = (_mapped(one, lambda expr: renamed(changed(expr))) for one in statements)
        return model_lines(moving, without_output)

    declared, copy = program.type_of(variable), renamed(name(variable))
    of_data = program.blocks["transformed data"].statements
    first = [
        f"{declared} {copy};",
        "int heldout_at = 0;",
        *each_element(declared.sizes, copy, "heldout_at += 1;", "{} = heldout_values[heldout_at];"),
        *written(one for one in copied if one in of_data),
    ]
    own = parse("\n".join(braced("model", lines)))["model"].statements
    body = written([*(one for one in copied if one not in of_data), *own])
    blocks = {"functions": helpers_for(body), "parameters": [f"real {STAND_IN};"], **added}
    if declared.base == "int":
        blocks["data"] = ["int heldout_size;", "array[heldout_size] int heldout_values;"]
        blocks["transformed data"] = [*added.get("transformed data", ()), *first]
    else:
        size = " * ".join(f"({one})" for one in declared.sizes) or "1"
        blocks["parameters"].append(f"vector[{size}] heldout_values;")
        body = first + body
    blocks["generated quantities"] = [*outputs, *braced(BY_CHANCE, body)]
    return program.rewritten(blocks, {"model": []})


def _dependent_statements(program: Program, variable: str) -> list[Statement]:
    """Return the statements of the transformed blocks that must be run again when it moves."""

    def reads_moved(statement: Statement) -> bool:
        exprs = (expr for one, _ in located([statement]) for expr in (*one.exprs, *one.type.sizes))
        nodes = (node for expr in exprs for node in expr.walk(outside_summaries))
        return any(node.kind == "name" and node.text in moved for node in nodes)

    def set_by(statement: Statement) -> set[str]:
        variables = (one.variable for one, _ in located([statement]) if one.sets_variable)
        return {
            one for one in variables if one in program.block_of and one not in program.summaries
        }

    titles = ("transformed data", "transformed parameters")
    every = [one for title in titles for one in program.blocks[title].statements]
    # The statements that made the variable itself must not overwrite its new values.
    every = [one for one in every if variable not in set_by(one)]
    moved = {variable}
    while more := set().union(*(set_by(one) for one in every if reads_moved(one))) - moved:
        moved |= more
    return [one for one in every if set_by(one) & moved]


def _mapped(statement: Statement, function: Callable[[Expr], Expr]) -> Statement:
    def each(statements: tuple[Statement, ...]) -> tuple[Statement, ...]:
        return tuple(_mapped(one, function) for one in statements)

    outer, inner = statement.type.array_sizes, statement.type.base_sizes
    return replace(
        statement,
        exprs=tuple(map(function, statement.exprs)),
        type=Type(statement.type.base, tuple(map(function, outer)), tuple(map(function, inner))),
        body=each(statement.body),
        otherwise=each(statement.otherwise),
    )
