"""Which terms and columns count as being of lower order than others."""

import pandas as pd
import pytest

from heldout.regression.formula.design import FormulaDesign
from heldout.regression.formula.marginality import lower_columns, lower_terms
from heldout.regression.formula.parsing import parse
from heldout.sources.tables.rows import Rows


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("I(x^3) + I(x^2) + x + z", [[1, 2], [2], [], []]),
        ("x + I(x*x) + I((x - 1990)^2/100) + I((x - mean(x))**2)", [[], [0], [0], [0]]),
        ("scale(x) + I(2 * z) + I(x * z)", [[], [], [0, 1]]),
        ("x + log(x) + I(log(x)^2)", [[], [], [1]]),
        ("x + z + I(x/z) + I(x + z) + I(x^0.5) + I(1/x) + I(x > 2)", [[]] * 7),
    ],
)
def test_lower_terms(right, expected):
    assert lower_terms(parse(f"y ~ {right}", [])) == expected


def test_lower_columns():
    design = FormulaDesign(parse("y ~ f * x + poly(z, 2, raw = TRUE)", []))
    design.matrix(Rows.of(pd.DataFrame({"f": list("abcabc"), "x": range(6), "z": range(6)})))
    lower = [columns.tolist() for columns in lower_columns(design)]
    assert lower == [[], [], [], [], [], [4], [1, 2, 3], [1, 2, 3]]
