import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import heldout as ho


def by_quad(log_prob, y, eta, sd):
    """log m of some rows, by QUADPACK between the places where the integrand changes."""
    if len(y) == 0:
        return 0.0

    def log_integrand(u):
        return log_prob(y, eta + np.asarray(u)[..., None]).sum(axis=-1) - (u / sd) ** 2 / 2

    grid = np.linspace(-1, 1, 4001) * (10 * sd + 8)
    heights = log_integrand(grid)
    inside = grid[heights > np.nanmax(heights) - 35]
    low, high, top = inside[0] - 0.02, inside[-1] + 0.02, np.nanmax(heights)
    value = integrate.quad(
        lambda u: np.exp(log_integrand(u) - top), low, high, epsrel=1e-8, epsabs=0, limit=200
    )[0]
    return np.log(value / (sd * np.sqrt(2 * np.pi))) + top


def assert_matches_quad(log_prob, y, eta, sds, group, **options):
    y, group = np.asarray(y, dtype=float), np.asarray(group)
    etas = np.tile(eta, (1, len(sds), 1))
    groups, rows = (
        ho.integrate(y, etas, [sds], group, unit=unit, **options).to_numpy()[0]
        for unit in ("group", "observation")
    )
    for draw, sd in enumerate(sds):
        for column, label in enumerate(np.unique(group)):
            own = np.flatnonzero(group == label)
            whole = by_quad(log_prob, y[own], eta[own], sd)
            assert groups[draw, column] == pytest.approx(whole, abs=1e-6)
            for row in own:
                rest = own[own != row]
                without = by_quad(log_prob, y[rest], eta[rest], sd)
                assert rows[draw, row] == pytest.approx(whole - without, abs=1e-6)


def poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def test_every_family_matches_quad(law, rng):
    group = np.array([2, 0, 2, 1, 1, 2])
    eta = rng.normal(size=6)
    y = law.draw(eta + np.array([2.0, -2.0, 1.0])[group], rng)
    assert_matches_quad(law.log_prob, y, eta, [0.3, 2.0], group, family=law.name, **law.params)


@pytest.mark.parametrize("family", ["poisson", poisson], ids=["built in", "function"])
def test_large_counts_and_groups_of_zeros(family, rng):
    groups = [[357], [0], [0] * 6, [412, 380, 290], [0, 0, 0, 357], [1, 0], [250_000]]
    y, group = np.concatenate(groups), np.repeat(range(len(groups)), list(map(len, groups)))
    assert_matches_quad(poisson, y, rng.normal(size=len(y)), [2.0, 6.0], group, family=family)


@pytest.mark.parametrize("nu", [2.0, 30.0])
def test_integrands_with_several_peaks(nu):
    def student(y, eta):
        return np.log(stats.t.pdf(0, nu) / 0.3) - (nu + 1) / 2 * np.log1p(
            ((y - eta) / 0.3) ** 2 / nu
        )

    groups = [[14.0], [-6.0, 6.0], [0.0, 0.1, 9.0], [5.0, 5.1, -5.0, -5.1, -4.9]]
    y, group = np.concatenate(groups), np.repeat(range(4), list(map(len, groups)))
    options = {"family": "student", "sigma": 0.3, "nu": nu}
    assert_matches_quad(student, y, np.zeros(len(y)), [0.8, 3.0], group, **options)


def test_a_second_peak_that_appears_only_when_a_row_is_left_out():
    def student(y, eta):
        return stats.t.logpdf(y, 100, eta, 0.3)

    options = {"family": "student", "sigma": 0.3, "nu": 100.0}
    assert_matches_quad(student, [0.0, 0.1, 9.0, 1.0], np.zeros(4), [8.0], [0, 0, 0, 1], **options)


def test_a_far_peak_that_two_coarse_rules_both_step_over():
    def student(y, eta):
        return stats.t.logpdf(y, 30, eta, 0.05)

    y, options = [0.0, 0.0, 4.0, 4.0], {"family": "student", "sigma": 0.05, "nu": 30.0}
    terms = ho.integrate(y, [[1e-3]], [3.0], [0] * 4, **options)
    grid, step = np.linspace(-1, 5, 6001, retstep=True)
    log_masses = student(y, 1e-3 + grid[:, None]).sum(axis=1) + stats.norm.logpdf(grid, 0, 3)
    exact = special.logsumexp(log_masses) + np.log(step)
    assert terms.joint(np.arange(4))[0] == pytest.approx(exact, abs=1e-6)


def test_normal_terms_and_joint_terms_are_those_of_the_multivariate_normal(rng):
    group, y = np.array(list("abacbaa")), rng.normal(size=7)
    eta, sd = rng.normal(size=(2, 3, 7)), rng.uniform(0, 2, (2, 3))
    sigma = rng.uniform(0.5, 2, (2, 3, 7))
    loglik = ho.integrate(y, eta, sd, group, sigma=sigma)
    assert (loglik.dependent, loglik.n_chains, loglik.measure) == (True, 2, "density")

    def log_m(rows):
        cov = np.diag(sigma[1, 2] ** 2) + sd[1, 2] ** 2 * (group[:, None] == group)
        return stats.multivariate_normal(eta[1, 2, rows], cov[np.ix_(rows, rows)]).logpdf(y[rows])

    everything = np.arange(7)
    expected = [log_m(everything) - log_m(np.delete(everything, row)) for row in everything]
    np.testing.assert_allclose(loglik.to_numpy()[1, 2], expected)
    np.testing.assert_allclose(loglik.fetch(np.array([5, 0, 5]))[-1], np.take(expected, [5, 0, 5]))
    assert loglik.joint(np.array([0, 1, 4]))[-1] == pytest.approx(
        log_m(everything) - log_m([2, 3, 5, 6])
    )


def test_blocks_do_not_depend_on_how_they_are_asked_for(rng):
    group, y = rng.integers(0, 40, 1500), rng.poisson(3, 1500)
    eta, sd = rng.normal(1, 0.3, (12, 1500)).astype(np.float32), rng.uniform(0.2, 1, 12)
    loglik = ho.integrate(y, eta, sd, group, family="negbin", phi=rng.uniform(1, 5, 12))
    some = rng.integers(0, 1500, 50)
    np.testing.assert_allclose(loglik.fetch(some), loglik.to_numpy()[0][:, some], atol=1e-9)


def test_an_sd_of_zero_leaves_the_plain_likelihood(law, rng):
    eta = rng.normal(size=(2, 5))
    y = law.draw(eta[0], rng)
    loglik = ho.integrate(y, eta, [0, 0], list("aabbc"), family=law.name, **law.params)
    np.testing.assert_allclose(loglik.to_numpy()[0], law.log_prob(y, eta), atol=1e-6)


def test_new_groups_are_the_same_by_either_route(rng):
    group, y = np.repeat(list("dcba"), 3), rng.poisson(3, 12)
    eta, sd = rng.normal(1, 0.05, (2, 200, 1)), rng.uniform(0.4, 0.5, (2, 200))
    whole = ho.loo(ho.integrate(y, eta, sd, group, family="poisson", unit="group"))
    grouped = ho.loo(ho.integrate(y, eta, sd, group, family="poisson"), by=group)
    np.testing.assert_allclose(whole.pointwise.elpd, grouped.pointwise.elpd)
    assert ho.compare({"whole": whole, "by": grouped})["by"].elpd_diff == pytest.approx(0, abs=1e-9)


def test_eight_schools(shared):
    xarray = pytest.importorskip("xarray")
    schools = pd.read_csv(shared / "datasets/eight_schools.csv")
    path = shared / "corpus/netcdf/non_centered_eight_pymc5.nc"
    posterior = xarray.open_dataset(path, group="posterior")
    eta = posterior["mu"].broadcast_like(posterior["theta"]).transpose("school", "draw", "chain")
    score = ho.loo(
        ho.integrate(schools.y, eta, posterior["tau"], schools.school, sigma=schools.sigma)
    )
    assert score.elpd == pytest.approx(-30.74, abs=0.05)
    assert score.reliable
    assert score.pointwise.labels.tolist() == posterior["school"].values.tolist()


GOOD = {"y": [1, 0, 4], "eta": np.zeros((2, 5, 3)), "sd": np.ones((2, 5)), "group": list("aab")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group": list("ab")}, "one value for each"),
        ({"group": ["a", None, "b"]}, "no label for observation 1"),
        ({"group": list("aaa"), "unit": "group"}, "single group"),
        ({"unit": "row"}, "unit must be"),
        ({"y": [1, 0.5, 4]}, "count.*observation 1 is 0.5"),
        ({"eta": np.zeros((2, 5, 4))}, "eta is shaped"),
        ({"eta": np.zeros((2, 5, 3)) + np.array([0, 0, np.nan])}, "eta is missing.*observation 2"),
        ({"sd": np.ones(10)}, "sd is shaped"),
        ({"sd": -np.ones((2, 5))}, "0 or more"),
        ({"family": "negbin"}, "takes phi, but was given none"),
        ({"sigma": 1}, "takes no parameters"),
        ({"family": "negbin", "phi": np.ones(4)}, "phi is shaped"),
        ({"family": "zip", "zi": 1.5}, "zi must be"),
        ({"family": "binomial", "trials": 3}, "number of trials"),
        (
            {"eta": np.zeros((3, 3)), "sd": np.ones(3), "family": "negbin", "phi": [1, 2, 3]},
            "per draw or",
        ),
        ({"family": lambda y, eta: eta.sum()}, "element by element"),
        ({"family": lambda y, eta: np.log(eta)}, "did not reach"),
        ({"family": lambda y, eta: np.where(eta > y, 0.0, -9.0)}, "did not reach"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ho.InputError, match=message):
        ho.integrate(**(GOOD | {"family": "poisson"} | change)).to_numpy()


def test_a_labelled_parameter_with_draws_goes_by_its_labels(rng):
    xarray = pytest.importorskip("xarray")
    y, sigma = rng.normal(size=4), rng.uniform(0.5, 3, (2, 5, 4))
    labelled = {"dims": ("chain", "draw", "row"), "coords": {"row": list("abcd")}}
    eta = xarray.DataArray(np.zeros((2, 5, 4)), **labelled)
    shuffled = xarray.DataArray(sigma, **labelled).sel(row=list("cadb")).transpose("row", ...)
    terms = ho.integrate(y, eta, np.ones((2, 5)), np.arange(4), sigma=shuffled)
    np.testing.assert_allclose(terms.to_numpy(), stats.norm.logpdf(y, 0, np.hypot(1, sigma)))


@pytest.mark.parametrize("slopes", [False, True])
def test_a_group_has_the_same_drawn_effects_in_every_block(rng, slopes):
    group, y, sd = np.arange(12) % 4, rng.poisson(3, 12), np.full((30, 2), 0.5)
    effects = {"sd": sd, "slopes": rng.normal(size=12), "corr": 0} if slopes else {"sd": sd[:, 0]}
    given = ho.integrate(y, np.ones((30, 1)), group=group, family="poisson", **effects)
    fetch = given.given_effects().fetch
    one_by_one = np.hstack([fetch(np.array([row])) for row in range(12)])
    np.testing.assert_allclose(one_by_one, fetch(slice(0, 12)), atol=1e-6)
