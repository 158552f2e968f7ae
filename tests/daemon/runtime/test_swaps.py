"""A new model in the real daemon, by the command and by a plain copy."""

import json
import shutil

import numpy as np

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from tests.daemon.cli.test_swap import swap
from tests.daemon.runtime.test_service import PERIOD, config, next_result, sending
from tests.support import wait_for
from tests.support.daemon import Daemon
from tests.support.models import linear_graph
from tests.support.mosquitto import Mosquitto

MONITOR = '{ model = "sum.onnx", alerts = [{ output = "label", is = "up" }] }'


def labeller(path, sharpness, window):
    """The label is the sign of the newest sample. Gives its id."""
    weights = np.zeros((window, 1, 2))
    weights[-1] = -sharpness, sharpness
    details = {"scores": "logits"}
    manifest = Manifest(
        task="classify", inputs=(Input("a"),), period=PERIOD, window=window, labels=("down", "up"), details=details
    )
    return bundle.save(path, bundle.pack(linear_graph(weights), manifest, np.ones((2, window, 1)))).id


def test_a_label_and_its_alert_outlast_every_way_to_swap(tmp_path):
    def runs(model):
        return next_result(heard, lambda each: each["model"] == model and each["values"].get("label") == "up")

    def alerts():
        return [(each["id"], each["end"]) for each in json.loads(daemon.get("/api/events?kind=alert")[1])["events"]]

    first, second, third = (
        labeller(tmp_path / name, *each)
        for name, *each in [("sum.onnx", 2, 1), ("second.onnx", 3, 5), ("third.onnx", 4, 2)]
    )
    with Mosquitto(tmp_path) as broker, sending(broker):
        heard = broker.subscribe("plantwatch/x/sum")
        with Daemon(tmp_path, config(broker, max_age="1h").replace('{ model = "sum.onnx" }', MONITOR)) as daemon:
            runs(first)
            firing = wait_for(alerts)
            assert swap(daemon.path, tmp_path / "second.onnx") == 0
            runs(second)
            wait_for(lambda: len(list(tmp_path.glob("state/models/*/*.onnx"))) == 2)

            daemon.stop()
            shutil.copy(tmp_path / "third.onnx", tmp_path / "sum.onnx")
            daemon.start()
            runs(third)
            wait_for(lambda: {path.name[:8] for path in tmp_path.glob("state/models/*/*.onnx")} == {second, third})
            assert swap(daemon.path, "--back") == 0
            runs(second)
            assert alerts() == firing and [end for _, end in firing] == [None]
