"""`plantwatch inspect`, and the recipe that it starts."""

import json
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import plantwatch_sims
from plantwatch.connectors.mqtt.browse import browse_broker
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert
from plantwatch.values.times import MINUTE, SECOND
from plantwatch_export import train
from plantwatch_export.inspect import inspect_command
from plantwatch_export.learners.recipes import load_recipe
from plantwatch_export.playing.aligned import Feeds
from tests.support import plantwatch
from tests.support.health import WATCHED, machine


def plant(rows=1001):
    time = pd.date_range("2024-03-01", periods=rows, freq="10s")
    return pd.DataFrame(
        {"time": time, 'Flow "A" [t/h]': np.sin(np.arange(rows) / 40), "level": np.arange(rows, dtype=float)}
    )


def test_figures(tmp_path):
    frame = plant().astype({"level": object})
    frame.loc[100:199, "level"] = None  # the sample at 99 counts for 30 s of the 1,010 until the next
    frame.loc[300:349, "level"] = 7.0
    frame.loc[500:501, "level"] = "I/O Timeout"
    frame.to_csv(tmp_path / "history.csv", index=False)
    found = json.loads(plantwatch("inspect", tmp_path / "history.csv", "--json", "--timezone", "Europe/Berlin").stdout)
    level = found["tags"]["level"]
    assert (found["start"], found["end"]) == ("2024-02-29T23:00:00Z", "2024-03-01T01:46:40Z")
    assert (level["good"], level["bad"], level["min"], level["max"], level["interval_s"]) == (899, 2, 0, 1000, 10)
    assert level["mean"] == pytest.approx(pd.to_numeric(frame["level"], errors="coerce").mean())
    assert level["coverage"] == pytest.approx(1 - (980 + 20) / 10_000)
    assert level["gaps"] == {"count": 1, "total_s": 1010, "longest_s": 1010, "longest_from": "2024-02-29T23:16:30Z"}
    assert level["flat"] == {"count": 1, "total_s": 490, "longest_s": 490, "longest_from": "2024-02-29T23:50:00Z"}


def test_the_table_points_out_what_is_wrong(tmp_path, capsys):
    plant().assign(dead="Bad Input", fixed=1, probe=[-9999] + [5] * 1000).to_csv(tmp_path / "history.csv", index=False)
    inspect_command(history=[tmp_path / "history.csv"])
    text = capsys.readouterr().out
    for remark in ("dead: has no usable sample", "fixed: never changes", "probe: reaches -9999", "taken as UTC"):
        assert remark in text


@pytest.mark.parametrize(
    ("task", "extra"),
    [
        ("classify", {"state": ["run", "trip"] * 500 + ["run"]}),
        ("soft_sensor", {"ash": [None if row % 50 else row for row in range(1001)]}),
    ],
)
def test_starter_recipe(tmp_path, task, extra):
    path, recipe_path = tmp_path / "history.csv", tmp_path / "recipes" / "first.toml"
    plant().assign(**extra).to_csv(path, index=False)
    inspect_command(history=[path], recipe=recipe_path, timezone="Asia/Tokyo", day_first=False)
    recipe = load_recipe(recipe_path)
    assert (recipe.task, recipe.period, recipe.timezone, recipe.day_first) == (task, 10 * SECOND, "Asia/Tokyo", False)
    assert (recipe.folder / recipe.history).samefile(path)
    assert recipe.inputs == ['Flow "A"', "level"]
    assert [(each.max_age, each.unit) for each in recipe.signals.values()] == [
        (30 * SECOND, "t/h"),
        (30 * SECOND, None),
    ]
    assert recipe.window == 5 if task == "soft_sensor" else 15 < recipe.window <= 50  # 21 samples support few ticks
    with pytest.raises(UserError, match="exists already"):
        inspect_command(history=[path], recipe=recipe_path)


def test_runs_are_found_and_samples_stored_on_change_get_a_longer_max_age(tmp_path):
    seconds = np.cumsum([300 if row % 10 == 0 else 10 for row in range(500)])
    frame = pd.DataFrame(
        {"time": pd.Timestamp("2024-03-01") + pd.to_timedelta(seconds, "s"), "a": seconds, "b": -seconds}
    )
    pd.concat([frame.assign(pump="P1"), frame.assign(pump="P2")]).to_parquet(tmp_path / "history.parquet")
    inspect_command(history=[tmp_path / "history.parquet"], recipe=tmp_path / "recipe.toml", task="forecast")
    recipe = load_recipe(tmp_path / "recipe.toml")
    assert (recipe.run_column, recipe.signals["a"].max_age) == ("pump", 10 * MINUTE)


def starter(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "history.csv", index=False)
    inspect_command(history=[tmp_path / "history.csv"], recipe=tmp_path / "recipe.toml", **options)
    return load_recipe(tmp_path / "recipe.toml")


@pytest.mark.parametrize("rows", [100, 400])
def test_a_history_without_labels_gets_a_health_recipe_that_trains(tmp_path, rows):
    frame = machine(rows).assign(hours=np.arange(rows), fixed=1, fan_on=np.arange(rows) // 20 % 2)
    recipe = starter(tmp_path, frame)
    assert (recipe.task, recipe.conditions) == ("health", ["ambient", "fan_on"])
    assert recipe.inputs == [*WATCHED, "ambient", "fan_on"]
    train(recipe, out=tmp_path / "health.onnx")
    inspect_command(history=[tmp_path / "health.onnx"], config=tmp_path / "plant.toml")
    assert Setup.load(tmp_path / "plant.toml").plan().batches[0].common.cannot_alarm("unit1", 0) is None


def test_a_column_that_marks_faults_is_no_input(tmp_path):
    recipe = starter(tmp_path, machine(400).assign(anomaly=np.arange(400) // 300))
    assert (recipe.inputs, recipe.conditions) == ([*WATCHED, "ambient"], ["ambient"])
    assert "mark faults: anomaly; put those times in leave_out" in (tmp_path / "recipe.toml").read_text()


@pytest.mark.parametrize("options", [{}, {"target": "anomaly"}, {"task": "classify"}])
def test_a_column_that_marks_many_faults_is_learnt_as_labels(tmp_path, options):
    recipe = starter(tmp_path, machine(1000).assign(anomaly=np.arange(1000) // 50 % 2), **options)
    assert (recipe.task, recipe.target, list(recipe.normal)) == ("classify", "anomaly", ["0"])


def test_a_line_of_browse_names_the_source_of_the_first_config(tmp_path):
    model = Path(plantwatch_sims.__file__).with_name("bundles") / "pump-health.onnx"
    inspect_command(history=[model], config=tmp_path / "plant.toml")
    printed = signature(browse_broker).parameters["source"].default
    assert list(Setup.load(tmp_path / "plant.toml").config.sources) == [printed]


def test_a_sentinel_is_kept_out_of_training_but_a_reading_that_passes_through_it_is_not(tmp_path):
    frame = plant().assign(probe=[-9999, *np.linspace(4, 5, 1000)], count=np.arange(8999, 10_000))
    signals = starter(tmp_path, frame, task="forecast").signals
    assert (signals["probe"].sentinels, signals["count"].sentinels) == ((-9999,), ())


def test_a_sparse_target_is_taken_for_lab_values_and_a_run_column_is_known_by_its_heading(tmp_path):
    frame = plant().assign(ash=[None if row % 50 else row for row in range(1001)], Scenario=["a"] * 500 + ["b"] * 501)
    recipe = starter(tmp_path, frame)
    assert (recipe.target, recipe.lab_delay, recipe.run_column) == ("ash", 10 * MINUTE, "Scenario")


@pytest.mark.parametrize(
    ("options", "task", "inputs"),
    [
        ({"task": "regimes"}, "regimes", ['Flow "A"', "level"]),
        ({"target": "LEVEL"}, "soft_sensor", ['Flow "A"']),
        ({"task": "forecast", "target": "level"}, "forecast", ['Flow "A"', "level"]),
    ],
)
def test_the_task_and_target_can_be_named(tmp_path, options, task, inputs):
    recipe = starter(tmp_path, plant(), **options)
    assert (recipe.task, recipe.inputs) == (task, inputs)


@pytest.mark.parametrize("model", sorted(Path(plantwatch_sims.__file__).parent.glob("bundles/*.onnx")), ids=str)
def test_a_starter_config_is_valid_and_judges_signals_as_training_did(tmp_path, capsys, model):
    inspect_command(history=[model], config=tmp_path / "plant.toml")
    setup = Setup.load(tmp_path / "plant.toml")
    setup.require_sources()
    task = setup.plan().batches[-1].common
    assert task.id in capsys.readouterr().out
    signals = setup.blocks[0].signals
    for name, trained in convert(task.bundle.manifest.wiring, Feeds).signals.items():
        for key in ("unit", "range", "max_age", "max_step") if name in signals else ():
            assert getattr(signals[name], key) == getattr(trained, key)
    assert all(signals[each.name].source == "lab" for each in task.lab_signals)
    if task.kind == "regimes":  # or it would publish no deviation
        assert setup.blocks[0].monitors[model.stem].parameters == {"bands_of": "history"}
