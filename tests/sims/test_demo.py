import json
import re
import signal
import socket
import subprocess
import sys
import time

import psutil

from plantwatch.values.times import HOUR, SECOND
from plantwatch_sims.demo import _free_port, _HeldClock
from tests.support import free_port, wait_for
from tests.support.mosquitto import Subscriber


def test_results_do_not_age_while_the_demo_waits_for_its_start(monkeypatch):
    clock = _HeldClock(origin=HOUR)
    elapsed = []
    for now in HOUR - 8 * SECOND, HOUR, HOUR + SECOND:
        monkeypatch.setattr(time, "time_ns", lambda now=now: now)
        monkeypatch.setattr(time, "monotonic_ns", lambda now=now: now)
        elapsed.append(clock.elapsed())
    assert elapsed == [HOUR, HOUR, HOUR + SECOND]


def test_a_port_is_used_again_straight_after_a_demo_but_not_while_it_is_taken():
    with socket.create_server(("127.0.0.1", free_port())) as server:
        address = server.getsockname()
        assert _free_port(address[1]) != address[1]
        with socket.create_connection(address):
            server.accept()[0].close()  # the side that closes first leaves the port in TIME_WAIT
    assert _free_port(address[1]) == address[1]


def test_the_demo_shows_every_method_and_a_transient_and_leaves_nothing_behind(tmp_path):
    log = tmp_path / "demo.log"
    command = [sys.executable, "-m", "plantwatch", "demo", "--listen", f"127.0.0.1:{free_port()}"]
    command += ["--mqtt-port", str(free_port()), "--opcua-port", str(free_port())]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as demo:
        try:
            wait_for(lambda: "label=steady" in log.read_text() or demo.poll() is not None, 90)
            with Subscriber(int(re.search(r"-p (\d+)", log.read_text())[1]), "plantwatch/+/+") as heard:

                def shown():
                    return {(each["asset"], each["monitor"]) for each in heard.results() if each["values"]}

                wait_for(lambda: len(shown()) == 14, 60, "every monitor to give values")
                wait_for(
                    lambda: "tube_rupture" in json.dumps([each["values"].get("label") for each in heard.results()]), 120
                )
            children = psutil.Process(demo.pid).children(recursive=True)
            demo.send_signal(signal.SIGINT)
            assert demo.wait(20) == 0
        finally:
            demo.kill()
            print(log.read_text())
    assert children
    assert not any(child.is_running() for child in children)
    assert "Traceback" not in log.read_text()
    assert "hung up" not in log.read_text().partition("running:")[0]
    assert "clock_offset" not in log.read_text()  # the plant and the daemon agree on the time
