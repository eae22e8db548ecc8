"""Power-scaling, against posteriors that are normal at every power."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from linear import Linear
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import rel_entr
from synthetic import codes

import heldout as ho
from heldout.cli.main import main

POWERS = (0.5, 1, 2)


def exact_sensitivity(linear, part, grid):
    """The paper's finite difference of the cumulative Jensen-Shannon distance, by quadrature."""

    def tails(power):
        mean, covariance = linear.posterior(**{part: power})
        law = stats.norm(mean[0], covariance[0, 0] ** 0.5)
        return np.array([law.cdf(grid), law.sf(grid)])

    def distance(p, q):
        divergence = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum(axis=1) / np.log(2)
        return np.sqrt(divergence / (p + q).sum(axis=1)).max()

    return sum(distance(tails(1), tails(power)) for power in (1 / 1.01, 1.01)) / (2 * np.log2(1.01))


@pytest.mark.parametrize(
    ("n", "mean", "sd", "diagnosis"),
    [(30, 1, 10, "none"), (10, 2, 0.5, "prior-data conflict"), (1, 0, 0.2, "weak likelihood")],
)
def test_sensitivities_equal_the_closed_form(n, mean, sd, diagnosis):
    linear = Linear(np.ones((n, 1)), np.full(n, float(mean)), sd)
    model = linear.model(10_000)
    result = ho.sensitivity(model)
    row, grid = result.to_pandas().iloc[0], np.linspace(model.points.min(), model.points.max(), 999)
    for part in ("prior", "likelihood"):
        assert row[part] == pytest.approx(exact_sensitivity(linear, part, grid), rel=0.04)
    for word, power in (("weaker", 0.5), ("stronger", 2)):
        centre, covariance = linear.posterior(power)
        exact = centre[0], covariance[0, 0] ** 0.5
        assert_allclose(row[[f"mean_{word}", f"sd_{word}"]].tolist(), exact, atol=0.06 * row.sd)
    assert (row.diagnosis, result.robust) == (diagnosis, diagnosis == "none")


def rivals(kind):
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(40), rng.normal(size=40)])
    if kind == "repaired":
        x[7, 1] = 14
    y = x @ [0.5, 0.35] + rng.normal(size=40)
    if kind != "integrated":
        return Linear(x, y, 0.4), Linear(x[:, :1], y, 0.4)
    y += 2 * rng.normal(size=40)
    sds = np.r_[0.6, 0.6, np.full(40, 2.0)]
    return Linear(np.hstack([x, np.eye(40)]), y, sds, 2), Linear(x, y, 0.6)


@pytest.mark.parametrize("kind", ["plain", "repaired", "integrated"])
def test_scores_under_scaled_priors_equal_those_of_refits(kind):
    linears = dict(zip("ab", rivals(kind), strict=True))
    models = {name: linear.model() for name, linear in linears.items()}
    assert kind == "plain" or kind in codes(ho.loo(models["a"]))
    table = ho.sensitivity(models).to_pandas()
    for name, linear in linears.items():
        found, exact = table.loc[name], np.array([linear.loo(power) for power in POWERS])
        assert (np.abs(found.elpd - exact) < 3.5 * found.mcse).all()
        # The errors at the three powers are largely shared, so the changes are known better.
        assert_allclose(np.diff(found.elpd), np.diff(exact), atol=0.07)
    assert np.ptp([linears["a"].loo(power) for power in POWERS]) > 0.12


def test_a_verdict_that_rests_on_the_prior(tmp_path):
    y = 0.75 + np.tile([-0.6, 0.6], 20)
    tight, loose, absurd = (Linear(np.ones((40, 1)), y, sd).model() for sd in (0.17, 10, 0.001))
    result = ho.sensitivity({"tight": tight, "loose": loose})
    assert result.to_pandas().verdict["tight"].tolist()[::2] == ["similar", "unclear"]
    assert not result.robust
    assert "'tight' depends on the priors" in str(result)
    assert result.parameters().diagnosis["tight"].item() == "prior-data conflict"
    assert ho.sensitivity({"absurd": absurd, "loose": loose}).robust

    result.to_json(tmp_path / "saved.json")
    assert ho.load(tmp_path / "saved.json").to_html() == result.to_html()
    ax = ho.plot.sensitivity(result, ax=Figure().subplots())
    bars = [one.get_segments()[0][:, 0] for one in ax.collections]
    assert_allclose(bars, result.to_pandas().interval["tight"].tolist())


def test_it_says_when_its_weights_fail():
    y = np.random.default_rng(0).normal(size=60)
    many = Linear(np.random.default_rng(1).normal(size=(60, 80)), y, 0.02).model()
    with pytest.warns(ho.HeldoutWarning, match="scaling_failed"):
        result = ho.sensitivity({"many": many, "one": Linear(np.ones((60, 1)), y, 1).model()})
    assert (result.robust, result.reliable) == (False, False)
    assert "could not be checked" in " ".join(str(result).split())
    with pytest.warns(ho.HeldoutWarning, match="noisy_sensitivity"):
        alone = ho.sensitivity(many)
    assert alone.to_pandas().mean_weaker.isna().all()


def test_draws_alone_are_refused():
    model = rivals("plain")[0].model()
    with pytest.raises(ho.InputError, match=r"Model 'b'.*log_prior"):
        ho.sensitivity({"a": model, "b": ho.read(model).to_numpy()})


def test_the_command(tmp_path):
    linear, table = rivals("plain")[0], tmp_path / "table.csv"
    table.write_text("x,y\n" + "".join(map("{},{}\n".format, linear.x[:, 1], linear.y)))
    fit = ["fit", str(table), "y ~ x", "--seed", "1", "--draws", "500", "--sensitivity"]
    assert "No parameter is sensitive" in CliRunner().invoke(main, fit).stdout
    both = CliRunner().invoke(main, [*fit, "y ~ 1", "--json", "--report", str(tmp_path / "r.html")])
    stored = json.loads(both.stdout)
    assert stored["sensitivity"]["robust"]
    assert (
        stored["sensitivity"]["models"][0]["scores"][1]["elpd"]
        == stored["models"][0]["score"]["elpd"]
    )
    assert "Kallioinen" in (tmp_path / "r.html").read_text()
    refused = CliRunner().invoke(main, ["compare", f"a={table}", f"b={table}", "--sensitivity"])
    assert (refused.exit_code, ".stan file" in refused.stderr) == (2, True)


def test_a_counted_row_weighs_as_its_copies_do():
    """Three rows that were each seen ten times have the posterior of the thirty."""
    linear = Linear(np.ones((30, 1)), np.tile([1.0, 2, 3], 10), 0.5)
    whole = linear.model(5000)
    rows = ho.Model(
        draws=whole.points,
        n_obs=3,
        log_density=whole.log_density,
        log_lik=linear.log_lik,
        log_prior=whole.log_prior,
    )
    grid = np.linspace(whole.points.min(), whole.points.max(), 999)
    exact = exact_sensitivity(linear, "likelihood", grid)
    alone = ho.sensitivity(rows, counts=[10] * 3)
    several = ho.sensitivity({"a": rows, "b": rows}, counts=[10] * 3)
    for result in (alone, several):
        assert result.models[0].likelihood[0] == pytest.approx(exact, rel=0.05)


def test_a_stan_prior_that_reads_another_parameter_is_scaled():
    """Only the intercept's prior pulls the slope away from the data."""
    pytest.importorskip("stanli")
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    y = rng.binomial(1, 1 / (1 + np.exp(-1.5 * x)))
    program = """data { vector[40] x; array[40] int y; } parameters { real alpha, beta; }
    model { alpha ~ normal(25 * beta, 10); y ~ bernoulli_logit(alpha + beta * x); }"""
    result = ho.sensitivity(ho.from_stan(program, {"x": x, "y": y}, seed=1))

    alpha, beta = np.meshgrid(np.linspace(-3, 3, 200), np.linspace(-1, 5, 200))
    log_lik = stats.logistic.logcdf((2 * y - 1) * (alpha[..., None] + beta[..., None] * x)).sum(-1)
    for column, power in (("mean_weaker", 0.5), ("mean_stronger", 2)):
        density = np.exp(log_lik + power * stats.norm.logpdf(alpha, 25 * beta, 10))
        due = np.average(beta, weights=density)
        assert result.to_pandas()[column]["beta"] == pytest.approx(due, abs=0.04)
    assert not result.robust
    assert "unscaled_priors" not in codes(result)


def test_a_uniform_prior_is_named_as_unchecked():
    linear = rivals("plain")[0]
    table = {"x": linear.x[:, 1], "y": linear.y, "g": np.arange(len(linear.y)) % 5}
    bounded = ho.sensitivity(ho.fit("y ~ x", table, priors={"x": stats.uniform(-9, 9)}, seed=1))
    (finding,) = (one for one in bounded.findings if one.code == "unscaled_priors")
    assert "flat in x," in finding.message
    assert "sensitive to the prior." not in " ".join(str(bounded).split())
    assert "unscaled_priors" not in codes(ho.sensitivity(ho.fit("y ~ x + (x|g)", table, seed=1)))
