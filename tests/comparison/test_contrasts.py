"""Contrasts and mean responses, against marginaleffects and against closed forms of the draws."""

import json
import tracemalloc
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import heldout as ho

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "contrasts.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
SMALL = DATA.iloc[::4].reset_index(drop=True)
MODELS = {
    "linear": ("height ~ arm * x", "gaussian"),
    "logistic": ("ill ~ arm + x", "bernoulli"),
    "poisson": ("visits ~ arm + x + offset(log(time))", "poisson"),
    "ordinal": ("grade ~ arm + x", "cumulative"),
    "zero_inflated": ("eggs ~ arm + x; zi ~ x", "zip"),
    "mixed": ("speed ~ arm + x + (1 + x|site)", "gaussian"),
}
QUESTIONS = {
    "levels": {"x": "arm"},
    "slope": {"x": "x"},
    "slope_by": {"x": "x", "by": "arm"},
    "at": {"x": "x", "at": (-1, 1)},
    "ratio": {"x": "arm", "ratio": True},
}


def fitted(formula, family="gaussian", data=SMALL, **options):
    return ho.fit(formula, data, family=family, seed=1, **{"draws": 250, **options})


small = cache(fitted)


@cache
def reference_fit(name):
    return fitted(*MODELS[name], DATA, draws=500)


def summary_of(draws):
    ends = np.quantile(draws, [0.025, 0.975], method="inverted_cdf")
    return [np.median(draws), *ends]


def assert_summarises(result, draws, row=0):
    """The ends of an interval may fall on either of two neighbouring draws."""
    found = result.to_pandas().iloc[row].to_numpy()[:3]
    assert found[0] == pytest.approx(np.median(draws), rel=1e-3)
    assert found == pytest.approx(summary_of(draws), abs=0.1 * np.std(draws))


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_marginaleffects(name):
    for question, expected in REFERENCE["models"][name].items():
        table = ho.contrast(reference_fit(name), **QUESTIONS[question]).to_pandas()
        assert list(table) == ["estimate", "low", "high", "p_positive"]
        se = np.array(expected["std.error"])
        assert (abs(table.estimate - expected["estimate"]) < 0.2 * se).all(), question
        assert ((table.high - table.low) / (3.92 * se)).to_numpy() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("eggs ~ x; hu ~ x", "hurdle_poisson"),
        ("eggs ~ x", "zinb"),
        ("log(time) ~ x", "gaussian"),
        ("I(-2 * log10(time + 1)) ~ x", "gaussian"),
        ("sqrt(time) ~ x", "gaussian"),
        ("Surv(time, ill) ~ x", "weibull"),
        ("cbind(eggs, visits + 1) ~ x", "binomial"),
        ("grade ~ x", "cumulative"),
    ],
)
def test_the_mean_is_that_of_the_predictive_draws(formula, family):
    fit, new = small(formula, family), SMALL.iloc[[0, 1] * 100]
    means, draws = fit.predict_mean(new), fit.predict(new)
    assert means.shape == draws.shape == (4, 250, 200)
    noise = draws - means
    assert abs(noise.mean()) < 4 * noise.std() / np.sqrt(noise.size)
    assert fit.predict_mean()[..., :2] == pytest.approx(means[..., :2])


def test_a_slope_and_a_ratio_per_unit():
    fit = small(*MODELS["poisson"])
    slope = fit.draws["x"]
    assert_summarises(ho.contrast(fit, "x"), slope * fit.predict_mean().mean(axis=2))
    assert_summarises(ho.contrast(fit, "x", ratio=True), np.exp(slope))
    assert_summarises(ho.contrast(fit, "x", at=(1, -1), ratio=True), np.exp(-2 * slope))
    table = ho.contrast(fit, "arm", at=("c", "b"), ratio=True).to_pandas()
    assert table.p_positive["b vs c"] == pytest.approx(
        (fit.draws["arm[b]"] > fit.draws["arm[c]"]).mean()
    )


def test_the_slope_of_a_smooth():
    fit = small("height ~ s(x, k = 4)")
    with pytest.warns(ho.HeldoutWarning, match="extrapolates for 1 of 150 new rows.* of 'x'"):
        below, above = (fit.predict_mean({"x": SMALL.x + step}) for step in (-1e-3, 1e-3))
    assert_summarises(ho.contrast(fit, "x"), (above - below).mean(axis=2) / 2e-3)


def test_the_slope_of_a_logarithm_over_many_powers_of_ten():
    data = SMALL.assign(dose=np.exp(2.5 * SMALL.x))
    fit = fitted("height ~ log(dose)", data=data)
    assert_summarises(ho.contrast(fit, "dose"), fit.draws["log(dose)"] * (1 / data.dose).mean())


def test_a_date_has_a_slope_per_day():
    days = pd.Timestamp("2024-06-01") + pd.to_timedelta((SMALL.x * 50).round(), unit="D")
    fit = fitted("height ~ day", data=SMALL.assign(day=days))
    assert_summarises(ho.contrast(fit, "day"), fit.draws["day"])
    result = ho.contrast(fit, "day", at=("2024-06-01", "2024-06-11"))
    assert_summarises(result, 10 * fit.draws["day"])
    assert result.effects[0].change == "2024-06-11 vs 2024-06-01"


@pytest.mark.parametrize("unit", [1, 10])
def test_an_indicator_gets_its_whole_step(unit):
    fit = fitted("visits ~ z", "poisson", SMALL.assign(z=unit * SMALL.ill))
    means = fit.predict_mean({"z": [0, unit]})
    assert_summarises(ho.contrast(fit, "z"), (means[..., 1] - means[..., 0]) / unit)


def test_the_first_level_is_the_formulas():
    fit = small("height ~ relevel(factor(arm), ref = 'c') + factor(grade)")
    assert ho.contrast(fit, "arm").to_pandas().index.tolist() == ["a vs c", "b vs c"]
    assert_summarises(ho.contrast(fit, "grade"), fit.draws["factor(grade)[3]"], row=1)


def test_trials_and_counts_weigh_as_the_rows_that_they_stand_for():
    cells = pd.DataFrame({"x": [0, 1, 3], "yes": [3, 20, 190], "no": [17, 20, 10]})
    long = cells.melt("x", var_name="y", value_name="n")
    for fit in (
        fitted("cbind(yes, no) ~ x", "binomial", cells),
        fitted("y ~ x", "bernoulli", long, counts="n"),
    ):
        slope = fit.draws["x"][..., None]
        p = special.expit(fit.draws["Intercept"][..., None] + slope * [0, 1, 3])
        expected = np.average(slope * p * (1 - p), axis=2, weights=[20, 40, 200])
        assert_summarises(ho.contrast(fit, "x"), expected)


def test_each_category_has_its_probability():
    fit = small("arm ~ x", "categorical")
    result = ho.contrast(fit, "x", at=(0, 1))
    assert result.to_pandas().index.get_level_values("category").tolist() == ["a", "b", "c"]
    odds = [np.exp(fit.draws[f"{k}_Intercept"] + fit.draws[f"{k}_x"]) for k in "bc"]
    means = fit.predict_mean({"x": [0, 1]}, category="c")
    assert means[..., 1] == pytest.approx(odds[1] / (1 + sum(odds)))
    assert_summarises(result, means[..., 1] - means[..., 0], row=2)
    with pytest.raises(ho.InputError, match="set category= to 'a', 'b' or 'c'"):
        fit.predict_mean()
    with pytest.raises(ho.InputError, match="must be 'a', 'b' or 'c', not 'd'"):
        fit.predict_mean(category="d")


def test_a_response_with_no_mean_has_its_median_compared():
    fit = small("log(time) ~ x", "student")
    result = ho.contrast(fit, "x", ratio=True)
    assert result.quantity == "median of time"
    assert_summarises(result, np.exp(fit.draws["x"]))
    with pytest.raises(ho.InputError, match="no usable mean"):
        fit.predict_mean()


def test_survival_to_a_horizon():
    fit = small("Surv(time, ill) ~ x", "weibull")
    assert [one.code for one in ho.contrast(fit, "x").findings] == ["beyond_follow_up"]
    own = fit.draws
    before, after = (
        stats.weibull_min.sf(3, own["shape"], scale=np.exp(own["Intercept"] + x * own["x"]))
        for x in (0, 1)
    )
    assert_summarises(ho.contrast(fit, "x", at=(0, 1), horizon=3), after - before)
    for horizon in (30, SMALL.time.min() / 2):
        with pytest.warns(ho.HeldoutWarning, match="outside the times in the data"):
            ho.contrast(fit, "x", horizon=horizon)
    with pytest.raises(ho.InputError, match="above 0"):
        ho.contrast(fit, "x", horizon=-1)


def test_group_slopes_are_averaged_over_unless_held():
    fit = reference_fit("mixed")
    result, held = ho.contrast(fit, "x"), ho.contrast(fit, "x", groups="held")
    assert_summarises(result, fit.draws["x"])
    own = [draws for name, draws in fit.group_effects().items() if name.startswith("x|")]
    assert_summarises(held, fit.draws["x"] + np.mean(own, axis=0))
    assert_summarises(ho.contrast(fit, "x", by="site"), fit.draws["x"] + own[2], row=2)
    assert "are averaged over" in str(result)
    assert "are held" in str(held)


def test_a_new_group_has_the_mean_of_the_population():
    fit = small("ill ~ x + (1|site)", "bernoulli")
    with pytest.warns(ho.NewGroupsWarning):
        means = fit.predict_mean({"x": [0, 1, 1], "site": ["new", "new", "s02"]})
    eta, sd = fit.draws["Intercept"] + fit.draws["x"], fit.draws["sd(site)"]
    exact = integrate.quad_vec(lambda z: special.expit(eta + sd * z) * stats.norm.pdf(z), -9, 9)[0]
    assert means[..., 1] == pytest.approx(exact, abs=1e-6)
    assert means[..., 2] == pytest.approx(special.expit(eta + fit.group_effects()["s02"]))
    result = ho.contrast(fit, "x", at=(0, 1), groups="averaged")
    assert_summarises(result, means[..., 1] - means[..., 0])
    assert ho.contrast(fit, "x").groups == "held"
    with pytest.raises(ho.InputError, match="group_effects"):
        ho.contrast(fit, "site")
    with pytest.raises(ho.InputError, match="'random' uses site, but not as a predictor"):
        ho.contrast({"fixed": small("height ~ site"), "random": fit}, "site")


@pytest.mark.parametrize("share", [0.01, 0.03])
def test_an_interval_that_reaches_no_effect_through_a_model_without_x_says_so(share):
    fits = {"with": small("height ~ x"), "without": small("height ~ arm")}
    result = ho.contrast(fits, "x", weights={"with": 1 - share, "without": share})
    reaches, text = result.effects[0].low == 0, " ".join(str(result).split())
    assert reaches == (share > 0.025)
    assert "an average of 2 models" in text
    assert ("those without x pull it" in text) == ("('without') have 3%" in text) == reaches


def test_models_are_averaged_as_a_mixture():
    fits = {"with": small("height ~ x"), "without": small("height ~ arm")}
    slope = fits["with"].draws["x"]
    (effect,) = ho.contrast(fits, "x", weights={"with": 0.25, "without": 0.75}).effects
    assert effect.estimate == pytest.approx(0.25 * np.median(slope))
    assert (effect.low, effect.p_positive) == pytest.approx((0, 0.25))
    assert effect.high == pytest.approx(np.quantile(slope, 0.9), abs=0.005)
    stacked = {row.name: row.weight for row in ho.compare(fits).models}
    assert ho.contrast(fits, "x").models == pytest.approx(stacked)
    with pytest.warns(ho.HeldoutWarning):
        doubtful = ho.compare(
            {name: fit.log_lik(fit.flat_points[:40], np.arange(150)) for name, fit in fits.items()}
        )
    with pytest.warns(ho.HeldoutWarning, match="The contrast of x is not reliable"):
        ho.contrast(fits, "x", weights=doubtful)


def test_models_of_different_things_are_not_averaged():
    line, even = small("height ~ x"), {"a": 0.5, "b": 0.5}
    with pytest.raises(ho.InputError, match="mean of height and 'b' the mean of time"):
        ho.contrast({"a": line, "b": small("log(time) ~ x")}, "x", weights=even)
    with pytest.raises(ho.InputError, match="different rows"):
        ho.contrast({"a": line, "b": fitted("height ~ x", data=SMALL[1:])}, "x", weights=even)


def test_empty_cells_are_left_out_and_said():
    data = SMALL[(SMALL.arm != "c") | (SMALL.grade != 1)]
    fit = fitted("height ~ arm * factor(grade)", data=data)
    result = ho.contrast(fit, "arm", by="grade")
    missing = result.to_pandas().estimate.isna()
    assert missing[missing].index.tolist() == [("c vs a", "1")]
    assert [one.code for one in result.findings] == ["partial_average"]
    assert "nan" not in str(result)


def test_by_needs_a_few_values_and_no_gaps():
    with pytest.raises(ho.InputError, match="at most 200"):
        ho.contrast(reference_fit("linear"), "arm", by="x")
    fit = fitted("height ~ x", data=SMALL.assign(arm=SMALL.arm.where(SMALL.index > 0)))
    with pytest.raises(ho.InputError, match="'arm' needs a value in every fitted row"):
        ho.contrast(fit, "x", by="arm")


def test_extrapolation_is_said():
    with pytest.warns(ho.HeldoutWarning, match="x = 9 is outside the fitted range"):
        result = ho.contrast(small("height ~ x"), "x", at=(0, 9))
    assert not result.reliable
    assert ho.contrast(small("height ~ x"), "x", at=(SMALL.x.min(), SMALL.x.max())).reliable


def test_a_fits_doubts_are_passed_on():
    with pytest.warns(ho.HeldoutWarning):
        fit = fitted("ill ~ arm * x", "bernoulli", method="metropolis", draws=20, warmup=10)
    with pytest.warns(ho.HeldoutWarning, match="The contrast of x is not reliable"):
        ho.contrast(fit, "x")


@pytest.mark.parametrize(
    ("formula", "question", "message"),
    [
        ("height ~ arm * x", {"x": "age"}, "'age' is not a column .* Choose 'arm' or 'x'"),
        ("height ~ arm * x", {"x": "arm", "at": ("a", "z")}, "no fitted level 'z'"),
        ("height ~ arm * x", {"x": "arm", "at": "ab"}, "two different values"),
        ("height ~ arm * x", {"x": "x", "at": (1, 1)}, "two different values"),
        ("height ~ arm * x", {"x": "x", "at": (1, "high")}, "at: .*high"),
        ("height ~ arm * x", {"x": "x", "at": (1, np.inf)}, "at: .*finite"),
        ("height ~ arm * x", {"x": "x", "by": "sites"}, "Did you mean 'site'"),
        ("height ~ arm * x", {"x": "x", "by": 3}, "name of a column"),
        ("height ~ arm * x", {"x": "x", "at": (1, (2, 3))}, "two different values"),
        ("height ~ arm * x", {"x": "x", "groups": "all"}, "'held' or 'averaged'"),
        ("height ~ arm * x", {"x": "x", "horizon": 2}, "survival time"),
        ("speed ~ x", {"x": "x", "ratio": True}, "no ratio"),
        ("height ~ cut(x, 3)", {"x": "x"}, "moves in steps"),
        ("height ~ x + I(x > 0)", {"x": "x"}, "moves in steps"),
        ("height ~ floor(x)", {"x": "x"}, "moves in steps"),
        ("height ~ sqrt(eggs)", {"x": "eggs"}, "slope in eggs is infinite"),
    ],
)
def test_bad_questions_are_refused(formula, question, message):
    with pytest.raises(ho.InputError, match=message):
        ho.contrast(small(formula), **question)


def test_it_is_stored_and_shown_with_users_text_as_text(tmp_path):
    data = SMALL.assign(arm=SMALL.arm.replace({"b": "b<script>$\\x$"}), low=SMALL.ill)
    fit = fitted("height ~ arm * x", data=data)
    result = ho.contrast(fit, "arm", by="low")
    result.to_json(path := tmp_path / "contrast.json")
    assert ho.load(path).to_csv() == result.to_csv()
    assert str(ho.load(path)) == str(result)
    assert "<script>" not in result.to_html()
    points = ho.plot.contrast(result).lines[-1].get_xdata()
    assert points == pytest.approx(result.to_pandas().estimate.to_numpy())
    plt.close("all")
    fit.save(tmp_path / "fit", keep="low")
    assert str(ho.contrast(ho.load(tmp_path / "fit"), "arm", by="low")) == str(result)
    path.write_text(path.read_text().replace('"by": ["low"]', '"by": []'))
    with pytest.raises(ho.InputError, match="damaged"):
        ho.load(path)


def test_memory_does_not_grow_as_rows_times_draws():
    fit = fitted("height ~ x", data=pd.concat([DATA] * 20, ignore_index=True), draws=1000)
    tracemalloc.start()
    ho.contrast(fit, "x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 12_000 * 4000 / 8


def test_the_effect_plot_has_a_curve_for_each_level():
    fit = small("height ~ arm * x")
    ax = ho.plot.effects(fit, "x", by="arm")
    for curve, arm in zip(ax.lines, "abc", strict=False):
        means = fit.predict_mean({"x": curve.get_xdata(), "arm": [arm] * 101})
        assert curve.get_ydata() == pytest.approx(np.median(means, axis=(0, 1)))
        (points,) = (one for one in ax.lines[3:] if one.get_color() == curve.get_color())
        assert points.get_ydata().tolist() == SMALL.height[SMALL.arm == arm].tolist()
    plt.close("all")
    with pytest.raises(ho.InputError, match="at most 5 values, not 'x'"):
        ho.plot.effects(fit, "arm", by="x")
    with pytest.raises(ho.InputError, match="Leave out by="):
        ho.plot.effects([fit, fit], "x", by="arm")


@pytest.mark.parametrize("family", ["cumulative", "categorical"])
def test_a_dozen_categories_by_subset_follow_their_predictions(family):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=120), "g": np.tile(list("uvw"), 40)})
    table["y"] = [f"c{k:02}" for k in rng.permutation(120) % 12]
    table["y"] = pd.Categorical(table["y"], ordered=family == "cumulative")
    fit = ho.fit("y ~ x + g", table, family=family, seed=1, draws=250)
    found = ho.contrast(fit, "x", at=(0, 2), by="g").to_pandas()["estimate"]
    for g, category in (("u", "c00"), ("w", "c07"), ("v", "c11")):
        means = fit.predict_mean({"x": [0, 2], "g": [g, g]}, category=category)
        own = found.xs(category, level="category").xs(g, level="g").item()
        assert own == pytest.approx(np.median(means[..., 1] - means[..., 0]), abs=1e-12)
    if family == "categorical":
        ax = ho.plot.effects(fit, "x", ax=plt.Figure().subplots())
        assert (len(ax.get_legend().get_texts()), "10 commonest" in ax.get_ylabel()) == (10, True)
