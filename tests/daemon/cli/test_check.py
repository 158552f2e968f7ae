"""`plantwatch check --connect`, on mistakes that people make."""

import threading
from datetime import datetime
from zoneinfo import ZoneInfo

from tests.support import plantwatch
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

CONFIG = """
{top}
sources.broker = {{ kind = "mqtt", url = "{url}" }}

[[assets]]
names = ["unit1"]
signals.a = {{ source = "broker", topic = "plant", field = "a" }}
monitors.sum.model = "sum.onnx"
"""


def test_local_times_without_a_zone_are_told_from_a_wrong_clock(tmp_path):
    summing_model(tmp_path / "sum.onnx")
    path, stop = tmp_path / "plant.toml", threading.Event()

    def gateway():
        while not stop.wait(0.2):
            broker.publish("plant", {"time": f"{datetime.now(ZoneInfo('Asia/Tokyo')):%FT%T.%f}", "a": 1})

    def check(top):
        path.write_text(CONFIG.format(top=top, url=broker.url))
        return plantwatch("check", path, "--connect", "--wait", "2", check=False).stdout

    with Mosquitto(tmp_path) as broker:
        (thread := threading.Thread(target=gateway)).start()
        try:
            assert "set the config's timezone" in check("")
            assert "samples arrive 0." in check('timezone = "Asia/Tokyo"')
        finally:
            stop.set()
            thread.join()
