"""A soft sensor, its lab and the chained efficiency loss, in the real daemon."""

import signal

import msgspec
import numpy as np
import pytest

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.tasks.soft_sensor import Details
from plantwatch.values.times import HOUR, MILLISECOND
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import linear_graph
from tests.support.mosquitto import Mosquitto

CONFIG = """
sources.plant = {{ kind = "mqtt", url = "{url}", lateness = "50ms" }}
sources.lab = {{ kind = "lab", url = "{url}" }}
sinks.out = {{ kind = "mqtt", url = "{url}", prefix = "plantwatch" }}
[[assets]]
names = ["unit1"]
[assets.signals]
x = {{ source = "plant", topic = "x", max_age = "never" }}
carbon = {{ source = "lab", topic = "lab/carbon" }}
estimate = {{ monitor = "ash", output = "carbon" }}
[assets.monitors.ash]
model = "ash.onnx"
[assets.monitors.loss]
calculator = "carbon_loss"
period = "200ms"
inputs = {{ carbon = "estimate" }}
parameters = {{ coal_ash = 19.6, heating_value = 20000 }}
"""


def write_model(path, gain):
    correction = Correction(
        gain=0.5, memory=HOUR, reach=None, gate=2, limit=5, spread=1, interval=1, max_age=HOUR, keep=HOUR
    )
    details = msgspec.to_builtins(Details(unit="%", spread=2.0, correction=correction))
    manifest = Manifest(
        task="soft_sensor",
        inputs=(Input("x"),),
        period=200 * MILLISECOND,
        window=1,
        outputs=("carbon",),
        details=details,
    )
    bundle.save(path, bundle.pack(linear_graph([[[gain]]]), manifest, np.ones((2, 1, 1))))


def test_the_bias_survives_a_restart_and_starts_afresh_with_a_new_model(tmp_path):
    write_model(tmp_path / "ash.onnx", 1.0)
    with Mosquitto(tmp_path) as broker, Daemon(tmp_path, CONFIG.format(url=broker.url)) as daemon:
        heard = broker.subscribe("plantwatch/#")

        def published(monitor="ash", **values):
            """The next result with these values."""
            heard.messages.clear()

            def found():
                results = (each for each in heard.results(f"plantwatch/unit1/{monitor}") if each.get("values"))
                return next(
                    (r for r in results if {k: r["values"][k] for k in values} == pytest.approx(values, 1e-3)), None
                )

            return wait_for(found, what=values)

        def measure(x):
            daemon.wait_ready()
            broker.publish("x", x)

        measure("1.5")
        sampled = published(carbon=1.5)
        assert (sampled["quality"], sampled["reason"], sampled["signal"]) == ("uncertain", "lab_overdue", "carbon")
        measure("3")
        published(carbon=3)
        broker.publish("lab/carbon", {"sample_time": sampled["time"], "value": 2.5})
        assert published(carbon=3.5, carbon_raw=3, carbon_lab=2.5, carbon_error=1)["quality"] == "good"
        measure("1.5")
        assert published("loss", efficiency_loss=0.6745)["quality"] == "good"

        daemon.stop(signal.SIGTERM)
        daemon.start()
        measure("4")
        published(carbon=4.5)
        plantwatch("lab", "add", daemon.path, "carbon", "0.5", "--time", sampled["time"])
        published(carbon=3.5, carbon_lab=0.5)

        write_model(tmp_path / "ash.onnx", 2.0)
        daemon.process.send_signal(signal.SIGHUP)
        published(carbon=8, carbon_bias=0, carbon_lab=0.5)
