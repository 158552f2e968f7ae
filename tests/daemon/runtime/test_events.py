"""Events on the real daemon: the API, MQTT, Prometheus and replay tell one story, through a kill and an outage."""

import csv
import json
import signal

from plantwatch.engine.fields import Input
from plantwatch.values.times import SECOND
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

CONFIG = """
sources.broker = {{ kind = "mqtt", url = "{url}" }}
sinks.out = {{ kind = "mqtt", url = "{url}" }}
recording = {{}}
[[assets]]
names = ["=x"]
signals.a = {{ source = "broker", topic = "plant/a", max_age = "1h" }}
[assets.monitors.sum]
model = "sum.onnx"
alerts = [{{ output = "now", above = 80, for = "500ms", severity = "critical" }}]
"""


def test_an_alert_outlasts_a_kill_and_an_outage_and_everyone_tells_the_same(tmp_path):
    def events(query=""):
        return json.loads(daemon.get(f"/api/events?{query}")[1])["events"]

    def ended(kind):
        return all(each["end"] for each in events(f"kind={kind}"))

    summing_model(tmp_path / "sum.onnx", period=SECOND // 4)
    with Mosquitto(tmp_path) as broker, Daemon(tmp_path, CONFIG.format(url=broker.url)) as daemon:
        daemon.wait_ready()
        heard = broker.subscribe("plantwatch/events")
        broker.publish("plant/a", "90")
        (alert,) = wait_for(lambda: events("kind=alert"))
        assert (alert["asset"], alert["end"], alert["severity"], alert["value"]) == ("=x", None, "critical", 90)
        wait_for(lambda: alert in heard.results("#"))
        assert daemon.metric("plantwatch_alert", event=alert["id"], severity="critical") == 1

        broker.stop()
        wait_for(lambda: len(events("kind=link&lasting=true")) == 2 and events("kind=quality&lasting=true"))
        outage = events("lasting=true")
        daemon.stop(signal.SIGKILL)
        daemon.start()
        assert events("lasting=true") == outage and alert in outage
        assert json.loads(daemon.get("/api")[1])["monitors"][0]["alerts"][0]["since"] == alert["start"]
        panels = json.loads(daemon.get(f"/api/events/{alert['id']}")[1])["chart"]["panels"]
        assert [90 in each["lines"]["value"]["low"] for each in panels if each["name"] in ("a", "now")] == [True, True]

        daemon.process.send_signal(signal.SIGSTOP)  # until somebody listens
        broker.start()
        heard = broker.subscribe("plantwatch/events")
        daemon.process.send_signal(signal.SIGCONT)
        daemon.wait_ready()
        broker.publish("plant/a", "1")
        wait_for(lambda: ended("alert,quality,link"))
        since_outage = [each for each in events() if each["id"] in {event["id"] for event in outage}]
        wait_for(lambda: all(each in heard.results("#") for each in since_outage))
        assert [each["end"] is None for each in heard.results("#") if each["link"] == "out"] == [True, False]
        assert daemon.metric("plantwatch_alert", event=alert["id"]) == 0

        summing_model(tmp_path / "sum.onnx", [Input("a", unit="bar")], period=SECOND // 4)
        wait_for(lambda: events("kind=model"))

        everything, first = events(), json.loads(daemon.get("/api/events?limit=2")[1])
        assert first["events"] + events(f"after={first['next']}") == everything
        assert events(f"until={alert['start']}&q=NOW+above&asset=%3Dx") == events("severity=critical") != []
        rows = list(csv.DictReader(daemon.get("/api/events.csv")[1].lstrip("\ufeff").splitlines()))
        assert [row["id"] for row in rows] == [each["id"] for each in everything]
        assert {row["asset"] for row in rows} == {"'=x", ""}
        for query in "kind=alarm", "from=today", "after=x", "limit=0", "severity=high":
            assert daemon.get(f"/api/events?{query}")[0] == 400, query
        assert daemon.get("/api/events/0")[0] == 404
        daemon.stop()

    replayed = json.loads(plantwatch("replay", daemon.path, tmp_path / "state", "--json").stdout)["events"]
    for kind in "alert", "link", "model":
        assert [each for each in replayed if each["kind"] == kind] == [e for e in everything if e["kind"] == kind] != []
    spells = [[each["id"] for each in some if each["kind"] == "quality"] for some in (replayed, everything)]
    assert spells[0] == spells[1]
