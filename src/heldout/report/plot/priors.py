"""The plot of a check of the priors."""

import numpy as np
from matplotlib.axes import Axes

from heldout.core.power_scaling import THRESHOLD
from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.report.names import with_short_names, wrapped
from heldout.report.plot import canvas
from heldout.report.plot.canvas import Size, axes_for, expect, legend_above, mark_if_unreliable
from heldout.report.plot.ranking import explain, names_down
from heldout.results.sensitivity import ModelSensitivity, Sensitivity
from heldout.support.errors import check_choice
from heldout.support.progress import working

# More labels would not fit a page.
_MOST_ROWS = 20
_STYLES = (
    ("half the power", "v", canvas.BLUE),
    ("as given", "o", canvas.INK),
    ("twice the power", "^", canvas.VERMILION),
)


@working("Plotting")
def sensitivity(result: Sensitivity, model: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the most sensitive parameters, or for several models each difference at each power.

    `model` names one of several whose parameters are to be drawn instead.
    """
    result = expect(result, Sensitivity, "heldout.sensitivity")
    by_name = {one.name: one for one in result.models}
    if model is not None:
        check_choice("model", model, tuple(by_name))
    if model is None and result.compares:
        ax = axes_for(ax, sensitivity_size(result))
        _differences(ax, result)
    else:
        chosen = result.models[0] if model is None else by_name[model]
        ax = axes_for(ax, _size(len(chosen.parameters), 0.28))
        _parameters(ax, chosen)
        mark_if_unreliable(ax, result)
    legend_above(ax, 2 if result.compares else 3)
    return ax


def sensitivity_size(result: Sensitivity) -> Size:
    if result.compares:
        return _size(len(result.models) - 1, 0.6)
    return _size(len(result.models[0].parameters), 0.28)


def _size(n_rows: int, pitch: float) -> Size:
    return canvas.PANEL[0], max(1.2 + pitch * min(n_rows, _MOST_ROWS), 2.4)


def _parameters(ax: Axes, model: ModelSensitivity) -> None:
    shown = np.argsort(-model.prior, kind="stable")[:_MOST_ROWS]
    places = np.arange(len(shown))
    ax.plot(model.prior[shown], places, "o", color=canvas.VERMILION, label="prior")
    ax.plot(model.likelihood[shown], places, "s", mfc="none", mec=canvas.BLUE, label="likelihood")
    ax.axvline(THRESHOLD, color=canvas.GREY, linestyle="--", lw=1, label=f"threshold {THRESHOLD}")
    names_down(ax, [model.parameters[j] for j in shown])
    ax.set_xlim(left=-0.02 * ax.get_xlim()[1])
    ax.set_xlabel("sensitivity to power-scaling")


def _differences(ax: Axes, result: Sensitivity) -> None:
    result, aliases = with_short_names(result)
    rows = result.models[1 : _MOST_ROWS + 1]
    ax.axvspan(-SMALL_DIFFERENCE, SMALL_DIFFERENCE, color=canvas.PALE, linewidth=0)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    for place, (label, marker, colour) in enumerate(_STYLES):
        scores, at = [row.scores[place] for row in rows], np.arange(len(rows)) + (place - 1) / 5
        differences = np.array([one.difference for one in scores])
        low, high = np.transpose([one.interval for one in scores])
        ax.hlines(at, low, high, colour, lw=1.3)
        ax.plot(differences, at, marker, color=colour, label=label)
        if (failed := np.array([one.standing == "unreliable" for one in scores])).any():
            label = "_" if "unreliable" in ax.get_legend_handles_labels()[1] else "unreliable"
            ax.plot(differences[failed], at[failed], "x", ms=11, color=canvas.INK, label=label)
    names_down(ax, [row.name for row in rows])
    best = wrapped(f"elpd difference from {result.models[0].name}", 44)
    ax.set_xlabel(f"{best}\nbars: 95% intervals", **canvas.LITERAL)
    explain(ax, aliases)
