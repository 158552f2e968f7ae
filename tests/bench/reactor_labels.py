"""The classifier against its targets, through `train` and `replay`.

    python -m tests.bench.reactor_labels DATA [FOLDER] [PART ...]

DATA holds nppad/ and tep/, each with train.parquet and test.parquet. The parts are nppad, tep, simulator and left_out.
FOLDER keeps the models for the next time, and for `tests.bench.label_rules`. It takes about six minutes on one core.
"""

import sys
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.classify import Classify
from plantwatch_export import replay_frame
from plantwatch_export.training.pipeline import train
from plantwatch_sims import pwr
from tests.support.stages import Stages

NPPAD = {"task": "classify", "run_column": "run", "target": "label", "period": "10s", "window": 15}
RECIPE = files("plantwatch_sims") / "recipes" / "reactor.toml"
TEP = NPPAD | {"period": "3min", "split": {"by": "time"}}
UNSEEN_FAULTS = ["d03", "d09", "d15"]  # of tep, which barely show
ONSET = 60


def published(model, frame):
    """The results for every full window, with the `truth`, and the `second` of the run."""
    results = replay_frame(model, frame.drop(columns="label"), run_column="run").results
    second = (frame.time - frame.groupby("run", observed=True).time.transform("min")).dt.total_seconds()
    truth = pd.DataFrame({"asset": frame.run.astype(str), "time": frame.time, "truth": frame.label, "second": second})
    results = results[~results.reason.isin(["warming_up", "gap"])].astype({"asset": str, "label": str})
    return truth.astype({"truth": str}).merge(results, on=["asset", "time"])


def trained(model, recipe, history):
    if not model.exists():
        print(f"{model.stem}: {train(recipe, history=history, out=model).verdict}", flush=True)
    return model


def read(data, name):
    frames = [pd.read_parquet(Path(data) / name / f"{part}.parquet") for part in ("train", "test")]
    return [each[~each.run.isin(UNSEEN_FAULTS)] for each in frames]


def row_of(frame):
    return frame.groupby("run", observed=True).cumcount()


def network_label(results):
    return results.filter(regex="^probabilities").idxmax(axis=1).str.removeprefix("probabilities.")


def swapped(model, other, test, row=100):
    """The share right when, in mid-run, another model takes the state over."""
    tasks = [Classify(Bundle.load(each), Monitor(model=each)) for each in (model, other)]
    right = []
    for _, run in test.groupby("run", observed=True):
        rows = run[[each.name for each in tasks[0].inputs]].to_numpy(np.float32)
        windows = sliding_window_view(rows, tasks[0].window, axis=0).transpose(0, 2, 1)[:, None]
        times = np.arange(len(windows)) * tasks[0].period
        before, after = map(Stages, tasks)
        labels = [before.run(times[:row], windows[:row])["label"]]
        after.pipeline.load(Snapshot(before.pipeline.save(0)))
        labels.append(after.run(times[row:], windows[row:])["label"])
        right.append(np.take(tasks[0].fields[0].labels, np.concatenate(labels)[:, 0]) == run.label.iloc[0])
    return np.concatenate(right).mean()


def nppad(data, folder):
    training, test = read(data, "nppad")
    model = trained(folder / "nppad.onnx", NPPAD, training)
    row = row_of(test)
    cases = {f"{late} rows late": test[row >= late] for late in (0, 6, 12, 30, 100)}
    cases["a gap of 30 rows"] = test[~row.between(100, 129)]
    for name, frame in cases.items():
        results = published(model, frame)
        print(
            f"nppad, {test.run.nunique()} runs, {name}: right {(results.label == results.truth).mean():.2%} "
            f"(Must 99.2%, Goal 99.8%); network alone {(network_label(results) == results.truth).mean():.2%}; "
            f"unknown {(results.label == 'unknown').mean():.2%}; not good {(results.quality != 'good').mean():.2%}",
            flush=True,
        )
    other = trained(folder / "nppad-other.onnx", NPPAD | {"network": "dense", "seed": 1}, training)
    print(f"nppad, another model from row 100: right {swapped(model, other, test):.2%}", flush=True)


def left_out(data, folder):
    training, test = read(data, "nppad")
    for late in (0, 30):
        shares = {}
        for label in sorted(test.label.unique()):
            recipe = NPPAD | {"network": "dense"}
            model = trained(folder / f"without-{label}.onnx", recipe, training[training.label != label])
            results = published(model, test[(test.label == label) & (row_of(test) >= late)])
            shares[label] = (results.label == "unknown").mean()
        each = ", ".join(f"{label} {share:.0%}" for label, share in shares.items())
        mean = np.mean([*shares.values()])
        print(f"nppad, a class left out, {late} rows late: unknown {mean:.1%} (Must 60%, Goal 90%); {each}", flush=True)


def tep(data, folder):
    training, test = read(data, "tep")
    results = published(trained(folder / "tep.onnx", TEP, training), test)
    faulty, normal = results[results.truth != "normal"], results[results.asset == "d00"]
    right = (faulty.label == faulty.truth).groupby(faulty.truth).mean()
    network = (network_label(faulty) == faulty.truth).groupby(faulty.truth).mean()
    print(
        f"tep, {len(right)} faults: named {right.mean():.1%}, with {(normal.label != 'normal').mean():.1%} of the "
        f"normal run false (Must 92% and 5%, Goal 96% and 1%); network alone {network.mean():.1%} and "
        f"{(network_label(normal) != 'normal').mean():.1%}; the worst against it {(right - network).idxmin()}, "
        f"{100 * (right - network).min():+.1f} points (Must -3, Goal 0)",
        flush=True,
    )


def steady_running(model, days=30, seed=1000):
    """Runs of six hours; three in four have a load change."""
    events, right = [], []
    runs = ["steady", "load_change", "load_change", "load_change"] * days
    frame = pwr.simulate(runs, seconds=21_600, onset=(60, 20_000), seed=seed)
    for _, part in frame.groupby(frame.run.cat.codes // 12):
        results = published(model, part)
        shown = results.label.where(results.quality == "good", results.reason.astype(str))
        events += shown[(shown != shown.shift()) | (results.asset != results.asset.shift())].tolist()
        right.append((results.label == results.truth).mean())
    others = pd.Series([each for each in events if each not in pwr.NORMAL], dtype=str)
    print(
        f"simulator, {days} days of normal running: {others.isin(pwr.ACCIDENTS).sum()} false accidents "
        f"(Must 1, Goal 0); label right {np.mean(right):.2%}; all other events {others.value_counts().to_dict()}",
        flush=True,
    )


def accidents(model, seed=2000):
    results = published(model, pwr.simulate(pwr.ACCIDENTS * 50, seconds=360, onset=(ONSET, ONSET), seed=seed))
    after = results[results.second >= ONSET]
    wrong = after.second.where(after.label != after.truth, ONSET - 1)
    delay = wrong.groupby(after.asset).max() + 1 - ONSET
    at_60 = (after.label == after.truth)[after.second == ONSET + 60]
    misnamed = (after.label.isin(pwr.ACCIDENTS) & (after.label != after.truth)).groupby(after.asset).any()
    print(
        f"simulator, {len(delay)} accidents: named rightly at 60 s {at_60.mean():.1%} (Must 95%, Goal 99%), "
        f"and from then until 300 s {(delay <= 60).mean():.1%}; median {delay.median():.0f} s; "
        f"another accident named at some time in {misnamed.sum()}",
        flush=True,
    )


def failed_transmitters(seed=3000):
    """Every signal fails in each of three ways, in steady running and 20 s into a load change."""
    cases = [(signal, way, event) for signal in pwr.UNITS for way in ("stuck", "zero", "high") for event in pwr.NORMAL]
    frame = pwr.simulate([event for *_, event in cases], seconds=240, onset=(ONSET - 20, ONSET - 20), seed=seed)
    culprits = dict(zip(frame.run.unique(), (signal for signal, *_ in cases), strict=True))
    for number, (signal, way, _) in enumerate(cases):
        first, last = 240 * number + ONSET, 240 * number + 239
        value = frame.loc[first, signal]
        frame.loc[first:last, signal] = {"stuck": value, "zero": 0, "high": 1.5 * value + 5}[way]
    return frame, culprits


def transmitters(model):
    frame, culprits = failed_transmitters()
    results = published(model, frame)
    named = results.label.isin(pwr.ACCIDENTS).groupby(results.asset).any()
    late = results[results.second >= ONSET + 15]
    blamed = (
        ((late.signal.astype(str) == late.asset.map(culprits)) & (late.quality != "good")).groupby(late.asset).all()
    )
    print(
        f"simulator, {len(culprits)} failed transmitters: named as an accident {named.sum()} (Must 2%, Goal 0); "
        f"pointed at within 15 s and from then on {blamed.sum()}",
        flush=True,
    )


def simulator(data, folder):
    model = trained(folder / "simulator.onnx", Path(str(RECIPE)), pwr.training_files()["reactor.parquet"])
    accidents(model)
    transmitters(model)
    steady_running(model)


def main(data, folder=None, *parts):
    with TemporaryDirectory() as temporary:
        for part in nppad, tep, simulator, left_out:
            if part.__name__ in parts or not parts:
                part(data, Path(folder or temporary))


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
