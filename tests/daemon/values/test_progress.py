import io
import sys

import pytest

from plantwatch.values.progress import progress_bar, show_progress, with_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("FORCE_COLOR", "1")
    for name in "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)


def test_a_terminal_is_shown_the_share_and_the_note_as_text(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress_bar("starting"):
        print("a result")
        show_progress(0.25, "reading [bold]\x07.csv")
    assert "starting" in screen.getvalue()
    assert "25%" in screen.getvalue()
    assert r"reading [bold]\U00000007.csv" in screen.getvalue()
    assert capsys.readouterr().out == "a result\n"


def test_a_bar_within_a_bar_is_the_same_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress_bar("outer"):
        with progress_bar("inner"):
            pass
        assert list(with_progress("ab", "letters")) == ["a", "b"]
    assert "50%" in screen.getvalue()


def test_a_pipe_or_a_log_gets_nothing(capsys):
    with progress_bar("starting"):
        show_progress(0.5, "half")
    assert capsys.readouterr() == ("", "")
