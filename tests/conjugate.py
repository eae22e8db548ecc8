"""Gaussian regression with a conjugate prior, for which every leave-out density is known."""

import numpy as np
from scipy import stats

import heldout as ho

PRIOR_SD, SHAPE, RATE = 10.0, 2.0, 2.0


class Regression:
    """beta ~ N(0, (10 sigma)^2), sigma^2 ~ inverse-gamma(2, 2); points: log sigma last."""

    def __init__(self, x, y):
        self.x, self.y, self.n = np.column_stack([np.ones(len(y)), x]), y, len(y)

    def posterior(self, kept):
        x, y = self.x[kept], self.y[kept]
        precision = x.T @ x + np.eye(x.shape[1]) / PRIOR_SD**2
        mean = np.linalg.solve(precision, x.T @ y)
        rate = RATE + (y @ y - mean @ precision @ mean) / 2
        return mean, np.linalg.inv(precision), SHAPE + len(y) / 2, rate

    def sample(self, kept, seed, shape=(4, 1000)):
        rng = np.random.default_rng(seed)
        mean, covariance, a, b = self.posterior(kept)
        sigma = np.sqrt(b / rng.gamma(a, size=(*shape, 1)))
        noise = rng.normal(size=(*shape, len(mean))) @ np.linalg.cholesky(covariance).T
        return np.concatenate([mean + sigma * noise, np.log(sigma)], axis=-1)

    def log_lik(self, points, indices):
        log_sigma = points[:, -1:]
        z = (self.y[indices] - points[:, :-1] @ self.x[indices].T) * np.exp(-log_sigma)
        return -0.5 * z**2 - log_sigma - 0.5 * np.log(2 * np.pi)

    def log_density(self, points):
        beta, log_sigma = points[:, :-1], points[:, -1]
        squares = np.square(beta).sum(axis=1) / (2 * PRIOR_SD**2) + RATE
        prior = -(beta.shape[1] + 2 * SHAPE) * log_sigma - squares * np.exp(-2 * log_sigma)
        return prior + self.log_lik(points, np.arange(self.n)).sum(axis=1)

    def model(self, seed=0, sampler=False, **changes):
        parts = {
            "draws": self.sample(np.arange(self.n), seed),
            "n_obs": self.n,
            "log_density": self.log_density,
            "log_lik": self.log_lik,
            "refit": self.sample if sampler else None,
        }
        return ho.Model(**parts | changes)

    def exact(self, test, train):
        """log p(y[test] | y[train])."""
        mean, covariance, a, b = self.posterior(train)
        x = self.x[test]
        scale = b / a * (np.eye(len(x)) + x @ covariance @ x.T)
        return stats.multivariate_t.logpdf(self.y[test], x @ mean, scale, df=2 * a)

    def exact_loo(self):
        rows = np.arange(self.n)
        return np.array([self.exact([i], rows != i) for i in rows])


def plain(seed=0, n=40):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    return Regression(x, 1 + x @ [1, -1] + rng.normal(size=n))


def with_outlier(seed=0, size=30):
    data = plain(seed)
    data.y[5] += size
    return data


def with_leverage(seed=0):
    data = plain(seed)
    data.x[7, 1], data.x[20, 2] = 25, -12
    return data


def many_predictors(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 30)) + 1.5 * rng.normal(size=(60, 1))
    return Regression(x, x @ rng.normal(size=30) / 3 + rng.normal(size=60))
