"""Tables of data for `fit`."""

import gzip
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sources.writers import r_vector, rds

import heldout as ho
from heldout.sources.tables.read import read_table
from heldout.sources.tables.request import Use

FILES = Path(__file__).parent / "data_tables"

TABLE = pd.DataFrame(
    {
        "site name": ["Ås, north", "None", "b", "b"],
        "count": [3, 0, 1200, 7],
        "x": [0.5, np.nan, -1234.25, 2.0],
    }
)


def saved(tmp_path, text, name="data.csv"):
    (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def from_text(tmp_path, text, first="y", **hints):
    """As the formula `y ~ .` reads it."""
    return read_table(saved(tmp_path, text), dict.fromkeys([first, "."], Use.QUANTITY), **hints)


def fit(formula, data, **options):
    return ho.fit(formula, data, seed=1, **options)


def aic(formula, data):
    model = fit(formula, data)
    return 2 * (model.n_params - model.maximum_log_lik().sum())


@pytest.mark.parametrize(
    "name",
    [
        "clean.csv",
        "windows.csv",
        "unicode.txt",
        "two_titles.txt",
        "tabs_and_spaces.dat",
        "two_sheets.xlsx",
        "brackets.csv",
        "dates.csv",
    ],
)
def test_every_form_of_one_table_gives_one_fit(name):
    assert aic("y ~ x", FILES / name) == pytest.approx(93.340, abs=1e-3)
    assert aic("y ~ x + site", FILES / name) == pytest.approx(95.981, abs=1e-3)
    assert aic("y ~ .", FILES / name) == pytest.approx(95.981, abs=1e-3)
    assert set(fit("y ~ 1", FILES / name).column("site")) == {"Étang", "Forêt", "Lande"}


@pytest.mark.parametrize("suffix", ["dta", "sav", "rds", "RData"])
def test_data_sets_of_other_packages(suffix):
    pytest.importorskip("pyreadstat" if suffix in ("dta", "sav") else "rdata")
    path = FILES / f"ponds.{suffix}"
    for right in ("x + site", "day + pond", "hour + code", "depth + site"):
        assert aic(f"y ~ {right}", path) == pytest.approx(95.981, abs=1e-3)
    assert list(fit("y ~ code", path).draws)[1:3] == ["code[Forêt]", "code[Lande]"]
    assert fit("y ~ gappy", path).n_obs == 35
    assert fit("y ~ day", path).column("day")[0] == np.datetime64("2021-04-12")


def test_codes_that_haven_declares_missing_are_missing(tmp_path):
    pytest.importorskip("rdata")
    declared = {"na_values": [99.0], "na_range": [-9.0, -1.0], "class_": ["haven_labelled_spss"]}
    age = r_vector([31.0, 99.0, -8.0, 45.0], **declared)
    frame = r_vector([age], names=["age"], class_=["data.frame"])
    path = saved(tmp_path, rds(frame), "a.rds")
    np.testing.assert_array_equal(read_table(path)["age"], [31, np.nan, np.nan, 45])


@pytest.mark.parametrize("dialect", [(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")])
@pytest.mark.parametrize("top", ["", "\ufeff", "Bird counts, 2021\n\n", "Birds{0}{0}\n{0}{0}\n"])
def test_text_as_people_save_it(tmp_path, dialect, top):
    separator, decimal = dialect
    text = TABLE.to_csv(sep=separator, decimal=decimal, na_rep="NA", index=False)
    text = top.format(separator) + text.replace("\nb", f"\n{separator * 2}\nb") + "\n"
    frame = from_text(tmp_path, text.replace("\n", "\r\n"), "count")
    pd.testing.assert_frame_equal(frame, TABLE)
    assert frame.attrs["origin"] == "data.csv"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("x;y\n0,5;1.234\n1;12\n", [1234, 12]),
        ('x,y\n0.5,"1,234"\n1,\u221212\n', [1234, -12]),
        ("x;y\n0.5;1\u00a0234,5\n1;2,25\n", [1234.5, 2.25]),
        ("y\nNew York\nSan Jose\nOslo\n", ["New York", "San Jose", "Oslo"]),
        ("y\nplot 1\nplot 2\n", ["plot 1", "plot 2"]),
        ("x,y\n1,12%\n2,7.5%\n", [12, 7.5]),
        ('"x" "y"\n"1" 4 0.5\n"2" 5 1.5\n', [0.5, 1.5]),
        ("x,y\n1,TRUE\n2,FALSE\n", [True, False]),
        ("x,y\n1,1_1\n2,1_2\n", ["1_1", "1_2"]),
        ('x,y\n1,"two\nlines"\n2,5" pot\n', ["two\nlines", '5" pot']),
        ("x;y\n1;1,5\n2;dead\n3;2,5\n", ["1.5", "dead", "2.5"]),
        ("# Birds, by site\nx,y\n1,2\n3,4\n", [2, 4]),
        ("y,x\n# 1,2\n# 2,3\n", ["# 1", "# 2"]),
        ("y,x\na,1\nb,\nc,\nd,2\n", ["a", "b", "c", "d"]),
        ("x,y\n1,a;b\n2,c;d\n3,e;f\n", ["a;b", "c;d", "e;f"]),
        ("```\n| x | y |\n|---|--:|\n| 1 | 2 |\n| 3 | 4 |\n```\n", [2, 4]),
        ("x,y\n1,Caf\u00e9 a\n2,Cafe\u0301\u00a0a\n", ["Caf\u00e9 a"] * 2),
        (f"x,y\n1,{10**17 + 1}\n2,{10**17 + 2}\n", [10**17 + 1, 10**17 + 2]),
        ('x,y\n1,"($1,200.50)"\n2,3-\n3,\uff14\n', [-1200.5, -3, 4]),
        ("x,y\n1,-1\n2,(2)\n3,3\n", ["-1", "(2)", "3"]),
        ("x,y\n1,1.5\n2,1.50\n", [1.5, 1.5]),
        ("x,y\n1,3\n2,10\u00b2\n3,4\n", ["3", "10\u00b2", "4"]),
        ("x,y\n1,2024-0001-01\n2,1 2 2024\n3,today\n", ["2024-0001-01", "1 2 2024", "today"]),
        ("x,y\n1,1.2.10\n2,1.2.11\n", ["1.2.10", "1.2.11"]),
        ("Our y data\nCollected in 2021\nx,y\n1,2\n3,4\n", [2, 4]),
        ("Regression of y on x\nx,y\n1,2\n3,4\n", [2, 4]),
        ('x,y,note\n1,2,"a" \n3,4,"b" \n', [2, 4]),
        ("x,y\n1,€5 Étang\n2,Forêt\n", ["€5 Étang", "Forêt"]),
        ("x,y\n1,€5 a\n2,Ås\n".encode("cp1252"), ["€5 a", "Ås"]),
        ("x,y\n1,0\n2,5%\n", [0, 5]),
        ("x,y\n1,$3\n2,5\n", [3, 5]),
        ("y\n1\n2\n3\n", [1, 2, 3]),
        ("y\nn\ny\nn\n", ["n", "y", "n"]),
    ],
)
def test_spellings(tmp_path, text, expected):
    assert from_text(tmp_path, text)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x\ty\n1\t1,234\n2\t12\n", "line 2, column 'y': '1,234' could be"),
        ("x;y;z\n0.5;1,5;1.200\n", "'1.200' could be"),
        ("x,y\n1,2,5\n2,3,5\n", "line 2: expected 2 fields but found 3"),
        ("x,y\n1,2\n3\n4,5\n6,7\n", "line 3: expected 2 fields but found 1"),
        ("x,y\n1,2\n3,4,5\n4,5\n6,7\n", "line 3: expected 2 fields but found 3"),
        ("x;y\n1;1,5\n2;2.5\n3;1.250\n", "line 3.*another decimal mark"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "line 2.*'01/02/2024'.*day or the month"),
        ("x,y\n13/02/2024,1\n14/02/2024,1\n02/15/2024,2\n", "line 4.*not a date like"),
        ("x,y\n13/02/2024,1\n14/02/2024,1\n2024-01-02,2\n", "line 4.*not a date like"),
        ("x,y\n2023-02-28,1\n2023-02-30,2\n2023-03-01,2\n", "line 3.*not a date like"),
        ("x,y\n2024-13-01,1\n2024-14-01,2\n", "line 2.*not a date like"),
        ("x,y\n13/02/24,1\n14/02/24,2\n", "no century"),
        ('x,y\n"a\nb",1\n2\n3,4\n4,5\n', "line 4: expected 2"),
        ("x,y\n1,2\nx,y\n3,4\n", "line 3: the header comes again"),
        ("x,y\n1,12%\n2,0.3\n", "'y'.*mixes units"),
        ("x,y\n1,$12\n2,\u00a33\n", "'y'.*mixes units"),
        ('x,y\n1.234,"1,5"\n', "'1.234' could be"),
        ("x,y,x\n1,2,3\n", "2 columns called 'x'"),
        ("1,2\n3,4\n", "column names"),
        ("x,y\n", "no rows"),
        ('x,y\n1,"a\n2,b\n', "never closed"),
        (b"x,y\n1,\0\n", "not text"),
        ("", "empty"),
        ("x,y\n1,2\n2,3\n\nz,x,y\n1,2,3\n4,5,6\n7,8,9\n", "line 5: expected 2"),
    ],
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(ho.InputError, match=cause):
        from_text(tmp_path, text)


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as writer:
        pd.DataFrame({"Notes": ["Counted at dawn"]}).to_excel(writer, sheet_name="a", index=False)
        TABLE.to_excel(writer, sheet_name="b", index=False, startrow=2, startcol=1)
        writer.sheets["b"]["B1"] = "Bird counts"
    pd.testing.assert_frame_equal(read_table(path), TABLE)
    with pd.ExcelWriter(path, mode="a") as writer:
        TABLE.to_excel(writer, sheet_name="c")
    with pytest.raises(ho.InputError, match=r"several sheets: 'b' and 'c'.*--sheet"):
        read_table(path)


def test_sheets_are_chosen_by_the_formula_or_by_name(tmp_path):
    clean = pd.read_csv(FILES / "clean.csv")
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as writer:
        clean[:30].to_excel(writer, sheet_name="train", index=False)
        clean[30:].drop(columns="site").to_excel(writer, sheet_name="test", index=False)
        clean[:2][["x"]].to_excel(writer, sheet_name="new", index=False)
    assert fit("y ~ site", path).n_obs == 30
    model = fit("y ~ x", path, sheet="train")
    assert model.log_lik_of(path, sheet="test").n_obs == 6
    assert model.predict(path, sheet="new").shape[-1] == 2
    with pytest.raises(ho.InputError, match="'train', 'test' and 'new'"):
        model.predict(path)
    with pytest.raises(ho.InputError, match="no sheet 'Train'"):
        fit("y ~ x", path, sheet="Train")
    with pytest.raises(ho.InputError, match="not a workbook"):
        fit("y ~ x", clean, sheet="train")


def test_a_workbooks_numbers_are_not_respelled(tmp_path):
    table = pd.DataFrame({"x": [1.234, 2.125], "y": ["1,5", "2,25"]})
    table.to_excel(path := tmp_path / "data.xlsx", index=False)
    assert read_table(path).to_dict("list") == {"x": [1.234, 2.125], "y": [1.5, 2.25]}


def test_parquet_polars_and_dicts(tmp_path):
    TABLE.to_parquet(tmp_path / "data.parquet")
    columns = TABLE.to_dict("list")
    for source in (
        tmp_path / "data.parquet",
        columns,
        pytest.importorskip("polars").DataFrame(columns),
    ):
        pd.testing.assert_frame_equal(read_table(source), TABLE)
    with pytest.raises(ho.InputError, match="x has 2, y has 1"):
        read_table({"x": [1, 2], "y": [1]})


def test_only_an_enum_gives_a_polars_column_its_order_of_levels():
    pl = pytest.importorskip("polars")
    types = {"enum": pl.Enum(["b", "a"]), "category": pl.Categorical, "gappy": pl.Boolean}
    columns = {"enum": ["a", "b"], "category": ["b", "a"], "gappy": [True, None]}
    frame = read_table(pl.LazyFrame(columns, types))
    assert pd.Categorical(frame["enum"]).categories.tolist() == ["b", "a"]
    assert pd.Categorical(frame["category"]).categories.tolist() == ["a", "b"]
    np.testing.assert_array_equal(frame["gappy"], [1.0, np.nan])


def test_a_frame_keeps_its_index_and_is_not_changed():
    given = pd.DataFrame({0: [1.0, 2.0]}, index=["a", "b"])
    frame = read_table(given)
    frame.iloc[0, 0] = 9
    assert frame.index.tolist() == ["a", "b"]
    assert given.to_dict() == {0: {"a": 1.0, "b": 2.0}}


@pytest.mark.parametrize("formula", ["y ~ factor(site) + kind", "y ~ site + kind"])
def test_labels_are_kept_as_written(formula):
    model = fit(formula, FILES / "levels.csv")
    assert (model.n_obs, model.n_params) == (36, 1 + 3 + 2 + 1)
    assert set(model.column("site")) == {"1.1", "1.10", "01", "1"}
    assert set(model.column("kind")) == {"null", "missing", "mean"}


def test_labels_of_groups_and_of_new_rows(tmp_path):
    assert len(set(fit("y ~ x", FILES / "levels.csv").column("site"))) == 4
    assert len(fit("y ~ (1|site)", FILES / "levels.csv").group_effects()) == 4
    model = fit("y ~ factor(site)", FILES / "levels.csv")
    from_file = model.predict(saved(tmp_path, "site\n1.10\n"))
    np.testing.assert_array_equal(from_file, model.predict({"site": ["1.10"]}))
    assert not np.array_equal(from_file, model.predict({"site": ["1.1"]}))


def test_long_numbers_that_label_groups_stay_apart(tmp_path):
    path = saved(tmp_path, f"g,y\n{10**20 + 1},1\n{10**20 + 2},2\n")
    assert read_table(path, {"g": Use.LABEL})["g"].nunique() == 2


def test_columns_that_are_not_in_use_are_read_only_when_asked_for(tmp_path):
    text = (
        "y,day,price,n\n1,01/02/2024,$1,10\n4,03/04/2024,5%,2\n2,01/02/2024,1,2\n8,03/04/2024,2,2"
    )
    path = saved(tmp_path, gzip.compress(text.encode()), "data.csv.gz")
    assert fit("y ~ . - day - price", path).n_params == 3
    model = fit("y ~ factor(day)", path)
    assert model.column("n").tolist() == [10, 2, 2, 2]
    with pytest.raises(ho.InputError, match=r"data row 2, column 'price'.*mixes units"):
        model.column("price")


@pytest.mark.parametrize(("written", "typed"), [("e\u0301", "\u00e9"), ("\u00e9", "e\u0301")])
def test_a_name_matches_however_its_accent_is_encoded(tmp_path, written, typed):
    path = saved(tmp_path, (FILES / "clean.csv").read_text("utf-8").replace("x", written))
    for data in (path, pd.read_csv(path)):
        assert aic(f"y ~ `{typed}`", data) == pytest.approx(93.340, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Ponds\n\nY;X\n1;2\n3;5\n", "no column 'y'.*Did you mean 'Y'"),
        ("x,y\ncm,kg\n1,2\n2,3\n3,5\n", "line 2.*'cm' stands above numbers"),
        ("x,y\n" + "".join(f"May {2000 + n},{n % 5}\n" for n in range(12)), "'May 2000'"),
    ],
)
def test_refusals_that_need_the_formula(tmp_path, text, cause):
    with pytest.raises(ho.InputError, match=cause):
        fit("y ~ x", saved(tmp_path, text))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%m/%d/%Y",
        "%d%b%Y",
        "%A, %B %d, %Y",
        "%d/%m/%Y %I:%M %p",
    ],
)
def test_spellings_of_dates(tmp_path, spelling):
    dates = pd.to_datetime(["2024-01-02", "1950-12-31", None])
    text = pd.DataFrame({"x": 1, "y": dates.strftime(spelling)}).to_csv(index=False)
    assert from_text(tmp_path, text)["y"].tolist() == dates.tolist()


def test_times_in_several_zones(tmp_path):
    frame = from_text(tmp_path, "y\n2024-01-31T23:30:00-01:00\n2024-02-01 00:30Z\n")
    assert frame["y"].tolist() == [pd.Timestamp("2024-02-01 00:30")] * 2


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days,
        lambda days: days.dt.date,
        lambda days: days.dt.to_period("D"),
        lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
        lambda days: days.dt.strftime("%d %b %Y"),
        lambda days: days.astype("date32[pyarrow]"),
        lambda days: days - pd.Timestamp(date(1970, 1, 1)),
    ],
)
def test_dates_in_a_frame_are_days_since_1970(convert):
    table = pd.DataFrame({"x": [19000, 19003, 19010, 19030, 19031], "y": [1.0, 3, 2, 5, 4]})
    dated = table.assign(x=convert(pd.to_datetime(table["x"], unit="D")))
    model, expected = fit("y ~ x", dated), fit("y ~ x", table)
    np.testing.assert_allclose(model.draws["Intercept"], expected.draws["Intercept"])
    np.testing.assert_allclose(model.predict(dated[:2]), expected.predict(table[:2]))


def test_dates_in_a_workbook(tmp_path):
    table = pd.read_csv(FILES / "dates.csv", parse_dates=["x"])
    table.to_excel(path := tmp_path / "data.xlsx", index=False)
    assert aic("y ~ x", path) == pytest.approx(93.340, abs=1e-3)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1", "log(y) ~ site", "y ~ ."])
@pytest.mark.parametrize(("name", "line"), [("subtotals.csv", 14), ("grand_total.csv", 38)])
def test_totals_are_refused_with_their_line(formula, name, line):
    with pytest.raises(ho.InputError, match=f"{name}, line {line}: this row is the sum"):
        fit(formula, FILES / name)


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (lambda t: [t.agg(["sum"]), t], "line 2: .* sum of rows below"),
        (lambda t: [t, t.agg(["mean", "std"])], "line 38: .* mean of rows above"),
        (lambda t: [t, t.agg(["sum"]), t.agg(["mean"])], "line 38: .* sum"),
        (lambda t: [t[:1], t[:1], t[1:], t[1:].agg(["sum"])], "line 39: .* sum"),
        (lambda t: [t / 7, (t / 7).agg(["sum"])], "line 38: .* sum"),
    ],
)
def test_summaries_of_other_kinds_and_rounded_ones(tmp_path, arrange, cause):
    table = pd.concat(arrange(pd.read_csv(FILES / "clean.csv")[["x", "y"]]))
    with pytest.raises(ho.InputError, match=cause):
        from_text(tmp_path, table.to_csv(index=False, float_format="%.3f"))


def test_a_label_alone_makes_no_total(tmp_path):
    assert len(from_text(tmp_path, "g,y\na,2\nb,3\nc,1\nTotal,5\n")) == 4


@pytest.mark.parametrize("rate", [0.3, 1, 4])
@pytest.mark.parametrize("scale", [np.sign, np.abs, np.log1p, np.sort])
def test_coincidences_among_small_counts_are_not_totals(tmp_path, rate, scale):
    rng = np.random.default_rng(1)
    for n in [5, 8, 12, 40] * 5:
        table = pd.DataFrame({name: scale(rng.poisson(rate, n)) for name in "yxz"})
        assert len(from_text(tmp_path, table.to_csv(index=False))) == n


def test_public_data_sets_have_no_totals(shared):
    paths = [path for path in (shared / "datasets").iterdir() if path.suffix in (".csv", ".txt")]
    assert paths
    for path in paths:
        for name in read_table(path):
            assert name in read_table(path, dict.fromkeys([name, "."], Use.QUANTITY))
