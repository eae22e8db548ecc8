"""The expressions and statements of a Stan program, and how they are written back as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

CONDITIONAL = re.compile(r"(\w+?)_(lpdf|lpmf|lcdf|lccdf|cdf)")
"""Matches a probability function, whose first argument is set off by a bar: `f_lpdf(y | m)`."""
PRODUCTS = ("*", ".*", "/", "./", "dot_product")
"""The operators and functions that multiply or divide."""


@dataclass(frozen=True)
class Expr:
    """An expression, as a tree whose `parts` are its operands. `str` gives it as Stan code."""

    kind: str
    """One of name, literal, call, index, range, binary, prefix, postfix, ternary or bracket."""
    text: str = ""
    """The name, the literal, the function, the operator or the pair of brackets."""
    parts: tuple["Expr", ...] = ()

    def __str__(self) -> str:
        parts = [str(part) for part in self.parts]
        match self.kind:
            case "call" if CONDITIONAL.fullmatch(self.text) and len(parts) > 1:
                return f"{self.text}({parts[0]} | {', '.join(parts[1:])})"
            case "call":
                return f"{self.text}({', '.join(parts)})"
            case "index":
                return f"{parts[0]}[{', '.join(parts[1:])}]"
            case "range":
                return ":".join(parts)
            case "binary":
                return f" {self.text} ".join(parts)
            case "prefix":
                return self.text + parts[0]
            case "postfix":
                return parts[0] + self.text
            case "ternary":
                return "{} ? {} : {}".format(*parts)
            case "bracket":
                return self.text[0] + ", ".join(parts) + self.text[1]
        return self.text

    def walk(self, parts: "Parts" = attrgetter("parts")) -> Iterator["Expr"]:
        """Yield this expression and all within it. `parts` says which operands to enter."""
        yield self
        for part in parts(self):
            yield from part.walk(parts)

    @property
    def names(self) -> set[str]:
        """The variables that it mentions."""
        return {node.text for node in self.walk() if node.kind == "name"}

    @property
    def bare(self) -> "Expr":
        """Return the expression without parentheses around it."""
        return self.parts[0].bare if self.text == "()" and len(self.parts) == 1 else self

    def substitute(self, values: Mapping[str, "Expr"]) -> "Expr":
        """Return the expression with these variables replaced. No parentheses are added."""
        if self.kind == "name":
            return values.get(self.text, self)
        return replace(self, parts=tuple(part.substitute(values) for part in self.parts))


Parts = Callable[[Expr], Iterable[Expr]]
"""A function that returns the operands of an expression that a walk through it should enter."""

NOTHING = Expr("literal")
"""Stands for a bound that is left out, as in `y[2:]` and `T[0, ]`."""
EVERYTHING = Expr("range", parts=(NOTHING, NOTHING))
"""The index `:`, which selects all."""


def name(text: str) -> Expr:
    return Expr("name", text)


def literal(value: object) -> Expr:
    return Expr("literal", str(value))


def call(function: str, *arguments: Expr) -> Expr:
    return Expr("call", function, arguments)


def index(container: Expr, *indices: Expr) -> Expr:
    if not indices:
        return container
    # Stan cannot index a transpose, as in x'[1], without parentheses.
    whole = Expr("bracket", "()", (container,)) if container.text == "'" else grouped(container)
    return Expr("index", parts=(whole, *indices))


def binary(left: Expr, operator: str, right: Expr) -> Expr:
    return Expr("binary", operator, (grouped(left), grouped(right)))


def grouped(expr: Expr) -> Expr:
    """Put an expression in parentheses, if it needs them to serve as an operand."""
    is_loose = expr.kind in ("binary", "prefix", "ternary")
    return Expr("bracket", "()", (expr,)) if is_loose else expr


@dataclass(frozen=True)
class Type:
    """A declared type, such as `array[N] vector<lower=0>[K]`."""

    base: str
    """The type of an array's elements, such as `int` or `simplex`. For a tuple, its whole text."""
    array_sizes: tuple[Expr, ...] = ()
    base_sizes: tuple[Expr, ...] = ()
    bounds: tuple[Expr, ...] = ()
    sides: tuple[str, ...] = ()
    """The word `lower` or `upper`, for each of the bounds."""

    @property
    def plain(self) -> str:
        """The base without its constraint: `vector` for a simplex, `matrix` for a `cov_matrix`."""
        if "matrix" in self.base or "cholesky" in self.base:
            return "complex_matrix" if "complex" in self.base else "matrix"
        is_plain = not self.base_sizes or self.base.startswith(("row_", "complex_"))
        return self.base if is_plain else "vector"

    @property
    def sizes(self) -> tuple[Expr, ...]:
        """A size for each index that the variable takes, so two for `cov_matrix[K]`."""
        is_square = self.plain == "matrix" and len(self.base_sizes) == 1
        return self.array_sizes + self.base_sizes * (2 if is_square else 1)

    def __str__(self) -> str:
        """Return the type as a local variable may have it, which is without constraints."""
        outer, inner = self.array_sizes, self.sizes[len(self.array_sizes) :]
        return (f"array[{joined(outer)}] " if outer else "") + str(index(name(self.plain), *inner))


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement, with the line on which it starts. What `exprs` holds depends on its `kind`.

    - declare: the name, and any value
    - assign: the left side and the value
    - target: the value in `target +=`
    - tilde: `f(y, m)` for `y ~ f(m)`, and any bounds of truncation
    - for: the counter and its range
    - if, while: the condition
    - call: the call
    - jump: anything that is returned
    - block: nothing
    """

    kind: str
    line: int
    exprs: tuple[Expr, ...] = ()
    text: str = ""
    """An assignment's operator, or the word of a jump: `break`, `continue` or `return`."""
    type: Type = Type("int")
    body: tuple["Statement", ...] = ()
    otherwise: tuple["Statement", ...] = ()

    @property
    def variable(self) -> str:
        """Return the variable that is declared, assigned to or counted."""
        return next(node.text for node in self.exprs[0].walk() if node.kind == "name")

    @property
    def sets_variable(self) -> bool:
        return self.kind in ("declare", "assign")

    def substitute(self, values: Mapping[str, Expr]) -> "Statement":
        """Return the statement with these variables replaced. A declaration loses its bounds."""

        def each(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(part.substitute(values) for part in parts)

        sized = Type(self.type.base, each(self.type.array_sizes), each(self.type.base_sizes))
        branches = each(self.body), each(self.otherwise)
        return Statement(self.kind, self.line, each(self.exprs), self.text, sized, *branches)

    def written(self, body: list[str], otherwise: list[str]) -> list[str]:
        """Return the statement as lines of Stan code, given the lines of its branches."""
        exprs = [str(expr) for expr in self.exprs]
        match self.kind:
            case "declare":
                return [f"{self.type} {' = '.join(exprs)};"]
            case "assign":
                return [f"{exprs[0]} {self.text} {exprs[1]};"]
            case "target":
                return [f"target += {exprs[0]};"]
            case "tilde":
                left, *arguments = self.exprs[0].parts
                bounds = f" T[{joined(self.exprs[1:])}]" if exprs[1:] else ""
                return [f"{left} ~ {call(self.exprs[0].text, *arguments)}{bounds};"]
            case "call" | "jump":
                return [" ".join(filter(None, [self.text, *exprs])) + ";"]
        header = "" if self.kind == "block" else f"{self.kind} ({' in '.join(exprs)})"
        return braced(header, body) + (braced("else", otherwise) if otherwise else [])


Context = tuple[Statement, ...]
"""The loops, branches and blocks around a statement, from the outermost in."""


def located(
    statements: Iterable[Statement], context: Context = ()
) -> Iterator[tuple[Statement, Context]]:
    """Return every statement at any depth, with its context."""
    for statement in statements:
        yield statement, context
        yield from located(statement.body + statement.otherwise, (*context, statement))


def braced(header: str, lines: Iterable[str]) -> list[str]:
    """Return the lines indented within braces, after a header such as `for (n in 1:N)`."""
    return [f"{header} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


def joined(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(str, exprs))
