"""Replay and seed, against a script that only reads the file, runs the bare model and writes the same results."""

import shutil
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow.csv
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.monitors.bundle import Bundle
from tests.bench.offline.timing import command, cpu

FORMS = "csv", "parquet"
REPLAYS = [("csv", "csv"), ("csv", "parquet"), ("parquet", "parquet"), ("parquet", "jsonl")]
HEADER = [*(f"{given} to {made}" for given, made in REPLAYS), *(f"seed, {given}" for given in FORMS)]
CHUNKS = 2**13, 2**15, 2**17  # input values for one run of the bare model; the quickest counts


def ratios(plant, folder):
    """In the order of `HEADER`; and the microseconds for a result, from Parquet to Parquet."""
    plant.write(folder)
    options = ["--run-column", "run"] * ("run" in plant.frame) + ["--lab", folder / "lab.csv"] * (plant.lab is not None)

    def replay(given, made):
        command("replay", folder / "plant.toml", folder / f"history.{given}", "--out", folder / f"out.{made}", *options)

    def seed(given):
        shutil.rmtree(folder / "state", ignore_errors=True)
        with patch("time.time_ns", return_value=plant.frame["time"].max().value):  # the history reaches up to now
            command("seed", folder / "plant.toml", folder / f"history.{given}", *options)

    ours = {forms: cpu(replay, *forms) for forms in REPLAYS}
    reading = {
        "csv": cpu(pd.read_csv, folder / "history.csv", parse_dates=["time"]),
        "parquet": cpu(pd.read_parquet, folder / "history.parquet"),
    }
    running = bare_model(plant) if not isinstance(plant.monitor, str) else 0
    results = pd.read_parquet(folder / "out.parquet")
    writing = {  # pandas is so slow at writing CSV that any replay would pass
        "csv": cpu(pyarrow.csv.write_csv, pyarrow.csv.read_csv(folder / "out.csv"), folder / "floor.csv"),
        "parquet": cpu(results.to_parquet, folder / "floor.parquet"),
        "jsonl": cpu(results.to_json, folder / "floor.jsonl", orient="records", lines=True, date_format="iso"),
    }
    found = [seconds / (reading[given] + running + writing[made]) for (given, made), seconds in ours.items()]
    if "run" not in plant.frame:  # runs that end at different times fill no window
        found += [cpu(seed, given) / (reading[given] + running) for given in FORMS]
    return found, 1e6 * ours["parquet", "parquet"] / len(results)


def bare_model(plant):
    """Seconds for every full window, on one thread."""
    manifest = Bundle.load(plant.monitor).manifest
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(plant.monitor, options)
    name, inputs = session.get_inputs()[0].name, [each.name for each in manifest.inputs]
    if inputs[0] in plant.frame:
        rows = plant.frame[inputs].to_numpy(np.float32).reshape(len(plant.assets), -1, len(inputs))
    else:
        rows = plant.frame.iloc[:, 1:].to_numpy(np.float32).reshape(len(plant.frame), -1, len(inputs)).swapaxes(0, 1)
    rows = np.ascontiguousarray(rows)  # [assets, ticks, inputs]

    def run(values):
        size = max(values // (manifest.window * len(inputs)), 1)
        for windows in sliding_window_view(rows, manifest.window, axis=1).swapaxes(2, 3):
            for start in range(0, len(windows), size):
                session.run(None, {name: np.ascontiguousarray(windows[start : start + size])})

    return min(cpu(run, values, rounds=1) for values in CHUNKS)
