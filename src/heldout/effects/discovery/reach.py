"""Which observations each parameter reaches, found by moving parameters and watching the terms."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.sets import Sets, colours
from heldout.models.model import Model

# A span is split into this many. Fewer would take more rounds, and more would take more calls.
_BRANCHES = 8
# Calls are made together, up to this many values in memory.
_BATCH_VALUES = 2**20
# A prior with more ties than this to one effect is taken to tie them all, which bounds the memory.
_MOST_TIES = 500
# Terms this near 0 are also watched over moves of about half this many posterior SDs, either way.
_CERTAIN, _LONG_MOVE = 1e-9, 100


class _Span(NamedTuple):
    """The coordinates from `start` to before `stop`, and the observations that they may reach."""

    start: int
    stop: int
    rows: Indices

    def parts(self) -> list["_Span"]:
        cuts = np.unique(np.linspace(self.start, self.stop, _BRANCHES + 1, dtype=np.intp))
        return [_Span(start, stop, self.rows) for start, stop in pairwise(cuts.tolist())]


def rows_reached(model: Model) -> list[Indices]:
    """Return, for each coordinate, the observations whose terms change when it moves."""
    everything = np.arange(model.n_obs)
    terms = _Watched(model, np.arange(model.n_params), lambda at: model.log_lik(at, everything))
    reach = _reached(terms, model.n_obs)
    # A probability that rounds to 1 shows what it depends on only after a long move.
    at_draws = model.log_lik(model.flat_points[[0, -1]], everything)
    is_flat = (np.abs(at_draws) < _CERTAIN).all(axis=0)
    # So does a zero that only its inflation can explain, which seems to have few parameters.
    if model.evaluation.built_in:
        n_reaching = np.bincount(np.concatenate(reach), minlength=model.n_obs)
        is_flat |= (n_reaching < np.median(n_reaching)) & (model.y == 0)
    certain = np.flatnonzero(is_flat)

    def of_certain(points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.nan_to_num(model.log_lik(points, certain))

    for length in (_LONG_MOVE, -_LONG_MOVE) if len(certain) else ():
        found = _reached(_Watched(model, terms.coordinates, of_certain, length), len(certain))
        reach = [np.union1d(rows, certain[more]) for rows, more in zip(reach, found, strict=True)]
    return reach


def ties(model: Model, coordinates: Indices) -> list[Indices] | None:
    """Return, for each of these coordinates, those of them whose slope changes when it moves.

    They are numbered by their positions in `coordinates`. Return None if the model has no gradient,
    or if some coordinate is tied to very many.
    """
    if (gradient := model.gradient) is None:
        return None
    slopes = _Watched(model, coordinates, lambda points: gradient(points)[:, coordinates])
    some = np.linspace(0, len(coordinates) - 1, _BRANCHES, dtype=np.intp).tolist()
    trials = [[_Span(one, one + 1, coordinates)] for one in some]
    if max(changed.sum() for changed in slopes.changed(trials)) > _MOST_TIES:
        return None
    return _reached(slopes, len(coordinates))


def tie_colours(model: Model, coordinates: Indices) -> Indices:
    """Colour blocks of (block, slot) coordinates, so that no two of one colour are tied."""
    blocks, used = np.nonzero(coordinates >= 0)[0], coordinates[coordinates >= 0]
    if (found := ties(model, used)) is None:
        return np.arange(len(coordinates))
    neighbours = [
        np.r_[block, *(blocks[found[one]] for one in own)]
        for block, own in enumerate(Sets.of_codes(blocks).split())
    ]
    return np.array(colours(neighbours, len(coordinates)))


class _Watched:
    """A function of the model's points, whose outputs are watched as some coordinates move."""

    def __init__(
        self,
        model: Model,
        coordinates: Indices,
        function: Callable[[Floats], Floats],
        length: float = 1.0,
    ) -> None:
        self.model, self.coordinates, self.function = model, coordinates, function
        shares = length * np.random.default_rng(0).uniform(0.3, 0.7, len(coordinates))
        self.steps = model.flat_points.std(axis=0)[coordinates] * shares

    def changed(self, calls: list[list[_Span]]) -> Iterator[Flags]:
        """For each call, move its spans, and yield which outputs change.

        Each is made from two draws, since a probability near 1 may not budge at one of them.
        """
        model, draws = self.model, self.model.flat_points[[0, -1]]
        height = max(_BATCH_VALUES // max(model.n_obs, model.n_params), 1)
        for first in range(0, len(calls), height):
            batch = calls[first : first + height]
            moves = np.zeros((len(batch) + 1, model.n_params))
            for move, spans in zip(moves, batch, strict=False):
                for start, stop, _ in spans:
                    move[self.coordinates[start:stop]] = self.steps[start:stop]
            outputs = self.function(np.concatenate(draws[:, None] + moves))
            outputs = np.reshape(outputs, (len(draws), len(moves), -1))
            # A vectorised program may round the same sum differently at different points.
            same = np.isclose(outputs[:, :-1], outputs[:, -1:], rtol=1e-13, atol=1e-13)
            yield from ~(same[0] & same[1])


def _reached(watched: _Watched, n_outputs: int) -> list[Indices]:
    """Return the outputs that each watched coordinate changes.

    Spans of coordinates are split until each is a single one. Spans that share no output are moved
    in the same call, so the calls grow only as the logarithm of the number of effects.
    """
    everything, n_moved = np.arange(n_outputs), len(watched.coordinates)
    reach, spans = [everything[:0]] * n_moved, [_Span(0, n_moved, everything)]
    while spans:
        calls: dict[tuple[int, int], list[_Span]] = {}
        for span, colour in zip(spans, colours([s.rows for s in spans], n_outputs), strict=True):
            for place, part in enumerate(span.parts()):
                calls.setdefault((colour, place), []).append(part)
        spans, together = [], list(calls.values())
        for parts, changed in zip(together, watched.changed(together), strict=True):
            for start, stop, rows in parts:
                rows = rows if changed.all() else rows[changed[rows]]
                if stop - start == 1:
                    reach[start] = rows
                elif len(rows):
                    spans.append(_Span(start, stop, rows))
    return reach
