"""What was made for an export trains and replays from a recording, with no mapping."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.cli import main
from plantwatch.config.bindings import Binding
from plantwatch.config.daemon import Recording
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal
from plantwatch.state.lab import LabStore
from plantwatch.values.times import format_time
from plantwatch_export import replay_frame, train
from tests.support.plants import SOFT_SENSOR, process
from tests.support.recording import Recorded
from tests.support.timeline import Sum, Timeline, ns

RECIPE = SOFT_SENSOR | {
    "inputs": ["a", "b"],
    "lab_delay": "2min",
    "bias_limit": 5,
    "signals": {"a": {"column": "PT-1", "unit": "bar"}, "y": {"column": "LAB-7", "unit": "degC"}},
}
CONFIG = """
sources.plant = { kind = "mqtt", url = "mqtt://127.0.0.1:1" }
sources.lab = { kind = "lab", file = "only-at-the-plant.csv" }
[[assets]]
names = ["p", "q"]
signals.a = { source = "plant", topic = "{asset}/a", unit = "kPa", column = "PT-1", max_age = "5s" }
signals.b = { source = "plant", topic = "{asset}/b" }
signals.y = { source = "lab", unit = "K" }
monitors.soft.model = "old.onnx"
"""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Ten hours of two assets, whose samples are mostly gone. Since `old.onnx`, `y` has risen by 3."""
    folder, now = tmp_path_factory.mktemp("plant"), {"p": process(1), "q": process(2)}
    export = process().rename(columns={"a": "PT-1", "y": "LAB-7"})
    (folder / "old.onnx").write_bytes(train(RECIPE, history=export).data)
    (folder / "plant.toml").write_text(CONFIG)
    line = Timeline(Sum("ab", period=60), {"a": {"unit": "kPa"}}, assets="pq")
    with Recorded(folder / "state", line, Recording(keep=1)) as made:
        for rows in np.arange(600).reshape(10, -1):
            made.checkpoint()
            made.play(60 * rows, a=lambda at, rows=rows: 100 * now[at].a[rows], b=lambda at, rows=rows: now[at].b[rows])
    results = [
        (LabResult(asset, "y", ns(60 * row), ns(60 * row + 120), frame.y[row] + 3 + 273.15), "always")
        for asset, frame in now.items()
        for row in range(0, 600, 5)
    ]
    LabStore(folder / "state", [Binding(asset, "y", Signal(unit="K")) for asset in now]).add(results, "mqtt")
    return folder, now


def error_at_the_end(results, now):
    last = results.groupby("asset", observed=True).tail(100)
    return np.abs(last.y.to_numpy() - 3 - pd.concat([now[each].y[500:] for each in last.asset.unique()])).mean()


@pytest.mark.parametrize("asset", [None, ["q"]])
def test_a_recipe_for_an_export_learns_from_the_rows_and_the_lab_results(plant, asset):
    folder, now = plant
    trained = train(RECIPE | {"history": str(folder / "state"), "asset": asset})
    manifest = trained.bundle.manifest
    assert [each.run for each in manifest.trained_on] == (asset or ["p", "q"])
    assert (manifest.inputs[0].unit, round(manifest.inputs[0].mean)) == ("bar", 10)
    (folder / "new.onnx").write_bytes(trained.data)
    export = now["q"].drop(columns="y")
    assert np.abs(replay_frame(folder / "new.onnx", export).results.y - 3 - now["q"].y).mean() < 0.15


def test_a_bundle_replays_from_the_rows_and_is_corrected_by_the_lab(plant):
    folder, now = plant
    results = replay_frame(folder / "old.onnx", folder / "state").results
    assert (len(results), error_at_the_end(results, now) < 0.5) == (1200, True)


def test_a_config_plays_the_rows_when_asked_for_more_than_the_samples_hold(plant):
    folder, now = plant
    replayed = replay_frame(folder / "plant.toml", folder / "state", start=format_time(ns(600)), asset=["q"])
    assert (len(replayed.results), error_at_the_end(replayed.results, now) < 0.5) == (590, True)
    assert "samples begin at" in replay_frame(folder / "plant.toml", folder / "state").summary.notices[0]


def test_the_recipe_that_inspect_writes_names_the_inputs_as_the_config_does(plant):
    folder, _ = plant
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(folder / "state"), "--recipe", str(folder / "starter.toml"), "--target", "y"])
    trained = train(folder / "starter.toml", changes={"network": "ridge"})
    assert [(each.name, each.unit) for each in trained.bundle.manifest.inputs] == [("a", "kPa"), ("b", None)]


def test_a_bundle_is_retrained_from_one_asset_by_the_command(plant, tmp_path):
    folder, now = plant
    with pytest.raises(SystemExit, match="0"):
        options = ["--history", folder / "state", "--asset", "q", "--out", tmp_path / "new.onnx"]
        main(["train", *map(str, [folder / "old.onnx", *options])])
    results = replay_frame(tmp_path / "new.onnx", now["q"].drop(columns="y")).results
    assert np.abs(results.y - 3 - now["q"].y).mean() < 0.15
