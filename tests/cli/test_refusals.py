"""Arguments that do not go together end with status 2, and name the remedy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from synthetic import normal_data, normal_mean_log_lik

from heldout.cli.main import main

TABLE = str(Path(__file__).parents[2] / "examples" / "line50.csv")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["score", "a.stan", "b.stan"], "one Stan program"),
        (["score", "a.npy", "--show-program"], "needs a Stan program"),
        (["score", "a.npy", "--data", "data.json"], "belongs to a Stan program"),
        (["score", "total.csv", "--criterion", "dic", "--plot", "p.png"], "only a total"),
        (["search", "y ~ .", TABLE], "Give the table first"),
        (["fit", TABLE, "y ~ x", "y ~ 1", "--criterion", "waic", "--sensitivity"], "of LOO"),
    ],
)
def test_refusals(tmp_path, monkeypatch, arguments, problem):
    monkeypatch.chdir(tmp_path)
    log_lik = normal_mean_log_lik(normal_data())
    np.save("a.npy", log_lik)
    pd.DataFrame({"deviance": -2 * log_lik.sum(axis=-1).ravel()}).to_csv("total.csv", index=False)
    run = CliRunner().invoke(main, arguments)
    assert (run.exit_code, problem in run.stderr) == (2, True)
