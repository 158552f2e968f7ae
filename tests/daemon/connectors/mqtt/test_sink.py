import json
from dataclasses import replace

import pytest

from plantwatch.config.bindings import Binding
from plantwatch.connectors.sink import SinkSettings
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert
from tests.daemon.connectors.mqtt.rigs import batch, results, sink
from tests.support import until


def depths(payloads):
    return [each["values"]["depth"] for each in payloads]


@pytest.mark.parametrize("settings", [{}, {"qos": 0}, {"version": "5"}])
async def test_results_are_retained_in_order_and_a_stop_flushes_them(tmp_path, broker, settings):
    pumps, subscriber = batch("p1", "p2"), broker.subscribe("#")
    async with sink(tmp_path, {"url": broker.url} | settings, [pumps]) as (out, _):
        await until(lambda: subscriber.payloads("plantwatch/status") == [b"online"])
        for second in range(100):
            out.publish(results(pumps, second))
        out.publish(replace(results(pumps, 99), repeat=True))
    await until(lambda: subscriber.payloads("plantwatch/status") == [b"online", b"offline"])
    assert depths(subscriber.results("plantwatch/p2/wear")) == list(range(100))
    retained = broker.retained()
    assert retained.keys() == {"plantwatch/p1/wear", "plantwatch/p2/wear", "plantwatch/status"}
    assert json.loads(retained["plantwatch/p1/wear"])["values"] == {"depth": 99}


async def test_the_will_of_a_shard(tmp_path, broker):
    subscriber = broker.subscribe("#")
    async with sink(tmp_path, {"url": broker.url}, [], shard=2) as (out, _):
        await until(lambda: subscriber.messages)
        out._connection.drop("as in a crash")
        await until(lambda: subscriber.payloads("plantwatch/status/2") == [b"online", b"offline", b"online"])


async def test_a_rename_leaves_no_ghost_whether_by_reload_or_restart(tmp_path, broker):
    async def shows(*topics):
        await until(lambda: broker.retained().keys() == set(topics))

    old, new = batch("old"), batch("new")
    async with sink(tmp_path, {"url": broker.url}, [old]) as (out, _):
        out.publish(results(old, 1))
        await shows("plantwatch/old/wear", "plantwatch/status")
        out.configure([new])
        out.publish(results(old, 2))  # was still being worked out
        out.publish(results(new, 2))
        await shows("plantwatch/new/wear", "plantwatch/status")
    async with sink(tmp_path, {"url": broker.url, "prefix": "site"}, [new]):
        await shows("site/status")


async def test_after_an_outage_the_newest_goes_first_and_the_rest_to_backfill(tmp_path, broker):
    pumps = batch("p1")
    async with sink(tmp_path, {"url": broker.url}, [pumps]) as (out, link):
        await until(lambda: link.up)
        with broker.frozen():
            out.publish(results(pumps, 0))  # sent, but never acknowledged
            await until(lambda: out._connection.queue._unacked)
            broker.stop()
        await until(lambda: not link.up)
        out.publish(results(pumps, 1))
    async with sink(tmp_path, {"url": broker.url}, [pumps]) as (out, link):
        await until(lambda: link.backlog == 2)
        for second in range(2, 700):
            out.publish(results(pumps, second))
        broker.start()
        subscriber = broker.subscribe("plantwatch/p1/#")  # the loop is ours, so the sink is still waiting
        await until(lambda: len(subscriber.messages) == 701 and link.backlog == 0)
    assert [each.topic for each in subscriber.messages] == ["plantwatch/p1/wear"] + [
        "plantwatch/p1/wear/backfill"
    ] * 700
    assert depths(subscriber.results("#")) == [699, *range(700)]
    assert broker.retained("plantwatch/p1/#").keys() == {"plantwatch/p1/wear"}


@pytest.mark.parametrize(
    ("sink_settings", "source_settings", "signal"),
    [
        ({}, {}, {"topic": "#"}),
        ({"prefix": "plant"}, {}, {"topic": "plant/{asset}/wear"}),
        ({}, {}, {"topic": "+/+/+/backfill"}),
        ({}, {"heartbeat": "plantwatch/status"}, {"topic": "a"}),
        ({"client_id": "edge"}, {"client_id": "edge"}, {"topic": "a"}),
        ({"kind": "sparkplug", "group": "G"}, {"kind": "sparkplug"}, {"node": "G/plantwatch/other", "metric": "m"}),
    ],
)
def test_a_config_that_would_hear_itself_is_refused(sink_settings, source_settings, signal):
    common = {"kind": "mqtt", "url": "mqtt://host"}
    settings = convert(common | sink_settings, SinkSettings)
    source = convert(common | source_settings, SourceSettings)
    with pytest.raises(UserError, match=r"matches the input topic|evict"):
        settings.check_loop([batch("p1")], source, [Binding("p1", "x", Signal(**signal))])
    settings.check_loop(
        [batch("p1")], convert(common, SourceSettings), [Binding("p1", "x", Signal(topic="plant/p1/x"))]
    )
