"""Variables whose names Stan has reserved since version 2.32, such as `offset` and `lower`.

They get another name only on the way into Stan's compiler, and their own on the way out. So the
user's data, draws and labels, and every message, keep the name that the user wrote.
"""

import re

_SUFFIX = "_heldout_"
# The first four are keywords only in bounds, as in `<lower=0>`, and the rest only in a call.
_KEYWORD_OR_VARIABLE = re.compile(
    r'"[^"]*"|[<,]\s*(?:lower|upper|offset|multiplier)\s*=(?!=)'
    r"|\b(?P<variable>lower|upper|offset|multiplier|(?:tuple|profile|fatal_error)(?!\s*\())\b"
)
# `jacobian += x` may be the new statement, so only a declaration shows that it is a variable.
_DECLARES_JACOBIAN = re.compile(r"(?:\b(?:real|int|vector|matrix)|[\]>,])\s*\bjacobian\s*[;,=)\[]")


def escaped(code: str) -> str:
    """Return the code with each such variable renamed."""
    code = _KEYWORD_OR_VARIABLE.sub(lambda one: one[0] + (_SUFFIX if one["variable"] else ""), code)
    if _DECLARES_JACOBIAN.search(code):
        code = re.sub(r"\bjacobian\b", f"jacobian{_SUFFIX}", code)
    return code


def escaped_names(code: str) -> dict[str, str]:
    """Return the name that `escaped` gives to each variable that it renames."""
    return {one: one + _SUFFIX for one in re.findall(rf"(\w+){_SUFFIX}\b", escaped(code))}


def unescaped(text: str) -> str:
    """Give variables their own names again, in a name or a message that comes from Stan."""
    return re.sub(rf"{_SUFFIX}\b", "", text)
