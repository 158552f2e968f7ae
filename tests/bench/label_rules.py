"""What each of the label's rules gains: the same models and probabilities, with one rule left out at a time.

    python -m tests.bench.label_rules DATA FOLDER

FOLDER holds the models that `tests.bench.reactor_labels DATA FOLDER` has trained.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.classify import Classify
from plantwatch_sims import pwr
from tests.bench.reactor_labels import ONSET, failed_transmitters, read

# The stages to leave out, and the head's settings to change.
RULES = {
    "all rules": ([], {}),
    "no suspect": (["suspect"], {}),
    "no novelty": (["novelty"], {}),
    "no caution": ([], {"caution": 1}),
    "no guard": (["guard"], {}),
    "no aftermath": (["aftermath"], {}),
    "no steadying": ([], {"hold": 0}),
    "network alone": (["suspect", "novelty", "guard", "aftermath"], {"hold": 0, "caution": 1}),
}
NETWORK = "predict", "probabilities"


def labels_by_rule(model, frame):
    """The truth and each rule's labels, all `[ticks, runs]`. Past a run's end the truth is empty."""
    bundle = Bundle.load(model)
    inputs, window = [each.name for each in bundle.manifest.inputs], bundle.manifest.window
    runs = [run for _, run in frame.groupby("run", observed=True, sort=False)]
    rows = np.full((max(map(len, runs)), len(runs), len(inputs)), np.nan, np.float32)
    truth = np.full(rows.shape[:2], "", object)
    for number, run in enumerate(runs):
        rows[: len(run), number] = run[inputs]
        truth[: len(run), number] = run.label
    truth, windows = truth[window - 1 :], sliding_window_view(rows, window, axis=0).swapaxes(2, 3)
    times, usable, assets = np.arange(len(truth)) * bundle.manifest.period, truth != "", ["run"] * len(runs)
    cuts = [slice(start, start + 64) for start in range(0, len(truth), 64)]

    head, given, found = bundle.manifest.details["heads"][0], None, {}
    for rule, (left_out, settings) in RULES.items():
        bundle.manifest.details["heads"] = [head | settings]
        task = Classify(bundle, Monitor(model=model))
        stages = Classify.stages(Batch.of(task, assets))
        if given is None:
            network = Pipeline([each for each in stages if each.name in NETWORK], "m", assets)
            given = network.play(Block(times, windows, usable)).values["probabilities"]
        kept = [each for each in stages if each.name.split()[0] not in (*NETWORK, "drift", "drivers", *left_out)]
        pipeline = Pipeline(kept, "m", assets)
        blocks = (Block(times[cut], windows[cut], usable[cut], values={"probabilities": given[cut]}) for cut in cuts)
        found[rule] = np.take(task.fields[0].labels, np.concatenate([pipeline.play(b).values["label"] for b in blocks]))
    return truth, found


def main(data, folder):
    def column(model, frame, figure):
        truth, found = labels_by_rule(Path(folder) / f"{model}.onnx", frame)
        return pd.Series({rule: figure(label, truth) for rule, label in found.items()})

    def accidents(label, truth):
        return np.isin(label, pwr.ACCIDENTS).any(0).sum()

    def right(label, truth):
        return 100 * (label == truth)[~np.isin(truth, ["", "normal"])].mean()

    def unknown(label, truth):
        return 100 * (label == "unknown")[truth != ""].mean()

    nppad, tep = read(data, "nppad")[1], read(data, "tep")[1]
    left_out = [column(f"without-{name}", runs, unknown) for name, runs in nppad.groupby("label", observed=True)]
    faulty = pwr.simulate(pwr.ACCIDENTS * 20, seconds=360, onset=(ONSET, ONSET), seed=2000)
    table = {
        "nppad right": column("nppad", nppad, right),
        "left out": sum(left_out) / len(left_out),
        "tep named": column("tep", tep, right),
        "tep false": column("tep", tep, lambda label, truth: 100 * (label != "normal")[truth == "normal"].mean()),
        "simulator right": column("simulator", faulty, right),
        "false of 600": column("simulator", pwr.simulate(pwr.NORMAL * 300, seconds=300, seed=1000), accidents),
        "transmitters": column("simulator", failed_transmitters()[0], accidents),
    }
    print(pd.DataFrame(table).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
