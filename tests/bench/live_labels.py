"""Do runs played live, half on Mosquitto and half on OPC UA, give `mosquitto_sub` the results that replay gives?

python -m tests.bench.live_labels MODEL.onnx DATA/nppad/test.parquet
"""

import json
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from plantwatch.monitors.bundle import Bundle
from plantwatch.values.clock import Clock
from plantwatch.values.times import SECOND
from tests.support import free_port, need, plantwatch, wait_for
from tests.support.daemon import Daemon
from tests.support.mosquitto import Mosquitto


def live_and_replayed(model, history, folder, speed):
    """Both as {(run, time since its start): result}, and promtool's exit code on a scrape in mid-play."""
    plantwatch("replay", model, history, "--run-column", "run", "--out", folder / "replay.jsonl")
    replayed = [json.loads(line) for line in (folder / "replay.jsonl").read_text().splitlines()]
    starts = {str(run): start for run, start in pd.read_parquet(history).groupby("run").time.min().items()}
    inputs = [each.name for each in Bundle.load(model).manifest.inputs]
    served, url = inputs[::2], f"opc.tcp://127.0.0.1:{free_port()}"
    clock = Clock(speed, time.time_ns() // SECOND * SECOND)
    with Mosquitto(folder, "allow_anonymous true\nmax_queued_messages 0") as broker:
        addresses = {name: f'source = "broker", topic = "plant/{{asset}}", field = "{name}"' for name in inputs}
        addresses |= {
            name: f'source = "dcs", node = "nsu=urn:plantwatch:simulator;s={{asset}}.{name}"' for name in served
        }
        config = f"""
            sources.broker = {{ kind = "mqtt", url = "{broker.url}" }}
            sinks.results = {{ kind = "mqtt", url = "{broker.url}" }}
            [sources.dcs]
            kind = "opcua"
            url = "{url}"
            security = "none"
            sampling = "50ms"
            publishing = "50ms"
            lateness = "{speed}s"
            [[assets]]
            names = {json.dumps(list(starts))}
            monitors.m.model = "{model.absolute()}"
        """ + "\n".join(f'signals."{name}" = {{ {address} }}' for name, address in addresses.items())  # fmt: skip
        listen = [need("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "plantwatch/+/m"]
        simulate = [
            sys.executable,
            "-m",
            "plantwatch",
            "simulate",
            history,
            "--run-column",
            "run",
            "--mqtt",
            broker.url,
        ]
        simulate += ["--opcua", url, "--opcua-signals", ",".join(served), "--clock", str(clock), "--wait", "8"]
        with (
            (folder / "live.jsonl").open("w") as heard,
            Daemon(folder, config, "--clock", clock) as daemon,
            subprocess.Popen(simulate, stdout=subprocess.PIPE, text=True) as plant,
        ):
            subscriber = subprocess.Popen(listen, stdout=heard)
            try:
                wait_for(lambda: daemon.series("plantwatch_value"), 120)
                lint = subprocess.run(
                    [need("promtool"), "check", "metrics"], input=daemon.get("/metrics")[1], text=True
                )
                began = dict(re.findall(r"(.+) starts at (.+)", plant.communicate()[0]))
                wait_for(lambda: daemon.metric("plantwatch_monitor_reason", reason="link_down"))
            finally:
                plant.kill()
                subscriber.terminate()
                subscriber.wait()
    live = [json.loads(line) for line in (folder / "live.jsonl").read_text().splitlines() if line.endswith("}")]

    def by_tick(results, starts):
        return {(each["asset"], datetime.fromisoformat(each["time"]) - starts[each["asset"]]): each for each in results}

    return (
        by_tick(live, {run: datetime.fromisoformat(text) for run, text in began.items()}),
        by_tick(replayed, starts),
        lint.returncode,
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        live, replayed, lint = live_and_replayed(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch), speed=25)
    labelled = {key: each for key, each in replayed.items() if each["values"]}
    heard = [(live[key], each) for key, each in labelled.items() if key in live]
    same = sum((a["values"].get("label"), a["quality"]) == (b["values"]["label"], b["quality"]) for a, b in heard)
    print(f"{len(labelled)} labels in replay, {len(heard)} heard live, {same} with the same label and quality")
    print("promtool check metrics:", "not clean" if lint else "clean")
    sys.exit(same != len(labelled) or lint)
