"""Seeded property tests: the engines agree, and nothing incidental changes a score."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from synthetic import ENGINES

import heldout as ho
from heldout.results.score import NUMERIC_COLUMNS

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")

COLUMN_KINDS = (
    lambda z, rng: -0.5 * (rng.normal() - 0.2 * z) ** 2,
    lambda z, rng: -rng.uniform(0.1, 4) * z**2,
    lambda z, rng: -np.exp(rng.uniform(0.5, 3) * z),
    lambda z, rng: -1e-9 * np.exp(z),
    lambda z, rng: np.round(z, rng.integers(0, 3)),
    lambda z, rng: np.where(z > rng.normal(), -1.0, -3.0),
    lambda z, rng: np.where(z > 0.5, -3.0, -1.0) + 1e-14 * rng.normal(size=z.shape),
    lambda z, rng: np.full(z.shape, rng.normal()),
    lambda z, rng: np.where(z == z.max(), -rng.uniform(5, 900), 0.1 * z),
    lambda z, rng: np.sort(z, axis=-1),
    lambda z, rng: np.tanh(3 * z),
    lambda z, rng: 40 * z - 1e4,
)


def awkward_log_lik(seed):
    rng = np.random.default_rng(seed)
    chains = rng.integers(1, 5)
    draws = rng.choice([5, 7, 13, 31, 64, 101, 250, 777])
    columns = []
    for kind in [0, *rng.integers(len(COLUMN_KINDS), size=rng.integers(1, 40))]:
        rho = rng.choice([0, 0.5, -0.5, 0.95])
        z = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(chains, draws)))
        columns.append(COLUMN_KINDS[kind](z, rng))
    return np.stack(columns, axis=-1)


def assert_same(score, expected, order=slice(None), tolerance=1e-9):
    for name in NUMERIC_COLUMNS:
        ours, theirs = getattr(score.pointwise, name), getattr(expected.pointwise, name)[order]
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)
    assert_array_equal(score.pointwise.method, expected.pointwise.method[order])
    for name in ("elpd", "se", "p", "mcse"):
        assert_allclose(getattr(score, name), getattr(expected, name), rtol=1e-7, atol=tolerance)
    assert [f.code for f in score.findings] == [f.code for f in expected.findings]


@pytest.mark.parametrize("seed", range(60))
def test_the_engines_agree(seed):
    values = awkward_log_lik(seed)
    counts = np.random.default_rng(seed).integers(0, 4, values.shape[-1])
    counts[0] = 2
    for criterion in (ho.loo, ho.waic, ho.lppd, ho.dic):
        plain, fast = (criterion(values, engine=engine, counts=counts) for engine in ENGINES)
        assert_same(fast, plain)
    assert not np.isnan(ho.loo(values, engine="numba").pointwise.pareto_k).any()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(8))
class TestInvariance:
    def test_to_the_order_of_observations(self, engine, seed):
        values = awkward_log_lik(seed)
        order = np.random.default_rng(seed).permutation(values.shape[-1])
        assert_same(ho.loo(values[..., order], engine=engine), ho.loo(values, engine=engine), order)

    def test_to_the_order_of_independent_draws(self, engine, seed):
        rng = np.random.default_rng(seed)
        values = -np.square(rng.normal(size=(500, 9)))
        before, after = (ho.loo(v, engine=engine) for v in (values, rng.permutation(values)))
        assert_allclose(
            after.to_pandas()[list(NUMERIC_COLUMNS)], before.to_pandas()[list(NUMERIC_COLUMNS)]
        )

    def test_to_shifts(self, engine, seed):
        rng = np.random.default_rng(seed)
        values, shifts = -np.square(rng.normal(size=(2, 300, 9))), rng.uniform(-3000, 3000, 9)
        shifted = ho.loo(values + shifts, log_jacobian=-shifts, engine=engine)
        assert_same(shifted, ho.loo(values, engine=engine))

    def test_to_blocks_and_threads(self, engine, seed):
        loglik = ho.read(awkward_log_lik(seed))
        expected = ho.loo(loglik, engine=engine)
        for size in (1, 7, 16):
            one, three = (
                ho.loo(replace(loglik, block_size=size), engine=engine, threads=n) for n in (1, 3)
            )
            assert_same(one, expected)
            assert one.to_json() == three.to_json()

    def test_to_the_order_of_fetching(self, engine, seed):
        loglik = ho.read(awkward_log_lik(seed))
        counts, blocks = np.random.default_rng(seed).integers(1, 4, (2, loglik.n_obs))
        by_block = ho.loo(
            replace(loglik, blocks=blocks, block_size=5), counts=counts, engine=engine
        )
        assert_same(by_block, ho.loo(loglik, counts=counts, engine=engine))

    def test_to_memory_layout(self, engine, seed):
        values = awkward_log_lik(seed)
        values = values.reshape(-1, values.shape[-1]).astype(np.float32)
        expected = ho.loo(values.astype(np.float64), engine=engine)
        spaced = np.repeat(values, 2, axis=1)[:, ::2]
        backwards = values[::-1].copy()[::-1]
        for same in (values, np.asfortranarray(values), spaced, backwards, values.astype(">f8")):
            same.flags.writeable = False
            assert_same(ho.loo(same, engine=engine), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("order", "CF")
def test_no_position_hides_an_invalid_value(engine, bad, order):
    clean = np.random.default_rng(0).normal(size=(43, 19))
    for draw, column in [(0, 0), (0, 18), (7, 8), (8, 15), (39, 16), (40, 3), (42, 18)]:
        values = np.array(clean, order=order)
        values[draw, column] = bad
        with pytest.raises(ho.InputError, match=f"at draw {draw}, observation {column} "):
            ho.loo(values, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.longdouble])
def test_any_real_dtype(engine, dtype):
    values = (30 * np.random.default_rng(0).normal(size=(200, 5))).astype(dtype)
    assert_same(ho.waic(values, engine=engine), ho.waic(values.astype(float), engine=engine))


@pytest.mark.parametrize("criterion", [ho.loo, ho.waic, ho.lppd, ho.dic])
def test_absurd_finite_values_are_flagged_not_fatal(criterion):
    values = np.random.default_rng(0).normal(size=(2, 200, 5))
    values[0, 3, 1] = -1e300
    score = criterion(values)
    assert not score.reliable
    assert not np.isnan(score.elpd)


def test_the_long_blocks_of_an_array_change_nothing_but_rounding():
    values = -np.square(np.random.default_rng(0).normal(1, 0.1, (1000, 9001)))
    short = ho.loo(replace(ho.read(values), block_size=64))
    for threads in (1, 2):
        long = ho.loo(values, threads=threads)
        np.testing.assert_array_equal(long.pointwise.elpd, short.pointwise.elpd)
        assert long.mcse == pytest.approx(short.mcse, rel=1e-12)
