"""The predictions that a report shows beside a score, where they are to be had."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.models.model import model_of
from heldout.results.predictions import Predictions
from heldout.results.score import Score
from heldout.scoring.dependence.places import axes_of
from heldout.scoring.options import Options
from heldout.scoring.smoothing import Estimates
from heldout.sources.predictive import may_hold_predictive
from heldout.support.errors import HeldoutWarning, InputError
from heldout.support.progress import working

# Predictions of a multilevel model take milliseconds each, and a report should not take minutes.
_MOST_OBSERVATIONS = 20_000
_SHARED_OPTIONS = (
    "var",
    "by",
    "near",
    "radius",
    "drop_nan",
    "repair",
    "threads",
    "progress",
    "seed",
)
_OTHER_TASKS = ("counts", "log_p", "log_q", "subsample", "survey")
# A score with one of these has other weights than predictions would.
_OF_SCORE_ALONE = ("conditional", "correct", "drop_nan", "r_eff")
_OF_PREDICTIONS = ("censored", "conditional_terms", "miscalibrated", "no_mean", "no_spread")


def may_predict(source: Any, score: Score, options: Options) -> bool:
    """Tell whether a source can give predictions for the same task that it was scored on."""
    # An array of groups is in the first model's order, which may not be this one's.
    if isinstance(source, Score) or options.given(_OTHER_TASKS) or np.ndim(options.by):
        return False
    if score.criterion == "lfo":
        return False
    if score.separation is not None and not all(
        isinstance(one, str) for one in axes_of(options.near).values()
    ):
        return False
    sizes = score.pointwise.sizes
    if score.y is None or (score.n_obs if sizes is None else sizes.sum()) > _MOST_OBSERVATIONS:
        return False
    if (model := model_of(source)) is not None:
        return model.predictive is not None
    return not callable(source) and may_hold_predictive(source)


def reusable(estimates: Estimates | None) -> Estimates | None:
    """Return a score's LOO estimates if its model's predictions can start from them."""
    if estimates is None or (data := estimates.plain.summary.data).options.given(_OF_SCORE_ALONE):
        return None
    return None if data.model is None or data.model.predictive is None else estimates


@working("Predicting")
def quiet_predictions(
    source: Any, options: Options, known: Estimates | None = None
) -> Predictions | None:
    """Return the predictions with no warning, or None if they cannot be made.

    Advice that the score beside them also gives is left out of their findings.
    """
    from heldout.predicting.predictions import predict

    shared = {name: getattr(options, name) for name in options.given(_SHARED_OPTIONS)}
    try:
        with warnings.catch_warnings(action="ignore", category=HeldoutWarning):
            result = predict(source, shared, known=known)
    except InputError:
        return None
    kept = (one for one in result.findings if one.casts_doubt or one.code in _OF_PREDICTIONS)
    return replace(result, findings=tuple(kept))
