from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import heldout as ho

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture(scope="session")
def hump_table():
    return str(Path(__file__).parents[2] / "examples" / "hump.csv")


@pytest.fixture(scope="session")
def hump_fits(hump_table):
    formulas = ("y ~ 1", "y ~ x", "y ~ x + I(x^2)", "y ~ x + I(x^2) + I(x^3)")
    return [ho.fit(formula, hump_table, family="poisson", seed=11) for formula in formulas]


@pytest.fixture(scope="session")
def hump(hump_fits):
    return ho.compare(hump_fits)


@pytest.fixture(scope="session")
def awkward():
    """Names and labels that HTML, mathtext, LaTeX, Markdown or a spreadsheet would interpret."""
    names = ["<script>alert(1)</script>", r"$\broken{$ & 5%_#", "=1+1", "[a](b) | *c*\x1b[31m"]
    labels = [f"$\\no{{{i}$ <i>" for i in range(120)]
    rng = np.random.default_rng(0)
    return ho.compare(
        {
            name: ho.Score.from_pointwise(rng.normal(-1 - rank, size=120), labels=labels)
            for rank, name in enumerate(names)
        }
    )


@pytest.fixture(scope="session")
def million():
    rng, scores = np.random.default_rng(0), {}
    for name, spread in (("narrow", 0.5), ("wide", 0.6)):
        score = ho.Score.from_pointwise(-1 - spread * rng.normal(size=1_000_000) ** 2)
        k = rng.normal(0.1, 0.08, score.n_obs)
        k[123_456] = 0.69
        scores[name] = replace(score, pointwise=replace(score.pointwise, pareto_k=k))
    return ho.compare(scores, weights="pseudo-bma")


@pytest.fixture(scope="session")
def thirty():
    rng = np.random.default_rng(0)
    y, log_liks = rng.normal(size=100), {}
    for size in range(30):
        sd = 1 + size / 40
        mean = y.mean() + sd * rng.normal(size=(500, 1)) / 10
        formula = "abundance ~ " + " + ".join(f"covariate_{j}" for j in range(size + 1))
        log_liks[formula] = -0.5 * ((y - mean) / sd) ** 2 - np.log(sd)
    return ho.compare(log_liks)
