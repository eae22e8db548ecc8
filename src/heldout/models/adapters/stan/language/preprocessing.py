"""Preparing a program's text for the parser."""

import re
from pathlib import Path

from heldout.support.errors import InputError

_STRING = r'"[^"\n]*"'
_DEEPEST_INCLUDE = 20


def preprocessed(code: str, folder: Path, depth: int = 0) -> str:
    """Insert the includes, and drop comments and printing. Lines keep their numbers."""

    def replacement(match: re.Match[str]) -> str:
        if match["string"]:
            return match[0]
        if not match["file"]:
            return " " + "\n" * match[0].count("\n")
        path = folder / match["file"].strip('"<>')
        if not path.is_file() or depth == _DEEPEST_INCLUDE:
            raise InputError(f"The included file {path} is missing, or includes itself.")
        included = path.read_text(encoding="utf-8-sig", errors="replace")
        return " ".join(preprocessed(included, folder, depth + 1).splitlines())

    include = rf"#include[ \t]+(?P<file>{_STRING}|\S+)"
    code = re.sub(rf"(?P<string>{_STRING})|//[^\n]*|(?s:/\*.*?\*/)|{include}", replacement, code)
    return re.sub(
        rf'({_STRING})|\bprint\s*\((?:{_STRING}|[^";])*\)\s*;',
        lambda match: match[1] or "{}" + "\n" * match[0].count("\n"),
        code,
    )
