"""Loading a program with its data, and saying why when that fails."""

import re

import numpy as np

from heldout.core.types import Floats
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.running.compiling import accepted_code
from heldout.models.adapters.stan.running.data import check_shapes, declared_data, read_data
from heldout.models.adapters.stan.running.engine import Engine, StanError
from heldout.models.adapters.stan.running.failures import refusal_of_program, why_rejected
from heldout.models.adapters.stan.running.inputs import Source
from heldout.support.errors import InputError

# The proofs compare the terms at this many points, chosen from twenty times as many.
_STARTS = 6
# Points near the origin are tried first, and then Stan's own range of initial values.
_REACHES = (0.5, 2.0)


def load(source: Source, given: object) -> tuple[Program, Engine]:
    """Return a program and its posterior under the given data."""
    program = Program(accepted_code(source))
    for parameter, declared in program.declared_in("parameters").items():
        if declared.base == "unit_vector" or declared.base.startswith(("tuple", "complex")):
            raise InputError(
                f"heldout cannot evaluate the program at given values of {parameter!r} (line "
                f"{program.declarations[parameter].line}), as it is a {declared.base}. Build it in "
                "transformed parameters from plain parameters."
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
        raise refusal_of_program(program, posterior.data, error) from None
    check_shapes(program, posterior.data)
    return program, posterior


def random_points(program: Program, posterior: Engine) -> Floats:
    """Return a few random points of positive density, at which to prove the terms."""
    rng = np.random.default_rng(0)
    for reach in _REACHES:
        points = rng.uniform(-reach, reach, (20 * _STARTS, posterior.dim))
        if len(possible := points[np.isfinite(posterior.log_density(points))]) >= _STARTS:
            return possible[:_STARTS]
    rejected = next((one for one in points if posterior.complaint(one)), None)
    reason = "the density is zero"
    if rejected is not None:
        reason = why_rejected(program, posterior, rejected)
    raise InputError(
        f"Stan finds no point from which to sample: {reason}. Check the data and the parameters' "
        "bounds, or pass draws=."
    )


def check_compiled(compiled: Engine, posterior: Engine, points: Floats) -> None:
    """Refuse a BridgeStan model that was not compiled from the program beside it."""
    is_same = compiled.names == posterior.names
    if is_same:
        theirs = compiled.log_density(compiled.unconstrain(posterior.constrain(points)))
        # The two may drop different constants. A solver's default tolerance is 1e-6.
        is_same = (
            np.ptp(theirs - posterior.log_density(points)) <= 1e-3 + 1e-6 * np.abs(theirs).max()
        )
    if not is_same:
        raise InputError(
            "The BridgeStan model has another density than this program and data. Compile it again."
        )
