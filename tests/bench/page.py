"""What alerts, events, trends and the page cost with 10,000 assets of 24 inputs: `python -m tests.bench.page`"""

import json
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from plantwatch.engine.core import Engine
from plantwatch.engine.events.event import Event
from plantwatch.engine.log import Samples
from plantwatch.runtime.setup import Setup
from plantwatch.state.past.event_store import MOST_EVENTS, EventStore
from plantwatch.state.past.past import Past
from plantwatch.values.clock import Clock
from plantwatch.values.times import DAY, HOUR, MINUTE, SECOND
from tests.support import wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

ASSETS, TICKS, REQUESTS = 10_000, 60, 20
INPUTS = [f"s{n}" for n in range(24)]


def config(url):
    signals = (f'signals.{name} = {{ source = "broker", topic = "a", max_age = "1h" }}' for name in INPUTS)
    return f"""
sources.broker = {{ kind = "mqtt", url = "{url}" }}
[[assets]]
names = {json.dumps([f"pump{n}" for n in range(ASSETS)])}
monitors.sum = {{ model = "sum.onnx", alerts = [{{ output = "now", above = 1000 }}] }}
""" + "\n".join(signals)


def tick(engine, now, random):
    """On each tick, ten other assets are in alert."""
    values = random.normal(size=(ASSETS, len(INPUTS)))
    values[random.choice(ASSETS, 10)] += 100
    engine.feed(Samples.of(np.arange(values.size), now, now, values.ravel(), 0))
    ((_, results),) = engine.run(now + engine.circuit.wirings[0].batch.lateness)
    return results


def fill_the_past(setup):
    """A week of trends and a full store of events, and what following the results costs."""
    plan, random, now = setup.plan(), np.random.default_rng(0), time.time_ns() // HOUR * HOUR
    engine, start = Engine(plan.circuit, now - 7 * DAY - 1), now - 7 * DAY
    (runner,) = engine.runners.values()
    ticks = [tick(engine, start + n * SECOND, random) for n in range(TICKS)]
    setup.state_dir.mkdir()

    def follow(past):
        past.switch([runner], start)
        for results in ticks:
            runner.alerts.judge(results.times, results.verdicts, results.values)
            past.publish(results)
            past.step(results.times.item(), {})
        past.close(60)

    runner.latest = replace(ticks[0], values={})
    tracemalloc.start()
    follow(Past(setup.state_dir, Clock(), lambda events: None))
    print(f"memory: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at its peak")
    tracemalloc.stop()
    started = time.process_time()
    follow(past := Past(setup.state_dir, Clock(), lambda events: None))
    print(f"CPU: {(time.process_time() - started) / TICKS / ASSETS * 1e6:.2f} us a result, with ten new alerts a tick")

    numbers = past.trends.recent[runner.batch].read(ticks[0])
    for times in range(start + HOUR, now - DAY, 2 * HOUR), range(now - DAY, now, 5 * MINUTE):
        written = psutil.Process().io_counters().write_chars
        for each in times:
            past.trends.add(runner.batch, np.array([each]), numbers.copy())
            past.trends.save(each + 5 * MINUTE, everything=True)
            past.trends.store.database.submit(lambda db: None).result()
    written = psutil.Process().io_counters().write_chars - written
    past.close(60)
    size = (setup.state_dir / "past/trends.sqlite").stat().st_size
    print(f"trends: {size / 1e6:.0f} MB on disk, {written / 1e6:.0f} MB written in the last day")

    store = EventStore(setup.state_dir / "past")
    for first in range(0, MOST_EVENTS, ASSETS):
        times = [start + 6 * SECOND * (first + n) for n in range(ASSETS)]
        about = {"kind": "label", "monitor": "sum", "cause": "label went from low to high"}
        store.save(Event(id=f"{at:x}", asset=f"pump{n}", start=at, end=at, **about) for n, at in enumerate(times))
        store.flush()
    store.database.close(60)


def time_the_page(daemon):
    event = json.loads(daemon.get("/api/events?kind=alert&limit=1")[1])["events"][0]["id"]
    skipped = daemon.metric("plantwatch_skipped_ticks_total")
    paths = ["", "?q=pump9", "/events", "/events?q=nothing", f"/events/{event}"]
    for path in paths + [f"/trends?asset=pump9876&span={span}" for span in ("hour", "week")]:
        seconds = []
        for _ in range(REQUESTS):
            started = time.monotonic()
            status, text = daemon.get(f"/api{path}")
            seconds.append(time.monotonic() - started)
            assert status == 200, text
        typical, worst = np.median(seconds) * 1e3, max(seconds) * 1e3
        print(f"/api{path}: {typical:.0f} ms, at worst {worst:.0f} ms; {len(text) / 1e3:.0f} kB")
    print(f"ticks skipped meanwhile: {daemon.metric('plantwatch_skipped_ticks_total') - skipped:.0f}")


def main():
    with TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
        summing_model(folder / "sum.onnx", INPUTS)
        daemon = Daemon(folder, config(broker.url))
        fill_the_past(Setup.load(daemon.path))
        with daemon:
            daemon.wait_ready()
            broker.publish("a", "2")
            wait_for(lambda: json.loads(daemon.get("/api?limit=0")[1])["counts"]["good"] == ASSETS, 60)
            time_the_page(daemon)


if __name__ == "__main__":
    main()
