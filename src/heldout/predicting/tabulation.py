"""Predictive draws that are made a few points at a time, and read a few rows at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.predicting.batches import Outcomes
from heldout.predicting.outcomes import PredictiveDraws
from heldout.sources.blocks.spill import Spill


def tabulated(
    predict: Callable[[Floats], Iterable[tuple[Indices, PredictiveDraws]]],
    points: Floats,
    rows: Indices,
    height: int,
) -> Outcomes:
    """Simulate all of `rows`, `height` points at a time, and return a reader of the results.

    `predict` takes some points, and yields the draws for all the rows, in any pieces.
    """
    ascending = np.sort(rows)
    spills: dict[str, Spill] = defaultdict(partial(Spill, len(rows)))
    for start in range(0, len(points), height):
        tables: dict[str, Floats] = {}
        for own, (draws, expected, cdf, risks) in predict(points[start : start + height]):
            below, at_most = cdf or (None, None)
            parts = {"draws": draws, "expected": expected, "below": below, "at_most": at_most}
            for name, values in (parts | {"risks": risks}).items():
                if values is not None:
                    if name not in tables:
                        tables[name] = np.empty((len(values), len(rows)))
                    tables[name][:, np.searchsorted(ascending, own)] = values
        for name, table in tables.items():
            spills[name].add_band([table])
    return partial(_read, dict(spills), ascending)


def _read(
    spills: dict[str, Spill], ascending: Indices, rows: Indices, rng: object, **_: bool
) -> PredictiveDraws:
    parts = {name: spill(np.searchsorted(ascending, rows)) for name, spill in spills.items()}
    cdf = (parts["below"], parts["at_most"]) if "below" in parts else None
    return PredictiveDraws(parts["draws"], parts.get("expected"), cdf, parts.get("risks"))
