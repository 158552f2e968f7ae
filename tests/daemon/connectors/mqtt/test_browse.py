import asyncio
import tomllib

import pytest

from plantwatch.connectors.mqtt.browse import browse_broker
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.browse import find_metrics
from plantwatch.connectors.sparkplug.spb import NAMESPACE
from plantwatch.values.errors import UserError
from tests.daemon.connectors.mqtt.rigs import source


async def test_its_lines_can_be_pasted_and_then_read_the_same_values(tmp_path, broker):
    payloads = {
        "plant/a": {"timestamp": 1_700_000_000, "power": 1, "motor": {"amps": [2]}, "state": "running"},
        "plant/b": {"power": 3, 'odd"\x1b\n': {"value": 4, "quality": "good"}},
        "plant/level": "5",
        "gateway": [{"tag": "FT1.PV", "value": 6, "time": 1_700_000_000}],
        "picture": b"\xff\xd8",
    }
    for topic, payload in payloads.items():
        broker.publish(topic, payload, retain=True)
    birth = spb.Payload(metrics=[{"name": "Inputs/Trim", "datatype": 2, "int_value": 0xFFA9}])
    broker.publish("spBv1.0/Plant/DBIRTH/Gateway/p1", birth.SerializeToString(), retain=True)

    lines = await browse_broker(
        BrokerSourceSettings(kind="mqtt", url=broker.url), seconds=0.5, namespaces={NAMESPACE: find_metrics}
    )
    assert all(line.isprintable() for line in lines)
    signals = tomllib.loads("\n".join(lines))
    assert signals.pop("Inputs_Trim") == {"source": "sparkplug", "node": "Plant/Gateway/p1", "metric": "Inputs/Trim"}
    assert any("# -87" in line for line in lines)
    async with source(tmp_path, {"url": broker.url}, **signals) as heard:
        for topic, payload in payloads.items():
            broker.publish(topic, payload)
        await heard.shows(level=5)
        assert sorted(heard.state(name) for name in signals) == [1, 2, 3, 4, 5, 6]


def test_a_broker_that_is_down_is_one_error(broker):
    broker.stop()
    with pytest.raises(UserError, match="cannot connect"):
        asyncio.run(browse_broker(BrokerSourceSettings(kind="mqtt", url=broker.url)))
