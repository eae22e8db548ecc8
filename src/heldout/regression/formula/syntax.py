"""R's grammar: from the text of a formula to a tree for each of its sides."""

import ast
import re
from itertools import accumulate
from typing import NamedTuple, NoReturn

from heldout.support.errors import InputError

_TOKEN = re.compile(
    r"""\s*(?:(?:splines|stats|base|survival|mgcv|haven)::)?(?:
        (?P<quoted>`[^`]+`)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)
      | (?P<sign>%in%|%/?%|\*\*|[<>=!]=|\|\||[-+*/^:~|&!<>=(),])
    )""",
    re.VERBOSE,
)
Colon = ast.MatMult
"""The node of R's colon. Python has no such operator, so it borrows the node of @."""

DOUBLE_BAR = ast.Or()
"""|| computes what | does, but asks for uncorrelated group effects."""

# How tightly each operator binds, as in R's ?Syntax, and its node.
_BINARY: dict[str, tuple[int, ast.boolop | ast.cmpop | ast.operator]] = {
    "|": (1, ast.Or()),
    "||": (1, DOUBLE_BAR),
    "&": (2, ast.And()),
    "==": (4, ast.Eq()),
    "!=": (4, ast.NotEq()),
    "<": (4, ast.Lt()),
    "<=": (4, ast.LtE()),
    ">": (4, ast.Gt()),
    ">=": (4, ast.GtE()),
    "+": (5, ast.Add()),
    "-": (5, ast.Sub()),
    "*": (6, ast.Mult()),
    "/": (6, ast.Div()),
    "%in%": (7, ast.In()),
    "%%": (7, ast.Mod()),
    "%/%": (7, ast.FloorDiv()),
    ":": (8, Colon()),
    "^": (10, ast.Pow()),
    "**": (10, ast.Pow()),
}
_UNARY = {"!": (3, ast.Not()), "-": (9, ast.USub()), "+": (9, ast.UAdd())}
_COMPARING = 4
_UNSPACED = {"/", ":", "^", "**", "%%", "%/%", "(", ")"}
# These are far beyond any typed formula, and keep the parser within Python's limit on recursion.
_LONGEST, _DEEPEST = 20_000, 50


class Token(NamedTuple):
    kind: str
    text: str


_END = Token("sign", "")


class Syntax:
    """Parses a formula into the trees `left` and `right`, which are never compiled or run."""

    def __init__(self, text: str) -> None:
        self._tokens = [*_tokens(text), _END]
        tildes = [place for place, token in enumerate(self._tokens) if token.text == "~"]
        if len(tildes) != 1 or tildes[0] in (0, len(self._tokens) - 2):
            raise InputError("A formula is a response, one ~ and the predictors, as in 'y ~ x'.")
        self._place = self._depth = 0
        self._spans: dict[ast.expr, slice] = {}
        self.bracketed: set[ast.expr] = set()
        self.left = self._expression()
        self._expect("~")
        self.right = self._expression()
        self._expect(_END.text)

    def label(self, node: ast.expr) -> str:
        """Space the node as R prints it, so that spacing never changes a parameter's name."""
        return self._spaced(node, without="`")

    def source(self, node: ast.expr) -> str:
        """Return the node's label with its backticks, so that it can be parsed again."""
        return self._spaced(node, without="")

    def _spaced(self, node: ast.expr, without: str) -> str:
        label, after_value = "", False
        for kind, text in self._tokens[self._spans[node]]:
            if kind != "sign":
                label += text.strip(without)
            elif text == ",":
                label += ", "
            else:
                label += f" {text} " if after_value and text not in _UNSPACED else text
            after_value = kind != "sign" or text == ")"
        return label

    def _expression(self, above: int = 0) -> ast.expr:
        """Parse an expression, up to an operator whose precedence is `above` or lower."""
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InputError(f"A formula's brackets and signs can be nested {_DEEPEST} deep.")
        start, last_binding = self._place, 0
        node = self._operand()
        self._spans.setdefault(node, slice(start, self._place))
        while self._next.text in _BINARY and _BINARY[self._next.text][0] > above:
            binding, operator = _BINARY[self._next.text]
            if binding == last_binding == _COMPARING:
                raise InputError("Join two comparisons with &, as in I(0 < x & x < 1).")
            self._place += 1
            # Powers alone group from the right.
            right = self._expression(binding - isinstance(operator, ast.Pow))
            if isinstance(operator, ast.boolop):
                node = ast.BoolOp(operator, [node, right])
            elif isinstance(operator, ast.cmpop):
                node = ast.Compare(node, [operator], [right])
            else:
                node = ast.BinOp(node, operator, right)
            self._spans[node], last_binding = slice(start, self._place), binding
        self._depth -= 1
        return node

    def _operand(self) -> ast.expr:
        kind, text = self._next
        if kind == "sign" and text != "(" and text not in _UNARY:
            self._refuse()
        self._place += 1
        if text in _UNARY:
            binding, operator = _UNARY[text]
            return ast.UnaryOp(operator, self._expression(binding))
        if text == "(":
            node = self._expression()
            self._expect(")")
            self.bracketed.add(node)
            return node
        if kind in ("number", "text"):
            return ast.Constant(float(text) if kind == "number" else text[1:-1])
        name = ast.Name(text.strip("`"))
        return self._call(name) if self._accept("(") else name

    def _call(self, function: ast.Name) -> ast.Call:
        call = ast.Call(function, [], [])
        while not self._accept(")"):
            if call.args or call.keywords:
                self._expect(",")
            if self._next.kind == "name" and self._tokens[self._place + 1].text == "=":
                name = self._next.text
                self._place += 2
                call.keywords.append(ast.keyword(name, self._expression()))
            else:
                call.args.append(self._expression())
        return call

    @property
    def _next(self) -> Token:
        return self._tokens[self._place]

    def _accept(self, sign: str) -> bool:
        found = self._next.text == sign
        self._place += found
        return found

    def _expect(self, sign: str) -> None:
        if not self._accept(sign):
            self._refuse()

    def _refuse(self) -> NoReturn:
        where = repr(self._next.text) if self._next.text else "the end"
        raise InputError(
            f"The terms cannot be read at {where}. Join them with +, -, *, : or /, as in "
            "y ~ a + b + a:b, and put a column name with spaces between backticks."
        )


def split_formulas(text: str) -> list[str]:
    """Split a text at the semicolons that are not in quotes."""
    _check_length(text)
    parts = re.findall(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^;])+""", text)
    return [part for part in parts if part.strip()] or [""]


def _check_length(text: str) -> None:
    if len(text) > _LONGEST:
        raise InputError(f"A formula can have {_LONGEST:,} characters. A dot means all columns.")


def _tokens(text: str) -> list[Token]:
    _check_length(text)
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
    depths = [0, *accumulate((token.text == "(") - (token.text == ")") for token in tokens)]
    if min(depths) < 0 or depths[-1] != 0:
        raise InputError("The formula's brackets do not match.")
    return tokens
