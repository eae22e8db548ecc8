import numpy as np
import pandas as pd
import pytest
from models.adapters import problems as known
from models.adapters.runs import as_run
from numpy.testing import assert_allclose
from scipy import stats
from synthetic import codes

import heldout as ho

bmb = pytest.importorskip("bambi")
pytensor = pytest.importorskip("pytensor")
pytestmark = pytest.mark.filterwarnings("error::FutureWarning:heldout")


def fitted(model, draws, chains, **options):
    return model.fit(
        draws, tune=400, chains=chains, cores=1, random_seed=1, progressbar=False, **options
    )


def few_draws(model):
    """For checks that hold at any point."""
    short = {"max_treedepth": 2, "early_max_treedepth": 2}
    return model.fit(10, tune=10, chains=1, random_seed=1, progressbar=False, nuts=short)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group, x = np.arange(48) % 8, 3 + rng.normal(size=48)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(0.4 * x + rng.normal(size=8)[group])))
    kind = np.array(list("abc"))[np.arange(48) % 3]
    return pd.DataFrame({"y": y, "n": y + rng.integers(1, 9, 48), "x": x, "g": group, "kind": kind})


def test_the_draws_are_those_that_bambi_sampled(table, interpreted):
    model = bmb.Model("y ~ x + kind + (x|g)", table, family="poisson")
    idata = few_draws(model)
    adapted = ho.from_bambi(model, idata)
    assert_allclose(adapted.log_density(adapted.flat_points), idata["sample_stats"]["lp"][0])


def test_aliases_and_a_formula_for_sigma_keep_their_draws(table, interpreted):
    model = bmb.Model(bmb.Formula("y ~ x + (1|g)", "sigma ~ x"), table)
    model.set_alias({"mu": {"Intercept": "level", "x": "slope", "1|g": "site", "sigma": "tau"}})
    model.build()
    idata = few_draws(model)
    adapted = ho.from_bambi(model, idata)
    assert_allclose(adapted.log_density(adapted.flat_points), idata["sample_stats"]["lp"][0])


def test_dropped_rows_keep_their_labels(table, interpreted):
    gappy = table.assign(x=table.x.where(table.index != 1), kind=None)
    model = bmb.Model("y ~ x", gappy, family="poisson", dropna=True)
    adapted = ho.from_bambi(model, few_draws(model))
    assert adapted.layout.labels.tolist() == [0, *range(2, 48)]
    assert_allclose(adapted.observations.column("y"), adapted.y)


def test_a_new_group_agrees_with_a_refit(table):
    model = bmb.Model("y ~ x + (1|g)", table, family="poisson")
    adapted = ho.from_bambi(model, fitted(model, 600, 2, target_accept=0.97))
    points = adapted.refit(np.flatnonzero(table.g != 3), 1).reshape(-1, adapted.n_params)
    level, slope, sd = adapted.constrain(points)[
        :, [adapted.names.index(name) for name in ("Intercept", "x", "1|g_sigma")]
    ].T
    own, z = table[table.g == 3], stats.norm.ppf(np.linspace(0.001, 0.999, 500))
    eta = level + slope * (own.x - table.x.mean()).to_numpy()[:, None] + sd * z[:, None, None]
    refitted = np.log(stats.poisson.pmf(own.y.to_numpy()[:, None], np.exp(eta)).prod(axis=1).mean())
    score = ho.loo(adapted, by="g", seed=1)
    assert score.pointwise.elpd[3] == pytest.approx(refitted, abs=0.1)
    assert score.pointwise.lppd[3] > refitted + 0.1


def test_roaches_with_an_intercept_per_row(roaches):
    normal = bmb.Prior("Normal", mu=0, sigma=5)
    effects = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=2.5))
    model = bmb.Model(
        "y ~ root + treatment + senior + offset(log(exposure2)) + (1|row)",
        roaches,
        family="poisson",
        priors={"Intercept": normal, "common": normal, "1|row": effects},
        center_predictors=False,
    )
    score = ho.loo(ho.from_bambi(model, fitted(model, 1000, 2)), seed=1)
    print(f"Bambi {bmb.__version__}: {score.elpd:.2f}")
    assert score.elpd == pytest.approx(-878.55, abs=1)
    assert score.reliable


def test_categories_with_a_factor_keep_their_intercepts(table, interpreted):
    data = table.assign(site=np.array(list("uvw"))[np.arange(48) // 5 % 3])
    model = bmb.Model("kind ~ x + site", data, family="categorical")
    idata = few_draws(model)
    adapted = ho.from_bambi(model, idata)
    assert_allclose(adapted.log_density(adapted.flat_points), idata["sample_stats"]["lp"][0])


def test_weights_enter_only_the_importance_ratio(interpreted):
    data = pd.DataFrame({"y": known.Y, "w": known.WEIGHTS}, index=[f"r{i}" for i in range(20)])
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=known.PRIOR_SD), "sigma": 1.0}
    model = bmb.Model("weighted(y, w) ~ 1", data, priors=priors)
    run = as_run({"Intercept": known.weighted.draws()})
    score = ho.loo(ho.from_bambi(model, run), repair=False)
    assert_allclose(score.pointwise.elpd, known.weighted.loo(), atol=0.02)
    assert score.pointwise.labels[3] == "r3"


def test_an_approximation_is_replaced_by_true_draws():
    data = pd.DataFrame({"y": known.Y, "x": 5 + np.linspace(-1, 1, 20)})
    wide = bmb.Prior("Normal", mu=0, sigma=100)
    model = bmb.Model("y ~ x", data, priors={"Intercept": wide, "x": wide, "sigma": 1.0})
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        approximation = model.fit(inference_method="vi", n=10, progressbar=False)
    score = ho.loo(ho.from_bambi(model, approximation), repair=False)
    design = np.column_stack([np.ones(20), data.x])
    hat = design @ np.linalg.pinv(design)
    spare = 1 - hat.diagonal()
    exact = stats.norm.logpdf((known.Y - hat @ known.Y) / spare, scale=spare**-0.5)
    assert codes(score) == {"resampled"}
    assert score.elpd == pytest.approx(exact.sum(), abs=0.25)


def test_a_hurdle_has_a_point_mass_at_zero(table, interpreted):
    table = table.assign(z=np.where(table.g > 2, table.x, 0))
    model = bmb.Model("z ~ 1", table, family="hurdle_gamma")
    np.testing.assert_array_equal(ho.from_bambi(model, few_draws(model)).is_mass, table.z == 0)
