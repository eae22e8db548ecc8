"""The check of calibration keeps its level, has power, and says only what it checked."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit
from synthetic import codes

import heldout as ho
from heldout.core.forecasts import trends

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")


def said(result):
    return " ".join(str(result).split())


def logistic_draws(columns, y, rng, prior_sd=10, n_draws=200):
    """The log-likelihood and y_rep at draws from a logistic regression's normal approximation."""
    x = np.column_stack([np.ones(len(y)), *columns])
    prior, mode = np.array([0.01] + [prior_sd**-2.0] * len(columns)), np.zeros(x.shape[1])
    for _ in range(10):
        p = expit(x @ mode)
        covariance = np.linalg.inv((x.T * p * (1 - p)) @ x + np.diag(prior))
        mode += covariance @ (x.T @ (y - p) - prior * mode)
    p = expit(rng.multivariate_normal(mode, covariance, n_draws) @ x.T)
    return np.log(np.where(y, p, 1 - p)), rng.random(p.shape) < p


@pytest.mark.parametrize(
    ("eta", "uses_x", "prior_sd", "is_right"),
    [
        (lambda x: x, True, 10, True),
        (lambda x: x - 4, True, 10, True),
        (lambda x: 0 * x - 0.5, True, 10, True),
        (lambda x: 0 * x - 0.5, False, 10, True),
        (lambda x: x + 0.5 * (x**2 - 1), True, 10, False),
        (lambda x: x, True, 0.1, False),
    ],
    ids=["line", "rare", "useless", "intercept", "square", "slope_of_two"],
)
def test_level_and_power_on_500_binary_rows(eta, uses_x, prior_sd, is_right):
    rng, alarms = np.random.default_rng(0), []
    for seed in range(30):
        x = rng.normal(size=500)
        y = rng.binomial(1, expit(eta(x)))
        log_lik, y_rep = logistic_draws([x] * uses_x, y, rng, prior_sd)
        result = ho.predictions(
            log_lik, y=y, y_rep=y_rep, predictors={"x": x}, seed=seed, engine="numba"
        )
        alarms.append(not result.calibrated)
    assert np.mean(alarms) <= 0.07 if is_right else np.mean(alarms) >= 0.8


def test_simulation_noise_in_many_rows_is_not_taken_for_a_trend():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, 0.4, 10_000)
    log_lik, y_rep = logistic_draws([], y, rng, n_draws=150)
    assert ho.predictions(log_lik, y=y, y_rep=y_rep, seed=0, engine="numba").calibrated


def test_few_events_keep_the_level():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    p, p_values = expit(x - 5), []
    for _ in range(600):
        residuals = trends.Residuals(*trends.of_event(rng.random(300) < p, p), 0, None)
        p_values.append(trends.along_predictor(residuals, x))
    assert (np.mean(np.array(p_values) < 0.01, axis=0) < 0.015).all()


@pytest.mark.parametrize("residual", [trends.of_location, trends.of_dispersion])
def test_residuals_have_mean_zero_and_their_stated_variance(residual):
    mass = stats.poisson.pmf(np.arange(40), 2.3)
    values, variances = residual(np.cumsum(mass) - mass, np.cumsum(mass))
    assert mass @ values == pytest.approx(0, abs=1e-12)
    assert mass @ variances == pytest.approx(mass @ values**2)


def test_groups_that_miss_together_are_not_taken_for_a_trend():
    rng, alarms = np.random.default_rng(0), []
    groups = np.arange(600) // 20
    for _ in range(100):
        pit = stats.norm.cdf((rng.normal(size=30)[groups] + rng.normal(size=600)) / np.sqrt(2))
        residuals = trends.Residuals(*trends.of_location(pit, pit), 0, groups)
        alarms.append(trends.pooled(trends.along_predictor(residuals, groups * 1.0)) < 0.05)
    assert np.mean(alarms) <= 0.07


def drawn(family, eta, rng):
    if family == "binomial":
        trials = rng.integers(1, 8, len(eta))
        return {"y": (hits := rng.binomial(trials, expit(eta))), "misses": trials - hits}
    if family == "cumulative":
        return {"y": np.searchsorted([-1.5, 0, 1.5], eta + rng.logistic(size=len(eta)))}
    if family == "categorical":
        logits = np.column_stack([eta / 2, 2 * eta, 0 * eta]) + rng.gumbel(size=(len(eta), 3))
        return {"y": np.array(["a", "b", "c"])[logits.argmax(axis=1)]}
    if family == "poisson":
        return {"y": rng.poisson(np.exp(eta / 2 - 1))}
    return {"y": rng.binomial(1, expit(eta)) if family == "bernoulli" else rng.normal(eta)}


@pytest.mark.parametrize(
    "family", ["bernoulli", "binomial", "cumulative", "categorical", "poisson", "gaussian"]
)
def test_a_missing_square_is_found_in_every_kind_of_outcome(family):
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    table = drawn(family, x + 0.7 * (x**2 - 1), rng) | {"x": x}
    response = "cbind(y, misses)" if family == "binomial" else "y"
    wrong, right = (
        ho.predictions(ho.fit(f"{response} ~ {terms}", table, family=family, draws=150, seed=1))
        for terms in ("x", "x + I(x^2)")
    )
    assert (wrong.trend_p_value < 0.01, right.calibrated) == (True, True)
    assert "miscalibrated" in codes(wrong)
    assert "along the prediction or 'x'" in said(right)
    assert "NOT calibrated" in ho.plot.reliability(wrong, ax=Figure().subplots()).get_title("left")


def test_a_spread_that_changes_along_a_predictor_is_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    table = {"x": x, "y": rng.normal(0, np.exp(0.6 * x))}
    assert "middle half" in said(ho.predictions(ho.fit("y ~ x", table, draws=250, seed=1)))
    assert ho.predictions(ho.fit("y ~ x; sigma ~ x", table, draws=250, seed=1)).trend_p_value > 0.05


def test_infinite_predictions_do_not_hide_a_trend():
    """A normal model of 1 / y puts weight below 0, where y has no value."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = {"x": x, "y": np.exp(x + rng.normal(0, 0.3, 200))}
    result = ho.predictions(ho.fit("1 / y ~ x", table, draws=150, seed=1))
    assert np.isinf(result.at_levels([0.75]).values).any()
    assert result.trends[0].p_value < 0.001


def test_contrasts_within_pairs_keep_the_level():
    """Each of a pair is predicted from the other, so their residuals are mirror images."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        half = rng.random(50)
        pit = np.r_[half, 1 - half]
        residuals = trends.Residuals(*trends.of_location(pit, pit), 0.5, None)
        p_values += trends.by_level(residuals, np.repeat([0, 1], 50)).tolist()
    assert np.mean(np.array(p_values) < 0.05) < 0.08


def test_two_groups_with_one_prediction_each_raise_no_alarm():
    """Within each group, every 1 has a lower leave-one-out probability than every 0."""
    table = {"g": np.repeat(["a", "b"], 200), "y": np.r_[np.arange(200) < 60, np.arange(200) < 68]}
    for formula in ("y ~ g", "y ~ 1"):
        fit = ho.fit(formula, table, family="bernoulli", draws=250, seed=1)
        assert min(ho.predictions(fit, **how).p_value for how in ({}, {"k": 4})) > 0.05


@pytest.fixture(scope="module")
def without_z():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "z": rng.normal(size=400)})
    table["y"] = rng.binomial(1, expit(table.x + table.z))
    return table, ho.fit("y ~ x", table, family="bernoulli", draws=250, seed=1)


def test_other_predictors_are_checked_whatever_their_coding(without_z):
    table, fit = without_z
    assert ho.predictions(fit).calibrated
    p_values = [
        ho.predictions(fit, predictors=given).p_value
        for given in (
            "z",
            table[["z"]].sample(frac=1, random_state=0),
            {"z": -np.exp(table.z.to_numpy())},
            {"z": pd.to_datetime(table.z, unit="D")},
        )
    ]
    assert p_values[0] < 1e-6
    assert p_values == pytest.approx([p_values[0]] * 4, rel=1e-6)
    labels = pd.Series(np.where(table.z > 0, "high", "low")).where(table.x > -1)
    assert "Where 'z' is " in said(ho.predictions(fit, predictors={"z": labels}))


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (["y"], "is the outcome"),
        ({"id": [f"row {i}" for i in range(400)]}, "400 labels"),
        (np.arange(400), "must be names"),
        ({"z": [1, 2]}, "400 observations"),
    ],
)
def test_bad_predictors_are_refused(without_z, given, problem):
    with pytest.raises(ho.InputError, match=problem):
        ho.predictions(without_z[1], predictors=given)


def test_the_verdict_claims_only_what_was_checked():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, 0.2, 100)
    log_lik, y_rep = logistic_draws([], y, rng)
    printed = said(ho.predictions(log_lik, y=y, y_rep=y_rep, seed=0))
    assert "no sign of miscalibration along the prediction (" in printed
    assert "No predictor was checked" in printed
    assert f"With all but {y.sum()} outcomes alike" in printed


def test_the_reliability_curve_pools_adjacent_violators(without_z):
    result = ho.predictions(without_z[1])
    curve = ho.plot.reliability(result, ax=Figure().subplots()).lines[0]
    y = result.y[np.argsort(result.mean)]
    # The isotonic regression at an end is the most extreme mean of a run that starts there.
    lowest, highest = (np.cumsum(run) / np.arange(1, 401) for run in (y, y[::-1]))
    assert curve.get_ydata()[[0, -1]] == pytest.approx([lowest.min(), highest.max()])
    assert (np.diff(curve.get_ydata()) >= 0).all()
    ax = ho.plot.reliability(result, x=np.arange(400) % 2 == 0, ax=Figure().subplots())
    assert ax.lines[-1].get_ydata() == pytest.approx([result.y[1::2].mean(), result.y[::2].mean()])


def test_a_straight_line_in_age_is_rejected_for_nhanes(shared):
    table = pd.read_csv(shared / "datasets" / "nhanes.csv").dropna(subset="HI_CHOL")
    table["age"] = 10 + 20 * pd.factorize(table.agecat, sort=True)[0]
    result = ho.predictions(ho.fit("HI_CHOL ~ age", table, family="bernoulli", draws=100, seed=1))
    assert result.p_value < 1e-6
    assert "'age' is 10 (2,150 observations), 0.7% of the outcomes are 1, against 3." in said(
        result
    )


def test_shrunken_slopes_are_rejected_for_pima(shared):
    table = pd.read_csv(shared / "datasets" / "pima.csv").dropna()
    names = ["glu", "bmi", "ped", "age"]
    tight = {name: stats.norm(0, 0.12 / table[name].std()) for name in names}
    shrunk, plain = (
        ho.fit(f"type ~ {' + '.join(names)}", table, family="bernoulli", priors=priors, seed=1)
        for priors in (tight, None)
    )
    assert (ho.predictions(shrunk).p_value < 0.01, ho.predictions(plain).calibrated) == (True, True)


def test_rounding_is_not_taken_for_censoring(shared):
    path = shared / "datasets" / "sleepstudy.csv"
    result = ho.predictions(ho.fit("Reaction ~ Days + (Days|Subject)", path, seed=1))
    assert not result.censored.any()
    assert "nominal" in str(result)


def test_a_plot_along_an_unchecked_variable_gives_no_assurance():
    omitted = np.arange(200) % 2
    result = ho.predictions(ho.fit("y ~ 1", {"y": omitted}, family="bernoulli", seed=1, draws=200))
    plain, along = (
        ho.plot.reliability(result, x=x, ax=Figure().subplots()) for x in (None, omitted)
    )
    assert "no sign" in plain.get_title("left")
    assert not along.get_title("left")


def test_a_miss_at_one_end_of_a_predictor_is_named():
    rng = np.random.default_rng(1)
    age = np.tile(np.arange(100), 6)
    table = pd.DataFrame({"age": age, "y": rng.random(600) < expit((age - 50) / 20)})
    fit = ho.fit("y ~ age", table, family="bernoulli", seed=1)
    other = rng.permutation(age)
    new = table.assign(y=(rng.random(600) < expit((age - 50) / 20)) & (other < 95), z=other)
    text = said(ho.predictions(fit, new_data=new, predictors="z"))
    assert "NOT calibrated along 'z'" in text
    assert "Where 'z' is from 95 to 99 (30 observations), 0.0% of the outcomes are 1" in text
