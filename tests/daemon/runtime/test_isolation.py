"""The real daemon beside parts that hang, fail or flood it."""

import signal
import threading
import time
from datetime import datetime

import pytest

from plantwatch.state.journal import journal_files
from plantwatch.values.times import SECOND
from tests.daemon.runtime.test_service import PERIOD, config, good, next_result, sending
from tests.support import wait_for
from tests.support.daemon import rigged
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

# Each part misbehaves as its name says; models do once the file `now` exists.
MISBEHAVING = """
import asyncio
from plantwatch.runtime import service
from plantwatch.engine.job import Job
from plantwatch.connectors.mqtt.sink import MqttSink
from plantwatch.connectors.mqtt.source import MqttSource
from plantwatch.state import journal
journal.LEAST_BYTES = 0
run, publish, listen, plan = Job.run, MqttSink.publish, MqttSource.run, service.Service._plan

def slow_run(job):
    if (folder / "now").exists():
        time.sleep({"hung": 999, "slow": 0.5}.get(job.batch.name[:4], 0))
    return run(job)

async def failing_listen(source):
    if source._inbox.name == "source hung":
        await asyncio.Future()
    await listen(source) if source._inbox.name == "source broker" else 1 / 0

def stuck_plan(*given):
    if (folder / "stuck").exists():
        time.sleep(999)
    return plan(*given)

Job.run, MqttSource.run, service.Service._plan, service.LOAD_SECONDS = slow_run, failing_listen, stuck_plan, 2
MqttSink.publish = lambda sink, results: 1 / 0 if sink._status == "failing/status" else publish(sink, results)
"""
# It can read 100 messages a second.
LABOURING = """
from plantwatch.connectors.mqtt.source import MqttSource
read = MqttSource.on_message
MqttSource.on_message = lambda *given: (time.sleep(0.01), read(*given))
"""


@pytest.fixture
def broker(tmp_path):
    summing_model(tmp_path / "sum.onnx", window=3, period=PERIOD)
    with Mosquitto(tmp_path) as broker:
        yield broker


def test_what_hangs_or_fails_holds_up_nothing_else_and_no_stop(tmp_path, broker):
    heard = broker.subscribe("plantwatch/x/+")
    with Mosquitto(tmp_path) as other, sending(broker):
        top = f"""
        sources.hung = {{ kind = "mqtt", url = "{broker.url}" }}
        sources.failing = {{ kind = "mqtt", url = "{broker.url}" }}
        sinks.failing = {{ kind = "mqtt", url = "{broker.url}", prefix = "failing" }}
        sinks.frozen = {{ kind = "mqtt", url = "{other.url}" }}
        """
        text = config(broker, top=top)
        for name in "hung1", "hung2", "hung3", "hung4", "slow":
            text += f'monitors.{name} = {{ model = "sum.onnx" }}\n'
        for name in "hung", "failing":
            text += f'signals.{name} = {{ source = "{name}", topic = "plant/a" }}\n'
            text += f'monitors.of_{name} = {{ model = "sum.onnx", inputs = {{ a = "{name}" }} }}\n'
        daemon = rigged(tmp_path, text, MISBEHAVING).start()
        try:
            next_result(heard, lambda each: each["monitor"] == "hung4" and good(each))
            with other.frozen():
                (tmp_path / "now").touch()
                newest = journal_files(tmp_path / "state")[-1]
                next_result(heard, lambda each: (each["monitor"], each["reason"]) == ("hung4", "expired"))
                for name in "sum", "slow":
                    next_result(heard, lambda each, name=name: each["monitor"] == name and good(each))
                skipped = {
                    each.labels["monitor"]: each.value for each in daemon.series("plantwatch_skipped_ticks_total")
                }
                assert skipped["hung1"] > skipped["slow"] > skipped["sum"]
                assert {each.labels["monitor"] for each in daemon.series("plantwatch_value")} == {"sum", "slow"}
                assert daemon.metric("plantwatch_link_events_total", link="failing", event="failed")
                wait_for(lambda: journal_files(tmp_path / "state")[-1] != newest, what="a checkpoint")

                (tmp_path / "stuck").touch()
                daemon.process.send_signal(signal.SIGHUP)
                wait_for(lambda: "a model may hang" in daemon.log)
                daemon.process.terminate()
                assert daemon.process.wait(5) == 0
        finally:
            daemon.stop(signal.SIGKILL)
            print(daemon.log)


def test_five_times_the_input_that_we_can_handle(tmp_path, broker):
    """Each value is the time of its sending, so the test knows how old it really is."""
    heard, client, stop = broker.subscribe("plantwatch/x/sum"), broker.subscribe().client, threading.Event()
    start, text = time.time(), config(broker).replace('kind = "mqtt"', 'kind = "mqtt"\ntimeout = "4s"', 1)

    def flood():
        while not stop.wait(0.02):
            for _ in range(10):
                client.publish("plant/a", time.time() - start)

    with sending(broker, lambda _: time.time() - start), rigged(tmp_path, text, LABOURING) as daemon:
        next_result(heard, good)
        before = daemon.usage()[0]
        (thread := threading.Thread(target=flood)).start()
        try:
            next_result(heard, lambda each: each["quality"] == "bad")
            wait_for(lambda: daemon.metric("plantwatch_link_events_total", link="broker", event="timeouts"))
        finally:
            stop.set()
            thread.join()
        next_result(heard, good)
        assert daemon.usage()[0] < before + 20
    for result in filter(good, heard.results()):
        age = datetime.fromisoformat(result["time"]).timestamp() - start - result["values"]["now"]
        assert age < 1 + 1.5  # max_age, and the most by which a backlog's samples are dated too late


# The model with a gain of 2 takes as long as the file `delay` says.
DAWDLING = """
from plantwatch.monitors.bundle import Bundle
run = Bundle.run_raw

def dawdle(bundle, *given):
    if (folder / "delay").exists() and run(bundle, given[0] * 0 + 1, given[1])[0][0, 0] == 2:
        time.sleep(float((folder / "delay").read_text()))
    return run(bundle, *given)

Bundle.run_raw = dawdle
"""


@pytest.mark.parametrize("delay", [0.3, 999])
def test_a_slow_model_leaves_the_batch_that_it_shares(tmp_path, broker, delay):
    summing_model(tmp_path / "slow.onnx", window=3, period=PERIOD, gain=2)
    slow_block = config(broker, ["y"]).partition("[[assets]]")[2].replace("sum.onnx", "slow.onnx")
    heard = broker.subscribe("plantwatch/x/sum")
    with sending(broker), rigged(tmp_path, f"{config(broker)}[[assets]]{slow_block}", DAWDLING) as daemon:
        wait_for(lambda: daemon.metric("plantwatch_value", asset="y", output="now") == 4)
        (tmp_path / "new").write_text(str(delay))
        (tmp_path / "new").replace(tmp_path / "delay")
        wait_for(lambda: "will run apart" in daemon.log)

        def ten_ticks_in_a_row():
            times = [datetime.fromisoformat(each["time"]) for each in heard.results()[start:][-10:] if each["values"]]
            return len(times) == 10 and (times[-1] - times[0]).total_seconds() == 9 * PERIOD / SECOND

        start = len(heard.results())
        wait_for(ten_ticks_in_a_row)
        assert daemon.metric("plantwatch_skipped_ticks_total") > 0
