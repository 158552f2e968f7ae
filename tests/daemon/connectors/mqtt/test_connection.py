import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.client_id import client_id
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.handler import Handler
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.sink import SinkSettings
from plantwatch.connectors.source import SourceSettings
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert
from tests.daemon.connectors.mqtt.rigs import Heard, running, source
from tests.support import free_port, need, until
from tests.support.mosquitto import Mosquitto

LEVEL = {"topic": "plant/level"}
versions = pytest.mark.parametrize("version", ["3.1.1", "5"])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority, the certificates that it signed for a broker and a client, a stranger's, and a password."""
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    authority = "-addext keyUsage=keyCertSign,digitalSignature"
    for name, more in {"ca": authority, "stranger": authority, "broker": signed, "client": signed}.items():
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        arguments = f"req -x509 {key} -out {name}.pem -subj /CN={name} {more}".split()
        subprocess.run([need("openssl"), *arguments], cwd=folder, check=True, capture_output=True)
    subprocess.run([need("mosquitto_passwd"), "-b", "-c", folder / "passwords", "edge", "s3cret ü"], check=True)
    (folder / "password").write_text("s3cret ü\r\n", encoding="utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def secured(keys):
    config = f"cafile {keys}/ca.pem\ncertfile {keys}/broker.pem\nkeyfile {keys}/broker.key\nrequire_certificate true"
    with Mosquitto(keys, f"{config}\npassword_file {keys}/passwords") as broker:
        files = {"ca": "ca.pem", "certificate": "client.pem", "private_key": "client.key", "password_file": "password"}
        login = {"url": f"mqtts://127.0.0.1:{broker.port}", "username": "edge"}
        yield login | {key: str(keys / name) for key, name in files.items()}


class Collector(Handler):
    def __init__(self, folder, settings, *filters, **options):
        self.messages, self.link = [], Link("source lab")
        settings = convert({"kind": "mqtt"} | settings, SourceSettings)
        self.connection = Connection(settings, self.link, Context(folder), self, filters=filters, **options)
        self.run = self.connection.run

    def on_message(self, message):
        self.messages.append(message)


@versions
async def test_tls_with_a_client_certificate_and_a_password(tmp_path, secured, version):
    client = Collector(tmp_path, secured | {"version": version}, "echo")
    payloads = [b"x" * 300_000, *(b"%d" % n for n in range(200))]
    async with running(client):
        await until(lambda: client.link.up)
        assert await client.connection.deliver([("echo", each, 1, False) for each in payloads])
        await until(lambda: len(client.messages) == len(payloads))
    assert [each.payload for each in client.messages] == payloads
    assert client.link.counts == {"connects": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {"ca": None}, "certificate is not trusted"),
        (lambda given: {"ca": given["ca"].replace("ca.pem", "stranger.pem")}, "certificate is not trusted"),
        (lambda given: {"url": given["url"].replace("127.0.0.1", "localhost")}, "Hostname mismatch"),
        (lambda given: {"certificate": None, "private_key": None}, "client certificate"),
        (lambda given: {"password_file": None, "password_env": "WRONG"}, "refuses us: Not authorized"),
        (
            lambda given: (
                {"url": given["url"].replace("mqtts", "mqtt")} | dict.fromkeys(["ca", "certificate", "private_key"])
            ),
            "wants TLS",
        ),
    ],
)
async def test_a_refusal_says_why(tmp_path, secured, change, message, monkeypatch, caplog):
    monkeypatch.setenv("WRONG", "hunter2")
    client = Collector(tmp_path, secured | change(secured), "echo")
    async with running(client):
        await until(lambda: client.link.detail != "connecting")
    assert message in client.link.detail
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "mqtt://me:hunter2@host"}, "may not hold a login"),
        ({"url": "host:1883"}, "not a broker's url"),
        ({"url": "mqtt://host:port"}, "not a broker's url"),
        ({"ca": "ca.pem"}, "need TLS"),
        ({"url": "mqtts://host", "ca": "missing.pem"}, "missing.pem: No such file"),
        ({"url": "mqtts://host", "ca": __file__}, "no certificate in PEM form"),
        ({"url": "mqtts://host", "certificate": __file__}, "a certificate and its own key"),
        ({"username": "me", "password_env": "hunter2"}, "variable that is set"),
        ({"password_env": "HOME"}, 'needs a "username"'),
        ({"heartbeat": "plant/#"}, "may not hold"),
    ],
)
def test_mistakes_are_found_without_the_network(tmp_path, settings, message):
    with pytest.raises(UserError, match=message) as error:
        Heard(tmp_path, {"url": "mqtt://host"} | settings, level=LEVEL)
    assert "hunter2" not in str(error.value)


def test_client_ids_cannot_clash(tmp_path):
    settings = convert({"kind": "mqtt", "url": "mqtt://host"}, SinkSettings)

    def made(folder="a", name="sink results", settings=settings, **context):
        return client_id(settings, Context(tmp_path / folder, **context), name, persistent=False)

    named = BrokerSourceSettings(kind="mqtt", url="mqtt://host", client_id="edge")
    ids = [made(), made("b"), made(name="sink other"), made(shard=0), made(shard=1), made(probe=True)]
    ids += [made(settings=named), made(settings=named, shard=1), made(settings=named, probe=True)]
    assert len(set(ids)) == len(ids)
    assert made() == ids[0] and len(ids[0]) == 23 and ids[0].isalnum()


@versions
async def test_it_starts_without_a_broker_and_follows_it_through_a_restart(tmp_path, broker, version):
    broker.stop()
    heard = Heard(tmp_path, {"url": broker.url, "version": version}, level=LEVEL)
    async with running(heard.source):
        await until(lambda: "cannot connect" in heard.inbox.detail)
        for value in 1, 2:
            broker.start()
            await until(lambda: heard.inbox.up)
            broker.publish("plant/level", value)
            await heard.shows(level=value)
            broker.stop()
            await heard.shows(level="down")


async def test_a_silent_broker_is_given_up_without_blocking_the_loop(tmp_path, broker, quick_probes):
    async with source(tmp_path, {"url": broker.url, "timeout": "2s"}, level=LEVEL) as heard:
        with broker.frozen():
            await heard.shows(level="down")
            assert "no answer for 2s" in heard.inbox.detail
        await until(lambda: heard.inbox.up)


async def test_a_broker_that_ignores_needless_unsubscribes_is_not_taken_for_silent(tmp_path, quick_probes):
    port = free_port()
    script = f"import iotcore, sys; broker = iotcore.Broker({port}, '127.0.0.1'); broker.start(); sys.stdin.read()"
    client = Collector(tmp_path, {"url": f"mqtt://127.0.0.1:{port}", "timeout": "2s"}, "echo")
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE):
        async with running(client):
            await until(lambda: client.link.up)
            past_the_timeout = time.monotonic() + 2.5
            await until(lambda: time.monotonic() > past_the_timeout and not client.connection.lag.seconds, 10)
            assert await client.connection.deliver([("echo", b"1", 1, False)])
            await until(lambda: client.messages)
    assert client.link.counts == {"connects": 1}


@versions
async def test_a_refused_subscription_is_named(tmp_path, version, caplog):
    plugin = need(
        "Mosquitto's dynamic security plugin", list(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"))
    )[0]
    rules = {
        "defaultACLAccess": {
            "publishClientSend": False,
            "publishClientReceive": True,
            "subscribe": False,
            "unsubscribe": False,
        },
        "roles": [{"rolename": "reader", "acls": [{"acltype": "subscribePattern", "topic": "plant/#", "allow": True}]}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "reader"}]}],
        "anonymousGroup": "all",
    }
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    with Mosquitto(
        tmp_path, f"allow_anonymous true\nplugin {plugin}\nplugin_opt_config_file {tmp_path}/rules.json"
    ) as broker:
        settings = {"url": broker.url, "version": version}
        some, none = Collector(tmp_path, settings, "plant/a", "secret/b"), Collector(tmp_path, settings, "secret/c")
        async with running(some), running(none):
            await until(lambda: some.link.up and none.link.detail != "connecting")
            assert some.link.counts["refused"] == 1 and '"secret/b"' in caplog.text
            assert not none.link.up and '"secret/c"' in none.link.detail
            await some.connection.deliver([("plant/a", b"1", 1, False)])
            assert some.link.counts["refused"] == (2 if version == "5" else 1)  # only MQTT 5 tells


@versions
async def test_a_persistent_session_keeps_what_was_not_acknowledged(tmp_path, broker, version):
    async def session(*filters, publish=(), acked=()):
        client = Collector(tmp_path, {"url": broker.url, "version": version}, *filters, persistent=True)
        async with running(client):
            await until(lambda: client.link.up)
            for payload in *publish, "end":
                broker.publish(filters[0], payload)
            await until(lambda: sum(each.payload == b"end" and not each.dup for each in client.messages))
            for message in client.messages:
                if acked == "all" or message.payload.decode() in acked:
                    client.connection.ack(message)
        return [each.payload.decode() for each in client.messages if each.payload != b"end"]

    assert await session("lab/a", "old/#", publish=["1", "2"], acked=["1"]) == ["1", "2"]
    broker.publish("lab/a", "while away")
    broker.publish("old/x", "no longer wanted")
    assert await session("lab/a", acked="all") == ["2", "while away"]
    assert await session("lab/a", acked="all") == []


async def test_the_send_queue_is_bounded_and_gives_back_what_it_holds(tmp_path, broker):
    client = Collector(tmp_path, {"url": broker.url})
    client.on_down = (returned := []).extend
    async with running(client):
        await until(lambda: client.link.up)
        with broker.frozen():
            sent = []
            while client.connection.send(batch := [("big", b"%d" % len(sent) + bytes(1 << 20), 1, False)]):
                sent += batch
                assert len(sent) < 100  # 32 in the queue, up to 25 with paho, and what the sockets hold
                await asyncio.sleep(0)
    assert returned == sent
    assert "more slowly" in client.link.detail
