"""The plot of Bayes factors against the width of the priors."""

import math
from itertools import cycle

from matplotlib.axes import Axes

from heldout.report.names import name_labels, with_short_names, wrapped
from heldout.report.plot import canvas
from heldout.report.plot.canvas import axes_for, expect, mark_if_unreliable
from heldout.report.plot.ranking import explain
from heldout.results.evidence import STRONG, BayesFactors
from heldout.support.progress import working

# Each rival has a colour and a marker of its own.
_COLOURS = canvas.BLUE, canvas.VERMILION, canvas.GREEN, canvas.ORANGE, canvas.PURPLE, canvas.INK
_MARKERS = "osD^vP"


@working("Plotting")
def bayes_factors(result: BayesFactors, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor against the best, as the priors' width changes.

    A model is worse only if its whole curve lies below the shaded band. The six closest are shown.
    """
    result, aliases = with_short_names(expect(result, BayesFactors, "heldout.bayes_factors"))
    ax, rivals = axes_for(ax), result.models[1 : len(_COLOURS) + 1]
    ax.axhspan(-math.log(STRONG), math.log(STRONG), color=canvas.PALE, linewidth=0)
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    ax.axvline(1, color=canvas.GREY, linewidth=0.8, linestyle="--")
    curves = [
        ax.plot(result.widths, row.log_bf_by_width, color=colour, marker=marker, markersize=4)[0]
        for row, colour, marker in zip(rivals, _COLOURS, cycle(_MARKERS))
    ]
    ax.set_xscale("log", base=2)
    ax.set_xticks([0.25, 0.5, 1, 2, 4], ["1/4", "1/2", "as given", "2", "4"])
    ax.set_xlabel(f"width of the priors on what differs\nshaded: a factor under {STRONG}")
    ax.set_ylabel(f"log Bayes factor against\n{wrapped(result.best, 34)}", **canvas.LITERAL)
    labels = name_labels([row.name for row in rivals], 24, 2)
    legend = ax.legend(
        curves, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set(**canvas.LITERAL)
    explain(ax, aliases)
    mark_if_unreliable(ax, result)
    return ax
