"""The numeric functions that a formula can call, under R's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from heldout.core.types import Floats

CONSTANTS = {"pi": math.pi} | {
    name: name[0] == "T" for name in ("TRUE", "FALSE", "T", "F", "True", "False")
}
_AS_IN_NUMPY = ("abs", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2", "sin", "sqrt")


def _of_one(function: Callable[[Floats], Any]) -> Callable[[Floats], Any]:
    """NumPy would take a second argument as an axis, or as the place to write to."""
    return lambda x: function(x)


def _log(x: Floats, base: float = math.e) -> Floats:
    return np.log(x) / np.log(base)


def _logit(p: Floats) -> Floats:
    return np.log(p / (1 - p))


def _round(x: Floats, digits: float = 0) -> Floats:
    return np.round(x, int(digits))


def _quantile(x: Floats, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Floats:
    return np.quantile(x, probs)


ROW_BY_ROW: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in _AS_IN_NUMPY},
    "as.numeric": lambda x: x,
    "asin": _of_one(np.arcsin),
    "ceiling": _of_one(np.ceil),
    "log": _log,
    "logit": _logit,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "qlogis": _logit,
    "round": _round,
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in ("max", "mean", "median", "min")},
    "quantile": _quantile,
    "sd": lambda x: np.std(x, ddof=1),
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
