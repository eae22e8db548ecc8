"""Finding a program's text, loading it with its data, and saying what Stan has against it."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.models.adapters.stan.analysis.pieces import pieces_of
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.running.data import check_shapes, declared_data, read_data
from heldout.models.adapters.stan.running.engine import Engine, StanError, translated
from heldout.support.errors import InputError
from heldout.support.wording import listing

_STARTS = 6


def read_program(program: Any) -> tuple[str, Path | None]:
    """Return the code, and its file if it has one."""
    if isinstance(program, str) and "{" in program:
        return program, None
    if not isinstance(program, str | PathLike):
        raise InputError(
            "program must be a .stan file, its code, a CmdStanModel that has its file, a CmdStanPy "
            f"fit or a BridgeStan model, not a {type(program).__name__}."
        )
    try:
        return Path(program).read_text(encoding="utf-8-sig", errors="replace"), Path(program)
    except OSError as error:
        raise InputError(f"The program {program} cannot be read: {error.strerror}.") from None


def files_of_fit(fit: Any, data: Any) -> tuple[Path, Any]:
    """Return the program beside a CmdStanPy fit's executable, and its file of data."""
    run = getattr(fit, "runset", None) or getattr(fit, "_runset", None)
    settings = getattr(run, "_args", None)
    path = Path(getattr(settings, "model_exe", None) or "model").with_suffix(".stan")
    if settings is None or not path.is_file():
        raise InputError(
            "The fit does not lead to its program. Call from_stan(program, data, draws=fit)."
        )
    if data is None and settings.data and not Path(data := settings.data).is_file():
        raise InputError(
            "The fit's file of data is gone, as CmdStanPy keeps none for a dict. Pass data= as "
            "well."
        )
    return path, data


def load(code: str, given: Any) -> tuple[Program, Engine]:
    """Return a program and its posterior under the given data."""
    # Stan's compiler words the errors of syntax, so the parser never meets one.
    translated(code)
    program = Program(code)
    for parameter, declared in program.declared_in("parameters").items():
        if declared.base == "unit_vector" or declared.base.startswith(("tuple", "complex")):
            raise InputError(
                f"The draws of {parameter!r} (line {program.declarations[parameter].line}) cannot "
                f"be moved, as it is a {declared.base}. Build it in transformed parameters from "
                "plain ones."
            )
    if re.search(r"_rng\s*\(", program.blocks["transformed data"].text):
        raise InputError(
            "The transformed data are random, so they cannot be made again. Pass them as data."
        )
    posterior = Engine(program.rewritten({}), declared_data(program, read_data(given)))
    try:
        if posterior.dim == 0:
            raise InputError("The program has no parameters, and so no posterior.")
    except StanError as error:
        reason = _located(program, str(error))
        raise InputError(f"Stan rejects the data: {reason}.") from None
    check_shapes(program, posterior.data)
    return program, posterior


def _located(program: Program, reason: str) -> str:
    """Add the line of the variable or the distribution that stanli names, since it gives none."""
    reason = reason.rstrip(".!")
    named = re.search(r"(?:variable(?: name=|:? )|^)(\w+)(?=[;,[]|$| is )", reason)
    if named and named[1] in program.declarations:
        return f"{named[1]!r} (line {program.declarations[named[1]].line}): {reason}"
    called = (one for one in pieces_of(program) if reason.startswith(f"{one.expr.text}:"))
    lines = [str(line) for line in sorted({piece.line for piece in called})]
    return f"{reason} (line {listing(lines, 'or')})" if lines else reason


def random_points(program: Program, posterior: Engine) -> Floats:
    """Return a few random points of positive density, at which to prove the terms."""
    rng = np.random.default_rng(0)
    for reach in (0.5, 2.0):
        points = rng.uniform(-reach, reach, (20 * _STARTS, posterior.dim))
        if len(possible := points[np.isfinite(posterior.log_density(points))]) >= _STARTS:
            return possible[:_STARTS]
    reason = next(filter(None, map(posterior.complaint, points)), "The density is zero")
    raise InputError(
        f"Stan finds no point from which to sample. {_located(program, reason)}. Check the data "
        "and the parameters' bounds, or pass draws=."
    )


def check_compiled(compiled: Engine, posterior: Engine, points: Floats) -> None:
    """Refuse a BridgeStan model that was not compiled from the program beside it."""
    is_same = compiled.names == posterior.names
    if is_same:
        theirs = compiled.log_density(compiled.unconstrain(posterior.constrain(points)))
        is_same = (
            np.ptp(theirs - posterior.log_density(points)) <= 1e-3 + 1e-6 * np.abs(theirs).max()
        )
    if not is_same:
        raise InputError(
            "The BridgeStan model has another density than this program and data. Compile it again."
        )
