"""Divergences are read from every source that records them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sources.writers import assert_holds, flattened, stan_text

import heldout as ho
from heldout.sources.sampler_findings import divergence_finding

FLAGS = np.isin(np.arange(300), [3, 160, 161]).reshape(2, 150)
DIMS = ("chain", "draw", "site", "year")


@pytest.mark.parametrize(
    ("n_divergent", "n_draws", "code"),
    [
        (1, 200, "few_divergences"),
        (2, 200, "divergences"),
        (4, 4000, "few_divergences"),
        (5, 4000, "divergences"),
    ],
)
def test_more_than_one_in_a_thousand_cast_doubt(n_divergent, n_draws, code):
    finding = divergence_finding((np.arange(n_draws) < n_divergent).reshape(2, -1))
    assert finding.code == code
    assert f"{n_divergent} of {n_draws:,} draws" in finding.message


def test_nothing_is_said_without_divergences():
    assert divergence_finding(np.zeros((4, 100))) is None


def said(source, **options):
    (finding,) = ho.read(source, **options).findings
    return finding.code, finding.message.partition(" draws")[0]


def tree_of(draws, flags, flag="diverging"):
    statistics = xr.Dataset({flag: (DIMS[:2], flags)})
    groups = {"log_likelihood": xr.Dataset({"y": (DIMS, draws)}), "sample_stats": statistics}
    return xr.DataTree.from_dict(groups | {"warmup_sample_stats": statistics | True})


@pytest.mark.parametrize("form", ["tree", "node", "netcdf", "zarr", "zarr_group", "dict", "npz"])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flag", ["diverging", "divergent"])
def test_labelled_sources(draws, tmp_path, form, flag):
    def saved(draws, flags, name):
        tree, path = tree_of(draws, flags, flag), tmp_path / name
        if form == "npz":
            np.savez(path, log_lik=draws, **{flag: flags})
            return path.with_suffix(".npz")
        if form in ("netcdf", "zarr", "zarr_group"):
            getattr(tree, f"to_{form.removesuffix('_group')}")(path)
            return path / "log_likelihood" if form == "zarr_group" else path
        groups = {"log_likelihood": {"y": draws}, "sample_stats": {flag: flags}}
        return {"tree": tree, "node": tree["log_likelihood"], "dict": groups}[form]

    assert said(saved(draws, FLAGS, "all")) == ("divergences", "3 of 300")
    chains = [saved(draws[at : at + 1], FLAGS[at : at + 1], f"chain{at}") for at in range(2)]
    assert said(chains[0]) == ("few_divergences", "1 of 150")
    assert said(chains) == ("divergences", "3 of 300")
    assert not ho.read(saved(draws, FLAGS & False, "none")).findings


def test_warm_up_that_arviz_left_among_cmdstanpys_statistics(draws):
    def tree(library, kept=slice(None), n_warm_up=50):
        flags = np.hstack([np.ones((2, n_warm_up), dtype=bool), FLAGS])
        statistics = xr.Dataset(
            {"diverging": (DIMS[:2], flags)},
            {"draw": np.arange(flags.shape[1])},
            {"inference_library": library},
        )
        terms = xr.Dataset({"y": (DIMS, draws)}, {"draw": np.arange(150)}).isel(draw=kept)
        return xr.DataTree.from_dict({"log_likelihood": terms, "sample_stats": statistics})

    assert said(tree("cmdstanpy")) == ("divergences", "3 of 300")
    # Statistics can also be longer because the draws were thinned, and then they all count.
    assert said(tree("cmdstanpy", slice(None, None, 2), 0)) == ("divergences", "3 of 300")
    assert said(tree("pymc")) == ("divergences", "103 of 400")


def test_flags_from_before_a_posterior_that_was_cut_by_hand_do_not_count(draws):
    tree = tree_of(draws, FLAGS)
    tree = {
        name: tree[name].to_dataset(inherit=False).assign_coords(draw=range(150))
        for name in tree.children
    }
    tree["log_likelihood"] = tree["log_likelihood"].isel(draw=slice(5, None))
    assert said(xr.DataTree.from_dict(tree)) == ("divergences", "2 of 290")


def test_draws_that_hold_their_warm_up_are_refused(draws):
    """stanli's `to_arviz` marks its saved warm-up in no other way."""
    tree, sizes = tree_of(draws, FLAGS), np.maximum(np.linspace(1, -1, 150), 0.1)
    tree["sample_stats"]["stepsize"] = xr.DataArray(np.tile(sizes, (2, 1)), dims=DIMS[:2])
    with pytest.raises(ho.InputError, match=r"warm-up.*first 68 draws"):
        ho.read(tree)


def test_a_parameter_with_the_name_of_a_flag_raises_no_alarm(draws):
    slopes = np.random.default_rng(0).normal(size=FLAGS.shape)
    assert not ho.read({"log_lik": draws, "divergent": slopes}).findings
    source = {"log_lik": draws, "divergent": slopes, "divergent__": FLAGS}
    assert said(source) == ("divergences", "3 of 300")


def test_the_saved_warm_up_of_stanli_is_dropped():
    stanli = pytest.importorskip("stanli")
    program = """data { vector[4] y; } parameters { real<lower=0> tau; vector[4] t; }
    model { tau ~ cauchy(0, 1); t ~ normal(0, tau); y ~ normal(t, 10); }"""
    data, models = {"y": [1.0, 0, -1, 2]}, []
    for saved in (False, True):
        sampler = stanli.Model(stan_code=program, data=data)
        fit = sampler.sample(chains=2, warmup=200, samples=200, save_warmup=saved, refresh=0)
        models.append(ho.from_stan(program, data, fit))
    np.testing.assert_array_equal(models[0].points, models[1].points)
    assert models[1].findings[0].message.startswith(f"{fit.divergences.sum()} of 400 draws")


def write_flagged_stan(path, chain, flags):
    """With two rows of warm-up, both divergent."""
    text = stan_text(np.vstack([chain[:2], chain]), warmup=2, leading="lp__,stepsize__,divergent__")
    for flag in (1, 1, *flags):
        text = text.replace("\n0.5,0.5,0.5,", f"\n0.5,0.5,{int(flag)},", 1)
    path.write_text(text)


def test_stan_files_and_the_quantities_generated_from_them(draws, tmp_path):
    for at in range(2):
        write_flagged_stan(tmp_path / f"fit_{at + 1}.csv", draws[at], FLAGS[at])
    assert said(tmp_path / "fit_*.csv") == ("divergences", "3 of 300")
    for fitted in ("fit.csv", "fit_1.csv,fit_2.csv"):
        settings = {"method": "generate_quantities", "fitted_params": fitted, "num_chains": 2}
        for at in range(2):
            text = stan_text(draws[at], settings=settings, leading="")
            (tmp_path / f"gq_{at + 1}.csv").write_text(text)
        assert said(tmp_path / "gq_*.csv") == ("divergences", "3 of 300")


@pytest.mark.parametrize("form", ["frame", "csv", "csv2", "parquet"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("divergent__", FLAGS * 1.0),
        ("numerical_error", np.where(FLAGS, "true", "false")),
        ("diverging", FLAGS),
        ("divergent", FLAGS * 1),
        ("is_divergent", FLAGS),
        ("has_divergence", FLAGS),
        ("sample_stats[divergent]", FLAGS),
        ("('sample_stats', 'diverging')", FLAGS),
    ],
)
def test_tables(draws, tmp_path, form, name, values):
    columns, _ = flattened(draws[0], "log_lik[{},{}]")
    frame = pd.DataFrame(np.vstack([flattened(chain, "")[1] for chain in draws]), columns=columns)
    frame = frame.assign(chain=np.repeat([1, 2], 150), **{name: values.ravel()})
    source = frame if form == "frame" else tmp_path / "draws"
    if form == "parquet":
        frame.to_parquet(source)
    elif form != "frame":
        frame.to_csv(source, **({"sep": ";", "decimal": ","} if form == "csv2" else {}))
    assert_holds(ho.read(source), draws)
    assert said(source) == said(source, var="*") == ("divergences", "3 of 300")


def test_chains_side_by_side(draws):
    columns = {f"X{c + 1}.log_lik.{i + 1}.": draws[c, :, 0, i] for i in range(4) for c in range(2)}
    columns |= {f"X{c + 1}.divergent__": FLAGS[c] * 1 for c in range(2)}
    assert said(pd.DataFrame(columns)) == ("divergences", "3 of 300")


@pytest.mark.parametrize("form", ["rvars", "array", "df", "list", "matrix"])
def test_r_draws(form):
    path = Path(__file__).parent / "r_files" / "divergent.rds"
    assert said(path, var=form) == ("divergences", "3 of 20")


def test_the_centred_eight_schools_are_in_doubt(shared):
    with pytest.warns(ho.HeldoutWarning, match="19 of 2,000 draws"):
        score = ho.loo(shared / "corpus" / "netcdf" / "centered_eight_pymc5.nc")
    assert not score.reliable
    assert "No check casts doubt" not in str(score)
