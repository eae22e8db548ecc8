"""Tables of data for `fit`."""

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.sources.table import read_table

TABLE = pd.DataFrame(
    {
        "site name": ["Ås, north", "None", "b", "b"],
        "count": [3, 0, 1200, 7],
        "x": [0.5, np.nan, -1234.25, 2.0],
    }
)


def from_text(tmp_path, text):
    (path := tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(path)


@pytest.mark.parametrize("dialect", [(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")])
@pytest.mark.parametrize("top", ["", "\ufeff", "Bird counts, 2021\n\n", "Birds{0}{0}\n{0}{0}\n"])
def test_text_as_people_save_it(tmp_path, dialect, top):
    separator, decimal = dialect
    text = TABLE.to_csv(sep=separator, decimal=decimal, na_rep="NA", index=False)
    text = top.format(separator) + text.replace("\nb", f"\n{separator * 2}\nb") + "\n"
    frame = from_text(tmp_path, text.replace("\n", "\r\n"))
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
        ("x,y\n1,dead\n2,3\n3,4\n", ["dead", "3", "4"]),
        ("# Birds, by site\nx,y\n1,2\n3,4\n", [2, 4]),
        ("y,x\n# 1,2\n# 2,3\n", ["# 1", "# 2"]),
        ("y,x\na,1\nb,\nc,\nd,2\n", ["a", "b", "c", "d"]),
        ("x,y\n1,a;b\n2,c;d\n3,e;f\n", ["a;b", "c;d", "e;f"]),
        ("```\n| x | y |\n|---|--:|\n| 1 | 2 |\n| 3 | 4 |\n```\n", [2, 4]),
        ("x,y\n1,Caf\u00e9 a\n2,Cafe\u0301\u00a0a\n", ["Caf\u00e9 a"] * 2),
        (f"x,y\n1,{10**20 + 1}\n2,{10**20 + 2}\n", [f"{10**20 + 1}", f"{10**20 + 2}"]),
        ("x;y\n1;1,5\n2;2.5\n3;1.250\n", ["1,5", "2.5", "1.250"]),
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
        ("x\ty\n1\t1,234\n2\t12\n", "line 2: '1,234' could be"),
        ("x;y;z\n0.5;1,5;1.200\n", "'1.200' could be"),
        ("x,y\n1,2,5\n2,3,5\n", "line 2: expected 2 fields but found 3"),
        ("x,y\n1,2\n3\n4,5\n6,7\n", "line 3: expected 2 fields but found 1"),
        ("x,y\n1,2\n3,4,5\n4,5\n6,7\n", "line 3: expected 2 fields but found 3"),
        ("site,y\na,2\nb,3\nTotal,5\n", "line 4.*summary"),
        ("site,y\na,2\nb,3\nMean (all),2.5\nSD,1\n", "line 4.*summary"),
        ("g,x,y\n" + "a,1,2.5\n" * 4 + ",4,10\n", "line 6.*sum of the others"),
        ("g,x,y\n,cm,kg\na,1,2\nb,2,3\nc,3,5\n", "line 2: 'cm' and 'kg'"),
        ("x,y\n1,2\nx,y\n3,4\n", "line 3: the header comes again"),
        ("x,y\n1,12%\n2,0.3\n", "'y'.*mixes units"),
        ("x,y\n1,$12\n2,\u00a33\n", "'y'.*mixes units"),
        ('x,y\n1.234,"1,5"\n', "'1.234' could be"),
        ("x,y,x\n1,2,3\n", "2 columns called 'x'"),
        ("1,2\n3,4\n", "column names"),
        ("x,y\n", "no rows"),
        ('x,y\n1,"a\n2,b\n', "never closed"),
        ("site,y\nÅs,1\n".encode("cp1252"), "CSV UTF-8"),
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
    with pytest.raises(ho.InputError, match="several sheets: 'b', 'c'"):
        read_table(path)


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


def test_a_frame_keeps_its_index_and_is_not_changed():
    given = pd.DataFrame({0: [1.0, 2.0]}, index=["a", "b"])
    frame = read_table(given)
    frame.iloc[0, 0] = 9
    assert frame.index.tolist() == ["a", "b"]
    assert given.to_dict() == {0: {"a": 1.0, "b": 2.0}}
