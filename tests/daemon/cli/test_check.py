"""`plantwatch check --connect`, on mistakes that people make."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tests.support import plantwatch
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import Plant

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


def test_what_check_prints_for_one_slow_device_can_be_pasted(tmp_path):
    summing_model(tmp_path / "sum.onnx")
    path, stop = tmp_path / "plant.toml", threading.Event()

    def gateways():
        while not stop.wait(0.2):
            for asset, behind in ("unit1", 0), ("unit2", 3600):
                broker.publish(asset, {"time": time.time() - behind, "a": 1})

    with Mosquitto(tmp_path) as broker:
        config = f"""
            [sources.broker]
            kind = "mqtt"
            url = "{broker.url}"
            lateness = "2s"
            [[assets]]
            names = ["unit1", "unit2"]
            signals.a = {{ source = "broker", topic = "{{asset}}", field = "a" }}
            monitors.sum.model = "sum.onnx"
        """
        path.write_text(config)
        (thread := threading.Thread(target=gateways)).start()
        try:
            advice = plantwatch("check", path, "--connect", "--wait", "3", check=False).stdout.split("keys there.")[1]
            assert "[sources.broker.assets.unit2]" in advice
            assert "unit1" not in advice and "timezone" not in advice
            path.write_text(config + advice)
            plantwatch("check", path, "--connect")
        finally:
            stop.set()
            thread.join()


async def test_an_opc_ua_server_an_hour_ahead_gets_an_offset_and_no_time_zone(tmp_path):
    summing_model(tmp_path / "sum.onnx")
    path = tmp_path / "plant.toml"

    async def check(*options):
        done = asyncio.create_task(asyncio.to_thread(plantwatch, "check", path, "--connect", *options, check=False))
        while not (await asyncio.wait([done], timeout=0.2))[0]:
            await plant.set("a", time.time() % 1, SourceTimestamp=datetime.now(UTC) + timedelta(hours=1))
        return done.result()

    async with Plant({"a": 0.0}) as plant:
        config = f"""
            [[assets]]
            names = ["unit1"]
            signals.a = {{ source = "dcs", node = "nsu=urn:plant;s=a" }}
            monitors.sum.model = "sum.onnx"
            [sources.dcs]
            kind = "opcua"
            url = "{plant.url}"
            security = "none"
            lateness = "2s"
        """
        path.write_text(config)
        advice = (await check("--wait", "4")).stdout.split("[sources.dcs]")[1]
        assert "timezone" not in advice
        path.write_text(config + advice)
        assert (await check()).returncode == 0
