"""(1|group) in heldout.fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import heldout as ho
from heldout.core.logspace import log_mean_exp
from heldout.core.mixing import effective_size
from heldout.core.samplers.chains import Chains
from heldout.regression.multilevel.marginal import marginal_of, with_drawn_effects

Z = np.linspace(-9, 9, 3001)[:, None]


@pytest.fixture
def fitted(law, rng):
    """A small fit, with groups of 1 to 7 rows in no order."""
    group = rng.permutation(np.repeat(np.arange(6), [1, 2, 3, 5, 6, 7]))
    x = rng.normal(size=len(group))
    table, response = law.table(0.5 + 0.4 * x + rng.normal(0, 0.7, 6)[group], rng, x=x, g=group)
    fit = ho.fit(f"{response} ~ x + (1|g)", table, family=law.name, draws=250, seed=1)
    return fit, pd.DataFrame(table)


class OnAGrid:
    """A fit's first draw, with its intercepts integrated by brute force."""

    def __init__(self, law, fit, table):
        self.params = {name: draws[0, 0] for name, draws in fit.draws.items()}
        a, b, sd = (self.params.pop(name) for name in ("Intercept", "x", "sd(g)"))
        self.effects, self.group = sd * Z, table["g"].to_numpy()
        self.eta = a + b * table["x"].to_numpy() + self.effects
        self.terms = law.log_prob(table["y"].to_numpy(), self.eta, **self.params)

    def weights(self, rows):
        return special.softmax(self.terms[:, rows].sum(axis=1) - Z[:, 0] ** 2 / 2)

    def log_m(self, rows):
        return special.logsumexp(self.terms[:, rows].sum(axis=1), b=self.weights([]))


def test_the_marginal_likelihood_and_the_effects_drawn_from_it(law, fitted):
    fit, table = fitted
    grid, posterior = OnAGrid(law, fit, table), fit.regression.posterior
    marginal = marginal_of(replace(posterior, flat=True))
    point = fit.flat_points[:1, : marginal.parameters.dim]
    whole = sum(grid.log_m(grid.group == g) for g in range(6))
    assert marginal.log_density(point)[0] == pytest.approx(whole, abs=1e-5)

    steps = 1e-3 * np.eye(point.shape[1])
    slopes = (marginal.log_density(point + steps) - marginal.log_density(point - steps)) / 2e-3
    value, gradient = marginal.with_gradient(point)
    assert value[0] == pytest.approx(whole, abs=1e-5)
    np.testing.assert_allclose(gradient[0], slopes, atol=2e-3)

    chains = with_drawn_effects(posterior, Chains(np.tile(point, (1, 3000, 1)), "", 1.0, 0), 1)
    effects = fit.with_draws(chains.points).group_effects()
    for g in range(6):
        below = np.cumsum(weights := grid.weights(grid.group == g)) - weights / 2
        shares = np.interp(effects[str(g)][0], grid.effects[:, 0], below)
        assert stats.kstest(shares, "uniform").statistic < 0.035


def test_a_new_group_s_intercept_is_integrated_out_of_a_test_table(law, fitted):
    fit, table = fitted
    grid = OnAGrid(law, fit, table)
    # Copies of fitted rows, the last two of them in a group that was never seen.
    terms = fit.log_lik_of(table.iloc[[0, 1, 2]].assign(g=[grid.group[0], 99, 99]))
    known = fit.log_lik(fit.flat_points[:1], np.array([0]))[0, 0]
    expected = [known, grid.log_m([1]), grid.log_m([2])]
    np.testing.assert_allclose(terms.to_numpy()[0, 0], expected, atol=1e-5)
    assert terms.joint(np.arange(3))[0] == pytest.approx(known + grid.log_m([1, 2]), abs=1e-5)


def counts_in_groups(n_rows):
    rng, group = np.random.default_rng(1), np.arange(n_rows) % 25
    return {"g": group, "y": rng.poisson(np.exp(1 + rng.normal(0, 0.5, 25)[group]))}


def test_the_number_of_rows_changes_neither_the_parameters_nor_the_options():
    for n_rows in (1000, 1001):
        fit = ho.fit("y ~ (1|g)", counts_in_groups(n_rows), family="poisson", draws=250, seed=1)
        assert (fit.n_params, fit.dependent) == (27, False)
        assert set(ho.loo(fit, repair=False).pointwise.method) == {"psis"}


@pytest.mark.parametrize(("method", "draws"), [("laplace", 1000), ("metropolis", 1000)])
def test_the_other_methods_draw_the_effects_too(method, draws):
    table, fixed = counts_in_groups(75), {"family": "poisson", "seed": 1}
    auto = ho.fit("y ~ (1|g)", table, **fixed)
    other = ho.fit("y ~ (1|g)", table, method=method, draws=draws, **fixed)
    assert other.n_params == auto.n_params
    weights, effects = other.draw_weights(), other.group_effects()
    for name, own in auto.group_effects().items():
        assert weights @ effects[name].ravel() == pytest.approx(own.mean(), abs=0.05)
    score = ho.loo(other)
    assert score.reliable
    assert score.elpd == pytest.approx(ho.loo(auto).elpd, abs=0.3)


def test_dic_and_lppd_of_whole_groups_are_marginal():
    table = counts_in_groups(75)
    fit = ho.fit("y ~ (1|g)", table, family="poisson", seed=1)
    eta, sd = fit.draws["Intercept"][..., None], fit.draws["sd(g)"]

    def marginal(eta, sd):
        return ho.integrate(table["y"], eta, sd, table["g"], family="poisson", unit="group")

    terms = marginal(eta, sd)
    at_mean = marginal([[eta.mean()]], [sd.mean()]).to_numpy().ravel()
    assert ho.lppd(fit, by="g").lppd == pytest.approx(ho.lppd(terms).lppd, abs=0.1)
    assert ho.dic(fit, by="g").ic == pytest.approx(ho.dic(terms, at_mean=at_mean).ic, abs=0.3)
    assert ho.dic(fit, by="g").p < 3 < 10 < ho.dic(fit).p


def test_the_posterior_of_eight_schools_is_that_of_quadrature():
    y, sigma = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    table, priors = (
        {"y": y, "se": sigma, "school": range(8)},
        {"sd(school)": stats.halfcauchy(0, 5)},
    )
    fit = ho.fit("y ~ (1|school)", table, sigma="se", prior_sd=5, priors=priors, draws=5000, seed=1)
    tau = np.linspace(0.01, 80, 4000)
    evidence = [stats.multivariate_normal(cov=np.diag(sigma**2 + t**2) + 25).logpdf(y) for t in tau]
    weights = special.softmax(evidence + priors["sd(school)"].logpdf(tau))
    assert fit.draws["sd(school)"].mean() == pytest.approx(weights @ tau, abs=0.1)
    assert ho.loo(fit).elpd == pytest.approx(-30.742, abs=0.03)


def test_partial_pooling_makes_groups_count_as_fewer_parameters(rng):
    group = np.repeat(np.arange(30), 4)
    table = {"g": group, "y": rng.normal(0, 0.5, 30)[group] + rng.normal(size=120)}
    pooled, separate = (ho.fit(f, table, sigma=1, seed=1) for f in ("y ~ (1|g)", "y ~ factor(g)"))
    assert ho.dic(separate).p == pytest.approx(30, abs=1)
    # With sigma known, pD is the sum over rows of the posterior variance of their group's level.
    shares = 4 / (4 + pooled.draws["sd(g)"].reshape(-1, 1) ** -2)
    levels = shares * table["y"].reshape(30, 4).mean(axis=1)
    levels += (1 - shares) * pooled.draws["Intercept"].reshape(-1, 1)
    conditional = ho.dic(pooled, conditional=True).p
    assert conditional == pytest.approx(30 * shares.mean() + 4 * levels.var(axis=0).sum(), abs=0.3)
    assert 5 < conditional < 22
    assert ho.dic(pooled).p == conditional
    with pytest.warns(ho.HeldoutWarning, match="high_p_waic"):
        assert 5 < ho.waic(pooled, conditional=True).p < 22


def test_a_new_group_shares_one_new_intercept(rng):
    group = np.repeat(np.arange(25), 6)
    truth = rng.normal(0, 2, 25)
    fit = ho.fit("y ~ (1|g)", {"g": group, "y": truth[group] + rng.normal(size=150)}, seed=1)
    draws = fit.predict({"g": [77, 77, 88, 3]}).reshape(-1, 4)
    between, within = (np.mean(fit.draws[name] ** 2) for name in ("sd(g)", "sigma"))
    correlations = np.corrcoef(draws.T)
    assert correlations[0, 1] == pytest.approx(between / (between + within), abs=0.04)
    assert abs(correlations[0, 2]) < 0.1
    assert draws[:, 3].mean() == pytest.approx(fit.y[group == 3].mean(), abs=0.25)
    assert np.array_equal(fit.predict({"g": ["3"]}), fit.predict({"g": [3.0]}))
    effects = fit.summary().to_pandas()["mean"].iloc[3:]
    assert list(effects.index[:2]) == ["g[0]", "g[1]"]
    assert np.corrcoef(effects, truth)[0, 1] > 0.95


def test_groups_may_be_combinations(rng):
    table = pd.DataFrame({"a": rng.choice(list("pq"), 40), "b": rng.integers(0, 3, 40)})
    table = table.assign(y=rng.normal(size=40), both=table["a"] + table["b"].astype(str))
    combined, joined = (ho.fit(f"y ~ (1|{g})", table, seed=1) for g in ("a:b", "both"))
    assert np.array_equal(combined.points, joined.points)
    assert "q:2" in combined.group_effects()


def test_roaches_with_an_intercept_per_row(shared):
    table = pd.read_csv(shared / "datasets/roaches.csv").assign(row=range(262))
    formula = "y ~ sqrt(roach1) + treatment + senior + offset(log(exposure2))"
    score = ho.loo(ho.fit(f"{formula} + (1|row)", table, family="poisson", prior_sd=5, seed=1))
    assert score.elpd == pytest.approx(-878.55, abs=0.5)
    assert score.pointwise.pareto_k.max() < 0.7
    exact = pd.read_csv(shared / "datasets/roaches_exact_loo.csv")["poisson_row_intercept"]
    np.testing.assert_allclose(score.pointwise.elpd, exact, atol=0.05)

    negbin = ho.fit(formula, table, family="negbin", prior_sd=5, seed=1)
    ranking = ho.compare({"rows": score, "negbin": ho.loo(negbin)})
    assert not {"worse", "unreliable"} & {ranking[name].verdict for name in ("rows", "negbin")}


@pytest.mark.parametrize(
    ("name", "formula", "family", "column"),
    [
        ("radon", "log_radon ~ floor + (1|county)", "gaussian", "county"),
        ("salamanders", "count ~ mined + (1|site)", "poisson", "site"),
    ],
)
def test_new_group_loo_agrees_with_refits(shared, name, formula, family, column):
    fit = ho.fit(formula, shared / f"datasets/{name}.csv", family=family, draws=500, seed=1)
    score, labels = ho.loo(fit, by=column), fit.column(column)
    # The groups that move the posterior most are the hardest.
    for unit in np.argsort(score.pointwise.p)[-8:]:
        held = labels == score.pointwise.labels[unit]
        draws = fit.refit(np.flatnonzero(~held), int(unit))
        # The refit knows nothing of the group, which is then as a new one.
        new = fit.regression.rows.table[held].assign(**{column: "new"})
        terms = fit.with_draws(draws).log_lik_of(new).joint(np.arange(held.sum()))
        ratios = np.exp(terms - log_mean_exp(terms)).reshape(draws.shape[:2])
        error = np.hypot(ratios.std() / effective_size(ratios) ** 0.5, score.pointwise.mcse[unit])
        assert score.pointwise.elpd[unit] == pytest.approx(log_mean_exp(terms), abs=4 * error)


def test_a_test_table_is_scored_as_the_closed_form_says(rng):
    group = np.repeat(np.arange(8), 5)
    table = pd.DataFrame({"g": group, "y": rng.normal(0, 1, 8)[group] + rng.normal(size=40)})
    held = table.index % 5 == 0
    fit = ho.fit("y ~ (1|g)", table[~held], sigma=1, seed=1)
    mu, sd = (draws.reshape(-1, 1) for draws in fit.draws.values())
    variance = 1 / (4 + sd**-2)
    mean = variance * (table[~held].groupby("g")["y"].sum().to_numpy() + mu / sd**2)
    expected = log_mean_exp(stats.norm(mean, np.sqrt(1 + variance)).logpdf(table["y"][held]))
    backwards = fit.log_lik_of(table[held][::-1])
    np.testing.assert_allclose(ho.lppd(backwards).pointwise.lppd, expected[::-1], atol=0.04)
