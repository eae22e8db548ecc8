"""Saving a fit, opening it again, and drawing its curves."""

import json
import zipfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import heldout as ho
from heldout.cli.main import main
from heldout.report.plot.effects import effect_panels

SHORT = {"chains": 2, "draws": 400, "seed": 1}


@pytest.fixture
def table(rng):
    x = rng.normal(size=48)
    table = pd.DataFrame(
        {
            "x": x,
            "dose": pd.Categorical(np.tile([30, 10, 20], 16), [30, 10, 20], ordered=True),
            "day": pd.date_range("2020-01-01", periods=48),
            "site $1$": np.repeat(list("abcdef"), 8),
            "y": np.exp(x / 2 + rng.normal(0, 0.3, 48)),
            "n": rng.poisson(np.exp(1 + x / 2)),
            "notes": [1, "two", None, 4.5] * 12,
        },
        index=[f"r{row}" for row in range(48)],
    )
    table.loc["r5", "x"] = np.nan
    return table


@pytest.fixture
def saved(table, tmp_path):
    ho.fit("y ~ x", table, priors={"x": stats.t(3)}, **SHORT).save(
        path := tmp_path / "line.fit", keep=["n", "site $1$"]
    )
    return path


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def with_header(path, **changes):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["heldout-fit.json"] = json.dumps(json.loads(parts["heldout-fit.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("scale(y) ~ s(x) + dose + day + (x|`site $1$`)", {}),
        (
            "n ~ poly(x, 2) + (1|dose)",
            {"family": "poisson", "priors": {"Intercept": stats.t(5, scale=2)}},
        ),
        ("dose ~ x", {"family": "cumulative", "link": "probit", "counts": "n", "prior_sd": 3}),
        ("y ~ . - notes - n", {"method": "laplace", "sigma": 0.4}),
    ],
)
def test_a_loaded_fit_is_the_same_fit(table, tmp_path, formula, options):
    fit = ho.fit(formula, table, **options, **SHORT)
    fit.save(tmp_path / "saved", keep="site $1$")
    loaded, new = ho.load(tmp_path / "saved"), table[:4]
    assert str(loaded.summary()) == str(fit.summary())
    np.testing.assert_array_equal(loaded.predict(new), fit.predict(new))
    np.testing.assert_array_equal(loaded.to_loglik().to_numpy(), fit.to_loglik().to_numpy())
    np.testing.assert_array_equal(loaded.layout.labels, fit.layout.labels)
    np.testing.assert_array_equal(loaded.column("site $1$"), fit.column("site $1$"))
    np.testing.assert_array_equal(loaded.refit(np.arange(40), 1), fit.refit(np.arange(40), 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "format 99.*Upgrade"),
        ({"formula": "y ~ I(x^3)", "priors": {}}, "do not belong to the model"),
        ({"formula": "y ~ x + n"}, "do not belong to the model"),
        ({"priors": {"x": ["describe", [1], {}]}}, "damaged"),
        ({"settings": None}, "damaged"),
    ],
)
def test_a_file_that_was_changed_is_refused(saved, changes, message):
    with_header(saved, **changes)
    with pytest.raises(ho.InputError, match=f"line.fit: .*{message}"):
        ho.load(saved)


def test_a_damaged_file_is_refused(saved):
    content = saved.read_bytes()
    for place in range(100, len(content) - 1000, len(content) // 12):
        for damaged in (content[:place], content[:place] + b"\xff\1" * 99 + content[place + 198 :]):
            saved.write_bytes(damaged)
            with pytest.raises(ho.InputError, match="damaged"):
                ho.load(saved)


def test_an_unused_column_that_cannot_be_read_is_saved_as_text(tmp_path):
    rows = [f"{i};{i % 3};{note}" for i, note in enumerate(["1.5", "2,5"] * 5)]
    (tmp_path / "t.csv").write_text("\n".join(["x;y;note", *rows]))
    ho.fit("y ~ x", tmp_path / "t.csv", **SHORT).save(tmp_path / "t.fit", keep="note")
    assert ho.load(tmp_path / "t.fit").column("note")[:2].tolist() == ["1.5", "2,5"]


def test_a_prior_that_is_code_is_not_saved(table, tmp_path):
    histogram = stats.rv_histogram(([1, 2], [-3, 0, 3]), density=True).freeze()
    with pytest.raises(ho.InputError, match="'x' cannot be saved"):
        ho.fit("y ~ x", table, priors={"x": histogram}, **SHORT).save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_the_commands_read_saved_fits_and_draw_them(table, saved, tmp_path):
    ho.fit("y ~ 1", table.dropna(subset="x"), **SHORT).save(flat := tmp_path / "flat.fit")
    scored = CliRunner().invoke(main, ["score", str(saved), "--json", "--by", "site $1$"])
    assert json.loads(scored.stdout)["elpd"] == ho.loo(ho.load(saved), by="site $1$").elpd
    arguments = ["compare", str(flat), str(saved), "--json", "--report", str(tmp_path / "r.html")]
    assert json.loads(CliRunner().invoke(main, arguments).stdout)["best"] == "line"
    assert "The mean response along x" in (tmp_path / "r.html").read_text()
    assert "to the prior" in CliRunner().invoke(main, ["score", str(saved), "--sensitivity"]).stdout
    with pytest.raises(ho.InputError, match=r"saved fit.*heldout.load"):
        ho.loo(saved)


def test_the_fit_command_takes_links_counts_and_several_formulas(table, tmp_path):
    table.to_csv(path := tmp_path / "table.csv")
    formula = "y ~ x; sigma ~ x"
    options = [
        "--link",
        "identity",
        "--link",
        "log",
        "--counts",
        "n",
        "--criterion",
        "aicc",
        "--seed",
        "1",
        "--json",
    ]
    ranking = json.loads(
        CliRunner().invoke(main, ["fit", str(path), formula, formula, *options]).stdout
    )
    assert ranking["best"] == f"{formula} [gaussian, log]"
    expected = ho.aicc(ho.fit(formula, table, link="log", counts="n", **SHORT)).elpd
    assert ranking["models"][0]["score"]["elpd"] == pytest.approx(expected, abs=1e-4)


def test_the_curve_is_the_posterior_of_the_mean_at_typical_values(table, ax):
    fit = ho.fit("cbind(n, 20 - n) ~ x + y + (1|dose)", table, family="binomial", **SHORT)
    ho.plot.effects(fit, "x", p=0.8, ax=ax)
    (curve, points), draws = ax.lines, {k: v.reshape(-1, 1) for k, v in fit.draws.items()}
    eta = (
        draws["Intercept"]
        + draws["x"] * curve.get_xdata()
        + draws["y"] * np.median(fit.column("y"))
    )
    low, median, high = np.quantile(special.expit(eta), [0.1, 0.5, 0.9], axis=0)
    np.testing.assert_allclose(curve.get_ydata(), median)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((low.min(), high.max()))
    np.testing.assert_array_equal(points.get_ydata(), fit.y / 20)


@pytest.mark.parametrize("x", ["x", "day", "site $1$"])
def test_several_fits_share_a_plot(table, ax, x):
    formulas = {"_$a": "log(y) ~ x + day + `site $1$`", "flat": "y ~ 1"}
    ho.plot.effects({name: ho.fit(f, table, **SHORT) for name, f in formulas.items()}, x, ax=ax)
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["_$a: back-transformed mean", "flat"]
    assert ax.get_xlabel() == x
    np.testing.assert_allclose(ax.lines[1].get_ydata(), table["y"].mean(), atol=0.03)
    assert 0.6 < np.median(ax.lines[0].get_ydata()) < 1.6
    ax.figure.draw_without_rendering()


def test_each_category_has_its_probability(table, ax):
    fit = ho.fit("dose ~ x", table, family="categorical", **SHORT)
    ho.plot.effects(fit, ax=ax)
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines[:3]), 1, atol=0.1)
    with pytest.raises(ho.InputError, match=r"not 'y'\. Choose x"):
        ho.plot.effects(fit, "y")
    with pytest.raises(ho.InputError, match="same response"):
        ho.plot.effects([fit, ho.fit("y ~ x", table, **SHORT)])


@pytest.mark.parametrize(
    "rivals",
    [
        {"cbind(n, 20 - n) ~ x": "binomial", "n ~ x": "poisson"},
        {"dose ~ x": "cumulative", "dose ~ 1": "categorical"},
        {"I(n > 2) ~ x": "bernoulli", "n ~ x": "poisson"},
    ],
)
def test_curves_on_different_scales_do_not_share_an_axis(table, ax, rivals):
    fits = {text: ho.fit(text, table, family=family, **SHORT) for text, family in rivals.items()}
    with pytest.raises(ho.InputError, match="on one scale"):
        ho.plot.effects(fits)
    (panel,) = effect_panels(fits)
    panel.draw(ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["mean"]


def test_the_axis_names_what_is_drawn(table, ax):
    ho.plot.effects(ho.fit("log(y/(n + 1)) ~ x", table, **SHORT), ax=ax)
    assert ax.get_ylabel().startswith("y / (n + 1")
