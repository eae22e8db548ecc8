"""Giving each variable of a program a name of its own.

Stan lets different scopes use one name for different variables. The analysis looks variables up by
name alone. So, in places, does stanli: a local `m` of the transformed data can decide a later
`if (m > 1)` that is about a parameter. The renaming is therefore done in the text itself.
"""

from collections import defaultdict
from itertools import count

from heldout.models.adapters.stan.language.parsing import Variable, variables_of
from heldout.models.adapters.stan.language.tokens import TOKEN


def with_unique_names(code: str) -> str:
    """Return the code with local variables numbered, as in `mu_2`, where their name is taken.

    The variables that Stan reads or writes out keep their names. So do those of the model block
    where they can, since messages name them most often. Loops may share a counter.
    """
    tokens = [match[0] for match in TOKEN.finditer(code)]
    used = set(tokens)
    # For each function, and for the blocks (''), this says whether a name is that of a counter.
    taken: dict[str, dict[str, bool]] = defaultdict(dict)
    for variable in sorted(variables_of(code), key=_precedence):
        names, unique = taken[variable.function], variable.name
        if unique in names and not (names[unique] and variable.is_counter):
            unique = next(new for n in count(2) if (new := f"{variable.name}_{n}") not in used)
            used.add(unique)
            # No variable can hide another, so within its scope the name is its own or a function's.
            for at in range(variable.start, variable.end or len(tokens)):
                if tokens[at] == variable.name and tokens[at + 1] != "(":
                    tokens[at] = unique
        names[unique] = variable.is_counter
    renamed = iter(tokens)
    return TOKEN.sub(lambda _: next(renamed), code)


def _precedence(variable: Variable) -> tuple[bool, bool]:
    return variable.end is not None, variable.block != "model"
