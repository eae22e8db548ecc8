"""Options and models whose rows are in different orders, against the same call on ordered rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import codes, normal_data, normal_mean_log_lik

import heldout as ho

N = 60
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=N), "site": np.arange(N) // 5, "fold": np.arange(N) % 3})
TABLE["y"] = TABLE.x + rng.normal(size=12)[TABLE.site] + rng.normal(size=N)
SORTED = TABLE.sort_values("x")
A = normal_mean_log_lik(normal_data(N))
B = normal_mean_log_lik(normal_data(N), sd=1.3, seed=2)


def fit(table, formula="y ~ x"):
    return ho.fit(formula, table, seed=1)


def labelled(values, labels):
    return xr.DataArray(values, dims=("chain", "draw", "obs"), coords={"obs": labels})


@pytest.mark.parametrize(
    ("table", "by"),
    [
        (SORTED, TABLE.site),
        (SORTED, SORTED.site),
        (SORTED[["x", "y"]], TABLE.site),
        (TABLE, SORTED.site),
        (TABLE[["x", "y"]], SORTED.site),
        # Here the labels mislead, and the table's own column shows it.
        (SORTED, SORTED.site.reset_index(drop=True)),
        (SORTED.reset_index(drop=True), SORTED.site),
        (SORTED.to_dict("list"), SORTED.site),
    ],
)
# One site's k is near the limit, and a repair would depend on the order of the sites.
@pytest.mark.filterwarnings("ignore:.*high_k:heldout.HeldoutWarning")
def test_a_series_follows_its_rows(table, by):
    expected = ho.loo(fit(TABLE), by="site", repair=False).pointwise.elpd
    found = ho.loo(fit(table), by=by, repair=False).pointwise.elpd
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_series_may_cover_rows_that_were_not_fitted():
    gaps = TABLE.assign(x=TABLE.x.mask(TABLE.index % 7 == 0))
    for model in (fit(gaps), fit(gaps.dropna()), fit(gaps.sort_values("y"))):
        expected = ho.loo(model, by="site", repair=False).elpd
        for by in (TABLE.site.rename(None), gaps.dropna().site.sample(frac=1, random_state=1)):
            assert ho.loo(model, by=by, repair=False).elpd == expected
    with pytest.raises(ho.InputError, match="by is shaped"):
        ho.loo(fit(gaps.dropna().reset_index(drop=True)), by=TABLE.site)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ho.loo(labelled(A, np.arange(N)), by=SORTED.site),
        lambda: ho.loo(fit(SORTED[["x", "y"]].to_dict("list")), by=SORTED.site),
        lambda: ho.loo(labelled(A, np.arange(1, N + 1)), by=SORTED.site),
        lambda: ho.loo(fit(SORTED.set_index("fold")), by=TABLE.set_index("fold").site),
        lambda: ho.compare({"a": A, "b": labelled(B, SORTED.index)}),
    ],
)
def test_label_against_position_is_refused_where_nothing_decides(call):
    with pytest.raises(ho.InputError, match="another order"):
        call()


@pytest.mark.filterwarnings("ignore:.*neighbours_decide")  # The rows of a site are alike.
def test_the_observed_data_decide_between_label_and_position():
    renumbered = SORTED.reset_index(drop=True)
    expected = ho.compare({"a": fit(TABLE), "b": fit(TABLE, "y ~ 1")})["b"].se_diff
    for first, second in ((SORTED, TABLE), (SORTED, renumbered), (renumbered, SORTED)):
        ranking = ho.compare({"a": fit(first), "b": fit(second, "y ~ 1")})
        assert ranking["b"].se_diff == pytest.approx(expected, abs=0.05)
        assert "paired_by_position" not in codes(ranking)


def test_rows_that_a_sampler_numbered_anew_pair_by_their_data():
    gaps = TABLE.assign(y=TABLE.y.mask(TABLE.index % 7 == 0))
    terms = ho.read(fit(gaps.dropna(), "y ~ 1"))
    renumbered = replace(ho.read(terms.to_numpy()), y=terms.y)
    expected = ho.compare({"a": fit(gaps), "b": terms}, repair=False)["b"].se_diff
    assert ho.compare({"a": fit(gaps), "b": renumbered}, repair=False)["b"].se_diff == expected


@pytest.mark.parametrize("option", ["folds", "stratify"])
@pytest.mark.parametrize("given", [TABLE.fold, TABLE.fold.to_numpy(), SORTED.fold])
def test_folds_follow_each_observation(option, given):
    models = {"a": fit(TABLE), "b": fit(SORTED)}
    ranking = ho.compare(models, criterion="kfold", k=3, **{option: given})
    assert "different_folds" not in codes(ranking)
    assert abs(ranking.models[1].elpd_diff) < 0.3


def test_options_pass_between_labelled_models_behind_a_plain_one():
    names, order = np.array([f"row {i}" for i in range(N)]), SORTED.index.to_numpy()
    models = {"plain": A - 1, "a": labelled(B, names), "b": labelled(B, names)[..., order]}
    ranking = ho.compare(models, by=TABLE.site.to_numpy(), repair=False)
    assert ranking["a"].score.elpd == pytest.approx(ranking["b"].score.elpd)


def test_tables_and_stacked_series_match_a_grid():
    coords = {"site": list("abcdefghijkl"), "day": np.arange(5) * 7}
    grid = xr.DataArray(A.reshape(4, -1, 12, 5), dims=("chain", "draw", *coords), coords=coords)
    values = pd.DataFrame(rng.normal(size=(12, 5)), *coords.values()).rename_axis(
        index="site", columns="day"
    )
    expected = ho.loo(A, log_jacobian=values.to_numpy().ravel()).pointwise.elpd
    for given in (values.iloc[::-1, ::-1], values.stack().iloc[::-1], values.unstack()):
        np.testing.assert_allclose(ho.loo(grid, log_jacobian=given).pointwise.elpd, expected)


def test_predictions_take_y_and_y_rep_by_label():
    model = fit(SORTED)
    terms = labelled(ho.read(model).to_numpy(), SORTED.index)
    y_rep = labelled(model.predict(), SORTED.index)
    expected = ho.predictions(terms, y=SORTED.y.to_numpy(), y_rep=y_rep.values).mean
    found = ho.predictions(terms, y=TABLE.y, y_rep=y_rep.sortby("obs"))
    np.testing.assert_array_equal(found.mean, expected)
    assert found.metrics["r2"].value == pytest.approx(
        ho.predictions(model, y=TABLE.y).metrics["r2"].value, abs=0.02
    )


def test_integrate_takes_its_groups_by_label():
    eta, sd = np.broadcast_to(SORTED.x, (50, N)), np.linspace(0.5, 1, 50)
    expected = ho.integrate(SORTED.y.values, eta, sd, SORTED.site.values, sigma=1.0).to_numpy()
    np.testing.assert_array_equal(
        ho.integrate(SORTED.y, eta, sd, TABLE.site, sigma=1.0).to_numpy(), expected
    )


def test_groupings_of_equal_sizes_are_told_apart(tmp_path):
    ho.loo(A, by=np.arange(N) // 2).to_json(tmp_path / "a.json")
    with pytest.raises(ho.InputError, match="different members"):
        ho.compare({"a": tmp_path / "a.json", "b": ho.loo(B, by=np.arange(N) % 30)})
    assert ho.compare({"a": tmp_path / "a.json", "b": ho.loo(B, by=np.arange(N) // 2)}).best == "a"


def test_binomial_fits_with_different_trials_are_refused():
    table = {"y": rng.binomial(5, 0.4, N), "five": np.full(N, 5), "nine": np.full(N, 9)}
    fits = [ho.fit(f"cbind(y, {n} - y) ~ 1", table, family="binomial") for n in ("five", "nine")]
    with pytest.raises(ho.InputError, match="numbers of trials differ"):
        ho.compare(fits)


def test_digests_of_the_data_are_compared_within_one_recipe():
    def scores(*digests):
        return [replace(ho.loo(one), y_hash=h) for one, h in zip((A, B), digests, strict=True)]

    with pytest.raises(ho.InputError, match="yhash"):
        ho.compare(scores("brms:1", "brms:2"))
    assert ho.compare(scores("brms:1", "rstanarm:2")).best == "model 1"
