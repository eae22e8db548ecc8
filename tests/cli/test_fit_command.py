"""What `heldout fit` adds to the library."""

import gzip
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import heldout as ho
from heldout.cli.fit import fit
from heldout.cli.named_formulas import split_name
from heldout.scoring.criteria import every


def run(examples, *arguments):
    return CliRunner().invoke(fit, [str(examples / "hump.csv"), *map(str, arguments)])


def test_the_report_of_one_formula_has_the_criteria(examples, tmp_path):
    run(examples, "y ~ x", "--family", "poisson", "--seed", 1, "--report", tmp_path / "one.html")
    assert "285.4" in (tmp_path / "one.html").read_text()  # The published AIC.


def test_one_formula_is_cross_validated_once(examples):
    with mock.patch.object(every, "psis_loo", wraps=every.psis_loo) as psis_loo:
        result = run(examples, "y ~ x", "--family", "poisson", "--seed", 1, "--verbose")
    assert (psis_loo.call_count, "285.4" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y", "/home/me", "x"], "in quotes"),
        (["y ~ x", "--contrast", "z"], "--contrast z: 'z' is not a column"),
        (["y ~ x", "--test", "absent.csv"], "no such file"),
        (["=y ~ x"], "no name"),
        (["a=y ~ x", "a=y ~ 1"], "a is given twice"),
        (["y ~ x", "--save", __file__], "not a folder"),
        (["y ~ x", "--sheet", "data"], "not a workbook"),
        (["y ~ x", "--separator", "::"], "one character"),
        (["y ~ x", "--encoding", "klingon"], "no encoding"),
        (["y ~ x", "--cluster", "x"], "two formulas"),
        (["y ~ x", "--criterion", "kfold", "--k", 3, "--folds", "y"], "Leave out --k"),
    ],
)
def test_no_argument_is_ignored(examples, arguments, message):
    result = run(examples, *arguments)
    assert (result.exit_code, message in result.output) == (2, True)


@pytest.mark.parametrize(
    "formulas",
    [
        ["null=y ~ 1", "line=y ~ x", "hump=y ~ x + I(x^2)"],
        [f"y ~ x + I(x^2) + offset(x / 1000){more}" for more in ("", " + I(x^3)", " + (x > 0)")],
    ],
)
def test_three_clean_models_fit_in_twenty_lines(examples, formulas):
    result = run(examples, *formulas, "--family", "poisson", "--seed", 1)
    assert (result.exit_code, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) <= 20


@pytest.mark.parametrize(
    "formula", ["y ~ s(x, k=5)", "y == 1 ~ x", "Surv(t, event=d) ~ x", "`a=b` ~ x; sigma ~ x"]
)
def test_a_name_is_told_from_a_formulas_own_equals_signs(formula):
    assert split_name(formula) == (None, formula)
    for name in ("line", "k=3", "<b>it's</b>", "my model (old)", "007"):
        assert split_name(f"{name} = {formula}") == (name, formula)


def test_saved_fits_stay_in_their_folder_and_score_alike(examples, tmp_path):
    names, folder = ["../../a", "A", "-\x1b[2J", "é" * 300], tmp_path / "new" / "fits"
    formulas = [f"{name}=y ~ poly(x, {order})" for order, name in enumerate(names, start=1)]
    result = run(examples, "--family", "poisson", "--json", "--save", folder, "--", *formulas)
    elpd = {row["name"]: row["score"]["elpd"] for row in json.loads(result.stdout)["models"]}
    files = [folder / f"{stem}.fit" for stem in ("a", "A_2", "2J", "é" * 60)]
    assert sorted(one for one in tmp_path.rglob("*") if one.is_file()) == sorted(files)
    for name, file in zip(names, files, strict=True):
        assert ho.loo(ho.load(file)).elpd == pytest.approx(elpd[name])


def test_a_saved_fit_keeps_the_column_of_its_groups(tmp_path):
    content = "y,site\n" + "".join(f"{i * 7 % 11},s{i % 20}\n" for i in range(40))
    CliRunner().invoke(fit, ["-", "a=y ~ 1", "--by", "site", "--save", str(tmp_path)], content)
    assert ho.load(tmp_path / "a.fit").column("site")[1] == "s1"


def test_saving_overwrites_neither_the_table_nor_a_links_target(examples, tmp_path):
    table = shutil.copy(examples / "hump.csv", tmp_path / "a.fit")
    (tmp_path / "b.fit").symlink_to(tmp_path / "elsewhere")
    for name in "ab":
        result = CliRunner().invoke(fit, [str(table), f"{name}=y ~ x", "--save", str(tmp_path)])
        assert (result.exit_code, "would be lost" in result.stderr) == (2, True)
    assert table.read_bytes() == (examples / "hump.csv").read_bytes()


@pytest.fixture
def patients(tmp_path, monkeypatch):
    """Write 150 rows to fit.csv, and return 150 more."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=300), "arm": rng.choice(["a", "b"], 300)})
    table = table.assign(y=1 * (rng.logistic(2 * table.x) > 0), ward=np.arange(300) % 30)
    table[:150].to_csv("fit.csv", index=False)
    return table[150:].reset_index(drop=True)


def on_patients(*options, formulas=("arm=y ~ arm", "x=y ~ x")):
    arguments = ["fit.csv", *formulas, "--family", "bernoulli", "--seed", "1", *options]
    return CliRunner().invoke(fit, arguments, catch_exceptions=False)


def fits_of_patients():
    return {x: ho.fit(f"y ~ {x}", "fit.csv", family="bernoulli", seed=1) for x in ("arm", "x")}


def further(result):
    Path("all.json").write_text(result.stdout)
    for one in json.loads(result.stdout)["further"]:
        Path("one.json").write_text(json.dumps(one))
        yield ho.load("one.json")


@pytest.mark.parametrize("design", [{}, {"cluster": "ward"}, {"by": "ward"}])
def test_a_test_table_is_scored_on_the_rows_that_all_models_have(patients, design):
    patients.assign(x=patients.x.mask(patients.index < 9)).to_csv("new.csv", index=False)
    options = [f"--{option}={column}" for option, column in design.items()]
    ranking, predictions = further(on_patients("--test", "new.csv", "--json", *options))
    fits, complete = fits_of_patients(), patients[9:]
    scores = {x: ho.lppd(one, data=complete, by=design.get("by")) for x, one in fits.items()}
    expected = ho.compare(scores, cluster=complete.ward if "cluster" in design else None)
    assert ranking["arm"].interval == pytest.approx(expected["arm"].interval)
    assert "9 rows of 150" in ranking.findings[0].message
    by_hand = ho.predictions(fits["x"], complete, by="ward" if design else None)
    assert predictions.metrics["auc"] == by_hand.metrics["auc"]
    assert ho.load("all.json").criterion == "loo"


def test_contrasts_and_validation_follow_the_ranking_in_every_output(patients):
    patients.to_csv("new.csv", index=False)
    (effect,) = further(on_patients("--contrast", "x", "--json"))
    assert str(effect) == str(ho.contrast(fits_of_patients(), "x"))
    text = on_patients("--contrast", "x", "--test", "new.csv", "--report", "r.html").stdout
    assert text.startswith("'x' predicts best.")
    for expected in ("The effect of x", "On the test set,", "These are the predictions of"):
        assert expected in " ".join(text.split())
        assert expected in Path("r.html").read_text()


def test_a_test_set_does_not_say_which_model_is_simplest(patients):
    patients.to_csv("new.csv", index=False)
    result = on_patients("--test", "new.csv", "--json", formulas=("y ~ x", "y ~ x + arm"))
    text = " ".join(str(next(further(result))).split())
    assert ("about as well" in text, "fewest" in text) == (True, False)


def test_a_test_table_takes_the_readers_options(patients):
    for name, table in {"fit.csv": pd.read_csv("fit.csv"), "new.csv": patients}.items():
        table.to_csv(name, sep=":", index=False)
    result = on_patients("--test", "new.csv", "--separator", ":", formulas=["y ~ x"])
    assert "150 new observations" in result.stdout


def test_a_bad_test_table_is_refused_with_its_place(patients):
    patients.drop(columns="x").to_csv("short.csv", index=False)
    patients.loc[0, "x"], patients.loc[20, "arm"] = np.nan, "c"
    patients.to_csv("level.csv", index=False)
    for file, message in {"short.csv": "'x'", "level.csv": "21", "fit.csv": "flatter"}.items():
        result = on_patients("--test", file)
        assert (result.exit_code, result.stdout) == (2, "")
        assert f"--test {file}" in result.stderr
        assert message in result.stderr


@pytest.mark.parametrize("options", [("--test", "short.csv"), ("--contrast", "typo")])
def test_a_bad_request_is_refused_before_any_sampling(patients, monkeypatch, options):
    patients.drop(columns="x").to_csv("short.csv", index=False)
    monkeypatch.setattr("heldout.regression.fitting.Fit", lambda *_: pytest.fail("it sampled"))
    result = on_patients(*options)
    assert result.exit_code == 2
    assert " ".join(options) in result.stderr


def test_an_unreliable_validation_fails_under_strict(patients):
    patients.loc[0, ["x", "y"]] = 1e4, 0
    patients.to_csv("new.csv", index=False)
    assert on_patients("--strict", formulas=["y ~ x"]).exit_code == 0
    assert on_patients("--strict", "--test", "new.csv", formulas=["y ~ x"]).exit_code == 3


def test_routine_findings_are_said_once_or_on_request(patients):
    table = pd.read_csv("fit.csv")
    table.assign(x=table.x.mask(table.index < 9)).to_csv("fit.csv", index=False)
    formulas = ("a=y ~ x", "b=y ~ x + (1|ward)")
    brief = on_patients("--by", "ward", formulas=formulas).stdout
    full = on_patients("--by", "ward", "--verbose", formulas=formulas).stdout
    assert brief.count("dropped_rows") == full.count("dropped_rows") == 1
    assert ("* integrated" in brief, "* integrated" in full) == (False, True)


def piped(content, *arguments):
    return CliRunner().invoke(fit, ["-", *arguments, "--criterion", "aic", "--seed", "1"], content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_table_on_standard_input(examples, pack):
    result = piped(pack((examples / "hump.csv").read_bytes()), "y ~ x", "--family", "poisson")
    assert "285.4" in result.stdout


@pytest.mark.parametrize(
    ("name", "cells", "options", "meant"),
    [
        ("x", ["1,200", "3,400", "2,100"], ["--decimal", "."], [1200, 3400, 2100]),
        ("x", ["1.200", "3.400", "2.100"], ["--decimal", ","], [1200, 3400, 2100]),
        ("x", ["02/01/70", "05/01/70", "01/02/70"], ["--date-format", "%d/%m/%y"], [1, 4, 31]),
        ("x", ["19700102", "19700105", "19700201"], ["--date-format", "%Y%m%d"], [1, 4, 31]),
        ("čas", [1, 4, 2], ["--encoding", "cp1250"], [1, 4, 2]),
    ],
)
def test_a_guess_can_be_overridden(name, cells, options, meant):
    def table(values, separator):
        rows = [(name, "y"), *zip(values * 2, [3, 1, 4, 1, 5, 9], strict=True)]
        return "".join(f"{x}{separator}{y}\n" for x, y in rows)

    expected = piped(table(meant, ",").encode(), f"y ~ {name}").stdout
    content = table(cells, ":").encode("cp1250")
    result = piped(content, f"y ~ {name}", "--separator", ":", *options)
    assert (result.exit_code, result.stdout) == (0, expected)


def test_a_row_that_looks_like_a_total_can_be_kept():
    content = "y\n1.25\n2.17\n3.31\n1.94\n2.62\n2.48\n13.77\n"
    assert "standard input, line 8" in piped(content, "y ~ 1").stderr
    assert "7 observations" in piped(content, "y ~ 1", "--keep-totals").stdout
