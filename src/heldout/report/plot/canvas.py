"""What all plots share: colours, axes, legends and users' text."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeVar

from matplotlib.axes import Axes

from heldout.support.errors import InputError
from heldout.support.wording import plain

T = TypeVar("T")

# The colours are from Okabe and Ito's palette for colour-blind readers.
BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
INK, GREY, PALE = "#1A1A1A", "#6B6B6B", "#E6E6E6"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's words, in which $ and \\ are just characters."""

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


def legend_above(ax: Axes, columns: int = 3) -> None:
    """Outside the axes, where it hides no data. Labels must be our own words."""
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


def shortened(text: object, most: int) -> str:
    """Formulas tend to differ at their ends, so the middle goes."""
    whole = plain(text)
    head = most // 3
    return whole if len(whole) <= most else f"{whole[:head]}…{whole[head + 1 - most :]}"


def name_labels(names: Sequence[object], width: int, lines: int) -> list[str]:
    """Wrapped and shortened, and numbered if that would make two alike."""
    labels = [_fitted(name, width, lines) for name in names]
    if len(set(labels)) == len(labels):
        return labels
    return [_fitted(f"{number}. {name}", width, lines) for number, name in enumerate(names, 1)]


def _fitted(name: object, width: int, lines: int) -> str:
    room = width * lines
    while len(wrapped := textwrap.wrap(shortened(name, room), width)) > lines:
        room -= 1
    return "\n".join(wrapped)
