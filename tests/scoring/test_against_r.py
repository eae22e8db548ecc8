import numpy as np
import pytest
from numpy.testing import assert_allclose
from synthetic import ENGINES, R_LOO, r_log_lik

import heldout as ho
from heldout.core.mixing import effective_size, r_hat

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
every_case = pytest.mark.parametrize("case", R_LOO["cases"].values(), ids=R_LOO["cases"])


def source(case):
    return r_log_lik(case) if case["by_chain"] else r_log_lik(case)[0]


@every_case
@pytest.mark.parametrize("engine", ENGINES)
def test_loo(case, engine):
    score = ho.loo(source(case), engine=engine)
    for name in ("elpd", "p", "pareto_k", "mcse", "ess", "r_eff"):
        assert_allclose(getattr(score.pointwise, name), case[name], rtol=0, atol=1e-8, err_msg=name)
    assert score.se == pytest.approx(case["se"], abs=1e-8)
    assert score.ic == pytest.approx(-2 * sum(case["elpd"]), abs=1e-8)


@every_case
@pytest.mark.parametrize("engine", ENGINES)
def test_waic(case, engine):
    pointwise = ho.waic(source(case), engine=engine).pointwise
    assert_allclose(pointwise.elpd, case["elpd_waic"], rtol=0, atol=1e-8)
    assert_allclose(pointwise.p, case["p_waic"], rtol=0, atol=1e-8)


@every_case
def test_convergence_statistics(case):
    draws = np.array(case["sd"])
    assert r_hat(draws) == pytest.approx(case["r_hat_of_sd"], abs=1e-8)
    assert effective_size(draws) == pytest.approx(case["ess_of_sd"], abs=1e-8)


def test_the_cases_span_light_and_heavy_tails():
    k = np.concatenate([case["pareto_k"] for case in R_LOO["cases"].values()])
    assert k.min() < 0
    assert k.max() > 1.5


@pytest.mark.parametrize("method", ["psis", "tis", "is"])
def test_importance_weights(method):
    expected = R_LOO["importance"]
    weights = ho.psis(expected["log_ratios"], r_eff=[1, 0.4], method=method)
    assert_allclose(weights.log_weights, expected[method], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("method", "key", "tolerance"),
    [
        ("stacking", "stacking", 1e-3),
        ("pseudo-bma", "pseudo_bma", 1e-10),
        ("pseudo-bma+", "pseudo_bma_plus", 0.04),
    ],
)
def test_comparison(method, key, tolerance):
    expected = R_LOO["comparison"]
    models = {name: r_log_lik(model)[0] for name, model in expected["models"].items()}
    ranking = ho.compare(models, weights=method, seed=1)
    assert list(ranking) == expected["order"]
    for name in ("elpd_diff", "se_diff"):
        assert_allclose([getattr(row, name) for row in ranking.models], expected[name], atol=1e-8)
    assert_allclose([ranking[name].weight for name in models], expected[key], atol=tolerance)
