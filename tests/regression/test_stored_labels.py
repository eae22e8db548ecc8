"""A fit of format 1 keeps its levels, their order and its predictors, though the rules moved on."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import heldout as ho

FOLDER = Path(__file__).parents[1] / "reference" / "stored_fits"
MAKE = runpy.run_path(str(FOLDER / "make_labels.py"))
KNOWN = json.loads((FOLDER / "labels.json").read_text())


@pytest.mark.parametrize("name", MAKE["FITS"])
def test_it_gives_the_numbers_that_it_gave_and_so_does_a_new_copy(name, tmp_path):
    old = ho.load(FOLDER / f"labels_{name}.fit")
    old.save(tmp_path / "again.fit")
    for fit in (old, ho.load(tmp_path / "again.fit")):
        found = MAKE["answers"](fit)
        assert found["means"] == pytest.approx(KNOWN[name]["means"], rel=1e-7)
        for terms in ("log_lik", "new"):
            np.testing.assert_allclose(found[terms], KNOWN[name][terms], atol=1e-6)


def test_its_column_of_counts_is_found_again():
    table = MAKE["table"]().drop(columns="dead")
    assert ho.load(FOLDER / "labels_counts.fit").log_lik_of(table).n_obs == table["alive"].sum()
