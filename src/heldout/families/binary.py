"""Families for successes and failures, and for proportions."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import scipy

from heldout.core import canonical
from heldout.core.types import Flags, Floats
from heldout.families.counts import log_coefficient_slope, once_per_count
from heldout.families.family import Extra, Family, Params, is_count, log_tail, logistic, softplus
from heldout.families.gamma_functions import log_gamma, log_rising
from heldout.families.sums import beta_below_beta, count_cdf


class Binomial(Family):
    """The response is the number of successes in `trials`, each with the chance logistic(eta)."""

    name = "binomial"
    link = "logit"
    other_links: tuple[str, ...] = ("probit", "cloglog", "log", "identity")
    measure = "mass"
    requirement = "a whole number of successes, from 0 to the number of trials"
    advice = " Write the response as cbind(successes, failures)."
    categories = "two"
    given: tuple[str, ...] = ("trials",)

    def trials(self, params: Params) -> Floats:
        return params["trials"]

    def admits(self, y: Floats, params: Params) -> Flags:
        return is_count(y) & (y <= self.trials(params))

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        # Half a count stands in for none, so that the logit is finite.
        successes, failures = max(y.sum(), 0.5), max(np.sum(self.trials(params) - y), 0.5)
        return math.log(successes / failures) - float(offset.mean())

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return y * eta - self.trials(params) * softplus(eta)

    def constant(self, y: Floats, params: Params) -> Floats:
        trials = self.trials(params)
        return -np.log1p(trials) - scipy.special.betaln(y + 1, trials - y + 1)

    def canonical_form(self) -> int | None:
        return canonical.BINOMIAL

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return y - self.mean(eta, params)

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        chance = logistic(-np.abs(eta))
        return self.trials(params) * chance * (1 - chance)

    def mean(self, eta: Floats, params: Params) -> Floats:
        return self.trials(params) * logistic(eta)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.binomial(self.trials(params).astype(np.int64), logistic(eta)), float)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        """The binomial sum is an incomplete beta function (DLMF eq. 8.17.5)."""
        failures = self.trials(params) - y
        inside = scipy.special.betainc(
            np.maximum(failures, 1), np.maximum(y + 1, 1), logistic(-eta)
        )
        return np.where(y < 0, 0.0, np.where(failures <= 0, 1.0, inside))


class Bernoulli(Binomial):
    """The response is 1 with the chance logistic(eta), and otherwise 0."""

    name = "bernoulli"
    requirement = "0 or 1"
    advice = " For counts out of several trials, use the binomial family."
    given = ()

    def trials(self, params: Params) -> Floats:
        return np.ones(1)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        chance = logistic(eta)
        return np.subtract(y, chance, out=chance)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values = softplus(eta * (1 - 2 * y))
        return np.negative(values, out=values)

    def constant(self, y: Floats, params: Params) -> Floats:
        return np.zeros(1)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        # Predictions lay eta out in Fortran order.
        return np.heaviside(logistic(eta) - rng.random(eta.shape[::-1]).T, 0)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return np.where(y == 0, logistic(-eta), y > 0)


class BetaBinomial(Binomial):
    """Each row's chance of success is beta, with mean logistic(eta) and precision `phi`."""

    name = "betabinomial"
    extras = (Extra("phi", "precision"),)
    log_concave = False

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        a, b = _beta_shapes(eta, params)
        return log_rising(a, y) + log_rising(b, self.trials(params) - y)

    def constant(self, y: Floats, params: Params) -> Floats:
        of_trials = once_per_count(_log_rising_from, self.trials(params), params["phi"])
        return super().constant(y, params) - of_trials

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        a, b = _beta_shapes(eta, params)
        gap = log_coefficient_slope(y, a) - log_coefficient_slope(self.trials(params) - y, b)
        return super().slope(y, eta, params) + gap * a * b / params["phi"]

    canonical_form, curvature = Family.canonical_form, Family.curvature

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        (a, b), trials, phi = _beta_shapes(eta, params), self.trials(params), params["phi"]
        both = a * log_coefficient_slope(y, a) + b * log_coefficient_slope(trials - y, b)
        return {"phi": both / phi - once_per_count(log_coefficient_slope, trials, phi)}

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        chance = rng.beta(*_beta_shapes(eta, params))
        return np.asarray(rng.binomial(self.trials(params).astype(np.int64), chance), float)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        # Beyond this the shapes could underflow, and the outcome is certain anyway.
        eta, trials = np.clip(eta, -100, 100), self.trials(params)
        inside = np.minimum(y, trials - 1)
        at_most = count_cdf(self._probabilities, self._by_betas, inside, eta, params["phi"], trials)
        return np.where(y >= trials, 1.0, at_most)

    def _probabilities(self, eta: Floats, phi: Floats, trials: Floats) -> Iterator[Floats]:
        params = {"phi": phi, "trials": trials}
        (a, b), log_mass = _beta_shapes(eta, params), self.log_prob(np.zeros(1), eta, params)
        for count in itertools.count():
            yield np.exp(log_mass)
            left = np.maximum(trials - count, 1)
            log_mass += np.log(left * (count + a) / ((count + 1) * (left - 1 + b)))

    def _by_betas(self, y: Floats, eta: Floats, phi: Floats, trials: Floats) -> Floats:
        """At most y trials succeed if the chance is below the (y + 1)th least of their uniforms."""
        params = {"phi": phi, "trials": trials}
        a, b = _beta_shapes(eta, params)
        log_step = self.log_prob(y, eta, params) + np.log((a + y) * (trials - y) / (phi + trials))
        return beta_below_beta(np.array([a, b, y + 1, trials - y]), log_step)


class Beta(Family):
    """The mean is mu = logistic(eta), and the variance mu (1 - mu) / (1 + `phi`)."""

    name = "beta"
    link = "logit"
    other_links = Binomial.other_links
    measure = "density"
    requirement = "a proportion strictly between 0 and 1"
    advice = " Divide a percentage by 100. For counts out of several trials, use betabinomial."
    extras = (Extra("phi", "precision"),)
    dispersion = ("phi", 1)
    log_concave = False
    support = (0, 1)
    costly_tails = True

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return float(scipy.special.logit(y.mean()) - offset.mean())

    def peak(self, y: Floats) -> Floats:
        return scipy.special.logit(y)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        a, b = _beta_shapes(eta, params)
        return a * np.log(y) + b * np.log1p(-y) - log_gamma(a) - log_gamma(b)

    def constant(self, y: Floats, params: Params) -> Floats:
        return scipy.special.gammaln(params["phi"]) - np.log(y) - np.log1p(-y)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        a, b = _beta_shapes(eta, params)
        return (
            (scipy.special.logit(y) - scipy.special.digamma(a) + scipy.special.digamma(b))
            * a
            * b
            / params["phi"]
        )

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        (a, b), phi = _beta_shapes(eta, params), params["phi"]
        both = a * (np.log(y) - scipy.special.digamma(a)) + b * (
            np.log1p(-y) - scipy.special.digamma(b)
        )
        return {"phi": both / phi + scipy.special.digamma(phi)}

    def mean(self, eta: Floats, params: Params) -> Floats:
        return logistic(eta)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return rng.beta(*_beta_shapes(eta, params))

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.betainc(*_beta_shapes(eta, params), y)

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        a, b = _beta_shapes(eta, params)

        def far() -> Floats:
            # The series of DLMF eq. 8.17.8 is then nearly geometric.
            rest = np.log(np.abs(1 - y * (a + b) / (a + 1)) + 1e-9)
            return a * np.log(y) + b * np.log1p(-y) - np.log(a) - scipy.special.betaln(a, b) - rest

        return log_tail(scipy.special.betainc(a, b, y), far)

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return self.log_cdf(1 - y, -eta, params)


def _log_rising_from(count: Floats, phi: Floats) -> Floats:
    return log_rising(phi, count)


def _beta_shapes(eta: Floats, params: Params) -> tuple[Floats, Floats]:
    """Return the shapes a and b of the beta law with mean logistic(eta) and a + b = phi."""
    return params["phi"] * logistic(eta), params["phi"] * logistic(-eta)
