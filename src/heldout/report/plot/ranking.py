"""Plots with a place for each model."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from heldout.core.types import Floats
from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.report.kinds.criteria import doubted_values
from heldout.report.names import Aliases, name_labels, with_short_names, wrapped
from heldout.report.plot import canvas
from heldout.report.plot.canvas import LITERAL, Size, axes_for, expect, legend_above
from heldout.results.comparison import Comparison
from heldout.results.criteria import Criteria
from heldout.support.errors import InputError
from heldout.support.progress import working

# More labels would not fit a page.
MOST_MODELS = 50
# So many names, with so many letters in all, fit side by side under a panel.
_MOST_ACROSS, _LETTERS_ACROSS = 6, 56
_CLOSE = 10.0
"""Models within this gap on the deviance scale are shown again, magnified."""

# Marker, edge and face.
_VERDICTS = {
    "best": ("D", canvas.INK, canvas.INK),
    "better": ("D", canvas.INK, canvas.INK),
    "similar": ("o", canvas.BLUE, canvas.BLUE),
    "unclear": ("o", canvas.BLUE, "white"),
    "worse": ("s", canvas.GREY, canvas.GREY),
    "unreliable": ("X", canvas.VERMILION, canvas.VERMILION),
}
_CRITERIA: dict[str, dict[str, Any]] = {
    "deviance": {"label": "in-sample deviance", "marker": "x", "ls": "--", "color": canvas.GREY},
    "aic": {"label": "AIC", "marker": "^", "ls": ":", "color": canvas.ORANGE},
    "bic": {"label": "BIC", "marker": "v", "ls": "-.", "color": canvas.PURPLE},
    "dic": {"label": "DIC", "marker": "s", "ls": (0, (5, 1)), "color": canvas.GREEN},
    "waic": {"label": "WAIC", "marker": "D", "ls": (0, (2, 1)), "color": canvas.BLUE},
    "looic": {"label": "LOOIC", "marker": "o", "ls": "-", "color": canvas.INK},
}


@working("Plotting")
def compare(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each model's elpd less the best one's, with its 95% interval and the verdict.

    Differences inside the shaded band are too small to matter. The best 50 models are shown.
    """
    comparison, aliases = with_short_names(expect(comparison, Comparison, "heldout.compare"))
    ax, rows = axes_for(ax, compare_size(comparison)), comparison.models[:MOST_MODELS]
    ax.axvspan(-SMALL_DIFFERENCE, SMALL_DIFFERENCE, color=canvas.PALE, linewidth=0)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    for place, row in enumerate(rows):
        draw_difference(ax, place, row.elpd_diff, row.interval, row.verdict)
    _models_down(ax, [row.name for row in rows], len(comparison))
    key = "bars: 95% intervals" if any(row.error > 0 for row in rows) else "no SE is available"
    ax.set_xlabel(f"elpd difference from the best\n{key}; shaded: under {SMALL_DIFFERENCE:g}")
    explain(ax, aliases)
    return ax


def draw_difference(
    ax: Axes, place: int, difference: float, interval: tuple[float, float], verdict: str
) -> None:
    """Draw one row: a difference, its interval if it has one, and its verdict in the margin."""
    marker, edge, face = _VERDICTS[verdict]
    if interval[0] < interval[1]:
        ax.hlines(place, *interval, edge, lw=1.8)
    ax.plot(difference, place, marker=marker, ms=8, mec=edge, mfc=face, mew=1.3)
    ax.annotate(
        verdict,
        (1, place),
        (4, 0),
        xycoords=ax.get_yaxis_transform(),
        textcoords="offset points",
        va="center",
        fontsize="small",
        fontweight="bold" if verdict in ("best", "unreliable") else "normal",
    )


@working("Plotting")
def criteria(result: Criteria | Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each criterion across the models, on the deviance scale, with its lowest value ringed.

    The bars are one SE of each total. Models share most of that error, so judge differences by
    `compare`. The in-sample deviance and a criterion with a doubtful value get no ring.
    """
    table, aliases = with_short_names(_criteria_of(result))
    if not (series := criteria_series(table)):
        raise InputError("These scores have no criterion on the deviance scale. Use plot.compare.")
    ax = axes_for(ax, criteria_size(table))
    shown = np.sort(np.argsort([*series.values()][-1][0], kind="stable")[:MOST_MODELS])
    series = {name: both[:, shown] for name, both in series.items()}
    names = [table.models[place].name for place in shown]
    across = _labels_across(names)

    ringed = [name for name in series if table.lowest(name) is not None]
    _draw_criteria(ax, series, ringed, across=bool(across), bars=True)
    ax.plot([], [], "o", ms=9, mfc="none", mec=canvas.INK, label="lowest")
    title = "deviance scale, ± 1 SE (lower is better)"
    if not table.reliable:
        title += f"\nsome {doubted_values(table)} are in doubt"
    if across:
        ax.set_xticks(range(len(names)), across, fontsize="small", **LITERAL)
        ax.set_xlim(-0.5, len(names) - 0.5)
        ax.set_ylabel(title)
        _magnify(ax, series, ringed)
    else:
        _models_down(ax, names, len(table.models))
        ax.set_xlabel(title)
    legend_above(ax, 4 if across else 3)
    explain(ax, aliases)
    return ax


def criteria_series(table: Criteria) -> dict[str, Floats]:
    """Return the values and SEs of each criterion that any model has, as (2, model)."""
    return {
        name: np.array([(row.values[name], row.errors.get(name, np.nan)) for row in table.models]).T
        for name in _CRITERIA
        if any(np.isfinite(row.values[name]) for row in table.models)
    }


def compare_size(comparison: Comparison) -> Size:
    rows = comparison.models[:MOST_MODELS]
    pitch = 0.42 if max(len(row.name) for row in rows) > 26 else 0.28
    return canvas.PANEL[0], max(1.0 + pitch * len(rows), 2.4)


def criteria_size(table: Criteria) -> Size:
    names = [row.name for row in table.models[:MOST_MODELS]]
    return canvas.PANEL[0], 4.2 if _labels_across(names) else max(1.5 + 0.42 * len(names), 3.2)


def _labels_across(names: list[str]) -> list[str]:
    """Return the labels for models side by side, or none if their names have no room there."""
    width = _LETTERS_ACROSS // len(names)
    labels = [wrapped(name, width) for name in names]
    fit = all(len(line) <= width for label in labels for line in label.splitlines())
    return labels if fit and len(names) <= _MOST_ACROSS else []


def explain(ax: Axes, aliases: Aliases) -> None:
    """Write under the plot what 'base' or 'full' stands for in the models' short names."""
    if len(aliases.key) == 1:
        ((word, meaning),) = aliases.key.items()
        key = wrapped(f"{word}: {meaning}", _LETTERS_ACROSS - 12)
        ax.set_xlabel(f"{ax.get_xlabel()}\n{key}".lstrip(), **LITERAL)


def _criteria_of(result: object) -> Criteria:
    if isinstance(result, Comparison):
        if result.criteria is None:
            raise InputError("This comparison has one criterion only. Plot heldout.criteria's.")
        return result.criteria
    return expect(result, Criteria, "heldout.criteria or heldout.compare")


def names_down(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), name_labels(names, 26, 2), fontsize="small", **LITERAL)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color=canvas.PALE, linewidth=0.6)
    ax.set_axisbelow(True)


def _models_down(ax: Axes, names: list[str], n_models: int) -> None:
    names_down(ax, names)
    if len(names) < n_models:
        ax.set_ylabel(f"the best {len(names)} of {n_models:,} models")


def _draw_criteria(
    ax: Axes, series: dict[str, Floats], ringed: list[str], *, across: bool, bars: bool
) -> None:
    for order, (name, (values, errors)) in enumerate(series.items()):
        style = _CRITERIA[name]
        pitch = 0.07 if across else 0.12
        places = np.arange(len(values)) + (order - (len(series) - 1) / 2) * pitch
        x, y = (places, values) if across else (values, places)
        ax.plot(x, y, ms=4, lw=1.1 if across else 0.6, **style)
        if bars:
            draw = ax.vlines if across else ax.hlines
            draw(places, values - errors, values + errors, style["color"], lw=0.7, alpha=0.6)
        if name in ringed:
            best = values.argmin()
            ax.plot(x[best], y[best], "o", ms=10, mfc="none", mec=style["color"], gid="lowest")


def _magnify(ax: Axes, series: dict[str, Floats], ringed: list[str]) -> None:
    """Draw an inset that magnifies the best models, if the full scale hides their differences."""
    values, errors = np.array(list(series.values())).swapaxes(0, 1)
    close = np.flatnonzero(values[-1] <= np.nanmin(values[-1]) + _CLOSE)
    if not 1 < len(close) < values.shape[1] or np.ptp(close) >= len(close):
        return
    low, high = ax.get_ylim()
    if np.nanmax((values + np.nan_to_num(errors))[:, close]) > low + 0.46 * (high - low):
        return
    width = 1 / values.shape[1]
    inset = ax.inset_axes(((close[0] + 0.25) * width, 0.52, (len(close) - 0.25) * width, 0.42))
    nearby = {name: both[:, close] for name, both in series.items()}
    _draw_criteria(inset, nearby, ringed, across=True, bars=False)
    inset.set(xticks=[], xlim=(-0.3, len(close) - 0.5), ymargin=0.12)
    inset.tick_params(labelsize="x-small", length=2, pad=1)
    inset.set_title("magnified", fontsize="small", pad=3)
