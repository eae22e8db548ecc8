"""New rows mean the same whatever their type or file, and a response never predicts itself."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import heldout as ho


def fit(formula, data, **options):
    return ho.fit(formula, data, seed=1, draws=300, **options)


def codes_of(result):
    return [finding.code for finding in result.findings]


def in_frame(spell):
    return lambda table, _: table.assign(g=spell(table["g"]))


def in_file(spell, write="to_csv"):
    def store(table, path):
        getattr(table.assign(g=spell(table["g"])), write)(path, index=False)
        return path

    return store


def written(pattern):
    return lambda labels: labels.map(pattern.format)


def as_is(labels):
    return labels


def mixed(labels):
    spellings = (int, " {}".format, "{}.0".format, str)
    return pd.Series([spellings[n % 4](one) for n, one in enumerate(labels)], labels.index, object)


LABELS = {
    "numbers": (
        np.arange(308, 314),
        [
            *map(in_frame, [as_is, mixed, written("{}.0"), written(" {}"), written("00{}")]),
            in_frame(lambda labels: labels.astype("float16")),
            in_frame(lambda labels: labels.astype(str).astype("category")),
            *map(in_file, [as_is, mixed]),
            in_file(as_is, "to_parquet"),
        ],
    ),
    "days": (
        pd.date_range("2024-01-10", periods=6),
        [
            *map(in_frame, [as_is, written("{:%d.%m.%Y}"), lambda days: days.dt.date]),
            in_frame(lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
            in_frame(lambda days: days.dt.to_period("D")),
            *map(in_file, [as_is, written("{:%m/%d/%Y}"), written("{:%d %b %Y}")]),
        ],
    ),
    "words": (
        np.array(["Étang", "Forêt", "control", "Treated", "a b", "null"]),
        [
            *map(in_frame, [as_is, written(" {}\u00a0"), lambda s: s.str.normalize("NFD")]),
            in_frame(lambda labels: labels.astype("category")),
            in_frame(lambda labels: labels.map(str.encode)),
            in_file(as_is),
        ],
    ),
    "durations": (
        pd.to_timedelta([1, 2, 23, 25, 26, 49], "h"),
        [in_frame(as_is), in_file(as_is), in_file(as_is, "to_parquet")],
    ),
}


@pytest.mark.parametrize("formula", ["y ~ factor(g)", "y ~ (1|g)"])
@pytest.mark.parametrize("kind", LABELS)
def test_labels_may_have_any_type_in_the_fitted_and_the_new_rows(tmp_path, kind, formula):
    labels, forms = LABELS[kind]
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"g": labels.repeat(4), "y": np.arange(6).repeat(4) * 10.0})
    table["y"] += rng.normal(size=24)
    new = table.iloc[rng.permutation(24)[:16]]
    for fitted_form in forms:
        model = fit(formula, fitted_form(table, tmp_path / "fitted"))
        scores = [model.log_lik_of(form(new, tmp_path / "new")) for form in forms]
        assert not any("new_groups" in codes_of(score) for score in scores)
        totals = [score.fetch(slice(0, 16)).mean() for score in scores]
        np.testing.assert_allclose(totals, totals[0])
        # In another row's group, or in a new one, a row would score below -4.
        assert totals[0] > -2.5


GROUPED = pd.DataFrame({"g": np.repeat(["north", "south", "east"], 5), "y": np.arange(15.0)})


def test_new_groups_are_counted():
    model = fit("y ~ (1|g)", GROUPED)
    new = {"g": ["west", "west ", "north", "South"], "y": [1.0, 2, 3, 4]}
    said = r"2 of 3 groups of g in the table are new, with 3 rows: South and west.*'south'"
    with pytest.warns(ho.NewGroupsWarning, match=said):
        model.predict(new)
    score = ho.lppd(model, data=new)
    assert codes_of(score) == ["new_groups"]
    assert "2 of 3 groups" in str(score)
    assert score.reliable


@pytest.mark.filterwarnings("error")
def test_fitted_groups_are_not_called_new():
    assert fit("y ~ (1|g)", GROUPED).predict(GROUPED[:2]).shape[-1] == 2


def test_dates_that_read_two_ways_are_not_guessed():
    table = GROUPED.assign(g=np.repeat(["01/02/2024", "02/01/2024", "03/04/2024"], 5))
    model = fit("y ~ (1|g)", table)
    with pytest.raises(ho.InputError, match=r"Column 'g'.* day or the month could be first"):
        model.predict({"g": pd.to_datetime(["2024-02-01"])})
    np.testing.assert_array_equal(*(model.predict({"g": [g]}) for g in ("2/1/2024", "02/01/2024")))


def test_a_quantity_of_another_kind_is_refused_and_one_in_text_is_read():
    days = pd.date_range("2024-01-01", periods=15)
    kinds = {"numbers": np.arange(15), "dates": days, "durations": days - days[0]}
    for fitted, new in product(kinds, kinds):
        model = fit("y ~ x", {"x": kinds[fitted], "y": np.sin(np.arange(15))})
        if fitted != new:
            with pytest.raises(ho.InputError, match=f"held {fitted} .* holds {new}"):
                model.predict({"x": kinds[new]})
        as_text = {"x": [str(one) for one in kinds[fitted]]}
        np.testing.assert_array_equal(model.predict(as_text), model.predict({"x": kinds[fitted]}))


def test_an_ordered_factor_keeps_its_order_for_new_text():
    grade = pd.Categorical(GROUPED["g"], ["south", "north", "east"], ordered=True)
    model = fit("y ~ I(g > 'north')", GROUPED.assign(g=grade))
    means = model.predict({"g": ["east", "south"]}).mean((0, 1))
    np.testing.assert_allclose(means, [12, 4.5], atol=0.5)


def test_a_column_of_lists_is_refused():
    with pytest.raises(ho.InputError, match=r"Column 'g' .* holds lists"):
        fit("y ~ g", GROUPED.assign(g=[[1], [2], [3]] * 5))


@pytest.mark.parametrize(
    ("labels", "levels"), [([10, "2", 3.0], ["3", "10"]), ([10, "a", 2], ["2", "a"])]
)
def test_a_column_of_mixed_types_has_the_levels_of_a_text_file(labels, levels):
    names = list(fit("y ~ factor(g)", GROUPED.assign(g=labels * 5)).draws)
    assert names[1:-1] == [f"factor(g)[{level}]" for level in levels]


def test_a_blank_label_is_missing_in_a_frame_as_in_a_file():
    assert fit("y ~ g", GROUPED.assign(g=["", " ", *GROUPED["g"][2:]])).n_obs == 13


@pytest.mark.parametrize("form", [in_frame(as_is), in_file(as_is), in_file(as_is, "to_parquet")])
def test_the_baseline_is_r_s(tmp_path, form):
    levels = ["<5", "10+", "control", "Étang", "Forêt", "Treated"]
    table = pd.DataFrame({"g": levels[::-1] * 3, "y": np.sin(np.arange(18))})
    names = list(fit("y ~ g", form(table, tmp_path / "table")).draws)
    assert names[1:-1] == [f"g[{level}]" for level in levels[1:]]


COLONS = {
    "a": np.repeat(["1", "1:1", "2", "2:1"], 10),
    "b": np.repeat(["1:1", "1"] * 2, 10),
    "y": np.arange(40.0),
}


def test_labels_with_colons_keep_their_combinations_apart():
    effects = fit("y ~ (1|a:b)", COLONS).group_effects()
    assert list(effects) == ["'1':'1:1'", "'1:1':'1'", "'2':'1:1'", "'2:1':'1'"]
    assert fit("y ~ interaction(a, b, sep = ':')", COLONS).n_params == 5
    apart = {name: values[10:30] for name, values in COLONS.items()}
    with pytest.raises(ho.InputError, match="must be a level that was fitted"):
        fit("y ~ interaction(a, b, sep = ':')", apart).predict({"a": ["1"], "b": ["1:1"]})


CELLS = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [90, 10, 10, 90]})


@pytest.mark.parametrize(("formula", "expected"), [("y ~ 1", -138.6), ("y ~ x", -65.0)])
@pytest.mark.parametrize("counts", ["n", CELLS["n"], CELLS["n"].tolist()], ids=type)
def test_new_rows_have_the_counts_of_the_fit(tmp_path, formula, expected, counts):
    model = fit(formula, CELLS, family="bernoulli", counts=counts)
    model.save(tmp_path / "a.fit")
    CELLS.to_csv(tmp_path / "new.csv")
    for one, data in ((model, CELLS), (ho.load(tmp_path / "a.fit"), tmp_path / "new.csv")):
        score = ho.lppd(one, data=data)
        assert (score.elpd, score.n_obs) == (pytest.approx(expected, abs=0.06), 200)
    assert model.predict(CELLS).shape[-1] == 4
    for columns in (["x", "y"], ["x", "y", "n"]):
        long = ho.lppd(model, data=CELLS.loc[CELLS.index.repeat(CELLS["n"]), columns])
        assert (long.elpd, long.se) == pytest.approx((score.elpd, score.se))
        assert codes_of(long) == ["no_counts"]
    assert model.log_lik_of(pd.concat([CELLS] * 10)).n_obs == 2000


def test_equal_counts_are_not_taken_for_a_constant_column():
    model = fit("y ~ x", CELLS.assign(wave=5), family="bernoulli", counts=[5] * 4)
    assert model.log_lik_of(CELLS.assign(wave=6)).n_obs == 4


TRIALS = pd.DataFrame({"dead": [1, 3, 6, 8, 4], "n": [10, 10, 12, 10, 8], "x": [1, 2, 3, 4, 3]})
TRIALS = TRIALS.assign(alive=TRIALS["n"] - TRIALS["dead"], p=TRIALS["dead"] / TRIALS["n"])


@pytest.mark.parametrize(
    "left",
    ["dead, n - dead", "n - alive, alive", "round(p * n), round((1 - p) * n)", "dead, -dead + n"],
)
def test_a_prediction_needs_the_trials_but_not_the_outcome(left):
    model = fit(f"cbind({left}) ~ x", TRIALS, family="binomial")
    expected = 100 * expit(model.draws["Intercept"] + 2 * model.draws["x"]).mean()
    for unknown in ({}, {"dead": [None], "alive": [None], "p": [None]}):
        drawn = model.predict({"x": [2], "n": [100]} | unknown)
        assert drawn.mean() == pytest.approx(expected, abs=3 * stats.sem(drawn, axis=None))
    with pytest.raises(ho.InputError, match=r"number of trials .* whole number"):
        model.predict({"x": [2], "n": [-1]})


def test_trials_that_only_both_counts_give_are_asked_for():
    model = fit("cbind(dead, alive) ~ x", TRIALS, family="binomial")
    with pytest.raises(ho.InputError, match=r"number of trials.*successes may be 0"):
        model.predict({"x": [2]})


@pytest.mark.parametrize(
    "formula",
    [
        "cbind(dead, alive) ~ dead",
        "cbind(dead, alive) ~ x + log(alive + 1)",
        "cbind(dead, alive) ~ I(dead / (dead + alive))",
        "cbind(dead, n - dead) ~ dead",
        "cbind(dead, n - dead) ~ x + (1|dead)",
        "cbind(n - alive, alive) ~ offset(alive)",
        "cbind(round(p * n), n - round(p * n)) ~ p",
        "cbind(dead, 12 - dead) ~ dead",
        "I(dead > alive) ~ dead + log(alive)",
    ],
)
def test_the_outcome_is_refused_as_a_predictor(formula):
    with pytest.raises(ho.InputError, match="is on both sides"):
        fit(formula, TRIALS, family="binomial")


@pytest.mark.parametrize(
    "formula", ["cbind(dead, n - dead) ~ n", "cbind(dead, alive) ~ log(alive + dead)"]
)
def test_the_number_of_trials_may_be_a_predictor(formula):
    assert fit(formula, TRIALS, family="binomial").n_params == 2


def test_by_may_name_a_column_of_the_test_table(rng, tmp_path):
    table = pd.DataFrame({"g": np.arange(60) // 5, "site": np.arange(60) // 10})
    table["y"] = rng.normal(size=12)[table.g] + rng.normal(size=60)
    fit = ho.fit("y ~ (1|g)", table[:30], seed=1, draws=300)
    test = table[30:].assign(y=lambda own: own.y.mask(own.index == 31))
    test.to_csv(tmp_path / "test.csv", index=False)
    for name in ("g", "site"):
        labelled = ho.lppd(fit, data=test, by=test.dropna()[name].to_numpy())
        for data in (test, tmp_path / "test.csv"):
            assert ho.lppd(fit, data=data, by=name).elpd == pytest.approx(labelled.elpd)
