"""When two labels are the same, and their alphabetical order."""

import datetime
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.labels.alphabet import alphabetical
from heldout.labels.identity import name_of, positions
from heldout.labels.layout import Layout
from heldout.labels.matching import Mismatch, match_labels

LONG = 76561197960265728
SPELLINGS = [
    [308, 308.0, np.int16(308), "308", " 308", "308.0", "308.00\u00a0", b"308"],
    ["0308"],
    [0.3, 0.1 + 0.2, np.float32(0.3), float(np.float32(0.3)), "0.3"],
    ["0.30"],
    [LONG + 1, str(LONG + 1), np.uint64(LONG + 1)],
    [LONG],
    [True, np.True_, "TRUE", "true"],
    ["Caf\u00e9", "Cafe\u0301 "],
    ["caf\u00e9"],
    [
        "2024-01-31",
        "2024-01-31 00:00:00",
        "2024-01-31T01:00+01:00",
        datetime.date(2024, 1, 31),
        np.datetime64("2024-01-31", "ns"),
        pd.Timestamp("2024-01-31"),
        pd.Period("2024-01-31"),
    ],
    [pd.Timestamp("2024-01-31 08:00"), "2024-01-31T08:00:00Z"],
    [pd.Timedelta(hours=26), np.timedelta64(26, "h"), "26:00:00", "1 days 02:00:00"],
    [datetime.time(2), "02:00:00", "2:00:00"],
    [pd.Timedelta(hours=-2), "-2:00:00", "-1 days +22:00:00"],
]


def test_each_label_has_one_name_and_no_other_label_has_it():
    names = [{name_of(label) for label in same} for same in SPELLINGS]
    assert [len(one) for one in names] == [1] * len(SPELLINGS)
    assert len(set.union(*names)) == len(SPELLINGS)


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        ([7, 9], ["007", "008"], [0, -1]),
        (["007", "1e+05", "0.50"], [7, 100_000, 0.5], [0, 1, 2]),
        ([1, "0"], [False, True], [1, 0]),
        # A table that tells two spellings of a number apart is believed.
        (["001", "02"], ["01", "1", "2"], [-1, -1]),
        (["1.1", "1.10"], [1.1, 1.2], [0, -1]),
        (["1.10"], ["1.1", "1.2"], [-1]),
        ([str(LONG + 1), LONG + 2], [LONG, LONG + 1], [1, -1]),
        ([" a", "a"], ["a", " a"], [1, 0]),
    ],
)
def test_spellings_of_a_number_match_between_tables(labels, known, expected):
    assert positions(labels, known).tolist() == expected


def test_a_number_that_could_be_two_labels_is_refused():
    with pytest.raises(ho.InputError, match=r"could be the label '1.1' or '1.10'"):
        positions([1.1], ["1.1", "1.10"])


def test_the_alphabetical_order_is_r_s():
    labels = json.loads(Path(__file__).with_name("alphabet.json").read_text("utf-8"))
    assert len(labels) > 400
    assert [(a, b) for a, b in pairwise(labels) if alphabetical(a) >= alphabetical(b)] == []


def by_groups(by):
    return ho.lppd(np.random.default_rng(1).normal(-1, 0.1, (400, len(by))), by=by).pointwise.elpd


@pytest.mark.parametrize(
    "by",
    [
        ["308", " 308", "309.0", 309, "a", "a "],
        [0.3, 0.1 + 0.2, 0.4, 0.4, 0.5, 0.5],
        [LONG, LONG, LONG + 1, LONG + 1, 9e18, 9e18],
        ["2024-01-01", pd.Timestamp("2024-01-01"), *["2024-01-02"] * 2, *["2024-01-03"] * 2],
    ],
)
def test_by_groups_labels_however_they_are_spelt(by):
    np.testing.assert_array_equal(by_groups(by), by_groups([1, 1, 2, 2, 3, 3]))


def test_by_refuses_long_ids_that_were_rounded():
    with pytest.raises(ho.InputError, match=r"by holds labels such as 7656.* floating-point"):
        by_groups(LONG + np.arange(0, 96, 16.0))
    assert len(by_groups(np.repeat([1e17, 2e17], 3))) == 2


def test_observations_pair_by_labels_of_any_type():
    ours = Layout.of_labels(np.array([3.0, 1.0, 2.0]))
    assert match_labels(ours, Layout.of_labels(["01", "02", "03"])).order.tolist() == [2, 0, 1]
    days = pd.date_range("2024-01-01", periods=3)
    as_text = Layout.of_labels(days[::-1].strftime("%Y-%m-%d %H:%M:%S"))
    assert match_labels(Layout.of_labels(days), as_text).order.tolist() == [2, 1, 0]
    with pytest.raises(Mismatch):
        match_labels(ours, Layout.of_labels(["01", "02", "04"]))
