"""Run the manual's examples, and renew the outputs and pictures that it shows.

    python scripts/manual.py PAGE...

A page's examples run in order, in an empty folder with a copy of examples/. A `text` block straight
after an example shows the first paragraphs of what it prints. A picture before the next example is
the file of that name that the example wrote: a plot, or else the top of a report. Failing both, it
is the example's last figure.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
from click.testing import CliRunner

from heldout.cli.main import main as command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh|r)\n(?P<code>[^`]*)```\n"
    r"(?:\n```text\n(?P<shown>[^`]*)```\n)?",
    re.MULTILINE,
)


def needs(page: Path) -> str:
    """Name what the page's examples need beyond the tests' own environment."""
    text = page.read_text()
    return "r" if "```r\n" in text else "samplers" if "import pymc" in text else "nothing"


def run(page: Path, folder: Path) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each example, with what it printed. Its files and figures last until the next."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    examples, names = [*EXAMPLE.finditer(page.read_text())], {}
    with contextlib.chdir(folder):
        from_r = _run_r([one["code"] for one in examples if one["language"] == "r"])
        for example in examples:
            if example["language"] == "python":
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(compile(example["code"], page.name, "exec"), names)
                yield example, printed.getvalue()
            elif example["language"] == "sh":
                lines = example["code"].replace("\\\n", "").splitlines()
                yield example, "".join(_run_line(shlex.split(one, comments=True)) for one in lines)
            else:
                yield example, next(from_r)
            plt.close("all")


def as_shown(example: re.Match[str], printed: str) -> str:
    """Cut the output to as many paragraphs as the page shows."""
    paragraphs = printed.strip("\n").split("\n\n")[: example["shown"].count("\n\n") + 1]
    return "\n\n".join(paragraphs) + "\n"


def _run_line(words: list[str]) -> str:
    """Run heldout. CI runs pip and make by itself, so here they need only name real things."""
    match words:
        case ["heldout", *arguments]:
            result = CliRunner().invoke(command, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stdout
        case ["pip", "install", package]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"\w+", package)) <= set(project["optional-dependencies"])
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case _:
            raise ValueError(f"This example cannot be tested: {shlex.join(words)}")
    return ""


def _run_r(blocks: list[str]) -> Iterator[str]:
    """Run the blocks as one script, and yield what each printed."""
    Path("page.R").write_text("options(width = 100)\n" + 'cat("\\f")\n'.join(blocks))
    done = subprocess.run(["Rscript", "page.R"], stdout=subprocess.PIPE, text=True, check=True)
    yield from done.stdout.split("\f")


def _save_picture(target: Path) -> None:
    plot, report = Path(target.name), Path(target.stem + ".html")
    if plot.exists():
        shutil.copy(plot, target)
    elif report.exists():
        flags = "--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1000,1000"
        screenshot = ["chromium", *flags, f"--screenshot={target}", report]
        subprocess.run(screenshot, capture_output=True, check=True)
    else:
        plt.figure(plt.get_fignums()[-1]).savefig(target, dpi=110)


def renew(page: Path) -> None:
    text, outputs = page.read_text(), []
    with tempfile.TemporaryDirectory() as folder:
        for example, printed in run(page, Path(folder)):
            if example["shown"]:
                outputs.append((*example.span("shown"), as_shown(example, printed)))
            prose = text[example.end() :].partition("```")[0]
            for picture in re.findall(r"!\[.*\]\((.*)\)", prose):
                _save_picture(page.parent / picture)
    for start, end, output in reversed(outputs):
        text = text[:start] + output + text[end:]
    page.write_text(text)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        renew(Path(name).resolve())
