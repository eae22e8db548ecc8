"""The functions of Stan 2.32 that later versions removed or spell otherwise."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from heldout.models.adapters.stan.language.syntax import CONDITIONAL
from heldout.models.adapters.stan.language.tokens import Token, levels, split, text_at

_RENAMED = {
    "binomial_coefficient_log": "lchoose",
    "cov_exp_quad": "gp_exp_quad_cov",
    "get_lp": "target",
    "increment_log_prob": "target +=",
    "multiply_log": "lmultiply",
}
# These are the discrete distributions among those that had a `_log` function.
_DISCRETE = re.compile(
    r"bernoulli|(beta_|neg_)?binomial|categorical|discrete_range|hypergeometric|multinomial"
    r"|ordered_|poisson"
)
_OF_DISTRIBUTION = re.compile(r"(\w+?)_(lu?p[dm]f|lcdf|lccdf|cdf|rng)")


@dataclass(frozen=True)
class _Definition:
    """The head of one of the user's functions, as in `real f(int n)`."""

    returned: str
    name: Token
    arguments: Token

    @property
    def stub(self) -> str:
        """Return a program that defines such a function and does nothing else."""
        head = f"{self.returned} {self.name.text}{self.arguments}"
        return f'functions {{ {head} {{ reject("stub"); }} }}'

    @property
    def is_discrete(self) -> bool:
        first = split(self.arguments.inside, [","])[0]
        return any(one.text == "int" for one in self.arguments.inside[first])


def update_functions(root: Token, compiles: Callable[[str], bool]) -> None:
    """Give every function its present name and form. Array types must be up to date already."""
    definitions = list(_definitions(root))
    own = {one.name.text for one in definitions}
    for tokens, at in _calls(root):
        if tokens[at].text not in own and text_at(tokens, at - 1) != "~":
            _update_built_in(tokens[at], tokens[at + 1])
    _rename(root, _own_densities(root, definitions))
    _rename(root, _taken_names(definitions, compiles))
    heads = {one.name for one in definitions}
    for tokens, at in _calls(root):
        if CONDITIONAL.fullmatch(tokens[at].text) and tokens[at] not in heads:
            separators = [one for one in tokens[at + 1].inside if one.text in (",", "|")]
            if separators and separators[0].text == ",":
                separators[0].text = " |"


def _definitions(root: Token) -> Iterator[_Definition]:
    if text_at(root.inside, 0) != "functions" or text_at(root.inside, 1) != "{":
        return
    tokens = root.inside[1].inside
    for part in split(tokens, ["{", ";"]):
        if len(head := tokens[part]) > 2 and head[-1].text == "(":
            yield _Definition("".join(map(str, head[:-2])), *head[-2:])


def _calls(root: Token) -> Iterator[tuple[list[Token], int]]:
    """Yield the place of each name that is followed by parentheses."""
    for tokens in levels(root):
        for at, one in enumerate(tokens):
            if one.is_word and text_at(tokens, at + 1) == "(":
                yield tokens, at


def _update_built_in(function: Token, arguments: Token) -> None:
    if function.text in _RENAMED:
        function.text = _RENAMED[function.text]
    elif function.text.endswith("_log"):
        function.text = _log_suffix(function.text, is_discrete=bool(_DISCRETE.match(function.text)))
    elif function.text == "if_else" and len(parts := split(arguments.inside, [","])) == 3:
        test, then, otherwise = (arguments.inside[part] for part in parts)
        commas = [one for one in arguments.inside if one.text == ","]
        commas[0].text, commas[1].text, function.text = " ?", " :", ""
        if any(one.text == "?" for one in test):
            test = [Token("(", inside=test, end=")")]
        arguments.inside = [*test, commas[0], *then, commas[1], *otherwise]


def _log_suffix(name: str, *, is_discrete: bool) -> str:
    """Return today's name of a log density or log distribution function that ends in `_log`."""
    if tail := re.fullmatch(r"(\w+?)_(c?cdf)_log", name):
        return f"{tail[1]}_l{tail[2]}"
    return name.removesuffix("_log") + ("_lpmf" if is_discrete else "_lpdf")


def _own_densities(root: Token, definitions: list[_Definition]) -> dict[str, str]:
    """Return new names for the user's functions that end in `_log` and serve as distributions.

    A function such as `safe_log` is none, and keeps its name.
    """
    sampled, added = set(), set()
    for tokens, at in _calls(root):
        if text_at(tokens, at - 1) == "~":
            sampled |= {f"{tokens[at].text}_{end}" for end in ("log", "cdf_log", "ccdf_log")}
        elif tokens[at].text == _RENAMED["increment_log_prob"]:
            added.add(text_at(tokens[at + 1].inside, 0))
        elif (text_at(tokens, at - 2), text_at(tokens, at - 1)) == ("target", "+="):
            added.add(tokens[at].text)
    own = {one.name.text for one in definitions}
    renamed = {
        one.name.text: _log_suffix(one.name.text, is_discrete=one.is_discrete)
        for one in definitions
        if one.name.text.endswith("_log") and one.returned.strip() == "real"
        if one.name.text in sampled
        or (one.name.text in added and len(split(one.arguments.inside, [","])) > 1)
    }
    return {old: new for old, new in renamed.items() if new not in own}


def _taken_names(definitions: list[_Definition], compiles: Callable[[str], bool]) -> dict[str, str]:
    """Return new names for the user's functions that Stan's library has gained since.

    An example is `dirichlet_multinomial_lpmf`. A distribution's functions are renamed together,
    since truncation finds them by their common stem.
    """

    def stem(name: str) -> str:
        return match[1] if (match := _OF_DISTRIBUTION.fullmatch(name)) else name

    taken = {stem(one.name.text) for one in definitions if not compiles(one.stub)}
    names = {one.name.text for one in definitions if stem(one.name.text) in taken}
    for density in [one for one in names if one.endswith(("_lpdf", "_lpmf"))]:
        names |= {f"~{stem(density)}", f"{stem(density)}_lu{density[-3:]}"}
    return {one: f"own_{one.lstrip('~')}" for one in names}


def _rename(root: Token, names: dict[str, str]) -> None:
    """Rename functions wherever they stand. The key `~f` is for the distribution in `y ~ f()`."""
    for tokens in levels(root):
        for at, one in enumerate(tokens):
            key = f"~{one.text}" if text_at(tokens, at - 1) == "~" else one.text
            one.text = names.get(key, one.text)
