"""What a few held rows far back in a window do to a model's output: python -m tests.bench.gaps DATA [--test]

DATA holds ett/ETTh1.csv. Without --test it uses ETTh1's validation rows and seeds of the simulated pump below 10, on
which the rule was chosen. All inputs are held at once, as in an outage.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.monitors.bundle import Bundle
from plantwatch_export.training.pipeline import train
from plantwatch_sims import pump

SHARES = 0.005, 0.01, 0.02, 0.05, 0.1  # of the window that is held
AGES = (0, 0.125), (0.125, 0.25), (0.25, 0.5), (0.5, 1)  # of the newest held row, as shares of the window


def with_gaps(windows, rows, ages, random):
    """Each of `windows: [n, steps, inputs]` with so many rows held, at an age of its own."""
    steps = windows.shape[1]
    youngest, oldest = max(round(ages[0] * steps), 1), min(round(ages[1] * steps), steps - rows - 1)
    last = steps - 1 - random.integers(youngest, oldest + 1, (len(windows), 1))
    place = np.arange(steps)
    source = np.where((place > last - rows) & (place <= last), last - rows, place)
    return np.take_along_axis(windows, source[..., None], axis=1)


def table(title, windows, describe):
    print(f"\n{title}; {len(windows):,} windows\nheld rows | " + " | ".join(f"age {a:.0%} to {b:.0%}" for a, b in AGES))
    random = np.random.default_rng(0)
    for rows in sorted({max(int(share * windows.shape[1]), 1) for share in SHARES}):
        print(rows, *(describe(with_gaps(windows, rows, ages, random)) for ages in AGES), sep=" | ", flush=True)


def run(bundle, windows):
    parts = np.array_split(np.ascontiguousarray(windows, np.float32), len(windows) // 64 + 1)
    return np.concatenate([bundle.run_raw(part, bundle.outputs[:1])[0] for part in parts])


def ett(folder, window, horizon, test, kept):
    rows = pd.read_csv(folder / "ett/ETTh1.csv")
    path = kept / f"ett{window}.onnx"
    if not path.exists():
        split = {"validation_from": rows.date[8640], "test": 0, "gap": "0s"}
        recipe = {"task": "forecast", "period": "1h", "window": window, "horizon": horizon, "split": split}
        train(recipe | {"refit": False}, history=rows[:11520], out=path, jobs=1)
    bundle = Bundle.load(path)
    names = [each.name for each in bundle.manifest.inputs]
    first, last = (11520, 14400) if test else (8640, 11520)
    spans = sliding_window_view(rows[names][first - window : last].to_numpy(np.float32), window + horizon, axis=0)[::3]
    windows, truth = spans[:, :, :window].swapaxes(1, 2), spans[:, :, window:]
    spread = rows[names][:8640].std().to_numpy()[:, None]
    whole = run(bundle, windows)
    error = np.square((whole - truth) / spread).mean()

    def describe(held):
        curves = run(bundle, held)
        moved = np.sqrt(np.square((curves - whole) / spread).mean(axis=(1, 2)) / error)
        return f"{np.square((curves - truth) / spread).mean() / error - 1:+.2%}, {np.quantile(moved, 0.99):.1%}"

    title = f"ETTh1 {window} -> {horizon}: change of MSE, and the move of the worst 1% of curves against the RMSE"
    table(title, windows, describe)


def regimes(test):
    bundle = Bundle.load(Path(pump.__file__).with_name("bundles") / "pump.onnx")
    names, steps = [each.name for each in bundle.manifest.inputs], bundle.manifest.window
    frames = [pump.simulate(100_000, seed=seed) for seed in ((100, 101) if test else (2, 3))]
    views = [sliding_window_view(each[names].ffill().to_numpy(np.float32), steps, axis=0)[::97] for each in frames]
    windows = np.concatenate(views).swapaxes(1, 2)
    whole = run(bundle, windows)

    def describe(held):
        found = run(bundle, held)
        changed = np.count_nonzero(found.argmax(axis=1) != whole.argmax(axis=1))
        return f"{changed}, {np.quantile(np.abs(found - whole).max(axis=1), 0.99):.3f}"

    table("The simulated pump: labels that change, and the worst 1% of changes in a probability", windows, describe)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--models", type=Path, default=Path(), help="where the forecasts are kept between runs")
    options = parser.parse_args()
    regimes(options.test)
    for size in (384, 96), (192, 48):
        ett(options.data, *size, options.test, options.models)
