"""The whole daemon on a real broker."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

from plantwatch.values.times import MILLISECOND
from tests.daemon.connectors.mqtt.rigs import npm_peer
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model


def config(folder, url, source, signal_keys):
    summing_model(folder / "sum.onnx", period=200 * MILLISECOND)
    return f"""
        sources.plant = {{ url = "{url}", lateness = "100ms", {source} }}
        sinks.results = {{ kind = "mqtt", url = "{url}" }}
        [[assets]]
        names = ["unit1"]
        signals.a = {{ source = "plant", {signal_keys} }}
        monitors.sum = {{ model = "sum.onnx" }}
    """


def comes(subscriber, expected):
    """Wait for a new result with this value, or this reason."""
    seen = len(subscriber.results())
    wait_for(
        lambda: expected in [r["values"].get("now", r["reason"]) for r in subscriber.results()[seen:]], what=expected
    )


def test_a_quiet_value_follows_its_publisher_and_an_outage_with_a_kill_loses_no_result(tmp_path, broker):
    out = broker.subscribe("plantwatch/#")
    broker.publish("setpoint", "50", retain=True)
    text = config(
        tmp_path, broker.url, 'kind = "mqtt", status_topic = "state"', 'topic = "setpoint", max_age = "never"'
    )
    with Daemon(tmp_path, text) as daemon:
        comes(out, "link_down")
        for state, expected in ("online", 50), ("offline", "link_down"), ("online", 50):
            broker.publish("state", state, retain=True)
            comes(out, expected)

        broker.stop()
        wait_for(lambda: (daemon.metric("plantwatch_link_backlog") or 0) >= 5)
        waiting = daemon.metric("plantwatch_link_backlog")
        daemon.stop(signal.SIGKILL)
        killed = time.time()
        broker.start()
        later = broker.subscribe("plantwatch/#")
        daemon.start()
        comes(later, "link_down")
        wait_for(lambda: len(later.results("+/+/+/backfill")) >= waiting)
        assert daemon.stop() == 0
    times = [datetime.fromisoformat(each["time"]).timestamp() for each in later.results("+/+/+/backfill")]
    assert all(a < b for a, b in pairwise(times))
    assert sum(each < killed for each in times) >= waiting
    assert broker.retained("plantwatch/status") == {"plantwatch/status": b"offline"}


def test_a_sparkplug_value_a_month_old_is_good_until_its_node_dies(tmp_path, broker):
    out = broker.subscribe("plantwatch/#")
    text = config(
        tmp_path, broker.url, 'kind = "sparkplug", rebirth = true', 'node = "Plant/Gateway/{asset}", metric = "a"'
    )
    with npm_peer("sparkplug-node.js", broker.url) as node, Daemon(tmp_path, text):
        wait_for(lambda: [["Node Control/Rebirth", True]] in node.lines)
        metric = {"name": "a", "type": "Int16", "value": -87, "timestamp": int(time.time() - 30 * 86400) * 1000}
        node.tell("publishNodeBirth", {"metrics": []})
        node.tell("publishDeviceBirth", "unit1", {"metrics": [metric]})
        comes(out, -87)
        node.kill()
        comes(out, "link_down")


def test_the_results_of_a_renamed_sink_are_reported(tmp_path, broker):
    text = config(tmp_path, broker.url, 'kind = "mqtt"', 'topic = "level"')
    broker.stop()
    with Daemon(tmp_path, text) as daemon:
        wait_for(lambda: daemon.metric("plantwatch_link_backlog"))
    with Daemon(tmp_path, text.replace("sinks.results", "sinks.scada")) as daemon:
        wait_for(lambda: 'for the mqtt sink "results"' in daemon.log)


def test_check_names_the_setting_that_settles_a_quality(tmp_path, broker):
    def check(keys):
        (tmp_path / "plant.toml").write_text(config(tmp_path, broker.url, 'kind = "mqtt"', f'topic = "level"{keys}'))
        with ThreadPoolExecutor() as threads:
            done = threads.submit(plantwatch, "check", tmp_path / "plant.toml", "--connect", check=False)
            wait_for(lambda: broker.publish("level", {"v": 0.5, "Q": 1}) or done.done(), 60)
        return done.result()

    unclear = check("")
    assert unclear.returncode == 1
    remedy = re.search(r"give the signal (.*?);", " ".join(unclear.stdout.split()))[1]
    assert check(f", {remedy}").returncode == 0
