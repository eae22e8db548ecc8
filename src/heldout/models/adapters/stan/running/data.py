"""The data of a Stan program, from a dict or a JSON file."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.language.syntax import Expr, Type
from heldout.models.adapters.stan.running.engine import Data, Engine
from heldout.support.errors import InputError
from heldout.support.wording import listing


def read_data(given: Any) -> Data:
    """Return the data by name, from a dict, the path of a JSON file, or JSON text."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str | PathLike):
        raise InputError(f"data must be a dict or a JSON file, not a {type(given).__name__}.")
    is_text = isinstance(given, str) and given.lstrip().startswith("{")
    origin = "The text given as data" if is_text else given
    try:
        values = json.loads(str(given) if is_text else Path(given).read_bytes())
    except OSError as error:
        raise InputError(f"The data file {given} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not JSON: {error}. Write it as a JSON object.") from None
    if not isinstance(values, dict):
        raise InputError(f"{origin} must be a JSON object with an entry for each variable.")
    return values


def declared_data(program: Program, given: Data) -> Data:
    """Copy the variables that the program declares, as arrays of their declared kind."""
    declared = program.declared_in("data")
    missing = [one for one, its in declared.items() if one not in given and not its.sizes]
    # An empty array may be left out, so whether an array is missing is for Stan to say.
    if missing:
        lines = {one: program.declarations[one].line for one in declared if one not in given}
        named = listing([f"{one!r} (line {line})" for one, line in lines.items()])
        raise InputError(f"The data lack {named}. Pass the program's data with data= (--data).")
    return {
        one: given[one] if its.base.startswith("tuple") else _numbers(program, one, given[one])
        for one, its in declared.items()
        if one in given
    }


def _numbers(program: Program, variable: str, given: Any) -> Any:
    """Return a variable's values as an array: of integers if they are declared so and are whole."""
    try:
        values = np.array(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The data {variable!r} (line {program.declarations[variable].line}) must be numbers "
            f"in rows of equal length: {error}."
        ) from None
    values[np.ma.getmask(given)] = np.nan
    # Stan's integers have 32 bits. Stan itself refuses other values for an `int`.
    is_whole = (np.abs(values) < 2**31).all() and (values == np.round(values)).all()
    return (
        values.astype(np.int64) if program.type_of(variable).base == "int" and is_whole else values
    )


def check_shapes(program: Program, data: Data) -> None:
    """Refuse an array of the wrong shape, which stanli takes if it has the right size."""
    declared = {one: its for one, its in program.declared_in("data").items() if one in data}
    sizes = iter(_evaluated(program, data, [one for its in declared.values() for one in its.sizes]))
    for variable, its in declared.items():
        due = tuple(next(sizes) for _ in its.sizes)
        if its.base.startswith(("tuple", "complex")) or 0 in due:
            continue
        if np.squeeze(data[variable]).shape != tuple(size for size in due if size != 1):
            raise InputError(
                f"The data {variable!r} (line {program.declarations[variable].line}) is shaped "
                f"{np.shape(data[variable])}, where the program declares {due}. Transpose or "
                "reshape it."
            )


def data_values(program: Program, data: Data, variable: str) -> Array:
    """Return the values of a variable of the data or the transformed data."""
    if variable in data:
        return np.asarray(data[variable])
    declared = program.type_of(variable)
    if 0 in (shape := shape_of(program, data, declared)):
        return np.zeros(shape)
    values = _computed(program, data, [f"{declared} heldout_copy = {variable};"])
    values = values.reshape(shape, order="F")
    return values.astype(np.int64) if declared.base == "int" else values


def numbers_of(program: Program, data: Data, expr: Expr) -> Floats:
    """Return the value of a number or a vector that is computed from the data, such as a bound."""
    size = f"size({expr})" if program.rank(expr) else "1"
    filled = f"to_vector({expr})" if program.rank(expr) else f"rep_vector({expr}, 1)"
    return _computed(program, data, [f"vector[{size}] heldout_copy = {filled};"])


def shape_of(program: Program, data: Data, declared: Type) -> tuple[int, ...]:
    """Return the shape that a declared type has under these data."""
    return _evaluated(program, data, declared.sizes)


def _evaluated(program: Program, data: Data, sizes: Sequence[Expr]) -> tuple[int, ...]:
    lines = [f"int heldout_{at} = {size};" for at, size in enumerate(sizes)]
    return tuple(map(int, _computed(program, data, lines))) if lines else ()


def _computed(program: Program, data: Data, declarations: list[str]) -> Floats:
    """Run declarations that depend on the data alone, and return their values in Stan's order."""
    emptied = {"parameters": ["real heldout_any;"], "transformed parameters": [], "model": []}
    code = program.rewritten({"generated quantities": declarations}, emptied)
    return Engine(code, data).generated(np.zeros((1, 1)))[0]
