"""What do the days to cleaning cost, in `seed` and on the tick that fits them?

python -m tests.bench.exchanger_speed
"""

import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from plantwatch.engine.results import Results
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.exchanger.task import HeatExchanger
from plantwatch.values.times import HOUR
from tests.bench.exchanger import SIGNALS as FLOWS
from tests.support import plantwatch
from tests.support.exchangers import OIL_COOLER, SIGNALS, held

HOURS = 60 * 24
NAMES = [f"e{number}" for number in range(500)]
CONFIG = """
sources.plant = {{ kind = "mqtt", url = "mqtt://127.0.0.1:1" }}
[[assets]]
names = {names}
[assets.monitors.performance]
calculator = "heat_exchanger"
period = "1h"
[assets.monitors.performance.parameters]
hot = {{ cp = 2.0 }}
cold = "water"
arrangement = "one_shell_pass"
area = 20
clean = {{ ua = 7, hot_flow = 5, cold_flow = 12 }}
{limit}
[assets.signals]
{signals}
"""


def readings():
    """`[hours, exchangers, signals]`."""
    random = np.random.default_rng(0)
    fouling = OIL_COOLER.limit * np.arange(HOURS) / 24 / 150
    rows = OIL_COOLER.rows(fouling, held(random, HOURS, spread=0.2, days=4))
    return rows[:, None] + random.normal(0, 0.02, (HOURS, len(NAMES), len(SIGNALS)))


def seed_seconds(history, limit):
    units = {name: "kg/s" if name in FLOWS else "degC" for name in SIGNALS}
    signals = (f'{name} = {{ source = "plant", topic = "{{asset}}/{name}", unit = "{units[name]}" }}' for name in units)
    with TemporaryDirectory() as scratch:
        config = Path(scratch, "plant.toml")
        config.write_text(CONFIG.format(names=NAMES, limit=limit, signals="\n".join(signals)))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        plantwatch("seed", config, history)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def tick_seconds(rows):
    """Of the stages and the results' JSON, on each tick."""
    monitor = Monitor(calculator="heat_exchanger", period=HOUR, parameters=OIL_COOLER.parameters())
    batch = Batch.of(HeatExchanger(monitor, FLOWS), NAMES, "performance")
    pipeline, usable = batch.pipeline(), np.ones((1, len(NAMES)), bool)
    for hour, row in enumerate(rows):
        start, times = time.process_time(), np.array([(hour + 24) * HOUR])
        found = pipeline.play(Block(times, row[None, :, None], usable))
        values = {field.name: found.values[field.name] for field in batch.fields}
        assert Results(batch, times, found.objections, usable * 1.0, values).payloads
        yield time.process_time() - start


def main():
    rows = readings()
    times = pd.date_range(end=pd.Timestamp.now("UTC").floor("h"), periods=HOURS, freq="h")
    columns = [f"{asset}.{name}" for asset in NAMES for name in SIGNALS]
    frame = pd.DataFrame(rows.reshape(HOURS, -1), times.rename("time"), columns).reset_index()
    with TemporaryDirectory() as scratch:
        frame.to_parquet(history := Path(scratch, "history.parquet"))
        limits = "", f"fouling_limit = {OIL_COOLER.limit}"
        without, with_limit = np.median([[seed_seconds(history, each) for each in limits] for _ in range(3)], axis=0)
    print(f"seed: {with_limit:.1f} CPU s with a limit, {without:.1f} without: {with_limit / without:.2f} times")
    ticks = np.array(list(tick_seconds(rows))) * 1000
    usual, fitting = np.median(ticks), np.median(ticks[20 * 24 :: 4])
    print(f"a tick: usually {usual:.1f} ms; {fitting:.1f} when a watch ends; {ticks.max():.1f} at worst")


if __name__ == "__main__":
    main()
