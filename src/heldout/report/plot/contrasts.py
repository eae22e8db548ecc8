"""A contrast's estimates and intervals."""

import textwrap

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from heldout.report.kinds.contrast import measure
from heldout.report.names import shortened
from heldout.report.plot import canvas
from heldout.report.plot.canvas import LITERAL, Size, axes_for, expect, mark_if_unreliable
from heldout.results.contrast import Contrast
from heldout.support.progress import working


@working("Plotting")
def contrast(result: Contrast, *, ax: Axes | None = None) -> Axes:
    """Draw each difference or ratio of `heldout.contrast`, with its 95% interval.

    For the fitted curve over the data, see `effects`.
    """
    result = expect(result, Contrast, "heldout.contrast")
    ax = axes_for(ax, contrast_size(result))
    estimate, low, high, _ = result.to_pandas().to_numpy().T
    places = np.arange(len(estimate))
    ax.axvline(int(result.ratio), color=canvas.GREY, linestyle="--", linewidth=1)
    ax.hlines(places, low, high, canvas.BLUE, linewidth=2)
    ax.plot(estimate, places, "o", color=canvas.BLUE)
    labels = [", ".join(shortened(part, 24) for part in parts) for parts in result.labels()[1]]
    ax.set_yticks(places, labels, **LITERAL)
    ax.set_ylim(len(places) - 0.5, -0.5)
    ax.set_ylabel(shortened(result.x, 20), **LITERAL)
    ax.set_xlabel(textwrap.fill(shortened(measure(result), 70), 36), **LITERAL)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    # Over less than a factor of 10 a logarithmic axis looks much the same, and has too few ticks.
    if result.ratio and np.nanmax([*high, 1]) > 10 * np.nanmin([*low, 1]):
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    mark_if_unreliable(ax, result)
    return ax


def contrast_size(result: Contrast) -> Size:
    return canvas.PANEL[0], 1.4 + 0.3 * len(result.effects)
