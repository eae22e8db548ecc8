"""Inputs that would be misread or would crash, each with the refusal that names its cause."""

import os
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pyarrow import parquet
from sources.writers import r_vector, rds, refusal, stan_text, write_coda

import heldout as ho
from heldout.labels.layout import Layout
from heldout.labels.matching import Mismatch, match_labels
from heldout.sources.blocks import limits
from heldout.sources.opening import refusing_damage
from heldout.sources.predictive import read_predictive
from heldout.sources.tables.read import read_table

VALUES = -np.random.default_rng(1).exponential(size=(2, 40, 3))
LOGLIK = ho.read(VALUES)
DIMS = ("chain", "draw", "row")


def saved(folder, name, content):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def frame(*names, **more):
    return pd.DataFrame(VALUES[0, :, : len(names)], columns=names).assign(**more)


@pytest.mark.parametrize(
    ("source", "var", "cause"),
    [
        (VALUES, 3, "var must be a variable's name"),
        ({"a": replace(LOGLIK, dependent=True), "b": LOGLIK}, ["a", "b"], "cannot be joined"),
        ({"deviance": VALUES, "b": VALUES}, ["deviance", "b"], "deviance in the dict cannot be"),
        ([replace(LOGLIK, dependent=True), LOGLIK], None, "Item 0 of the list is not a plain"),
        ([replace(LOGLIK, y=np.full(3, n)) for n in (1, 2)], None, "different observed data"),
        (np.broadcast_to(-1.0, (10**8, 2)), None, "the limits are 10,000,000"),
        (pd.DataFrame(), None, "it has no columns"),
        (frame("log_lik[1]", "loglik[1]"), None, "several variables that could be"),
        (frame("log_lik[1]", "log_lik[2]"), "y*", r"No column .* matches 'y\*'"),
        (frame("X1.log_lik.1.", "X2.log_lik.2."), None, "chains .* have different columns"),
        (frame("log_lik[1]", "log_lik[2]", chain=range(40)), None, "more chains than draws"),
        (frame("log_lik", draw=np.arange(40) // 2), None, "several rows for the same draw"),
        (pa.table({"log_lik": VALUES[0].tolist()}), None, "does not hold plain numbers"),
        (SimpleNamespace(runset=SimpleNamespace()), None, "has no draws"),
        (
            SimpleNamespace(runset=SimpleNamespace(csv_files=["gone.csv"]), _is_fixed_param=True),
            None,
            "fixed_param run",
        ),
    ],
)
def test_objects(source, var, cause):
    with pytest.raises(ho.InputError, match=cause):
        ho.read(source, var)


def r_matrix(n_rows, n_columns, **attributes):
    values = VALUES.ravel()[: n_rows * n_columns].tolist()
    return r_vector(values, dim=[float(n_rows), float(n_columns)], **attributes)


def r_list(members, **attributes):
    return r_vector(list(members.values()), names=list(members), **attributes)


def r_loo(column, *classes):
    names = [r_vector(["a", "b", "c"]), r_vector([column])]
    return rds(r_list({"pointwise": r_matrix(3, 1, dimnames=names)}, class_=[*classes, "loo"]))


UNEVEN = {"log_lik[1]": r_vector([-1.0, -2.0]), "log_lik[2]": r_vector([-1.0])}
NAMED = [r_vector([""]), r_vector(["log_lik[1]"])]
FILES = [
    ("a.stan", "model {}", "is a Stan program, not draws"),
    ("a.json", '{"N": 3}', "is JSON, not draws"),
    ("a.fit", b"PK\x03\x04" + bytes(26) + b"heldout-fit.json", "is a saved fit, not draws"),
    ("a.npz", b"PK\x05\x06" + bytes(18), "zip file without NumPy arrays"),
    ("a.nc", b"CDF\x01" + bytes(28), "old netCDF 3 format"),
    ("a.tsv", "V1\tV2\n-1,234\t-2,345\n-1,235\t-2,346\n", "could be a decimal or a number in"),
    ("a.rds", rds(r_list({"a": r_matrix(9, 2), ".log_weight": r_matrix(9, 1)})), "weights"),
    ("a.rds", rds(r_vector([-1.0] * 18, dim=[2.0, 3.0, 3.0])), "more chains than draws"),
    ("a.rds", rds(r_matrix(9, 2, dimnames=NAMED)), "column names do not match"),
    ("a.rds", rds(r_matrix(9, 2, class_=["mcarray"], type=["mean"])), "summaries, not draws"),
    ("a.rds", rds(r_list(UNEVEN, class_=["data.frame"])), "another length than the first"),
]


@pytest.mark.parametrize(("name", "content", "cause"), FILES, ids=[case[2] for case in FILES])
def test_files(tmp_path, name, content, cause):
    pytest.importorskip("rdata")
    assert cause in refusal(saved(tmp_path, name, content))


def test_r_results_and_members(tmp_path):
    pytest.importorskip("rdata")
    for content, cause in (
        (r_loo("elpd_loo", "psis_loo_ss"), "is a subsampled result"),
        (r_loo("other"), "no finite pointwise"),
    ):
        with pytest.raises(ho.InputError, match=cause):
            ho.load(saved(tmp_path, "a.rds", content))
    two = rds(r_list({"a": r_matrix(9, 2), "b": r_matrix(9, 3)}))
    assert "has no object 'c'" in refusal(saved(tmp_path, "a.rds", two), var="c")


@pytest.mark.parametrize(
    ("limit", "name", "content", "cause"),
    [
        ("MAX_TEXT_COLUMNS", "a.csv", "a," * 30 + "\n", "columns, past the limit"),
        ("MAX_LINE_LENGTH", "a.csv", "a" * 30 + "\n", "a line past the limit"),
        ("MAX_LOADED_BYTES", "a.rds", rds(r_matrix(9, 2)), "bytes for R data"),
    ],
    ids=["columns", "line", "R"],
)
def test_limits(tmp_path, monkeypatch, limit, name, content, cause):
    pytest.importorskip("rdata")
    monkeypatch.setattr(limits, limit, 20)
    assert cause in refusal(saved(tmp_path, name, content))


def test_paths(tmp_path):
    assert "holds no files of draws" in refusal(tmp_path)
    assert "Cannot read" in refusal(tmp_path / ("a" * 5000))
    if os.name == "posix":
        os.mkfifo(tmp_path / "pipe")
        assert "not a regular file" in refusal(tmp_path / "pipe")


def test_a_file_that_has_gone_since_it_was_opened(tmp_path, tiny_blocks):
    np.save(path := tmp_path / "a.npy", VALUES)
    loglik = ho.read(path)
    path.unlink()
    with pytest.raises(ho.InputError, match="is not there to be read"):
        loglik.to_numpy()


def test_a_lack_of_memory_is_not_called_damage():
    with pytest.raises(ho.InputError, match="needs more memory"), refusing_damage("a.rds", "R"):
        raise MemoryError


def test_a_full_temporary_folder(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", fail)
    assert "Set TMPDIR" in refusal(saved(tmp_path, "a.csv", frame("V1", "V2").to_csv()))


def test_parquet_with_a_repeated_name(tmp_path):
    parquet.write_table(pa.table([[-1.0], [-2.0]], ["V1", "V1"]), path := tmp_path / "a.parquet")
    assert "several columns of the same name" in refusal(path)


def test_hdf5_that_points_elsewhere_or_has_huge_chunks(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "a.nc", "w") as file:
        outside = [(str(tmp_path / "outside"), 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("log_lik", VALUES.shape, float, external=outside)
        file.create_dataset("chunked", data=VALUES, chunks=VALUES.shape)
    assert "keeps its values in other files" in refusal(path)
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 20)
    assert "smaller chunks" in refusal(path, var="chunked")


def test_zarr_without_metadata_or_that_has_gone(tmp_path, tiny_blocks):
    zarr = pytest.importorskip("zarr")
    (tmp_path / "empty.zarr").mkdir()
    assert "has no Zarr metadata" in refusal(tmp_path / "empty.zarr")
    zarr.create_array(path := tmp_path / "a.zarr", data=VALUES, chunks=(2, 40, 1))
    loglik = ho.read(path)
    path.rename(tmp_path / "moved.zarr")
    with pytest.raises(ho.InputError, match="is not there to be read"):
        loglik.to_numpy()


def test_zarr_with_pickled_values_is_never_decoded(tmp_path):
    zarr = pytest.importorskip("zarr")
    from numcodecs import Pickle

    path = tmp_path / "a.zarr"
    zarr.create_array(path, shape=VALUES.shape, dtype=float, compressors=Pickle(), zarr_format=2)
    # Some versions of Zarr refuse this codec themselves, and name it.
    assert "pickle" in refusal(path).removeprefix(str(path))


def test_dask_chunks_of_unknown_size():
    array = pytest.importorskip("dask.array").from_array(VALUES[0])
    assert "chunks of unknown size" in refusal(array[array[:, 0] < 0])


def test_predictive_draws_that_do_not_match():
    groups = {"log_likelihood": VALUES, "posterior_predictive": VALUES[:, :20]}
    tree = xr.DataTree.from_dict({k: xr.Dataset({"y": (DIMS, v)}) for k, v in groups.items()})
    with pytest.raises(ho.InputError, match="does not match the log-likelihood"):
        read_predictive(tree)


def test_coda_files_of_two_runs(tmp_path, draws):
    index, *chains = write_coda(tmp_path, draws)
    shorter = saved(tmp_path, "CODAindex2.txt", "mu 1 150\n")
    assert "differ. Give the files of one run" in refusal([index, shorter, *chains])
    others = [
        saved(tmp_path, f"CODAb{one.name[4:]}", one.read_text()) for one in (index, chains[1])
    ]
    assert "belong to different runs" in refusal([index, chains[0], *others])
    assert "pooled over chains" in refusal(saved(tmp_path, "CODAchain0.txt", "1 2.5\n"))


def test_two_approximations_are_not_chains(tmp_path, draws):
    options = {"settings": {"method": "laplace", "draws": 150}, "leading": "log_p__,log_q__"}
    paths = [saved(tmp_path, f"{n}.csv", stan_text(draws[n], **options)) for n in (0, 1)]
    assert "separate approximations" in refusal(paths)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (VALUES, {}, "fn must be a function"),
        (lambda rows: VALUES[..., rows], {"block_size": 0}, "block_size must be a whole number"),
        (lambda rows: VALUES[..., rows], {"labels": ["a"]}, "Give one for each of 3"),
    ],
)
def test_functions(function, options, cause):
    with pytest.raises(ho.InputError, match=cause):
        ho.LogLik.from_function(function, 3, **options)


@pytest.mark.parametrize(
    ("by", "cause"),
    [(["a", None, "b"], "no label for observation 1"), ([1] * 3, "single"), ("g", "names no")],
)
def test_groups(by, cause):
    with pytest.raises(ho.InputError, match=cause):
        ho.lppd(VALUES, by=by)


def test_variables_of_one_name_and_two_sizes_are_not_paired():
    def layout(*sizes):
        parts = (Layout.of_shape(size, name=name) for name, size in zip("ab", sizes, strict=True))
        return Layout(tuple(part.variables[0] for part in parts))

    with pytest.raises(Mismatch, match="differ in size"):
        match_labels(layout(2, 3), layout(3, 2))


TABLES = [
    (b"\xd0\xcf\x11\xe0", {}, "old or encrypted Excel"),
    ("y\n1\n", {"encoding": "klingon"}, "There is no encoding 'klingon'"),
    ("y\n1 Jan\n", {"date_format": "%Q"}, "--date-format cannot be read"),
    (rds(r_vector([1.0])), {}, "holds no data frame"),
    (rds(r_list(UNEVEN, class_=["data.frame"])), {}, "columns differ in length"),
]


@pytest.mark.parametrize(("content", "hints", "cause"), TABLES, ids=[case[2] for case in TABLES])
def test_files_of_data(tmp_path, content, hints, cause):
    pytest.importorskip("rdata")
    with pytest.raises(ho.InputError, match=cause):
        read_table(saved(tmp_path, "table", content), **hints)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("absent.csv", "No such file"),
        ([1, 2], "type list as a table"),
        ({"y": 1}, "must be a flat list"),
    ],
)
def test_tables_of_data(data, cause):
    with pytest.raises(ho.InputError, match=cause):
        read_table(data)
