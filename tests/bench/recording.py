"""What the recording costs the daemon, and how quickly it is read: `python -m tests.bench.recording`.

The cost is that of the recorder alone, in CPU time: its share of each tick, and its thread.
"""

import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from plantwatch.config.daemon import Recording
from plantwatch.engine.log import Samples
from plantwatch.state.rows.files import row_files
from plantwatch.state.rows.recorder import Recorder
from plantwatch.values.times import MINUTE, SECOND
from plantwatch_export.history import ReadOptions, read_runs
from plantwatch_export.playing.aligned import Feeds
from plantwatch_export.playing.needs import need_of_model
from tests.support import wait_for
from tests.support.recording import Recorded
from tests.support.timeline import Sum, Timeline, ns

SIGNALS = [f"s{number}" for number in range(21)]


def live(assets, periods, ticks):
    tasks = {f"m{number}": Sum(SIGNALS, period=1 + number / 1000) for number in range(periods)}
    line = Timeline(tasks, assets=map(str, range(assets // periods)), live=True)
    channels, spent = np.arange(len(line.channel)), [0.0]

    def timed(watcher):
        def watch(taken):
            started = time.thread_time()
            watcher(taken)
            spent[0] += time.thread_time() - started

        return watch

    with TemporaryDirectory() as folder:
        recorder = Recorder(Path(folder), lambda: 0)
        started = time.thread_time()
        recorder.follow(line.plan, line.engine, Recording())
        start = time.thread_time() - started
        for runner in line.engine.runners.values():
            runner.watcher = timed(runner.watcher)
        clock = time.pthread_getcpuclockid(recorder._thread.ident)
        for second in range(-40, ticks):
            if not second:  # the first files are made
                spent[0] = -time.clock_gettime(clock)
            line.engine.feed(Samples.of(channels, ns(second + 40), ns(second + 40), second + channels / 7, 0))
            for _ in line.engine.run(ns(second + 40.6)):
                pass
            wait_for(lambda: recorder._queue.empty() and not recorder._unsaved)
        cost = (spent[0] + time.clock_gettime(clock)) / ticks / assets
        recorder.close(60)
        written = sum(path.stat().st_size for path in row_files(Path(folder))) / (ticks + 40) * 86_400
    print(
        f"{assets:,} assets of 21 signals, {periods} period(s) near 1 s: {cost * 1e6:.2f} µs a result, "
        f"{start:.2f} s at a start, about {written / 1e6:,.0f} MB a day"
    )


def reading(assets, days):
    with TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        line = Timeline(Sum(SIGNALS, period=60), assets=map(str, range(assets)))
        step = max(60_000 // (21 * assets), 10) * 60
        with Recorded(folder, line, Recording(keep=1)) as made:
            made.journal.add = lambda step: None  # as if the samples were long gone
            for start in range(0, days * 86_400, step):
                made.play(range(start, start + step, 60), **{each: rng.normal(size=step // 60) for each in SIGNALS})
                wait_for(made.journal._rows._queue.empty)
            made.checkpoint()
        size = sum(path.stat().st_size for path in row_files(folder))
        print(f"{assets:,} assets of 21 signals, {days} days of minutes: {size / 1e6:.0f} MB")
        read(folder, "all", MINUTE)
        read(folder, "one asset", MINUTE, asset=["0"])
        read(folder, "the last day", MINUTE, since="1d")


def samples(assets, seconds):
    with TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        with Recorded(folder, Timeline(Sum(SIGNALS, period=60), assets=map(str, range(assets)))) as made:
            for start in range(0, seconds, 600):
                made.play(range(start, start + 600), **{each: rng.normal(size=600) for each in SIGNALS})
                made.checkpoint()
                wait_for(made.journal._queue.empty)
        print(f"{assets:,} assets of 21 signals, {seconds:,} s of samples")
        read(folder, "all", SECOND)
        read(folder, "one asset", SECOND, asset=["0"])


def read(folder, what, period, **options):
    def once():
        return read_runs(folder, None, ReadOptions(**options), need_of_model(Feeds(), period, SIGNALS))

    started = time.process_time()
    count = sum(len(tag.time) for run in once().values() for tag in run.tags.values())
    took = time.process_time() - started
    tracemalloc.start()
    once()
    print(f"  {what}: {count:,} values in {took:.2f} s and {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


if __name__ == "__main__":
    for case in (50, 1, 200), (1000, 1, 100), (10_000, 1, 100), (500, 50, 60):
        live(*case)
    reading(1, 365)
    reading(200, 2)
    samples(10, 18_000)
