"""Like assets run as one batch, and each gets what it would get alone."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

import plantwatch_sims
from plantwatch.config.assets import Assets
from plantwatch.config.plan import make_plan
from plantwatch.config.wired_block import Traits
from plantwatch.engine.core import Engine
from plantwatch.engine.log import LabResult, Samples
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.settings import convert
from plantwatch.values.times import HOUR
from tests.support.models import summing_model
from tests.support.timeline import EPOCH

BUNDLES = Path(plantwatch_sims.__file__).with_name("bundles")
CLEAN = {"area": 25, "clean": {"ua": 50, "hot_flow": 10, "cold_flow": 20}, "fouling_limit": 0.2}
EXCHANGER = {"hot_in": 80, "hot_out": 50, "cold_in": 25, "cold_out": 40, "hot_flow": 10, "cold_flow": 20}
WATER = {"ph": 8, "temperature": 30, "calcium": 200, "alkalinity": 100, "conductivity": 900}
UNITS = dict.fromkeys([*list(EXCHANGER)[:4], "temperature"], "degC") | {"hot_flow": "kg/s", "cold_flow": "kg/s"}
UNITS |= {"calcium": "mg/L as CaCO3", "alkalinity": "mg/L as CaCO3", "conductivity": "uS/cm"}


def retrained(path, out, change=1.02):
    """Another model of the same shape: other weights, ranges and calibration."""
    model, manifest = onnx.load(path), Bundle.load(path).manifest
    weights = max(
        (each for each in model.graph.initializer if each.data_type == 1), key=lambda each: len(each.raw_data)
    )
    weights.raw_data = (np.frombuffer(weights.raw_data, "<f4") * np.float32(change)).tobytes()
    inputs = tuple(replace(each, high=each.mean, std=each.std * 2) for each in manifest.inputs)
    details = dict(manifest.details)
    if "heads" in details:
        details["heads"] = [
            head | {"envelope": head.get("envelope", [])[::-1], "confidence": [0.1, 0.9]} for head in details["heads"]
        ]
    if "correction" in details:
        details |= {"spread": 0.7, "correction": details["correction"] | {"gain": 0.3, "memory": HOUR}}
    if "coverage" in details:
        details["coverage"] = 0.7
    windows = np.frombuffer(manifest.example.windows, "<f4").reshape(-1, manifest.window, len(inputs))
    bundle.save(out, bundle.pack(model.SerializeToString(), replace(manifest, inputs=inputs, details=details), windows))
    return str(out)


def play(monitors, usual, spread, only=None, lab=None):
    """An asset for each monitor table, on noise with a step in it. Returns the plan, and the records by asset."""
    signals = {
        name: {"unit": UNITS.get(name) if "calculator" in monitors[0] else None, "max_age": "never"} for name in usual
    } | ({lab: {"source": "lab"}} if lab else {})
    tables = [{"names": [f"u{n}"], "signals": signals, "monitors": {"m": each}} for n, each in enumerate(monitors)]
    chosen = range(len(tables)) if only is None else [only]
    plan = make_plan([convert(tables[n], Assets) for n in chosen], {"lab": Traits(lab=True)})
    batch, engine = plan.batches[0], Engine(plan.circuit, EPOCH)
    times = EPOCH + batch.period * np.arange(1, batch.common.window + 80)
    for asset in chosen:
        noise = np.random.default_rng(asset).normal(size=(len(times), len(usual))) / 10
        noise[-30:] += np.random.default_rng(asset).normal(size=len(usual))
        for name, values in zip(usual, (list(usual.values()) + noise * spread).T, strict=True):
            engine.feed(Samples.of(plan.channel(f"u{asset}", name), times, times, values, 0))
        engine.feed_labs(
            LabResult(f"u{asset}", lab, time, time + 3 * batch.period, 2.0 + asset) for time in times[40::9].tolist()
        )
    found = {}
    for job, results in (each for now in times[[-50, -49, -1]].tolist() for each in engine.run(now)):
        assert job.error is None
        for record in map(json.loads, results.payloads):
            found.setdefault(record["asset"], []).append(record)
    return plan, found


def assert_as_if_alone(monitors, usual, spread, lab=None):
    plan, together = play(monitors, usual, spread, lab=lab)
    assert [len(batch.assets) for batch in plan.batches] == [len(monitors)]
    for number in range(len(monitors)):
        (alone,) = play(monitors, usual, spread, number, lab)[1].values()
        assert any(each["values"] for each in alone)
        for ours, theirs in zip(together[f"u{number}"], alone, strict=True):
            assert ours | {"values": 0} == theirs | {"values": 0}
            for name, value in theirs["values"].items():
                words = isinstance(value, str | None) or name.endswith("drivers")
                assert ours["values"][name] == (value if words else pytest.approx(value, rel=1e-3, abs=1e-5)), name


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("reactor", {"parameters": {"hold": 0}, "alerts": [{"output": "label", "is": "steady"}]}),
        ("cooling-water", {"run_when": {"signal": "ph", "above": 1}}),
        ("pump", {"parameters": {"bands_of": "history"}}),
        ("reactor-forecast", {"limits": {"pressure": {"below": 15.4}}}),
        ("fly-ash", {"parameters": {"bias_limit": 0.1, "lab_max_age": "5min"}}),
    ],
)
def test_models_and_settings_of_their_own(tmp_path, name, keys):
    path = BUNDLES / f"{name}.onnx"
    other = retrained(path, tmp_path / "other.onnx")
    inputs = Bundle.load(path).manifest.inputs
    monitors = [{"model": other}, {"model": str(path)} | keys, {"model": other} | keys, {"model": str(path)}]
    usual, spread = {each.name: each.mean for each in inputs}, [each.std for each in inputs]
    assert_as_if_alone(monitors, usual, spread, "carbon" if name == "fly-ash" else None)


@pytest.mark.parametrize(
    ("calculator", "usual", "parameters"),
    [
        (
            "carbon_loss",
            {"carbon": 3},
            [
                {"coal_ash": 20, "heating_value": 24000},
                {"coal_ash": 9, "heating_value": 20000, "bottom_carbon": 8, "fly_ash_share": 0.5},
            ],
        ),
        ("calendar", {"follows": 1}, [{"timezone": "Asia/Tokyo"}, {"timezone": "Europe/Berlin"}]),
        ("cooling_water", WATER, [{}, {"tds_per_conductivity": 0.9}]),
        (
            "heat_exchanger",
            EXCHANGER,
            [
                CLEAN | {"hot": "water", "cold": "water", "cleaned": {"u0": "2027-01-05"}},
                CLEAN | {"hot": {"cp": 4}, "cold": "water", "arrangement": "one_shell_pass", "area": 30, "ambient": 5},
            ],
        ),
    ],
)
def test_calculators_with_parameters_of_their_own(calculator, usual, parameters):
    monitors = [{"calculator": calculator, "period": "6h", "parameters": each} for each in parameters]
    assert_as_if_alone(monitors, usual, 0.2)


def test_unlike_shapes_and_slow_models_run_apart(tmp_path):
    paths = [summing_model(tmp_path / f"{n}.onnx", gain=n, window=1 + n // 3) for n in range(4)]
    blocks = [Assets(names=[path.stem], signals={"a": Signal()}, monitors={"m": Monitor(model=path)}) for path in paths]
    assert [each.assets for each in make_plan(blocks, {}).batches] == [["0", "1", "2"], ["3"]]
    apart = {Bundle.load(paths[1]).id}
    assert [each.assets for each in make_plan(blocks, {}, apart=apart).batches] == [["0", "2"], ["1"], ["3"]]
