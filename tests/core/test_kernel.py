"""The compiled kernel's building blocks, and the places it has to work in."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import heldout as ho
from heldout.core.block import Estimator
from heldout.core.kernel import block as kernel
from heldout.core.kernel.compiling import sources_of
from heldout.core.kernel.elementary import exp_both_ways, expm1, log, reduced
from heldout.core.kernel.simd import load, pointer_to, store

VALUES = -np.square(np.random.default_rng(0).normal(size=(4, 250, 50))) / 8

CHECK = """
import numpy as np, heldout as ho
values = -np.square(np.random.default_rng(0).normal(size=(3, 333, 37))) / 8
fast, plain = (ho.loo(values, engine=engine).pointwise for engine in ("numba", "numpy"))
for name in ("elpd", "pareto_k", "r_eff", "mcse"):
    np.testing.assert_allclose(getattr(fast, name), getattr(plain, name), atol=1e-10)
"""


def run(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


@numba.njit
def elementary(x, results):
    source, target = (
        pointer_to(x.ctypes.data, np.float64),
        pointer_to(results.ctypes.data, np.float64),
    )
    for i in range(0, len(x), 8):
        up, down = exp_both_ways(*reduced(load(source, i)))
        store(target, i, up)
        store(target, len(x) + i, down)
        store(target, 2 * len(x) + i, expm1(load(source, i)))
        store(target, 3 * len(x) + i, log(up))


def test_elementary_functions():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-700, 700, 8000), rng.normal(size=8000) * 10 ** rng.uniform(-18, 0, 8000)]
    results = np.empty((4, len(x)))
    elementary(x, results)
    assert_allclose(results, [np.exp(x), np.exp(-x), np.expm1(x), np.log(results[0])], rtol=2e-13)


def test_ordinary_columns_are_not_handed_back(monkeypatch):
    monkeypatch.setattr(kernel.twin, "score_block", pytest.fail)
    values = VALUES.reshape(1000, 50) * np.geomspace(1e-3, 100, 50)
    stats = kernel.score_block(values, np.ones(50), np.full(50, np.nan), Estimator("loo", 4))
    assert stats.columns["pareto_k"].max() > 5


def test_calls_from_several_threads():
    def score(shift):
        return ho.loo(VALUES + shift, engine="numba").elpd - 50 * shift

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(score, range(40))), score(0))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process():
    run(
        CHECK
        + """
import os
big = np.tile(values, 200)
expected = ho.loo(big, threads=2).elpd
if os.fork() == 0:
    os._exit(ho.loo(big, threads=2).elpd != expected)
assert os.wait()[1] == 0
"""
    )


def test_a_processor_without_vector_extensions_and_the_first_call(tmp_path):
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert "compiling" in run(CHECK, **environment).stderr
    assert run(CHECK, **environment).stderr == ""


def test_the_cache_is_renewed_by_every_file_that_the_kernel_reads():
    script = """
import sys, heldout.core.kernel.block, heldout.core.kernel.forecasts
for name, module in list(sys.modules.items()):
    if name.startswith("heldout.core.") and not hasattr(module, "__path__"):
        print(module.__file__)
"""
    watched = [sources_of(f"heldout.core.kernel.{name}") for name in ("block", "forecasts")]
    assert set().union(*watched) == set(map(Path, run(script).stdout.splitlines()))


def test_an_install_with_nowhere_to_keep_the_kernel(tmp_path):
    # Files stand where the cache folders would go, which stops root too.
    package = shutil.copytree(
        Path(ho.__file__).parent, tmp_path / "heldout", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "core" / "kernel" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    script = """
import numpy as np
from heldout.core.kernel import counts
assert np.allclose(counts.cdf(np.zeros(1), np.zeros((1, 1)), np.zeros(1)), np.exp(-1))
print(counts.__file__)
"""
    result = run(script, PYTHONPATH=str(tmp_path), **homes)
    assert str(tmp_path) in result.stdout
