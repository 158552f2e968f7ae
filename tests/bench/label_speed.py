"""What the label's stages cost on a live tick, with the demo's reactor model: python -m tests.bench.label_speed"""

import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.classify import Classify
from plantwatch_sims import pwr

MODEL = Path(str(files("plantwatch_sims"))) / "bundles" / "reactor.onnx"
SIGNALS = list(pwr.UNITS)
BEFORE_THE_LABEL = "drift", "predict", "probabilities"


def least(work, times=3):
    """CPU seconds."""
    spent = []
    for _ in range(times):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return min(spent)


def live(assets, models, ticks=200):
    tasks = [Classify(Bundle.load(MODEL), Monitor(model=MODEL)) for _ in range(models)]
    names = list(map(str, range(assets)))
    stages = Classify.stages(Batch("m", names, tasks, np.arange(assets) % models))
    rows = pwr.simulate(["steady"] * assets, seconds=ticks + 14)[SIGNALS].to_numpy().reshape(assets, -1, len(SIGNALS))
    windows = sliding_window_view(rows, 15, axis=1).transpose(1, 0, 3, 2)
    usable = np.ones((ticks, assets), bool)
    network = Pipeline([each for each in stages if each.name in BEFORE_THE_LABEL], "m", names)
    given = network.play(Block(np.arange(ticks), windows, usable)).values["probabilities"]
    cuts = [slice(tick, tick + 1) for tick in range(ticks)]
    times = np.arange(ticks) * pwr.PERIOD
    blocks = [Block(times[cut], windows[cut], usable[cut], values={"probabilities": given[cut]}) for cut in cuts]
    label = Pipeline([each for each in stages if each.name not in BEFORE_THE_LABEL], "m", names)
    seconds = least(lambda: [label.play(block) for block in blocks], 7)
    print(f"live, {assets} quiet assets, {models} models: {1e6 * seconds / ticks:.0f} us a tick", flush=True)


def main():
    for assets, models in (10, 1), (10, 10), (500, 1), (500, 500):
        live(assets, models, ticks=200 if assets < 100 else 30)


if __name__ == "__main__":
    main()
