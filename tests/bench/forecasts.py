"""Forecast error, coverage and cost, through `train` and the exported bundle.

python -m tests.bench.forecasts DATA [ett] [attention] [nppad] [superheater] [cost]

DATA holds ett/ETTh1.csv, nppad/{train,test}.parquet and superheater/history.csv. With no names, every part runs.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.tasks.forecast import Forecast
from plantwatch_export.training.pipeline import train
from tests.support.stages import Stages

SIZES = (192, 48), (384, 96)


def score(title, trained, runs, spread, seconds):
    """Print the error and coverage of the daemon's task over every full window of `runs`, each from a fresh start."""
    bundle, recipe = trained.bundle, trained.recipe
    task, outputs = Forecast(bundle, Monitor(model=Path())), list(bundle.manifest.outputs)
    names, scale = [each.name for each in task.inputs], 1 if spread is None else spread[outputs].to_numpy()[:, None]
    own, sums, count = [names.index(name) for name in outputs], np.zeros(3), 0
    held, by_spread, by_steps = [], [], []  # of each window
    for run in runs:
        if len(run) < recipe.window + recipe.horizon:
            continue
        spans = sliding_window_view(run[names].to_numpy(np.float32), recipe.window + recipe.horizon, axis=0)
        past, truth = spans[:, :, : recipe.window], spans[:, own, recipe.window :]
        clock = pd.to_datetime(run["date" if "date" in run else "time"]).dt.as_unit("ns").astype("int64").to_numpy()
        times, usable = clock[recipe.window - 1 :][: len(past)], np.ones((len(past), 1), bool)
        values = Stages(task).run(times, past.swapaxes(1, 2)[:, None], usable)
        curve, low, high = (np.hstack([values[name + end] for name in outputs]) for end in ("", "_low", "_high"))
        errors = (np.square(each / scale, dtype=float).sum() for each in (truth - curve, truth - past[:, own, -1:]))
        inside = (low <= truth) & (truth <= high)
        sums += [*errors, inside.sum()]
        held.append(inside.mean((1, 2)))
        by_spread.append((past[:, own] / scale).std(2).mean(1))
        by_steps.append(np.abs(np.diff(past[:, own]) / scale).mean((1, 2)))
        count += truth.size
    error, naive, coverage = sums / count
    shown = f"MSE {error:.4g}, last value {naive:.4g}"
    if spread is None:
        shown = f"RMSE {error**0.5:.3g}, last value {naive**0.5:.3g}"
    members = "+".join(entry.network for entry in trained.contest.winner.made_of)
    print(
        f"{title}: {shown} (ratio of squares {error / naive:.2f}); coverage {coverage:.1%}, in the calmest and "
        f"liveliest fifth {fifths(held, by_spread)} by spread and {fifths(held, by_steps)} by size of steps; "
        f"{bundle.manifest.network} {members}; {len(trained.data) / 1e6:.1f} MB; {seconds:.0f} CPU s",
        flush=True,
    )


def fifths(held, liveliness):
    calmest, *_, liveliest = np.array_split(np.concatenate(held)[np.concatenate(liveliness).argsort()], 5)
    return f"{calmest.mean():.1%} / {liveliest.mean():.1%}"


def fit(history, **recipe):
    start = time.process_time()
    return train({"task": "forecast", **recipe}, history=history, jobs=1), time.process_time() - start


def rivals(trained):
    for entry in trained.contest.finalists:
        print(f"    {entry.network:10} validation MSE {entry.score:.4g}, {entry.seconds:.1f} CPU s")


def ett(folder, network="auto", sizes=SIZES):
    """Rows 0-8639 train and the next 2880 validate, with no refit. Training never sees the 2880 test rows."""
    rows = pd.read_csv(folder / "ett/ETTh1.csv")
    split, spread = {"validation_from": rows.date[8640], "test": 0, "gap": "0s"}, rows.iloc[:8640, 1:].std(ddof=0)
    for window, horizon in sizes:
        recipe = {"period": "1h", "window": window, "horizon": horizon, "network": network}
        trained, seconds = fit(rows[:11520], **recipe, split=split, refit=False)
        score(f"ETTh1 {window} -> {horizon}, {network}", trained, [rows[11520 - window : 14400]], spread, seconds)
        rivals(trained)


def attention(folder):
    ett(folder, "attention", SIZES[:1])


def nppad(folder):
    history, test = (pd.read_parquet(folder / f"nppad/{part}.parquet") for part in ("train", "test"))
    spread, runs = history.select_dtypes("number").astype(float).std(ddof=0), [run for _, run in test.groupby("run")]
    for window, horizon in SIZES:
        trained, seconds = fit(history, run_column="run", period="10s", window=window, horizon=horizon)
        score(f"nppad {window} -> {horizon}, auto", trained, runs, spread, seconds)
        rivals(trained)


def superheater(folder):
    """`auto`, and then each rival of the shared-weight LSTM by name, over five seeds."""
    rows = pd.read_csv(folder / "superheater/history.csv")
    recipe = {"period": "1h", "window": 15, "horizon": 1, "outputs": ["effectiveness"]}
    for title, split in ("default split", {}), ("split.test = 0", {"test": 0}):
        trained, seconds = fit(rows[:-240], **recipe, split=split)
        score(f"superheater, auto, {title}", trained, [rows[-255:]], None, seconds)
    windows = sliding_window_view(rows.iloc[-255:-1, 1:].to_numpy(), 15, axis=0).transpose(0, 2, 1)
    truth = rows.effectiveness.to_numpy()[-240:]
    for network in "swlstm", "lstm", "gru", "dense", "rbf":
        errors, epochs = [], []
        for seed in range(5):
            trained, _ = fit(rows[:-240], **recipe, network=network, seed=seed)
            errors.append(np.sqrt(np.mean((trained.bundle.run(windows)["forecast"].ravel() - truth) ** 2)))
            epochs.append(trained.contest.winner.seconds / max(len(trained.contest.winner.curve), 1))
        weights = sum(each.numel() for each in trained.contest.winner.model.parameters())
        print(
            f"    {network:7} RMSE {np.mean(errors):.3g} ({min(errors):.3g} to {max(errors):.3g}), "
            f"{1e3 * np.median(epochs):.1f} CPU ms an epoch, {weights} weights"
        )


def cost(_):
    from tests.bench import forecast_cost

    forecast_cost.main()


if __name__ == "__main__":
    parts = {each.__name__: each for each in (ett, attention, nppad, superheater, cost)}
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(parts):
        sys.exit(__doc__)
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
