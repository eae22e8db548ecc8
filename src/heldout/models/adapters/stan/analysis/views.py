"""Which elements of a variable an expression reads, directly or through other variables."""

from collections.abc import Collection, Iterator

from heldout.models.adapters.stan.language.program import (
    FLATTENING,
    Program,
    all_parts,
    conditions,
)
from heldout.models.adapters.stan.language.syntax import Context, Expr, Parts, index, name

# These functions pick or arrange elements without changing them.
_VIEWS = ("segment", "head", "tail", "col", "row", *FLATTENING)


def root(expr: Expr) -> str:
    """Return the variable of which an expression is a view, or '' if it is none."""
    expr = expr.bare
    if expr.kind == "index" or expr.text == "'" or (expr.kind == "call" and expr.text in _VIEWS):
        return root(expr.parts[0])
    return expr.text if expr.kind == "name" else ""


def views(expr: Expr, parts: Parts = all_parts) -> Iterator[Expr]:
    """Return the views in an expression, from left to right."""
    if root(expr):
        yield expr.bare
    for part in parts(expr):
        yield from (view for view in views(part, parts) if root(view) != root(expr))


def subscripts(view: Expr) -> tuple[Expr, ...] | None:
    """Return the indices, reading `y[i][j]` as `y[i, j]`, or None if indexing is not enough."""
    view = view.bare
    if view.kind == "name":
        return ()
    if view.kind == "index":
        first = subscripts(view.parts[0])
        is_plain = first is not None and all(one.kind != "range" for one in first)
        return (*first, *view.parts[1:]) if first is not None and is_plain else None
    if view.text == "row":
        return subscripts(index(*view.parts))
    is_turned = view.text in ("'", *FLATTENING)
    return (subscripts(view.parts[0]) or None) if is_turned else None


def views_through(
    program: Program,
    expr: Expr,
    context: Context,
    variables: Collection[str],
    parts: Parts,
    *,
    control: bool = False,
    followed: frozenset[str] = frozenset(),
) -> Iterator[Expr]:
    """Yield the views of some variables that go into an expression, which stands in `context`.

    Assignments are followed, and their indices matched: after `ll[i] = f(y[i])`, `ll[n]` reads
    `y[n]`. With `control`, so are the conditions under which they are made.
    """

    def onward(part: Expr, where: Context, followed: frozenset[str]) -> Iterator[Expr]:
        return views_through(
            program, part, where, variables, parts, control=control, followed=followed
        )

    if (variable := root(expr)) in variables:
        yield expr.bare
        return
    if variable and variable not in followed:
        for statement, around in program.definitions.get(variable, ()):
            for part in (statement.exprs[1], *(conditions(around) if control else ())):
                for view in onward(part, around, followed | {variable}):
                    yield _as_read(program, view, statement.exprs[0], expr, around, context)
    for part in parts(expr):
        if not variable or root(part) != variable:
            yield from onward(part, context, followed)


def _as_read(
    program: Program, view: Expr, place: Expr, read: Expr, around: Context, context: Context
) -> Expr:
    """Restate a view that went into `place`, with the indices by which that is `read`."""
    set_by, read_by = subscripts(place) or (), subscripts(read) or ()
    if not set_by:
        view = in_scope(view, around, context)
        return index(view, *read_by) if program.rank(view) else view
    left_behind = (one for one in around if one.kind == "for" and one not in context)
    ranges = {one.variable: one.exprs[1] for one in left_behind}
    indices = {
        counter.text: read_by[at] if at < len(read_by) else ranges[counter.text]
        for at, counter in enumerate(set_by)
        # The components of a mixture are no elements of the outcome, though both are counted.
        if counter.text in ranges and (at < len(read_by) or counter in (subscripts(view) or ()))
    }
    # The two places may use one name for different counters, so these are first set apart.
    marked = view.substitute({counter: name(f"{counter}'") for counter in indices})
    return in_scope(marked, around, context).substitute({f"{k}'": v for k, v in indices.items()})


def in_scope(view: Expr, around: Context, context: Context) -> Expr:
    """Keep what is fixed of a view once it leaves `around` for `context`.

    That is `y[i]` after a loop over `y[i, j]`.
    """
    left_behind = [one for one in around if one not in context]
    is_loop = any(one.kind in ("for", "while") for one in left_behind)
    unfixed = {one.variable for one in left_behind if one.kind == "for"} | {
        inner.variable
        for one in left_behind
        for inner in one.body + one.otherwise
        if inner.kind == "declare" or (inner.kind == "assign" and is_loop)
    }
    if not view.names & unfixed:
        return view
    indices = subscripts(view) or ()
    fixed = next((at for at, one in enumerate(indices) if one.names & unfixed), 0)
    return index(name(root(view)), *indices[:fixed])
