"""Plots as the bytes of a file, drawn with no window and none of pyplot's state."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from heldout.report.kinds.criteria import set_beside
from heldout.report.plot import (
    calibration,
    contrasts,
    observations,
    priors,
    ranking,
    selection,
    terms,
    widths,
)
from heldout.report.plot.canvas import PANEL, Size
from heldout.report.plot.radius import radius, radius_paths
from heldout.report.plot.reliability import reliability
from heldout.results.comparison import Comparison
from heldout.results.contrast import Contrast
from heldout.results.criteria import Criteria
from heldout.results.drop1 import Drop1
from heldout.results.evidence import BayesFactors, Evidence
from heldout.results.predictions import Predictions
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.results.search import SearchPath
from heldout.results.sensitivity import Sensitivity

# SVG keeps its text as text, for the reader's own fonts. The salt makes files repeatable.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "heldout", "pdf.fonttype": 42}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Panel(NamedTuple):
    draw: Callable[..., Any]
    """It takes `ax=`."""
    caption: str
    size: Size = PANEL


def main_panels(result: Result) -> list[Panel]:
    """Return the one or two plots that say most about a result. A bare total has none."""
    if isinstance(result, Comparison):
        caption = (
            "Each model's elpd less the best model's, with its 95% interval. A "
            "difference inside the shaded band is too small to matter."
        )
        own = Panel(partial(ranking.compare, result), caption, ranking.compare_size(result))
        if result.criteria is None or radius_paths(result):
            return [*radius_panels(result), own]
        return [*main_panels(set_beside(result.criteria, result)), own]
    if isinstance(result, BayesFactors):
        caption = (
            "Each model's log Bayes factor against the best, as the priors on what differs between "
            "them are stretched. A model is worse only if its whole curve is below the shaded band."
        )
        return [Panel(partial(widths.bayes_factors, result), caption, (6.6, PANEL[1]))]
    if isinstance(result, Evidence):
        return []
    if isinstance(result, Contrast):
        caption = "Each estimate, with its 95% interval. The dashed line marks no effect."
        size = contrasts.contrast_size(result)
        return [Panel(partial(contrasts.contrast, result), caption, size)]
    if isinstance(result, Criteria):
        if not ranking.criteria_series(result):
            return []
        caption = (
            "Each criterion across the models, with its lowest value ringed. The bars are the "
            "standard errors of the totals, which the models largely share."
        )
        return [Panel(partial(ranking.criteria, result), caption, ranking.criteria_size(result))]
    if isinstance(result, Drop1):
        caption = (
            "The elpd without each term, less the full model's, with its 95% interval. A term "
            "helps if its bar is to the left. The shaded band is too small to matter."
        )
        return [Panel(partial(terms.drop1, result), caption, terms.drop1_size(result))]
    if isinstance(result, Predictions):
        return _prediction_panels(result)
    if isinstance(result, SearchPath):
        captions = {
            selection.search: "The cross-validated elpd of each size, less the reference's. A "
            "difference inside the shaded band is too small to matter.",
            selection.stability: "How often each term had entered, over the folds. A sharp "
            "staircase means that the folds agree on the order.",
        }
        size = selection.search_size(result)
        return [Panel(partial(draw, result), text, size) for draw, text in captions.items()]
    if isinstance(result, Sensitivity):
        caption = (
            "Each difference from the best model, under priors of half and twice the power."
            if result.compares
            else "A parameter leans on the prior if its filled mark is past the line. If its open "
            "mark is too, the prior and the data may conflict."
        )
        return [
            Panel(partial(priors.sensitivity, result), caption, priors.sensitivity_size(result))
        ]
    assert isinstance(result, Score)
    panels = radius_panels(result) or pareto_panels(result, "")
    if result.pointwise.has_terms:
        caption = f"The score of each {result.unit}, with the worst predicted named."
        panels.append(Panel(partial(observations.pointwise, result), caption))
    return panels


def radius_panels(result: Score | Comparison) -> list[Panel]:
    caption = (
        "The elpd as more neighbours are left out with each observation. A steep fall shows that a "
        "model leans on its neighbours."
    )
    return [Panel(partial(radius, result), caption)] if radius_paths(result) else []


def _prediction_panels(result: Predictions) -> list[Panel]:
    of_probabilities = Panel(
        partial(reliability, result),
        "How often the outcome happened, against its predicted probability. A calibrated model "
        "follows the diagonal. The p-value also weighs the trends along any predictors.",
    )
    if result.binary and np.isfinite(result.mean).all():
        return [of_probabilities]
    of_shape = Panel(
        partial(calibration.pit, result),
        "A calibrated model stays near 0. High on the left and low on the right means that the "
        "predictions are too narrow, and the reverse that they are too wide. The band is for each "
        "point alone; the p-value weighs the whole curve and the far tails.",
    )
    if result.horizon is not None:
        caption = (
            f"The Kaplan-Meier risk of an event by time {result.horizon:g}, in ranges of the "
            "predicted risk. A calibrated model follows the diagonal. The p-value is for all times."
        )
        return [Panel(partial(reliability, result), caption), of_shape]
    # An interval says little where the outcome takes one of a few values.
    if (
        result.probabilities is not None
        and np.isin(result.y, result.probabilities.values).mean() > 0.8
    ):
        return [of_shape, of_probabilities]
    caption = "Each observation beside the prediction that was made without it."
    return [of_shape, Panel(partial(calibration.intervals, result), caption)]


def pareto_panels(score: Score, whose: str) -> list[Panel]:
    if np.isnan(score.pointwise.pareto_k).all():
        return []
    caption = (
        f"Pareto k{whose}. Above the dashed line, importance sampling cannot be trusted unless "
        "the value was repaired. Values below it are repaired too where they add most to the error."
    )
    return [Panel(partial(observations.pareto_k, score), caption)]


def picture(panels: Sequence[Panel], file_format: str) -> bytes:
    """Draw the panels side by side."""
    widths, heights = zip(*(panel.size for panel in panels), strict=True)
    buffer = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        if file_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        layout = ConstrainedLayoutEngine()
        figure = Figure((sum(widths), max(heights)), dpi=160, layout=layout)
        axes = figure.subplots(1, len(panels), squeeze=False)[0]
        for panel, ax in zip(panels, axes, strict=True):
            panel.draw(ax=ax)
        # Left to lay the figure out itself, savefig would draw everything twice.
        layout.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(buffer, format=file_format, metadata=_UNDATED.get(file_format))
    return buffer.getvalue()
