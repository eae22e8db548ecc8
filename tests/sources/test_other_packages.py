"""Tables from Stata, SPSS, R, Excel, Parquet and zip archives mean what they mean at home."""

import gzip
import json
import zipfile
from datetime import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import heldout as ho
from heldout.sources.tables.read import read_table

pytest.importorskip("pyreadstat")
pytest.importorskip("rdata")

FILES = Path(__file__).parent / "data_tables"
R = json.loads((FILES / "labelled.json").read_text())
LONG = 76561197960265728


def fit(formula, data, **options):
    return ho.fit(formula, data, seed=1, draws=300, **options)


def aic(model):
    return 2 * (model.n_params - model.maximum_log_lik().sum())


def files_with(formula):
    """Stata's file lacks the columns of the kinds that it cannot hold."""
    if "site" in formula:
        return ["odd.rds"]
    lacking = any(name in formula for name in ("spell", "town", "sex"))
    return ["survey.sav", "survey.rds", *["survey.dta"] * (not lacking)]


@pytest.mark.parametrize(("formula", "name"), [(f, name) for f in R for name in files_with(f)])
def test_a_fit_is_the_one_that_r_gives(formula, name):
    model = fit(formula, FILES / name, family="weibull" if "Surv" in formula else "gaussian")
    assert (model.n_obs, aic(model)) == pytest.approx(tuple(R[formula].values()), abs=1e-3)


def test_codes_with_one_label_are_named_apart():
    names = list(fit("y ~ relevel(factor(job), ref = 2)", FILES / "survey.dta").draws)[1:-1]
    assert [name.partition("[")[2] for name in names] == ["clerk]", "other (8)]", "other (9)]"]


@pytest.mark.parametrize("response", ["rating", "ordered(rating)"])
def test_a_labelled_rating_is_ordered_by_its_codes(response):
    table = read_table(FILES / "survey.sav")
    plain = {
        "y": table["y"],
        "rating": table["rating"].astype(object).map({"poor": 1, "fair": 2, "excellent": 5}),
    }
    labelled, coded = (
        fit(f"{response} ~ y", data, family="cumulative") for data in (FILES / "survey.sav", plain)
    )
    np.testing.assert_array_equal(labelled.y, coded.y)
    np.testing.assert_allclose(labelled.draws["y"], coded.draws["y"])


def test_new_rows_may_give_codes_or_labels_and_a_saved_fit_keeps_both(tmp_path):
    model = fit("y ~ job + as.numeric(rating)", FILES / "survey.sav")
    expected = model.predict(FILES / "survey.dta")[..., :2]
    model.save(tmp_path / "a.fit")
    labels = {"job": ["clerk", "Nurse"], "rating": ["excellent", "poor"]}
    codes = {"job": [1, 2], "rating": [5, 1]}
    for one in (model, ho.load(tmp_path / "a.fit")):
        np.testing.assert_array_equal(one.predict(labels), one.predict(codes))
        np.testing.assert_allclose(one.predict(codes).mean((0, 1)), expected.mean((0, 1)), atol=0.2)
    assert ho.plot.effects(model, "rating") is not None


def test_a_fit_to_codes_takes_new_rows_with_labels():
    table = read_table(FILES / "survey.sav")
    plain = {
        name: table[name].astype(object).map(table.attrs["codes"][name])
        for name in ("job", "rating")
    }
    model = fit("y ~ factor(job) + rating", plain | {"y": table["y"]})
    np.testing.assert_array_equal(model.predict(FILES / "survey.sav"), model.predict(plain))


def test_an_r_frame_is_read_whatever_its_other_columns_are():
    table = read_table(FILES / "odd.rds")
    assert table["côté"].cat.categories.tolist() == ["Étang", "Forêt"]
    assert table["id"].dropna().unique().tolist() == [76561197960265720 + n for n in range(1, 5)]
    assert table["with_na"].tolist()[:2] == ["NA", "a"]
    assert table["never"].isna().sum() == 2
    for name in ("items", "matrix", "complex", "parts"):
        with pytest.raises(ho.InputError, match=f"Column '{name}' of .*odd.rds is a list"):
            fit(f"y ~ {name}", FILES / "odd.rds")


HOURS = np.array([1, 5.5, 23, 24, 25, 47.25, 49, 60 * 24 + 1, 59 * 24 + 1])


def in_excel(number_format):
    def write(path):
        book = openpyxl.Workbook()
        book.active.append(["t", "y"])
        for row, hours in enumerate(HOURS, 2):
            book.active.append([hours / 24, row % 3])
            book.active.cell(row, 1).number_format = number_format
        book.save(path)

    return write


def in_package(function, per_hour, variable_format):
    def write(path):
        import pyreadstat

        frame = pd.DataFrame({"t": HOURS * per_hour})
        getattr(pyreadstat, function)(frame, str(path), variable_format={"t": variable_format})

    return write


@pytest.mark.parametrize(
    "write",
    [
        *map(in_excel, ["h:mm", "[h]:mm:ss", "mm:ss", "[$-409]h:mm AM/PM;@", 'h" hrs a day"']),
        in_package("write_sav", 3600, "TIME8"),
        in_package("write_sav", 3600, "DTIME11"),
        in_package("write_dta", 3_600_000, "%tcHH:MM:SS"),
        lambda path: pd.DataFrame({"t": pd.to_timedelta(HOURS, "h")}).to_csv(path),
        lambda path: pd.DataFrame({"t": pd.to_timedelta(HOURS, "h")}).to_parquet(path),
    ],
)
def test_a_duration_is_not_wrapped_at_24_hours(tmp_path, write):
    write(tmp_path / "table")
    durations = read_table(tmp_path / "table")["t"]
    np.testing.assert_allclose(durations / pd.Timedelta(hours=1), HOURS)


def test_times_of_day_are_numbers_unless_they_are_made_a_factor():
    table = {"t": [time(6), time(9), time(18)] * 3, "y": [1.0, 2, 5, 0, 2, 4, 1, 3, 5]}
    as_days = table | {"t": [0.25, 0.375, 0.75] * 3}
    assert aic(fit("y ~ t", table)) == pytest.approx(aic(fit("y ~ t", as_days)))
    assert fit("y ~ factor(t)", table).n_params == 4
    with pytest.raises(ho.InputError, match="row 2, column 't': '59:30' is not a duration"):
        fit("y ~ t", {"t": ["1:02:00", "59:30", "1:10:00"], "y": [1.0, 3, 2]})


def as_parquet(ids, y, path):
    parquet.write_table(pa.table({"id": ids, "y": y}), path)
    return path


def as_csv(ids, y, path):
    path.write_text("id,y\n" + "".join(f"{a or ''},{b}\n" for a, b in zip(ids, y, strict=True)))
    return path


@pytest.mark.parametrize(
    "store",
    [
        as_parquet,
        as_csv,
        lambda ids, y, _: {"id": ids, "y": y},
        lambda ids, y, _: {"id": [np.nan, *ids[1:]], "y": y},
        lambda ids, y, _: pd.DataFrame({"id": pd.array(ids), "y": y}),
        lambda ids, y, _: pytest.importorskip("polars").DataFrame({"id": ids, "y": y}),
    ],
)
def test_long_ids_stay_apart_beside_a_missing_one(tmp_path, store):
    ids, y = [None, *np.repeat(LONG + np.arange(80), 2).tolist()], np.sin(np.arange(161.0))
    data = store(ids, y, tmp_path / "table")
    model = fit("y ~ (1|id)", data)
    assert list(model.group_effects()) == [str(LONG + n) for n in range(80)]
    assert [one.code for one in model.log_lik_of(data).findings] == ["dropped_rows"]
    assert len(ho.lppd(model, by="id").pointwise.elpd) == 80


def test_long_ids_that_pandas_has_rounded_are_refused():
    table = pd.DataFrame({"id": [None, *range(LONG, LONG + 80)], "y": np.sin(np.arange(81.0))})
    with pytest.raises(ho.InputError, match=r"Column 'id' .* as floating-point numbers"):
        fit("y ~ (1|id)", table)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["clean.csv", "two_sheets.xlsx", "ponds.dta", "ponds.rds"])
def test_a_table_may_be_zipped_or_compressed(tmp_path, name):
    content = (FILES / name).read_bytes()
    members = {"data/": b"", f"data/{name}": content, f"__MACOSX/data/._{name}": b"\0"}
    assert aic(fit("y ~ x", zipped(tmp_path / "a.zip", members))) == pytest.approx(93.34, abs=1e-3)
    if name != "ponds.rds":
        (tmp_path / "a.gz").write_bytes(gzip.compress(content))
        assert aic(fit("y ~ x", tmp_path / "a.gz")) == pytest.approx(93.34, abs=1e-3)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (lambda _: {"a.csv": "y\n1", "b.csv": "y\n2"}, "holds 'a.csv' and 'b.csv'. Unzip"),
        (lambda _: {"mimetype": "", "content.xml": ""}, r"\.ods .* Save it as \.xlsx"),
        (lambda _: {"a.csv": "0" * 2**25}, "expands past the limit"),
        (lambda path: {"a.zip": zipped(path, {"a.csv": "y\n1"}).read_bytes()}, "another archive"),
    ],
)
def test_archives_that_are_refused(tmp_path, members, cause):
    with pytest.raises(ho.InputError, match=cause):
        read_table(zipped(tmp_path / "a.zip", members(tmp_path / "inner.zip")))


def test_an_archive_with_a_password_is_not_called_damaged(tmp_path):
    content = bytearray(zipped(tmp_path / "a.zip", {"a.csv": "y\n1"}).read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(ho.InputError, match="needs a password"):
        read_table(tmp_path / "a.zip")
