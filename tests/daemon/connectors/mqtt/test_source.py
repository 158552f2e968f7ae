import asyncio
import time
from contextlib import suppress

import pytest
from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND, SECOND
from tests.daemon.connectors.mqtt.rigs import Heard, source
from tests.support import until

LEVEL = {"topic": "plant/{asset}/level"}
POWER = {"topic": "plant/{asset}", "field": "power"}
SETPOINT = {"topic": "plant/{asset}/setpoint", "max_age": "never"}


async def test_objects_bare_numbers_and_tags_under_a_wildcard(tmp_path, broker):
    flow = {"topic": "gateway/#", "tag": "{asset}.F", "time_field": "at"}
    async with source(tmp_path, {"url": broker.url}, power=POWER, level=LEVEL, flow=flow) as heard:
        broker.publish("plant/unit1", {"power": 900, "time": 1_700_000_000})
        broker.publish("plant/unit1/level", "12.5")
        broker.publish("gateway/7/tags", [{"tag": "unit1.F", "value": 3, "at": 1_700_000_001}])
        await heard.shows(power=900, level=12.5, flow=3)
        assert [heard.samples(name)[0].time // SECOND for name in ("power", "flow")] == [1_700_000_000, 1_700_000_001]


async def test_a_field_that_has_never_come_is_named(tmp_path, broker):
    async with source(tmp_path, {"url": broker.url}, power=POWER, flow=POWER | {"field": "flow"}) as heard:
        broker.publish("plant/unit1", {"power": 1, "Flow": 2})
        await heard.shows(power=1)
        assert heard.inbox.problems == {1: 'there is no field "flow"; did you mean "Flow"?'}
        broker.publish("plant/unit1", {"flow": 3})
        await heard.shows(flow=3)
        assert heard.inbox.problems == {}


async def test_a_retained_value_without_a_time_is_not_taken_as_fresh(tmp_path, broker):
    broker.publish("plant/unit1/level", "1", retain=True)
    broker.publish("plant/unit1/setpoint", "1", retain=True)  # nothing proves that its publisher lives
    broker.publish("plant/unit1", {"power": 900, "time": 1_700_000_000}, retain=True)
    async with source(tmp_path, {"url": broker.url}, level=LEVEL, power=POWER, setpoint=SETPOINT) as heard:
        broker.publish("plant/unit1/level", "2", retain=True)
        await heard.shows(level=2, setpoint="down")
        assert heard.values("level") == [2]
        assert [each.time for each in heard.samples("power")] == [1_700_000_000 * SECOND]
        assert heard.counts["retained"] == 2


@pytest.mark.parametrize("qos", [0, 1])
async def test_a_hundred_malformed_payloads_are_counted_and_logged_once(tmp_path, broker, caplog, qos):
    async with source(tmp_path, {"url": broker.url, "qos": qos}, power=POWER) as heard:
        for payload in [b'{"power": ', b"\xff", b"words", b"[" * 5000] * 25:
            broker.publish("plant/unit1", payload)
        broker.publish("plant/unit1", {"power": 1})
        await heard.shows(power=1)
    assert heard.counts == {"malformed": 100, "connects": 1}
    assert len(caplog.records) == 1


async def test_after_a_restart_with_the_same_client_id_only_the_new_topics_are_in_force(tmp_path, broker):
    settings = {"url": broker.url, "client_id": "edge", "qos": 1}
    async with source(tmp_path, settings, level={"topic": "old"}):
        pass
    async with source(tmp_path, settings, level={"topic": "new"}) as heard:
        topics, handle = [], heard.source.on_message
        heard.source.on_message = lambda message: (topics.append(message.topic), handle(message))
        broker.publish("old", "1")
        broker.publish("new", "2")
        await heard.shows(level=2)
    assert topics == ["new"]


async def test_a_heartbeat_keeps_an_on_change_value_good(tmp_path, broker):
    broker.publish("plant/unit1/setpoint", "50", retain=True)
    broker.publish("alive/unit1", "1", retain=True)  # an old beat proves nothing
    settings = {"url": broker.url, "heartbeat": "alive/{asset}", "heartbeat_timeout": "500ms"}
    async with source(tmp_path, settings, setpoint=SETPOINT) as heard:
        await until(lambda: heard.values("setpoint"))
        assert heard.state("setpoint") == "down"
        broker.publish("alive/unit1", "")
        await heard.shows(setpoint=50)
        await heard.shows(setpoint="down")
        broker.publish("plant/unit1/setpoint", "60")
        await until(lambda: 60 in heard.values("setpoint"))
        assert heard.state("setpoint") == "down"
        broker.publish("alive/unit1", "")
        await heard.shows(setpoint=60)


async def test_a_status_topic_speaks_for_its_publisher_but_not_for_changes_that_we_missed(tmp_path, broker):
    settings = {"url": broker.url, "status_topic": "state", "status_field": "up"}
    async with source(tmp_path, settings, setpoint=SETPOINT, level=LEVEL) as heard:
        broker.publish("state", {"up": True})
        broker.publish("plant/unit1/setpoint", "50")
        broker.publish("plant/unit1/level", "1")
        await heard.shows(setpoint=50, level=1)
        broker.publish("state", {"up": False})
        await heard.shows(setpoint="down", level="down")
        broker.publish("state", {"up": True})
        await heard.shows(setpoint=50, level=1)

        broker.restart()
        await until(lambda: heard.counts["connects"] == 2)
        broker.publish("state", {"up": True})
        await heard.shows(setpoint="down", level=1)
        broker.publish("plant/unit1/setpoint", "60")
        await heard.shows(setpoint=60)
        broker.publish("plant/unit1/setpoint", '{"value": 7')
        await heard.shows(setpoint="down")


async def test_an_on_change_value_is_not_good_while_the_broker_is_silent(tmp_path, broker, quick_probes):
    async with source(tmp_path, {"url": broker.url}, setpoint=SETPOINT) as heard:
        broker.publish("plant/unit1/setpoint", "50")
        await heard.shows(setpoint=50)
        with broker.frozen():
            await heard.shows(setpoint="down")
        await heard.shows(setpoint=50)
        assert heard.counts["connects"] == 1


@pytest.mark.parametrize("settings", [{}, {"time": "arrival", "qos": 1}])
async def test_what_waited_while_we_were_paused_does_not_look_fresh(tmp_path, broker, quick_probes, settings):
    async with source(tmp_path, {"url": broker.url} | settings, level=LEVEL) as heard:
        for value in range(300):
            broker.publish("plant/unit1/level", value)
        sent = time.time_ns()
        time.sleep(1)  # the pause itself
        await heard.shows(level=299)
        assert all(each.time < sent + 400 * MILLISECOND < each.arrival for each in heard.samples("level"))


async def test_five_times_more_than_we_can_read(tmp_path, broker, quick_probes):
    """Each payload is the time of its sending, so that the test knows how old it really is."""
    async with source(tmp_path, {"url": broker.url, "timeout": "2s"}, level=LEVEL) as heard:
        handle, waits = heard.source.on_message, []

        def labour(message):
            time.sleep(0.01)
            waits.append(time.time() - float(message.payload))
            handle(message)

        heard.source.on_message = labour
        flood = broker.subscribe().client

        def publish_until_we_give_up():
            while not heard.counts["timeouts"] and heard.inbox.up:
                flood.publish("plant/unit1/level", time.time())
                time.sleep(0.002)

        await asyncio.to_thread(publish_until_we_give_up)
        samples = heard.samples("level")
        assert heard.counts["timeouts"] == 1
        assert max(waits) > 1
        assert max(each.time / SECOND - each.value for each in samples) < 0.6

        await until(lambda: heard.counts["connects"] == 2)
        broker.publish("plant/unit1/level", "1")
        await heard.shows(level=1)
        assert heard.samples("level")[-1].time > time.time_ns() - 5 * SECOND


def test_a_message_that_was_read_before_a_tick_but_handled_after_it_arrives_after_it(tmp_path):
    """Or a replay of the recording would count it in a tick that it missed."""
    heard, message = Heard(tmp_path, {"url": "mqtt://host"}, level=LEVEL), MQTTMessage(topic=b"plant/unit1/level")
    heard.source.on_read(read := time.time_ns() - SECOND, 0)
    tick = time.time_ns()
    assert not heard.samples("level")
    message.payload = b"1"
    heard.source.on_message(message)
    (sample,) = heard.samples("level")
    assert sample.time == read and sample.arrival > tick


def test_an_unreadable_message_is_dated_with_those_that_were_read_with_it(tmp_path):
    heard = Heard(tmp_path, {"url": "mqtt://host"}, level=LEVEL | {"max_age": "never"})
    heard.inbox.drain()
    heard.source.on_read(read := time.time_ns(), 0)
    for payload in b"1", b"{", b"2":
        message = MQTTMessage(topic=b"plant/unit1/level")
        message.payload = payload
        with suppress(Malformed):
            heard.source.on_message(message)
    samples = heard.inbox.drain()
    assert samples.status.tolist() == [Status.GOOD, Status.LINK_DOWN, Status.GOOD] and set(samples.time) == {read}


@pytest.mark.parametrize("signal", [{}, {"topic": "a/#/b"}, {"topic": "a+"}, {"topic": "$share/g/a"}, {"topic": "a\0"}])
def test_a_topic_that_cannot_work_is_refused(tmp_path, signal):
    with pytest.raises(UserError, match="topic"):
        Heard(tmp_path, {"url": "mqtt://host"}, level=signal)
