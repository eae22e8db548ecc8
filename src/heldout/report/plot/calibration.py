"""Plots of out-of-sample predictions against what was observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from heldout.core.extremes import largest
from heldout.core.forecasts.uniformity import far_out
from heldout.core.types import Flags, Floats
from heldout.report.names import shortened
from heldout.report.plot import canvas
from heldout.report.plot.canvas import axes_for, expect, legend_above
from heldout.report.plot.scatter import Abscissa, abscissa, label_points, mark, scatter_or_density
from heldout.report.tables import p_value
from heldout.results.predictions import CALIBRATION_LEVEL, Predictions, interval_levels
from heldout.support.progress import working

# More intervals would run together, and are summarised in this many ranges.
_MOST_BARS, _RANGES = 500, 60
# A curve that leaves its band over less of its length does not seem to leave it.
_VISIBLE_SHARE = 0.02


@working("Plotting")
def pit(predictions: Predictions, *, x: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the ECDF of the PIT values less the uniform one, which is flat for a calibrated model.

    High on the left and low on the right means that the predictions are too narrow, and the
    reverse that they are too wide. With `x`, as for `pareto_k`, the values themselves are drawn.
    """
    result = expect(predictions, Predictions, "heldout.predictions")
    across = None if x is None else abscissa(x, result.layout, result.y, "observation")
    ax = axes_for(ax)
    is_uniform = result.pit_p_value >= CALIBRATION_LEVEL
    verdict = "no sign of a wrong shape" if is_uniform else "NOT uniform"
    if is_uniform and result.binary:
        verdict = "says little about binary outcomes"
    elif is_uniform and not result.calibrated:
        verdict = "the shape passes, but the trends do NOT"
    if across is None:
        leaves_band = _ecdf_difference(ax, result.pit, result.weights)
        if not is_uniform:
            _mark_extremes(ax, result, at_least_one=not leaves_band)
            verdict = verdict if leaves_band else "the tails fail, at the marked values"
    else:
        scatter_or_density(ax, across.at, result.pit)
        _mark_unreliable(ax, across.at, result.pit, result.weights_reliable)
        ax.hlines([0.05, 0.95], across.at.min(), across.at.max(), canvas.GREY, ":", label="5%, 95%")
        ax.set(ylabel="PIT value", ylim=(-0.03, 1.03))
        across.draw(ax)
    if result.calibrated and not is_uniform:
        verdict = "borderline, as one of several checks"
    set_title(ax, result, f"PIT {p_value(result.pit_p_value)}: {verdict}")
    legend_above(ax)
    return ax


@working("Plotting")
def intervals(
    predictions: Predictions, *, p: float = 0.9, x: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each observation beside its out-of-sample median and central interval of level `p`.

    `x` is as for `pareto_k`; by default the observations are ranked by their prediction. With more
    than 500, the intervals are summarised by their medians within ranges of x.
    """
    result = expect(predictions, Predictions, "heldout.predictions")
    (low, high, middle), sound = result.at_levels([*interval_levels(p), 0.5])
    if x is None:
        ranks = np.argsort(np.lexsort((result.mean, middle))).astype(float)
        across = Abscissa(ranks, "observations, ranked by their prediction")
    else:
        across = abscissa(x, result.layout, result.y, "observation")
    ax, at, y, name = axes_for(ax), across.at, result.y, f"{100 * p:g}% interval"
    # A bound that lies outside its interval is no miss: the outcome may yet lie within it.
    misses = np.where(result.censored, 0, np.maximum(low - y, y - high))

    if result.n_obs <= _MOST_BARS:
        outside, width = misses > 0, np.clip(180 / result.n_obs, 0.6, 3)
        ax.vlines(at, low, high, "#9CC4DF", linewidth=width, label=name)
        ax.plot(at, middle, "_", color=canvas.BLUE, markersize=width + 2, label="median")
        seen, bounds = ~outside & ~result.censored, ~outside & result.censored
        dots: dict[str, Any] = {"s": 3 * width + 2, "lw": 0, "zorder": 3}
        ax.scatter(at[seen], y[seen], color=canvas.INK, label="observed", **dots)
        if bounds.any():
            dots["s"] *= 2
            ax.scatter(at[bounds], y[bounds], color="grey", marker="D", label="censored", **dots)
        style = {"marker": "x", "color": canvas.VERMILION, "linewidths": 1}
        mark(ax, at, y, outside, np.abs(y - middle), "outside", **style)
    else:
        scatter_or_density(ax, at, y, "observed")
        ranges = np.array_split(np.argsort(at, kind="stable"), _RANGES)
        place, *lines = ([np.median(v[rows]) for rows in ranges] for v in (at, low, high, middle))
        ax.plot(place, lines[2], color=canvas.INK, label="typical median")
        ax.plot(place, lines[0], "--", color=canvas.VERMILION, label=f"typical {name}")
        ax.plot(place, lines[1], "--", color=canvas.VERMILION)
    _mark_unreliable(ax, at, middle, sound[0] & sound[1])
    ax.set_ylabel("response")
    if min(y.min(), low.min()) >= 0 and max(y.max(), high.max()) > 20 * np.median(high) > 0:
        # A few huge counts or intervals would flatten all the rest.
        step = 10 ** np.floor(np.log10(np.median(y[y > 0]) if y.any() else 1))
        ax.set_yscale("symlog", linthresh=step)
        ax.set_ylabel(f"response (logarithmic above {step:g})")
    across.draw(ax)
    worst = largest(misses, 3)
    label_points(ax, at, y, worst[misses[worst] > 0], result.layout)
    legend_above(ax, 2 if result.n_obs > _MOST_BARS else 3)
    return ax


def set_title(ax: Axes, result: Predictions, verdict: str, legend_rows: int = 1) -> None:
    doubt = "" if result.weights_reliable.all() else "; not reliable"
    ax.set_title(verdict + doubt, loc="left", fontsize="medium", pad=6 + 16 * legend_rows)


def _ecdf_difference(ax: Axes, values: Floats, weights: Floats) -> bool:
    """Draw the curve and its band, and say whether the curve visibly leaves the band."""
    from scipy.special import bdtrik

    # This is Kish's effective sample size.
    n, grid = round(weights.sum() ** 2 / (weights @ weights)), np.linspace(0, 1, 501)
    # These are binomial quantiles, without the half second that scipy.stats takes to import.
    counts = np.ceil(bdtrik([[0.025], [0.975]], n, grid[1:-1]) - 1e-9)
    low, high = np.pad(counts / n - grid[1:-1], [(0, 0), (1, 1)])
    ax.fill_between(grid, low, high, color=canvas.PALE, label="95% at each point, if independent")
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    order = np.argsort(values)
    running = np.r_[0, np.cumsum(weights[order])] / weights.sum()
    shares = running[np.searchsorted(values[order], grid, "right")]
    ax.plot([0, *grid], [0, *(shares - grid)], color=canvas.BLUE, label="observed")
    ax.set(xlabel="PIT value", ylabel="ECDF less the uniform CDF")
    beyond = np.maximum(low - (shares - grid), shares - grid - high)
    return bool((beyond > 1e-9).mean() > _VISIBLE_SHARE)


def _mark_extremes(ax: Axes, result: Predictions, *, at_least_one: bool) -> None:
    """Mark the PIT values far out in a tail. One can reject a model and not show in the curve."""
    tail = np.minimum(result.pit, 1 - result.pit)
    extreme = at_least_one & (tail == tail.min())
    extreme[far_out(result.pit)] = True
    style = {"marker": "x", "color": canvas.VERMILION}
    mark(ax, result.pit, np.zeros(result.n_obs), extreme, -tail, "far out", **style)
    if extreme.any():
        names = shortened(result.layout.listing(largest(-tail, int(extreme.sum())), 3), 40)
        ax.set_xlabel(f"PIT value\nfar out in a tail: {names}", **canvas.LITERAL)


def _mark_unreliable(ax: Axes, x: Floats, y: Floats, sound: Flags) -> None:
    style = {"marker": "^", "facecolors": "none", "edgecolors": canvas.INK}
    mark(ax, x, y, ~sound, np.abs(y), "unreliable", **style)
