"""Plots of each observation's Pareto k and score."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from heldout.core.extremes import largest
from heldout.report.kinds.score import is_subsampled, repaired, threshold_of
from heldout.report.names import aliases_of
from heldout.report.plot.canvas import (
    GREEN,
    GREY,
    LITERAL,
    VERMILION,
    axes_for,
    expect,
    legend_above,
)
from heldout.report.plot.scatter import (
    MOST_MARKERS,
    abscissa,
    label_points,
    local_means,
    mark,
    scatter_or_density,
)
from heldout.results.comparison import Comparison, Entry
from heldout.results.lineup import lined_up
from heldout.results.score import Score
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.wording import listing


@working("Plotting")
def pareto_k(
    result: Score | Comparison, model: str | None = None, *, x: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each observation's Pareto k, with lines at 0.5 and the threshold, and name the worst.

    Args:
        result: a LOO score, or a comparison.
        model: which of a comparison's models; by default the best.
        x: "index", "y" for the response, a dimension's name, or a number, date or group label
            per observation. A pandas or xarray object is matched by its labels.
        ax: where to draw; by default a new figure.
    """
    if isinstance(result, Comparison):
        result = _entry(result, result.best if model is None else model).score
    score = expect(result, Score, "heldout.loo or heldout.compare")
    points, threshold = score.pointwise, threshold_of(score)
    k, known = points.pareto_k, ~np.isnan(points.pareto_k)
    if not known.any():
        raise InputError(f"This {score.criterion} score has no Pareto k. Plot heldout.loo's.")
    across = abscissa(x, points.layout, score.y, score.unit)
    ax = axes_for(ax)

    # An infinite or enormous k is drawn at the top, so that the thresholds stay apart.
    top = min(k[np.isfinite(k)].max(initial=1.0), 5.0) * 1.08
    height, high, mended = np.minimum(k, top), k > threshold, repaired(score)
    ordinary = known & ~high & ~mended
    scatter_or_density(ax, across.at[ordinary], height[ordinary])
    classes: list[tuple[Any, str, dict[str, Any]]] = [
        (high & ~mended, "too high", {"marker": "^", "color": VERMILION}),
        (mended, "repaired", {"marker": "s", "facecolors": "none", "edgecolors": GREEN}),
        (known & ~high & ~points.reliable, "in doubt", {"marker": "x", "c": VERMILION}),
        (k > top, "off the scale", {"marker": "|", "color": "black"}),
    ]
    for which, label, style in classes:
        mark(ax, across.at, height, which, k, label, **style)
    ax.axhline(0.5, color=GREY, linestyle=":", linewidth=1, label="0.5")
    ax.axhline(threshold, color=VERMILION, ls="--", lw=1, label=f"threshold {threshold:.2f}")
    ax.set_ylabel("Pareto k")
    across.draw(ax)
    worst = largest(np.where(known, k, -np.inf), 5 if high.any() else 3)
    label_points(ax, across.at, height, worst[known[worst]], points.layout)
    legend_above(ax, 2 if high.any() and score.n_obs > MOST_MARKERS else 3)
    return ax


@working("Plotting")
def pointwise(
    result: Score | Comparison,
    model: Score | str | None = None,
    against: str | None = None,
    *,
    x: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Show what one model predicts badly, or where two models differ.

        pointwise(score)                  each observation's elpd
        pointwise(score_a, score_b)       a minus b
        pointwise(comparison)             the best model minus the runner-up
        pointwise(comparison, "a")        the elpd of a
        pointwise(comparison, "a", "b")   a minus b

    `x` and `ax` are as for `pareto_k`. For a comparison, `x` follows the observations of the
    first model that was passed to `compare`.
    """
    entries = _chosen(result, model, against)
    if not all(entry.score.pointwise.has_terms for entry in entries):
        raise InputError("This criterion has no pointwise values to plot. Use loo or waic.")
    every = result.models if isinstance(result, Comparison) else entries
    reference = next(entry.score for entry in every if entry.order is None)
    layout = reference.pointwise.layout
    known_y = (e.aligned(e.score.y) for e in every if e.score.y is not None)
    across = abscissa(x, layout, next(known_y, None), reference.unit)
    ax = axes_for(ax)

    values = entries[0].aligned(entries[0].score.pointwise.elpd)
    if len(entries) == 1:
        severity = -values
        ax.set_ylabel("elpd (lower is predicted worse)")
    else:
        values = values - entries[1].aligned(entries[1].score.pointwise.elpd)
        severity = np.abs(values)
        ax.axhline(0, color=GREY, linewidth=0.8)
        short = aliases_of([entry.name for entry in every]).short
        ours, theirs = (short[entry.name] for entry in entries)
        title = f"elpd difference\nabove 0: {ours}\nbelow 0: {theirs}"
        ax.set_ylabel(title, fontsize="small", **LITERAL)

    finite = np.isfinite(values)
    sound = np.all([entry.aligned(entry.score.pointwise.reliable) for entry in entries], axis=0)
    height = np.clip(values, values[finite].min(initial=0), values[finite].max(initial=0))
    ordinary = finite & (sound | ((~sound).sum() > 300))
    scatter_or_density(ax, across.at[ordinary], height[ordinary])
    if any(is_subsampled(entry.score) for entry in entries):
        ax.set_title("approximate outside the subsample", loc="right", fontsize="small", pad=20)
    mark(ax, across.at, height, finite & ~sound, severity, "unreliable", marker="^", c=VERMILION)
    mark(ax, across.at, height, ~finite, severity, "infinite", marker="v", c="black")
    if finite.all() and x is not None:
        local_means(ax, across, values, reference.pointwise.multipliers)
    across.draw(ax)
    label_points(ax, across.at, height, largest(severity, 5), layout)
    legend_above(ax, 2)
    return ax


def _chosen(result: object, model: Score | str | None, against: str | None) -> list[Entry]:
    if isinstance(result, Comparison):
        names = [name for name in (model, against) if name is not None]
        return [_entry(result, name) for name in names] or list(result.models[:2])
    score = expect(result, Score, "heldout.loo or heldout.compare")
    if isinstance(model, str) or against is not None:
        raise InputError("Names choose among a comparison's models. With a score, pass another.")
    if model is None:
        return [Entry("", score)]
    return lined_up({"the first": score, "the second": expect(model, Score, "heldout.loo")})[0]


def _entry(comparison: Comparison, name: object) -> Entry:
    if not isinstance(name, str) or name not in list(comparison):
        known = listing([repr(one) for one in comparison], "or")
        raise InputError(f"Choose a model by its name: {known}.")
    return comparison[name]
