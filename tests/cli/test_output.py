"""Neither a failing stream nor an unusual destination may cost a result or an input."""

import os
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import click
import numpy as np
import pytest
from click.testing import CliRunner
from synthetic import normal_data, normal_mean_log_lik

import heldout as ho
from heldout.cli.main import main
from heldout.support.files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's special files")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", normal_mean_log_lik(normal_data(30)))


def run(*arguments, stdout, stderr=subprocess.PIPE):
    command = [sys.executable, "-m", "heldout", *arguments]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run(command, stdout=stdout, stderr=stderr, env=buffered, check=False)


@pytest.mark.parametrize("arguments", [("score", "a.npy", "--report", "r.html"), ("--help",)])
def test_a_full_standard_output_is_one_line_and_keeps_the_report(arguments):
    with Path("/dev/full").open("w") as full:
        done = run(*arguments, stdout=full)
    assert (
        done.stderr
        == b"heldout: error: Cannot write to standard output: No space left on device.\n"
    )
    assert (done.returncode, Path("r.html").exists()) == (2, "--report" in arguments)


def test_a_closed_pipe_keeps_the_report_and_the_status():
    np.save("short.npy", np.load("a.npy")[:, :10])
    reading, writing = os.pipe()
    os.close(reading)
    done = run(
        "score", "short.npy", "--strict", "--report", "r.html", stdout=writing, stderr=writing
    )
    os.close(writing)
    assert done.returncode == 3
    assert "</html>" in Path("r.html").read_text()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("source", ["a.npy", "named=a.npy"])
def test_a_report_that_links_to_an_input_is_refused(link, source):
    before = Path("a.npy").read_bytes()
    link(Path("r.html"), "a.npy")
    result = CliRunner().invoke(main, ["compare", source, "b.npy", "--report", "r.html"])
    assert (result.exit_code, "would be lost" in result.stderr) == (2, True)
    assert Path("a.npy").read_bytes() == before


def test_saving_keeps_the_mode_and_follows_a_link():
    Path("old").write_text("old")
    Path("old").chmod(0o640)
    Path("link").symlink_to("old")
    write_atomically("link", "new")
    assert (Path("old").read_text(), stat.S_IMODE(Path("old").stat().st_mode)) == ("new", 0o640)
    assert Path("link").is_symlink()


def test_saving_writes_into_a_pipe():
    os.mkfifo("pipe")
    reading = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    text = ho.loo("a.npy").to_markdown("pipe")
    assert (os.read(reading, 10_000).decode(), Path("pipe").is_fifo()) == (text, True)
    os.close(reading)


@pytest.mark.parametrize("path", ["loop", ".", "absent/file", "a.npy/file"])
def test_what_cannot_be_written_is_refused(path):
    Path("loop").symlink_to("loop")
    with pytest.raises(ho.InputError, match="Cannot write"):
        write_atomically(path, "text")


def test_click_is_told_not_to_expand_arguments_on_windows(monkeypatch):
    monkeypatch.setattr(click.Command, "main", called := Mock())
    main()
    called.assert_called_once_with(windows_expand_args=False)


def test_a_doubt_about_waic_leaves_a_loo_report_sound():
    x = np.r_[np.linspace(-1, 1, 39), 2]
    y = x + normal_data(40) + 3 * (x == 2)
    Path("t.csv").write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))
    options = ["--seed", "1", "--strict", "--verbose", "--report", "r.html", "--plot", "p.svg"]
    result = CliRunner().invoke(main, ["fit", "t.csv", "y ~ 1", "y ~ x", *options])
    assert (result.exit_code, result.stderr) == (0, "")
    assert "is only rough" in " ".join(result.stdout.split())
    assert "NOT" not in result.stdout
    page = Path("r.html").read_text()
    assert "high_p_waic" in page
    assert "Not every estimate" not in page
    assert "result is not reliable" not in page
    assert "in doubt" not in Path("p.svg").read_text()
