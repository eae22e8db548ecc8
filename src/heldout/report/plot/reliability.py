"""The reliability diagram: what was observed, against what was predicted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from heldout.core.forecasts.survival import observed_risk
from heldout.core.types import Floats, Indices
from heldout.report.plot import canvas
from heldout.report.plot.calibration import set_title
from heldout.report.plot.canvas import axes_for, expect, legend_above
from heldout.report.plot.scatter import Abscissa, abscissa
from heldout.report.tables import p_value
from heldout.results.predictions import Predictions
from heldout.support.errors import InputError
from heldout.support.progress import working

# The band comes from 200 sets of outcomes, which leaves five beyond each edge. A curve is drawn at
# 200 points, and x is cut into tenths.
_N_RESAMPLES, _N_POINTS, _N_RANGES = 200, 200, 10
# A Kaplan-Meier estimate from 50 observations has an interval of about 0.15 each way.
_SMALLEST_RANGE = 50
_COLOURS = (canvas.BLUE, canvas.VERMILION, canvas.GREEN, canvas.PURPLE, canvas.ORANGE)
_LINES = ("-", "--", "-.", ":")


@working("Plotting")
def reliability(predictions: Predictions, *, x: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how often an outcome happened against its predicted probability.

    The curve is the isotonic regression of Dimitriadis, Gneiting and Jordan (2021), and follows the
    diagonal for a calibrated model. An outcome with a few values gets a curve for each. Any other
    is set against its predicted mean. With `x`, as for `pareto_k`, the observed and the predicted
    means are drawn in ranges of x. With a horizon, the Kaplan-Meier risk by then is drawn for
    ranges of the predicted risk, or of x.
    """
    result = expect(predictions, Predictions, "heldout.predictions")
    by_value = x is None and result.probabilities is not None
    if not (by_value or result.risk is not None or np.isfinite(result.mean).all()):
        raise InputError(
            "These predictions have no mean to draw. Use heldout.plot.pit, or for a time to an "
            "event give heldout.predictions a horizon."
        )
    across = None if x is None else abscissa(x, result.layout, result.y, "observation")
    ax = axes_for(ax)
    if result.risk is not None:
        _at_horizon(ax, result, across)
    elif across is not None:
        _by_ranges(ax, result, across)
    elif by_value:
        _by_value(ax, result)
    else:
        _by_mean(ax, result)
    verdict = "no sign of miscalibration" if result.calibrated else "NOT calibrated"
    # The check may not have looked along x, so it cannot vouch for this picture.
    if result.trends is not None and (x is None or not result.calibrated):
        n_rows = 1 + (len(ax.get_legend_handles_labels()[0]) > 5)
        set_title(ax, result, f"{p_value(result.p_value)}: {verdict}", n_rows)
    legend_above(ax, 5)
    return ax


def _by_mean(ax: Axes, result: Predictions) -> None:
    order = _ascending(result.mean, result.weights)
    mean, y, weights = result.mean[order], result.y[order], result.weights[order]
    at = np.quantile(mean, np.linspace(0, 1, _N_POINTS), method="nearest")
    if result.binary:
        rng = np.random.default_rng(0)
        curves = [
            _isotonic(mean, rng.random(len(y)) < mean, weights, at) for _ in range(_N_RESAMPLES)
        ]
        low, high = np.quantile(curves, (0.025, 0.975), axis=0)
        label = "95% if calibrated" + " and independent" * (result.clusters is not None)
        ax.fill_between(at, low, high, color=canvas.PALE, label=label)
        ax.set(xlabel="predicted probability", ylabel="observed share of 1s")
    else:
        ax.set(xlabel="predicted mean", ylabel="observed mean")
    ax.plot(at, _isotonic(mean, y, weights, at), color=canvas.BLUE, label="observed")
    # The ticks show where the predictions lie, and so where the curve rests on many.
    ax.plot(at, np.full(len(at), 0.015), "|", color=canvas.GREY, transform=ax.get_xaxis_transform())
    _diagonal(ax)


def _by_value(ax: Axes, result: Predictions) -> None:
    assert result.probabilities is not None
    for place, (value, probability) in enumerate(zip(*result.probabilities, strict=True)):
        order = _ascending(probability, result.weights)
        # The few most extreme predictions would take every curve to 0 and 1.
        at = np.quantile(probability, np.linspace(0.02, 0.98, _N_POINTS), method="nearest")
        curve = _isotonic(probability[order], result.y[order] == value, result.weights[order], at)
        colour, line = _COLOURS[place % len(_COLOURS)], _LINES[place % len(_LINES)]
        ax.plot(at, curve, color=colour, linestyle=line, label=f"y = {value:g}")
    ax.set(xlabel="predicted probability of the value", ylabel="observed share")
    _diagonal(ax)


def _at_horizon(ax: Axes, result: Predictions, across: Abscissa | None) -> None:
    from scipy.special import betaincinv

    risk, horizon, censored = result.risk, result.horizon, result.censored
    assert risk is not None
    assert horizon is not None
    along = Abscissa(risk, f"predicted risk by time {horizon:g}") if across is None else across
    ranges = _ranges(along, int(np.clip(result.n_obs // _SMALLEST_RANGE, 2, _N_RANGES)))
    weights, counts = result.weights, result.weights > 0
    members = [(ranges == one) & counts for one in np.unique(ranges[counts])]
    at, due = (
        np.array([np.average(values[own], weights=weights[own]) for own in members])
        for values in (along.at, risk)
    )
    at = at if along.groups is None else np.round(at)
    seen, size = np.transpose(
        [observed_risk(result.y[own], censored[own], horizon, weights[own]) for own in members]
    )
    # Jeffreys's interval for a proportion, which has a width even where there is no event.
    low, high = (betaincinv(seen * size + 0.5, (1 - seen) * size + 0.5, q) for q in (0.025, 0.975))
    ax.vlines(at, np.minimum(low, seen), np.maximum(high, seen), canvas.BLUE, label="95% interval")
    ax.plot(at, seen, "o", color=canvas.BLUE, ms=4, label="observed")
    ax.set_ylabel(f"Kaplan-Meier risk by time {horizon:g}")
    if across is None:
        ticks = np.quantile(risk, np.linspace(0, 1, _N_POINTS), method="nearest")
        ax.plot(
            ticks,
            np.full(len(ticks), 0.015),
            "|",
            color=canvas.GREY,
            transform=ax.get_xaxis_transform(),
        )
        ax.set_xlabel(f"predicted risk by time {horizon:g}")
        _diagonal(ax)
    else:
        ax.plot(at, due, "_", color=canvas.INK, ms=10, label="predicted")
        across.draw(ax)


def _ranges(across: Abscissa, n_ranges: int) -> Indices:
    """Number each observation's level, or its range among ranges of about equal counts."""
    if across.groups is None:
        levels = np.arange(1, n_ranges) / n_ranges
        ranges = np.searchsorted(np.quantile(across.at, levels, method="lower"), across.at)
    else:
        ranges = np.round(across.at)
    return np.unique(ranges, return_inverse=True)[1]


def _ascending(predictions: Floats, weights: Floats) -> Indices:
    """Return the rows that have a weight, in the order of their predictions."""
    order = np.argsort(predictions, kind="stable")
    return order[weights[order] > 0]


def _isotonic(ascending: Floats, y: Any, weights: Floats, at: Floats) -> Floats:
    """Return the rising curve that fits y best. Equal predictions get one value."""
    from scipy.optimize import isotonic_regression

    distinct, starts = np.unique(ascending, return_index=True)
    counts = np.add.reduceat(weights, starts)
    means = np.add.reduceat(y * weights, starts) / counts
    return np.interp(at, distinct, isotonic_regression(means, weights=counts).x)


def _diagonal(ax: Axes) -> None:
    """Give both axes one range, so that the line of calibration runs from corner to corner."""
    ends = min(*ax.get_xlim(), *ax.get_ylim()), max(*ax.get_xlim(), *ax.get_ylim())
    ax.plot(ends, ends, color=canvas.GREY, linewidth=0.8, zorder=1.5, label="calibrated")
    ax.set(xlim=ends, ylim=ends)


def _by_ranges(ax: Axes, result: Predictions, across: Abscissa) -> None:
    weights, ranges = result.weights, _ranges(across, _N_RANGES)
    sizes = np.bincount(ranges, weights).astype(np.float64)
    sizes[sizes == 0] = np.nan
    at, seen, due, variance = (
        np.bincount(ranges, weights * values) / sizes
        for values in (across.at, result.y, result.mean, weights * result.sd**2)
    )
    at = at if across.groups is None else np.round(at)
    reach = 2 * np.sqrt(variance / sizes)
    label = "predicted, 2 SE each way" + " if independent" * (result.clusters is not None)
    ax.errorbar(at, due, reach, fmt="_", color=canvas.BLUE, ms=10, label=label)
    ax.plot(at, seen, "o", color=canvas.INK, ms=4, label="observed")
    ax.set_ylabel("share of 1s" if result.binary else "mean")
    across.draw(ax)
