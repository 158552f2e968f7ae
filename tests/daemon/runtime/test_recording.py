"""The real daemon records by default, and what it has recorded is history while it runs."""

import json
import signal

from plantwatch.state.rows.files import row_files
from plantwatch.values.times import SECOND
from plantwatch_export import read_frame, replay_frame
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

CONFIG = """
sources.broker = {{ kind = "mqtt", url = "{url}" }}
[[assets]]
names = ["p", "q", "r", "s"]
signals.amps = {{ source = "broker", topic = "plant/{{asset}}", unit = "A", max_age = "1h" }}
monitors.sum = {{ model = "sum.onnx", inputs = {{ a = "amps" }} }}
"""


def test_two_shards_are_one_recording_through_a_reload_and_a_kill(tmp_path):
    def hear(value):
        def all_have_it():
            for asset in "pqrs":
                broker.publish(f"plant/{asset}", str(value))
            return sum(each.value == value for shard in shards for each in shard.series("plantwatch_value")) == 8

        wait_for(all_have_it)

    model, state = summing_model(tmp_path / "sum.onnx", period=SECOND // 10), tmp_path / "state"
    with Mosquitto(tmp_path) as broker:
        shards = [Daemon(tmp_path, CONFIG.format(url=broker.url), "--shard", f"{n}/2", name=f"s{n}") for n in (0, 1)]
        with shards[0], shards[1]:
            hear(1)
            for shard in shards:
                shard.process.send_signal(signal.SIGHUP)  # which writes the rows so far
            wait_for(lambda: all(row_files(each) for each in state.glob("shard-*")))
            hear(2)
            wait_for(lambda: (read_frame(state).drop(columns="time") == 2).any().all())
            shown = json.loads(plantwatch("inspect", state, "--json").stdout)
            assert {name: (tag["unit"], tag["min"], tag["max"]) for name, tag in shown["tags"].items()} == {
                f"{asset}.amps": ("A", 1, 2) for asset in "pqrs"
            }
            assert min(shown["start"], shown["recording"]["samples"]["start"]) > "2020"
            hear(3)  # so that a whole tick with 2 lies before the end
            wait_for(lambda: (read_frame(state).drop(columns="time") == 3).any().all())

    for target in model, shards[0].path:
        results = replay_frame(target, state).results
        assert not results.duplicated(["asset", "time"]).any()
        good = results[results.quality == "good"]
        assert all({1, 2} <= set(good.now[good.asset == asset]) <= {1, 2, 3} for asset in "pqrs")
