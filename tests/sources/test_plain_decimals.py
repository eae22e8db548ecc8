"""The compiled parser agrees with Python's to the last bit, or declines."""

import numpy as np
import pytest
from sources.writers import as_text, assert_holds, refusal, table_rows, write_stan

import heldout as ho
from heldout.sources.text import rows as text_rows
from heldout.sources.text.plain_decimals import parse_rows


@pytest.mark.parametrize("style", [".6g", ".8g", ".15g", ".3E", ".0f", " .9f"])
def test_samplers_numbers_are_exact(style):
    rng = np.random.default_rng(2)
    numbers = (
        rng.uniform(1, 10, 5000) * rng.choice([-1, 1], 5000) * 10.0 ** rng.integers(-7, 5, 5000)
    )
    cells = [format(number, style) for number in numbers]
    values = parse_rows([f'"a,b",{cell}' for cell in cells], 2, [1], ",", ".")
    assert values.ravel().tolist() == list(map(float, cells))


def test_whatever_it_accepts_is_right():
    rng, accepted = np.random.default_rng(3), 0
    alphabet = [*'0159.-+eE ,"n\n', "12345678"]
    for _ in range(20_000):
        row = "".join(rng.choice(alphabet, rng.integers(7)))
        if (values := parse_rows([row], 1, [0], ",", ".")) is not None:
            accepted += 1
            assert values.item() == float(row)
    assert accepted > 1000


@pytest.mark.parametrize("row", ["1", "1,2,3", "1,", "1,nan", "1,1e-30", "1,0.12345678901234567"])
def test_it_declines(row):
    assert parse_rows(["1,2", row], 2, [1], ",", ".") is None


def test_files_by_that_route(draws, tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "_BAND_CHARACTERS", 2000)
    monkeypatch.setattr(text_rows, "_BANDS_TO_REPAY", 1)
    draws[1, 70, 0, 0] = -1e-40
    paths = write_stan(tmp_path, draws)
    assert_holds(ho.read(paths), draws)
    (table := tmp_path / "draws.txt").write_text(as_text(table_rows(draws), ";", ","))
    assert_holds(ho.read(table), draws)
    paths[0].write_text(paths[0].read_text().replace("0.2\n0.5,", "0.2\n"))
    assert "expected 15 fields" in refusal(paths)
