"""A value per observation against an index, a covariate or a group, for any number of them."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colors, dates, ticker
from matplotlib.axes import Axes

from heldout.core.extremes import largest
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.labels.groups import Groups
from heldout.labels.layout import Layout
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.report.names import shortened, tick_labels
from heldout.report.plot.canvas import BLUE, INK, LITERAL
from heldout.support.errors import InputError

MOST_MARKERS = 4000
"""Beyond this many, markers hide each other, and a density is drawn."""
FEW_MARKERS = 400
"""More than this are saved as one image, which is smaller and quicker than a shape for each."""
# More special markers, labels or ticks would cover each other.
_MOST_MARKED, _MOST_LABELS, _MOST_TICKS = 300, 5, 30
# A density has this many cells across and up, which are about square in a panel.
_CELLS = (150, 90)
_NO_TABLE = "A result does not keep the data table; a fit's columns are fit.column(name)."
# The lightest shade stands for one observation, so it must still be plain to see.
_SHADES = colors.LinearSegmentedColormap.from_list("heldout", ["#8DB9D8", BLUE, "#03263B"])


class Abscissa(NamedTuple):
    at: Floats
    title: str
    groups: Array | None = None
    """Where x is not a number, the labels of the positions 0, 1, 2 and so on."""
    dated: bool = False

    def draw(self, ax: Axes) -> None:
        ax.set_xlabel(shortened(self.title, 60), **LITERAL)
        if self.dated:
            locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        elif self.groups is not None:
            shown = np.arange(0, len(self.groups), -(-len(self.groups) // _MOST_TICKS))
            names = tick_labels(self.groups[shown].tolist(), 16)
            turn = 90 if len(names) * max(map(len, names)) > 50 else 0
            ax.set_xticks(shown, names, rotation=turn, fontsize="small", **LITERAL)
        else:
            whole = bool((self.at == np.round(self.at)).all())
            ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
            if whole and 1e4 < np.abs(self.at).max() < 1e8:
                ax.xaxis.set_major_formatter("{x:,.0f}")


def abscissa(x: Any, layout: Layout, y: Array | None, unit: str) -> Abscissa:
    """Place the observations by `x`: None, "index", "y", a dimension's name, or their values."""
    n_obs = layout.n_obs
    if x is None or (isinstance(x, str) and x == "index"):
        labels = layout.labels if len(layout.variables[0].axes) == 1 else np.empty(0, object)
        if labels.dtype.kind in "iu":
            return Abscissa(labels.astype(float), unit)
        return Abscissa(np.arange(n_obs, dtype=float) + layout.first_index, f"{unit} (position)")
    title = x if isinstance(x, str) else str(getattr(x, "name", None) or "x")
    try:
        values = np.asarray(per_observation(x, Observations(layout), "x"))
    except InputError as error:
        if y is None or not isinstance(x, str) or x not in ("y", "response"):
            raise InputError(f"{error} {_NO_TABLE}") from None
        title, values = "response", y.reshape(n_obs, -1)[:, 0]
    if values.dtype.kind not in "iufM":
        grouped = Groups.of_labels(values)
        groups, codes = grouped.labels, grouped.codes
        # The golden ratio spreads a group's points evenly, with no random numbers.
        spread = 0.5 * ((np.arange(n_obs) * 0.6180339887) % 1 - 0.5) * (len(groups) < n_obs)
        return Abscissa(codes + spread, title, groups)
    dated = values.dtype.kind == "M"
    at = dates.date2num(values) if dated else values.astype(float)  # type: ignore[no-untyped-call]
    if len(missing := np.flatnonzero(~np.isfinite(at))):
        raise InputError(
            f"x is missing or infinite at {unit} {layout.listing(missing)}, which the plot would "
            "hide. Fill those in."
        )
    return Abscissa(at, title, dated=dated)


def scatter_or_density(ax: Axes, x: Floats, y: Floats, label: str | None = None) -> None:
    """Draw markers, or the count in each cell of a grid where there are too many."""
    if len(x) <= MOST_MARKERS:
        few = len(x) <= FEW_MARKERS
        size, alpha = (14, 0.8) if few else (5, 0.5)
        ax.scatter(x, y, size, BLUE, alpha=alpha, linewidths=0, label=label, rasterized=not few)
        return
    counts, across, up = np.histogram2d(x, y, _CELLS)
    shading = colors.LogNorm(1, max(counts.max(), 2))
    cells = np.ma.masked_equal(counts.T, 0)
    ax.pcolormesh(across, up, cells, cmap=_SHADES, norm=shading, rasterized=True)
    ax.use_sticky_edges = False
    ax.scatter([], [], 25, BLUE, marker="s", label=f"{len(x):,} points; darker is denser")


def mark(
    ax: Axes, x: Floats, y: Floats, which: Flags, severity: Floats, label: str, **style: Any
) -> None:
    """Mark a class of points, or the most severe of them where they are many."""
    chosen = np.flatnonzero(which)
    if len(chosen) == 0:
        return
    shown = chosen[largest(severity[chosen], _MOST_MARKED)]
    count = f"{len(chosen):,}" + f", worst {len(shown)} marked" * (len(shown) < len(chosen))
    ax.scatter(x[shown], y[shown], 26, label=f"{label} ({count})", zorder=3, **style)


def label_points(ax: Axes, x: Floats, y: Floats, chosen: Indices, layout: Layout) -> None:
    """Name the first few of these points, passing over any whose label would cover another."""
    ax.autoscale_view()
    to_fractions = ax.transScale + ax.transLimits
    taken: list[tuple[float, float, float]] = []
    for point, name in zip(chosen[:_MOST_LABELS], layout.describe(chosen), strict=False):
        text = shortened(name, 18)
        across, up = to_fractions.transform((x[point], y[point]))
        width = 0.016 * len(text) + 0.02
        for side in (1, -1):
            start, end = sorted((across, across + side * width))
            if start < 0 or end > 1:
                continue
            if not any(start < b and a < end and abs(up - level) < 0.05 for a, b, level in taken):
                taken.append((start, end, up))
                if len(x) > MOST_MARKERS:
                    ax.scatter(x[point], y[point], 10, INK, linewidths=0)
                ax.annotate(
                    text,
                    (x[point], y[point]),
                    (5 * side, 0),
                    textcoords="offset points",
                    ha="left" if side > 0 else "right",
                    va="center",
                    fontsize="small",
                    color=INK,
                    bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
                    **LITERAL,
                )
                break


def local_means(ax: Axes, x: Abscissa, y: Floats, counts: Floats | None) -> None:
    """Draw the mean in each group, or in ranges of x that hold equally many observations."""
    if x.groups is not None:
        bins = np.round(x.at).astype(np.intp)
    else:
        edges = np.quantile(x.at, np.linspace(0, 1, min(len(y) // 10, 20) + 1)[1:-1])
        bins = np.searchsorted(edges, x.at)
    weights = np.ones(len(y)) if counts is None else counts
    sizes = np.bincount(bins, weights)
    filled = np.flatnonzero(sizes)
    if not 2 <= len(filled) <= min(len(y) / 2, 200):
        return
    at, means = (np.bincount(bins, weights * part)[filled] / sizes[filled] for part in (x.at, y))
    if x.groups is None:
        ax.plot(at, means, color=INK, linewidth=1.3, label="local mean")
    else:
        ax.hlines(means, filled - 0.35, filled + 0.35, INK, linewidth=1.8, label="group mean")
