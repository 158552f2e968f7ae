"""Commands on an input of some size. Each function writes the input, and returns the command to time."""

import shutil
import time
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np
import pandas as pd

from plantwatch.config.bindings import bindings_by_source
from plantwatch.connectors.lab.source import WatchedFile
from plantwatch.runtime.setup import Setup
from plantwatch.state.lab import LabStore
from tests.bench.offline import plants
from tests.bench.offline.plants import Plant, tags, waves, write_csv
from tests.bench.offline.timing import command
from tests.support.models import linear_graph, summing_model

RECIPE = """
task = "{task}"
history = "history.csv"
period = "1s"
{more}
"""
RIDGE = 'target = "tag0"\nwindow = 10\nnetwork = "ridge"'


def _history(folder, rows=2000, columns=10, runs=None):
    frame = waves(rows * (runs or 1), tags(columns))
    if runs:
        frame.insert(1, "run", "run" + (frame.index // rows).astype(str))
    return write_csv(frame, folder / "history.csv")


def _daily_files(folder, files):
    frame = waves(files * 200, tags(10))
    (folder / "days").mkdir()
    for day in range(files):
        write_csv(frame[day * 200 : day * 200 + 200], folder / "days" / f"day{day}.csv")
    return folder / "days"


def _given(folder, files=None, **size):
    """The arguments that name a history."""
    if files:
        return [_daily_files(folder, files)]
    return [_history(folder, **size), *(["--run-column", "run"] if "runs" in size else [])]


def inspect(folder, **size):
    return partial(command, "inspect", *_given(folder, **size))


def replay(folder, assets=None, results=None, **size):
    if assets:
        plants.linear_fleet(folder, assets, rows=200).write(folder)
        return partial(command, "replay", folder / "plant.toml", folder / "history.csv", "--out", folder / "out.csv")
    model = summing_model(folder / "sum.onnx", tags(size.get("columns", 10)), 15)
    given = _given(folder, **size) if results is None else _with_lab(folder, results)
    return partial(
        command, "replay", model if results is None else folder / "plant.toml", *given, "--out", folder / "out.csv"
    )


def _with_lab(folder, results):
    """The history stays the same, and is sampled more often."""
    plant = plants.soft_sensor(folder, days=20)
    taken = plant.frame["time"].iloc[np.linspace(100, len(plant.frame) - 1, results).astype(int)]
    plant.lab = _lab_results(taken)
    plant.write(folder)
    return [folder / "history.parquet", "--lab", folder / "lab.csv"]


def _lab_results(taken):
    carbon = np.random.default_rng(0).normal(1.5, 0.1, len(taken)).round(2)
    return pd.DataFrame({"sample_time": taken, "reported_time": taken + pd.Timedelta("2h"), "carbon": carbon})


def seed(folder, assets=10, rows=200):
    plant = plants.linear_fleet(folder, assets, rows)
    plant.write(folder)

    def run():
        shutil.rmtree(folder / "state", ignore_errors=True)
        with patch("time.time_ns", return_value=plant.frame["time"].max().value):
            command("seed", folder / "plant.toml", folder / "history.csv")

    return run


def train(folder, task="soft_sensor", more=RIDGE, **size):
    history, *_ = _given(folder, **size)
    more += '\nrun_column = "run"' * ("runs" in size)
    (folder / "recipe.toml").write_text(RECIPE.format(task=task, more=more).replace("history.csv", history.name))
    return partial(command, "train", folder / "recipe.toml", "--jobs", 1)


def train_health(folder, **size):
    return train(folder, "health", 'network = "linear"', **size)


def train_auto(folder, **size):
    return train(folder, more='target = "tag0"\nwindow = 10', **size)


def wrap(folder, **size):
    inputs = tags(size.get("columns", 10))
    (folder / "own.onnx").write_bytes(linear_graph(np.ones((5, len(inputs) - 1, 1)) / 5 / len(inputs)))
    described = "--task", "soft_sensor", "--period", "1s", "--window", 5, "--inputs", ",".join(inputs[1:])
    given = "--outputs", inputs[0], "--history", *_given(folder, **size)
    return partial(command, "wrap", folder / "own.onnx", *described, *given, "--out", folder / "wrapped.onnx")


def compare(folder, **size):
    inputs = tags(size.get("columns", 10))
    models = [summing_model(folder / f"{gain}.onnx", inputs, 15, gain=gain) for gain in (1, 2)]
    return partial(command, "compare", *models, *_given(folder, **size))


def _config(folder, assets=1, columns=10):
    names = [f"pump{number}" for number in range(assets)]
    model = summing_model(folder / "sum.onnx", tags(columns))
    Plant(waves(2, tags(columns)), dict.fromkeys(tags(columns)), model, names).write(folder)
    return folder / "plant.toml"


def check(folder, **size):
    return partial(command, "check", _config(folder, **size))


def dashboards(folder, **size):
    return partial(command, "dashboards", _config(folder, **size), "--out", folder / "boards")


def _watched_lab(folder, results):
    """A config whose daemon has read a lab file. Returns what adds a row to the file and reads it again."""
    times = pd.Series(pd.date_range("2020-01-01", periods=results + 10, freq="h", tz="UTC"))
    rows, plant = _lab_results(times), plants.soft_sensor(folder, days=1)
    plant.lab = rows[:results]
    plant.write(folder)
    setup = Setup.load(folder / "plant.toml")
    _, bindings = bindings_by_source(setup.plan())["lab"]
    file, store = WatchedFile(folder / "lab.csv", bindings), LabStore(setup.state_dir, bindings)
    added = count(results)

    def add_row():
        rows.iloc[[next(added)]].to_csv(file.path, mode="a", header=False, index=False)
        for _ in range(2):  # it is read once it has come to rest
            file.follow(lambda _, said, now: store.follow_file(str(file.path), said, now), None, None, time.time_ns())

    add_row()
    return add_row


def lab_file_row(folder, results):
    return _watched_lab(folder, results)


def lab_add(folder, results):
    _watched_lab(folder, results)
    return partial(command, "lab", "add", folder / "plant.toml", "carbon", 1.5, "--time", "2019-01-01T00:00Z")


def lab_list(folder, results):
    _watched_lab(folder, results)
    return partial(command, "lab", "list", folder / "plant.toml")


# A command, what grows, its smaller size, and what stays the same.
CASES = [
    (inspect, "rows", 100_000, {}),
    (inspect, "columns", 600, {"rows": 300}),
    (inspect, "files", 300, {}),
    (inspect, "runs", 100, {"rows": 100}),
    (replay, "rows", 30_000, {}),
    (replay, "columns", 50, {}),
    (replay, "files", 300, {}),
    (replay, "runs", 200, {"rows": 100}),
    (replay, "assets", 50, {}),
    (replay, "results", 300, {}),
    (seed, "rows", 2000, {}),
    (seed, "assets", 300, {"rows": 60}),
    (train, "rows", 10_000, {}),
    (train, "columns", 20, {}),
    (train, "files", 30, {}),
    (train, "runs", 30, {"rows": 100}),
    (train_health, "rows", 5000, {}),
    (train_health, "columns", 25, {}),
    (train_health, "runs", 3, {"rows": 1000}),
    (train_auto, "columns", 20, {"rows": 1000}),
    (wrap, "rows", 20_000, {}),
    (wrap, "columns", 30, {}),
    (wrap, "runs", 50, {"rows": 100}),
    (compare, "rows", 20_000, {}),
    (compare, "columns", 30, {}),
    (compare, "runs", 50, {"rows": 100}),
    (dashboards, "assets", 1000, {}),
    (dashboards, "columns", 50, {}),
    (check, "assets", 3000, {}),
    (check, "columns", 200, {}),
    (lab_add, "results", 3000, {}),
    (lab_list, "results", 3000, {}),
    (lab_file_row, "results", 3000, {}),
]
