"""The line that shows progress."""

import inspect
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import pytest

import heldout as ho
from heldout.support import progress
from heldout.support.errors import warn
from heldout.support.wording import display_width


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def comes_to_show(self, text):
        with self.written:
            return self.written.wait_for(lambda: text in self.getvalue(), timeout=60)

    def screen(self):
        """Return the lines as they look after each carriage return has had its effect."""
        lines = []
        for line in self.getvalue().split("\n"):
            seen = ""
            for part in line.split("\r"):
                seen = part + seen[len(part) :]
            lines.append(seen.rstrip())
        return lines


class Notebook(Terminal):
    __module__ = "ipykernel.iostream"

    def isatty(self):
        return False


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REDRAWS", 0.001)


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_step_is_shown_before_it_ends_and_is_then_erased(monkeypatch, kind):
    monkeypatch.setattr(sys, "stderr", terminal := kind())
    with progress.waiting("Outer"), progress.tracking("Inner", 4, None) as advance:
        with progress.waiting("Silent", False), progress.waiting("Within"):
            advance(1)
            assert terminal.comes_to_show("Outer > Inner [##--------] 25%")
        advance(1)
        assert terminal.comes_to_show("50%")
    assert "Silent" not in terminal.getvalue()
    assert "Within" not in terminal.getvalue()
    assert terminal.screen()[-1] == ""


def test_a_public_call_is_shown_while_the_users_function_keeps_it_waiting(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    def refit(train, test):
        assert terminal.comes_to_show("K-fold > ")
        return np.random.default_rng(0).normal(-1, 0.1, (400, len(test)))

    ho.kfold(refit, n_obs=20, k=2)
    assert terminal.screen() == [""]


def test_every_public_function_shows_that_it_is_working():
    marked = progress.working("")(print).__code__
    functions = [getattr(home, name) for home in (ho, ho.plot) for name in home.__all__]
    assert [f for f in filter(inspect.isfunction, functions) if f.__code__ is not marked] == []


def test_nothing_is_drawn_in_a_pipe_or_on_any_thread_of_a_call_that_forbids_it(monkeypatch):
    def is_drawn():
        with progress.waiting("Step"):
            return bool(progress._line.steps)

    @progress.working("Call")
    def call(progress=None):
        with ThreadPoolExecutor(1) as pool:
            return is_drawn() or pool.submit(is_drawn).result()

    monkeypatch.setattr(sys, "stderr", io.StringIO())
    assert not call()
    assert call(progress=True)
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert call()
    assert not call(progress=False)


def test_a_warning_starts_on_a_clean_line(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REDRAWS", 60)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.waiting("Step", True):
        assert "Step" in terminal.screen()[0]
        with pytest.warns(ho.HeldoutWarning):
            warn("A doubt.")
        assert terminal.screen() == [""]


def test_a_host_is_given_one_safe_line_that_fits(monkeypatch):
    monkeypatch.setattr(
        progress.os, "get_terminal_size", lambda _: progress.os.terminal_size((40, 9))
    )
    lines = []

    def hosted():
        progress.listener.set(lines.append)
        with (
            progress.waiting("Outer"),
            progress.tracking("模型" * 40 + "\x1b\n", 2, None) as advance,
        ):
            advance(2)

    copy_context().run(hosted)
    assert lines[0].endswith("Outer")
    assert lines[-1].endswith(r"型\x1b\n [##########] 100%")
    assert max(map(display_width, lines)) < 40
