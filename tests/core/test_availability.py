"""Numba and the heavier parts of SciPy are loaded only by a job that needs or repays them."""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import heldout as ho
from heldout.core.kernel import availability
from heldout.core.kernel.availability import count, for_one_command, pays, repays_loading, work_of

SMALL, MIDDLING = work_of(500, 4000), work_of(3000, 4000)


@pytest.fixture
def new_process(monkeypatch):
    monkeypatch.setattr(availability, "_spent", 0.0)


@pytest.mark.usefixtures("new_process")
@pytest.mark.parametrize(("setting", "n_by_numpy"), [(for_one_command, 6), (nullcontext, 2)])
def test_middling_jobs_go_to_the_kernel_once_they_have_added_up(setting, n_by_numpy):
    assert all(pays(work_of(n, 40_000_000 // n)) for n in (40, 400, 10_000, 400_000))
    for _ in range(1000):
        count(SMALL, compiled=False)
    chosen = []
    with setting():
        for _ in range(30):
            chosen.append(pays(MIDDLING))
            count(MIDDLING, compiled=chosen[-1])
    assert chosen == [job >= n_by_numpy for job in range(30)]
    assert not pays(SMALL)
    assert not repays_loading(MIDDLING)


@pytest.mark.usefixtures("new_process")
def test_a_seed_gives_the_same_fit_and_score_before_and_after_numba_is_paid_for(rng):
    x = rng.normal(size=1100)
    table = {"x": x, "y": rng.poisson(np.exp(x / 2))}

    def fitted():
        fit = ho.fit("y ~ x", table, family="poisson", seed=1)
        return fit.draws["x"], ho.loo(fit).pointwise.elpd

    before = fitted()
    assert not pays(MIDDLING)
    ho.loo(rng.normal(0, 0.1, (400, 8)), engine="numba")
    assert pays(work_of(1100, 4000))
    for ours, theirs in zip(fitted(), before, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_an_ordinary_fit_loads_neither_numba_nor_scipy_s_parts(family, rng, tmp_path):
    x = rng.normal(size=2000 if family == "bernoulli" else 50)
    table = np.c_[x, rng.logistic(x) > 0]
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="x,y", comments="")
    script = f"""
import sys
from heldout.cli.main import main
main("fit table.csv y~x y~1 --family {family} --seed 1".split(), standalone_mode=False)
parts = "special", "linalg", "sparse", "stats"
print([name for name in ["numba", *("scipy." + part for part in parts)] if name in sys.modules])
"""
    command = [sys.executable, "-c", script]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout.splitlines()[-1] == "[]"
