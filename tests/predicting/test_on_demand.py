"""A report's predictions start from the work that the comparison has done."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import heldout as ho
from heldout.predicting import plans
from heldout.repair import schedule


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    table = {"x": np.r_[rng.normal(size=29), 9], "g": np.arange(30) // 3}
    table["y"] = rng.poisson(np.exp(1 + 0.7 * np.minimum(table["x"], 3)))
    formulas = {"null": "y ~ 1", "x": "y ~ x", "g": "y ~ 1 + (1|g)"}
    return {n: ho.fit(f, table, family="negbin", seed=1, draws=500) for n, f in formulas.items()}


def predicted(fits, monkeypatch, **options):
    """Return the best model's name and predictions, and whether LOO was computed again for them."""
    ranking, again, psis_loo = ho.compare(fits, **options), [], plans.psis_loo
    with monkeypatch.context() as patch:
        patch.setattr(plans, "psis_loo", lambda data: again.append(1) or psis_loo(data))
        return ranking.best, ranking.predict_best(), bool(again)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize("names", [("null", "x"), ("x", "null"), ("g", "null")])
def test_the_best_model_s_loo_is_not_computed_twice(fits, names, monkeypatch):
    best, found, again = predicted({name: fits[name] for name in names}, monkeypatch)
    afresh = ho.predictions(fits[best])
    assert not again
    assert best == "null" or set(found.method) != {"psis"}
    assert_allclose(found.pit, afresh.pit, atol=0.03)
    assert_allclose(found.mean[found.method == "psis"], afresh.mean[found.method == "psis"])


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_it_is_where_the_score_s_weights_will_not_do(fits, monkeypatch):
    two = {name: fits[name] for name in ("null", "x")}
    assert predicted(two, monkeypatch, r_eff=0.5)[2]
    monkeypatch.setattr(schedule, "_KEPT_VALUES", 0)
    assert predicted(two, monkeypatch)[2]
