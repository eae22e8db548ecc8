"""A missing optional package is answered with the command that installs it."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

import heldout as ho

ROOT = Path(__file__).parents[1]


def test_the_error_gives_a_command_that_needs_no_clone(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    fit = ho.fit("y ~ x", ROOT / "examples" / "line50.csv", seed=1)
    with pytest.raises(ImportError, match="needs the package arviz") as caught:
        fit.to_arviz()
    command = shlex.split(str(caught.value).partition("extra: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", "heldout[arviz]"]


def test_every_extra_that_an_error_names_exists():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r'require\([^)]*extra="(\w+)"', source))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "stan" in named
    assert named <= set(project["optional-dependencies"])
