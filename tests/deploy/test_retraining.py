"""The manual's page on retraining, and its timer, run on the recording of a simulated boiler and pump."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from plantwatch.cli import main
from plantwatch.config.bindings import Binding
from plantwatch.engine.core import Engine
from plantwatch.engine.log import LabResult
from plantwatch.monitors.bundle import Bundle
from plantwatch.runtime.setup import Setup
from plantwatch.state.lab import LabStore
from plantwatch.values.times import SECOND
from plantwatch_export import replay_frame, train
from plantwatch_sims import boiler, pump
from tests.support import need
from tests.support.docs import blocks
from tests.support.recording import Recorded
from tests.support.timeline import EPOCH

UNITS = Path(__file__).parents[2] / "deploy/systemd"
SERVICE = UNITS / "plantwatch-retrain@.service"
BOILER = ["oxygen", "steam_flow", "burner_tilt", "coal_ash", "coal_volatiles"]
PUMP = ["current", "casing", "bearing_1", "bearing_2", "winding_u", "pump_vibration_2"]
HOUR = 3600
CONFIG = """
[sources.broker]
kind = "mqtt"
url = "mqtt://127.0.0.1:1"

[sources.lab]
kind = "lab"

[[assets]]
names = ["{asset}"]
monitors.{monitor} = {{ model = "models/{monitor}.onnx", alerts = [{alert}] }}

[assets.signals]
"""


def worn_boiler(days, seed, start):
    """Mills that are never overhauled grind coarser, most of all at high load."""
    run = boiler.simulate(days, seed, start)
    return run.assign(true_carbon=run.true_carbon * np.exp(0.2 + 2.2 * (run.steam_flow / 1100 - 0.76)))


def pump_run(hours, seed, start, **options):
    run = pump.simulate(hours * HOUR, seed=seed, switches=(), **options)[::20].reset_index(drop=True)
    return run.assign(time=pd.Timestamp(start, tz="UTC") + (run.time - run.time[0]))


def nanoseconds(times):
    return times.dt.as_unit("ns").astype("int64").to_numpy()


def record(folder, asset, monitor, alert, run, signals, more=""):
    """A config, and the recording that its daemon would leave."""
    lines = [f'{name} = {{ source = "broker", topic = "plant/{name}" }}' for name in signals]
    (folder / "plant.toml").write_text(
        CONFIG.format(asset=asset, monitor=monitor, alert=alert) + "\n".join([*lines, more])
    )
    plan = Setup.load(folder / "plant.toml").plan()
    channels = {(asset, name): number for number, (asset, name, _) in enumerate(plan.channels())}
    times = nanoseconds(run.time)
    line = SimpleNamespace(plan=plan, engine=Engine(plan.circuit, int(times[0]) - 1), channel=channels)
    with Recorded(folder / "state", line) as made:
        for rows in np.array_split(np.arange(len(run)), len(run) // 5000 + 1):
            made.play((times[rows] - EPOCH) / SECOND, **{name: run[name].to_numpy()[rows] for name in signals})
    return plan


def first_model(folder, monitor, recipe, **data):
    (folder / "models").mkdir()
    (folder / f"models/{monitor}.onnx").write_bytes(train(recipe, **data).data)
    return folder / f"models/{monitor}.onnx"


def run_steps(folder, lines):
    """As systemd does: the exit status of each, up to the first that fails."""
    statuses = []
    for line in lines:
        with chdir(folder), pytest.raises(SystemExit) as ended:
            main(shlex.split(line)[1:])
        statuses.append(1 if isinstance(ended.value.code, str) else ended.value.code)
        if statuses[-1]:
            break
    return statuses


def timer_steps(monitor, options=""):
    text = SERVICE.read_text().replace("/opt/plantwatch/bin/", "").replace("/var/lib/plantwatch", "state")
    text = text.replace("%i", monitor).replace(" $TRAIN", options).replace(" $COMPARE", "")
    return re.findall(r"^ExecStart=(.*)", text, re.MULTILINE)


def test_the_timer_runs_the_pages_commands():
    assert timer_steps("carbon") == blocks("retraining", "sh")[0].splitlines()


def test_the_units_are_valid(tmp_path):
    for unit in UNITS.glob("plantwatch-retrain@.*"):
        (tmp_path / unit.name.replace("@", "@carbon")).write_text(
            unit.read_text().replace("/opt/plantwatch", sys.prefix)
        )
    done = subprocess.run([need("systemd-analyze"), "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.returncode == 0 and "plantwatch-retrain" not in done.stderr, done.stderr  # a bad key only warns


def test_the_worn_boilers_new_model_is_taken_and_errs_less(tmp_path):
    early = boiler.simulate(40, 0)
    recipe = {"task": "soft_sensor", "target": "carbon", "period": "5min", "window": 6, "inputs": BOILER}
    model = first_model(
        tmp_path, "carbon", recipe | {"network": "ridge"}, history=early, lab=boiler.lab_results(early, 0)
    )
    run, alert = worn_boiler(70, 1, "2026-06-01"), '{ output = "carbon", above = 3, for = "30min" }'
    plan = record(tmp_path, "boiler", "carbon", alert, run[::5], BOILER, 'carbon = { source = "lab" }')
    lab = boiler.lab_results(run, 1)
    rows = zip(nanoseconds(lab.sample_time).tolist(), nanoseconds(lab.reported_time).tolist(), lab.carbon, strict=True)
    store = LabStore(tmp_path / "state", [Binding("boiler", "carbon", plan.signal("boiler", "carbon"))])
    store.add([(LabResult("boiler", "carbon", *row), "always") for row in rows], "mqtt")

    assert run_steps(tmp_path, blocks("retraining", "sh")[0].splitlines()) == [0, 0, 0]
    assert Bundle.load(model).digest == Bundle.load(tmp_path / "models/carbon.new.onnx").digest
    assert "Safe to swap" in (tmp_path / "models/carbon.compare.html").read_text()

    later = worn_boiler(20, 2, "2026-09-01")
    old, new = (
        replay_frame(
            path, later, lab=boiler.lab_results(later, 2), truth=later[["time"]].assign(carbon=later.true_carbon)
        )
        for path in (tmp_path / "models/carbon.previous.onnx", model)
    )
    assert new.summary.scores.numbers[0].score.rmse < 0.7 * old.summary.scores.numbers[0].score.rmse


@pytest.fixture
def failing_pump(tmp_path):
    """Its bearing begins to fail on the third day, and is repaired on the fourth."""
    recipe = {"task": "health", "period": "20s", "inputs": PUMP}
    model = first_model(tmp_path, "health", recipe, history=pump_run(72, 0, "2026-01-01"))
    run = pump_run(120, 1, "2026-06-01", faults=[pump.Fault("bearing", 50 * HOUR, 20 * HOUR, 90 * HOUR)])
    record(tmp_path, "pump", "health", '{ output = "label", is = "abnormal", for = "5min" }', run, PUMP)
    return model


def test_the_pumps_fault_is_not_learnt_as_normal(failing_pump, tmp_path, capsys):
    before = Bundle.load(failing_pump).digest
    assert run_steps(tmp_path, timer_steps("health")) == [0, 0, 0]
    assert "health.onnx, alarms 1 time on this history: from 2026-06-03T0" in capsys.readouterr().out
    assert Bundle.load(failing_pump).digest != before

    again = pump_run(24, 2, "2026-09-01", faults=[pump.Fault("bearing", 12 * HOUR, HOUR)])
    abnormal = replay_frame(failing_pump, again).results.label == "abnormal"
    assert abnormal[again.fault == "none"].mean() < 0.01
    assert abnormal[again.fault == "bearing"].mean() > 0.95


def test_no_step_that_fails_replaces_the_running_model(failing_pump, tmp_path, capsys):
    before = failing_pump.read_bytes()
    assert run_steps(tmp_path, timer_steps("health", " --asset other")) == [1]

    _, compare, _ = steps = timer_steps("health", " --keep-alarms")
    assert run_steps(tmp_path, steps) == [0, 1]
    capsys.readouterr()
    assert run_steps(tmp_path, [f"{compare} --json"]) == [1]
    assert "that the old one caught: pump from 2026-06-03" in json.loads(capsys.readouterr().out)["reasons"][0]

    (tmp_path / "models/health.new.onnx").write_bytes(before[:-100])
    assert run_steps(tmp_path, steps[1:]) == [2]
    assert run_steps(tmp_path, steps[2:]) == [1]
    assert failing_pump.read_bytes() == before
