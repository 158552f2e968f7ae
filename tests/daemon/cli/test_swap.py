import shlex
import shutil
from pathlib import Path

import pytest

from plantwatch.engine.fields import Input
from plantwatch.monitors.bundle import Bundle
from plantwatch.state.bundles import keep_copies
from tests.support.models import summing_model
from tests.support.swap import swap

CONFIG = """
[[assets]]
names = ["x", "y"]
signals = { a = {}, b = {} }
[assets.monitors.sum]
model = "sum.onnx"
alerts = [{ output = "now", above = 5 }]
"""
RELEASED = Path(__file__).parents[2] / "released/0.1.0/bundles"


@pytest.fixture
def config(tmp_path):
    summing_model(tmp_path / "sum.onnx", [Input("a", "bar")])
    summing_model(tmp_path / "new.onnx", [Input("a", "bar")], gain=2)
    (path := tmp_path / "plant.toml").write_text(CONFIG)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_previous_bundle_is_kept_and_going_back_is_one_step(config, tmp_path):
    model, before = tmp_path / "sum.onnx", contents(tmp_path)
    model.chmod(0o640)
    assert "no earlier bundle" in swap(config, "--back")

    assert swap(config, tmp_path / "new.onnx") == 0
    after = before | {"sum.onnx": before["new.onnx"], "sum.previous.onnx": before["sum.onnx"]}
    assert contents(tmp_path) == after
    assert model.stat().st_mode & 0o777 == 0o640
    assert swap(config, tmp_path / "new.onnx") == 0  # as a timer may
    assert contents(tmp_path) == after

    assert swap(config, "--back") == 0
    assert contents(tmp_path) == before | {"sum.previous.onnx": before["new.onnx"]}


def test_the_way_back_is_printed_as_a_command_that_works(config, tmp_path, capsys):
    before = (tmp_path / "sum.onnx").read_bytes()
    assert swap(config, tmp_path / "new.onnx", "--monitor", "sum") == 0
    printed = capsys.readouterr().out.partition("run: plantwatch swap ")[2]
    assert "--monitor sum" in printed
    assert swap(*shlex.split(printed)) == 0
    assert (tmp_path / "sum.onnx").read_bytes() == before


@pytest.mark.parametrize("state", ["state", "state/shard-1"])
@pytest.mark.parametrize("whole", [True, False])
def test_there_is_a_way_back_from_a_copy_over_the_file(config, tmp_path, state, whole):
    model, before = tmp_path / "sum.onnx", contents(tmp_path)
    keep_copies(tmp_path / state, config, {model: Bundle.load(model).digest})
    model.write_bytes(before["new.onnx"] if whole else before["new.onnx"][:100])
    if whole:
        keep_copies(tmp_path / state, config, {model: Bundle.load(model).digest})
    assert swap(config, "--back") == 0
    assert model.read_bytes() == before["sum.onnx"]
    assert (tmp_path / "sum.previous.onnx").exists() == whole


def test_the_daemon_keeps_two_copies_of_each_file_that_it_runs(config, tmp_path):
    for gain in 1, 2, 3, 4:
        model = summing_model(tmp_path / "sum.onnx", gain=gain)
        keep_copies(tmp_path / "state", config, {model: Bundle.load(model).digest})
    kept = [path.read_bytes() for path in tmp_path.glob("state/models/*/*")]
    assert len(kept) == 2 and model.read_bytes() in kept
    keep_copies(tmp_path / "state", config, {})
    assert not list(tmp_path.glob("state/models/*"))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "not a whole ONNX model"),
        (lambda path: summing_model(path, ["a", "c"]), "which the asset lacks: c"),
        (lambda path: summing_model(path, [Input("a", "kPa")]), 'it was taken to be in "bar"'),
        (lambda path: shutil.copy(f"{RELEASED}/pump.onnx", path), "nothing was changed"),
    ],
)
def test_a_bundle_that_would_not_run_replaces_nothing(config, tmp_path, make, words):
    make(tmp_path / "new.onnx")
    before = contents(tmp_path)
    assert words in swap(config, tmp_path / "new.onnx")
    assert contents(tmp_path) == before


def test_there_is_a_way_back_from_a_bundle_that_swap_would_have_refused(config, tmp_path):
    model, before = tmp_path / "sum.onnx", contents(tmp_path)
    keep_copies(tmp_path / "state", config, {model: Bundle.load(model).digest})
    summing_model(model, [Input("a", "kPa")])
    assert swap(config, "--back") == 0
    assert model.read_bytes() == before["sum.onnx"]


def test_of_several_files_the_user_says_which(config, tmp_path):
    new, other = tmp_path / "new.onnx", summing_model(tmp_path / "other.onnx", ["b"])
    config.write_text(CONFIG + '[assets.monitors.other]\nmodel = "other.onnx"\n')
    before = other.read_bytes()
    assert "say which with --monitor (sum, other)" in swap(config, new)
    assert 'did you mean "sum"' in swap(config, new, "--monitor", "summ")
    assert 'serves "y" too' in swap(config, new, "--monitor", "sum", "--asset", "x")
    assert swap(config, new, "--monitor", "sum") == 0
    assert (tmp_path / "sum.onnx").read_bytes() == new.read_bytes()
    assert other.read_bytes() == before
