import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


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
