"""What `heldout fit` adds to the library."""

import pytest
from click.testing import CliRunner

from heldout.cli.fit import fit


def run(examples, *arguments):
    return CliRunner().invoke(fit, [str(examples / "hump.csv"), *map(str, arguments)])


def test_the_report_of_one_formula_has_the_criteria(examples, tmp_path):
    run(examples, "y ~ x", "--family", "poisson", "--seed", 1, "--report", tmp_path / "one.html")
    assert "285.4" in (tmp_path / "one.html").read_text()  # The published AIC.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y", "/home/me", "x"], "in quotes"),
        (["y ~ x", "--cluster", "x"], "two formulas"),
        (["y ~ x", "--criterion", "kfold", "--k", 3, "--folds", "y"], "Leave out --k"),
    ],
)
def test_no_argument_is_ignored(examples, arguments, message):
    result = run(examples, *arguments)
    assert (result.exit_code, message in result.output) == (2, True)
