import conjugate
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from synthetic import codes

import heldout as ho

DATA = conjugate.plain()
ROWS = np.arange(40)


def refit_function(data):
    def fit_and_score(train, test):
        return data.log_lik(data.sample(train, 0).reshape(-1, 4), test)

    return fit_and_score


def exact(data, folds):
    return np.array([data.exact([i], folds != folds[i]) for i in ROWS])


def folds_used(n_obs, **options):
    tests = []

    def record(train, test):
        assert sorted([*train, *test]) == list(range(n_obs))
        tests.append(test)
        return np.random.default_rng(0).normal(0, 0.1, size=(1000, len(test)))

    ho.kfold(record, **options)
    return tests


@pytest.mark.parametrize(
    "source",
    [DATA.model(sampler=True), DATA.model(), refit_function(DATA)],
    ids=["sampler", "bare", "function"],
)
def test_five_folds_match_the_closed_form(source):
    score = ho.kfold(source, k=5, n_obs=40)
    expected = exact(DATA, score.pointwise.fold)
    assert_allclose(score.pointwise.elpd, expected, atol=0.1)
    assert score.elpd == pytest.approx(expected.sum(), abs=4 * score.mcse)
    assert_array_equal(np.bincount(score.pointwise.fold), 8)


def test_as_many_folds_as_rows_is_exact_loo():
    data = conjugate.with_outlier()
    score = ho.kfold(data.model(sampler=True), k=40)
    assert_allclose(score.pointwise.elpd, data.exact_loo(), atol=0.06)


@pytest.mark.parametrize("sampler", [True, False])
def test_an_influential_held_out_point_is_bridged(sampler):
    data, folds = conjugate.with_outlier(), ROWS % 4
    score = ho.kfold(data.model(sampler=sampler), folds=folds)
    assert_allclose(score.pointwise.elpd, exact(data, folds), atol=0.15)
    assert score.pointwise.method[5] != "refit"


def test_a_plain_average_of_it_is_flagged():
    data, folds = conjugate.with_outlier(), ROWS % 4
    with pytest.warns(ho.HeldoutWarning, match="probably too low"):
        score = ho.kfold(refit_function(data), folds=folds)
    assert score.pointwise.elpd[5] < exact(data, folds)[5] - 5
    assert not score.pointwise.reliable[5]


@pytest.mark.parametrize("source", [DATA.model(sampler=True), refit_function(DATA)])
def test_groups_are_held_out_and_scored_whole(source):
    groups = (ROWS * 7) % 10
    score = ho.kfold(source, k=4, by=groups)
    fold = score.pointwise.fold
    expected = [DATA.exact(groups == g, fold[groups] != fold[g]) for g in range(10)]
    assert score.unit == "group"
    assert_allclose(score.pointwise.elpd, expected, atol=0.15)


def test_groups_not_a_multiple_of_k(hard_inputs):
    groups = hard_inputs.groups_not_multiple_of_k()
    tests = folds_used(21, k=5, by=groups)
    assert sorted(map(len, tests)) == [3, 3, 3, 6, 6]
    assert sum(len(set(groups[test])) for test in tests) == 7


def test_a_singleton_stratum(hard_inputs):
    strata = hard_inputs.singleton_stratum()
    tests = folds_used(12, k=3, stratify=strata)
    assert [len(test) for test in tests] == [4, 4, 4]
    assert [(strata[test] == 0).sum() for test in tests] == [2, 2, 2]


@pytest.fixture(scope="module")
def table():
    level = np.where(ROWS == 3, "rare", np.where(ROWS % 2, "a", "b"))
    return pd.DataFrame({"y": DATA.y, "x": DATA.x[:, 1], "z": DATA.x[:, 2], "level": level})


def test_models_share_their_folds_even_when_shuffled(table):
    a, b = (
        ho.fit("y ~ x", table, seed=1),
        ho.fit("y ~ x + z", table.sample(frac=1, random_state=0), seed=2),
    )
    ranking = ho.compare({"a": a, "b": b}, criterion="kfold", k=4)
    assert_array_equal(*(row.aligned(row.score.pointwise.fold) for row in ranking.models))
    assert "different_folds" not in codes(ranking)
    assert "different_folds" in codes(
        ho.compare({"a": ho.kfold(a, k=4), "b": ho.kfold(b, k=4, seed=5)})
    )


def test_a_level_seen_only_in_the_held_out_fold(table):
    fit = ho.fit("y ~ x + level", table, seed=1)
    score = ho.kfold(fit, k=5, stratify="level")
    assert score.pointwise.elpd[3] == pytest.approx(ho.loo(fit).pointwise.elpd[3], abs=0.2)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"k": 1}, "2 or more"),
        ({"k": 41}, "more folds"),
        ({"k": 5, "by": ROWS % 4}, r"more folds \(5\) than groups \(4\)"),
        ({"by": np.zeros(40)}, "single group"),
        ({"folds": ROWS[1:]}, "40 observations"),
        ({"folds": np.where(ROWS == 2, np.nan, ROWS % 3)}, "no label for observation 2"),
        ({"folds": ROWS % 3, "by": ROWS // 4}, "varies within the group"),
    ],
)
def test_bad_folds(options, problem):
    with pytest.raises(ho.InputError, match=problem):
        ho.kfold(DATA.model(), **options)


def test_bad_sources():
    with pytest.raises(ho.InputError, match="draws alone"):
        ho.kfold(np.zeros((100, 4)))
    with pytest.raises(ho.InputError, match="pass n_obs"):
        ho.kfold(refit_function(DATA))
    with pytest.raises(ho.InputError, match=r"Fold 0.*40 columns for 4 test"):
        ho.kfold(lambda train, test: np.zeros((100, 40)), n_obs=40)
