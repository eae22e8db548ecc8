from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import heldout as ho
from heldout.core.forecasts.uniformity import uniformity_p_value
from heldout.predicting.predictions import predictions
from heldout.report import plot


def texts(ax):
    return [text.get_text() for text in ax.texts]


def points(ax, which=0):
    return np.asarray(ax.collections[which].get_offsets()).T


def test_compare_draws_each_difference_with_its_errors(hump):
    ax = pyplot.subplots()[1]
    assert plot.compare(hump, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == list(hump)
    assert texts(ax) == ["best", "similar", "worse", "worse"]
    last = hump.models[-1]
    assert_allclose(ax.collections[-1].get_segments()[0], [[end, 3] for end in last.interval])


def test_criteria_rings_each_winner_but_not_the_deviance(hump):
    ax, table = plot.criteria(hump), hump.criteria.to_pandas()
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_allclose(lines["in-sample deviance"], table["deviance"])
    rings = np.array([line.get_xydata()[0] for line in ax.lines if line.get_gid() == "lowest"])
    assert_allclose(rings[:, 1], table[["aic", "bic", "dic", "waic", "looic"]].min())
    assert (rings[:, 0].round() == 2).all()
    assert len({line.get_marker() for line in ax.lines if line.get_label()[0] != "_"}) == 6


def test_pareto_k_shows_thresholds_and_names_even_an_infinite_k(hump):
    score = hump.models[0].score
    k = score.pointwise.pareto_k.copy()
    k[[5, 40]] = np.inf, 0.9
    ax = plot.pareto_k(replace(score, pointwise=replace(score.pointwise, pareto_k=k)), x="y")
    assert [line.get_ydata()[0] for line in ax.lines] == [0.5, 0.7]
    assert texts(ax)[:2] == score.pointwise.layout.describe([5, 40])
    x, height = points(ax, 1)
    assert_allclose(x, score.y[[5, 40]])
    assert 0.9 == height[1] < height[0] < ax.get_ylim()[1]


def test_pointwise_pairs_observations_by_label():
    a = ho.Score.from_pointwise([-1.0, -2.0, -9.0], labels=["x", "y", "z"])
    b = ho.Score.from_pointwise([-3.0, -2.5, -1.0], labels=["z", "y", "x"])
    comparison = ho.compare({"a": a, "b": b})
    assert_allclose(points(plot.pointwise(a, b, x=[7, 8, 9])), [[7, 8, 9], [0, 0.5, -6]])
    assert_allclose(points(plot.pointwise(comparison, x=[7, 8, 9])), [[7, 8, 9], [0, -0.5, 6]])
    assert_allclose(points(plot.pointwise(comparison, "b"))[1], [-1, -2.5, -3])
    assert texts(plot.pointwise(a))[0] == "z"


def test_x_follows_its_labels():
    score = ho.Score.from_pointwise([-1.0, -2.0, -9.0], labels=["x", "y", "z"])
    depth = pd.Series([9, 7, 8], index=["z", "x", "y"])
    assert_allclose(points(plot.pointwise(score, x=depth)), [[7, 8, 9], [-1, -2, -9]])


def test_pointwise_by_group_and_by_date(hump):
    score, site = hump.models[0].score, pd.Series(["b", "a"] * 40, name="site")
    ax = plot.pointwise(score, x=site)
    means = [segment[0, 1] for segment in ax.collections[-1].get_segments()]
    assert_allclose(means, pd.Series(score.pointwise.elpd).groupby(site).mean())
    assert ax.get_xlabel() == "site"
    ax = plot.pointwise(score, x=pd.date_range("2020-01-01", periods=80))
    ax.figure.canvas.draw()
    assert "Feb" in [label.get_text() for label in ax.get_xticklabels()]


def test_pit_and_intervals(hump_fits):
    result, x = predictions(hump_fits[2]), hump_fits[2].column("x")
    grid, excess = plot.pit(result).lines[-1].get_data()
    assert_allclose(excess, [(result.pit <= at).mean() - at for at in grid])
    assert_allclose(points(plot.pit(result, x=x)), [x, result.pit])
    bars = np.array(plot.intervals(result, p=0.8, x=x).collections[0].get_segments())
    assert_allclose(bars[:, 0, 0], x)
    assert_allclose(bars[..., 1].T, result.interval(0.8))


def test_users_text_is_not_mathtext(awkward):
    labels = pd.Series(awkward.models[0].score.pointwise.labels, name=r"$\oops{$")
    for ax in (plot.compare(awkward), plot.pointwise(awkward, x=labels)):
        ax.figure.canvas.draw()  # Raises if any of them is parsed.
    assert r"$\broken{$ & 5%_#" in ax.get_ylabel()


@pytest.mark.parametrize("draw", [plot.compare, plot.criteria])
def test_thirty_long_formulas_stay_apart(thirty, draw):
    ax = draw(thirty)
    ax.figure.canvas.draw()
    labels = ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == 30
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0
    assert ax.get_position().width > 0.35


def test_a_million_points_are_all_counted_and_the_worst_named(million):
    ax = plot.pareto_k(million)
    assert ax.collections[0].get_array().sum() == 1_000_000
    assert texts(ax)[0] == "123456"


def test_totals_in_the_millions_are_written_out(hump):
    rows = (
        replace(r, values={n: v + 3e6 for n, v in r.values.items()}) for r in hump.criteria.models
    )
    ax = plot.criteria(replace(hump.criteria, models=tuple(rows)))
    ax.figure.canvas.draw()
    assert "3000240" in [label.get_text() for label in ax.get_yticklabels()]


def test_bad_input(hump, awkward):
    for message, call in {
        "80 observations": lambda: plot.pareto_k(hump, x=[1, 2]),
        "fit.column": lambda: plot.pareto_k(hump, x="depth"),
        "missing or infinite": lambda: plot.pointwise(hump, x=np.full(80, np.nan)),
        "by its name": lambda: plot.pointwise(hump, "y ~ z"),
        "no Pareto k": lambda: plot.pareto_k(awkward),
        "one criterion only": lambda: plot.criteria(awkward),
        "heldout.predictions": lambda: plot.pit(hump),
    }.items():
        with pytest.raises(ho.InputError, match=message):
            call()
    assert pyplot.get_fignums() == []


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_pareto_k_counts_the_repaired_values_as_the_table_does(hump):
    score = hump.models[0].score
    k, method = (
        np.where(np.arange(80) < 3, 0.9, 0.2),
        np.where(np.arange(80) < 41, "bridge", "psis"),
    )
    pointwise = replace(score.pointwise, pareto_k=k, method=method, reliable=np.arange(80) > 0)
    assert legend(plot.pareto_k(replace(score, pointwise=pointwise)))[:2] == [
        "too high (1)",
        "repaired (40)",
    ]


def test_a_pit_plot_shows_why_it_rejects(hump_fits):
    def drawn(pit):
        result = replace(predictions(hump_fits[2]), pit=pit, pit_p_value=uniformity_p_value(pit))
        assert not result.calibrated
        return plot.pit(result)

    even = (np.arange(80) + 0.5) / 80
    ax = drawn(np.r_[1e-6, even[1:]])
    assert ax.get_title("left").endswith("the tails fail, at the marked values")
    assert "far out (1)" in legend(ax)
    assert ax.get_xlabel().endswith("tail: 0")
    assert drawn(even**2).get_title("left").endswith("NOT uniform")


def test_the_coverage_table_agrees_with_the_intervals_of_counts(hump_fits):
    result = predictions(hump_fits[2])
    for p in (0.5, 0.8, 0.9, 0.95):
        low, high = result.interval(p)
        shares = result.y < low, (low <= result.y) & (result.y <= high), result.y > high
        row = [f"{p:.0%}", *(f"{share.mean():.1%}" for share in shares)]
        assert row in [line.split() for line in str(result).splitlines()]
    assert "Intervals of counts" in str(result)
