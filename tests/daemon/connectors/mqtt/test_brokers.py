"""Brokers that drop, forget, refuse, or allow less than Mosquitto does by default."""

import asyncio
import shutil
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest

from plantwatch.connectors.link import Link
from plantwatch.connectors.mqtt import backfill
from plantwatch.connectors.mqtt.session import Session
from plantwatch.connectors.mqtt.settings import publishing_rate
from plantwatch.connectors.sink import SinkSettings
from plantwatch.state.outbox import Outbox, report_stranded
from plantwatch.values.settings import convert
from tests.daemon.connectors.mqtt.rigs import Heard, batch, results, running, sink, source
from tests.daemon.connectors.mqtt.test_connection import Collector
from tests.support import need, until
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import Proxy

OPEN = "allow_anonymous true\n"
SETPOINT = {"topic": "setpoint", "max_age": "never"}
old_and_new = pytest.mark.parametrize("new", [False, True], ids=["debian", "new"])


def flood(broker, topics, size=20_000, **options):
    """More than TCP's buffers hold."""
    client = broker.subscribe().client
    sent = [client.publish(topic, b"1".ljust(size), 1, **options) for topic in topics]
    sent[-1].wait_for_publish(30)


async def test_a_retained_online_counts_once_its_own_publisher_is_heard(tmp_path, broker):
    broker.publish("state", "online", retain=True)
    broker.publish("setpoint", "50", retain=True)
    settings = {"url": broker.url, "status_topic": "state"}
    async with source(tmp_path, settings, setpoint=SETPOINT, level={"topic": "all", "tag": "L"}) as heard:
        broker.publish("all", {"tag": "of another publisher", "value": 1})
        await until(lambda: heard.values("setpoint"))
        asked_after = time.monotonic()
        await until(lambda: heard.source._connection.lag.answered > asked_after)
        assert heard.state("setpoint") == "down"
        broker.publish("all", {"tag": "L", "value": 1})
        await heard.shows(setpoint=50, level=1)


@old_and_new
@pytest.mark.parametrize("qos", [0, 1])
async def test_a_change_that_the_broker_drops_in_a_stall_is_read_again(tmp_path, quick_probes, new, qos):
    with Mosquitto(tmp_path, OPEN + "max_queued_messages 100", new=new) as broker:
        signals = {"setpoint": SETPOINT, "unretained": SETPOINT | {"topic": "other"}, "level": {"topic": "level"}}
        async with source(tmp_path, {"url": broker.url, "qos": qos}, **signals) as heard:
            broker.publish("setpoint", "10", retain=True)
            broker.publish("other", "10")
            await heard.shows(setpoint=10, unretained=10)
            flood(broker, ["level"] * 1000)  # the loop is ours, so the source reads nothing meanwhile
            broker.publish("setpoint", "90", retain=True)
            broker.publish("other", "90")
            time.sleep(0.7)  # the stall itself
            await heard.shows(setpoint=90, unretained="down")
            assert len(heard.samples("level")) < 1000 and heard.counts["overflows"] == 1


async def test_the_link_says_while_it_is_behind(tmp_path, broker, quick_probes):
    async with Proxy(broker.port).running() as proxy:
        client = Collector(tmp_path, {"url": f"mqtt://127.0.0.1:{proxy.port}"}, "level")
        async with running(client):
            await until(lambda: client.link.up)
            proxy.flowing.clear()
            await until(lambda: client.link.lag > 0.5)
            proxy.flowing.set()
            await until(lambda: not client.link.lag)
            assert client.link.up and client.link.counts["connects"] == 1


@old_and_new
async def test_many_retained_topics_all_arrive_through_a_short_queue(tmp_path, new):
    topics = [f"plant/{number}" for number in range(1500)]
    with Mosquitto(tmp_path, OPEN + "max_queued_messages 150", new=new) as broker:
        flood(broker, topics, retain=True)
        client = Collector(tmp_path, {"url": broker.url}, *topics)
        client.on_message = lambda message: (client.messages.append(message.topic), time.sleep(0.0005))
        async with running(client):
            await until(lambda: client.link.up and len(client.messages) >= len(topics), 20)
    assert sorted(client.messages) == sorted(topics)


@pytest.mark.parametrize(("lost", "outcome"), [(1, ""), (99, "does not answer our subscription")])
async def test_a_lost_answer_to_a_subscription_is_asked_for_again(tmp_path, broker, quick_probes, lost, outcome):
    client = Collector(tmp_path, {"url": broker.url, "timeout": "2s"}, *map(str, range(20)))
    answer, sizes = client.connection._on_subscribe, []

    def lose(*arguments):
        sizes.append(len(arguments[3]))
        if len(sizes) > lost:
            answer(*arguments)

    client.connection._on_subscribe = lose
    async with running(client):
        await until(lambda: client.link.detail != "connecting")
        assert client.link.up == (not outcome) and outcome in client.link.detail
    assert max(sizes) == 8


@pytest.mark.parametrize("version", ["3.1.1", "auto"])
async def test_a_sink_works_with_a_broker_without_retain_or_qos_1(tmp_path, version, caplog, monkeypatch):
    monkeypatch.setattr("plantwatch.connectors.mqtt.connection.RETRY", (0.01, 0.02))
    pumps = batch("p1")
    with Mosquitto(tmp_path, OPEN + "retain_available false\nmax_qos 0") as broker:
        subscriber = broker.subscribe("plantwatch/p1/wear")
        async with sink(tmp_path, {"url": broker.url, "version": version}, [pumps]) as (out, link):
            await until(lambda: link.up)
            out.publish(results(pumps, 1))
            await until(subscriber.results)
    assert "Retain not supported" in caplog.text and "QoS not supported" in caplog.text
    assert "password" not in caplog.text


async def test_the_rate_is_kept(tmp_path, broker):
    pumps, subscriber = batch(*(f"p{number}" for number in range(60))), broker.subscribe("plantwatch/+/wear")
    async with sink(tmp_path, {"url": broker.url, "max_rate": 100}, [pumps]) as (out, link):
        await until(lambda: link.up)
        began = time.monotonic()
        out.publish(results(pumps, 1))
        await until(lambda: len(subscriber.messages) == 60)
        assert time.monotonic() - began > 0.49
    aws = convert({"kind": "mqtt", "url": "mqtts://example-ats.iot.eu-west-1.amazonaws.com"}, SinkSettings)
    assert publishing_rate(aws) < 100


async def test_a_session_that_the_broker_lost_is_reported_across_our_restarts(tmp_path, broker):
    async def lost():
        client = Collector(tmp_path, {"url": broker.url}, "lab", persistent=True)
        async with running(client):
            await until(lambda: client.link.up)
        return client.link.counts["sessions_lost"]

    assert [await lost(), await lost()] == [0, 0]
    broker.restart()
    assert [await lost(), await lost()] == [1, 0]


def test_a_session_that_is_granted_for_less_than_we_ask_is_reported(tmp_path, caplog):
    session = Session(["lab"], "mqtt://host", Link("source lab"), tmp_path)
    session.resume("edge", False, SimpleNamespace(SessionExpiryInterval=8 * 3600))
    assert "for only 8h" in caplog.text


async def test_a_ca_without_key_usage_works_where_python_is_strict(tmp_path, monkeypatch):
    """Mosquitto's manual makes one so, and Python is strict from 3.13."""
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, more in {"ca": "", "broker": signed}.items():
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        arguments = f"req -x509 {key} -out {name}.pem -subj /CN={name} {more}".split()
        subprocess.run([need("openssl"), *arguments], cwd=tmp_path, check=True, capture_output=True)
    with Mosquitto(tmp_path, f"{OPEN}certfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key") as broker:
        settings = {"url": f"mqtts://127.0.0.1:{broker.port}", "ca": str(tmp_path / "ca.pem")}
        heard = Heard(tmp_path, settings, level={"topic": "level"})
        async with running(heard.source):
            await until(lambda: heard.inbox.detail != "connecting")
            assert heard.inbox.up, heard.inbox.detail


@old_and_new
async def test_a_backfill_that_the_broker_refuses_is_kept(tmp_path, new, caplog, monkeypatch):
    monkeypatch.setattr(backfill, "RETRY", 0.1)
    rules = "".join(f"topic readwrite plantwatch/{each}\n" for each in ("status", "+/wear", "p1/wear/backfill"))
    (tmp_path / "rules").write_text(rules)
    pumps = batch("p1", "p2")
    with Mosquitto(tmp_path, f"{OPEN}acl_file {tmp_path}/rules", new=new) as broker:
        broker.stop()
        async with sink(tmp_path, {"url": broker.url}, [pumps]) as (out, link):
            for second in range(5):
                out.publish(results(pumps, second))
            broker.start()
            subscriber = broker.subscribe("plantwatch/+/wear/backfill")
            await until(lambda: link.counts["refused"] >= 15)
            assert link.backlog == 5 and len(subscriber.messages) == 5
            assert '"plantwatch/p2/wear/backfill": Not authorized' in caplog.text

            broker.stop()
            (tmp_path / "rules").write_text("topic readwrite #\n")
            broker.start()
            subscriber = broker.subscribe("plantwatch/p2/wear/backfill")
            await until(lambda: len(subscriber.messages) == 5 and not link.backlog)


async def test_live_results_and_events_that_the_broker_refuses_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "RETRY", 0.1)
    (tmp_path / "rules").write_text("topic readwrite plantwatch/status\n")
    pumps = batch("p1")
    with Mosquitto(tmp_path, f"{OPEN}acl_file {tmp_path}/rules") as broker:
        async with sink(tmp_path, {"url": broker.url}, [pumps]) as (out, link):
            await until(lambda: link.up)
            out.announce([SimpleNamespace(published=lambda: {"kind": "alert"})])
            await until(lambda: link.counts["refused"] >= 2)
            out.publish(results(pumps, 1))
            await until(lambda: link.backlog == 1)

            broker.stop()
            (tmp_path / "rules").write_text("topic readwrite #\n")
            broker.start()
            subscriber = broker.subscribe("plantwatch/p1/wear/backfill", "plantwatch/events")
            await until(lambda: len(subscriber.messages) == 2 and not link.backlog)


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""], ids=["says so", "hangs up"])
async def test_a_sink_falls_back_where_the_broker_speaks_no_mqtt_5(tmp_path, refusal):
    versions = []

    async def old_broker(reader, writer):
        connect = await reader.read(1000)
        versions.append(connect[connect.index(b"MQTT") + 4])
        writer.write(refusal if versions[-1] == 5 else b"\x20\x02\x00\x00")
        while versions[-1] == 4 and await reader.read(1000):
            pass
        writer.close()

    async with await asyncio.start_server(old_broker, "127.0.0.1") as server:
        url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with sink(tmp_path, {"url": url}, []) as (_, link):
            await until(lambda: link.up)
    assert versions == ([5, 4] if refusal else [5, 5, 5, 4])


async def test_what_is_on_the_wire_at_qos_0_when_the_connection_breaks_is_kept(tmp_path, broker):
    pumps = batch("p1")
    async with sink(tmp_path, {"url": broker.url, "qos": 0}, [pumps]) as (out, link):
        await until(lambda: link.up)
        out.publish(results(pumps, 0))
        assert await out._connection.deliver([])
        with broker.frozen():
            out.publish(results(pumps, 1))
            await until(lambda: not out._connection.queue)
            broker.stop()
        await until(lambda: not link.up)
        broker.start()
        subscriber = broker.subscribe("plantwatch/p1/wear/backfill")
        await until(lambda: subscriber.messages)
    assert [each["values"]["depth"] for each in subscriber.results("#")] == [1]


def test_an_outbox_outlives_its_folder_and_is_reported_once_its_sink_is_gone(tmp_path, caplog):
    async def fill():
        outbox = Outbox(tmp_path / "state/outbox-mqtt-old%20name.sqlite", 10**6)
        outbox.add([("a", b"1")])
        await outbox.open()
        shutil.rmtree(tmp_path / "state")
        outbox.add([("a", b"2")])
        await outbox.close()

    asyncio.run(fill())
    report_stranded(tmp_path / "state", {"old name": "mqtt"})
    assert "results wait" not in caplog.text
    report_stranded(tmp_path / "state", {"new": "mqtt"})
    assert "2 results wait" in caplog.text and 'sink "old name"' in caplog.text
