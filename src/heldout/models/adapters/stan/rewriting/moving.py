"""The program that computes the terms at other values of the outcome.

The new values, `heldout_values`, are copied into a variable of their own. All that depends on the
outcome is computed afresh from that copy, and then the given lines are run. A summary such as
`sd(y)` keeps its value from the data, since it only sets a scale.

Real values come in as one more parameter, so the program is loaded only once. Integers cannot be
parameters, and come in as data.
"""

import re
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
    own = parse("\n".join(braced("model", lines)))["model"].statements
    of_data, body = moved_lines(program, [variable], own, change)
    blocks = {"functions": helpers_for(body), "parameters": [f"real {STAND_IN};"], **added}
    blocks, first = with_values(program, variable, of_data, blocks)
    blocks["generated quantities"] = [*outputs, *braced(BY_CHANCE, first + body)]
    replaced: dict[str, list[str]] = {"model": []}
    # Transformed parameters can take most of the loading, though only their copies are read.
    read = set(re.findall(r"\w+", " ".join(blocks["generated quantities"])))
    if read.isdisjoint(program.declared_in("transformed parameters")):
        replaced["transformed parameters"] = []
    return program.rewritten(blocks, replaced)


def with_values(
    program: Program, variable: str, of_data: list[str], blocks: Mapping[str, list[str]]
) -> tuple[dict[str, list[str]], list[str]]:
    """Add a variable's new values to some blocks, and return them with the lines to run first.

    Those lines make its copy and then run `of_data`. For integers the transformed data do that.
    """
    declared, first = program.type_of(variable), [*copies(program, [variable]), *of_data]
    if declared.base == "int":
        values = ["int heldout_size;", "array[heldout_size] int heldout_values;"]
        more, first = {"data": values, "transformed data": first}, []
    else:
        size = " * ".join(f"({one})" for one in declared.sizes) or "1"
        more = {"parameters": [f"vector[{size}] heldout_values;"]}
    return {one: [*blocks.get(one, ()), *more.get(one, ())] for one in (*blocks, *more)}, first


def copies(program: Program, variables: Sequence[str]) -> list[str]:
    """Return the lines that fill a copy of each variable, in turn, from `heldout_values`."""
    lines = ["int heldout_at = 0;"]
    for variable in variables:
        declared, copy = program.type_of(variable), name(f"heldout_moved_{variable}")
        filling = ("heldout_at += 1;", "{} = heldout_values[heldout_at];")
        lines += [f"{declared} {copy};", *each_element(declared.sizes, copy, *filling)]
    return lines


def moved_lines(
    program: Program,
    variables: Sequence[str],
    statements: Iterable[Statement],
    change: Change = lambda _: None,
    fixed: Sequence[str] = (),
) -> tuple[list[str], list[str]]:
    """Write statements so that they read the `copies` of some variables, and make any `change`.

    Return the lines that compute the transformed data afresh, and then the lines of the transformed
    parameters and of the statements. What reads the `fixed` variables is computed afresh too.
    """
    copied = _dependent_statements(program, [*variables, *fixed])
    moved = {*variables} | {one.variable for one in copied if one.kind == "declare"}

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

    def rewritten(statements: Iterable[Statement]) -> list[Statement]:
        return [_mapped(one, lambda expr: renamed(changed(expr))) for one in statements]

    of_data = program.blocks["transformed data"].statements
    first = model_lines(rewritten(one for one in copied if one in of_data), without_output)
    second = model_lines(rewritten(one for one in copied if one not in of_data), without_output)
    return first, second + model_lines(rewritten(statements), lambda _: None)


def _dependent_statements(program: Program, variables: Sequence[str]) -> list[Statement]:
    """Return the statements of the transformed blocks that must be run again when these move."""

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
    moved = set(variables)
    # The statements that made the variables themselves must not overwrite their new values.
    every = [one for one in every if not moved & set_by(one)]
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
