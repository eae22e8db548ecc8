"""The manual's examples run, and it keeps up with the code."""

import os
import re
from importlib.util import find_spec

import pytest
from manual import EXAMPLE, PAGES, ROOT, as_shown, needs, run

import heldout as ho
from heldout.results.finding import DOUBTS
from heldout.scoring.findings import weights

REFERENCE = ROOT / "docs" / "reference"


def words(text):
    """Between machines the draws may differ, and so may the digits and the order of near ties."""
    return sorted(re.findall(r"[a-z_]{2,}", text))


def pages_that_need(what):
    pages = [page for page in PAGES if EXAMPLE.search(page.read_text()) and needs(page) == what]
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: f"{page.parent.name}/{page.name}"
    )


def assert_runs_as_shown(page, folder):
    for example, printed in run(page, folder):
        if example["shown"]:
            assert words(example["shown"]) == words(as_shown(example, printed))


@pages_that_need("nothing")
def test_examples(page, tmp_path):
    assert_runs_as_shown(page, tmp_path)


@pytest.mark.skipif(not find_spec("pymc"), reason="make test-samplers runs these")
@pages_that_need("samplers")
def test_examples_with_other_samplers(page, tmp_path):
    assert_runs_as_shown(page, tmp_path)


@pytest.mark.skipif("RETICULATE_PYTHON" not in os.environ, reason="make test-r runs these")
@pages_that_need("r")
def test_examples_in_r(page, tmp_path):
    assert_runs_as_shown(page, tmp_path)


def test_no_block_of_code_escapes_those_tests():
    programs = [path.read_text() for path in (ROOT / "examples").glob("*.stan")]
    for page in PAGES:
        others = EXAMPLE.sub("", page.read_text())
        for language, code in re.findall(
            r"^ *```(.*?)\n(.*?)```", others, re.MULTILINE | re.DOTALL
        ):
            assert language == "stan", f"{page} has a block that is not run: {code}"
            assert code in programs


def test_every_script_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in PAGES)
    for name in set(re.findall(r"\b(?:benchmarks|scripts|tests|examples)/[\w/]+\.\w+", text)):
        assert (ROOT / name).exists()


def test_every_finding_is_explained_under_the_right_heading():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'(?:Finding|about_units)\(\s*"(\w+)"', source)) | set(weights._DOUBTS)
    doubts, _, advice = (REFERENCE / "findings.md").read_text().partition("## Advice")
    assert codes >= DOUBTS
    for code in codes:
        assert f"`{code}`" in (doubts if code in DOUBTS else advice)


def test_every_public_name_is_in_the_reference():
    reference = (REFERENCE / "api.md").read_text()
    for name in {*ho.__all__, *ho.plot.__all__} - {"plot"}:
        assert f".{name}\n" in reference
    for name in ho.__all__:
        assert getattr(ho, name).__doc__
