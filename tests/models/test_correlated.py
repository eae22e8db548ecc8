import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import heldout as ho

N = 24
RNG = np.random.default_rng(0)
CORRELATION = 0.7 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
Y = RNG.multivariate_normal(np.ones(N), CORRELATION)


def given_rest(distribution, mean, matrix, rows):
    """log p(Y[rows] | the rest), as the joint density over the rest's."""
    rest = np.setdiff1d(np.arange(N), rows)
    return distribution(Y, mean, matrix) - distribution(
        Y[rest], mean[rest], matrix[np.ix_(rest, rest)]
    )


@pytest.mark.parametrize("df", [None, np.array([3.0, 10.0, 50.0])])
@pytest.mark.parametrize("form", ["covariance", "precision", "function"])
def test_terms_are_conditional_densities(df, form):
    means, matrices = RNG.normal(size=(3, N)), CORRELATION * np.array([0.5, 1, 3])[:, None, None]
    given = {
        "covariance": {"covariance": matrices},
        "precision": {"precision": np.linalg.inv(matrices)},
        "function": {"covariance": lambda draw: matrices[draw]},
    }[form]
    loglik = ho.correlated(Y, means, df=df, **given)
    for draw in range(3):

        def density(y, mean, matrix, draw=draw):
            if df is None:
                return stats.multivariate_normal.logpdf(y, mean, matrix)
            return stats.multivariate_t.logpdf(y, mean, matrix, df[draw])

        parts = density, means[draw], matrices[draw]
        assert_allclose(loglik.to_numpy()[0, draw], [given_rest(*parts, [i]) for i in range(N)])
        assert loglik.joint(np.array([2, 3, 9]))[draw] == pytest.approx(
            given_rest(*parts, [2, 3, 9])
        )


@pytest.fixture(scope="module")
def conjugate_terms():
    """A common mean with a N(0, 1) prior, so that Y is marginally N(0, CORRELATION + 1)."""
    weights = np.linalg.solve(CORRELATION, np.ones(N))
    variance = 1 / (weights.sum() + 1)
    draws = variance * weights @ Y + np.sqrt(variance) * RNG.normal(size=(4, 1000, 1))
    return draws, ho.correlated(Y, draws, covariance=CORRELATION)


def exact(rows):
    return given_rest(stats.multivariate_normal.logpdf, np.zeros(N), CORRELATION + 1, rows)


def test_loo_and_groups_match_the_closed_form(conjugate_terms):
    _, loglik = conjugate_terms
    assert_allclose(ho.loo(loglik).pointwise.elpd, [exact([i]) for i in range(N)], atol=0.02)
    blocks = np.arange(N) // 4
    expected = [exact(np.flatnonzero(blocks == block)) for block in range(6)]
    assert_allclose(ho.loo(loglik, by=blocks).pointwise.elpd, expected, atol=0.04)


def test_dic_uses_the_joint_term(conjugate_terms):
    draws, loglik = conjugate_terms
    deviance = -2 * stats.multivariate_normal.logpdf(Y - draws.reshape(-1, 1), cov=CORRELATION)
    assert ho.dic(loglik).ic == pytest.approx(deviance.mean() + deviance.var(ddof=1) / 2)


def test_conditional_terms_are_never_summed(conjugate_terms):
    from dataclasses import replace

    bare = replace(conjugate_terms[1], joint=None)
    for call in (lambda: ho.loo(bare, by=np.arange(N) % 3), lambda: ho.dic(bare)):
        with pytest.raises(ho.InputError, match="conditional on the other"):
            call()


def test_kfold_and_lfo_condition_on_the_training_rows_alone(conjugate_terms):
    precision = np.linalg.inv(CORRELATION)

    def joint(points, rows):
        slopes, block = ((Y - points) @ precision)[:, rows], precision[np.ix_(rows, rows)]
        return stats.multivariate_normal.logpdf(
            np.linalg.solve(block, slopes.T).T, cov=np.linalg.inv(block)
        )

    model = ho.Model(
        draws=conjugate_terms[0],
        n_obs=N,
        log_density=lambda points: joint(points, np.arange(N)) - points[:, 0] ** 2 / 2,
        log_lik=lambda points, rows: np.array([joint(points, [row]) for row in rows]).T,
        joint=joint,
    )

    def given(row, train):
        omitted = np.setdiff1d(np.arange(N), train)
        others = np.setdiff1d(omitted, [row])
        return exact(omitted) - (exact(others) if len(others) else 0)

    folds = np.arange(N) // 6
    expected = [given(i, np.flatnonzero(folds != folds[i])) for i in range(N)]
    assert_allclose(ho.kfold(model, folds=folds).pointwise.elpd, expected, atol=0.04)
    expected = [given(i, np.arange(i)) for i in range(8, N)]
    assert_allclose(ho.lfo(model, start=8, seed=0).pointwise.elpd, expected, atol=0.04)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either covariance or precision"),
        ({"covariance": np.stack([CORRELATION, -CORRELATION])}, "draw 1 .* not positive definite"),
        ({"precision": np.ones((N, N))}, "not positive definite"),
        ({"covariance": np.linalg.cholesky(CORRELATION)}, "not symmetric"),
        ({"covariance": np.eye(3)}, "24 values"),
        ({"covariance": np.stack([CORRELATION] * 3)}, "do not fit together"),
        ({"covariance": CORRELATION, "df": -1}, "above 0"),
    ],
)
def test_bad_matrices(options, problem):
    with pytest.raises(ho.InputError, match=problem):
        ho.correlated(Y, np.zeros((2, N)), **options)


@pytest.mark.parametrize("shape", [(2, 1), (1, 3)], ids=["by chain", "by draw"])
def test_draws_may_share_their_matrices(shape):
    rng, rows = np.random.default_rng(1), np.array([2, 3, 9])
    means, matrices = rng.normal(size=(2, 3, N)), CORRELATION * rng.uniform(1, 3, (*shape, 1, 1))
    loglik, each = ho.correlated(Y, means, covariance=matrices), matrices + np.zeros((2, 3, 1, 1))
    for at in np.ndindex(2, 3):
        parts = stats.multivariate_normal.logpdf, means[at], each[at]
        assert loglik.to_numpy()[at][5] == pytest.approx(given_rest(*parts, [5]))
        assert loglik.joint(rows).reshape(2, 3)[at] == pytest.approx(given_rest(*parts, rows))
