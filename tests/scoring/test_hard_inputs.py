"""Small arrays on which other tools crash or mislead."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from synthetic import ENGINES, codes

import heldout as ho


@pytest.fixture
def h(hard_inputs):
    return hard_inputs


@pytest.fixture(params=ENGINES)
def loo(request):
    return lambda source, **options: ho.loo(source, engine=request.param, **options)


def unreliable(score_it, source):
    with pytest.warns(ho.HeldoutWarning) as caught:
        score = score_it(source)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert not score.reliable
    return score


def labelled(values, dims, **coords):
    return xr.DataArray(values, dims=("chain", "draw", *dims), coords=coords)


def test_baseline(h, loo):
    score = loo(h.baseline())
    assert score.elpd == pytest.approx(h.exact_loo().sum(), abs=3 * score.mcse)
    assert score.findings == ()


def test_constant_column(h, loo):
    score = loo(h.constant_column())
    first = score.to_pandas().iloc[0]
    assert (first.elpd, first.p, first.pareto_k, first.r_eff) == (np.log(0.25), 0, 0, 1)
    assert score.findings == ()


def test_tied_tail(h, loo):
    score = loo(h.tied_tail())
    assert score.pointwise.elpd[0] == pytest.approx(np.log(0.375), abs=1e-12)
    assert score.findings == ()


def test_ties_hide_heavy_tail(h, loo):
    (finding,) = [f for f in unreliable(loo, h.ties_hide_heavy_tail()).findings if f.observations]
    assert (finding.code, finding.observations) == ("high_k", (0,))


def test_one_dominant_draw(h, loo):
    values = h.one_dominant_draw()
    score = unreliable(loo, values)
    assert score.pointwise.elpd[0] == pytest.approx(values.min() + np.log(1000), abs=1e-9)
    unreliable(ho.waic, values)
    unreliable(ho.dic, values)


@pytest.mark.parametrize(
    ("case", "value"), [("minus_inf", "-inf"), ("plus_inf", r"\+inf"), ("one_nan", "NaN")]
)
@pytest.mark.parametrize("criterion", [ho.loo, ho.waic, ho.dic])
@pytest.mark.parametrize("engine", ENGINES)
def test_one_invalid_value(h, case, value, criterion, engine):
    with pytest.raises(ho.InputError, match=f"is {value} at chain 1, draw 7, observation 0"):
        criterion(getattr(h, case)(), engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_lppd_takes_minus_inf_only(h, engine):
    expected = np.log(np.exp(h.minus_inf()).mean(axis=(0, 1))).sum()
    assert ho.lppd(h.minus_inf(), engine=engine).elpd == pytest.approx(expected, abs=1e-10)
    for values in (h.plus_inf(), h.one_nan()):
        with pytest.raises(ho.InputError, match="chain 1, draw 7, observation 0"):
            ho.lppd(values, engine=engine)


def test_nan_padding(h, loo):
    with pytest.raises(ho.InputError, match=r"20, 21, 22 and 23.*drop_nan=True"):
        loo(h.nan_padding())
    score = loo(h.nan_padding(), drop_nan=True)
    assert (score.n_obs, score.elpd) == (20, pytest.approx(loo(h.baseline()).elpd, abs=1e-12))


def test_very_negative(h, loo):
    shifted, plain = loo(h.very_negative()), loo(h.baseline())
    assert shifted.elpd == pytest.approx(plain.elpd - 2000, abs=1e-9)
    for name in ("pareto_k", "r_eff", "mcse"):
        assert_allclose(getattr(shifted.pointwise, name), getattr(plain.pointwise, name), atol=1e-9)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_float32(h, loo):
    assert loo(h.float32()).to_json() == loo(h.float32().astype(np.float64)).to_json()


def test_few_draws(h, loo):
    values = h.few_draws()
    score = unreliable(loo, values)
    assert "few_draws" in codes(score)
    assert np.isinf(score.pointwise.pareto_k).all()
    assert_allclose(score.pointwise.elpd, -np.log(np.exp(-values[0]).mean(axis=0)))


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
def test_one_observation(h, loo):
    score = loo(h.one_observation())
    assert np.isnan(score.se)
    assert "single_observation" in codes(score)


def test_transposed(h, loo):
    assert "transposed" in codes(unreliable(loo, h.transposed()))
    score = loo(h.transposed()[0].T)
    assert score.elpd == pytest.approx(h.exact_loo(h._y(60)).sum(), abs=3 * score.mcse)


def test_other_arrangements_of_the_baseline(h, loo):
    log_lik, posterior = h.nan_in_unrelated_parameter()
    dims = ("chain", "draw")
    tree = xr.DataTree.from_dict(
        {
            "log_likelihood": labelled(log_lik, ["obs"]).to_dataset(name="y"),
            "posterior": xr.Dataset({name: (dims, draws) for name, draws in posterior.items()}),
        }
    )
    expected = loo(h.baseline())
    for score in (loo(h.multidim()), loo(h.several_variables(), var=["a", "b"]), loo(tree)):
        assert_allclose(score.pointwise.elpd, expected.pointwise.elpd, atol=1e-12)
        assert score.se == pytest.approx(expected.se)
    with pytest.raises(ho.InputError, match=r"a.*b"):
        loo(h.several_variables())


def test_stuck_chain(h, loo):
    (finding,) = [f for f in unreliable(loo, h.stuck_chain()).findings if f.code == "not_converged"]
    assert "chain 3" in finding.message


def test_frequency_weights(h, loo):
    values, counts = h.frequency_weights()
    score, expanded = loo(values, counts=counts), loo(np.repeat(values, counts, axis=-1))
    exact = h.exact_loo(np.repeat([-1, 0, 1.5], counts)).sum()
    assert score.elpd == pytest.approx(exact, abs=3 * score.mcse)
    for name in ("elpd", "se", "p", "mcse"):
        assert getattr(score, name) == pytest.approx(getattr(expanded, name), abs=1e-9)


def test_warmup_rows(h, loo):
    assert any("warm-up" in f.message for f in unreliable(loo, h.warmup_rows()).findings)
    assert "not_converged" not in codes(ho.waic(h.warmup_rows()[:, 50:]))


@pytest.mark.parametrize("flag", ["true", "1"])
def test_warmup_csv(h, tmp_path, flag):
    path = tmp_path / "chain.csv"
    path.write_text(h.warmup_csv(flag))
    assert ho.waic(path).elpd == pytest.approx(ho.waic(h.warmup_rows()[:, 50:]).elpd, abs=1e-6)


def test_memory_probe(h, loo):
    import tracemalloc

    values = h.memory_probe()
    loo(values)
    tracemalloc.start()
    loo(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3


def ranking(models):
    return ho.compare(dict(zip("abcde", models, strict=False))).to_pandas()


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
class TestSeveralModels:
    def assert_same(self, table, expected):
        columns = ["elpd_diff", "se_diff", "weight"]
        assert_allclose(table[columns], expected[columns], atol=1e-7)

    def test_shuffled_observations(self, h):
        models, labels = h.shuffled_observations()
        arrays = [labelled(m, ["obs"], obs=obs) for m, obs in zip(models, labels, strict=True)]
        self.assert_same(ranking(arrays), ranking(h.aligned_pair()))

    def test_swapped_obs_axes(self, h):
        a, b = h.swapped_obs_axes()
        table = ranking([labelled(a, ["row", "col"]), labelled(b, ["col", "row"])])
        self.assert_same(table, ranking(h.aligned_pair()))
        with pytest.raises(ho.InputError, match=r"shaped \(10, 12\) and \(12, 10\)"):
            ranking([a, b])

    def test_swapped_square_axes(self, h):
        a, b = h.swapped_square_axes()
        table = ranking([labelled(a, ["row", "col"]), labelled(b, ["col", "row"])])
        assert table.se_diff.max() == pytest.approx(1.21, abs=0.01)
        assert_allclose(table.weight[["a", "b"]], [1, 0], atol=1e-8)

    def test_stacking_underflow(self, h):
        control = ranking(h.stacking_control())
        assert (control.weight > 0.1).sum() == 2
        self.assert_same(ranking(h.stacking_underflow()), control)

    @pytest.mark.parametrize("case", ["stacking_large_n", "stacking_separated"])
    def test_stacking_is_optimal(self, h, case):
        elpd = getattr(h, case)()
        weights = ranking(map(ho.Score.from_pointwise, elpd.T)).weight.sort_index().to_numpy()
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1, abs=1e-12)
        densities = np.exp(elpd)
        gains = (densities / (densities @ weights)[:, None]).mean(axis=0)
        assert gains.max() == pytest.approx(1, abs=1e-9)

    def test_rounding_noise_pair(self, h):
        table = ranking(h.rounding_noise_pair())
        assert list(table.verdict) == ["best", "similar"]
        assert table.p_worse.isna().all()
        assert_allclose(table.weight, 0.5)
