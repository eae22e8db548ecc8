"""Draws that were rounded on their way to a file, as CmdStan's are to six digits by default.

A rounded draw may break a constraint: it lies on a bound or just past it, ties in an `ordered`
vector, or no longer sums to one. Each printed number stands for an interval. Such a draw is
replaced by a point of those intervals, taken at random among those that meet the constraints.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from heldout.core.types import Array, Floats
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.language.syntax import Type, joined
from heldout.models.adapters.stan.running.engine import Engine

# Fewer digits than this are more likely to be round numbers than rounded ones.
_FEWEST_DIGITS = 4
# A sum or a norm that is off by more than rounding to so few digits is wrong, and is left so.
_LARGEST_REPAIR = 10.0 ** (1 - _FEWEST_DIGITS)
# A draw that one try in fifty would restore is then given up once in 20,000 times.
_MOST_FAILED_TRIES = 500
# Its exponential overflows, so Stan maps plus or minus this onto the bounds themselves.
_BEYOND_REACH = 800.0


def rounding_intervals(values: Floats) -> tuple[Floats, Floats]:
    """Return the least and the greatest numbers that these (draw, element) values may stand for."""
    size = np.abs(values)
    sample = values.ravel()[:: -(-values.size // 997)]
    sample = sample[np.isfinite(sample)].tolist()
    digits = next(
        n for n in range(_FEWEST_DIGITS, 18) if all(float(f"{v:.{n}g}") == v for v in sample)
    )
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        is_single = np.array_equal(np.float32(sample), sample)
        finest = np.spacing(size.astype(np.float32)) / 2 if is_single else 4 * np.spacing(size)
        # Just below a power of ten, the same digits are ten times as fine.
        inward, outward = (
            np.fmax(10 ** (np.floor(np.log10(size * nudge)) + 1 - digits) / 2, finest)
            for nudge in (1 - 1e-12, 1 + 1e-12)
        )
        low = values - np.where(values > 0, inward, outward)
        high = values + np.where(values > 0, outward, inward)
    # A zero has no digits. It is smaller than any other value of its element.
    smallest = np.min(size, axis=0, where=size > 0, initial=_LARGEST_REPAIR)
    return np.where(size == 0, -smallest, low), np.where(size == 0, smallest, high)


class RoundedDraws:
    """The parameters' values as they were stored, shaped (draw, element) in Stan's order."""

    def __init__(self, values: Floats, posterior: Engine, program: Program | None) -> None:
        self.values, self.posterior, self.program = values, posterior, program
        self.types = program.declared_in("parameters") if program else {}
        self._shapes = posterior.shapes
        self._rng = np.random.default_rng(0)

    def unconstrained(self) -> tuple[Floats, Array]:
        """Return the unconstrained draws, and which of them had to be moved off a boundary.

        A draw that breaks a constraint by more than its rounding is not finite.
        """
        points = self.posterior.unconstrain(self._meeting_equalities(self.values.copy()))
        was_moved = np.asarray(~np.isfinite(points).all(axis=1))
        waiting, failed_tries = np.flatnonzero(was_moved), 0
        while len(waiting) and failed_tries < _MOST_FAILED_TRIES:
            points[waiting] = self.alternatives(waiting, near_ends=failed_tries > 0)
            failed = waiting[~np.isfinite(points[waiting]).all(axis=1)]
            failed_tries = failed_tries + len(failed) if len(failed) == len(waiting) else 0
            waiting = failed
        return points, was_moved

    def alternatives(self, draws: Array, *, near_ends: bool = False) -> Floats:
        """Return an unconstrained point that would be stored as each of these draws was.

        It is random, and is not finite if it happens to break a constraint. Where only a corner
        of the intervals meets the constraints, `near_ends` finds it sooner.
        """
        low, high = (ends[draws] for ends in self._intervals)
        shares = self._rng.beta(0.2, 0.2, low.shape) if near_ends else self._rng.random(low.shape)
        with np.errstate(invalid="ignore"):
            values = low + shares * (high - low)
            # A bound may depend on other parameters, and so on the values that they have now.
            lower, upper = self._bounds_at(values)
            is_outside = (values <= lower) | (values >= upper)
            low, high = np.fmax(low, lower), np.fmin(high, upper)
            inside = low + self._rng.uniform(0.1, 0.9, low.shape) * (high - low)
            values = np.where(is_outside & (low < high), inside, values)
        for declared, columns, shape in self._parameters():
            if declared.base.endswith("ordered"):
                stored = _shaped(self.values[draws, columns], shape)
                is_in_order = (stored[..., :-1] <= stored[..., 1:]).all(axis=-1, keepdims=True)
                in_order = np.sort(_shaped(values[:, columns], shape))
                values[:, columns] = _flat(np.where(is_in_order, in_order, stored))
        return self.posterior.unconstrain(self._meeting_equalities(values))

    def _parameters(self) -> Iterator[tuple[Type, slice, tuple[int, ...]]]:
        """Yield each parameter's type, columns and shape. A compiled model has no known types."""
        start = 0
        for variable, shape in self._shapes.items() if self.types else ():
            yield self.types[variable], slice(start, start := start + math.prod(shape)), shape

    def _meeting_equalities(self, values: Floats) -> Floats:
        """Restore, in place, what Stan checks to eight digits: sums, norms and symmetry."""
        for declared, columns, shape in self._parameters():
            with np.errstate(divide="ignore", invalid="ignore"):
                exact = _flat(_projected(_shaped(values[:, columns], shape), declared.base))
                change = np.abs(exact - values[:, columns]).max(axis=1, keepdims=True)
            size = np.abs(values[:, columns]).max(axis=1, keepdims=True)
            values[:, columns] = np.where(
                change <= _LARGEST_REPAIR * size, exact, values[:, columns]
            )
        return values

    @cached_property
    def _intervals(self) -> tuple[Floats, Floats]:
        low, high = rounding_intervals(self.values)
        for declared, columns, _ in self._parameters():
            if declared.base.endswith(("simplex", "positive_ordered", "stochastic_matrix")):
                low[:, columns] = np.where(self.values[:, columns] == 0, 0, low[:, columns])
        return low, high

    def _bounds_at(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each element's lower and upper bound, given the parameters' values."""
        lower, upper = np.full_like(values, -np.inf), np.full_like(values, np.inf)
        columns = [
            column
            for declared, own, _ in self._parameters()
            for column in range(own.start, own.stop)
            if declared.bounds
        ]
        if columns:
            engine, width = self._twins, values.shape[1]
            # Stan orders an array's unconstrained elements otherwise, and shows here how.
            order = engine.constrain(np.arange(float(engine.dim))[None])[0, :width].astype(int)
            points, ends = np.empty((len(values), engine.dim)), []
            points[:, order] = values
            for extreme in (-_BEYOND_REACH, _BEYOND_REACH):
                points[:, width:] = extreme
                ends.append(engine.constrain(points)[:, width:])
            lower[:, columns], upper[:, columns] = np.minimum(*ends), np.maximum(*ends)
        return lower, upper

    @cached_property
    def _twins(self) -> Engine:
        """A program whose parameters are free, followed by a bounded twin of each bounded one."""
        assert self.program is not None
        free = [f"{declared} {variable};" for variable, declared in self.types.items()]
        twins = [
            f"{_with_bounds(declared)} heldout_twin_{variable};"
            for variable, declared in self.types.items()
            if declared.bounds
        ]
        blocks = {"parameters": free + twins, "transformed parameters": [], "model": []}
        return Engine(self.program.rewritten({}, blocks), self.posterior.data)


def _projected(values: Floats, base: str) -> Floats:
    """Return nearby values that meet the equalities of their type, such as summing to one."""
    match base:
        case "simplex" | "row_stochastic_matrix":
            return values / values.sum(axis=-1, keepdims=True)
        case "column_stochastic_matrix":
            return values / values.sum(axis=-2, keepdims=True)
        case "sum_to_zero_vector":
            return values - values.mean(axis=-1, keepdims=True)
        case "sum_to_zero_matrix":
            centred = values - values.mean(axis=-1, keepdims=True)
            return centred - centred.mean(axis=-2, keepdims=True)
        case "cholesky_factor_cov":
            return np.tril(values)
        case "cholesky_factor_corr":
            return np.tril(values) / np.linalg.norm(np.tril(values), axis=-1, keepdims=True)
        case "cov_matrix":
            return (values + values.swapaxes(-1, -2)) / 2
        case "corr_matrix":
            return np.where(np.eye(values.shape[-1]), 1, (values + values.swapaxes(-1, -2)) / 2)
    return values


def _with_bounds(declared: Type) -> str:
    bounds = ", ".join(
        f"{side}={one}" for side, one in zip(declared.sides, declared.bounds, strict=True)
    )
    array = f"array[{joined(declared.array_sizes)}] " if declared.array_sizes else ""
    sizes = f"[{joined(declared.base_sizes)}]" if declared.base_sizes else ""
    return f"{array}{declared.base}<{bounds}>{sizes}"


def _shaped(values: Floats, shape: tuple[int, ...]) -> Floats:
    return values.reshape(len(values), *shape, order="F")


def _flat(values: Floats) -> Floats:
    return values.reshape(len(values), -1, order="F")
