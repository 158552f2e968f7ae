"""OPC UA history on loopback: `python -m tests.bench.opcua_history [window] [fleet] [pull] [pull-whole]`.

The server is asyncua's, in a process of its own. It works out each stored value when it is asked for it.
"""

import asyncio
import gc
import io
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from asyncua import Client, ua
from asyncua.server.history import HistoryDict

from plantwatch.values.times import DAY, HOUR, SECOND, format_time, from_datetime, to_datetime
from tests.support import wait_for
from tests.support.daemon import rigged
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import Plant

_FORK = multiprocessing.get_context("fork")
DELAY = SECOND // 5  # from a tick to the plant's next sample
SLOWER = 10  # since asyncua's server cannot send 10,000 changes a second


class Site(HistoryDict):
    """Each signal has a sample in each period. An asset's first signal changes each time, the others less often."""

    def __init__(self, assets, signals, period):
        super().__init__()
        self.assets, self.signals = [f"u{each}" for each in range(assets)], [f"s{each}" for each in range(signals)]
        self.period, self.plant = period, Plant()
        self.names = [f"{asset}.{name}" for asset in self.assets for name in self.signals]
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.step = _FORK.Value("q", 0)  # how far the plant's clock is ahead of this machine's
        self.stalls = _FORK.Value("q", 0)  # of over a period; a value that it never sends makes results "wrong"

    def now(self):
        return time.time_ns() + self.step.value

    def values(self, number, rows):
        rows = np.where(number % len(self.signals) == 0, rows, (rows + number) // SLOWER)
        return ((rows * 37 + number) % 101).astype(float)

    def total(self, asset, tick, window):
        """The sum of the window that an unbroken run has at that tick."""
        first = self._numbers[f"{asset}.s0"]
        numbers = first + np.arange(len(self.signals))[:, None]
        return self.values(numbers, tick // self.period - 1 - np.arange(window)).sum()

    async def read_node_history(self, node, start, end, most):
        start, end = (None if each.year == 1601 else from_datetime(each) for each in (start, end))
        backwards = start is None or (end is not None and start > end)
        low, high = (end or 0, start) if start and backwards else (start or 0, end)
        rows = range(-((DELAY - low) // self.period), (min(high, self.now()) - DELAY) // self.period + 1)
        rows = (rows[::-1] if backwards else rows)[: most or None]
        rows, rest = rows[: self.max_history_data_response_size], rows[self.max_history_data_response_size :]
        values = self.values(self._numbers[node.Identifier], np.array(rows, np.int64)).tolist()
        data = [self._data(value, row) for value, row in zip(values, rows, strict=True)]
        return data, self._data(0.0, rest[0]).SourceTimestamp if rest else None

    def _data(self, value, row):
        return ua.DataValue(
            ua.Variant(value, ua.VariantType.Double), SourceTimestamp=to_datetime(row * self.period + DELAY)
        )

    @contextmanager
    def running(self):
        ready = _FORK.Event()
        process = _FORK.Process(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        process.start()
        try:
            assert ready.wait(300)
            yield self
        finally:
            process.kill()
            process.join()

    async def _serve(self, ready):
        logging.disable(logging.WARNING)  # that it has no security
        plant = self.plant
        await plant.start({})
        plant.server.iserver.history_manager.set_storage(self)
        for asset in self.assets:
            folder = await plant.server.nodes.objects.add_object(plant.node(asset), asset)
            for name in self.signals:
                node = await folder.add_variable(plant.node(f"{asset}.{name}"), name, 0.0)
                await node.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead)
        numbers, written = np.arange(len(self.names)), np.nan
        gc.freeze()  # or each full collection walks all nodes, and stops the server for up to a second
        looked = time.monotonic()
        while True:
            self.stalls.value += ready.is_set() and time.monotonic() - looked > self.period / SECOND
            looked = time.monotonic()
            row = (self.now() - DELAY) // self.period
            values = self.values(numbers, row)
            for number in np.flatnonzero(values != written).tolist():
                data = self._data(values.item(number), row)
                await plant.server.write_attribute_value(plant.node(self.names[number]), data)
            written = values
            ready.set()
            await asyncio.sleep(0.02)

    def config(self, broker=None, monitors=()):
        sink = f'[sinks.out]\nkind = "mqtt"\nurl = "mqtt://127.0.0.1:{broker.port}"' if broker else ""
        lines = [f'[sources.dcs]\nkind = "opcua"\nurl = "{self.plant.url}"\nsecurity = "none"', sink]
        lines += [f"[[assets]]\nnames = {json.dumps(self.assets)}"]
        lines += [f'signals.{each} = {{ source = "dcs", node = "ns=2;s={{asset}}.{each}" }}' for each in self.signals]
        return "\n".join(lines + [f'monitors.{each} = {{ model = "{each}.onnx" }}' for each in monitors])


def until_good(site, heard, monitor, window, since):
    """Waits for a good result of every asset, and holds each good one against an unbroken run's."""
    first_good, ticks, wrong, seen = {}, defaultdict(set), 0, 0

    def all_good():
        nonlocal wrong, seen
        time.sleep(0.1)
        for message in heard.messages[seen:]:
            seen += 1
            result = json.loads(message.payload)
            tick = from_datetime(datetime.fromisoformat(result["time"]))
            if result["monitor"] == monitor and tick > since:
                ticks[result["asset"]].add(tick)
                if result["quality"] == "good":
                    first_good.setdefault(result["asset"], tick)
                    wrong += result["values"]["total"] != site.total(result["asset"], tick, window)
        return len(first_good) == len(site.assets)

    wait_for(all_good, 150, "good results")
    last = max(first_good.values())
    missing = sum((max(each) - min(each)) // site.period + 1 - len(each) for each in ticks.values())
    count = len([each for each in ticks[site.assets[0]] if each <= last])
    faults = f"{wrong} wrong, {missing} results missing, {site.stalls.value} stalls of the server"
    return f"good at tick {count}, {(last - since) / SECOND:.1f} s after; {faults}"


def window(folder):
    """With a period of an hour, the plant's clock is set so that a tick comes 10 s after the start."""
    for period in SECOND, HOUR:
        (here := folder / str(period)).mkdir()
        site = Site(1, 7, period)
        for monitor, rows in ("sum", 384), ("longer", 500):
            summing_model(here / f"{monitor}.onnx", site.signals, rows, period)
        with site.running(), Mosquitto(here) as broker:
            heard = broker.subscribe("plantwatch/+/+")
            for name, skip in ("first start", 0), ("two-day outage", 2 * DAY):
                site.step.value += skip + (-(site.now() + 10 * SECOND)) % period
                since = site.now()
                with rigged(here, site.config(broker, ["sum"]), step=site.step.value) as daemon:
                    yield f"{period // SECOND} s, {name}: {until_good(site, heard, 'sum', 384, since)}"
                    if skip and period == SECOND:
                        daemon.write(site.config(broker, ["sum", "longer"]))
                        since = site.now()
                        daemon.process.send_signal(signal.SIGHUP)
                        yield f"1 s, a monitor is added: {until_good(site, heard, 'longer', 500, since)}"
                    daemon.stop()


def fleet(folder):
    site = Site(500, 20, SECOND)
    summing_model(folder / "sum.onnx", site.signals, 180)
    with site.running(), Mosquitto(folder, "allow_anonymous true\nmax_queued_messages 0") as broker:
        heard = broker.subscribe("plantwatch/+/+")
        since = site.now()
        with rigged(folder, site.config(broker, ["sum"])) as daemon:
            yield f"500 x 20 x 180: {until_good(site, heard, 'sum', 180, since)}"
            skipped = daemon.metric("plantwatch_skipped_ticks_total") or 0
            events = {
                each.labels["event"]: each.value for each in daemon.series("plantwatch_link_events_total", link="dcs")
            }
            yield f"{skipped:.0f} ticks skipped; {daemon.usage()[0]:.0f} MB; {events}"


def pull(folder, bare_share=0.1):
    """Ten million values. Bare asyncua only fetches them, and is timed on a share of the nodes."""
    site, count = Site(1, 20, SECOND), 500_000
    start = (site.now() // SECOND - count - 60) * SECOND
    span = [start + DELAY, start + count * SECOND]
    (folder / "plant.toml").write_text(site.config())
    command = ["pull", "plant.toml", "--from", format_time(span[0]), "--until", format_time(span[1])]
    with site.running():
        began = time.monotonic()
        with subprocess.Popen(
            [sys.executable, "-m", "plantwatch", *command, "--out", "past.parquet"], cwd=folder
        ) as run:
            usage = os.wait4(run.pid, 0)[2]
        ours = time.monotonic() - began
        names = site.names[: round(len(site.names) * bare_share)]
        began, used = time.monotonic(), time.process_time()
        assert asyncio.run(_bare(site.plant.url, names, *span)) == count * len(names)
        bare = (time.monotonic() - began) * len(site.names) / len(names)
        bare_cpu = (time.process_time() - used) * len(site.names) / len(names)
    found = pq.read_table(folder / "past.parquet", columns=["value"], filters=[("tag", "=", "s7")])["value"]
    assert np.array_equal(found, site.values(7, start // SECOND + np.arange(count)))
    yield f"pull: {ours:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    yield f"bare asyncua: {bare:.0f} s, {bare_cpu:.0f} s of CPU => {ours / bare:.2f} times"


async def _bare(url, names, start, end):
    count = 0
    async with Client(url, 60, watchdog_intervall=60) as client:
        for name in names:
            values = await client.get_node(f"ns=2;s={name}").read_raw_history(to_datetime(start), to_datetime(end))
            count += len(values)
    return count


ROWS = {"window": window, "fleet": fleet, "pull": pull, "pull-whole": lambda folder: pull(folder, 1)}

if __name__ == "__main__":
    for row in sys.argv[1:] or ["window", "fleet", "pull"]:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):  # a daemon prints its log
            for line in ROWS[row](Path(folder)):
                print(line, file=sys.__stdout__, flush=True)
