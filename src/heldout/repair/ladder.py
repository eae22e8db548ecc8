"""The repairs in order of cost, each tried only if the last was not good enough."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from heldout.core.mixing import r_hat
from heldout.core.types import Floats
from heldout.repair.bridging import bridge
from heldout.repair.matching import match_moments
from heldout.repair.shift import Cloud, Estimate, RepairError, Shift, evaluated
from heldout.repair.tempering import temper

GOOD_ERROR = 0.1
"""A repair with a Monte Carlo error under this ends the climb."""
TOLERABLE_ERROR = 0.3
"""Above this, the error estimate is itself in doubt, and the repair does not count."""
_HIGHEST_R_HAT = 1.05


class Outcome(NamedTuple):
    estimate: Estimate | None
    failure: str | None = None
    """Why the repair was abandoned, if it was."""


def climb(
    shift: Shift, cloud: Cloud, rng: np.random.Generator, *, match: bool, sample: bool
) -> Outcome:
    """Try moment matching if `match`, and new draws if `sample`; keep the best."""
    best: Estimate | None = None
    try:
        for estimate in _rungs(shift, cloud, rng, match, sample):
            if best is None or estimate.error < best.error:
                best = estimate
            if best.error < GOOD_ERROR:
                break
    except Exception as error:  # The model's own code may raise anything.
        return Outcome(None, describe_failure(error))
    if best is not None and best.error < TOLERABLE_ERROR:
        return Outcome(best)
    return Outcome(None, "the draws with and without it could not be bridged" if sample else None)


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, RepairError) else f"{type(error).__name__}: {error}"


def refitted(refit: Callable[[int], Floats], dim: int, rng: np.random.Generator) -> Floats:
    """The draws of a model's own sampler, checked, as (chain, draw, dim)."""
    draws = np.asarray(refit(int(rng.integers(2**31))), dtype=np.float64)
    draws = draws[None] if draws.ndim == 2 else draws
    if draws.ndim != 3 or draws.shape[-1] != dim or draws.shape[1] < 4:
        raise RepairError(f"refit returned the shape {draws.shape}, not (chain, draw, {dim})")
    if not np.isfinite(draws).all():
        raise RepairError("refit returned draws that are not finite")
    return draws


def _rungs(
    shift: Shift, cloud: Cloud, rng: np.random.Generator, match: bool, sample: bool
) -> Iterator[Estimate]:
    if match and (matched := match_moments(shift, cloud)) is not None:
        yield matched
    if not sample:
        return
    if shift.refit is not None:
        draws = refitted(shift.refit, cloud.points.shape[1], rng)
        points = draws.reshape(-1, draws.shape[-1])
        tilt = np.nan_to_num(evaluated(shift.tilt, points), posinf=1e300, neginf=-1e300)
        if not r_hat(tilt.reshape(len(draws), -1)) > _HIGHEST_R_HAT:
            yield bridge(shift, cloud, points, n_chains=len(draws))
    tempered = temper(shift, cloud, rng)
    yield min(tempered, bridge(shift, cloud, tempered.points, n_chains=1), key=lambda e: e.error)
