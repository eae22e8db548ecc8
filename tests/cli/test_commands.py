import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from synthetic import normal_data, normal_mean_log_lik

import heldout as ho
from heldout.cli.main import main

HUMP = str(Path(__file__).parents[2] / "examples" / "hump.csv")
Y = normal_data(120)
A, B = normal_mean_log_lik(Y), normal_mean_log_lik(Y, sd=2, seed=2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


def run(*arguments, status=0):
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize("criterion", ["loo", "waic", "dic", "lppd"])
def test_score_prints_the_librarys_result(criterion):
    expected = getattr(ho, criterion)("a.npy")
    assert run("score", "a.npy", "--criterion", criterion).stdout == f"{expected}\n"
    assert (
        run("score", "a.npy", "--criterion", criterion, "--json").stdout
        == expected.to_json() + "\n"
    )


def test_compare_names_models_by_stem_or_as_told():
    Path("other").mkdir()
    shutil.copy("b.npy", "other/a.npy")
    shutil.copy("b.npy", "sd=2.npy")

    def names(*sources):
        return [model["name"] for model in run_json("compare", *sources)["models"]]

    assert names("b.npy", "a.npy") == ["a", "b"]
    assert names("wide=b.npy", "a*.npy") == ["a", "wide"]
    assert names("a.npy", "other/a.npy") == ["a.npy", "other/a.npy"]
    assert names("a.npy", "sd=2.npy") == ["a", "sd=2"]
    Path("other").rename("sd_0.5")
    assert names("a.npy", "sd_0.5") == ["a", "sd_0.5"]


def test_saved_scores_compare_with_draws():
    Path("saved.json").write_text(run("score", "b.npy", "--json").stdout)
    row = run_json("compare", "a.npy", "saved.json")["models"][1]
    assert row["se_diff"] == ho.compare({"a": A, "b": B})["b"].se_diff
    assert run("score", "saved.json", "--criterion", "loo").stdout == run("score", "b.npy").stdout
    for option in (["--criterion", "waic"], ["--r-eff", 0.5]):
        assert option[0] in run("score", "saved.json", *option, status=2).stderr


def test_ctrl_c_exits_as_a_shell_expects(monkeypatch):
    monkeypatch.setattr(ho, "loo", Mock(side_effect=KeyboardInterrupt))
    assert run("score", "a.npy", status=130).stderr.strip() == "heldout: interrupted"


def test_a_name_outside_the_outputs_encoding_is_spelled_out():
    result = CliRunner(charset="latin-1").invoke(main, ["compare", "模=a.npy", "b.npy"])
    assert r"'\u6a21' predicts best" in result.stdout


def test_labels_and_counts_come_from_a_table():
    Path("rows.csv").write_text(
        "site,n\n" + "".join(f"s{i % 30},{1 + i % 2}\n" for i in range(120))
    )
    by_site = ho.loo(A, by=[f"s{i % 30}" for i in range(120)])
    assert run_json("score", "a.npy", "--by", "rows.csv:site")["elpd"] == by_site.elpd
    counted = ho.loo(A, counts=1 + np.arange(120) % 2)
    assert run_json("score", "a.npy", "--counts", "rows.csv:n")["elpd"] == counted.elpd
    assert "Choose one" in run("score", "a.npy", "--by", "rows.csv", status=2).stderr


def test_an_unreliable_result_warns_and_fails_only_under_strict():
    np.save("short.npy", A[:, :10])
    result = run("score", "short.npy")
    assert "NOT reliable" in result.stdout
    assert result.stderr.count("warning") == 1
    assert json.loads(run("compare", "short.npy", "b.npy", "--strict", "--json", status=3).stdout)
    run("score", "a.npy", "--strict")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["score", "missing.npy"], "missing.npy"),
        (["score", "a.npy", "--r-eff", "-1"], "r_eff"),
        (["compare", "a.npy"], "two models"),
        (["compare", "a.npy", "a.npy"], "Two models are named"),
        (["fit", HUMP, "y ~ z"], "z"),
        (["fit", HUMP, "y ~ x", "y ~ x"], "twice"),
        (["fit", HUMP, "y ~ x", "--k", "5"], "--criterion kfold"),
        (["fit", HUMP, "y ~ x", "--criterion", "lfo"], "--start"),
    ],
)
def test_bad_input_is_a_short_message(arguments, problem):
    result = run(*arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("heldout: error: ")
    assert problem in result.stderr


def test_the_two_eight_schools_files(shared):
    files = [
        shared / "corpus/netcdf" / f"{name}_eight_pymc5.nc" for name in ("centered", "non_centered")
    ]
    text = run("compare", *files, "--r-eff", 1).stdout
    for expected in ("-30.76", "-30.73", "-0.030", "divergences", "high_k"):
        assert expected in text


def test_the_conclusion_comes_first_and_the_criteria_on_request():
    assert run("compare", "b.npy", "a.npy").stdout.startswith("'a' predicts best.")
    arguments = "fit", HUMP, "y ~ x", "y ~ x + I(x^2)", "--family", "poisson", "--seed", 1
    brief, full = run(*arguments).stdout, run(*arguments, "--verbose").stdout
    assert brief.startswith("'y ~ x + I(x^2)' predicts best.")
    assert full.startswith(brief)
    assert ("228.6" in brief, "228.6" in full) == (False, True)  # The published AIC.


def test_fit_takes_a_family_per_formula():
    result = run_json(
        "fit", HUMP, "y ~ x", "y ~ x", "--family", "poisson", "--family", "negbin", "--seed", 1
    )
    assert result["best"] == "y ~ x [negbin]"


@pytest.mark.parametrize("design", [["kfold", "--k", 4], ["lfo", "--start", 60]])
def test_fit_by_refitting(design):
    result = run_json(
        "fit",
        HUMP,
        "y ~ 1",
        "y ~ poly(x, 2)",
        "--family",
        "poisson",
        "--seed",
        1,
        "--criterion",
        *design,
    )
    assert (result["best"], result["criterion"]) == ("y ~ poly(x, 2)", design[0])


def test_small_inputs_load_nothing_heavy():
    script = (
        "import sys; from heldout.cli.main import main\n"
        "main(['compare', 'a.npy', 'b.npy'], standalone_mode=False)\n"
        "print({'numba', 'pandas', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout.splitlines()[-1] == "set()"
