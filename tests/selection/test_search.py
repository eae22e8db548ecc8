"""A search as users meet it: what it chooses, what it reports, and what it refuses."""

import json
import pickle
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import heldout as ho
from heldout.cli.main import main
from heldout.selection.findings import search_findings
from heldout.selection.validation import Validation


def codes(path):
    return [finding.code for finding in path.findings]


def columns(rng, n, names):
    return pd.DataFrame(rng.normal(size=(n, len(names))), columns=list(names))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    table = columns(rng, 120, ["a", "b <i>", "c", "d"])
    table["twin"] = 2.2 * table.a + rng.normal(size=120) / 50
    return table.assign(y=np.exp(table.a - 0.6 * table["b <i>"] + rng.normal(size=120) / 2))


@pytest.fixture(scope="module")
def path(table):
    return ho.search("log(y) ~ .", table, k=4, seed=1)


def test_bodyfat(shared):
    sizes = "neck + chest + abdomen + hip + thigh + knee + ankle + biceps + forearm + wrist"
    formula = f"siri ~ age + weight + height + {sizes}"
    path = ho.search(formula, shared / "datasets/bodyfat.txt", k=4, max_size=6, seed=1)
    assert path.order[:2] == ("abdomen", "weight")
    assert 2 <= len(path.suggested) <= 4


def test_twins_are_called_interchangeable(path):
    assert set(path.suggested) in ({"a", "b <i>"}, {"twin", "b <i>"})
    assert codes(path) == ["interchangeable"]
    assert "twin for a." in path.findings[0].message or "a for twin." in path.findings[0].message
    assert_allclose(path.stability.sum(axis=1), path.stability.index)
    assert path.stability.loc[2, "b <i>"] == 1


def test_the_formula_can_be_fitted_and_scores_as_reported(path, table):
    assert path[2].elpd == pytest.approx(ho.loo(ho.fit(path.formula, table, seed=1)).elpd, abs=4)
    assert path[5].elpd_diff == pytest.approx(0, abs=1e-3)


def test_predictions_need_only_the_chosen_columns(path, table):
    new = table[list(path.suggested)].head(5)
    draws = path.predict(new)
    x = np.column_stack([np.ones(120), table[list(path.suggested)]])
    beta, (squares,), *_ = np.linalg.lstsq(x, np.log(table.y))
    assert draws.shape == (4, 500, 5)
    assert_allclose(np.log(draws).mean(axis=(0, 1)), x[:5] @ beta, atol=0.06)
    plug_in = stats.lognorm.logpdf(table.y, np.sqrt(squares / 117), scale=np.exp(x @ beta))
    assert path.log_density(table).mean() == pytest.approx(plug_in.mean(), abs=0.02)
    with pytest.raises(ho.InputError, match="There is no column"):
        path.predict(new, size=3)


def test_an_ignored_factor_puts_no_new_row_in_an_empty_cell(rng):
    table = pd.DataFrame({"a": list("pqpqr") * 12, "b": list("yyxxx") * 12})
    table["y"] = rng.normal(5 * (table.a == "r"))
    path = ho.search(ho.fit("y ~ a * b", table, seed=1), k=2)
    means = path.predict({"a": ["p", "r"]}, size=1).mean(axis=(0, 1))
    assert_allclose(means, table.groupby("a").y.mean()[["p", "r"]], atol=0.1)


def test_unconverged_folds_make_it_unreliable(table, monkeypatch):
    monkeypatch.setattr("heldout.selection.validation.r_hat", lambda totals: 1.6)
    with pytest.warns(ho.HeldoutWarning, match="has not converged in 2 of 2 folds"):
        assert not ho.search(ho.fit("log(y) ~ a + c", table, seed=1), k=2).reliable


def test_a_term_that_few_folds_choose_is_called_unstable(path):
    shaky = replace(path, fold_orders=(path.order, path.order[::-1]))
    findings = search_findings(shaky, Validation([], {}, None), {}, [], overshrunk=False)
    assert [finding.code for finding in findings] == ["unstable_choice"]


def test_noise_is_not_flattered(rng):
    """In the sample, the best five of 40 useless columns gain about 8."""
    noise = columns(rng, 60, ["y", *(f"x{j}" for j in range(40))])
    path = ho.search("y ~ .", noise, k=4, max_size=5, seed=1)
    assert (path.suggested, path.formula, codes(path)) == ((), "y ~ 1", ["nothing_predicts"])
    assert path[5].elpd < path[0].elpd + 1
    assert "No term is shown to help" in str(path)


def test_the_interval_allows_for_the_fitted_parameters(rng):
    """Least squares with ten useless columns more has ten effective parameters more."""
    table = columns(rng, 400, "yabcdefghij")
    step = ho.search(ho.fit("y ~ .", table, seed=1), max_size=1)[0]
    assert step.error_diff**2 - step.se_diff**2 == pytest.approx(10, rel=0.3)
    assert np.ptp(step.interval) == pytest.approx(2 * 1.96 * step.error_diff, rel=1e-3)


def test_a_fold_knows_nothing_of_its_own_rows(rng):
    """One row alone makes b look useful, so the fold that holds it out must choose a."""
    table = columns(rng, 40, "aby")
    table["y"] += table.a
    table.loc[0, ["b", "y"]] = 30, 30
    path = ho.search(ho.fit("y ~ a + b", table, seed=1), k=4)
    assert sorted(order[0] for order in path.fold_orders) == ["a", "b", "b", "b"]


def test_terms_enter_whole_and_after_their_parts(rng):
    table = columns(rng, 150, "abcdy").assign(f=rng.choice(list("pqr"), 150))
    table.loc[0, "f"] = "rare"
    table["y"] += 2 * table.a * table.b + 2 * (table.f == "q")
    path = ho.search(ho.fit("y ~ a*b + f + poly(c, 2) + d", table, seed=1), keep="poly(c,2)", k=4)
    for order in (path.order, *path.fold_orders):
        assert order[0] == "poly(c, 2)"
        assert order.index("a:b") > max(order.index("a"), order.index("b"))
    assert set(path.suggested) == {"poly(c, 2)", "a", "b", "a:b", "f"}
    assert path[6].elpd_diff == pytest.approx(0, abs=1e-3)
    with pytest.raises(ho.InputError, match="sizes 1 to 6, since kept terms count"):
        path[0]


def test_a_factor_gains_nothing_by_having_many_levels(rng):
    table = columns(rng, 60, "aby").assign(f=[f"level {i % 40}" for i in range(60)])
    table["y"] += table.a + table.b
    assert ho.search("y ~ .", table, k=2, seed=1).order[2] == "f"


@pytest.mark.parametrize("family", ["student", "binomial", "negbin", "gamma"])
def test_other_families(rng, family):
    table = columns(rng, 100, "abc")
    eta = 0.8 * table.b
    table["y"] = {
        "student": eta + rng.standard_t(2, 100) / 3,
        "binomial": rng.binomial(9, special.expit(eta)),
        "negbin": rng.poisson(rng.gamma(4, np.exp(eta + 2) / 4)),
        "gamma": rng.gamma(4, np.exp(eta)),
    }[family]
    response = "cbind(y, 9 - y)" if family == "binomial" else "y"
    path = ho.search(
        ho.fit(f"{response} ~ a + b + c", table, family=family, draws=300, seed=1), k=3
    )
    assert path.formula == f"{response} ~ b"
    empty = ho.fit(f"{response} ~ 1", table, family=family, draws=300, seed=1)
    assert path.log_density(table, 0).sum() == pytest.approx(ho.lppd(empty).elpd, abs=3)


def test_group_effects_and_offsets_stay(rng):
    table = columns(rng, 120, "abcoy").assign(g=np.arange(120) % 12)
    table["y"] += table.b + table.o + 3 * rng.normal(size=12)[table.g]
    path = ho.search(ho.fit("y ~ a + b + c + offset(o) + (1|g)", table, draws=400, seed=1), k=3)
    assert path.formula == "y ~ b + offset(o) + (1|g)"
    assert path[1].elpd == pytest.approx(ho.loo(ho.fit(path.formula, table, seed=1)).elpd, abs=9)
    with pytest.warns(ho.NewGroupsWarning, match="1 of 2 groups"):
        spreads = path.predict({"b": [0, 0], "o": [0, 0], "g": [0, 99]}).std(axis=(0, 1))
    assert spreads[0] < 1.3 < 2 < spreads[1]


def test_a_smooth_enters_whole_beside_varying_slopes(rng):
    table = columns(rng, 120, "abcy").assign(g=np.arange(120) % 10)
    table["y"] = table.y / 2 + 2 * np.cos(2 * table.a) + table.c * rng.normal(size=10)[table.g]
    path = ho.search(ho.fit("y ~ b + s(a) + (0 + c|g)", table, draws=400, seed=1), k=2)
    assert path.formula == "y ~ s(a) + (0 + c|g)"
    new = {"a": [-1.5, 0, 1.5, 0], "c": [0, 0, 0, 3], "g": [0, 0, 0, 99]}
    with pytest.warns(ho.NewGroupsWarning, match="1 of 2 groups"):
        draws = path.predict(new)
    assert_allclose(draws.mean(axis=(0, 1)), 2 * np.cos(2 * np.array(new["a"])), atol=0.4)
    assert draws[..., 3].std() > 3 * draws[..., 1].std()


def test_a_path_that_is_too_short_says_so(rng):
    table = columns(rng, 60, "abcy")
    table["y"] += 3 * table.a + 2 * table.b
    path = ho.search(ho.fit("y ~ .", table, seed=1), max_size=1, k=3)
    assert (path.suggested, codes(path)) == (("a",), ["short_path"])


def test_an_unreliable_reference_makes_it_unreliable(table):
    with pytest.warns(ho.HeldoutWarning, match="This search is not reliable"):
        path = ho.search("y ~ a + c", table, k=2, draws=10, seed=1)
    assert not path.reliable
    assert "NOT reliable" in str(path)


def test_an_executor_gives_the_same(table):
    class Pickling:
        def submit(self, job):
            future = Future()
            future.set_result(pickle.loads(pickle.dumps(job))())
            return future

    reference = ho.fit("log(y) ~ a + c", table, seed=1)
    assert ho.search(reference, k=3, executor=Pickling()).steps == ho.search(reference, k=3).steps


def test_storage(path, tmp_path):
    stored = json.loads(path.to_json(tmp_path / "path.json"))
    loaded = ho.load(tmp_path / "path.json")
    assert (str(loaded), loaded.steps, stored["formula"]) == (str(path), path.steps, path.formula)
    with pytest.raises(ho.InputError, match="Search again with seed=1"):
        loaded.predict()
    with pytest.raises(ho.InputError, match=r"(?i)searchpath"):
        ho.compare({"a": tmp_path / "path.json", "b": tmp_path / "path.json"})
    for damage in ({"suggested_size": 9}, {"reference_elpd": 1.0}, {"order": ["a"]}, {"steps": []}):
        (tmp_path / "damaged.json").write_text(json.dumps(stored | damage))
        with pytest.raises(ho.InputError, match="is damaged"):
            ho.load(tmp_path / "damaged.json")


def test_the_plot_shows_each_size(path):
    ax = ho.plot.search(path, ax=Figure().subplots())
    assert ax.containers[0].lines[0].get_ydata().tolist() == path.to_pandas().elpd_diff.tolist()
    assert ax.get_xticklabels()[2].get_text() == "b <i>  2"


def test_the_command(table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    arguments = [
        str(tmp_path / "t.csv"),
        "log(y) ~ . - twin",
        "--keep",
        "d",
        "--k",
        "2",
        "--seed",
        "1",
    ]
    result = CliRunner().invoke(main, ["search", *arguments, "--report", str(tmp_path / "r.html")])
    assert "The suggested model is log(y) ~ d + a + `b <i>`." in result.output
    page = (tmp_path / "r.html").read_text()
    assert ("<i>" in page, page.count("<figure>")) == (False, 2)
    assert "Projective inference in high-dimensional problems" in page


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"family": "zip"}, "does not support the zip family"),
        ("y ~ a; sigma ~ c", {}, "does not support a formula for another parameter"),
        ("y ~ 1", {}, "no terms to choose among"),
        ("y ~ a + c", {"keep": ["d"]}, "keep names 'd', which is no term"),
        ("y ~ a*c + d", {"keep": "c:a", "max_size": 3}, "4 or more, since kept terms count"),
        ("y ~ a", {"k": 1}, "from 2 to 120"),
        (None, {}, "takes a formula and a table"),
    ],
)
def test_refusals(table, formula, options, message):
    with pytest.raises(ho.InputError, match=message):
        ho.search(formula, table, **options)


def test_too_few_rows_are_refused(table):
    with pytest.raises(ho.InputError, match="10 complete rows or more, and there are 9"):
        ho.search("y ~ a + c", table.head(9), k=3)


def test_a_fit_takes_no_data(table):
    with pytest.raises(ho.InputError, match="has its own data"):
        ho.search(ho.fit("y ~ a", table, seed=1), table)
