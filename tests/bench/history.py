"""Speed and memory of reading history of 20 tags.

    python -m tests.bench.history [speed] [scale] [files]

`speed` compares with pandas in one process. `scale` runs the commands on 300,000 and 3 million
rows. `files` compares 700 daily files with one file, and 300 assets whose headings carry units with exact names.
Times are CPU seconds, so a busy machine does not change them much. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from onnx import TensorProto, helper, numpy_helper

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.times import SECOND
from plantwatch_export.history import read_history
from plantwatch_export.replay import replay_command
from tests.support.models import summing_model

TAGS = [f"tag{number}" for number in range(20)]
WINDOW, HIDDEN, LABELS = 15, 32, tuple("abcdefghij")
RECIPE = """
task = "soft_sensor"
history = "{history}"
target = "tag0"
period = "1s"
window = 15
network = "ridge"
"""
missed = []


def check(name, figure, most):
    missed.extend([name] * (figure > most))
    print(f"{name}: {figure:.2f} (at most {most:g}){' MISSED' * (figure > most)}", flush=True)


def chunks(rows):
    """Slow waves and noise, in pieces so that this process stays small."""
    random = np.random.default_rng(0)
    for start in range(0, rows, 100_000):
        second = np.arange(start, min(start + 100_000, rows))
        columns = {
            tag: (50 + 10 * np.sin(second / (200 + 37 * (number % 7))) + random.normal(size=len(second))).round(4)
            for number, tag in enumerate(TAGS)
        }
        yield pa.table({"time": pa.array(1_700_000_000 + second, pa.timestamp("s", "UTC")), **columns})


def write_csv(path, rows):
    with pyarrow.csv.CSVWriter(path, next(chunks(1)).schema) as writer:
        for table in chunks(rows):
            writer.write(table)
    return path


def lstm(path):
    """A classifier of one LSTM layer, with random weights."""
    random = np.random.default_rng(0)
    shapes = {"w": (1, 4 * HIDDEN, len(TAGS)), "r": (1, 4 * HIDDEN, HIDDEN), "out": (HIDDEN, len(LABELS))}
    weights = {name: random.normal(0, 0.003, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node("LSTM", ["steps", "w", "r"], ["", "last"], hidden_size=HIDDEN),
        helper.make_node("Flatten", ["last"], ["flat"], axis=2),
        helper.make_node("MatMul", ["flat", "out"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    graph = helper.make_graph(
        nodes,
        "lstm",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", WINDOW, len(TAGS)])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(LABELS)])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    manifest = Manifest(task="classify", inputs=tuple(map(Input, TAGS)), period=SECOND, window=WINDOW, labels=LABELS)
    bundle.save(path, bundle.pack(model.SerializeToString(), manifest, np.ones((2, WINDOW, len(TAGS)))))
    return path


def cpu(function, *arguments, **options):
    """The least of three runs."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            function(*arguments, **options)
        seconds.append(time.process_time() - start)
    return min(seconds)


def speed(folder, rows=300_000):
    csv = write_csv(folder / "history.csv", rows)
    ours, theirs = cpu(read_history, csv), cpu(pd.read_csv, csv, parse_dates=["time"])
    check(f"read CSV {ours:.2f} s / pandas {theirs:.2f} s", ours / theirs, 1.5)


def files(folder, days=700):
    for rows, tags in (1440, 20), (96, 5):  # a day of minutes, and of quarter hours
        frame = pa.concat_tables(chunks(days * rows)).select(TAGS[:tags])
        times = pa.array(1_700_006_400 + np.arange(len(frame)) * (86_400 // rows), pa.timestamp("s"))
        frame = frame.add_column(0, "time", times)
        (daily := folder / f"{rows}").mkdir()
        pyarrow.csv.write_csv(frame, folder / "one.csv")
        for day in range(days):
            pyarrow.csv.write_csv(frame.slice(day * rows, rows), daily / f"day{day}.csv")
        many, one = cpu(read_history, daily), cpu(read_history, folder / "one.csv")
        check(f"{days} files of {rows} rows and {tags} tags {many:.3f} s / one file {one:.3f} s", many / one, 2)

    summing_model(folder / "sum.onnx", TAGS[:10])
    seconds = {}
    for assets, unit in (30, " [bar]"), (300, " [bar]"), (300, ""):
        names = [f"pump{number}" for number in range(assets)]
        signals = "".join(f"{tag} = {{}}\n" for tag in TAGS[:10])
        config = f'[[assets]]\nnames = {names}\n[assets.signals]\n{signals}[assets.monitors.sum]\nmodel = "sum.onnx"\n'
        (folder / "plant.toml").write_text(config)
        columns = [f"{name}.{tag}{unit}" for name in names for tag in TAGS[:10]]
        times = pd.date_range("2026-01-01", periods=200, freq="s", tz="UTC", name="time")
        pd.DataFrame(np.random.default_rng(0).random((200, len(columns))), times, columns).to_csv(folder / "wide.csv")
        seconds[assets, unit] = cpu(replay_command, target=folder / "plant.toml", history=[folder / "wide.csv"])
    few, many, exact = seconds.values()
    check(f"replay of 300 assets with units {many:.2f} s / 30 assets {few:.2f} s", many / few, 12)
    check(f"the same / exact names {exact:.2f} s", many / exact, 1.3)


def command(*arguments):
    """CPU seconds and peak GB of one run of the command."""
    child = subprocess.Popen([sys.executable, "-m", "plantwatch", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def scale(folder):
    model, figures = lstm(folder / "lstm.onnx"), {}
    for rows in (300_000, 3_000_000):
        history = write_csv(folder / "history.csv", rows)
        (folder / "recipe.toml").write_text(RECIPE.format(history=history.name))
        for arguments in (
            ("inspect", history),
            ("replay", model, history, "--out", folder / "out.parquet"),
            ("train", folder / "recipe.toml", "--out", folder / "trained.onnx"),
        ):
            figures.setdefault(arguments[0], []).append(command(*arguments))
    for name, ((small, _), (large, peak)) in figures.items():
        check(f"{name}, GB at 3 million rows", peak, 4)
        check(f"{name}, {large:.1f} s at 3 million rows / {small:.1f} s at 300,000", large / small, 12)


if __name__ == "__main__":
    for part in (scale, speed, files):  # scale first: a child's peak counts its parent's size
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
    sys.exit(bool(missed))
