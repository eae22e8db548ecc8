"""Plots of a search among terms."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from heldout.core.verdicts import REACH, SMALL_DIFFERENCE
from heldout.report.names import name_labels
from heldout.report.plot import canvas
from heldout.report.plot.canvas import (
    LITERAL,
    Size,
    axes_for,
    expect,
    legend_above,
    mark_if_unreliable,
)
from heldout.results.search import SearchPath
from heldout.support.progress import working

# So many terms, in labels of so many letters, can be read in one plot.
_MOST_TERMS = 25
_LABEL_WIDTH = 22
# Past this range of differences, those near 0 would be lost on a linear scale.
_LINEAR_RANGE, _LINEAR_PART = 60, 10


@working("Plotting")
def search(path: SearchPath, *, ax: Axes | None = None) -> Axes:
    """Draw each size's elpd less the reference's, with its 95% interval and the term that enters.

    Differences inside the shaded band are too small to matter.
    """
    path = expect(path, SearchPath, "heldout.search")
    ax, first = axes_for(ax, search_size(path)), path.steps[0].size
    sizes, gaps, errors = np.array([(s.size, s.elpd_diff, s.error_diff) for s in path.steps]).T
    band = f"within {SMALL_DIFFERENCE:g} of it"
    ax.axhline(0, color=canvas.GREY, linestyle="--", linewidth=1, label="reference")
    ax.axhspan(-SMALL_DIFFERENCE, SMALL_DIFFERENCE, color=canvas.PALE, linewidth=0, label=band)
    ax.errorbar(sizes, gaps, REACH * errors, color=canvas.BLUE, marker="o", ms=4, elinewidth=1)
    suggested = path.suggested_size, path[path.suggested_size].elpd_diff
    ax.plot(*suggested, "o", ms=12, mfc="none", mec=canvas.VERMILION, mew=1.6, label="suggested")

    names = ["(kept)" if first else "(none)", *name_labels(path.order[first:], _LABEL_WIDTH, 1)]
    labels = [f"{name}  {size:.0f}" for name, size in zip(names, sizes, strict=True)]
    every = 1 + len(sizes) // (2 * _MOST_TERMS)
    ax.set_xticks(sizes[::every], labels[::every], rotation=90, fontsize="small", **LITERAL)
    ax.set_xlabel("size, and the term that enters")
    title = "elpd less the reference's\nbars: 95% intervals"
    if np.ptp(gaps) > _LINEAR_RANGE:
        ax.set_yscale("symlog", linthresh=_LINEAR_PART, linscale=1)
        ax.yaxis.set_major_locator(ticker.SymmetricalLogLocator(ax.yaxis.get_transform(), [1, 3]))
        ax.yaxis.set_major_formatter("{x:,.0f}")
        title += f"\n(log scale beyond {_LINEAR_PART})"
    ax.set_ylabel(title)
    mark_if_unreliable(ax, path)
    legend_above(ax)
    return ax


@working("Plotting")
def stability(path: SearchPath, *, ax: Axes | None = None) -> Axes:
    """Shade the share of folds in which each term had entered, by size.

    The first 25 terms are shown, with any that a third of the folds chose by the suggested size.
    """
    path = expect(path, SearchPath, "heldout.search")
    ax, shares = axes_for(ax, search_size(path)), path.stability
    rivals = shares.columns[shares.loc[path.suggested_size] >= 1 / 3]
    kept, entering = path.order[: path.steps[0].size], path.order[path.steps[0].size :]
    terms = list(dict.fromkeys([*entering[:_MOST_TERMS], *rivals.drop(list(kept))]))
    shown = shares[terms].iloc[1:]
    cells = ax.pcolormesh(
        np.r_[shown.index, shown.index[-1] + 1] - 0.5,
        np.arange(len(terms) + 1) - 0.5,
        shown.T.to_numpy(),
        cmap="Blues",
        vmin=0,
        vmax=1,
    )
    ax.axvline(
        path.suggested_size + 0.5, color=canvas.VERMILION, label="suggested: left of the line"
    )
    ax.set_yticks(range(len(terms)), name_labels(terms, _LABEL_WIDTH, 1), size="small", **LITERAL)
    ax.set_ylim(len(terms) - 0.5, -0.5)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("size")
    ax.figure.colorbar(cells, ax=ax, format=ticker.PercentFormatter(1), label="share of folds")
    legend_above(ax)
    return ax


def search_size(path: SearchPath) -> Size:
    return 6.0, 4.2 + 0.04 * min(len(path.steps), _MOST_TERMS)
