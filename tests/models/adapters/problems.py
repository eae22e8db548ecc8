"""Problems with one parameter, theta ~ N(0, 2), whose leave-one-out scores quadrature gives."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.special import logsumexp, softmax

import heldout as ho

PRIOR_SD = 2.0
THETA = np.linspace(-6, 6, 2401)[:, None]


class Exact:
    """`terms` is the plain log-likelihood on the grid, and `total` the data's whole log density."""

    def __init__(self, terms, weights=1.0, total=None):
        self.terms, self.removed = terms, weights * terms
        total = self.removed.sum(axis=1) if total is None else total
        self.log_posterior = stats.norm.logpdf(THETA[:, 0], 0, PRIOR_SD) + total

    def loo(self):
        without = self.log_posterior[:, None] - self.removed
        return logsumexp(without + self.terms, axis=0) - logsumexp(without, axis=0)

    def draws(self, shape=(2, 1000)):
        """The posterior's quantiles in random order, which leaves little Monte Carlo error."""
        size, mass = np.prod(shape), softmax(self.log_posterior)
        levels = (np.random.default_rng(0).permutation(size) + 0.5) / size
        return np.interp(levels, np.cumsum(mass) - mass / 2, THETA[:, 0]).reshape(shape)


def assert_scores(model, exact):
    score = ho.loo(model, repair=False)
    assert_allclose(score.pointwise.elpd, exact.loo(), atol=0.02)
    assert score.reliable


rng = np.random.default_rng(3)
Y = rng.normal(0.7, 1, 20)
WEIGHTS = np.tile([0.0, 0.5, 1.0, 2.0], 5)
CUTOFF, FLOOR = 1.1, -2.3
EVENTS, CENSORED = Y[Y < CUTOFF], Y >= CUTOFF
LIMITS = np.linspace(0.9, 1.5, CENSORED.sum())
FLOORS = Y - rng.exponential(size=20)

normal = stats.norm(THETA)
plain = Exact(normal.logpdf(Y))
weighted = Exact(normal.logpdf(Y), WEIGHTS)
censored = Exact(np.hstack([normal.logpdf(EVENTS), normal.logsf(LIMITS)]))
censored_alike = Exact(np.hstack([normal.logpdf(EVENTS), normal.logsf(0 * LIMITS + CUTOFF)]))
truncated = Exact(normal.logpdf(Y) - normal.logsf(FLOORS))
truncated_alike = Exact(normal.logpdf(Y) - normal.logsf(FLOOR))


# The density exp(theta * y - y^2 / 2 - |y|) has no name, and so no distribution function.
def log_normaliser(theta, xp=np, erfc=special.erfc):
    halves = [xp.exp((1 + t) ** 2 / 2) * erfc((1 + t) / 2**0.5) for t in (theta, -theta)]
    return xp.log((np.pi / 2) ** 0.5 * sum(halves))


def log_kernel(y, theta):
    return theta * y - y**2 / 2 - abs(y)


unnamed = Exact(log_kernel(Y, THETA) - log_normaliser(THETA))

SERIES = Y[:8]
COVARIANCE = 0.6 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
WALK = np.minimum.outer(np.arange(8), np.arange(8)) + 1.0


def log_joint(y, cells, covariance, df=None):
    """On the grid, the density of some cells of a vector whose mean is theta."""
    block = covariance[np.ix_(cells, cells)]
    law = stats.multivariate_t(shape=block, df=df) if df else stats.multivariate_normal(cov=block)
    return law.logpdf(y[cells] - THETA)


def one_vector(covariance, df=None, cells=range(8)):
    cells = np.array(cells)
    total = log_joint(SERIES, cells, covariance, df)
    others = [log_joint(SERIES, cells[cells != cell], covariance, df) for cell in cells]
    return Exact(total[:, None] - np.transpose(others), total=total)


ROWS = rng.normal(0.7, 1, (12, 3))
ROWS[[1, 4, 4, 9], [0, 1, 2, 2]] = np.nan


def gappy_rows(df=None):
    terms = [log_joint(row, np.flatnonzero(~np.isnan(row)), COVARIANCE, df) for row in ROWS]
    return Exact(np.transpose(terms))
