"""`heldout.integrate` with slopes, against closed forms and sums over a fine grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import heldout as ho

rng = np.random.default_rng(0)
GROUP = rng.permutation(np.r_[np.repeat(np.arange(5), 3), 5])
X, COUNTS = rng.normal(size=(16, 2)), rng.poisson(np.exp(rng.normal(1, 1.2, 16)))
ETA, SD, RHO = (
    rng.normal(1, 0.2, (2, 5, 16)),
    rng.uniform(0.5, 1.5, (2, 5, 3)),
    rng.uniform(-0.8, 0.8, (2, 5)),
)


def check(log_marginal, atol, **arguments):
    rows = ho.integrate(group=GROUP, eta=ETA, **arguments).to_numpy()[1, 2]
    groups = ho.integrate(group=GROUP, eta=ETA, unit="group", **arguments)
    by_label = dict(zip(groups.layout.labels, groups.to_numpy()[1, 2], strict=True))
    for row, group in enumerate(GROUP):
        members = np.flatnonzero(group == GROUP)
        whole, rest = log_marginal(members), members[members != row]
        assert by_label[group] == pytest.approx(whole, abs=atol)
        assert rows[row] == pytest.approx(
            whole - (log_marginal(rest) if len(rest) else 0), abs=atol
        )


def test_two_correlated_slopes_of_a_normal_response():
    corr, design = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]]), np.c_[np.ones(16), X]
    covariance = design @ (corr * np.outer(SD[1, 2], SD[1, 2])) @ design.T + 0.16 * np.eye(16)

    def log_marginal(rows):
        return stats.multivariate_normal(ETA[1, 2, rows], covariance[np.ix_(rows, rows)]).logpdf(
            COUNTS[rows]
        )

    check(log_marginal, 1e-4, y=COUNTS, sd=SD, slopes=X, corr=corr, sigma=0.4)


def test_a_slope_of_counts():
    axis, step = np.linspace(-7, 7, 401, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    covariance = np.outer(SD[1, 2, :2], SD[1, 2, :2]) * [[1, RHO[1, 2]], [RHO[1, 2], 1]]
    masses = stats.multivariate_normal(cov=covariance).logpdf(grid) + 2 * np.log(step)
    terms = stats.poisson.logpmf(COUNTS, np.exp(ETA[1, 2] + grid[:, :1] + grid[:, 1:] * X[:, 0]))
    arguments = {
        "y": COUNTS,
        "sd": SD[..., :2],
        "slopes": X[:, 0],
        "corr": RHO,
        "family": "poisson",
    }
    check(lambda rows: logsumexp(masses + terms[:, rows].sum(axis=1)), 0.02, **arguments)


def test_the_usual_lppd_uses_draws_of_the_effects():
    design = np.c_[np.ones(16), X[:, 0]]
    prior = (GROUP[:, None] == GROUP) * (design @ design.T)
    gain = prior @ np.linalg.inv(prior + np.eye(16))
    exact = stats.norm.logpdf(COUNTS / 5, gain @ COUNTS / 5, np.sqrt(1 + gain.diagonal()))
    terms = ho.integrate(
        COUNTS / 5, np.zeros((4000, 1)), np.ones((4000, 2)), GROUP, slopes=X[:, 0], corr=0, sigma=1
    )
    assert_allclose(ho.lppd(terms).pointwise.lppd, exact, atol=0.1)


def test_labelled_slopes_go_by_their_labels():
    table = pd.DataFrame({"y": COUNTS, "a": X[:, 0], "b": X[:, 1]}, index=list("abcdefghijklmnop"))
    plain, shuffled = (
        ho.integrate(table.y, ETA, SD, GROUP, slopes=slopes, corr=0, sigma=1).to_numpy()
        for slopes in (X, table[["a", "b"]].sort_values("a"))
    )
    assert_allclose(plain, shuffled)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corr": None}, "pass corr=0"),
        ({"sd": SD[..., 0]}, r"each slope: \(2, 5, 3\)"),
        ({"corr": np.linalg.cholesky(0.5 + 0.5 * np.eye(3))}, "Cholesky"),
        ({"corr": RHO}, "a matrix per draw"),
        ({"slopes": np.where(X > 1.3, np.nan, X)}, "missing or infinite at observation"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"sd": SD, "slopes": X, "corr": 0} | changes
    with pytest.raises(ho.InputError, match=message):
        ho.integrate(COUNTS, ETA, group=GROUP, sigma=1, **arguments)


def test_several_peaks_are_refused():
    """Three rows off a line leave a peak for each pair of them."""
    y, x = np.tile([0, 3, 0.0], 4), np.tile([-1, 0, 1.0], 4)
    sd, eta = np.full((20, 2), 3.0), np.linspace(0, 0.1, 20)[:, None]
    with pytest.raises(ho.InputError, match="cannot be integrated out"):
        ho.integrate(
            y, eta, sd, np.arange(12) // 3, family="student", slopes=x, corr=0, sigma=0.05, nu=3
        )


@pytest.mark.parametrize("sigma", [0.01, 0.1], ids=["nearly normal peaks", "skewed peaks"])
def test_a_peak_beyond_the_reach_of_every_rule_is_found(sigma):
    """Half of a group's rows lie on one line, and half on another far from it."""
    y, x = np.tile([0.0, 0.0, 3.0, 3.0], 6), np.tile([-1.0, 1.0], 12)
    sd, eta = np.full((20, 2), 3.0), np.linspace(0.001, 0.002, 20)[:, None]
    with pytest.raises(ho.InputError, match="several likely values"):
        ho.integrate(
            y, eta, sd, np.zeros(24), family="student", slopes=x, corr=0, sigma=sigma, nu=30
        )


def test_the_rule_suits_the_few_draws_with_large_sds():
    """At all other draws the effects are so small that the integrands pass for normal."""
    sd = np.full((100, 2), 0.01)
    sd[37] = 1.5, 0
    terms = ho.integrate(
        COUNTS, np.ones((100, 1)), sd, np.arange(16), family="poisson", slopes=X[:, 0], corr=0
    )
    grid, step = np.linspace(-12, 12, 2001, retstep=True)
    log_masses = stats.norm.logpdf(grid, 0, 1.5) + np.log(step)
    exact = logsumexp(log_masses + stats.poisson.logpmf(COUNTS[:, None], np.exp(1 + grid)), axis=1)
    assert_allclose(terms.to_numpy()[0, 37], exact, atol=0.16)
