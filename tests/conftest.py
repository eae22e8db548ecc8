import importlib.util
import os
from pathlib import Path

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
    spec = importlib.util.spec_from_file_location("hard_inputs", shared / "hard_inputs.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
