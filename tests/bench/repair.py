"""The engine's side of a repair, for 500 assets x 20 signals x 180 rows: python -m tests.bench.repair

The history is in memory, so no server's time is in it. Times are CPU seconds.
"""

import asyncio
import logging
import tempfile
import time
from pathlib import Path

import numpy as np

from plantwatch.engine.log import take
from plantwatch.runtime.repair import mender
from plantwatch.values.times import SECOND
from tests.support.mending import Mending, between, plant_samples
from tests.support.timeline import Sum, Timeline, ns

ASSETS, SIGNALS, WINDOW, START = 500, 20, 180, 220


class Table:
    """A historian with a sample of every signal each second."""

    def __init__(self, samples):
        self._samples = samples

    async def read(self, indexes, start, end):
        seconds = np.arange(max(start - ns(0), 0) // SECOND, (end - ns(0)) // SECOND + 1)
        return take(self._samples, (seconds[:, None] * ASSETS * SIGNALS + indexes).ravel())


async def measure(folder, source):
    names = [f"s{number}" for number in range(SIGNALS)]
    signals = {name: {"source": source} for name in names}
    plan = Timeline(Sum(names, WINDOW), signals, assets=[f"a{number}" for number in range(ASSETS)]).plan
    samples = plant_samples(ASSETS * SIGNALS, START + 40)
    daemon = Mending(folder, plan, START - 0.5, Table(samples) if source == "change" else None)
    repair, pieces = daemon.ticker.repair, []

    def timed(history):
        started = time.thread_time()
        done = repair(history)
        pieces.append(time.thread_time() - started)
        return done

    daemon.ticker.repair = timed
    if source == "poll":
        daemon.send(between(samples, START - WINDOW, START - 1), ns(START - 0.1))
    await daemon.play(samples, START, START, mend=False)
    started = time.process_time()
    await daemon.mend()
    seconds = time.process_time() - started
    await daemon.play(samples, START + 1, START + 20)
    good = sum(each.quality == "good" for each in daemon.results[-ASSETS:])

    started = time.thread_time()
    for _ in range(100):
        await daemon.mend()
    idle = (time.thread_time() - started) / 100
    print(
        f"{'a historian' if source == 'change' else 'store and forward'}: {seconds:.1f} s; {good} of {ASSETS} good; "
        f"the longest of {len(pieces)} pieces {max(pieces) * 1000:.0f} ms; a look at whole windows {idle * 1000:.2f} ms"
    )
    daemon.close()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    mender.REST = 0
    for each in "change", "poll":
        with tempfile.TemporaryDirectory() as name:
            asyncio.run(measure(Path(name), each))
