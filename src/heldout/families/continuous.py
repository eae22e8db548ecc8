"""Families for measurements."""

import math

import numpy as np
import scipy

from heldout.core import canonical
from heldout.core.logspace import log_mean_exp
from heldout.core.types import Floats
from heldout.families.family import Extra, Family, Params, log_tail

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Location(Family):
    """The response is eta plus symmetric noise."""

    link = "identity"
    other_links: tuple[str, ...] = ("log",)
    measure = "density"
    in_response_units = True
    residual_sd = "sigma"
    dispersion = ("sigma", -2)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return float(np.mean(y - offset))

    def mean(self, eta: Floats, params: Params) -> Floats:
        return eta

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return self.log_cdf(-y, -eta, params)


class Gaussian(_Location):
    """The response is normal, with mean eta and SD `sigma`."""

    name = "gaussian"
    extras = (Extra("sigma", "sd"),)
    normal_in_eta = True

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values = (y - eta) / params["sigma"]
        values *= values
        values *= -0.5
        return values

    def constant(self, y: Floats, params: Params) -> Floats:
        return -np.log(params["sigma"]) - _LOG_ROOT_TWO_PI

    def canonical_form(self) -> int | None:
        return None if self.on_log_scale else canonical.NORMAL

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return (y - eta) / params["sigma"] ** 2

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return np.broadcast_to(params["sigma"] ** -2.0, eta.shape)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        return {"sigma": (np.square((y - eta) / params["sigma"]) - 1) / params["sigma"]}

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return eta + params["sigma"] * rng.standard_normal(eta.shape)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.ndtr((y - eta) / params["sigma"])

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.log_ndtr((y - eta) / params["sigma"])


class Lognormal(Gaussian):
    """The logarithm of y is normal with mean eta."""

    name = "lognormal"
    link = "log"
    other_links = ()
    in_response_units = False
    requirement = "a number above 0"
    on_log_scale = True
    support = (0, math.inf)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return super().centre(np.log(y), offset, params)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return super().kernel(np.log(y), eta, params)

    def constant(self, y: Floats, params: Params) -> Floats:
        return super().constant(y, params) - np.log(y)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return super().slope(np.log(y), eta, params)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        return super().scores(np.log(y), eta, params)

    def mean(self, eta: Floats, params: Params) -> Floats:
        return np.exp(eta + params["sigma"] ** 2 / 2)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return np.exp(super().simulate(eta, params, rng))

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return super().cdf(np.log(y), eta, params)

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return super().log_cdf(np.log(y), eta, params)

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.log_ndtr((eta - np.log(y)) / params["sigma"])


class Student(_Location):
    """The response is Student's t, with location eta, scale `sigma` and `nu` degrees of freedom."""

    name = "student"
    extras = (Extra("sigma", "sd"), Extra("nu", "degrees"))
    log_concave = False
    discounts_outliers = costly_tails = True

    def peak(self, y: Floats) -> Floats:
        return y

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        nu = params["nu"]
        return np.log1p(np.square(y - eta) / (nu * params["sigma"] ** 2)) * (-(nu + 1) / 2)

    def constant(self, y: Floats, params: Params) -> Floats:
        nu = params["nu"]
        # The ratio of gamma functions keeps its digits as nu grows; their logarithms do not.
        return np.log(scipy.special.poch(nu / 2, 0.5) / (np.sqrt(nu * math.pi) * params["sigma"]))

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        nu, residual = params["nu"], y - eta
        return (nu + 1) * residual / (nu * params["sigma"] ** 2 + residual**2)

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        spread, squares = params["nu"] * params["sigma"] ** 2, np.square(y - eta)
        return (params["nu"] + 1) * (spread - squares) / np.square(spread + squares)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        nu, sigma = params["nu"], params["sigma"]
        ratio = np.square((y - eta) / sigma) / nu
        pull = (nu + 1) * ratio / (1 + ratio)
        exact = scipy.special.digamma((nu + 1) / 2) - scipy.special.digamma(nu / 2) - 1 / nu
        # For a large nu the digamma functions cancel, and the first term of their series is better.
        of_constant = np.where(nu < 1e3, exact, 1 / (2 * nu**2))
        return {"sigma": (pull - 1) / sigma, "nu": (of_constant - np.log1p(ratio) + pull / nu) / 2}

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return eta + params["sigma"] * rng.standard_t(params["nu"], eta.shape)

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.stdtr(params["nu"], (y - eta) / params["sigma"])

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        def far() -> Floats:
            # The tail is then the density times Mills's ratio.
            nu, sigma, gap = params["nu"], params["sigma"], np.abs(y - eta) + 1e-300
            return self.log_prob(y, eta, params) + np.log(nu * sigma**2 + gap**2) - np.log(nu * gap)

        return log_tail(self.cdf(y, eta, params), far)


class _Positive(Family):
    """The response is exp(eta) times positive noise, whose distribution has a `shape`."""

    link = "log"
    measure = "density"
    requirement = "a number above 0"
    on_log_scale = True
    support = (0, math.inf)
    extras = (Extra("shape", "precision"),)

    def centre(self, y: Floats, offset: Floats, params: Params) -> float:
        return float(log_mean_exp(np.log(y) - offset))


class Gamma(_Positive):
    """The mean is exp(eta), and the variance is its square over `shape`."""

    name = "gamma"
    other_links = ("identity",)
    dispersion = ("shape", 1)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        excess = np.log(y) - eta
        return params["shape"] * (excess - np.expm1(excess))

    def constant(self, y: Floats, params: Params) -> Floats:
        shape = params["shape"]
        exact = shape * (np.log(shape) - 1) - scipy.special.gammaln(shape)
        # Stirling's series (DLMF eq. 5.11.1) keeps the digits that a large shape cancels.
        stirling = np.log(shape) / 2 - _LOG_ROOT_TWO_PI - 1 / (12 * shape)
        return np.where(shape < 1e4, exact, stirling) - np.log(y)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return params["shape"] * np.expm1(np.log(y) - eta)

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return params["shape"] * y * np.exp(-eta)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        shape, excess = params["shape"], np.log(y) - eta
        exact = np.log(shape) - scipy.special.digamma(shape)
        of_constant = np.where(shape < 1e4, exact, (1 + 1 / (6 * shape)) / (2 * shape))
        return {"shape": excess - np.expm1(excess) + of_constant}

    def mean(self, eta: Floats, params: Params) -> Floats:
        return np.exp(eta)

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return rng.gamma(params["shape"], np.exp(eta) / params["shape"])

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return scipy.special.gammainc(params["shape"], params["shape"] * y * np.exp(-eta))

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        shape = params["shape"]
        x = shape * y * np.exp(-eta)

        def far() -> Floats:
            # Legendre's continued fraction (DLMF eq. 8.9.2) then needs one term.
            rest = np.log(np.abs(x + 1 - shape) + 1e-9)
            return shape * np.log(x) - x - scipy.special.gammaln(shape) - rest

        return log_tail(scipy.special.gammaincc(shape, x), far)

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        shape = params["shape"]
        x = shape * y * np.exp(-eta)

        def far() -> Floats:
            # The series of DLMF eq. 8.7.1 is then nearly geometric.
            rest = np.log(np.abs(1 - x / (shape + 1)) + 1e-9)
            return shape * np.log(x) - x - scipy.special.gammaln(shape + 1) - rest

        return log_tail(scipy.special.gammainc(shape, x), far)


class Weibull(_Positive):
    """P(Y > y) is exp(-(y / exp(eta))^`shape`), so a coefficient stretches time."""

    name = "weibull"
    dispersion = ("shape", 2)

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        log_hazard = params["shape"] * (np.log(y) - eta)
        return log_hazard - np.exp(log_hazard)

    def constant(self, y: Floats, params: Params) -> Floats:
        return np.log(params["shape"]) - np.log(y)

    def slope(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return params["shape"] * np.expm1(params["shape"] * (np.log(y) - eta))

    def curvature(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return -(params["shape"] ** 2) * self.log_survival(y, eta, params)

    def scores(self, y: Floats, eta: Floats, params: Params) -> dict[str, Floats]:
        shape, excess = params["shape"], np.log(y) - eta
        return {"shape": 1 / shape - excess * np.expm1(shape * excess)}

    def mean(self, eta: Floats, params: Params) -> Floats:
        return np.exp(eta + scipy.special.gammaln(1 + 1 / params["shape"]))

    def simulate(self, eta: Floats, params: Params, rng: np.random.Generator) -> Floats:
        return np.exp(eta) * rng.standard_exponential(eta.shape) ** (1 / params["shape"])

    def cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return -np.expm1(self.log_survival(y, eta, params))

    def log_cdf(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return log_tail(self.cdf(y, eta, params), lambda: params["shape"] * (np.log(y) - eta))

    def log_survival(self, y: Floats, eta: Floats, params: Params) -> Floats:
        return -np.exp(params["shape"] * (np.log(y) - eta))
