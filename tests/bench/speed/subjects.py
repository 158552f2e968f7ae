"""What is measured: the daemon, its two peers and the floor. Each gives the command that runs it on a load."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from plantwatch.engine.core import Engine
from plantwatch.runtime.setup import Setup
from plantwatch.state.journal import write_checkpoint
from tests.bench.speed import models
from tests.bench.speed.plant import Load
from tests.support import free_port, need

HERE = Path(__file__).parent
PAYLOAD_BYTES = 550  # about those of the daemon's result
_SOURCES = {  # the source's table, and a signal's keys
    "json": ('kind = "mqtt"\nqos = {qos}', 'topic = "plant/{asset}", field = "NAME"'),
    "nested": ('kind = "mqtt"', 'topic = "plant/{asset}", field = "fields.NAME"'),
    "topics": ('kind = "mqtt"', 'topic = "plant/{asset}/NAME"'),
    "sparkplug": ('kind = "sparkplug"', 'node = "Plant/{asset}", metric = "NAME"'),
    "opcua": ('kind = "opcua"\nsecurity = "none"', 'node = "ns=2;s={asset}.NAME"'),
}


@dataclass
class Site:
    """Where one trial takes place."""

    load: Load
    folder: Path
    broker: int  # its port
    opcua: str | None  # the server's URL
    http: int = field(default_factory=free_port)

    def model(self, number=0):
        path = self.folder / f"model{number}.onnx"
        models.copy(self.load.model, path, self.load.period_of(number))
        return str(path)

    def job(self, **more):
        """The settings of a peer or the floor, as a file."""
        load, path = self.load, self.folder / "job.json"
        job = {key: getattr(load, key) for key in ("signals", "period", "qos", "result_qos")}
        job |= {"model": self.model(), "labels": load.manifest.labels, "window": load.manifest.window}
        job |= {"assets": load.names, "broker": self.broker, "opcua": self.opcua, "http": self.http}
        path.write_text(json.dumps(job | more))
        return str(path)


def plantwatch(site):
    """Everything that the load does not name has its default."""
    load, broker = site.load, f"mqtt://127.0.0.1:{site.broker}"
    source, keys = _SOURCES[load.traffic]
    signals = "\n".join(f'{name} = {{ source = "plant", {keys.replace("NAME", name)} }}' for name in load.signals)
    tables = [
        f'[http]\nlisten = "127.0.0.1:{site.http}"',
        f'[sources.plant]\nurl = "{site.opcua or broker}"\n{source.format(qos=load.qos)}',
        f'[sinks.results]\nkind = "mqtt"\nurl = "{broker}"\nqos = {load.result_qos}',
        load.more_config.format(broker=broker, port=free_port()),
    ]
    for number in range(load.models):
        tables += [f"[[assets]]\nnames = {load.names[number :: load.models]}\n[assets.signals]\n{signals}"]
        tables += [f'[assets.monitors.state]\nmodel = "{site.model(number)}"']
    (site.folder / "plant.toml").write_text("\n".join(tables))
    return [sys.executable, "-m", "plantwatch", "run", str(site.folder / "plant.toml")]


def seed(site, choose_start):
    """Leave a checkpoint with full windows, as of a start that is chosen last, since all this takes a while."""
    load, setup = site.load, Setup.load(site.folder / "plant.toml")
    plan, rings = setup.plan(), []
    for runner in Engine(plan.circuit, 0).runners.values():
        assets = np.array([int(name.removeprefix("unit")) for name in runner.batch.assets])
        rings.append(ring := runner.save_ring())
        ring.columns["values"][:] = load.windows(assets).swapaxes(1, 2).reshape(-1, load.manifest.window)
        ring.columns["reasons"][:] = 0
    start = choose_start()
    engine = Engine(plan.circuit, start + plan.batches[0].lateness, [each._replace(time=start) for each in rings])
    write_checkpoint(setup.state_dir, plan, engine)
    return start


def script(site):
    paths = [site.model(number) for number in range(site.load.models)]
    return [sys.executable, str(HERE / "script.py"), site.job(models=paths)]


def node_red(site):
    load, here = site.load, HERE / "node_red"
    if not (here / "node_modules").exists():
        subprocess.run([need("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=here, check=True)
    code = {"func": (here / "classify.js").read_text(), "initialize": (here / "start.js").read_text()}
    nodes = [
        {"id": "in", "type": "mqtt in", "topic": "plant/+", "qos": load.qos, "datatype": "json", "wires": [["run"]]},
        {"id": "run", "type": "function", "outputs": 1, "wires": [["out"]], **code},
        {"id": "out", "type": "mqtt out", "qos": load.result_qos, "retain": "true"},
    ]
    flow = [{"id": "tab", "type": "tab"}, *(each | {"z": "tab", "broker": "broker", "x": 0, "y": 0} for each in nodes)]
    flow.append({"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": site.broker})
    (site.folder / "flows.json").write_text(json.dumps(flow))
    program = [need("node"), str(here / "node_modules/node-red/red.js"), "--no-telemetry"]
    return [
        "env",
        f"BENCH_JOB={site.job()}",
        *program,
        "-s",
        str(here / "settings.js"),
        "-u",
        str(site.folder),
        "flows.json",
    ]


def floor(site, buffered=True):
    load, path = site.load, site.folder / "windows.npy"
    np.save(path, first_windows(load))
    job = site.job(windows=str(path), batch=best_batch(load.model), padding=PAYLOAD_BYTES, buffered=buffered)
    return [sys.executable, str(HERE / "floor.py"), job]


def bare(site):
    return floor(site, buffered=False)


def first_windows(load):
    return load.windows(np.arange(load.assets)).astype(np.float32)


@cache
def bare_session(model):
    models.load(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(models.CACHE / f"{model}.onnx", options)


def run_bare(model, windows, batch):
    session = bare_session(model)
    return [session.run(None, {"windows": windows[at : at + batch]}) for at in range(0, len(windows), batch)]


@cache
def best_batch(model):
    windows = first_windows(Load(model, len(models.load(model)[1])))
    return min((1, 4, 16, 50, 200, 1000), key=lambda batch: cpu_seconds(lambda: run_bare(model, windows, batch)))


def cpu_seconds(call, repeats=3):
    """The median, after a call to warm up."""
    times = []
    for _ in range(repeats + 1):
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return float(np.median(times[1:]))
