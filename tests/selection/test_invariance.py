"""No search depends on a predictor's origin or unit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import heldout as ho


def years(rng):
    year = np.repeat(np.arange(1991.0, 2021), 3)
    t, g, site = (year - 2005.5) / 8.6, np.tile([1.0, 0, 0], 30), np.arange(90) % 10
    return pd.DataFrame({"year": year, "g": g, "site": site}).assign(
        curved=rng.normal(10 + t**2),
        crossed=rng.normal((3 * g - 1) * t),
        count=rng.poisson(np.exp(1 + (t**3 - 2 * t) / 2)),
        varying=rng.normal(t**2 + t * rng.normal(size=10)[site]),
    )


@pytest.mark.parametrize(
    ("formula", "family", "needed"),
    [
        ("curved ~ g + year + I(year^2)", "gaussian", "year + I(year^2)"),
        ("curved ~ g + poly(year, 2, raw = TRUE)", "gaussian", "poly(year, 2, raw = TRUE)"),
        ("crossed ~ g * year + I(year^2)", "gaussian", "g + year + g:year"),
        ("count ~ I(year^3) + I(year^2) + year + g", "poisson", "year + I(year^2) + I(year^3)"),
        ("varying ~ g + year + I(year^2) + (year|site)", "gaussian", "year + I(year^2)"),
    ],
)
def test_shifts_and_units_change_nothing(rng, formula, family, needed):
    table, (shift, unit) = years(rng), rng.uniform([-2100, 1e-4], [-1900, 1e-2])
    recoded = table.assign(year=(table.year + shift) * unit, g=table.g / unit + shift)
    first, second = (ho.search(formula, t, family=family, k=3, seed=1) for t in (table, recoded))
    assert set(first.suggested) == set(second.suggested) == set(needed.split(" + "))
    assert_allclose([step.elpd for step in first], [step.elpd for step in second], atol=0.5)


@pytest.fixture
def stays(rng):
    """Only the length of a stay matters, and the table has its first and last day."""
    table = pd.DataFrame(rng.normal(size=(150, 6)), columns=list("abcdef"))
    start, length = rng.normal(0, 3000, 150), rng.normal(0, 10, 150)
    return table.assign(start=start, end=start + length, y=rng.normal(length / 10))


def test_nearly_collinear_columns_enter_for_their_difference(stays):
    path = ho.search("y ~ .", stays, k=3, max_size=3, seed=1)
    assert set(path.suggested) == {"start", "end"}
    assert ([one.code for one in path.findings], path.shrinkage) == (["not_shrunk"], False)


def test_a_given_reference_that_hides_them_is_doubted(stays):
    reference = ho.fit("y ~ .", stays, shrinkage=True, draws=300, seed=1)
    with pytest.warns(ho.HeldoutWarning, match="The shrinkage prior hides effects"):
        assert not ho.search(reference, k=2, max_size=2).reliable


def test_so_is_one_that_cannot_be_fitted_without_shrinkage(stays):
    with pytest.warns(ho.HeldoutWarning, match="The shrinkage prior hides effects"):
        ho.search("y ~ .", stays.assign(copy=stays.a), k=2, max_size=2, seed=1)


def test_a_reference_that_its_default_priors_hold_back_is_doubted():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 300))
    table = {"x": x, "z": z, "y": (rng.logistic(size=300) < 30 * x).astype(int)}
    with pytest.warns(ho.HeldoutWarning, match="The reference.*default priors hold"):
        assert not ho.search("y ~ x + z", table, family="bernoulli", k=2, seed=1).reliable
    wide = ho.fit("y ~ x + z", table, family="bernoulli", prior_scale=16, seed=1)
    assert ho.search(wide, k=2).reliable
