"""What the status page costs a daemon with 10,000 assets: `python -m tests.bench.page`"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from plantwatch.engine.results import Results
from plantwatch.runtime.setup import Setup
from plantwatch.values.times import SECOND
from plantwatch.web.trails import Trails
from tests.support import wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

ASSETS, REQUESTS, TICKS = 10_000, 200, 2_000


def main():
    with TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
        summing_model(folder / "sum.onnx")
        config = f"""
sources.broker = {{ kind = "mqtt", url = "{broker.url}" }}
[[assets]]
names = {json.dumps([f"pump{n}" for n in range(ASSETS)])}
signals.a = {{ source = "broker", topic = "a", max_age = "1h" }}
monitors.sum = {{ model = "sum.onnx", alerts = [{{ output = "now", above = 80 }}] }}
"""
        with Daemon(folder, config) as daemon:
            daemon.wait_ready()
            broker.publish("a", "2")
            wait_for(lambda: json.loads(daemon.get("/api")[1])["counts"]["good"] == ASSETS)
            process = psutil.Process(daemon.process.pid)
            for path in "/api", "/api?q=pump9":
                before = sum(process.cpu_times()[:2])
                size = max(len(daemon.get(path)[1]) for _ in range(REQUESTS))
                used = (sum(process.cpu_times()[:2]) - before) / REQUESTS
                print(f"{path}: {used * 1e3:.1f} ms of CPU, the ticks meanwhile included; {size / 1e3:.0f} kB")
        (batch,) = Setup.load(daemon.path).plan().batches
    trails, zeros = Trails(), np.zeros((1, ASSETS), np.int32)
    trails.configure([batch])
    values = {"now": zeros.astype(float)}
    ticks = [Results(batch, np.array([n * SECOND]), zeros, zeros, values) for n in range(TICKS)]
    started = time.process_time()
    for results in ticks:
        trails.publish(results)
    print(f"trails: {(time.process_time() - started) / TICKS * 1e6:.0f} us of CPU a tick")


if __name__ == "__main__":
    main()
