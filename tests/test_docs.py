"""The manual's examples run, and it keeps up with the code."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import heldout as ho
from heldout.cli.main import main
from heldout.results.finding import DOUBTS
from heldout.scoring.findings import weights

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            if line.startswith("heldout "):
                result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, result.output
    plt.close("all")


def test_the_readme_shows_what_the_demo_prints():
    (shown,) = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    formulas = ["y ~ 1", "y ~ x", "y ~ x + I(x^2)", "y ~ x + I(x^2) + I(x^3)"]
    table = str(ROOT / "examples" / "hump.csv")
    result = CliRunner().invoke(main, ["fit", table, *formulas, "--family=poisson", "--seed=1"])
    # The draws, and so the digits, may differ between machines.
    words = re.compile(r"[a-z_]{2,}")
    assert words.findall(shown) == words.findall(result.stdout.partition("A higher elpd")[0])


def test_every_finding_is_explained_under_the_right_heading():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'(?:Finding|about_units)\(\s*"(\w+)"', source)) | set(weights._DOUBTS)
    doubts, _, advice = (ROOT / "docs" / "findings.md").read_text().partition("## Advice")
    assert codes >= DOUBTS
    for code in codes:
        assert f"`{code}`" in (doubts if code in DOUBTS else advice)


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in {*ho.__all__, *ho.plot.__all__} - {"plot"}:
        assert f".{name}\n" in reference
    for name in ho.__all__:
        assert getattr(ho, name).__doc__
