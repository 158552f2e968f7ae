"""Every way of reading results tells the same story of each machine, across a reload and a restart."""

import json
import random
import signal
from urllib.parse import urlencode

import pytest
from asyncua.sync import Client

from plantwatch.connectors.opcua.layout import node_id
from plantwatch.connectors.sparkplug import spb
from tests.support import free_port, plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.mosquitto import Mosquitto
from tests.support.random_plant import ASSETS, random_plant

LINKS = """
recording = {{}}
sources.in = {{ kind = "mqtt", url = "{url}" }}
sinks.mqtt = {{ kind = "mqtt", url = "{url}" }}
sinks.sparkplug = {{ kind = "sparkplug", url = "{url}", group = "Results" }}
sinks.opcua = {{ kind = "opcua", listen = "127.0.0.1:{port}" }}
"""


def playing(broker):
    messages = {f"plant/{asset}": json.dumps({"a": value, "one": 1}) for asset, value in ASSETS.items()}
    return broker.repeating(0.1, lambda _: messages)


def told_by(records, stories):
    """The model and the value of the last record of each monitor."""
    last = {(each["asset"], each["monitor"]): each for each in records}
    return {
        key: (last[key]["model"], last[key]["values"].get(story.output))
        for key, story in stories.items()
        if key in last
    }


def api(daemon, **query):
    status, text = daemon.get("/api?" + urlencode({"limit": 200} | query))
    assert status == 200
    return json.loads(text)["monitors"]


def metrics(daemon):
    numbers = {
        (s.labels["asset"], s.labels["monitor"], s.labels["output"]): s.value for s in daemon.series("plantwatch_value")
    }
    labels = [each.labels for each in daemon.series("plantwatch_label") if each.value]
    return numbers | {(each["asset"], each["monitor"], each["output"]): each["label"] for each in labels}


def opcua(port, stories):
    with Client(f"opc.tcp://127.0.0.1:{port}") as client:

        def read(*path):
            return client.get_node(node_id(path)).read_data_value(raise_on_bad_status=False).Value.Value

        return {key: (read(*key, "_model"), read(*key, story.output)) for key, story in stories.items()}


def sparkplug(host, stories):
    """As a host would hold it, from the births and the changes since."""
    held = {}
    for topic, payload, _ in list(host.messages):
        _, _, kind, _, *device = topic.split("/")
        if kind == "NBIRTH":
            held.clear()
        for metric in spb.decode(payload).metrics if device else ():
            if not metric.is_historical:
                held[device[0], metric.name] = metric.string_value or metric.double_value
    return {
        (asset, monitor): (held.get((asset, f"{monitor}/model")), held.get((asset, f"{monitor}/values/{story.output}")))
        for (asset, monitor), story in stories.items()
    }


def agree(read, expected):
    """Wait for it, and show the difference if it does not come."""
    try:
        wait_for(lambda: read() == expected)
    except AssertionError:
        assert read() == expected


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_tells_the_same_story(tmp_path, seed):
    draw, port = random.Random(seed), free_port()

    def check(stories):
        subscriber = broker.subscribe("plantwatch/+/+")
        expected = {key: (story.model, story.value) for key, story in stories.items()}
        agree(lambda: told_by([each for each in subscriber.results() if each["time"] > since], stories), expected)
        agree(lambda: told_by(api(daemon), stories), expected)
        agree(
            lambda: metrics(daemon).items() >= {(*key, s.output): s.value for key, s in stories.items()}.items(), True
        )
        daemon.wait_ready()
        agree(lambda: opcua(port, stories), expected)
        agree(lambda: sparkplug(host, stories), expected)

        alerts = {key for key, story in stories.items() if story.alert}
        agree(lambda: {(each["asset"], each["monitor"]) for each in api(daemon, state="alert")}, alerts)
        agree(lambda: {(each["asset"], each["monitor"]) for each in api(daemon) if each["alerts"]}, alerts)
        assert {(each["asset"], each["monitor"]) for each in api(daemon)} == stories.keys()
        for word in "boiler1", "état", "泵":
            found = {(each["asset"], each["monitor"]) for each in api(daemon, q=word)}
            assert found == {key for key in stories if word in " ".join(key)}
        return expected, alerts

    with Mosquitto(tmp_path) as broker, playing(broker):
        links, host, since = LINKS.format(url=broker.url, port=port), broker.subscribe("spBv1.0/#"), ""
        tables, stories = random_plant(tmp_path, draw)
        with Daemon(tmp_path, links + tables) as daemon:
            check(stories)

            tables, stories = random_plant(tmp_path, draw)
            daemon.write(links + tables)
            daemon.process.send_signal(signal.SIGHUP)
            wait_for(lambda: daemon.metric("plantwatch_reloads_total"))
            check(stories)

            assert daemon.stop() == 0
            since = max(
                each["time"] for each in map(json.loads, filter(None, broker.retained("plantwatch/+/+").values()))
            )
            daemon.start()
            expected, alerts = check(stories)
            assert daemon.stop() == 0

    out = tmp_path / "replay.jsonl"
    summary = json.loads(plantwatch("replay", daemon.path, tmp_path / "state", "--out", out, "--json").stdout)
    good = [each for each in map(json.loads, out.read_text().splitlines()) if each["values"]]
    assert told_by(good, stories) == expected
    assert all(told_by([each], stories).items() <= expected.items() for each in good)
    assert {(each["asset"], each["monitor"]) for each in summary["alerts"]} == alerts
