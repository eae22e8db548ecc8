"""Scoring several models under one set of options."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.comparison.alignment import pair
from heldout.comparison.entries import ready_score
from heldout.models.model import Model
from heldout.results.layout import Layout
from heldout.results.score import Score
from heldout.scoring.groups import per_observation
from heldout.scoring.labelled_options import in_order_of
from heldout.scoring.request import Request
from heldout.sources.read import read
from heldout.support.errors import InputError, concerning
from heldout.support.wording import listing

Scores = dict[str, Score]
"""One model's scores by criterion; the first is the one that was asked for."""

_PER_OBSERVATION = ("by", "counts", "log_jacobian", "r_eff")
_PER_DRAW = ("log_p", "log_q")


def score_all(
    sources: dict[str, Any], request: Request, scorer: Callable[[Any, Request], Scores]
) -> dict[str, Scores]:
    """An option with a value per observation is in the order of the first model that has draws."""
    given = {o: value for o in _PER_OBSERVATION if (value := getattr(request, o)) is not None}
    arrays = {option: value for option, value in given.items() if np.ndim(value) > 0}
    if request.by is not None:
        arrays.pop("r_eff", None)  # It is then per group.

    scores: dict[str, Scores] = {}
    first: Layout | None = None
    n_finished = 0
    for name, source in sources.items():
        with concerning(f"Model {name!r}"):
            if ready := ready_score(source, request.var):
                scores[name] = {ready.criterion: ready}
                n_finished += 1
                continue
            if len(scores) > n_finished and not (request.log_p is None and request.log_q is None):
                raise InputError(
                    "log_p and log_q belong to one model's draws. Score each model with its own, "
                    "and compare the scores."
                )
            own = request
            if arrays:
                source = source if isinstance(source, Model) else read(source, var=request.var)
                first = first or source.layout
                own = replace(request, **_carried(arrays, first, source.layout))
            scores[name] = scorer(source, own)
    ignored = [*given, *(o for o in _PER_DRAW if getattr(request, o) is not None)]
    if ignored and n_finished == len(sources):
        raise InputError(
            f"These are finished scores, so {listing(ignored)} cannot be applied to them. "
            "Pass the draws, or give that option when scoring each model."
        )
    return scores


def main_score(scores: Scores) -> Score:
    return next(iter(scores.values()))


def _carried(arrays: dict[str, Any], first: Layout, layout: Layout) -> dict[str, Any]:
    """The options in another model's order."""
    if layout is first or layout.n_obs != first.n_obs:
        return {}
    places = np.argsort(pair(first, layout).order)
    return {
        option: per_observation(_as_array(in_order_of(first, values)), first, option)[places]
        for option, values in arrays.items()
    }


def _as_array(values: Any) -> Any:
    array = np.asanyarray(values)
    # Beside text, NumPy would turn a missing label into the word 'nan'.
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
