"""A saved fit loads whatever its table's types, and holds no more of the table than it must."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import heldout as ho
from heldout.regression.outputs import storage

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")

QUICK = {"chains": 1, "draws": 100, "seed": 1, "method": "laplace"}
RELEASED = Path(__file__).parents[1] / "reference" / "stored_tables"
KNOWN = json.loads((RELEASED / "known.json").read_text())
each = np.arange(24) % 4
TABLE = pd.DataFrame(np.random.default_rng(1).normal(size=(24, 2)), columns=["x", "y"])
TABLE.loc[0, "y"] = np.nan


def labels(*four):
    return pd.Series([four[at] for at in each], dtype=object)


def reloaded(fit, folder, **options):
    fit.save(folder / "saved.fit", **options)
    return ho.load(folder / "saved.fit")


def assert_same(loaded, fit, new):
    assert loaded.names == fit.names
    np.testing.assert_array_equal(loaded.layout.labels, fit.layout.labels)
    np.testing.assert_array_equal(loaded.to_loglik().to_numpy(), fit.to_loglik().to_numpy())
    np.testing.assert_array_equal(loaded.log_lik_of(new).to_numpy(), fit.log_lik_of(new).to_numpy())


MONTHS = pd.period_range("2020-09", periods=4, freq="M")[each]
COLUMNS = {
    "cut": pd.cut(TABLE["x"] * 20, 3),
    "intervals": pd.arrays.IntervalArray.from_breaks([0, 2, 10, 11, 20])[each],
    "periods": MONTHS,
    "factor of periods": pd.Categorical(MONTHS),
    "mixed": labels(10, "a", 2, "b"),
    "factor of mixed": pd.Categorical(labels(10, "a", 2, "b"), ["b", 10, "never", 2, "a"]),
    "tuples": labels((1, 2), (2, 3), (10, 3), (4, 4)),
    "sparse": pd.arrays.SparseArray(each * 5),
    "long integers": labels(2**70, 2**71, 10**22, 3),
    "decimals": labels(*map(Decimal, ["1.25", "10.75", "2.25", "3.25"])),
    "bytes": labels(b"a", b"\xff", b"c", b"B"),
    "times of day": labels(*map(datetime.time, (1, 2, 10, 3))),
    "zoned dates": pd.date_range("2020", periods=4, tz="Europe/Paris")[each],
    "durations": pd.to_timedelta(each * 10, "h"),
    "nullable": pd.array(each * 3, "Int8"),
    "Arrow's labels": pd.array(
        list("aBcd" * 6), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.utf8()))
    ),
}


@pytest.mark.parametrize("formula", ["y ~ c", "y ~ factor(c)"])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_column_of_any_type_comes_back(column, formula, tmp_path):
    table = TABLE.assign(c=column)
    fit = ho.fit(formula, table, **QUICK)
    assert_same(reloaded(fit, tmp_path), fit, table[4:10])


def test_columns_of_any_type_can_be_kept(tmp_path):
    others = {
        "lists": labels([1], [2], [1, 2], []),
        "big-endian": each.astype(">f8"),
        "complex": each * 1j,
        "ids": pd.array([2**60 + at if at else None for at in each.tolist()], "Int64"),
    }
    table = TABLE.assign(**COLUMNS, **others)
    loaded = reloaded(ho.fit("y ~ x", table, **QUICK), tmp_path, keep=[*COLUMNS, *others])
    for name in [*COLUMNS, *others]:
        given, stored = table[name].tolist()[1:], loaded.regression.rows.column(name).tolist()
        groups = [pd.factorize(np.array(list(map(str, one))))[0] for one in (given, stored)]
        np.testing.assert_array_equal(*groups, err_msg=name)
    assert loaded.regression.rows.column("ids").iloc[0] == 2**60 + 1


def test_a_polars_table_comes_back(tmp_path):
    pl = pytest.importorskip("polars")
    table = pl.from_pandas(TABLE).with_columns(
        level=pl.Series(list("badc" * 6), dtype=pl.Enum(list("dcbaz"))),
        hours=pl.Series(each * 3_600_000).cast(pl.Duration("ms")),
        nested=pl.Series([[at] for at in each.tolist()]),
        record=pl.Series([{"a": at} for at in each.tolist()]),
    )
    fit = ho.fit("y ~ level + x:hours", table, **QUICK)
    assert_same(reloaded(fit, tmp_path, keep=["nested", "record"]), fit, table[4:10])


@pytest.mark.parametrize(
    "index",
    [
        pd.interval_range(0, 24),
        pd.period_range("2020", periods=24, freq="M"),
        pd.date_range("2020", periods=24),
        pd.MultiIndex.from_arrays([pd.cut(TABLE["x"], 3), np.arange(24)], names=["x", "y"]),
        pd.Index([*range(23), "a"]),
        pd.Index(np.arange(24, dtype=np.uint8)[::-1] + 1),
        pd.Index(np.arange(24) * 0.5),
        pd.Index(each),
    ],
    ids=lambda index: str(index.dtype),
)
def test_an_index_of_any_type_labels_the_same_observations(index, tmp_path):
    table = TABLE.set_axis(index)
    fit = ho.fit("y ~ x", table, **QUICK)
    loaded, groups = reloaded(fit, tmp_path), pd.Series(each // 2, index)
    assert_same(loaded, fit, table[4:10])
    for by in (groups, groups.to_numpy(), groups[1:]):
        assert ho.waic(loaded, by=by).elpd == ho.waic(fit, by=by).elpd
    assert ho.compare({"a": ho.waic(loaded), "b": ho.waic(fit)}).to_pandas()["se_diff"].max() == 0


@pytest.mark.parametrize("name", KNOWN)
def test_files_that_the_release_saved_but_could_not_load(name, tmp_path):
    opened, known = ho.load(RELEASED / f"{name}.fit"), KNOWN[name]
    for fit in (opened, reloaded(opened, tmp_path)):
        assert (list(fit.names), str(fit.layout.labels[0])) == (known["names"], known["first"])
        np.testing.assert_allclose(
            fit.log_lik(fit.flat_points[:1], np.arange(24))[0], known["terms"]
        )


def test_a_released_file_keeps_its_unused_columns():
    fit = ho.load(RELEASED / "unused.fit")
    assert pd.isna(fit.column("bands")[0])
    assert fit.column("days")[0].right == pd.Timestamp("2020-01-08 16:00")
    assert (fit.column("months")[1], fit.column("pairs")[2]) == (pd.Period("2020-10"), (10, 3))


SECRET_NUMBER = 987654321.125


def private_table():
    """Row 0 has no response, and row 1 is counted no times."""
    table = TABLE.assign(
        SECRET_column="SECRET value",
        salary=SECRET_NUMBER,
        site=["SECRET site", *"ab" * 11, "a"],
        level=pd.Categorical(["SECRET dropped", *"abc" * 7, "a", "b"]).add_categories(
            "SECRET unused"
        ),
        n=[1, 0, *[1, 2] * 11],
    )
    table.loc[0, "x"] = SECRET_NUMBER
    table.attrs["note"] = "SECRET note"
    return table


def assert_nothing_leaks(fit, folder, **options):
    fit.save(folder / "saved.fit", **options)
    content = (folder / "saved.fit").read_bytes()
    assert b"SECRET" not in content
    assert np.float64(SECRET_NUMBER).tobytes() not in content
    assert np.int64(SECRET_NUMBER).tobytes() not in content
    ho.load(folder / "saved.fit")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["SECRET patient", *map(str, range(23))], name="SECRET name"),
        pd.Index([int(SECRET_NUMBER), *range(23)]),
        pd.Index(["SECRET household"] * 24),
    ],
    ids=["text", "numbers", "repeated"],
)
def test_nothing_else_of_a_frame_is_stored(index, tmp_path):
    fit = ho.fit("y ~ x + level + (1|site)", private_table().set_axis(index), **QUICK)
    assert_nothing_leaks(fit, tmp_path)


def test_nothing_else_of_a_file_is_stored(tmp_path):
    table = private_table()
    table.loc[1, "x"] = SECRET_NUMBER
    table.to_csv(path := tmp_path / "SECRET study.csv", index=False)
    assert_nothing_leaks(ho.fit("y ~ x", path, counts="n", **QUICK), tmp_path, keep="site")


def test_only_the_stata_labels_in_use_are_stored(tmp_path):
    pytest.importorskip("pyreadstat")
    table = TABLE.assign(level=each, other=each)
    names = {"level": dict(enumerate([*"abcd", "SECRET unused"])), "other": {0: "SECRET label"}}
    table.to_stata(path := tmp_path / "study.dta", write_index=False, value_labels=names)
    assert_nothing_leaks(fit := ho.fit("y ~ as.numeric(level)", path, **QUICK), tmp_path)
    assert_same(ho.load(tmp_path / "saved.fit"), fit, path)


def test_what_a_gap_hides_is_not_stored(tmp_path):
    hidden = pd.arrays.IntegerArray(np.full(24, int(SECRET_NUMBER)), np.ones(24, dtype=bool))
    assert_nothing_leaks(ho.fit("y ~ x", TABLE.assign(c=hidden), **QUICK), tmp_path, keep="c")


def test_a_dot_stores_only_the_columns_that_it_comes_to(tmp_path):
    table = TABLE.assign(z=each, salary=SECRET_NUMBER)
    assert_nothing_leaks(fit := ho.fit("y ~ . - salary", table, **QUICK), tmp_path)
    assert_same(ho.load(tmp_path / "saved.fit"), fit, table[4:10])


def test_a_level_that_only_the_formula_names_is_stored(tmp_path):
    dose = pd.Categorical(["low", "high"] * 12, ["low", "mid", "high"], ordered=True)
    fit = ho.fit('y ~ I(dose > "mid")', table := TABLE.assign(dose=dose), **QUICK)
    assert_same(reloaded(fit, tmp_path), fit, table[4:10])


def test_a_column_for_by_must_be_kept(tmp_path):
    fit = ho.fit("y ~ x", TABLE.assign(site=each), **QUICK)
    with pytest.raises(ho.InputError, match=r"no column 'site'.*save\(path, keep='site'\)"):
        ho.waic(reloaded(fit, tmp_path), by="site")
    assert (
        ho.waic(reloaded(fit, tmp_path, keep="site"), by="site").elpd
        == ho.waic(fit, by="site").elpd
    )
    with pytest.raises(ho.InputError, match=r"no column 'cite'.*Did you mean 'site'"):
        fit.save(tmp_path / "other.fit", keep="cite")


def test_a_file_that_would_not_load_is_not_written(tmp_path, monkeypatch):
    fit, whole = ho.fit("y ~ x", TABLE, **QUICK), storage.table_bytes
    fit.save(path := tmp_path / "saved.fit")
    before = path.read_bytes()
    monkeypatch.setattr(storage, "table_bytes", lambda table: whole(table.round(1)))
    with pytest.raises(ho.InputError, match="cannot be saved"):
        fit.save(path)
    assert path.read_bytes() == before
