"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from heldout.support.errors import InputError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
_DRAFT = ".heldout-{}.draft"


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replace `path` in one step, so that a failure leaves an older file as it was.

    The file keeps its permissions, a link is followed, and a pipe or a device is written to. The
    content goes first to a hidden draft in the same folder. If the process is killed meanwhile,
    the next write to that folder removes the draft.
    """
    data = content.encode() if isinstance(content, str) else content
    try:
        target = _replaceable(path)
        if target is None:
            Path(path).write_bytes(data)
            return
        _remove_abandoned_drafts(target.parent)
        with _new_draft(target) as (draft, file):
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                # Windows renames no file that is open.
                file.close()
            draft.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from error


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a path that `write_atomically` would refuse."""
    try:
        _replaceable(path)
    except OSError as error:
        raise _cannot_write(path, error) from error


@contextmanager
def _new_draft(target: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yield an empty, locked file beside the target, with the access that the target is to have.

    A temporary file would be its owner's alone, whatever the folder and the umask allow.
    """
    mode = 0o600 if target.exists() else 0o666
    while True:
        draft = target.with_name(_DRAFT.format(secrets.token_hex(8)))
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                # Some network drives have no locks. Then no other process removes drafts either.
                with suppress(OSError):
                    _lock(file, wait=True)
                # Before the lock, another process may have taken the draft for abandoned.
                if draft.exists():
                    if target.exists():
                        _copy_access(target, draft)
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts that no living process holds. A lock ends with its process."""
    for draft in folder.glob(_DRAFT.format("?" * 16)):
        with suppress(OSError):
            if sys.platform == "win32":
                # Windows removes no file that is open, which serves as the lock.
                draft.unlink()
            elif draft.is_file():
                with draft.open("r+b") as file:
                    _lock(file, wait=False)
                    draft.unlink()


def _lock(file: IO[bytes], *, wait: bool) -> None:
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _replaceable(path: PathLike) -> Path | None:
    """Return the regular file that `path` names or would create, or None for a pipe or device."""
    # Unlike exists(), this raises for a loop of links.
    with suppress(FileNotFoundError):
        Path(path).stat()
        _require(not Path(path).is_dir(), errno.EISDIR)
        _require(os.access(path, os.W_OK), errno.EACCES)
        if not Path(path).is_file():
            return None
    target = Path(path).resolve()
    _require(target.parent.is_dir(), errno.ENOENT)
    _require(os.access(target.parent, os.W_OK), errno.EACCES)
    return target


def _require(holds: bool, code: int) -> None:
    if not holds:
        raise OSError(code, os.strerror(code))


def _copy_access(old: Path, new: Path) -> None:
    # A mode means something else under another group. Only some users may give a file away.
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    shutil.copymode(old, new)


def _cannot_write(path: PathLike, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror}. Choose a writable file in a folder that exists."
    )
