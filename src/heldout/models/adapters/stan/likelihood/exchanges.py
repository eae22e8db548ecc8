"""Exchanging observations in the data, to see which terms read which of them.

An exchange leaves summaries such as the mean as they were.
"""

import numpy as np

from heldout.core.types import Array, Indices
from heldout.models.adapters.stan.likelihood.inspection import Inspection

_EXCHANGES, _FEW_CELLS = 3, 2000


def is_lagged(inspection: Inspection, outcome: str) -> bool:
    """Tell whether terms read other observations too, and refuse any that are no factorisation."""
    own, source = inspection.places[outcome], inspection.source(outcome)
    candidates = np.flatnonzero(inspection.reached[own])
    if source is None or len(candidates) < 2:
        return False
    rows = inspection.data[source].reshape(len(own), -1)
    rng, reads_others = np.random.default_rng(0), False
    for first in rng.permutation(candidates)[:_EXCHANGES]:
        unlike = candidates[(rows[candidates] != rows[first]).any(axis=1)]
        if not len(unlike):
            break
        pair = {int(first), int(rng.choice(unlike))}
        values, terms = _exchange(inspection, outcome, source, np.array(list(pair)))
        if values and terms and not terms & values:
            raise inspection.refusal(
                outcome, "terms that read other elements than the ones they stand beside"
            )
        # If some terms read this pair and both of the pair read those, the reading is circular.
        readers = np.array(list(terms - pair))
        is_read = values == pair and len(readers)
        if is_read and pair <= _exchange(inspection, outcome, source, readers)[1]:
            raise inspection.refusal(
                outcome,
                "terms that read each other's elements, so they are not the factors of a joint "
                "density",
                "Write it as a multivariate density",
            )
        reads_others = reads_others or bool(terms - values)
        # Each exchange loads the program again, which is slow for a large one.
        if terms and not reads_others and len(own) > _FEW_CELLS:
            break
    return reads_others


def _exchange(
    inspection: Inspection, outcome: str, source: str, cells: Indices
) -> tuple[set[int], set[int]]:
    """Swap these cells' low values with their high, and return whose values and terms change."""
    own, given = inspection.places[outcome], inspection.data[source]
    rows = given.reshape(len(own), -1)
    ranked, exchanged = cells[np.lexsort(rows[cells].T)], rows.copy()
    exchanged[ranked] = rows[np.roll(ranked, len(cells) // 2)]
    exchanged = exchanged.reshape(given.shape)
    if (facts := inspection.changed(source, exchanged)) is None:
        return set(), set()

    def changing(fact: str, places: Indices) -> set[int]:
        return _differing(
            facts[fact][:, places].T, inspection.facts[fact][:, places].T, len(places)
        )

    if len(cells) == len(changing("arguments", own[cells])) == 2:
        raise inspection.refusal(
            outcome,
            "a distribution whose arguments are computed from the element that it is to predict, "
            "or terms that read each other's elements",
            "Check the indices, and pass any known errors as data",
        )
    values = inspection.changed_outcome(outcome, source, exchanged)
    return _differing(values, inspection.values[outcome], len(own)), changing("terms", own)


def _differing(ours: Array, theirs: Array, n_rows: int) -> set[int]:
    same = np.isclose(ours, theirs, rtol=1e-9, atol=1e-9, equal_nan=True).reshape(n_rows, -1)
    return set(np.flatnonzero(~same.all(axis=1)).tolist())
