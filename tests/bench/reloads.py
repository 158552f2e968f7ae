"""Memory, threads and descriptors over many reloads: `python -m tests.bench.reloads [COUNT]`."""

import io
import signal
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from plantwatch.values.times import MILLISECOND
from tests.support import wait_for
from tests.support.daemon import rigged
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

# On SIGUSR1 it logs how many plans are alive, and how many objects of any kind.
# Bounded caches are emptied first: while they fill, they look like a leak.
COUNTING = """
import gc, signal
from plantwatch.config.plan import Plan
from plantwatch.web import metrics
def count(*_):
    metrics._label_text.cache_clear()
    sys._clear_type_cache()
    gc.unfreeze()
    gc.collect()
    print("alive", sum(type(each) is Plan for each in gc.get_objects()), sys.getallocatedblocks(), flush=True)
signal.signal(signal.SIGUSR1, count)
"""
CONFIG = """
sources.broker = {{ kind = "mqtt", url = "{url}" }}
sinks.results = {{ kind = "mqtt", url = "{url}", prefix = "out{number}" }}
[[assets]]
names = ["x", "y{number}"]
signals.a = {{ source = "broker", topic = "plant/{number}" }}
monitors.sum{number} = {{ model = "sum.onnx" }}
"""


def reloads(folder, counts):
    """Each brings a new model, asset, monitor, source and sink. Gives what is in use after each of these counts."""

    def change(number):
        summing_model(folder / "sum.onnx", window=1000, period=200 * MILLISECOND, gain=number)
        return CONFIG.format(url=broker.url, number=number)

    with Mosquitto(folder) as broker, rigged(folder, change(0), COUNTING) as daemon:
        for number in range(1, max(counts) + 1):
            daemon.write(change(number))
            daemon.process.send_signal(signal.SIGHUP)
            wait_for(lambda number=number: daemon.metric("plantwatch_reloads_total") >= number)
            daemon.wait_ready()
            if number in counts:
                daemon.process.send_signal(signal.SIGUSR1)
                wait_for(lambda number=number: daemon.log.count("alive") > counts.index(number))
                alive = map(int, daemon.log.rpartition("alive")[2].split()[:2])
                yield dict(
                    zip(["plans", "objects", "MB", "threads", "descriptors"], [*alive, *daemon.usage()], strict=True)
                )


if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 500
    counts = [total * tenth // 10 for tenth in range(1, 11)]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):  # it prints the daemon's log
        found = list(reloads(Path(folder), counts))
    for count, used in zip(counts, found, strict=True):
        print(count, used)
