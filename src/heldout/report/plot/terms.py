"""The plot of what each term adds."""

from matplotlib.axes import Axes

from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.report.plot import canvas
from heldout.report.plot.canvas import Size, axes_for, expect
from heldout.report.plot.ranking import MOST_MODELS, draw_difference, names_down
from heldout.results.drop1 import Drop1
from heldout.support.progress import working


@working("Plotting")
def drop1(result: Drop1, *, ax: Axes | None = None) -> Axes:
    """Draw the change in elpd from dropping each term, with its 95% interval and the verdict.

    The terms that help most come first, and at most 50 are shown.
    """
    terms = expect(result, Drop1, "heldout.drop1").terms
    rows = sorted(terms, key=lambda row: row.elpd_diff)[:MOST_MODELS]
    ax = axes_for(ax, drop1_size(result))
    ax.axvspan(-SMALL_DIFFERENCE, SMALL_DIFFERENCE, color=canvas.PALE, linewidth=0)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    for place, row in enumerate(rows):
        draw_difference(ax, place, row.elpd_diff, row.interval, row.verdict)
    names_down(ax, [row.term for row in rows])
    if len(rows) < len(terms):
        ax.set_ylabel(f"the {len(rows)} of {len(terms):,} terms that help most")
    ax.set_xlabel(
        f"change in elpd without the term\nbars: 95% intervals; shaded: under {SMALL_DIFFERENCE:g}"
    )
    return ax


def drop1_size(result: Drop1) -> Size:
    return canvas.PANEL[0], max(1.0 + 0.32 * min(len(result.terms), MOST_MODELS), 2.4)
