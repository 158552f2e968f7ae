import struct
from dataclasses import replace

import pytest

from plantwatch.connectors.sparkplug import spb
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import Reason
from tests.daemon.connectors.mqtt.rigs import batch, npm_peer, results, sink
from tests.support import until

T = 1_800_000_000_000  # ms


@pytest.fixture
def settings(broker):
    return {"kind": "sparkplug", "url": broker.url, "group": "Plant"}


def by_name(message):
    return {metric["name"]: metric["value"] for metric in message["metrics"]}


def quality(message, name):
    return next(m["properties"]["Quality"]["value"] for m in message["metrics"] if m["name"] == name)


async def test_an_npm_host_follows_births_data_a_rebirth_a_reload_and_the_death(tmp_path, broker, settings):
    fields = [Field("label", labels=("fine", "worn")), Field("depth", "mm"), Field("odds", keys=("fine", "worn"))]
    pump, values = batch("p1", fields=fields), {"label": 1, "depth": 0.5, "odds": [0.25, 0.75]}
    with npm_peer("sparkplug-host.js", broker.url) as host:
        lines = iter(range(1, 99))

        async def expect(tail, seq):
            number = next(lines)
            await until(lambda: len(host.lines) > number)
            message = host.lines[number]
            assert (message["topic"], message.get("seq")) == (f"spBv1.0/Plant/{tail}", seq)
            assert message["qos"] == tail.startswith("NDEATH")
            return message

        async with sink(tmp_path, settings, [pump]) as (out, _):
            assert by_name(await expect("NBIRTH/plantwatch", 0)) == {"bdSeq": 0, "Node Control/Rebirth": False}
            birth = await expect("DBIRTH/plantwatch/p1", 1)
            assert (by_name(birth)["wear/values/depth"], quality(birth, "wear/values/depth")) == (None, 0)
            assert birth["metrics"][6]["properties"]["engUnit"]["value"] == "mm"

            out.publish(results(pump, 0, **values))
            good = await expect("DDATA/plantwatch/p1", 2)
            assert by_name(good) == {
                "wear/quality": "good",
                "wear/reason": None,
                "wear/signal": None,
                "wear/model": "9f2c1a7e",
                "wear/valid_until": T + 6000,
                "wear/values/label": "worn",
                "wear/values/depth": 0.5,
                "wear/values/odds/fine": 0.25,
                "wear/values/odds/worn": 0.75,
            }
            assert by_name(good).keys() == by_name(birth).keys()
            assert {metric["timestamp"] for metric in good["metrics"]} == {T}
            out.publish(results(pump, 1, **values | {"depth": 0.6}))
            assert by_name(await expect("DDATA/plantwatch/p1", 3)) == {
                "wear/valid_until": T + 7000,
                "wear/values/depth": 0.6,
            }
            out.publish(results(pump, 2, Reason.FILLED, **values))
            assert quality(await expect("DDATA/plantwatch/p1", 4), "wear/values/label") == 500
            out.publish(results(pump, 3, Reason.STALE, **values))
            bad = await expect("DDATA/plantwatch/p1", 5)
            assert [value for name, value in by_name(bad).items() if "/values/" in name] == [None] * 4
            assert (by_name(bad)["wear/reason"], by_name(bad)["wear/signal"], quality(bad, "wear/values/depth")) == (
                "stale",
                "flow",
                0,
            )

            rebirth = {"name": "Node Control/Rebirth", "type": "Boolean", "value": True}
            host.tell("spBv1.0/Plant/NCMD/plantwatch", {"timestamp": T, "metrics": [rebirth]})
            await expect("NCMD/plantwatch", None)
            assert by_name(await expect("NBIRTH/plantwatch", 0))["bdSeq"] == 0
            assert by_name(await expect("DBIRTH/plantwatch/p1", 1)) == by_name(bad)

            out.configure([pump := batch("p1", fields=fields)])  # a reload that changes nothing says nothing
            out.publish(replace(results(pump, 3, Reason.STALE, **values), repeat=True))
            out.configure([batch("p2")])
            await expect("DDEATH/plantwatch/p1", 2)
            await expect("NBIRTH/plantwatch", 0)
            await expect("DBIRTH/plantwatch/p2", 1)

            out._connection.drop("as in a crash")
            assert by_name(await expect("NDEATH/plantwatch", None)) == {"bdSeq": 0}
            assert by_name(await expect("NBIRTH/plantwatch", 0))["bdSeq"] == 1
            await expect("DBIRTH/plantwatch/p2", 1)
        assert by_name(await expect("NDEATH/plantwatch", None)) == {"bdSeq": 1}
        async with sink(tmp_path, settings, []):
            assert by_name(await expect("NBIRTH/plantwatch", 0))["bdSeq"] == 2


async def test_it_waits_for_its_primary_host_and_then_sends_the_backlog_as_history(tmp_path, broker, settings):
    pump, heard = batch("p1", fields=[Field("depth", steps=2)]), broker.subscribe("spBv1.0/Plant/#")
    broker.publish("spBv1.0/STATE/scada", {"online": False, "timestamp": 1}, retain=True)
    async with sink(tmp_path, settings | {"primary_host": "scada"}, [pump]) as (out, link):
        await until(lambda: link.up)
        for second in range(300):
            out.publish(results(pump, second, depth=[second, 0.5]))
        heard.sync()
        assert not heard.messages

        broker.publish("spBv1.0/STATE/scada", {"online": True, "timestamp": 3})
        broker.publish("spBv1.0/STATE/scada", {"online": False, "timestamp": 2})  # an old will
        await until(lambda: len(heard.messages) == 302)
        payloads = [spb.decode(each) for each in heard.payloads()]
        assert [each.seq for each in payloads] == [n % 256 for n in range(302)]
        depths = [each.metrics[-1] for each in payloads[1:]]
        assert [struct.unpack("<2d", each.bytes_value)[0] for each in depths] == [299, *range(300)]
        assert [each.is_historical for each in depths] == [False] + [True] * 300

        broker.publish("spBv1.0/STATE/scada", {"online": False, "timestamp": 3})
        await until(lambda: heard.payloads("spBv1.0/Plant/NDEATH/plantwatch"))


@pytest.mark.parametrize(("version", "deaths"), [("3.1.1", 1), ("5", 2)])
async def test_under_mqtt_5_a_stop_disconnects_with_the_will(tmp_path, broker, settings, version, deaths):
    subscriber = broker.subscribe("spBv1.0/Plant/#")
    async with sink(tmp_path, settings | {"version": version}, []):
        await until(lambda: subscriber.messages)
    await until(lambda: len(subscriber.payloads("spBv1.0/Plant/NDEATH/#")) >= deaths)
    subscriber.sync()
    assert len(subscriber.payloads("spBv1.0/Plant/NDEATH/#")) == deaths


async def test_ignitions_own_codes(tmp_path, broker, settings):
    pump, subscriber = batch("p1"), broker.subscribe("spBv1.0/Plant/#")
    async with sink(tmp_path, settings | {"quality_codes": "ignition"}, [pump]) as (out, _):
        await until(lambda: len(subscriber.messages) == 2)
        out.publish(results(pump, 1, Reason.UNCERTAIN_INPUT))
        await until(lambda: len(subscriber.messages) == 3)
    depths = [spb.decode(each.payload).metrics[-1] for each in subscriber.messages[1:3]]
    assert [spb.read_properties(each.properties)["Quality"] for each in depths] == [2**32 - 2147483136, 1073742080]
