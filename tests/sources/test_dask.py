"""Scoring on other processes gives the local result."""

import json
import multiprocessing
import os
import socket
import string
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import xarray as xr
from hierarchies import NormalEffects
from sources.writers import write_stan

import heldout as ho
from heldout.scoring.dispatch import connect
from heldout.sources.blocks import limits
from heldout.sources.blocks.dask_arrays import DaskColumns

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

SCATTERED = np.random.default_rng(0).integers(0, 150, 600)


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["client", "pool"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def values(monkeypatch):
    """Wide enough to be read in three blocks."""
    monkeypatch.setattr(limits, "SMALL_BYTES", 0)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 8 * 400 * 256)
    rng = np.random.default_rng(3)
    return -0.5 * (rng.normal(size=600) - rng.normal(0, 0.05, size=(2, 200, 1))) ** 2


def assert_equals_local(score, values, **options):
    assert_equal(score, ho.loo(values, **options))


def assert_equal(score, local):
    for name in ("elpd", "p", "pareto_k", "mcse", "r_eff"):
        ours, theirs = getattr(score.pointwise, name), getattr(local.pointwise, name)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)
    assert [score.elpd, score.mcse] == pytest.approx([local.elpd, local.mcse], abs=1e-10)


@pytest.mark.parametrize("form", ["npy", "netcdf", "zarr"])
@pytest.mark.filterwarnings("ignore::UserWarning:zarr")
def test_workers_read_the_file_themselves(client, values, tmp_path, monkeypatch, form):
    path, dataset = (
        tmp_path / f"fit.{form}",
        xr.Dataset({"log_lik": (("chain", "draw", "i"), values)}),
    )
    if form == "npy":
        np.save(path, values)
    elif form == "zarr":
        dataset.to_zarr(path, encoding={"log_lik": {"chunks": (1, 50, 64)}})
    else:
        dataset.to_netcdf(path, encoding={"log_lik": {"chunksizes": (1, 50, 64)}})
    loglik = ho.read(path)
    # Only this process is patched.
    monkeypatch.setattr(type(loglik.fetch), "__call__", None)
    assert_equals_local(ho.loo(loglik, executor=client), values)
    assert_equals_local(ho.loo(loglik, by=SCATTERED, executor=client), values, by=SCATTERED)


def test_values_that_only_this_process_has_are_sent(client, values, tmp_path):
    for source in (values, write_stan(tmp_path, values)):
        assert_equals_local(ho.loo(source, executor=client), values)
    assert_equals_local(ho.loo(values, by=SCATTERED, executor=client), values, by=SCATTERED)


def test_a_dask_array_never_comes_to_this_process(client, values):
    here = os.getpid()

    def only_on_workers(chunk):
        assert os.getpid() != here
        return chunk

    array = da.from_array(values, chunks=(1, 70, 250)).map_blocks(only_on_workers, meta=values[:0])
    labelled = xr.DataArray(array, dims=("chain", "draw", "i")).transpose("i", ...)
    assert_equals_local(ho.loo(labelled, executor=client), values)
    with client.as_current():
        assert_equals_local(ho.loo(array), values)


@pytest.mark.parametrize("by", [SCATTERED, np.arange(600) // 7, np.arange(600) % 20])
def test_groups_of_a_dask_array_are_summed_on_the_cluster(client, values, monkeypatch, by):
    monkeypatch.setattr(DaskColumns, "__call__", None)
    counts = np.arange(600) % 3
    score = ho.loo(da.from_array(values, (1, 70, 70)), by=by, counts=counts, executor=client)
    assert_equals_local(score, values @ (counts[:, None] * (by[:, None] == np.unique(by))))


def test_a_dask_array_without_a_cluster(values):
    array = da.from_array(values.reshape(2, 200, 20, 30), chunks=(1, 70, 7, 11))
    assert_equals_local(ho.loo(array), values)
    assert_equals_local(ho.loo(array, by=SCATTERED), values, by=SCATTERED)


@pytest.mark.parametrize("by", [None, SCATTERED])
def test_a_refusal_on_a_worker_names_the_place(client, values, by):
    values[1, 7, 555] = np.nan
    with pytest.raises(ho.InputError, match="chain 1, draw 7, observation 555"):
        ho.loo(da.from_array(values, chunks=(2, 200, 100)), by=by, executor=client)


@pytest.mark.parametrize("form", ["function", "array"])
def test_a_worker_that_dies_midway(client, values, tmp_path, form):
    client.wait_for_workers(2)
    died = tmp_path / "died"

    def compute(indices):
        if indices[0] == 300 and not died.exists():
            died.touch()
            os._exit(1)
        return values[..., indices]

    if form == "function":
        source = ho.LogLik.from_function(compute, 600, block_size=50)
    else:
        indices = da.arange(600, chunks=50)
        source = indices.map_blocks(compute, new_axis=[0, 1], chunks=(2, 200, 50), meta=values[:0])
    assert_equals_local(ho.loo(source, executor=client), values)
    assert died.exists()


def test_the_command_takes_a_scheduler(client, values, tmp_path):
    np.save(path := tmp_path / "fit.npy", values)
    command = [sys.executable, "-c", "from heldout.cli.main import main; main()", "score", path]
    with distributed.get_task_stream(client) as stream:
        options = ["--json", "--scheduler", client.scheduler.address]
        done = subprocess.run([*command, *options], capture_output=True, check=True)
    assert json.loads(done.stdout)["elpd"] == pytest.approx(ho.loo(values).elpd, abs=1e-10)
    assert stream.data


def test_an_address_without_a_scheduler(monkeypatch):
    create = distributed.Client
    monkeypatch.setattr(distributed, "Client", lambda *a, **k: create(*a, **k | {"timeout": 0.2}))
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ho.InputError, match="Cannot reach"), connect(address):
            pass


def test_a_process_pool(pool, values, tmp_path):
    np.save(path := tmp_path / "fit.npy", values)
    for source in (path, values):
        assert_equals_local(ho.loo(source, executor=pool), values)
        assert_equals_local(ho.loo(source, by=SCATTERED, executor=pool), values, by=SCATTERED)


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    site, x = rng.permutation(48) // 3, rng.normal(size=48)
    return {"site": site, "x": x, "y": rng.poisson(np.exp(1 + rng.normal(0, 0.5, 16)[site]))}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("heldout.sources.loglik._INTEGRATED_VALUES", 2**12)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize(
    "form", ["rows", "by", "by a crossed factor", "groups", "slopes", "eta on Dask"]
)
def test_workers_integrate_draws(executor, client, counts, small_blocks, form):
    rng, here, site = np.random.default_rng(1), os.getpid(), counts["site"]
    eta, sd = rng.normal(1, 0.03, (2, 100, 48)), rng.uniform(0.4, 0.5, (2, 100))
    by = {"by": site, "by a crossed factor": np.arange(48) % 4}.get(form)
    arguments = {"sd": sd, "scale": rng.uniform(2, 2.1, (2, 100, 48))}
    if form == "slopes":
        arguments |= {"sd": np.stack([sd, sd / 2], axis=-1), "slopes": counts["x"], "corr": 0.3}
    if form == "groups":
        arguments["unit"] = "group"
    allowed_here = [True]

    def logistic(y, eta, scale):
        assert allowed_here or os.getpid() != here
        return -2 * np.logaddexp((y - eta) / scale / 2, (eta - y) / scale / 2) - np.log(scale)

    integrate = partial(ho.integrate, counts["y"], group=site, family=logistic, **arguments)
    terms = integrate(eta)
    local = ho.loo(terms, by=by)
    if form == "eta on Dask":
        with client.as_current() if executor is client else nullcontext():
            terms = integrate(da.from_array(eta, chunks=(1, 50, 20)))
        assert isinstance(terms.fetch.arrays.eta, da.Array) == (executor is client)
    allowed_here.clear()
    assert_equal(ho.loo(terms, by=by, executor=executor), local)


@pytest.fixture(scope="module")
def fit(counts):
    return ho.fit("y ~ x + (1|site)", counts, family="poisson", chains=2, draws=500, seed=1)


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize("by", [None, "site"])
def test_workers_integrate_a_fit(executor, fit, small_blocks, by):
    local = ho.waic(fit, by=by)
    assert "integrated" in {finding.code for finding in local.findings}
    assert_equal(ho.waic(fit, by=by, executor=executor), local)


def hierarchy(wrap):
    """The model's functions are closures, since workers cannot import the tests."""
    case = NormalEffects(np.eye(12))
    y, noise = case.y, case.noise

    def log_lik(points, rows):
        residuals = (y[rows] - points[:, 1:][:, rows] * np.exp(points[:, :1])) / noise
        return -(residuals**2 + np.log(2 * np.pi * noise**2)) / 2

    def log_density(points):
        return log_lik(points, np.arange(12)).sum(axis=1) - np.square(points).sum(axis=1) / 2

    draws = case.draws(np.arange(12), 1)[:, :250]
    return ho.Model(draws=draws, n_obs=12, log_density=log_density, log_lik=wrap(log_lik))


@pytest.mark.parametrize("by", [None, np.arange(12) // 2])
def test_workers_integrate_the_local_effects_of_a_model(executor, by):
    evaluated_here = Counter()

    def counting(log_lik):
        # A worker adds to its own copy of the counter.
        return lambda points, rows: evaluated_here.update(n=len(points)) or log_lik(points, rows)

    local = ho.loo(model := hierarchy(counting), by=by, seed=1)
    assert "integrated" in local.pointwise.method
    in_all = evaluated_here.pop("n")
    assert_equal(ho.loo(model, by=by, seed=1, executor=executor), local)
    assert evaluated_here["n"] < in_all / 10


@pytest.mark.parametrize("obstacle", ["a lock", "a module that workers lack"])
def test_a_model_that_cannot_be_sent_is_scored_here(executor, monkeypatch, obstacle):
    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    held = threading.Lock() if obstacle == "a lock" else module
    model = hierarchy(lambda log_lik: lambda points, rows: held and log_lik(points, rows))
    assert_equals_local(ho.loo(model, seed=1, executor=executor), model, seed=1)


@pytest.mark.parametrize("form", ["function", "model"])
def test_a_function_whose_module_holds_other_data_on_the_workers(pool, values, monkeypatch, form):
    monkeypatch.setattr(string, "digits", "012")

    def shift():
        return len(string.digits)

    if form == "function":
        source = ho.LogLik.from_function(lambda rows: values[..., rows] - shift(), 600)
    else:
        source = hierarchy(lambda log_lik: lambda points, rows: log_lik(points, rows) - shift())
    assert_equals_local(ho.loo(source, seed=1, executor=pool), source, seed=1)
