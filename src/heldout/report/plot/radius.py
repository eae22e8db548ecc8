"""The plot of buffered scores against the radius."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from heldout.report.kinds.score import by_radius
from heldout.report.names import with_short_names
from heldout.report.plot import canvas
from heldout.report.plot.canvas import axes_for
from heldout.report.plot.ranking import explain
from heldout.results.comparison import Comparison
from heldout.results.score import Score
from heldout.results.separation import AtRadius
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.wording import plain

_COLOURS = canvas.INK, canvas.BLUE, canvas.ORANGE, canvas.GREEN, canvas.PURPLE, canvas.GREY
_MARKERS, _LINES = "Dos^vP", ("-", "--", ":", "-.")


@working("Plotting")
def radius(result: Score | Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw elpd against the radius, for `loo` or `compare` with a list of radii.

    A model whose line falls steeply owes its score to its neighbours. The best six models are
    shown, and a cross marks a score that is not reliable.
    """
    short, aliases = with_short_names(result)
    if not (paths := radius_paths(short)):
        raise InputError(
            "This plot takes the result of heldout.loo or heldout.compare with near= and several "
            "radii, as in radius=[0, 2, 5]."
        )
    ax, lines = axes_for(ax), []
    for path, colour, marker, line in zip(paths.values(), _COLOURS, _MARKERS, cycle(_LINES)):
        radii, elpd, _, reliable = np.transpose(path)
        lines += ax.plot(radii, elpd, color=colour, marker=marker, ls=line, ms=5)
        ax.plot(radii[reliable == 0], elpd[reliable == 0], "X", color=canvas.VERMILION, ms=10)
    if isinstance(short, Comparison):
        names = list(map(plain, paths))[: len(lines)]
        # Matplotlib would hide a name that begins with an underscore, and typeset one with a $.
        legend = ax.legend(lines, ["-"] * len(lines), frameon=False, fontsize="small")
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, **canvas.LITERAL)
    is_sound = all(at.reliable for path in list(paths.values())[: len(lines)] for at in path)
    ax.set_xlabel("radius of the buffer" + "\ncrosses: not reliable" * (not is_sound))
    ax.set_ylabel("elpd (higher is better)")
    explain(ax, aliases)
    return ax


def radius_paths(result: object) -> dict[str, tuple[AtRadius, ...]]:
    """Return each model's scores by radius, for those that have several."""
    if isinstance(result, Comparison):
        return by_radius({row.name: row.score for row in result.models})
    return by_radius({"": result}) if isinstance(result, Score) else {}
