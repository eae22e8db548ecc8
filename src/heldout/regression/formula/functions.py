"""The numeric functions that a formula can call, under R's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.regression.formula.logic import logical

CONSTANTS = {"pi": math.pi, "Inf": math.inf} | {
    name: name[0] == "T" for name in ("TRUE", "FALSE", "T", "F", "True", "False")
}
_AS_IN_NUMPY = "abs cos exp expm1 floor log10 log1p log2 sign sin sqrt tan tanh trunc"
# A sequence gives breaks, knots or levels, so a longer one is a mistake.
_LONGEST_SEQUENCE = 10_000


def _of_one(function: Callable[[Floats], Any]) -> Callable[[Floats], Any]:
    """Allow a function one argument. NumPy would take a second as an axis, or as its output."""
    return lambda x: function(x)


def _log(x: Floats, base: float = math.e) -> Floats:
    """Take a logarithm, such that whole powers of 2 and 10 come out whole, as in R."""
    if np.ndim(base) == 0 and base in (2, 10):
        return np.log2(x) if base == 2 else np.log10(x)
    return np.log(x) / np.log(base)


def _logit(p: Floats) -> Floats:
    return np.log(p / (1 - p))


def _logistic(q: Floats, location: float = 0, scale: float = 1) -> Floats:
    return np.exp(-np.logaddexp(0, (location - q) / scale))


def _round(x: Floats, digits: float = 0) -> Floats:
    """Round as R does. NumPy would round 0.15, which is stored as 0.1499..., to 0.2."""
    scale = 10.0 ** int(digits)
    steps = np.floor(x * scale)
    below, above = steps / scale, np.ceil(x * scale) / scale
    upward = np.where(above - x == x - below, steps % 2 == 1, above - x < x - below)
    return np.where(upward, above, below)


def _quantile(x: Floats, probs: Any = (0, 0.25, 0.5, 0.75, 1), *, names: bool = True) -> Floats:
    return np.quantile(x, probs)


def sequence(
    from_: float, to: float, by: float | None = None, length_out: float | None = None
) -> Floats:
    """Compute R's seq, or with no step its from:to."""
    if np.ndim(from_) or np.ndim(to):
        raise ValueError("a sequence runs between two numbers; for an interaction, leave out I()")
    step = math.copysign(1, to - from_) if by is None else by
    length = np.floor((to - from_) / step + 1e-10) + 1 if length_out is None else length_out
    if not 1 <= length <= _LONGEST_SEQUENCE or (by is not None and length_out is not None):
        raise ValueError(f"a sequence has one step, and from 1 to {_LONGEST_SEQUENCE:,} values")
    if length_out is not None:
        return np.linspace(from_, to, math.ceil(length_out))
    return np.clip(from_ + step * np.arange(length), min(from_, to), max(from_, to))


ROW_BY_ROW: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in _AS_IN_NUMPY.split()},
    "as.double": lambda x: x,
    "as.integer": _of_one(np.trunc),
    "as.logical": lambda x: logical(x != 0, np.isnan(x)),
    "as.numeric": lambda x: x,
    **{f"a{name}": _of_one(getattr(np, f"arc{name}")) for name in ("cos", "sin", "tan")},
    "ceiling": _of_one(np.ceil),
    "log": _log,
    "logit": _logit,
    "plogis": _logistic,
    "pmax": lambda *values, na_rm=False: reduce(np.fmax if na_rm else np.maximum, values),
    "pmin": lambda *values, na_rm=False: reduce(np.fmin if na_rm else np.minimum, values),
    "qlogis": _logit,
    "round": _round,
    "seq": sequence,
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in ("max", "mean", "median", "min", "sum")},
    "quantile": _quantile,
    "sd": lambda x: np.std(x, ddof=1),
    "var": lambda x: np.var(x, ddof=1),
}


@dataclass(frozen=True)
class Scaling:
    centre: float
    spread: float

    @classmethod
    def learn(cls, x: Floats, center: bool = True, scale: bool = True) -> "Scaling":
        """As in R, `center` and `scale` are each a switch or the number to use."""
        centre = x.mean() * center if isinstance(center, bool) else center
        spread = math.sqrt(np.square(x - centre).sum() / (len(x) - 1)) if scale is True else scale
        return cls(float(centre), 1.0 if scale is False else float(spread))

    def __call__(self, x: Floats) -> Floats:
        return (x - self.centre) / self.spread
