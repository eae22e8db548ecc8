"""Reading a program that Stan's own compiler has already accepted."""

import re
from dataclasses import dataclass, replace

from heldout.models.adapters.stan.language.syntax import (
    EVERYTHING,
    NOTHING,
    Expr,
    Statement,
    Type,
    call,
    index,
    literal,
    located,
    name,
)
from heldout.support.errors import InputError

_TOKEN = re.compile(
    r'"[^"]*"|[A-Za-z]\w*|(?<=[\w\])])\.\d+(?![\deE.])'
    r"|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][+-]?\d+)?i?"
    r"|%/%|\.[*/]=?|\.\^|[-+*/<>=!]=|&&|\|\||\S"
)
_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")
_TYPE = re.compile(
    r"array|tuple|int|real|complex|(complex_)?(vector|row_vector|matrix)|simplex|unit_vector"
    r"|(positive_)?ordered|cholesky_factor_co(rr|v)|co(rr|v)_matrix|sum_to_zero_(vector|matrix)"
    r"|(row|column)_stochastic_matrix"
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Function:
    name: str
    returns_scalar: bool
    arguments: tuple[str, ...]
    body: tuple[Statement, ...]

    @property
    def exprs(self) -> list[Expr]:
        """These are the expressions of its statements, at any depth."""
        return [expr for statement, _ in located(self.body) for expr in statement.exprs]


@dataclass(frozen=True)
class Block:
    text: str = ""
    """This is what stands between its braces."""
    statements: tuple[Statement, ...] = ()
    functions: tuple[Function, ...] = ()


def parse(code: str) -> dict[str, Block]:
    """Return the blocks by name, from code that has no comments."""
    return _Parser(code).blocks()


class _Parser:
    def __init__(self, code: str) -> None:
        self.code, self.at = code, 0
        self.tokens = list(_TOKEN.finditer(code))
        # Within `for (value in y)`, the value is read as the element of y that it is.
        self.elements: dict[str, Expr] = {}

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead][0] if self.at + ahead < len(self.tokens) else ""

    @property
    def line(self) -> int:
        return self.code.count("\n", 0, self.tokens[min(self.at, len(self.tokens) - 1)].start()) + 1

    def take(self, expected: str | None = None) -> str:
        token = self.peek()
        if not token or expected not in (None, token):
            raise InputError(
                f"heldout cannot read {token!r} on line {self.line}. Write that line more plainly, "
                "or score a saved log_lik from the draws alone."
            )
        self.at += 1
        return token

    def skip(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def blocks(self) -> dict[str, Block]:
        blocks = {}
        while self.peek():
            title = " ".join(iter(self.take, "{"))
            start = self.tokens[self.at - 1].end()
            statements: list[Statement] = []
            functions = []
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
        arguments = []
        while self.take() != ")":
            arguments += self.words_before(",", ")")[-1:]
        return Function(function, returns_scalar, tuple(arguments), self.statement())

    def words_before(self, *ends: str) -> list[str]:
        """Return the tokens up to one of these, passing over the insides of a type."""
        words: list[str] = []
        while self.peek() not in ends or words[-1:] == ["tuple"]:
            words.append(self.take())
            if words[-1] in _CLOSING:
                words += [*self.words_before(_CLOSING[words[-1]]), self.take()]
        return words

    def statement(self) -> tuple[Statement, ...]:
        line, word = self.line, self.peek()
        if self.skip(";"):
            return ()
        if _TYPE.fullmatch(word):
            return self.declarations()
        if word in ("{", "profile"):
            self.words_before("{")
            self.take("{")
            body: list[Statement] = []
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
        found = self.statement()
        return found[0].body if found and found[0].kind == "block" else found

    def loop(self) -> Statement:
        line = self.line
        _, _, counter, _ = (self.take() for _ in range(4))
        over = self.subscript()
        self.take(")")
        outer = self.elements
        if over.kind != "range":
            self.elements = outer | {counter: index(over, name(counter))}
            over = Expr("range", parts=(literal(1), call("size", over)))
        body, self.elements = self.branch(), outer
        return Statement("for", line, (name(counter), over), body=body)

    def simple_statement(self) -> Statement:
        line = self.line
        if self.peek() in ("break", "continue", "return"):
            word = self.take()
            return Statement("jump", line, () if self.peek() == ";" else (self.expr(),), word)
        left = self.expr()
        if self.peek() in _ASSIGNMENTS:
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
            exprs = (name(self.take()), *([self.expr()] if self.skip("=") else []))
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
        bounds = []
        if self.peek() == "<":
            while self.take() != ">":
                keyword, _, value = self.take(), self.take("="), self.operation(_PRECEDENCE["+"])
                bounds += [value] if keyword in ("lower", "upper") else []
        sizes = self.listed(self.take()) if self.peek() == "[" else ()
        return Type(base, array_sizes, sizes, tuple(bounds))

    def expr(self) -> Expr:
        condition = self.operation(0)
        if not self.skip("?"):
            return condition
        then, _, otherwise = self.expr(), self.take(":"), self.expr()
        return Expr("ternary", parts=(condition, then, otherwise))

    def operation(self, lowest: int) -> Expr:
        left = self.signed()
        while (level := _PRECEDENCE.get(self.peek(), -1)) >= lowest:
            left = Expr("binary", self.take(), (left, self.operation(level + 1)))
        return left

    def signed(self) -> Expr:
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
        token = self.take()
        if token in _CLOSING:
            return Expr("bracket", token + _CLOSING[token], self.listed(token))
        if not token[0].isalpha():
            return literal(token)
        # The forms that drop constants are read as those that keep them.
        token = re.sub(r"_lu(p[dm]f)$", r"_l\1", token)
        if self.peek() == "(":
            return call(token, *self.listed(self.take()))
        return self.elements.get(token, name(token))

    def listed(self, opening: str) -> tuple[Expr, ...]:
        """Return what stands between a bracket, already taken, and its partner."""
        if self.skip(_CLOSING[opening]):
            return ()
        items = [self.subscript()]
        while self.take() != _CLOSING[opening]:
            if self.peek() != ")":
                items.append(self.subscript())
        return tuple(items)

    def subscript(self) -> Expr:
        if self.peek() in (",", "]"):
            return EVERYTHING
        first = NOTHING if self.peek() == ":" else self.expr()
        if not self.skip(":"):
            return first
        return Expr("range", parts=(first, NOTHING if self.peek() in (",", "]") else self.expr()))
