"""The parts of a formula: response, variables, offsets and grouping."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from heldout.support.errors import InputError

_TOKEN = re.compile(
    r"""\s*(?:(?:splines|stats|base)::)?(?:
        (?P<quoted>`[^`]+`)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)
      | (?P<sign>%in%|\*\*|[<>=!]=|\|\||[-+*/^:~|&!<>=(),])
    )""",
    re.VERBOSE,
)
# R's operators, as the Python operators of the same precedence.
_IN_PYTHON = {"^": "**", "&": "and", "|": "or", "!": "not", "%in%": "in"}
_SPACED = {"+", "-", "*", "=", "==", "!=", "<", ">", "<=", ">=", "&", "|", "%in%"}
_BETWEEN_TERMS = {"+", "-", "*", "/", ":", "^", "**", "%in%", "(", ")"}
_LONGEST, _DEEPEST = 20_000, 50
_USE_BAMBI = (
    "Only one group intercept, (1|group), can be fitted here. For varying slopes, or crossed or "
    "nested groups, fit the model with Bambi and pass it to heldout.from_bambi."
)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str


@dataclass(frozen=True)
class Expression:
    """A column, or a computation on columns."""

    label: str
    tree: ast.expr
    """Its names are the user's own, whatever characters they hold. It is never compiled."""

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(name))

    @property
    def names(self) -> list[str]:
        """Those that are not the names of functions."""
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]


@dataclass(frozen=True)
class Formula:
    response: Expression
    terms: str
    """The right-hand side, in which v0, v1, ... stand for the variables."""
    variables: tuple[Expression, ...]
    offsets: tuple[Expression, ...]
    grouping: tuple[Expression, ...]
    """The variables whose combinations make the groups of (1|a) or (1|a:b)."""


def parse(text: str, columns: Sequence[str]) -> Formula:
    """Take a formula apart. `columns` are those of the table, which a dot stands for."""
    sides = _split(_tokens(text), "~")
    if len(sides) != 2 or not all(sides):
        raise InputError("A formula is a response, one ~ and the predictors, as in 'y ~ x'.")
    response = _expression(sides[0])
    right = _RightSide(sides[1], [name for name in columns if name not in response.names])
    return Formula(
        response,
        " ".join(right.terms),
        tuple(right.variables.values()),
        tuple(right.offsets),
        right.grouping,
    )


def function_of(node: ast.expr) -> str:
    """The name that a call calls, which Python users may write as np.log; otherwise empty."""
    return getattr(getattr(node, "func", None), "id", "").removeprefix("np.")


class _RightSide:
    def __init__(self, tokens: list[Token], others: list[str]) -> None:
        self.terms: list[str] = []
        self.variables: dict[str, Expression] = {}
        self.offsets: list[Expression] = []
        self.grouping: tuple[Expression, ...] = ()
        self._others = others
        self._places: dict[str, int] = {}
        start = 0
        while start < len(tokens):
            start = self._take(tokens, start)
        self.terms = self.terms or ["1"]

    def _take(self, tokens: list[Token], start: int) -> int:
        """Read the piece that begins at `start`, and return where the next one does."""
        token, end = tokens[start], start + 1
        following = tokens[end].text if end < len(tokens) else None
        if token.text == "(":
            close = _closing(tokens, start)
            if len(sides := _split(tokens[end:close], "|", "||")) > 1:
                self._set_grouping(sides)
                return self._detach(tokens, close + 1, "(1|group)")
            self.terms.append("(")
        elif token.text == ".":
            others = [self._placeholder(Expression.of_column(name)) for name in self._others]
            self.terms.append(f"( {' + '.join(others) or '1'} )")
        elif token.kind in ("name", "quoted"):
            if following == "(":
                end = _closing(tokens, end) + 1
            if following == "(" and token.text == "offset":
                self.offsets.append(_expression(tokens[start + 2 : end - 1]))
                return self._detach(tokens, end, "offset()")
            variable = _expression(tokens[start:end])
            if end < len(tokens) and tokens[end].text in ("^", "**"):
                # R would silently read x^2 as x.
                power = _label(tokens[start : end + 2])
                raise InputError(f"Outside I(), {power} is no power. Write I({power}).")
            self.terms.append(self._placeholder(variable))
        elif token.text in _BETWEEN_TERMS or token.text in ("0", "1") or self._after_power():
            self.terms.append(token.text)
        elif token.text in ("|", "||"):
            raise InputError("Put a group intercept in brackets, as in y ~ x + (1|group).")
        else:
            raise InputError(
                f"{token.text} cannot stand between terms. Put arithmetic and comparisons inside "
                "I(), as in I(x/100), and an unusual column name between backticks."
            )
        return end

    def _after_power(self) -> bool:
        return self.terms[-1:] in (["^"], ["**"])

    def _placeholder(self, variable: Expression) -> str:
        key = ast.dump(variable.tree)
        self.variables.setdefault(key, variable)
        return f"v{self._places.setdefault(key, len(self._places))}"

    def _detach(self, tokens: list[Token], end: int, what: str) -> int:
        """Drop the + that joined a piece which is no term of the design matrix."""
        before = self.terms.pop() if self.terms else "+"
        after = tokens[end].text if end < len(tokens) else "+"
        if before != "+" or after not in "+-" or self.terms.count("(") > self.terms.count(")"):
            raise InputError(f"{what} can only be added to the other terms, with +.")
        return end

    def _set_grouping(self, sides: list[list[Token]]) -> None:
        compound = len(_split(sides[-1], "/", "+", "*")) > 1
        if self.grouping or len(sides) != 2 or _label(sides[0]) != "1" or compound:
            raise InputError(_USE_BAMBI)
        self.grouping = tuple(_expression(part) for part in _split(sides[1], ":"))


def _tokens(text: str) -> list[Token]:
    if len(text) > _LONGEST:
        raise InputError(f"A formula can have {_LONGEST:,} characters. A dot means all columns.")
    tokens, position, text = [], 0, text.rstrip()
    while position < len(text):
        match = _TOKEN.match(text, position)
        if text[position:].lstrip().startswith("$"):
            raise InputError("Name a column alone, as in y ~ x and not table$y ~ table$x.")
        if match is None or match.lastgroup is None:
            raise InputError(
                f"The formula cannot be read from {text[position:].strip()!r} on. Put a column "
                "name with spaces or signs between backticks, as in `body mass (g)`."
            )
        tokens.append(Token(match.lastgroup, match[match.lastgroup]))
        position = match.end()
    depths = _depths(tokens)
    if depths and (min(depths) < 0 or depths[-1] != 0):
        raise InputError("The formula's brackets do not match.")
    if max(depths, default=0) > _DEEPEST:
        raise InputError(f"A formula's brackets can be nested {_DEEPEST} deep.")
    return tokens


def _depths(tokens: list[Token]) -> list[int]:
    """How many brackets are open after each token."""
    depths, depth = [], 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        depths.append(depth)
    return depths


def _closing(tokens: list[Token], opening: int) -> int:
    return opening + _depths(tokens[opening:]).index(0)


def _split(tokens: list[Token], *signs: str) -> list[list[Token]]:
    """The stretches between those of these signs that stand outside all brackets."""
    parts: list[list[Token]] = [[]]
    for token, depth in zip(tokens, _depths(tokens), strict=True):
        if depth == 0 and token.text in signs:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _expression(tokens: list[Token]) -> Expression:
    """Python's parser supplies the precedence. Names and text reach it only as placeholders."""
    label = _label(tokens)
    source = [
        _IN_PYTHON.get(token.text, token.text) if token.kind == "sign" else f"t{place}"
        for place, token in enumerate(tokens)
    ]
    try:
        tree = _Restoring(tokens).visit(ast.parse(" ".join(source), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"The expression {label!r} cannot be read. Check its operators, and put a column name "
            "with spaces between backticks."
        ) from None
    return Expression(label, tree)


class _Restoring(ast.NodeTransformer):
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens

    def visit_Name(self, node: ast.Name) -> ast.expr:
        token = self._tokens[int(node.id[1:])]
        if token.kind == "number":
            return ast.Constant(float(token.text))
        if token.kind == "text":
            return ast.Constant(token.text[1:-1])
        return ast.Name(token.text.strip("`"))

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        if node.arg is None:
            raise SyntaxError
        return ast.keyword(self._tokens[int(node.arg[1:])].text, self.visit(node.value))


def _label(tokens: list[Token]) -> str:
    """The expression spaced as R prints it, so that spacing never changes a parameter's name."""
    label = ""
    for place, token in enumerate(tokens):
        before = tokens[place - 1] if place else Token("sign", "(")
        after_value = before.kind != "sign" or before.text == ")"
        if token.kind != "sign":
            label += " " * after_value + token.text.strip("`")
        elif token.text in _SPACED and after_value:
            label += f" {token.text} "
        else:
            label += ", " if token.text == "," else token.text
    return label
