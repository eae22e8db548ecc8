"""Terms of a PyMC or NumPyro model as functions of their data, in the form that the proof takes.

In these libraries the data are constants of a computation. The outcome is moved by replacing its
constant, and with it any other that was computed from it beforehand, such as `np.log(y)`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from heldout.core.types import Array, Flags, Floats
from heldout.models.adapters.proof.outcome import N_DRAWS, Outcome, Terms

OfConstants = Callable[[Sequence[Array]], Floats]
"""It takes new values of some constants, each as (case, draw, ...), and gives (case, draw, ...)."""

# An indicator of censoring or of a cause has only a few values.
_MOST_BRANCHES = 6
_MOST_NUMBERS = 40


@dataclass(frozen=True, eq=False)
class Expression:
    """How a term is computed: from which fixed numbers, and what it is when they are replaced."""

    constants: Sequence[Array]
    replacing: Callable[[tuple[int, ...]], OfConstants]
    """It takes the positions of some constants, and gives the term as a function of those."""
    is_librarys: bool = False
    """If true, one of the library's distributions computes the whole term."""

    def arrays(self, size: int) -> list[Array]:
        """Return the distinct constants that have this many values."""
        found = (one.ravel() for one in self.constants if one.size == size)
        return list({one.astype(np.float64).tobytes(): one for one in found}.values())


def outcome_of(
    expressions: Sequence[tuple[float, Expression]], y: Array, seen: Flags, *, discrete: bool
) -> Outcome:
    """Describe the seen elements of y, whose terms are a sum of multiples of these expressions."""
    y, cells = y.ravel().astype(np.float64), np.flatnonzero(seen)
    parts = [(share, _Moved(one, y, seen.shape)) for share, one in expressions]

    def terms(values: Floats, setting: tuple[Array, float] | None = None) -> Floats:
        every = np.tile(y, (len(values), N_DRAWS, 1))
        every[..., cells] = np.where(np.isnan(values), y[cells], values)
        with np.errstate(all="ignore"):
            return np.sum([share * one(every, setting) for share, one in parts], axis=0)[..., cells]

    fixed = [one.ravel() for _, moved in parts for one in moved.fixed if one.size in (1, y.size)]
    numbers = [one[cells] if one.size > 1 else one[0] for one in fixed]

    def branches() -> Iterator[list[Terms]]:
        for one in fixed:
            if 1 < len(levels := np.unique(one)) <= _MOST_BRANCHES:
                yield [partial(terms, setting=(one, level)) for level in levels]

    return Outcome(
        y=y[cells],
        discrete=discrete,
        terms=terms,
        # A limit is often negated before the library sees it, as in `logcdf(-limit)`.
        numbers=[sign * np.float64(one) for one in numbers for sign in (1, -1)][:_MOST_NUMBERS],
        branches=branches,
    )


def is_tail_in_a_number(expression: Expression) -> bool:
    """Tell whether every term falls steadily from 1 as one single number moves, like a limit."""
    steps = np.r_[1e-12, np.geomspace(1e-2, 1e12, 8)]
    singles = {at: one for at, one in enumerate(expression.constants) if one.size == 1}
    for value in {float(one.flat[0]) for one in singles.values() if one.dtype.kind in "if"}:
        places = tuple(at for at, one in singles.items() if one.flat[0] == value)
        for grid in (np.r_[-steps[::-1], steps], steps, -steps):
            grid = np.broadcast_to(grid[:, None] * (abs(value) or 1), (len(grid), N_DRAWS))
            given = [grid.reshape(*grid.shape, *singles[at].shape) for at in places]
            with np.errstate(all="ignore"):
                terms = np.exp(expression.replacing(places)(given))
            for ordered in (terms, terms[::-1]):
                is_steady = (np.diff(ordered, axis=0) <= 1e-12).all()
                if is_steady and np.allclose(ordered[0], 1) and (ordered[-1] < 0.999).all():
                    return True
    return False


class _Moved:
    """An expression as a function of the outcome, flattened to the outcome's cells."""

    def __init__(self, expression: Expression, y: Floats, grid: tuple[int, ...]) -> None:
        self.expression, self.grid = expression, grid
        self.rules = {
            at: rule
            for at, one in enumerate(expression.constants)
            if one.size == y.size and (rule := _rule(one.ravel().astype(np.float64), y))
        }
        self.fixed = [one for at, one in enumerate(expression.constants) if at not in self.rules]

    def __call__(self, y: Floats, setting: tuple[Array, float] | None) -> Floats:
        """Return the terms at (case, draw, cell) values, and with any indicator set to a level."""
        constants, cases = self.expression.constants, y.shape[:2]
        new = {at: rule(y) for at, rule in self.rules.items()}
        for at, one in enumerate(constants) if setting else ():
            assert setting is not None
            if at not in new and one.size == y.shape[2]:
                # `1 - event` goes with `event`.
                partners = one.ravel()[setting[0] == setting[1]]
                if len(np.unique(one)) <= _MOST_BRANCHES and (partners == partners[0]).all():
                    new[at] = np.full(y.shape, partners[0])
        given = [values.reshape(*cases, *constants[at].shape) for at, values in new.items()]
        terms = self.expression.replacing(tuple(new))(given)
        terms = terms.reshape(
            *terms.shape[:2], *[1] * (len(self.grid) + 2 - terms.ndim), *terms.shape[2:]
        )
        return np.broadcast_to(terms, (*cases, *self.grid)).reshape(y.shape)


@np.errstate(all="ignore")
def _rule(values: Floats, y: Floats) -> Callable[[Floats], Floats] | None:
    """Return the function of y that gives these values, if it is one of the usual ones.

    It may be shifted and scaled, and may have another value where y is 0, as in
    `np.log(np.where(y > 0, y, 1))`.
    """
    from scipy.special import gammaln

    if np.array_equal(values, y):
        return lambda new: new
    least, most = y.min(), y.max()
    usual: list[Callable[[Floats], Floats]] = [
        *(np.positive, np.log, np.square, np.sqrt, np.abs, np.log1p, lambda new: gammaln(new + 1)),
        *(lambda new: new > 0, lambda new: new > least, lambda new: new < most),
    ]
    if not np.isfinite(values).all() or np.ptp(values) == 0:
        return None
    for function in usual:

        def columns(new: Floats, function: Callable[[Floats], Floats] = function) -> Floats:
            is_zero = (new == 0) & (0 in y)
            return np.stack([np.ones_like(new), np.where(is_zero, 0, function(new)), is_zero], -1)

        if np.isfinite(design := columns(y)).all():
            weights = np.linalg.lstsq(design, values)[0]
            # Rounding must not turn a count or a flag into its neighbour.
            weights = np.where(
                np.isclose(weights, weights.round(), atol=1e-9), weights.round(), weights
            )
            if np.allclose(design @ weights, values, rtol=1e-6, atol=1e-9):
                return lambda new: columns(new) @ weights
    return None
