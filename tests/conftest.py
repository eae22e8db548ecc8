import math
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from laws import PARAMS, Law

from heldout.core.kernel import availability


@pytest.fixture(autouse=True)
def _numba_is_paid_for(monkeypatch):
    """Keep a test's choice of kernel or twin from depending on the tests that ran before it."""
    monkeypatch.setattr(availability, "_spent", math.inf)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and sampler files, which the repository does not hold."""
    folder = os.environ.get("HELDOUT_SHARED")
    if not folder:
        pytest.skip("HELDOUT_SHARED is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def hard_inputs(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "hard_inputs.py")))


@pytest.fixture(params=PARAMS)
def law(request):
    return Law(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"
