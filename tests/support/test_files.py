"""What an atomic write leaves behind, and who may read it."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import heldout as ho
from heldout.support import files
from heldout.support.files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and modes")

# It stops when all the data are in the draft, until it is told to go on.
PAUSED_WRITER = """
import os, sys
from heldout.support.files import write_atomically
os.fsync = lambda _: print("written", flush=True) or input()
write_atomically(sys.argv[1], "private")
"""


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def writer(tmp_path):
    (tmp_path / "old").write_text("old")
    (tmp_path / "old").chmod(0o600)
    command = [sys.executable, "-c", PAUSED_WRITER, str(tmp_path / "old")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"written\n"
        yield process


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_the_next_write_removes_what_a_killed_one_left(writer, tmp_path, name):
    writer.send_signal(signal.Signals[name])
    writer.wait()
    write_atomically(tmp_path / "other", "text")
    assert names_in(tmp_path) == ["old", "other"]
    assert (tmp_path / "old").read_text() == "old"


def test_a_write_in_progress_is_left_alone_and_is_as_private_as_its_target(writer, tmp_path):
    write_atomically(tmp_path / "other", "text")
    (draft,) = tmp_path.glob(".*")
    assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    writer.communicate(b"\n")
    assert ((tmp_path / "old").read_text(), names_in(tmp_path)) == ("private", ["old", "other"])


def test_a_draft_that_is_removed_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    def late_lock(file, *, wait):
        monkeypatch.undo()
        write_atomically(tmp_path / "other", "text")

    monkeypatch.setattr(files, "_lock", late_lock)
    write_atomically(tmp_path / "new", "mine")
    assert ((tmp_path / "new").read_text(), names_in(tmp_path)) == ("mine", ["new", "other"])


def test_many_writers_share_a_folder(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_atomically(tmp_path / str(n % 3), str(n) * 99), range(60)))
    assert names_in(tmp_path) == ["0", "1", "2"]


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ho.InputError, match="No space left"):
        write_atomically(tmp_path / "new", "text")
    assert not names_in(tmp_path)


def test_a_new_file_is_made_in_its_own_folder_like_any_other(tmp_path, monkeypatch):
    """On Windows, a file takes its permissions from the folder in which it was made."""
    folders, replace = [], os.replace
    monkeypatch.setattr(
        os, "replace", lambda a, b: folders.append(os.path.split(a)[0]) or replace(a, b)
    )
    write_atomically(tmp_path / "new", "text")
    (tmp_path / "plain").write_text("text")
    assert folders == [str(tmp_path)]
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
