"""From column names such as log_lik[2, 3] or log_lik.2.3 to the observations that they hold."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from heldout.core.types import Indices
from heldout.labels.layout import Axis, Layout, Variable, as_coords
from heldout.sources.blocks.joining import check_distinct_chains
from heldout.sources.loglik import Fetch, LogLik, Names
from heldout.sources.readers import choice
from heldout.support.errors import InputError

_BRACKETS = re.compile(r"([^[]+)\[(.+)\]")
# R's data.frame turns y[1, 2] into y.1..2.
_DOTS = re.compile(r"(.{1,200}?)((?:\.{1,2}[0-9]{1,12}){1,32})\.?")
_NUMBERED = re.compile(r"(.{1,200}?)[0-9]+")
_WHOLE = re.compile(r"[0-9]{1,12}")


@dataclass(frozen=True)
class Selection:
    positions: Indices
    """The positions of the log-likelihood's columns in the table, in the layout's order."""
    layout: Layout
    only_total: bool = False
    name: str = ""
    """The name of the first of the variables."""

    def to_loglik(
        self,
        fetch: Fetch,
        n_draws: int,
        n_chains: int | None,
        origin: str,
        files: Sequence[Path] = (),
    ) -> LogLik:
        """Return the LogLik of the columns that `fetch` reads. Errors name the chains' `files`."""
        loglik = LogLik(
            fetch=fetch,
            layout=self.layout,
            n_draws=n_draws,
            n_chains=n_chains or 1,
            has_chains=n_chains is not None,
            origin=origin,
            only_total=self.only_total,
        )
        check_distinct_chains(loglik, files)
        return choice.on_log_scale(loglik, self.name)


@dataclass
class _VariableColumns:
    positions: list[int] = field(default_factory=list)
    indices: list[list[str]] = field(default_factory=list)
    dotted: bool = False

    @property
    def is_scalar(self) -> bool:
        return not any(self.indices)


def _by_variable(header: Sequence[str | None]) -> dict[str, _VariableColumns]:
    """Gather columns such as y[1] and y[2] under their variable's name."""
    variables: dict[str, _VariableColumns] = {}
    for position, name in enumerate(header):
        if name is None:
            continue
        dotted = False
        if match := _BRACKETS.fullmatch(name):
            base, index = match[1], [part.strip() for part in match[2].split(",")]
        elif match := _DOTS.fullmatch(name):
            base, index, dotted = match[1], _WHOLE.findall(match[2]), not name.endswith(".")
        else:
            base, index = name, []
        columns = variables.get(base) or variables.setdefault(base, _VariableColumns(dotted=dotted))
        columns.positions.append(position)
        columns.indices.append(index)
    return variables


def select(header: Sequence[str | None], names: Names, origin: str, sampler: str) -> Selection:
    """Return the log-likelihood among the columns. None stands for a column that cannot be it."""
    variables = _by_variable(header)
    if len(names) == 1 and "*" in names[0] and names[0] not in variables:
        return _by_pattern(header, names[0], origin)
    choice.check_named(names, variables, origin)
    names = names or (_find(variables, origin, sampler),)
    parts = [_arrange(name, variables[name], origin) for name in names]
    return Selection(
        np.concatenate([positions for positions, _ in parts]),
        Layout(tuple(variable for _, variable in parts)),
        only_total=len(names) == 1 and variables[names[0]].is_scalar,
        name=names[0],
    )


def _find(variables: dict[str, _VariableColumns], origin: str, sampler: str) -> str:
    """Name the variable that is plainly the log-likelihood, or refuse with the candidates."""
    indexed = [name for name, columns in variables.items() if not columns.is_scalar]
    usual = [name for name in indexed if choice.is_usual(name)]
    if len(usual) == 1:
        return usual[0]
    likely = usual or [name for name in indexed if choice.resembles_usual(name)]
    if len(likely) > 1:
        raise choice.several(likely, origin)
    if likely:
        raise choice.unconfirmed(likely, origin, "a similar name may be for other data")
    if densities := [name for name in indexed if name.startswith("logProb_")]:
        # A node that is monitored too is most likely a parameter.
        densities.sort(key=lambda name: name.removeprefix("logProb_") not in variables)
        raise choice.unconfirmed(densities, origin, "the logProb_ of a parameter is a prior term")
    stems = Counter(match[1] for match in map(_NUMBERED.fullmatch, variables) if match)
    for stem, count in stems.items():
        if count > 1 and choice.is_usual(stem.rstrip("_ ")):
            raise choice.unconfirmed([f"{stem}*"], origin, "numbered columns may be totals")
    totals = [name for name in variables if choice.is_usual(name) or choice.is_deviance(name)]
    if totals:
        return min(totals, key=choice.is_deviance)
    error = choice.none_found(origin, [n for n in variables if not n.endswith("__")], sampler)
    if sampler != "any":
        raise error
    if indexed and len(variables) == 1:
        # As from Turing's pointwise_loglikelihoods, which names it after the data.
        raise choice.unconfirmed(indexed, origin, "parameters or predictions would look the same")
    raise InputError(f"{error} If every column is an observation, pass {choice.as_option('*')}.")


def _by_pattern(header: Sequence[str | None], pattern: str, origin: str) -> Selection:
    """Select the columns that match, except Stan's own, which end in two underscores."""
    matches = {
        position: name
        for position, name in enumerate(header)
        if name is not None
        and not name.endswith("__")
        and fnmatchcase(name, pattern.replace("[", "[[]"))
    }
    if not matches:
        raise InputError(f"No column of {origin} matches {pattern!r}. Check the pattern.")
    labels = list(matches.values())
    variables = _by_variable(labels)
    choice.check_named(tuple(variables), variables, origin)
    choice.check_without_prior(variables, origin)
    layout = Layout.of_labels(np.array(labels, dtype=object))
    return Selection(np.array(list(matches)), layout, name=next(iter(variables)))


def _arrange(name: str, columns: _VariableColumns, origin: str) -> tuple[Indices, Variable]:
    """Order a variable's columns with the last index fastest, whatever the sampler's order."""
    ranks = set(map(len, columns.indices))
    if len(ranks) > 1 or max(ranks) > 16:
        raise InputError(
            f"The columns of {name} in {origin} differ in their number of indices. Rename some."
        )
    by_axis = list(zip(*columns.indices, strict=True))
    numbers = {
        at: np.array(list(map(int, labels)))
        for at, labels in enumerate(by_axis)
        if all(map(_WHOLE.fullmatch, labels))
    }
    first_index = 0 if any(values.min() == 0 for values in numbers.values()) else 1
    axes, cells = [], np.zeros(len(columns.positions), dtype=np.intp)
    for at, labels in enumerate(by_axis):
        if at in numbers:
            places = numbers[at] - first_index
            axes.append(Axis(int(places.max()) + 1))
        else:
            order = {label: place for place, label in enumerate(dict.fromkeys(labels))}
            places = np.array([order[label] for label in labels])
            axes.append(Axis(len(order), coords=as_coords(list(order))))
        if math.prod(axis.size for axis in axes) > 10**12:
            raise InputError(f"The indices of {name} in {origin} are absurdly large. Check them.")
        cells = cells * axes[-1].size + places
    ordered, first = np.unique(cells, return_index=True)
    if len(ordered) < len(cells):
        repeat = columns.indices[np.setdiff1d(np.arange(len(cells)), first)[0]]
        shown = f"{name}[{', '.join(repeat)}]" if repeat else name
        raise InputError(f"{origin} has {shown} twice. Remove or rename the duplicate.")
    full = len(cells) == math.prod(axis.size for axis in axes)
    variable = Variable(tuple(axes), name, None if full else ordered, first_index, columns.dotted)
    return np.array(columns.positions)[first], variable
