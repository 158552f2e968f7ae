"""The real daemon against a real Mosquitto."""

import json
import logging
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from datetime import datetime
from types import SimpleNamespace

import pytest

from plantwatch.runtime.logs import _Limit
from plantwatch.runtime.setup import Setup
from plantwatch.values.times import HOUR, MILLISECOND
from plantwatch_export.history import read_history
from tests.support import free_port, need, plantwatch, wait_for
from tests.support.daemon import Daemon, rigged, step_clock
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto
from tests.support.recording import play_recording

PERIOD = 200 * MILLISECOND


@pytest.fixture
def broker(tmp_path):
    summing_model(tmp_path / "sum.onnx", window=3, period=PERIOD)
    with Mosquitto(tmp_path) as broker:
        yield broker


def config(broker, assets=("x",), top="", max_age="1s"):
    return f"""{top}
[sources.broker]
kind = "mqtt"
url = "{broker.url}"
[sinks.results]
kind = "mqtt"
url = "{broker.url}"
[[assets]]
names = {json.dumps(assets)}
signals.a = {{ source = "broker", topic = "plant/a", max_age = "{max_age}" }}
monitors.sum = {{ model = "sum.onnx" }}
"""


def sending(broker, value=lambda count: 2):
    return broker.repeating(0.05, lambda count: {"plant/a": str(value(count))})


def next_result(subscriber, test):
    start = len(subscriber.results())
    return wait_for(lambda: next(filter(test, subscriber.results()[start:]), None))


def good(result):
    return result["quality"] == "good"


def assert_times_rise(subscriber):
    times = [datetime.fromisoformat(each["time"]) for each in subscriber.results("plantwatch/x/sum")]
    assert times == sorted(set(times))


def test_silence_turns_results_bad_and_takes_the_value_series_away(tmp_path, broker):
    heard = broker.subscribe("plantwatch/#")
    with Daemon(tmp_path, config(broker)) as daemon:
        with sending(broker):
            result = next_result(heard, good)
            assert result["values"] == {"now": 2, "total": 6}
            assert list(result) == [
                "asset",
                "monitor",
                "time",
                "valid_until",
                "quality",
                "reason",
                "signal",
                "model",
                "values",
            ]
            wait_for(lambda: daemon.metric("plantwatch_value", asset="x", monitor="sum", output="total") == 6)
        result = next_result(heard, lambda each: each["reason"] == "stale")
        assert (result["quality"], result["signal"], result["values"]) == ("bad", "a", {})
        assert daemon.series("plantwatch_value") == []
        assert [each.value for each in daemon.series("plantwatch_monitor_quality")] == [0, 0, 1]
        assert daemon.stop() == 0
    assert broker.retained()["plantwatch/status"] == b"offline"


def test_prometheus_scrapes_names_that_need_escaping(tmp_path, broker):
    name, port = 'pump "7" \\ é', free_port()
    with Daemon(tmp_path, config(broker, [name])) as daemon, sending(broker):
        wait_for(lambda: daemon.series("plantwatch_value"))
        check = subprocess.run([need("promtool"), "check", "metrics"], input=daemon.get("/metrics")[1], text=True)
        assert check.returncode == 0
        jobs = [{"job_name": "plantwatch", "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}]}]
        (tmp_path / "p.yml").write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}))
        options = f"--config.file={tmp_path}/p.yml", f"--storage.tsdb.path={tmp_path}/data"

        def found():
            query = urllib.parse.quote('plantwatch_value{output="now"}')
            try:
                with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/query?query={query}") as answer:
                    return json.load(answer)["data"]["result"]
            except OSError:
                return None

        with subprocess.Popen([need("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]) as prometheus:
            try:
                (series,) = wait_for(found, 60)
            finally:
                prometheus.kill()
        assert (series["metric"]["asset"], series["value"][1]) == (name, "2")


def test_a_recording_replays_to_the_live_results(tmp_path, broker):
    heard = broker.subscribe("plantwatch/x/sum/#")
    with Daemon(tmp_path, config(broker, top="[recording]")) as daemon:
        with sending(broker, lambda count: count if count % 23 > 4 else "broken"):
            wait_for(lambda: sum(map(good, heard.results())) > 3)
            daemon.process.send_signal(signal.SIGHUP)
            wait_for(lambda: daemon.metric("plantwatch_reloads_total"))
            next_result(heard, good)
        next_result(heard, lambda each: each["reason"] == "stale")
        skipped = daemon.metric("plantwatch_skipped_ticks_total")  # none, unless the machine is starved
        daemon.stop()
    heard.sync()
    blocks = play_recording(Setup.load(daemon.path).plan(), tmp_path / "state")
    replayed = [payload for _, results in blocks for payload in results.payloads]
    live = set(heard.payloads())  # the first come before the sink is up, and so as backfill too
    assert live <= set(replayed)
    assert len(live) >= len(replayed) - skipped
    assert (read_history(tmp_path / "state").tags["x.a"].value > 4).sum() > 10


def test_after_a_kill_the_window_is_back_and_the_outage_is_a_gap(tmp_path, broker):
    heard = broker.subscribe("plantwatch/x/sum")
    with sending(broker), Daemon(tmp_path, config(broker, max_age="1h")) as daemon:
        next_result(heard, good)
        next_result(heard, good)
        daemon.stop(signal.SIGKILL)
        killed = time.monotonic()
        wait_for(lambda: time.monotonic() > killed + 1)  # a link that is back within its lateness misses no tick
        daemon.start()
        next_result(heard, good)
        daemon.stop()
    blocks = play_recording(Setup.load(daemon.path).plan(), tmp_path / "state")
    reasons = [record.reason for _, results in blocks for record in results.records()]
    after = reasons[reasons.index(None) :]
    assert "warming_up" not in after
    assert {"gap", "filled"} & set(after)
    assert_times_rise(heard)


def test_a_second_daemon_on_the_same_state_is_refused(tmp_path, broker):
    with Daemon(tmp_path, config(broker)):
        done = plantwatch("run", Daemon(tmp_path, config(broker), name="second").path, check=False)
    assert done.returncode == 1
    assert "another plantwatch is using this state folder" in done.stderr


def test_a_start_that_fails_touches_no_state(tmp_path, broker):
    with socket.create_server(("127.0.0.1", (daemon := Daemon(tmp_path, config(broker))).port)):
        done = plantwatch("run", daemon.path, "--shard", "0/1", check=False)
    assert (done.returncode, "http.listen" in done.stderr) == (1, True)
    assert {path.name for path in (tmp_path / "state").rglob("*") if path.is_file()} <= {"lock"}
    assert (tmp_path / "state" / "shard-0").stat().st_mode & 0o777 == 0o700


def test_a_broken_model_is_refused_and_a_new_one_keeps_the_window_and_the_link(tmp_path, broker):
    heard, model = broker.subscribe("plantwatch/+/sum"), tmp_path / "sum.onnx"
    with sending(broker), Daemon(tmp_path, config(broker)) as daemon:
        old = next_result(heard, good)
        model.write_bytes(model.read_bytes()[:200])
        wait_for(lambda: daemon.metric("plantwatch_reload_ok") == 0)
        assert "sum.onnx: is not a whole ONNX model" in daemon.log
        assert next_result(heard, good)["model"] == old["model"]

        summing_model(model, window=3, period=PERIOD, gain=10)
        first = next_result(heard, lambda each: each["model"] != old["model"])
        assert first["values"] == {"now": 20, "total": 60}
        assert daemon.metric("plantwatch_link_events_total", link="broker", event="connects") == 1

        daemon.write(config(broker) + 'monitors.trial = { model = "sum.onnx" }')
        trial = broker.subscribe("plantwatch/x/trial")
        assert wait_for(trial.results)[0]["values"] == first["values"]  # it shares the window at once

        daemon.write(config(broker, ["y"]))
        next_result(heard, lambda each: each["asset"] == "y")
        assert {each.labels["asset"] for each in daemon.series("plantwatch_monitor_quality")} == {"y"}
        wait_for(lambda: "plantwatch/x/sum" not in broker.retained())
    assert_times_rise(heard)


def test_clock_steps_bring_no_repeated_time_no_burst_and_no_stale_value(tmp_path, broker):
    heard = broker.subscribe("plantwatch/x/sum")
    with sending(broker), rigged(tmp_path, config(broker)) as daemon:
        next_result(heard, good)
        started = time.monotonic() - len(heard.results()) * 0.2
        step_clock(tmp_path, HOUR)
        wait_for(lambda: daemon.metric("plantwatch_skipped_ticks_total") > 17_000)
        next_result(heard, good)
        assert len(heard.results()) <= (time.monotonic() - started) / 0.2 + 3
        step_clock(tmp_path, 0)
        assert next_result(heard, lambda each: each["reason"] == "expired")["values"] == {}
        assert daemon.series("plantwatch_value") == []
        assert "behind results already published" in daemon.log
    assert_times_rise(heard)


def test_a_pause_brings_no_burst_of_old_results(tmp_path, broker):
    heard = broker.subscribe("plantwatch/x/sum")
    with sending(broker), Daemon(tmp_path, config(broker)) as daemon:
        next_result(heard, good)
        daemon.process.send_signal(signal.SIGSTOP)
        paused = time.time()
        time.sleep(2.5)
        daemon.process.send_signal(signal.SIGCONT)
        next_result(heard, lambda each: good(each) and datetime.fromisoformat(each["time"]).timestamp() > paused + 2.5)
        assert daemon.metric("plantwatch_skipped_ticks_total") >= 10
    times = [datetime.fromisoformat(each["time"]).timestamp() - paused for each in heard.results()]
    assert [each for each in times if 0 < each < 1.8] == []
    assert_times_rise(heard)


def test_a_message_that_keeps_coming_is_logged_ten_times_a_minute(monkeypatch):
    limit, now = _Limit(), 0
    monkeypatch.setattr("plantwatch.runtime.logs.time", SimpleNamespace(monotonic=lambda: now))
    records = [logging.makeLogRecord({"msg": "%s: %s", "args": (name, "down")}) for name in "a" * 50 + "ba"]
    assert [each.args[0] for each in records[:-1] if limit.filter(each)] == [*"a" * 10, "b"]
    now = 61
    assert limit.filter(records[-1])
    assert records[-1].getMessage() == "a: down (40 like this were left out)"


def test_systemd_hears_ready_and_the_watchdog_and_logs_are_json_on_request(tmp_path, broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0plantwatch-{os.getpid()}")
        systemd.settimeout(30)
        env = os.environ | {"NOTIFY_SOCKET": f"@plantwatch-{os.getpid()}"}
        with Daemon(tmp_path, config(broker), "--log-json", env=env) as daemon:
            assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
            daemon.wait_ready()
            assert {json.loads(line)["level"] for line in daemon.log.splitlines()} == {"info"}
            broker.stop()
            wait_for(lambda: daemon.get("/readyz")[0] == 503)
            assert daemon.get("/healthz")[0] == 200


def test_a_slow_gateway_is_not_good_until_it_is_set_up_as_check_says(tmp_path, broker):
    """1 s of samples at a time, from a clock 40 s slow."""
    heard, client, stop = broker.subscribe("plantwatch/x/sum"), broker.subscribe().client, threading.Event()

    def gateway():
        sent = int(time.time() * 5)
        while not stop.wait(1):
            ticks, sent = range(sent, int(time.time() * 5)), int(time.time() * 5)
            client.publish("plant/a", json.dumps([{"time": tick * 200 - 40_000, "a": tick % 1000} for tick in ticks]))

    text = config(broker).replace("topic = ", 'field = "a", topic = ')
    (thread := threading.Thread(target=gateway)).start()
    try:
        with Daemon(tmp_path, text) as daemon:
            done = plantwatch("check", daemon.path, "--connect", "--wait", "5s", check=False)
            assert done.returncode == 1
            wait_for(lambda: "clock_offset" in daemon.log)
            assert not any(map(good, heard.results()))
            advice = done.stdout.rpartition("[sources.broker]\n")[2]
            daemon.write(text.replace('kind = "mqtt"', 'kind = "mqtt"\n' + advice, 1))
            values = next_result(heard, good)["values"]
            assert values["total"] == 3 * values["now"] - 3 or values["now"] < 2  # three samples in a row
    finally:
        stop.set()
        thread.join()
