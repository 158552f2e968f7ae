"""Real daemons as shards of one plant, on one Mosquitto."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import pairwise

import paho.mqtt.client as paho
import pytest

from plantwatch.cli import main
from plantwatch.config.shard import owner
from plantwatch.connectors.lab.source import LabSettings
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.client_id import client_id
from plantwatch.values.times import MILLISECOND
from tests.support import plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.models import summing_model
from tests.support.mosquitto import Mosquitto

NAMES = [f"unit{n}" for n in range(8)]
CONFIG = """
state_dir = "{prefix}"
sources.plant = {{ kind = "mqtt", url = "{url}" }}
sources.lab = {{ kind = "lab", url = "{url}" }}
sinks.out = {{ kind = "mqtt", url = "{url}", prefix = "{prefix}" }}
[[assets]]
names = {names}
signals.a = {{ source = "plant", topic = "plant/{{asset}}", field = "a", max_age = "1h" }}
signals.carbon = {{ source = "lab", topic = "lab/{{asset}}" }}
monitors.sum = {{ model = "sum.onnx" }}
"""


@pytest.fixture
def broker(tmp_path):
    summing_model(tmp_path / "sum.onnx", window=4, period=250 * MILLISECOND)
    with Mosquitto(tmp_path, "allow_anonymous true\nlog_type subscribe") as broker:
        yield broker


def daemons(folder, broker, shards, prefix="out", names=NAMES):
    config = CONFIG.format(url=broker.url, prefix=prefix, names=names)
    options = [["--shard", f"{index}/{shards}"] for index in range(shards)] or [[]]
    return [Daemon(folder, config, *each, name=f"{prefix}{index}") for index, each in enumerate(options)]


@contextmanager
def running(instances):
    with ExitStack() as stack, ThreadPoolExecutor(len(instances)) as pool:
        for each in pool.map(stack.enter_context, instances):
            each.wait_ready()
        yield instances
        assert list(pool.map(Daemon.stop, instances)) == [0] * len(instances)


def send(broker, step):
    """Dated a second ahead, so that every instance has it in time."""
    for n, name in enumerate(NAMES):
        broker.publish(f"plant/{name}", {"a": 100 * n + step, "time": round(time.time() + 1, 3)})


def wait_for_totals(heard, prefix, step):
    def arrived():
        latest = {each["asset"]: each["values"].get("total") for each in heard.results(f"{prefix}/+/sum")}
        return latest == {name: 4 * (100 * n + step) for n, name in enumerate(NAMES)}

    wait_for(arrived, what=f"full windows on {prefix}")


def has_session(broker, context):
    name = client_id(LabSettings(kind="lab", url=broker.url), context, "source lab", persistent=True)
    client, flags = paho.Client(paho.CallbackAPIVersion.VERSION2, name, clean_session=False), []
    client.on_connect = lambda _client, _data, answer, *_: flags.append(answer)
    client.connect("127.0.0.1", broker.port)
    wait_for(lambda: client.loop(0.1) or flags)
    client.disconnect()
    return flags[0].session_present


def test_three_shards_give_the_results_of_one_instance_and_can_become_two(tmp_path, broker, capsys):
    heard = broker.subscribe("out/#", "one/#")
    with running(daemons(tmp_path, broker, 3) + daemons(tmp_path, broker, 0, "one")) as instances:
        for step in 1, 2:
            send(broker, step)
            wait_for_totals(heard, "one", step)
            wait_for_totals(heard, "out", step)
        served = [{s.labels["asset"] for s in each.series("plantwatch_monitor_quality")} for each in instances[:3]]
        assert all(served) and sorted(asset for each in served for asset in each) == NAMES
        assert [broker.log.read_text().count(f" plant/{name}\n") for name in NAMES] == [2] * len(NAMES)
        assert broker.retained("out/status/#") == {f"out/status/{index}": b"online" for index in range(3)}
        broker.publish("lab/unit0", {"sample_time": time.time() - 7200, "value": 1})
    # An overloaded instance skips ticks, so the two are compared on those that both ran.
    one, three = (
        {(each["asset"], each["time"]): each for each in heard.results(f"{prefix}/+/sum") if each["quality"] == "good"}
        for prefix in ("one", "out")
    )
    both = one.keys() & three.keys()
    assert {asset for asset, _ in both} == set(NAMES) and all(one[key] == three[key] for key in both)
    assert len({one[key]["values"]["total"] for key in both}) > 2 * len(NAMES)  # the steps pass through the windows

    def send_labs(hours_ago):
        for name in NAMES:
            broker.publish(f"lab/{name}", {"sample_time": time.time() - 3600 * hours_ago, "value": 2})

    config = str(instances[0].path)
    assert "reshard" in plantwatch("run", config, "--shard", "0/2", check=False, timeout=60).stderr
    send_labs(1)  # these wait in the old shards' sessions
    assert "ready for 2 shards" in plantwatch("reshard", config, "--shards", 2).stdout
    send_labs(0.5)  # and these in the new
    assert has_session(broker, Context(tmp_path / "one"))
    assert not has_session(broker, Context(tmp_path / "out/shard-2", shard=2))

    def stored():
        with pytest.raises(SystemExit):
            main(["lab", "list", config, "--shards", "2"])
        return sorted(line.split(",")[2] for line in capsys.readouterr().out.splitlines() if line.endswith(",mqtt"))

    with running(daemons(tmp_path, broker, 2)):
        send(broker, 3)
        wait_for_totals(heard, "out", 3)
        wait_for(lambda: stored() == sorted(["unit0", *NAMES, *NAMES]), what="every lab result")
        assert set(broker.retained("out/#")) == {"out/status/0", "out/status/1", *(f"out/{n}/sum" for n in NAMES)}
    assert [each.topic for each in heard.messages if not each.payload] == ["out/status/2"]
    times = defaultdict(list)
    for each in heard.results("out/+/sum"):
        times[each["asset"]].append(datetime.fromisoformat(each["time"]))
    assert all(a < b for each in times.values() for a, b in pairwise(each))


def test_a_shard_may_own_no_asset(tmp_path, broker):
    idle = daemons(tmp_path, broker, 2, names=["unit0"])[1 - owner("unit0", 2)]
    with running([idle]):
        assert [idle.get(path)[0] for path in ("/", "/api", "/metrics")] == [200] * 3
        assert not idle.series("plantwatch_monitor_quality")
        assert list(broker.retained().values()) == [b"online"]


def test_reshard_waits_for_a_broker_that_may_hold_lab_results(tmp_path, broker):
    (daemon,) = daemons(tmp_path, broker, 0)
    daemon.path.write_text(daemon.path.read_text().replace('kind = "lab"', 'kind = "lab", timeout = "2s"'))
    plantwatch("lab", "add", daemon.path, "carbon", 1, "--asset", "unit0", "--time", int(time.time()) - 60)
    broker.stop()
    assert "--offline" in plantwatch("reshard", daemon.path, "--shards", 2, check=False).stderr
    assert "ready for 2" in plantwatch("reshard", daemon.path, "--shards", 2, "--offline").stdout
