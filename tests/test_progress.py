"""Tests of the progress bar."""

import io
import sys
import threading

from sparktree import progress
from sparktree.progress import ProgressStatus, show_progress_bar


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_bar_is_drawn_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    was_polled = threading.Event()
    with show_progress_bar(lambda: was_polled.set() or ProgressStatus("Level 3: class counts", 1, 2)):
        assert was_polled.wait(30)
    assert "Level 3: class counts" in terminal.getvalue()


def test_bar_is_not_drawn_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    with show_progress_bar(lambda: ProgressStatus("Level 3: class counts", 1, 2)):
        pass
    assert capsys.readouterr().err == ""
