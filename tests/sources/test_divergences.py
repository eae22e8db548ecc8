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


def tree_of(draws, flags):
    statistics = xr.Dataset({"diverging": (DIMS[:2], flags)})
    groups = {"log_likelihood": xr.Dataset({"y": (DIMS, draws)}), "sample_stats": statistics}
    return xr.DataTree.from_dict(groups | {"warmup_sample_stats": statistics | True})


@pytest.mark.parametrize("form", ["tree", "node", "netcdf", "zarr", "zarr_group", "dict", "npz"])
@pytest.mark.filterwarnings("ignore")
def test_labelled_sources(draws, tmp_path, form):
    def saved(draws, flags, name):
        tree, path = tree_of(draws, flags), tmp_path / name
        if form == "npz":
            np.savez(path, log_lik=draws, diverging=flags)
            return path.with_suffix(".npz")
        if form in ("netcdf", "zarr", "zarr_group"):
            getattr(tree, f"to_{form.removesuffix('_group')}")(path)
            return path / "log_likelihood" if form == "zarr_group" else path
        groups = {"log_likelihood": {"y": draws}, "sample_stats": {"diverging": flags}}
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
