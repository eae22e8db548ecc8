"""Picking, batching and naming the unconstrained points of an adapted model."""

from collections.abc import Callable, Mapping

import numpy as np

from heldout.core.types import Array, Floats

# This many doubles take 32 MB.
_BATCH_VALUES = 2**22


def probed(points: Floats, count: int = 4) -> Floats:
    """Return `count` evenly spaced draws of (chain, draw, ...), at which to examine a model."""
    flat = points.reshape(-1, *points.shape[2:])
    return flat[np.linspace(0, len(flat) - 1, count, dtype=np.intp)]


def in_batches(evaluate: Callable[[Floats], Array], points: Floats, width: int) -> Floats:
    """Evaluate points in batches of bounded memory, when each point needs `width` values."""
    size = max(_BATCH_VALUES // width, 1)
    results = [evaluate(points[start : start + size]) for start in range(0, len(points), size)]
    return np.concatenate(results, dtype=np.float64)


def element_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Name each element of each variable, as in `sigma` and `beta[0,2]`."""
    return [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]
