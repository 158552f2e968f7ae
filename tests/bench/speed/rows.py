"""The benchmark's rows. Each takes the number of rounds, and yields lines of figures."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import psutil

from plantwatch.cli import COMMANDS
from plantwatch.engine.results import shorten
from plantwatch.runtime.setup import Setup
from plantwatch.state.frames import Checkpoint, write_frame
from plantwatch.state.journal import write_checkpoint
from plantwatch.state.recover import recover
from plantwatch.values.times import SECOND
from tests.bench.speed import subjects
from tests.bench.speed.plant import Load
from tests.bench.speed.subjects import bare, cpu_seconds, floor, node_red, plantwatch, script
from tests.bench.speed.trial import measure, running, trial
from tests.support import free_port, wait_for

LATENESS = 0.5  # the default for MQTT: a tick closes this many seconds after its time


def compare(load, *others):
    def row(rounds):
        turns = [{subject: trial(subject, load) for subject in (plantwatch, *others)} for _ in range(rounds)]
        for subject in plantwatch, *others:
            yield describe(subject.__name__, [turn[subject] for turn in turns])
        if any(each.audit.right < 0.99 * each.audit.due for turn in turns for each in turn.values()):
            yield "=> no ratio, since results are missing or wrong. The daemon's warnings:"
            yield from (line for turn in turns for line in turn[plantwatch].log.splitlines() if "WARNING" in line)
            return
        if peers := {script, node_red} & set(others):
            ratios = [min(turn[peer].cost for peer in peers) / turn[plantwatch].cost for turn in turns]
            yield f"=> {spread(ratios)} times cheaper than the better peer"
        for each in (each for each in (floor, bare) if each in others):
            yield f"=> {spread([turn[plantwatch].cost / turn[each].cost for turn in turns])} times {each.__name__}"

    return row


def once(row):
    """For rows that are long, and whose figure is no ratio."""
    return lambda rounds: row(1)


def describe(name, trials):
    cost, share, mb = (median(getattr(each, key) for each in trials) for key in ("cost", "share", "mb"))
    right, due = (sum(getattr(each.audit, key) for each in trials) for key in ("right", "due"))
    return f"{name:11}{cost:7.1f} µs a result {share:7.2%} of a core {mb:5.0f} MB   {right:,} right of {due:,}"


def spread(ratios):
    return f"{median(ratios):.2f}" + (f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else "")


def periods(rounds):
    """The same traffic, for monitors of one period and for monitors of 50, whose ticks never fall together."""
    one = Load(assets=500, period=SECOND, settle=17)  # a window, since most first ticks come before a first sample
    many = replace(one, models=50, period_step=SECOND // 1000)
    turns = [(trial(plantwatch, one), trial(plantwatch, many)) for _ in range(rounds)]
    yield describe("1 period", [each for each, _ in turns])
    yield describe("50 periods", [each for _, each in turns])
    yield f"=> {spread([several.cost / single.cost for single, several in turns])} times one period"


def forecast(rounds):
    """Against onnxruntime at its best batch size, and the same curves as JSON of seven digits. It has no MQTT."""
    load = Load("forecaster", 200, SECOND)
    windows, names = subjects.first_windows(load), load.manifest.outputs

    def unwrapped():
        for middle, margin, _bounds in subjects.run_bare(load.model, windows, subjects.best_batch(load.model)):
            for curves in shorten(np.stack([middle, middle - margin, middle + margin], 1)).tolist():
                ends = zip(("", "_low", "_high"), curves, strict=True)
                msgspec.json.encode(
                    {name + end: row for end, rows in ends for name, row in zip(names, rows, strict=True)}
                )

    turns = [(trial(plantwatch, load), cpu_seconds(unwrapped) / load.assets * 1e6) for _ in range(rounds)]
    yield describe("plantwatch", [ours for ours, _ in turns])
    yield f"{'bare':11}{median(theirs for _, theirs in turns):7.1f} µs a result"
    yield f"=> {spread([ours.cost / theirs for ours, theirs in turns])} times onnxruntime and encoding"


def capacity(traffic, *rates):
    def row(rounds):
        for rate in rates:
            load = Load(assets=-(-rate // 21), period=SECOND, traffic=traffic)
            yield f"{load.values_a_second:,.0f} values a second, {load.assets:,} assets"
            yield from compare(load, floor)(1)

    return row


def latency(rounds):
    """Scrapes follow one another out of step with the ticks, so some meet one. Results go at QoS 1, the default."""
    load = Load(period=SECOND, result_qos=1, seconds=45, scrape_every=0.23)
    for subject, close, seconds in (plantwatch, LATENESS, load.seconds), (floor, 0, 10):
        found = trial(subject, replace(load, seconds=seconds))
        middle, p99 = np.percentile(found.audit.delays, [50, 99], method="higher") - close
        yield describe(subject.__name__, [found])
        yield f"=> from a tick's close to its last result: median {middle * 1e3:.0f} ms, p99 {p99 * 1e3:.0f} ms"


def scale(small, large):
    def row(rounds):
        few, many = _costs(small), _costs(large)
        yield f"{'':30}{small.assets:8,}{large.assets:8,}"
        yield from (f"{key:30}{few[key]:8.1f}{many[key]:8.1f}{many[key] / few[key]:6.1f} times" for key in few)

    return row


def _costs(load):
    with running(plantwatch, load) as run:
        found, memory = measure(plantwatch, run), psutil.Process(run.process.pid).memory_info().rss / 1e6
        costs = {
            "results right, %": 100 * found.audit.right / found.audit.due,
            "MB": memory,
            "MB at the peak": found.mb,
        }
        costs |= {"start-up, CPU ms": run.startup * 1e3, "tick and its input, CPU ms": found.share * 1e3}
        time.sleep(1.5)  # the plant falls silent, so what follows is alone but for ticks, which the median leaves out

        def cost(action):
            before = run.cpu()
            action()
            return (run.cpu() - before) * 1e3

        def reload():
            done = run.log.count("reloaded")
            run.process.send_signal(signal.SIGHUP)
            wait_for(lambda: run.log.count("reloaded") > done)

        for name, path in ("scrape", "/metrics"), ("status page", "/api"):
            costs[f"{name}, CPU ms"] = median(cost(partial(run.get, path)) for _ in range(5))
        costs["reload, CPU ms"] = median(cost(reload) for _ in range(3))
        costs["MB at the peak, with reloads"] = run.peak_mb()
        run.process.terminate()
        run.process.wait()
        plan = (setup := Setup.load(run.site.folder / "plant.toml")).plan()
        engine, _ = recover(setup.state_dir, plan)
        with Path(os.devnull).open("wb") as nowhere:
            made = cpu_seconds(
                lambda: write_frame(nowhere, Checkpoint.of(plan, engine.now, engine.snapshot(), [], False))
            )
        stored = cpu_seconds(partial(write_checkpoint, setup.state_dir, plan, engine))
        return costs | {"checkpoint, CPU ms": made * 1e3, "the same, with the kernel's": stored * 1e3}


def sinks(rounds):
    """The Sparkplug and OPC UA sinks, each beside the MQTT sink whose results are checked. Nobody reads the server."""
    more = {
        "+ Sparkplug": '[sinks.more]\nkind = "sparkplug"\nurl = "{broker}"\ngroup = "Results"',
        "+ OPC UA": '[sinks.more]\nkind = "opcua"\nlisten = "127.0.0.1:{port}"',
    }
    for name, config in more.items():
        yield describe(name, [trial(plantwatch, Load(period=SECOND, more_config=config))])


def commands(rounds):
    """Those that read a config; reading history, training and replay have benchmarks of their own."""

    def seconds(*words):
        def run():
            began = time.monotonic()
            subprocess.run([sys.executable, "-m", "plantwatch", *words], capture_output=True, check=True)
            return time.monotonic() - began

        return f"{median(run() for _ in range(rounds)):6.2f} s"

    for words in [], *([name] for name in COMMANDS):
        yield f"{' '.join(['plantwatch', *words, '--help']):32}{seconds(*words, '--help')}"
    for load in Load(assets=1), Load(assets=10_000), Load(assets=500, models=500):
        with TemporaryDirectory() as folder:
            config = plantwatch(subjects.Site(load, Path(folder), free_port(), None))[-1]
            check, dashboards = seconds("check", config), seconds("dashboards", config, "--out", f"{folder}/out")
        yield f"{load.assets:6,} assets, {load.models:3} models: check {check}, dashboards {dashboards}"


ROWS = {
    "json": compare(Load(), script, node_red, floor, bare),
    "bursts": compare(Load(bursts=True), script, node_red),
    "qos1": compare(Load(qos=1, result_qos=1), script, node_red, floor),
    "pump": compare(Load("pump", 200, SECOND), script, node_red),
    "models": compare(Load(assets=500, models=500, period=SECOND), script),
    "periods": periods,
    "forecast": forecast,
    "json-qos1": compare(Load(result_qos=1), floor),
    "nested": once(compare(Load(traffic="nested"), floor)),
    "topics": compare(Load(assets=250, traffic="topics"), floor),
    "sparkplug": compare(Load(traffic="sparkplug"), floor, bare),
    "sparkplug-qos1": compare(Load(traffic="sparkplug", result_qos=1), floor),
    "opcua": compare(Load(assets=500, traffic="opcua"), floor),
    "sparkplug-rate": capacity("sparkplug", 200_000, 500_000),
    "opcua-rate": capacity("opcua", 30_000, 100_000),
    "latency": latency,
    "scale": scale(Load(assets=1000, period=SECOND), Load(assets=10_000, period=SECOND)),
    "scale-models": scale(Load(assets=50, models=50, period=SECOND), Load(assets=500, models=500, period=SECOND)),
    "idle": once(compare(Load(assets=50, period=SECOND, result_qos=1, seconds=10, scrape_every=10), floor)),
    "sinks": sinks,
    "commands": commands,
}
