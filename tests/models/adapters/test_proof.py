"""The proof, on terms that are written in NumPy and whose totals are known."""

import numpy as np
import pytest
from scipy import special, stats

from heldout.models.adapters.proof.integrals import integrated, summed
from heldout.models.adapters.proof.outcome import Outcome
from heldout.models.adapters.proof.proof import prove

S = np.array([[0.8], [1.0], [1.3]])
"""A parameter at three draws, as (draw, 1)."""


def outcome(log_density, y, *, discrete=False, **declared):
    y = np.asarray(y, dtype=float)

    def terms(values):
        with np.errstate(all="ignore"):
            return log_density(np.where(np.isnan(values), y, values))

    return Outcome(y=y, discrete=discrete, terms=terms, **declared)


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1e6, S),
        stats.norm(0, 1e-9 * S),
        stats.cauchy(3, S),
        stats.gamma(S / 10),
        stats.lognorm(3 * S),
        stats.uniform(2, S),
        stats.pareto(S),
    ],
)
def test_an_integral_finds_a_far_peak_a_jump_and_a_heavy_tail(law):
    edges = np.broadcast_to(np.array([-1e30, 0, 2.5, 1e30])[:, None, None], (4, 3, 1))
    total, error = integrated(law.logpdf, edges).between(-np.inf, np.inf)
    np.testing.assert_allclose(total, 1, atol=1e-5)
    assert error.max() < 1e-4


@pytest.mark.parametrize(
    "law", [stats.poisson(S), stats.poisson(1e5 * S), stats.nbinom(0.3, 1e-3 * S)]
)
def test_a_sum_is_exact_at_its_limits(law):
    masses = summed(law.logpmf, np.full((1, 3, 1), 77.0), 1e6)
    np.testing.assert_allclose(masses.between(77, np.inf)[0], law.sf(76), atol=1e-6)
    np.testing.assert_allclose(masses.between(-np.inf, 77)[0], law.cdf(77), atol=1e-6)


def test_constants_that_differ_by_row_are_found_in_every_batch(rng):
    errors = np.where(np.arange(1200) % 7 == 0, 2.0, 1.0)
    proof = prove(outcome(lambda y: -(((y - S) / errors) ** 2) / 2, rng.normal(size=1200)))
    np.testing.assert_allclose(proof.constants, np.log(errors * np.sqrt(2 * np.pi)), atol=1e-6)


def test_one_censored_row_among_thousands_is_found(rng):
    is_censored, law = np.arange(5000) == 1234, stats.expon(scale=S)
    proof = prove(
        outcome(
            lambda y: np.where(is_censored, law.logsf(y), law.logpdf(y)),
            law.ppf(0.5)[1] * rng.exponential(size=5000),
        )
    )
    assert proof.holds
    np.testing.assert_array_equal(proof.is_mass, is_censored)


def test_a_rare_route_is_examined(rng):
    routes = np.arange(5000) == 1234
    kernel = outcome(
        lambda y: stats.norm.logpdf(y, S) + routes, rng.normal(size=5000), routes=routes
    )
    np.testing.assert_allclose(prove(kernel).constants, routes, atol=1e-6)


def test_a_rare_component_beyond_zero_is_not_taken_for_a_truncation(rng):
    y = np.where(np.arange(5000) == 1234, -9, 9) + rng.normal(size=5000)
    both = outcome(lambda y: np.logaddexp(*(stats.norm.logpdf(y, c, S) for c in (-9, 9))), y)
    np.testing.assert_allclose(prove(both).constants, np.log(2), atol=1e-6)


def test_a_slightly_wrong_normaliser_is_seen_where_it_would_matter(rng):
    def terms(y):
        return stats.norm.logpdf(y, S) + 4e-4 * S

    assert prove(outcome(terms, rng.normal(size=20))).holds
    assert not prove(outcome(terms, rng.normal(size=2000)), quickly=True).holds


def test_a_row_whose_mass_is_out_of_reach_does_not_spoil_the_rest(rng):
    means = np.where(np.arange(50) == 7, 400, 2) * S
    law = stats.nbinom(1, 1 / (1 + means))
    assert prove(outcome(law.logpmf, rng.poisson(2, 50), discrete=True), quickly=True).holds


def test_a_total_that_moves_with_the_parameters_is_reported(rng):
    proof = prove(outcome(lambda y: stats.norm.logpdf(y / S), rng.normal(size=20)))
    assert (proof.holds, proof.is_refuted) == (False, True)
    np.testing.assert_allclose(proof.totals, S.ravel(), rtol=1e-6)


def test_factors_are_restored_only_where_allowed(rng):
    y = rng.poisson(3, 20)
    kernel = outcome(lambda k: np.where(k >= 0, k * np.log(S) - S, np.nan), y, discrete=True)
    np.testing.assert_allclose(prove(kernel).constants, special.gammaln(y + 1), atol=1e-9)
    assert not prove(kernel, with_factors=False).holds
