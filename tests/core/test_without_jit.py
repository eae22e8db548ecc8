"""With NUMBA_DISABLE_JIT=1, every job that would use a kernel gives the same by NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

import heldout as ho

SCRIPT = """
import sys
import numpy as np
import heldout as ho
from heldout.core.kernel import availability
from heldout.sources.text import rows

availability._LOADING = 1
rows._BAND_CHARACTERS = 1000
print(ho.loo(sys.argv[1], engine="numba").elpd)
rng = np.random.default_rng(1)
x = rng.normal(size=2000)
table = {"x": x, "u": rng.normal(size=2000), "y": rng.poisson(np.exp(x / 2))}
fit = ho.fit("y ~ x + u", table, family="poisson", shrinkage=True, chains=2, draws=100, seed=1)
ho.predictions(fit, engine="numba")
print(fit.draws["x"].mean())
"""


def test_numpy_does_the_work(rng, tmp_path):
    terms, path = rng.normal(-1, 0.1, (200, 10)), tmp_path / "terms.csv"
    header = ",".join(f"log_lik.{i + 1}" for i in range(10))
    np.savetxt(path, terms, delimiter=",", header=header, comments="")
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-c", SCRIPT, path]
    output = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    elpd, slope = map(float, output.stdout.split())
    assert elpd == pytest.approx(ho.loo(path).elpd)
    assert slope == pytest.approx(0.5, abs=0.07)
