"""A program's text as tokens, nested by their brackets, for edits that keep its layout."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

TOKEN = re.compile(
    r'"[^"]*"|[A-Za-z]\w*|(?<=[\w\])])\.\d+(?![\deE.])'
    r"|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][+-]?\d+)?i?"
    r"|%/%|\.[*/]=?|\.\^|[-+*/<>=!]=|&&|\|\||\S"
)
TYPE = re.compile(
    r"array|tuple|int|real|complex|(complex_)?(vector|row_vector|matrix)|simplex|unit_vector"
    r"|(positive_)?ordered|cholesky_factor_co(rr|v)|co(rr|v)_matrix|sum_to_zero_(vector|matrix)"
    r"|(row|column)_stochastic_matrix"
)
"""The words with which a type can start."""
ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")
CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(eq=False)
class Token:
    """A word, a number or a sign; or an opening bracket, with everything up to its partner."""

    text: str
    space: str = ""
    """The white space before it."""
    inside: list["Token"] = field(default_factory=list)
    end: str = ""
    """The closing bracket, with the white space before that."""

    def __str__(self) -> str:
        return self.space + self.text + "".join(map(str, self.inside)) + self.end

    @property
    def is_word(self) -> bool:
        return self.text[:1].isalpha()


def nested(code: str) -> Token:
    """Return one token that holds the whole code. Brackets need not match."""
    root = Token("")
    opened, position = [root], 0
    for match in TOKEN.finditer(code):
        space, position = code[position : match.start()], match.end()
        if match[0] == CLOSING.get(opened[-1].text):
            opened.pop().end = space + match[0]
            continue
        token = Token(match[0], space)
        opened[-1].inside.append(token)
        if token.text in CLOSING:
            opened.append(token)
    root.end = code[position:]
    return root


def levels(token: Token) -> Iterator[list[Token]]:
    """Yield the tokens directly inside this one, and then those inside each bracket among them."""
    yield token.inside
    for one in token.inside:
        if one.inside:
            yield from levels(one)


def text_at(tokens: list[Token], at: int) -> str:
    """Return the text of a token, or '' past either end."""
    return tokens[at].text if 0 <= at < len(tokens) else ""


def split(tokens: list[Token], separators: Iterable[str]) -> list[slice]:
    """Return the stretches of tokens between separators."""
    cuts = [at for at, one in enumerate(tokens) if one.text in separators]
    return [slice(a + 1, b) for a, b in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]
