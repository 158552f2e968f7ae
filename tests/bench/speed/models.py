"""The models, trained once on our simulators, and the unseen runs that are played to them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from plantwatch.monitors.bundle import METADATA_KEY, Bundle
from plantwatch_sims import pump, pwr

CACHE = Path(__file__).parent / "cache"
REACTOR = list(pwr.UNITS)[:21]


def _train(recipe, history):
    from plantwatch_export import train

    return train(recipe | {"period": "1s", "run_column": "run", "inputs": REACTOR}, history=history, jobs=1).data


def _reactor_runs(count, steps, onset):
    """One reactor in ten has an accident, and two change load."""
    events = [pwr.ACCIDENTS[n // 10 % 9] if n % 10 == 9 else pwr.NORMAL[n % 10 < 2] for n in range(count)]
    return pwr.simulate(events, seconds=steps, onset=onset, seed=1)[REACTOR].to_numpy(float).reshape(count, steps, -1)


def _reactor():
    recipe = {"task": "classify", "target": "label", "normal": list(pwr.NORMAL), "window": 15, "epochs": 20}
    recipe |= {"network": "lstm", "networks": {"lstm": {"width": 22, "dense": 21}}}
    return _train(recipe, pwr.training_files()["reactor.parquet"]), _reactor_runs(1000, 120, (15, 100))


def _pump():
    shipped = Path(pump.__file__).parent / "bundles" / "pump.onnx"
    names = [each.name for each in Bundle.load(shipped).manifest.inputs]
    return shipped.read_bytes(), pump.simulate(200 * 240, seed=1)[names].to_numpy(float).reshape(200, 240, -1)


def _forecaster():
    """What it costs does not depend on how well it is trained."""
    recipe = {"task": "forecast", "window": 384, "horizon": 96, "network": "attention"}
    recipe |= {"epochs": 1, "windows_per_epoch": 256, "refit": False}
    history = pwr.simulate(pwr.ACCIDENTS * 6, seconds=800, onset=(300, 500))
    return _train(recipe, history), _reactor_runs(200, 444, (300, 400))


_MAKERS = {"reactor": _reactor, "pump": _pump, "forecaster": _forecaster}


@cache
def load(name):
    """The bundle, and its runs: `[runs, steps, inputs]`."""
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        print(f"Making the {name} model; it is kept in {CACHE}", flush=True)
        CACHE.mkdir(exist_ok=True)
        data, runs = _MAKERS[name]()
        np.save(path.with_suffix(".npy"), runs.round(4))
        path.write_bytes(data)
    return Bundle.load(path), np.load(path.with_suffix(".npy"))


def copy(name, path, period):
    """Write the bundle with another period. Copies under different names are different models to the daemon."""
    load(name)
    model = onnx.load(CACHE / f"{name}.onnx")
    manifest = json.loads(model.metadata_props[0].value) | {"period": period}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(manifest)})
    model.doc_string = path.name
    onnx.save(model, path)
