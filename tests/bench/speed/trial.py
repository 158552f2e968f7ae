"""One subject under one load: start it, play the plant, time it, and check what it published."""

import asyncio
import multiprocessing
import os
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from plantwatch.values.times import SECOND
from tests.bench.speed import plant, subjects
from tests.bench.speed.audit import Audit, audit
from tests.support import need, wait_for
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import Plant

CORES = sorted(os.sched_getaffinity(0))  # the last is the subject's, and the plant has the others
_FORK = multiprocessing.get_context("fork")
_READY = {subjects.node_red: "Connected to broker"}  # the others say "ready"


class TooLate(Exception):
    """The subject was not ready for the first row."""


@dataclass
class Running:
    site: subjects.Site
    process: subprocess.Popen
    heard: Path  # what the subscriber writes
    start: int = 0
    startup: float = 0  # CPU seconds until it was ready

    @property
    def log(self):
        return (self.site.folder / "log").read_text()

    def cpu(self):
        """Seconds, of all its threads, from the clock that Linux keeps for each process."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_mb(self):
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def get(self, path):
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.site.http}{path}", timeout=30) as answer,
        ):
            return answer.read()
        return None


@dataclass
class Trial:
    cost: float  # CPU microseconds for each right result
    share: float  # of one core
    mb: float
    audit: Audit
    log: str


def trial(subject, load):
    with running(subject, load) as run:
        return measure(subject, run)


def measure(subject, run):
    """The measured seconds are whole periods, and lie between ticks."""
    load = run.site.load
    began = run.start / SECOND + load.settle + 0.4
    _sleep_until(began - 0.5)
    run.get("/metrics")  # the first scrape prepares what later ones use
    _sleep_until(began)
    cpu, scraped = run.cpu(), began
    while scraped < began + load.seconds and subject in (subjects.plantwatch, subjects.script):
        _sleep_until(scraped)
        assert run.get("/metrics"), run.log
        scraped += load.scrape_every
    _sleep_until(began + load.seconds)
    cpu, seconds, mb = run.cpu() - cpu, time.time() - began, run.peak_mb()
    time.sleep(1)  # for the last results
    first = load.settle * SECOND // load.period
    found = audit(run.heard, load, run.start, range(first, first + load.seconds * SECOND // load.period))
    return Trial(cpu / seconds * load.seconds / max(found.right, 1) * 1e6, cpu / seconds, mb, found, run.log)


@contextmanager
def running(subject, load, seconds=None):
    """A subject with full windows, to which the plant plays for `seconds`. A slow machine gets a longer lead."""
    signals = load.assets * len(load.signals)
    lead = 1.3 + signals / (8_000 if load.traffic == "opcua" else 100_000) + load.models / 50
    for patience in 1, 2, 4, 8:
        with ExitStack() as stack:
            try:
                run = _start(stack, subject, load, lead * patience, load.settle + (seconds or load.seconds) + 2)
            except TooLate:
                continue
            yield run
            assert "Traceback" not in run.log, run.log
            return
    raise TooLate


def _start(stack, subject, load, lead, seconds):
    def after(seconds):
        return (time.time_ns() + int(seconds * SECOND)) // load.period * load.period + load.period

    os.sched_setaffinity(0, CORES[:-1] or CORES)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    broker = stack.enter_context(Mosquitto(folder, "allow_anonymous true\nmax_queued_messages 0"))
    listen = [need("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "plantwatch/+/+", "-F", "%U %p"]
    # In memory, or the subscriber would wait whenever the daemon syncs its journal.
    heard = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), "heard")
    _spawn(stack, listen, heard)
    server, shared_start = Plant() if load.traffic == "opcua" else None, _FORK.Value("q", 0)
    subscribed = _FORK.Event()
    if server:
        child = _fork(stack, lambda: asyncio.run(plant.serve(load, server, shared_start, subscribed)))
        wait_for(lambda: any(each.status == "LISTEN" for each in psutil.Process(child.pid).net_connections()), 120)
    site = subjects.Site(load, folder, broker.port, server and server.url)
    command, ours = subject(site), subject is subjects.plantwatch
    start = subjects.seed(site, lambda: after(lead)) if ours else 0
    run = Running(site, _spawn(stack, ["taskset", "-c", str(CORES[-1]), *command], folder / "log"), heard)

    def ready():
        assert run.process.poll() is None, run.log
        if server and not subscribed.is_set():
            return False
        return run.get("/readyz") if ours else _READY.get(subject, "ready") in run.log

    wait_for(ready, 120, f"{subject.__name__} to start")
    if ours and time.time_ns() > start:
        raise TooLate
    prelude = load.manifest.window if subject in (subjects.script, subjects.node_red) else 0
    run.startup, run.start = run.cpu(), start or after(0.1 + prelude * load.assets / plant.PRELUDE_RATE)
    shared_start.value = run.start
    if not server:
        _fork(
            stack, lambda: plant.publish(load, broker.port, run.start, range(-prelude, seconds * SECOND // load.period))
        )
    return run


def _spawn(stack, command, output):
    with output.open("wb") as file:
        process = stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file, cwd=output.parent))
    stack.callback(process.kill)
    return process


def _fork(stack, target):
    process = _FORK.Process(target=target, daemon=True)
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    return process


def _sleep_until(moment):
    time.sleep(max(moment - time.time(), 0))
