"""What all plots share: colours, axes, legends and users' text."""

from typing import Any, TypeVar

from matplotlib import ticker
from matplotlib.axes import Axes

from heldout.results.result import Result
from heldout.support.errors import InputError

T = TypeVar("T")

# The colours are from Okabe and Ito's palette for colour-blind readers.
BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
INK, GREY, PALE = "#1A1A1A", "#6B6B6B", "#E6E6E6"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Pass these with any text that holds a user's words, so that $ and \\ are just characters."""

Size = tuple[float, float]
PANEL: Size = (5.6, 3.7)


def axes_for(ax: Axes | None, size: Size = PANEL) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def expect(result: object, kind: type[T], maker: str) -> T:
    if not isinstance(result, kind):
        raise InputError(
            f"This plot takes the result of {maker}, not an object of type {type(result).__name__}."
        )
    return result


def mark_if_unreliable(ax: Axes, result: Result) -> None:
    """Write 'not reliable' on the plot of a doubtful result, so that a copy of it says so too."""
    if not result.reliable:
        ax.set_title("not reliable", loc="right", color=VERMILION, fontsize="small", pad=20)


def legend_above(ax: Axes, columns: int = 3) -> None:
    """Put the legend outside the axes, where it hides no data. Labels must be our own words."""
    # A multiplier such as 1e6 would stand in the legend's place.
    if isinstance(ax.yaxis.get_major_formatter(), ticker.ScalarFormatter):
        ax.ticklabel_format(axis="y", scilimits=(-5, 9), useOffset=False)
        ax.yaxis.get_offset_text().set_horizontalalignment("right")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize="small",
            borderaxespad=0.2,
            borderpad=0,
            columnspacing=1.2,
            handletextpad=0.4,
        )
