"""Refusals and doubts of fits and refits that no other test reaches."""

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.core.modes.newton import Ellipsoid, Mode
from heldout.core.samplers.chains import Chains, Sampler
from heldout.models.diverged import Diverged
from heldout.regression.fitting import fit_all
from heldout.regression.outputs.curves import grid_of
from heldout.regression.samplers import sampling
from heldout.regression.samplers.convergence import missed_modes


@pytest.fixture
def table(rng):
    x = rng.normal(size=30)
    return pd.DataFrame({"x": x, "n": rng.poisson(np.exp(1 + x / 2)), "g": np.arange(30) % 5})


@pytest.fixture
def fit(table):
    return ho.fit("n ~ x", table, family="poisson", seed=1)


def test_misplaced_arguments_are_refused(table, fit):
    with pytest.raises(ho.InputError, match="formula comes first"):
        ho.fit(table, "n ~ x")
    with pytest.raises(ho.InputError, match="priors must be a dict"):
        ho.fit("n ~ x", table, priors=[1])
    with pytest.raises(ho.InputError, match="2 families for 3 formulas"):
        fit_all(table, ["n ~ 1", "n ~ x", "n ~ g"], ["poisson", "negbin"])
    with pytest.raises(ho.InputError, match="has no group effects"):
        fit.group_effects()
    with pytest.raises(ho.InputError, match="folds or stratify, not both"):
        ho.kfold(fit, folds="g", stratify="g")
    with pytest.raises(ho.InputError, match="not groups"):
        ho.compare({"a": fit, "b": fit}, criterion="lfo", start=20, by="g")
    with pytest.raises(ho.InputError, match="60 levels, and 50 can be drawn"):
        grid_of(pd.Series(np.arange(60), name="id"), factor=True)


def test_a_likelihood_of_zero_at_the_start_is_refused(table):
    with pytest.raises(ho.InputError, match=r"cannot start.*needs, that an offset"):
        ho.fit("n ~ 0 + x", table, family="poisson", link="identity")


def test_a_method_that_needs_a_mode_refuses_a_search_that_failed(table, monkeypatch):
    monkeypatch.setattr("heldout.core.modes.newton._MOST_STEPS", 1)
    with pytest.raises(ho.InputError, match="no mode, which 'laplace' needs"):
        ho.fit("n ~ x", table, family="poisson", method="laplace")


def test_laplace_draws_are_not_passed_off_as_the_posterior_s(table):
    fit = ho.fit("n ~ x", table, family="poisson", method="laplace", seed=1)
    fit.refit = lambda kept, seed: fit.points.view(Diverged)
    with pytest.raises(ho.InputError, match="true posterior diverged"):
        fit.predict()
    pytest.importorskip("arviz")
    with pytest.raises(ho.InputError, match="not from an approximation"):
        fit.to_arviz()


def two_modes(dim):
    return tuple(Mode(Ellipsoid(np.full(dim, at), np.eye(dim)), 0.0, True) for at in (0.0, 20.0))


def test_chains_that_stay_in_one_of_two_modes_are_in_doubt(rng):
    points = rng.normal(size=(4, 200, 2))
    stuck = Chains(points, Sampler.RANDOM_WALK, 0.3, 0, modes=two_modes(2))
    assert "miss about 50%" in missed_modes("y ~ x", "metropolis", stuck).message
    spread = stuck._replace(points=points + 20 * rng.integers(2, size=(4, 200, 1)))
    assert missed_modes("y ~ x", "metropolis", spread) is None


@pytest.mark.parametrize(
    ("apart", "modes", "message"), [(0, two_modes(2), "several modes"), (3, (), "did not converge")]
)
def test_a_refit_whose_chains_failed_is_refused(fit, rng, monkeypatch, apart, modes, message):
    points = rng.normal(size=(4, 1000, 2)) + apart * np.arange(4)[:, None, None]
    chains = Chains(points, Sampler.HAMILTONIAN, 0.9, 0, modes=modes)
    monkeypatch.setattr(sampling, "_from_modes", lambda *args, **options: chains)
    with pytest.raises(ho.InputError, match=f"refit to 20 rows.*{message}"):
        fit.refit(np.arange(20), 1)


def test_a_refit_that_returns_no_usable_draws_is_refused(fit):
    fit.refit = lambda kept, seed: np.full_like(fit.points, np.nan)
    with pytest.raises(ho.InputError, match=r"could not be refitted.*not finite"):
        ho.kfold(fit, k=2)


def test_draws_that_are_not_from_the_density_cannot_start_a_refit(fit):
    model = ho.Model(
        draws=fit.points + 0.5, n_obs=30, log_density=fit.log_density, log_lik=fit.log_lik
    )
    with pytest.raises(ho.InputError, match=r"cannot be refitted.*does not describe the draws"):
        ho.kfold(model, k=2)


def test_a_forecast_from_chains_that_disagree_is_unreliable(fit):
    refit = fit.refit
    fit.refit = lambda kept, seed: refit(kept, seed) + 0.1 * np.arange(4)[:, None, None]
    with pytest.warns(ho.HeldoutWarning, match="refit to the first 28.* rows has an R-hat"):
        ho.lfo(fit, start=28, repair=False)


def test_a_score_says_so_if_wider_priors_could_not_be_tried(table):
    def refuse():
        raise ho.InputError("The sampler failed.")

    fit = ho.fit("n ~ factor(g)", table, family="poisson", seed=1)
    object.__setattr__(fit.default_prior, "widened", refuse)
    (finding,) = (one for one in ho.dic(fit, by="g").findings if one.code == "prior_matters")
    assert "could not be tried. The sampler failed." in finding.message


def test_folds_of_a_model_whose_terms_depend_on_each_other_are_not_predicted(fit):
    fit.dependent = True
    with pytest.raises(ho.InputError, match="would help to predict each other"):
        ho.predictions(fit, k=3)


def test_effects_that_cannot_be_approximated_are_refused(table, monkeypatch):
    monkeypatch.setattr(
        "heldout.regression.multilevel.approximation.LaplaceMarginal.log_density",
        lambda self, hyper: np.full(len(hyper), -np.inf),
    )
    with pytest.raises(ho.InputError, match="group effects could not be approximated"):
        ho.fit("n ~ x + (1|g)", table, family="poisson", seed=1)
