"""Reading a loop over the elements of a container as a loop over their indices."""

from collections.abc import Mapping
from dataclasses import replace

from heldout.models.adapters.stan.language.parsing import Block, Function
from heldout.models.adapters.stan.language.syntax import (
    Expr,
    Statement,
    Type,
    call,
    index,
    literal,
    located,
    name,
)

Statements = tuple[Statement, ...]
_MATRIX = ("row", "column")
_MAKES_MATRIX = ("rep_matrix", "to_matrix", "block", "append_col", "diag_matrix")


def with_counted_loops(blocks: Mapping[str, Block]) -> dict[str, Block]:
    """Return the blocks with `for (v in y) f(v)` read as `for (v in 1:size(y)) f(y[v])`.

    Each variable must have a name of its own. The blocks' `text` is not changed.
    """
    types = _declared(tuple(one for block in blocks.values() for one in block.statements))
    return {
        title: replace(
            block,
            statements=_counted(block.statements, types),
            functions=tuple(map(_of_function, block.functions)),
        )
        for title, block in blocks.items()
    }


def _of_function(function: Function) -> Function:
    arguments = dict(zip(function.arguments, function.argument_types, strict=True))
    return replace(function, body=_counted(function.body, arguments | _declared(function.body)))


def _declared(statements: Statements) -> dict[str, Type]:
    return {one.variable: one.type for one, _ in located(statements) if one.kind == "declare"}


def _counted(statements: Statements, types: Mapping[str, Type]) -> Statements:
    loops = (
        _over_indices(one, types) if one.kind == "for" and one.exprs[1].kind != "range" else one
        for one in statements
    )
    return tuple(
        replace(one, body=_counted(one.body, types), otherwise=_counted(one.otherwise, types))
        for one in loops
    )


def _over_indices(loop: Statement, types: Mapping[str, Type]) -> Statement:
    """Stan's manual says that a matrix is taken by columns, but its compiler takes it by rows."""
    counter, container = loop.exprs
    counters = {"size": counter}
    if _dimensions(container, types) == _MATRIX:
        counters = {"rows": counter, "cols": name(f"heldout_{counter}_column")}
    element = {loop.variable: index(container, *counters.values())}
    body = tuple(one.substitute(element) for one in loop.body)
    for size, one in reversed(counters.items()):
        indices = Expr("range", parts=(literal(1), call(size, container)))
        body = (replace(loop, exprs=(one, indices), body=body),)
    return body[0]


def _dimensions(expr: Expr, types: Mapping[str, Type]) -> tuple[str, ...]:
    """Name what each index of an expression selects: an array's entry, a row or a column.

    Most functions of several arguments are unknown here. If one hides a matrix, the statements no
    longer agree with the text, and the proof of the terms refuses the program.
    """
    parts = [_dimensions(part, types) for part in expr.parts]
    if expr.kind == "name":
        declared = types.get(expr.text, Type("int"))
        own = {"matrix": _MATRIX, "vector": ("row",), "row_vector": ("column",)}
        return ("entry",) * len(declared.array_sizes) + own.get(declared.plain, ())
    if expr.kind == "index":
        whole, *indices = parts
        kept = [one for one, chosen in zip(whole, indices, strict=False) if chosen]
        return (*kept, *whole[len(indices) :])
    if expr.kind == "range":
        return ("entry",)
    if expr.text == "{}":
        return ("entry", *parts[0])
    if expr.kind == "call" and expr.text in _MAKES_MATRIX:
        return _MATRIX
    if expr.kind == "call" and (len(parts) != 1 or expr.text.startswith(("to_", "diagonal"))):
        return ()
    if expr.text == "*" and all(parts):
        return (*parts[0][:-1], *parts[1][1:])
    # What is left acts on each element, or transposes.
    return max(parts, key=len, default=())
