"""The fitted curve of a regression, over its data."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from heldout.core.types import Array
from heldout.regression.fit import Fit
from heldout.regression.formula.factors import as_text
from heldout.regression.outputs.curves import (
    Curve,
    curve_categories,
    curve_columns,
    curve_quantity,
    curves,
    grid_of,
    interacting_columns,
    is_factor,
)
from heldout.report.names import name_labels, shortened, tick_labels
from heldout.report.plot import canvas
from heldout.report.plot.canvas import LITERAL, axes_for, expect
from heldout.report.plot.files import Panel
from heldout.report.plot.scatter import FEW_MARKERS
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.wording import listing

_COLOURS = (canvas.BLUE, canvas.VERMILION, canvas.GREEN, canvas.PURPLE, canvas.ORANGE)
_LINES, _MARKERS = ("-", "--", "-.", ":"), "osD^vP"
# A sample of the rows is drawn, since more points would hide the curves.
_MOST_POINTS = 3000
# Each fit has one of the four styles of line.
_MOST_PANELS, _MOST_FITS = 6, 4


@working("Plotting")
def effects(
    fits: Any,
    x: str | None = None,
    *,
    by: str | None = None,
    p: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean response along a column, with its central interval of level `p`, over the data.

    Other columns are held at their median or commonest value, and group effects at 0. Of more than
    3,000 observations, a sample is drawn. For a response such as log(y), the mean of log(y) is
    taken back to y, which in a Gaussian model gives the median of y. Of many unordered categories,
    the ten commonest are drawn.

    Args:
        fits: the result of `heldout.fit`, or a list or dict of several for the same response.
        x: a column that some fit uses. By default it is the first.
        by: another predictor of a single fit, with up to five values. Each gets its own curve, and
            the points of its rows get that curve's colour.
        p: the level of the band.
        ax: the axes to draw on.
    """
    named = _named(fits)
    known = list(dict.fromkeys(n for fit in named.values() for n in curve_columns(fit.regression)))
    x = known[0] if x is None and known else x
    if not isinstance(x, str) or x not in known:
        choices = f"Choose {listing(known, 'or')}." if known else "There is none."
        raise InputError(f"x must name a predictor of the fit, not {x!r}. {choices}")
    if not 0 < p < 1:
        raise InputError(f"p must be between 0 and 1, not {p!r}.")
    using_x = [fit for fit in named.values() if x in curve_columns(fit.regression)]
    first, factor = using_x[0], any(is_factor(fit.regression, x) for fit in using_x)
    grid = grid_of(first.regression.rows.column(x), factor=factor)

    lines: list[tuple[str, Curve]] = []
    colours = np.full(first.n_obs, canvas.GREY)
    if by is None:
        for name, fit in zip(name_labels(list(named), 40, 1), named.values(), strict=True):
            for curve in curves(fit.regression, fit.true_points(), x, grid, p):
                lines.append((_curve_label(name if len(named) > 1 else "", fit, curve), curve))
    else:
        levels, points = _levels_to_split(list(named.values()), x, by), first.true_points()
        for k, level in enumerate(as_text(levels).tolist()):
            for curve in curves(first.regression, points, x, grid, p, {by: levels.iloc[[k]]}):
                colours[as_text(first.regression.rows.column(by)) == level] = _COLOURS[len(lines)]
                lines.append((_curve_label(shortened(f"{by} = {level}", 40), first, curve), curve))
    ax = axes_for(ax)
    handles = _draw_curves(ax, grid, [curve for _, curve in lines], factor=factor)
    marks = _draw_data(ax, first, x, grid, colours, factor=factor)
    labels = [label for label, _ in lines] + [str(mark.get_label()) for mark in marks]
    legend = ax.legend(
        handles + marks,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if max(map(len, labels)) < 30 else 1,
        frameon=False,
        fontsize="small",
        title=f"estimates, with {100 * p:g}% intervals",
        title_fontsize="small",
        alignment="left",
    )
    for text in legend.get_texts():
        text.update(LITERAL)
    _label_axes(ax, first, x, grid if factor else None)
    return ax


def effect_panels(fits: Mapping[str, Fit]) -> list[Panel]:
    """Return a report's plots of the first few fits, along their first few predictors.

    Fits whose curves measure something else than the first one's are left out. Where the first
    fit has an interaction with a column of few values, it is drawn alone, with a curve for each.
    """
    quantities = {name: curve_quantity(fit.regression) for name, fit in fits.items()}
    alike = [name for name in fits if quantities[name] == next(iter(quantities.values()))]
    shown = {name: fits[name] for name in alike[:_MOST_FITS]}
    columns = dict.fromkeys(
        name
        for fit in shown.values()
        for name in curve_columns(fit.regression)
        if not is_factor(fit.regression, name) or fit.regression.rows.column(name).nunique() <= 20
    )
    caption = (
        "The mean response along {}, with its 95% interval. Any other predictors are at their "
        "median or commonest value, and any group effects at 0; the points are not adjusted for "
        "them."
    )
    if not all(fit.regression.response.linear for fit in shown.values()):
        caption += " A back-transformed mean is not the response's mean, and is often its median."
    (name, first), *_ = shown.items()
    if first.survey is not None:
        caption += " The curve follows the survey's weights, which the points do not show."
    panels = []
    for x in list(columns)[:_MOST_PANELS]:
        by = _splitting_column(first, x)
        drawn = shown if by is None else {name: first}
        whose = f"Model {name!r}. " if len(drawn) == 1 else ""
        along = x if by is None else f"{x} for each value of {by}"
        panels.append(Panel(partial(effects, drawn, x, by=by), whose + caption.format(along)))
    return panels


def _splitting_column(fit: Fit, x: str) -> str | None:
    """Return the first column that interacts with `x` and has few enough values for `by`."""
    regression = fit.regression
    others = interacting_columns(regression, x) * (regression.family.categories != "unordered")
    few = (name for name in others if regression.rows.column(name).nunique() <= len(_COLOURS))
    return next(few, None)


def _named(fits: Any) -> dict[str, Fit]:
    if isinstance(fits, Mapping):
        named = {str(name): expect(fit, Fit, "heldout.fit") for name, fit in fits.items()}
    else:
        given = fits if isinstance(fits, list | tuple) else [fits]
        names = [expect(fit, Fit, "heldout.fit").formula for fit in given]
        named = {
            name + f" [{place}, {fit.family}]" * (names.count(name) > 1): fit
            for place, (name, fit) in enumerate(zip(names, given, strict=True), start=1)
        }
    quantities = list(dict.fromkeys(curve_quantity(fit.regression) for fit in named.values()))
    if len(quantities) != 1:
        found = f" These show {listing(list(map(repr, quantities)))}." if quantities else ""
        raise InputError(f"Give one fit, or several of the same response on one scale.{found}")
    return named


def _levels_to_split(fits: list[Fit], x: str, by: str) -> pd.Series:
    """Return the values of `by`, if each can have a curve of its own colour."""
    regression = fits[0].regression
    if len(fits) > 1 or regression.family.categories == "unordered":
        raise InputError("Each fit or category already has its own curve. Leave out by=.")
    others = [name for name in curve_columns(regression) if name != x]
    few = [name for name in others if regression.rows.column(name).nunique() <= len(_COLOURS)]
    if by not in few:
        choices = f"Choose {listing(few, 'or')}." if few else "There is none."
        raise InputError(
            f"by must name another predictor with at most {len(_COLOURS)} values, not {by!r}. "
            f"{choices}"
        )
    return grid_of(regression.rows.column(by), factor=True)


def _curve_label(name: str, fit: Fit, curve: Curve) -> str:
    """`name` is empty where only one fit is drawn."""
    if curve.category is not None:
        what = shortened(curve.category, 30)
    elif fit.regression.response.linear:
        return name or "mean"
    else:
        what = "back-transformed mean"
    return f"{name}: {what}" if name else what


def _draw_curves(ax: Axes, grid: pd.Series, lines: list[Curve], *, factor: bool) -> list[Any]:
    handles = []
    shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * min(0.6 / len(lines), 0.15)
    styles = zip(cycle(_COLOURS), cycle(_LINES), cycle(_MARKERS))
    for curve, shift, (colour, line, marker) in zip(lines, shifts, styles, strict=False):
        if factor:
            at = np.arange(len(grid)) + shift
            ax.vlines(at, curve.low, curve.high, colour, linewidth=2, zorder=3)
            handles += ax.plot(at, curve.median, marker, color=colour, zorder=4)
        else:
            ax.fill_between(_places(grid), curve.low, curve.high, color=colour, alpha=0.2, lw=0)
            handles += ax.plot(_places(grid), curve.median, color=colour, linestyle=line, zorder=4)
    return handles


def _draw_data(
    ax: Axes, fit: Fit, x: str, grid: pd.Series, colours: Array, *, factor: bool
) -> list[Any]:
    """Draw each row in its colour, and return the marks that need a place in the legend."""
    regression, rng = fit.regression, np.random.default_rng(0)
    shown = np.sort(rng.permutation(fit.n_obs)[:_MOST_POINTS])
    shown = shown[regression.rows.column(x).notna().to_numpy()[shown]]
    column, given = regression.rows.column(x).iloc[shown], regression.data.given
    at = _places(column)
    if factor:
        at = pd.Index(as_text(grid)).get_indexer(pd.Index(as_text(column)))
        at = at + rng.uniform(-0.3, 0.3, len(at))
    y = regression.y[shown]
    style: dict[str, Any] = {
        "linestyle": "",
        "markersize": 3,
        "alpha": min(len(y) ** -0.5 * 8, 0.6),
        "rasterized": len(y) > FEW_MARKERS,
    }
    if regression.family.categories == "unordered":
        codes, drawn = regression.data.y[shown], curve_categories(regression)
        gap = min(0.04, 0.2 / len(drawn))
        for place, code in enumerate(drawn):
            own, colour = at[codes == code], _COLOURS[place % len(_COLOURS)]
            ax.plot(own, np.full(len(own), -gap * (1 + place)), "|", color=colour, markersize=5)
        return []
    if "trials" in given:
        y = y / np.where(given["trials"] > 0, given["trials"], np.nan)[shown]
    seen = given["event"][shown] == 1 if "event" in given else np.ones(len(y), dtype=bool)
    for colour in np.unique(colours).tolist():
        own = seen & (colours[shown] == colour)
        ax.plot(at[own], y[own], marker="o", mew=0, color=colour, **style)
    if seen.all():
        return []
    marker = "^" if np.isinf(given["upper"][given["event"] == 0]).all() else "D"
    return ax.plot(
        at[~seen], y[~seen], marker=marker, color=canvas.INK, mfc="none", label="censored", **style
    )


def _places(values: pd.Series) -> Array:
    """Matplotlib draws dates, but not durations, which a formula takes as days."""
    return (values / pd.Timedelta(days=1) if values.dtype.kind == "m" else values).to_numpy()


def _label_axes(ax: Axes, fit: Fit, x: str, levels: pd.Series | None) -> None:
    categories, family = fit.regression.response.levels, fit.regression.family
    quantity = curve_quantity(fit.regression)
    if family.categories == "two" and categories is not None:
        quantity = f"probability that {quantity} is {categories.labels[1]}"
    elif family.categories == "two" and fit.regression.response.failures is None:
        quantity = f"probability of {quantity}"
    elif family.categories == "ordered" and categories is not None and len(categories.labels) <= 12:
        ax.set_yticks(categories.values, tick_labels(categories.labels, 14), **LITERAL)
    ax.set_ylabel(shortened(quantity, 45), **LITERAL)
    ax.set_xlabel(shortened(x, 60), **LITERAL)
    if levels is not None:
        labels = tick_labels(as_text(levels).tolist(), 14)
        ax.set_xticks(range(len(labels)), labels, rotation=90 * (len(labels) > 6), **LITERAL)
