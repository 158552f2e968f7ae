import io
import sys

import pytest

from plantwatch.cli import main
from plantwatch.values.progress import progress_bar, show_progress, with_progress
from tests.support.models import summing_model

CONFIG = """
sources.lab = { kind = "lab" }
[[assets]]
names = ["x"]
signals = { a = { source = "lab" } }
monitors.sum.model = "sum.onnx"
"""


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


@pytest.mark.parametrize(
    ("command", "note", "answer"),
    [
        ("lab add plant.toml a 1.5 --time 2026-01-01T00:00Z", "storing the result", "1.5"),
        ("lab list plant.toml", "reading the results", "sample_time"),
        ("swap plant.toml new.onnx", "checking the models", "went from"),
        ("dashboards plant.toml --out boards", "writing the files", "Wrote"),
    ],
)
def test_a_command_keeps_its_progress_apart_from_its_answer(monkeypatch, capsys, tmp_path, command, note, answer):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.toml").write_text(CONFIG)
    summing_model(tmp_path / "sum.onnx", ["a"])
    summing_model(tmp_path / "new.onnx", ["a"], gain=2)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with pytest.raises(SystemExit, match=r"^0$"):
        main(command.split())
    assert note in screen.getvalue()
    assert answer in capsys.readouterr().out


def test_a_pipe_or_a_log_gets_nothing(capsys):
    with progress_bar("starting"):
        show_progress(0.5, "half")
    assert capsys.readouterr() == ("", "")
