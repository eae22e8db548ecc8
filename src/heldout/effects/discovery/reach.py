"""Which observations each parameter reaches, found by moving parameters and watching the terms."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.sets import colours
from heldout.models.model import Model

# A span is split into this many. Fewer would take more rounds, and more would take more calls.
_BRANCHES = 8
# Calls are made together, up to this many values in memory.
_BATCH_VALUES = 2**20


class _Span(NamedTuple):
    """The coordinates from `start` to before `stop`, and the observations that they may reach."""

    start: int
    stop: int
    rows: Indices

    def parts(self) -> list["_Span"]:
        cuts = np.unique(np.linspace(self.start, self.stop, _BRANCHES + 1, dtype=np.intp))
        return [_Span(start, stop, self.rows) for start, stop in pairwise(cuts.tolist())]


def rows_reached(model: Model) -> list[Indices]:
    """Return, for each coordinate, the observations whose terms change when it moves.

    Spans of coordinates are split until each is a single one. Spans that share no observation are
    moved in the same call, so the calls grow only as the logarithm of the number of effects.
    """
    everything = np.arange(model.n_obs)
    reach, spans = [everything[:0]] * model.n_params, [_Span(0, model.n_params, everything)]
    steps = model.flat_points.std(axis=0) * np.random.default_rng(0).uniform(0.3, 0.7, len(reach))
    while spans:
        calls: dict[tuple[int, int], list[_Span]] = {}
        for span, colour in zip(spans, colours([s.rows for s in spans], model.n_obs), strict=True):
            for place, part in enumerate(span.parts()):
                calls.setdefault((colour, place), []).append(part)
        spans, together = [], list(calls.values())
        for parts, changed in zip(together, _changed(model, together, steps), strict=True):
            for start, stop, rows in parts:
                rows = rows if changed.all() else rows[changed[rows]]
                if stop - start == 1:
                    reach[start] = rows
                elif len(rows):
                    spans.append(_Span(start, stop, rows))
    return reach


def _changed(model: Model, calls: list[list[_Span]], steps: Floats) -> Iterator[Flags]:
    """For each call, move its spans, and yield which observations' terms change.

    Each is made from two draws, since a probability near 1 may not budge at one of them.
    """
    draws, everything = model.flat_points[[0, -1]], np.arange(model.n_obs)
    height = max(_BATCH_VALUES // max(model.n_obs, model.n_params), 1)
    for first in range(0, len(calls), height):
        batch = calls[first : first + height]
        moves = np.zeros((len(batch) + 1, model.n_params))
        for move, spans in zip(moves, batch, strict=False):
            for start, stop, _ in spans:
                move[start:stop] = steps[start:stop]
        terms = model.log_lik(np.concatenate(draws[:, None] + moves), everything)
        terms = np.reshape(terms, (len(draws), len(moves), -1))
        # A vectorised program may round the same sum differently at different points.
        same = np.isclose(terms[:, :-1], terms[:, -1:], rtol=1e-13, atol=1e-13)
        yield from ~(same[0] & same[1])
