"""The contract of `Model`, checked against truth for every kind of model.

To add a kind, subclass `Contract`: fit a normal mean and SD to `TABLE.y`, and list what the model
declares. The kinds that need a sampler's library are in adapters/test_contract.py.
"""

import itertools
import pickle
from functools import partial

import conjugate
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

import heldout as ho
from heldout.scoring.integration.plan import plan_integration
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare

N_OBS = 24
ROWS = np.arange(N_OBS)
GROUP = ROWS % 6
SAME_GROUP = GROUP[:, None] == GROUP
_rng = np.random.default_rng(0)
Y = 3 + np.linspace(-2, 2, 6)[GROUP] + _rng.normal(size=N_OBS)
TABLE = pd.DataFrame({"y": Y, "g": GROUP})
CONJUGATE = conjugate.Regression(np.empty((N_OBS, 0)), Y)
OPTIONAL = ("gradient", "log_prior", "constrain", "refit", "log_q", "weights", "predictive")


def exact_joint(mean, sigma, group_sd, indices):
    """For each draw, the log density of some observations given the rest."""
    rest = np.delete(ROWS, indices)

    def one(mean, sigma, group_sd):
        covariance = sigma**2 * np.eye(N_OBS) + group_sd**2 * SAME_GROUP
        whole, part = (
            stats.multivariate_normal.logpdf(Y[rows] - mean, cov=covariance[np.ix_(rows, rows)])
            for rows in (ROWS, rest)
        )
        return whole - part

    return np.vectorize(one)(mean, sigma, group_sd)


def moments(log_density, draws):
    """The mean and SD of a density, by quadrature on a box that reaches well past its draws."""
    low, high = draws.min(axis=0), draws.max(axis=0)
    axes = np.linspace(low - (high - low) / 4, high + (high - low) / 4, 30).T
    grid = np.array(list(itertools.product(*axes)))
    mass = softmax(log_density(grid))
    mean = mass @ grid
    return mean, np.sqrt(mass @ np.square(grid - mean))


def needs(capability):
    def mark(test):
        test.needs = capability
        return test

    return mark


class Contract:
    declares = ()
    """Those of OPTIONAL that the kind has, with "dependent" and "pickling" where they hold."""
    names = ("mean", "sigma")
    """What it calls the mean, the SD and, if it has one, the SD of the groups' intercepts."""
    pickler = pickle

    def __init_subclass__(cls):
        for name, test in vars(Contract).items():
            if hasattr(test, "needs"):
                setattr(cls, name, test if test.needs in cls.declares else None)

    def make(self):
        raise NotImplementedError

    def parameters(self, model, points):
        """The mean, the SD and the groups' SD. A kind without `constrain` overrides this."""
        by_name = dict(zip(model.names, model.constrain(points).T, strict=True))
        return [*(by_name[name] for name in self.names), 0][:3]

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return cls().make()

    @pytest.fixture
    def points(self, model):
        return model.flat_points[[0, 7, 50, 200, -1]]

    def test_it_declares_what_it_should(self, model):
        declared = {name for name in OPTIONAL if getattr(model, name) is not None}
        assert declared == set(self.declares) - {"dependent", "pickling"}
        assert model.dependent == ("dependent" in self.declares)
        assert (model.names is None) == (model.constrain is None)

    @pytest.mark.parametrize("n", [1, 5])
    def test_shapes(self, model, points, n):
        assert (model.n_obs, model.layout.n_obs, model.points.ndim) == (N_OBS, N_OBS, 3)
        assert model.log_density(points[:n]).shape == (n,)
        assert model.log_lik(points[:n], ROWS[:3]).shape == (n, 3)
        assert model.joint(points[:n], ROWS[:3]).shape == (n,)

    def test_the_draws_are_from_the_density(self, model):
        mean, sd = moments(model.log_density, model.flat_points)
        assert_allclose((model.posterior_mean() - mean) / sd, 0, atol=0.2)

    def test_log_lik_obeys_its_indices(self, model, points):
        indices, parameters = np.array([17, 2, 23, 8]), self.parameters(model, points)
        exact = np.transpose([exact_joint(*parameters, [index]) for index in indices])
        assert_allclose(model.log_lik(points, indices), exact, atol=1e-6)

    def test_the_loglik_holds_the_terms_at_the_draws(self, model):
        terms = model.log_lik(model.points[-1, :3], ROWS)
        assert_allclose(model.to_loglik().to_numpy()[-1, :3], terms)

    def test_joint_is_given_the_rest(self, model, points):
        indices = np.array([2, 3, 8, 14])
        joint, terms = model.joint(points, indices), model.log_lik(points, indices)
        assert_allclose(joint, exact_joint(*self.parameters(model, points), indices), atol=1e-6)
        assert np.allclose(joint, terms.sum(axis=1)) != model.dependent
        assert_allclose(model.joint(points, indices[:1]), terms[:, 0], atol=1e-6)

    def test_with_draws_leaves_the_original_alone(self, model):
        points, weights = model.points.copy(), model.draw_weights()
        other = model.with_draws(points[:1, :20] + 0.1)
        assert (type(other), other.log_q) == (type(model), None)
        assert_allclose(other.to_loglik().to_numpy()[0], model.log_lik(points[0, :20] + 0.1, ROWS))
        assert_array_equal(model.points, points)
        assert_array_equal(model.draw_weights(), weights)

    @needs("gradient")
    def test_the_gradient_equals_finite_differences(self, model, points):
        steps, density = 1e-5 * np.eye(model.n_params), model.log_density
        slopes = [(density(points + step) - density(points - step)) / 2e-5 for step in steps]
        assert_allclose(model.gradient(points), np.transpose(slopes), atol=1e-5)

    @needs("constrain")
    def test_constrain_gives_a_column_for_each_name(self, model, points):
        assert sorted(model.names) == sorted(self.names)
        assert model.constrain(points).shape == (len(points), len(self.names))

    @needs("refit")
    def test_a_refit_leaves_observations_out(self, model):
        omitted = np.flatnonzero(Y > 3.7)

        def without(points):
            if model.weights is None:
                return model.log_density(points) - model.joint(points, omitted)
            removed = model.log_lik(points, omitted) @ model.weights[omitted]
            return model.log_density(points) - removed

        chains = model.refit(np.delete(ROWS, omitted), 1)
        assert (chains.ndim, chains.shape[-1]) == (3, model.n_params)
        draws = np.concatenate(chains)
        mean, sd = moments(without, draws)
        assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.2)
        assert_allclose(draws.std(axis=0), sd, rtol=0.2)
        assert np.abs((model.posterior_mean() - mean) / sd).max() > 0.6

    @needs("predictive")
    def test_the_predictive_agrees_with_itself(self, model, points):
        predictive, indices, n = model.predictive, np.array([17, 2, 8]), 4000
        drawn = predictive.simulate(points[[0] * n], indices, np.random.default_rng(0))
        density = stats.norm.logpdf(Y[indices], drawn.mean(axis=0), drawn.std(axis=0))
        assert_allclose(model.log_lik(points[:1], indices)[0], density, atol=0.15)
        if predictive.cdf(points[:1], indices) is None:
            return
        mean = predictive.expected(points[:1], indices)[0]
        below, at_most = (part[0] for part in predictive.cdf(points[:1], indices))
        assert_allclose((drawn.mean(axis=0) - mean) / drawn.std(axis=0), 0, atol=4 / n**0.5)
        assert_allclose((drawn < Y[indices]).mean(axis=0), below, atol=2 / n**0.5)
        assert_allclose(below, at_most)

    @needs("pickling")
    def test_it_can_be_pickled(self, model, points):
        copy = self.pickler.loads(self.pickler.dumps(model))
        assert_array_equal(copy.points, model.points)
        assert_allclose(copy.log_density(points), model.log_density(points))
        assert_allclose(copy.log_lik(points, ROWS), model.log_lik(points, ROWS))


class ByHand(Contract):
    """A point holds the mean, and then the log of the SD."""

    def parameters(self, model, points):
        return points[:, 0], np.exp(points[:, 1]), 0


class TestBare(ByHand):
    declares = ("pickling",)

    def make(self):
        return CONJUGATE.model()


class TestJoint(ByHand):
    """The groups' intercepts have the SD of the noise, so the whitened data are conjugate."""

    declares = ("dependent",)

    def parameters(self, model, points):
        return points[:, 0], np.exp(points[:, 1]), np.exp(points[:, 1])

    def make(self):
        whiten = partial(np.linalg.solve, np.linalg.cholesky(np.eye(N_OBS) + SAME_GROUP))
        white = conjugate.Regression(np.empty((N_OBS, 0)), whiten(Y))
        white.x, precision = whiten(white.x), np.linalg.inv(np.eye(N_OBS) + SAME_GROUP)

        def joint(points, indices):
            block = np.linalg.inv(precision[np.ix_(indices, indices)])
            errors = (Y - points[:, :1]) @ precision[:, indices] @ block / np.exp(points[:, 1:])
            return stats.multivariate_normal.logpdf(errors, cov=block) - len(indices) * points[:, 1]

        def log_lik(points, indices):
            return np.transpose([joint(points, [index]) for index in indices])

        return white.model(joint=joint, log_lik=log_lik)


class TestWeighted(ByHand):
    declares = ("weights", "refit")

    def make(self):
        weights = np.tile([0, 1, 1, 3], 6)
        repeated = conjugate.Regression(np.empty((weights.sum(), 0)), np.repeat(Y, weights))

        def refit(kept, seed):
            return CONJUGATE.sample(np.repeat(kept, weights[kept]), seed)

        return CONJUGATE.model(
            draws=refit(ROWS, 0), log_density=repeated.log_density, weights=weights, refit=refit
        )


class TestApproximation(ByHand):
    declares = ("log_q",)

    def make(self):
        exact = np.concatenate(CONJUGATE.sample(ROWS, 0))
        law = stats.norm(exact.mean(axis=0) + exact.std(axis=0), 2 * exact.std(axis=0))
        draws = law.rvs((4, 1000, 2), random_state=0)
        return CONJUGATE.model(draws=draws, log_q=law.logpdf(draws).sum(axis=-1))


class TestFit(Contract):
    declares = ("gradient", "log_prior", "constrain", "refit", "predictive", "pickling")
    names = ("Intercept", "sigma")

    def make(self):
        return ho.fit("y ~ 1", TABLE, seed=1)


class TestIntegratedFit(Contract):
    """The model that is left when a fit's group effects have been integrated out."""

    declares = ("refit", "dependent")

    def parameters(self, model, points):
        return self.fit.constrain(points).T

    def make(self):
        type(self).fit = ho.fit("y ~ 1 + (1|g)", TABLE, seed=1)
        return plan_integration(prepare(self.fit, Options()), [])[0].marginal(1)


class TestLaplaceFit(TestFit):
    declares = (*TestFit.declares, "log_q")

    def make(self):
        return ho.fit("y ~ 1", TABLE, method="laplace", seed=1)
