"""Parsing a program into blocks, statements and expressions.

Stan's own compiler has already accepted the program, so the parser checks almost nothing.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from heldout.models.adapters.stan.language.syntax import (
    EVERYTHING,
    NOTHING,
    Expr,
    Statement,
    Type,
    call,
    literal,
    located,
    name,
)
from heldout.models.adapters.stan.language.tokens import ASSIGNMENTS, CLOSING, TOKEN, TYPE
from heldout.support.errors import InputError

# Stan's binary operators, from the loosest to the tightest. Powers bind tighter still.
_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}


@dataclass(frozen=True)
class Function:
    """A function that the user defines. One that is only declared has an empty body."""

    name: str
    returns_scalar: bool
    arguments: tuple[str, ...]
    body: tuple[Statement, ...]
    argument_types: tuple[Type, ...] = ()
    """A function declares no sizes, so each size of an array is left open here."""

    @property
    def exprs(self) -> list[Expr]:
        """The expressions of all its statements, those within loops and branches included."""
        return [expr for statement, _ in located(self.body) for expr in statement.exprs]


@dataclass(frozen=True)
class Block:
    """One of a program's blocks. Only `functions` has functions, and it has no statements."""

    text: str = ""
    """The code between its braces."""
    statements: tuple[Statement, ...] = ()
    functions: tuple[Function, ...] = ()


@dataclass
class Variable:
    """Where a variable is known, from its declaration or loop to the end of its scope."""

    name: str
    block: str
    function: str
    """The function that it belongs to, or '' if none."""
    is_counter: bool
    start: int
    """The number of the token that introduces it."""
    end: int | None = None
    """The number of the first token after its scope, or None if that is the whole program."""


def variables_of(code: str) -> list[Variable]:
    """Return the declared variables and the counters, in order, from code that has no comments."""
    parser = _Parser(code)
    parser.blocks()
    return parser.variables


def parse(code: str) -> dict[str, Block]:
    """Return the blocks by name, from code that has no comments."""
    return _Parser(code).blocks()


def _argument_type(words: list[str]) -> Type:
    """Return the type in a function's argument, such as `data array[,] real x`."""
    rank = words[: words.index("]")].count(",") + 1 if "array" in words[:2] else 0
    return Type(words[-2], (EVERYTHING,) * rank)


class _Parser:
    """A recursive-descent parser. Each method takes the tokens of the construct that it names."""

    def __init__(self, code: str) -> None:
        self.code, self.at = code, 0
        self.tokens = list(TOKEN.finditer(code))
        self.variables: list[Variable] = []
        self.block, self.within = "", ""

    def variable(self, *, is_counter: bool = False) -> Expr:
        """Take the name of a new variable."""
        self.variables.append(Variable(self.peek(), self.block, self.within, is_counter, self.at))
        return name(self.take())

    @contextmanager
    def scope(self) -> Iterator[None]:
        """End the scope of the variables that are introduced meanwhile."""
        first = len(self.variables)
        yield
        for variable in self.variables[first:]:
            variable.end = variable.end or self.at

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead][0] if self.at + ahead < len(self.tokens) else ""

    @property
    def line(self) -> int:
        return self.code.count("\n", 0, self.tokens[min(self.at, len(self.tokens) - 1)].start()) + 1

    def take(self, expected: str | None = None) -> str:
        """Return the next token and move past it. It must be `expected`, if that is given."""
        token = self.peek()
        if not token or expected not in (None, token):
            raise InputError(
                f"heldout cannot read {token!r} on line {self.line}. Write that line more plainly, "
                "or score a saved log_lik from the draws alone."
            )
        self.at += 1
        return token

    def skip(self, token: str) -> bool:
        """Take the next token if it is this one, and tell whether it was."""
        return self.peek() == token and bool(self.take())

    def blocks(self) -> dict[str, Block]:
        blocks = {}
        while self.peek():
            title = " ".join(iter(self.take, "{"))
            self.block, self.within = title, ""
            start = self.tokens[self.at - 1].end()
            statements: list[Statement] = []
            functions = []
            with self.scope() if title == "model" else nullcontext():
                while not self.skip("}"):
                    if title == "functions":
                        functions.append(self.function())
                    else:
                        statements += self.statement()
            text = self.code[start : self.tokens[self.at - 1].start()]
            blocks[title] = Block(text, tuple(statements), tuple(functions))
        return blocks

    def function(self) -> Function:
        returns_scalar = self.peek() in ("int", "real")
        *_, function = self.words_before("(")
        # Overloaded functions share a name, but no variables.
        self.within = f"{function} {self.at}"
        arguments: list[list[str]] = []
        while self.take() != ")":
            arguments += filter(None, [self.words_before(",", ")")])
        names, types = tuple(words[-1] for words in arguments), map(_argument_type, arguments)
        return Function(function, returns_scalar, names, self.statement(), tuple(types))

    def words_before(self, *ends: str) -> list[str]:
        """Take the tokens up to the first of `ends` that is outside any brackets."""
        words: list[str] = []
        while self.peek() not in ends or words[-1:] == ["tuple"]:
            words.append(self.take())
            if words[-1] in CLOSING:
                words += [*self.words_before(CLOSING[words[-1]]), self.take()]
        return words

    def statement(self) -> tuple[Statement, ...]:
        """Return one statement: none for a lone semicolon, and several for `real a, b;`."""
        line, word = self.line, self.peek()
        if self.skip(";"):
            return ()
        # Before Stan reserved them, `tuple` and `profile` could be variables.
        is_variable = word in ("tuple", "profile") and self.peek(1) != "("
        if TYPE.fullmatch(word) and not is_variable:
            return self.declarations()
        if word in ("{", "profile") and not is_variable:
            self.words_before("{")
            self.take("{")
            body: list[Statement] = []
            with self.scope():
                while not self.skip("}"):
                    body += self.statement()
            return (Statement("block", line, body=tuple(body)),)
        if word in ("if", "while"):
            self.take()
            condition, branch = self.primary().bare, self.branch()
            otherwise = self.branch() if word == "if" and self.skip("else") else ()
            return (Statement(word, line, (condition,), body=branch, otherwise=otherwise),)
        if word == "for":
            return (self.loop(),)
        simple = self.simple_statement()
        self.take(";")
        return (simple,)

    def branch(self) -> tuple[Statement, ...]:
        """Return the statements that a loop or a condition governs, without their braces."""
        found = self.statement()
        return found[0].body if found and found[0].kind == "block" else found

    def loop(self) -> Statement:
        line = self.line
        self.take("for")
        self.take("(")
        with self.scope():
            counter = self.variable(is_counter=True)
            self.take("in")
            over = self.subscript()
            self.take(")")
            return Statement("for", line, (counter, over), body=self.branch())

    def simple_statement(self) -> Statement:
        line = self.line
        if self.peek() in ("break", "continue", "return"):
            word = self.take()
            return Statement("jump", line, () if self.peek() == ";" else (self.expr(),), word)
        left = self.expr()
        if self.peek() in ASSIGNMENTS:
            operator, value = self.take(), self.expr()
            if left == name("target"):
                return Statement("target", line, (value,))
            return Statement("assign", line, (left, value), operator)
        if self.skip("~"):
            family = self.primary()
            bounds = self.listed(self.take("[")) if self.skip("T") else ()
            bounds = tuple(NOTHING if bound == EVERYTHING else bound for bound in bounds)
            return Statement("tilde", line, (replace(family, parts=(left, *family.parts)), *bounds))
        return Statement("call", line, (left,))

    def declarations(self) -> tuple[Statement, ...]:
        line, declared = self.line, self.type()
        found = []
        while True:
            exprs = (self.variable(), *([self.expr()] if self.skip("=") else []))
            found.append(Statement("declare", line, exprs, type=declared))
            if self.take() == ";":
                return tuple(found)

    def type(self) -> Type:
        array_sizes = self.listed(self.take("[")) if self.skip("array") else ()
        base = self.take()
        if base == "tuple":
            members = []
            while self.take() != ")":
                members.append(str(self.type()))
            return Type(f"tuple({', '.join(members)})", array_sizes)
        bounds = {}
        if self.peek() == "<":
            while self.take() != ">":
                keyword, _, value = self.take(), self.take("="), self.operation(_PRECEDENCE["+"])
                if keyword in ("lower", "upper"):
                    bounds[keyword] = value
        sizes = self.listed(self.take()) if self.peek() == "[" else ()
        return Type(base, array_sizes, sizes, tuple(bounds.values()), tuple(bounds))

    def expr(self) -> Expr:
        condition = self.operation(0)
        if not self.skip("?"):
            return condition
        then, _, otherwise = self.expr(), self.take(":"), self.expr()
        return Expr("ternary", parts=(condition, then, otherwise))

    def operation(self, lowest: int) -> Expr:
        """Return an expression whose binary operators have at least this precedence."""
        left = self.signed()
        while (level := _PRECEDENCE.get(self.peek(), -1)) >= lowest:
            left = Expr("binary", self.take(), (left, self.operation(level + 1)))
        return left

    def signed(self) -> Expr:
        """Return an operand, with any sign, indices, transpose and power."""
        if self.peek() in ("-", "+", "!"):
            return Expr("prefix", self.take(), (self.signed(),))
        value = self.primary()
        while re.fullmatch(r"\[|'|\.\d+", self.peek()):
            token = self.take()
            if token == "[":
                value = Expr("index", parts=(value, *(self.listed(token) or [EVERYTHING])))
            else:
                value = Expr("postfix", token, (value,))
        if self.peek() in ("^", ".^"):
            return Expr("binary", self.take(), (value, self.signed()))
        return value

    def primary(self) -> Expr:
        """Return a name, a literal, a call, or something in brackets."""
        token = self.take()
        if token in CLOSING:
            return Expr("bracket", token + CLOSING[token], self.listed(token))
        if not token[0].isalpha():
            return literal(token)
        # A score needs the constants, so `_lupdf` and `_lupmf` are read as `_lpdf` and `_lpmf`.
        token = re.sub(r"_lu(p[dm]f)$", r"_l\1", token)
        if self.peek() == "(":
            return call(token, *self.listed(self.take()))
        return name(token)

    def listed(self, opening: str) -> tuple[Expr, ...]:
        """Return what stands between a bracket, already taken, and its partner."""
        if self.skip(CLOSING[opening]):
            return ()
        items = [self.subscript()]
        while self.take() != CLOSING[opening]:
            if self.peek() != ")":
                items.append(self.subscript())
        return tuple(items)

    def subscript(self) -> Expr:
        """Return an expression or a range, such as `2:N`, whose ends may be left out."""
        if self.peek() in (",", "]"):
            return EVERYTHING
        first = NOTHING if self.peek() == ":" else self.expr()
        if not self.skip(":"):
            return first
        return Expr("range", parts=(first, NOTHING if self.peek() in (",", "]") else self.expr()))
