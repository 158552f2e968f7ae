"""The whole daemon between two OPC UA links."""

import asyncio
import time

from asyncua import Client

from plantwatch.values.times import SECOND
from tests.support import free_port, plantwatch, until
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.opcua import Plant

CONFIG = """
[sources.dcs]
kind = "opcua"
url = "{url}"
security = "none"
sampling = "50ms"
publishing = "50ms"

[sinks.scada]
kind = "opcua"
listen = "127.0.0.1:{port}"

[[assets]]
names = ["u1", "u2"]
signals.a = {{ source = "dcs", node = "nsu=urn:plant;s={{asset}}.a" }}
monitors.sum = {{ model = "sum.onnx" }}
"""


class Seen(list):
    def datachange_notification(self, node, value, data):
        self.append((value, data.monitored_item.Value.StatusCode.name))


async def test_tags_in_and_results_out(tmp_path):
    summing_model(tmp_path / "sum.onnx", window=10, period=100_000_000, gain=2)
    port, seen, reasons = free_port(), Seen(), Seen()
    async with Plant({"u1.a": 1.0}) as plant:
        with Daemon(tmp_path, CONFIG.format(url=plant.url, port=port)) as daemon:
            await asyncio.to_thread(daemon.wait_ready)
            async with Client(f"opc.tcp://127.0.0.1:{port}") as client:
                for handler, node in (seen, "u1/sum/now"), (reasons, "u1/sum/_reason"):
                    subscription = await client.create_subscription(20, handler)
                    await subscription.subscribe_data_change(client.get_node(f"ns=2;s={node}"))
                await until(lambda: (2, "Good") in seen)
                assert await client.get_node("ns=2;s=u2/sum/_reason").read_value() == "bad_input"

                # The gap shows for as long as it is in the window, and no number is made up.
                await plant.set("u1.a", None, 0x808C0000)
                await until(lambda: seen[-1] == (None, "BadSensorFailure"))
                reasons.clear()
                await plant.set("u1.a", 5.0)
                await until(lambda: seen[-1] == (10, "Good"))
                assert {"gap", "filled"} & {reason for reason, _ in reasons}
                assert {value for value, _ in seen} == {None, 2, 10}

                checked = await asyncio.to_thread(plantwatch, "check", daemon.path, "--connect", check=False)
                assert "BadNodeIdUnknown" in checked.stdout

                await plant.stop()
                await until(lambda: seen[-1] == (None, "BadNoCommunication"))
            assert daemon.stop() == 0


async def test_a_first_start_and_an_outage_are_filled_from_history(tmp_path):
    """Live, the window would take an hour to fill."""
    summing_model(tmp_path / "sum.onnx", window=3600)
    port, seen = free_port(), Seen()

    async def store():
        now = time.time_ns()
        past = [(now - ago * SECOND, 1.0) for ago in range(4000, -600, -1)]
        for name in "u1.a", "u2.a":
            await plant.store(name, past)

    async with Plant({"u1.a": 1.0, "u2.a": 1.0}) as plant:
        await store()
        with Daemon(tmp_path, CONFIG.format(url=plant.url, port=port)) as daemon:
            await asyncio.to_thread(daemon.wait_ready)
            async with Client(f"opc.tcp://127.0.0.1:{port}", timeout=60, watchdog_intervall=60) as client:
                subscription = await client.create_subscription(20, seen)
                await subscription.subscribe_data_change(client.get_node("ns=2;s=u2/sum/total"))
                await until(lambda: (3600, "Good") in seen, 90)

                await plant.stop()
                await until(lambda: seen[-1] == (None, "BadNoCommunication"), 90)
                await plant.start({"u1.a": 1.0, "u2.a": 1.0})
                await store()
                await until(lambda: seen[-1] == (3600, "Good"), 90)
                assert {value for value, _ in seen} == {None, 3600}
