"""The finding `dependent_residuals`: its level, its power, and what it says."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from linear import Linear
from scipy import special

import heldout as ho
from heldout.core.autocorrelation import Neighbours, likeness
from heldout.results.decoding import decode
from heldout.scoring.dependence.alarm import dependence_of, residuals_of

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "dependence.py"))
N = 100
ROWS = np.arange(N)
ROOT = np.linalg.cholesky(0.5 ** np.abs(ROWS[:, None] - ROWS))


def table(noise, seed=1):
    return STUDY["table"](np.random.default_rng(seed), noise).iloc[:, :8]


def quick(formula, data, **options):
    return ho.fit(formula, data, seed=1, draws=250, **options)


def alarm(result):
    return next((f.message for f in result.findings if f.code == "dependent_residuals"), None)


def test_a_series_raises_it_nine_times_in_ten_and_independent_rows_seldom(rng):
    noise = rng.normal(size=(200, N))
    raised = [
        np.mean([dependence_of(special.ndtr(e), e, None)[1] is not None for e in sets])
        for sets in (noise, noise @ ROOT.T, noise[:40] * np.exp(ROWS / 20))
    ]
    assert raised[0] <= 0.05
    assert raised[1] >= 0.9
    assert raised[2] <= 0.05


def test_the_level_holds_for_a_few_large_groups_and_with_curves_taken_out(rng):
    noise, none = rng.normal(size=(1000, N)), np.zeros(N, dtype=np.intp)
    groups, pairs = Neighbours(ROWS, ROWS % 4), Neighbours.of_pairs(ROWS[1:], ROWS[:-1])
    curves = np.cos(np.outer(ROWS, range(1, 10)) * np.pi / N)
    assert np.mean([likeness(e, groups, none, curves[:, :0]).p_value < 0.01 for e in noise]) < 0.018
    correlations = [likeness(e, pairs, none, curves).correlation for e in noise[:300]]
    assert np.mean(correlations) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("name", STUDY["INDEPENDENT"])
def test_sorting_and_missing_terms_raise_no_alarm(name):
    assert STUDY["alarm_rate"](STUDY["INDEPENDENT"][name], 3) < 0.5


@pytest.mark.parametrize(
    ("noise", "formula", "kind", "words"),
    [
        ("rows", "y ~ x", "time", ["from one row to the next", "near=range(100), radius="]),
        ("date", "y ~ x", "time", ["along 'date'", "near='date', radius="]),
        ("site", "y ~ x", "groups", ["within groups of 'site'", "by='site'"]),
        ("visits", "y ~ x + (1|site)", "time", ["date' within 'site'", "['date', 'factor(site)']"]),
        ("space", "y ~ x", "space", ["nearby 'east' and 'north'", "near=['east', 'north']"]),
    ],
)
def test_it_names_columns_that_the_formula_does_not_use(noise, formula, kind, words):
    score = ho.loo(quick(formula, table(noise)))
    assert [one.kind for one in score.dependence] == [kind]
    assert score.dependence[0].correlation == pytest.approx(0.5, abs=0.3)
    assert all(part in alarm(score) for part in words)
    assert score.reliable
    assert "The residuals are dependent" in str(score)
    assert decode(score.to_json()).dependence == score.dependence


def test_dates_in_a_file_are_found_whatever_their_name(tmp_path):
    data = table("date")[["x", "y", "date"]].rename(columns={"date": "Probenahme"})
    data.to_csv(tmp_path / "table.csv", index=False, date_format="%d %b %Y")
    assert "along 'Probenahme'" in alarm(ho.loo(quick("y ~ x", tmp_path / "table.csv")))


def test_columns_made_from_the_outcome_are_no_groups_and_no_times():
    data = table("none")
    grade, due = pd.qcut(data.y, 8).astype(str), np.exp(3 * data.y).rank() // 1
    data = data.assign(grade=grade, day=due, y=data.y + np.sin(9 * data.y) / 10)
    assert alarm(ho.loo(quick("y ~ 1", data))) is None


def test_copies_of_counted_rows_are_not_neighbours():
    assert alarm(ho.loo(quick("y ~ x", table("none")[["x", "y"]], counts=2 + ROWS % 3))) is None


def test_odd_columns_are_passed_over():
    data, late = table("none")[["x", "y"]], ROWS >= 50
    odd = {
        "time": np.where(late, np.inf, ROWS),
        "lon": np.where(late, np.nan, ROWS),
        "lat": np.where(late, ROWS, np.nan),
        "code": [f"{row % 20:03}" for row in ROWS],
        "lists": [[row] for row in ROWS],
        "mixed": [(row, "2020-13-45", None, 1j)[row % 4] for row in ROWS],
        "when": ["9999-12-31", "0001-01-01"] * 50,
        "unclear": ["01/02/2020", "03/04/2020"] * 50,
        "span": pd.to_timedelta(np.where(late, np.nan, ROWS), "h"),
        "zoned": pd.date_range("2020", periods=N, tz="UTC"),
        "period": pd.period_range("2020", periods=N, freq="M"),
        "nullable": pd.array([None, *ROWS[1:] % 12], "Int64"),
        "flag": pd.array([None, *late[1:]], "boolean"),
        "empty": None,
    }
    assert alarm(ho.loo(quick("y ~ x", data.assign(**odd)))) is None


def test_slight_dependence_in_a_large_table_is_passed_over(rng):
    e = np.convolve(rng.normal(size=50_001), [1, 0.05], "valid")
    assert dependence_of(special.ndtr(e), e, None) == ((), None)


def test_it_is_silent_once_the_question_is_chosen_and_speaks_for_every_other_criterion():
    data = table("date")
    fit = quick("y ~ x", data[["x", "y"]])
    assert alarm(ho.loo(fit)) is None
    assert "nearby" not in alarm(ho.loo(fit, near=data.date, radius=0))
    fit = quick("y ~ x", data)
    assert alarm(ho.loo(fit, near="date", radius=2)) is None
    assert alarm(ho.loo(fit, by="site")) is None
    assert alarm(ho.kfold(fit, near="date", k=2)) is None
    assert alarm(ho.kfold(fit, k=2))
    assert "along 'date'" in alarm(ho.predictions(fit))
    assert alarm(ho.compare([fit, quick("y ~ 1", data)], criterion="aic"))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_model_with_the_correlation_raises_no_alarm(sign):
    y = sign**ROWS * (ROOT @ np.random.default_rng(1).normal(size=N))
    assert alarm(ho.loo(quick("y ~ ar(t)", {"t": ROWS, "y": y}), repair=False)) is None


def test_a_model_that_can_only_be_simulated_is_tested_too():
    assert alarm(ho.loo(Linear(np.ones((N, 1)), table("rows").y.to_numpy(), 5.0).model(250)))


def test_a_flexible_term_that_follows_the_noise_is_called_out_and_a_buffer_ends_its_lead():
    rng = np.random.default_rng(4)
    noise = np.linalg.cholesky(0.8 ** np.abs(ROWS[:, None] - ROWS)) @ rng.normal(size=N)
    fits = {"flat": "y ~ 1", "wiggly": "y ~ poly(t, 5)"}
    fits = {name: quick(formula, {"t": ROWS, "y": noise}) for name, formula in fits.items()}
    with pytest.warns(ho.HeldoutWarning, match="may mislead.*'wiggly' is more flexible"):
        ranking = ho.compare(fits)
    assert "does not speak for new stretches of time" in " ".join(str(ranking).split())
    assert ho.compare(fits, near="t", radius=3)["flat"].verdict != "worse"


def test_a_real_curve_or_a_large_lead_is_not_called_out(rng):
    x, noise = rng.normal(size=N), rng.normal(size=N)
    data = {"t": ROWS, "x": x, "y": 2 * np.sin(ROWS / 8) + noise, "z": 5 * x + ROOT @ noise}
    for formulas in (["y ~ t", "y ~ s(t)"], ["z ~ 1", "z ~ x"]):
        ranking = ho.compare([quick(formula, data) for formula in formulas])
        assert ranking.models[1].verdict == "worse"
        assert "neighbours_decide" not in [one.code for one in ranking.findings]


def test_rows_without_neighbours_show_no_likeness(rng):
    alone = Neighbours(np.arange(58), np.arange(58))
    for residuals in rng.normal(size=(50, 58)):
        assert likeness(residuals, alone, np.zeros(58, int), np.zeros((58, 1))) == (0, 1)


def test_a_tall_fit_s_residuals_lose_nothing_by_their_few_draws():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = x + rng.normal(size=len(x))
    misses = y - np.polyval(np.polyfit(x, y, 1), x)
    residuals = residuals_of(ho.fit("y ~ x", {"x": x, "y": y}, seed=1))
    assert np.var(residuals - special.ndtr(misses / misses.std())) < 1e-4 * residuals.var()
