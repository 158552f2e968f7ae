"""How often the daemon says that retraining is due, on data that has changed and on data that has not.

    python -m tests.bench.retraining_due DATA [--only boiler gas-turbine ett boiler-forecast] [--seeds N]

DATA holds gas-turbine/ and ett/. The boiler is our own simulator.
"""

import argparse
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.config.tasks import Tasks
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Monitor
from plantwatch.engine.task import Batch
from plantwatch.monitors.retraining import CAUSES, Wear
from plantwatch.values.times import DAY, HOUR
from plantwatch_export.training.pipeline import train
from plantwatch_sims import boiler
from tests.support.stages import Stages

LOOK = 3 * HOUR
MONITOR = Monitor(model=Path("model.onnx"))


def nanoseconds(column):
    return pd.to_datetime(column, utc=True).dt.as_unit("ns").astype("int64").to_numpy()


def trained(recipe, **data):
    bundle = train(recipe, jobs=1, **data).bundle
    return Tasks(instead={MONITOR.model: bundle})(MONITOR, {})


def watch(title, task, rows, lab=None):
    """`rows` has one for each tick."""
    times = nanoseconds(rows.iloc[:, 0])[task.window - 1 :]
    inputs = rows[[each.name for each in task.inputs]].to_numpy(np.float32)
    windows = sliding_window_view(inputs, task.window, axis=0).swapaxes(1, 2)[:, None]
    labs = []
    if lab is not None:
        (target,) = task.lab_targets
        columns = nanoseconds(lab.sample_time).tolist(), nanoseconds(lab.reported_time).tolist(), lab[target]
        labs = [LabResult("x", target, *each) for each in zip(*columns, strict=True)]
    stages, step = Stages(task), max(LOOK // task.period, 1)
    wear = Wear(Batch.of(task, ["x"]), stages.pipeline)
    due, sizes, since = [], [], 0
    for some in (slice(start, start + step) for start in range(0, len(times), step)):
        reported = [(0, each) for each in labs if since < each.reported_time <= times[some][-1]]
        stages.run(times[some], windows[some], labs=reported)
        wear.look(step * task.period, np.ones(1, bool), np.zeros(1, bool))
        due.append(wear.due[0])
        sizes.append(wear.size[0].copy())
        since = times[some][-1]
    days = step * task.period / DAY
    print(f"{title}, {len(due) * days:.0f} days")
    for cause, own, size in zip(CAUSES, np.transpose(due), np.transpose(sizes), strict=True):
        if np.isfinite(size).any():
            notices = np.flatnonzero(np.diff(own, prepend=False) & own) * days
            said = (
                f"due {own.mean():.0%} of the time, from days {notices.round().tolist()}" if own.any() else "never due"
            )
            print(f"    {cause.name}: median {np.nanmedian(size):.2f}, most {np.nanmax(size):.2f}; {said}", flush=True)


def simulated_boiler(_, seeds):
    """The shipped model. In the changed runs, from day 60 the carbon rises for good, or follows the tilt more."""
    task = Tasks()(Monitor(model=files("plantwatch_sims") / "bundles" / "fly-ash.onnx"), {})
    for seed in range(200, 200 + seeds):
        run = boiler.simulate(365, seed)
        watch(f"boiler {seed}, as in training", task, run, boiler.lab_results(run, seed))
        run = run[: 180 * 1440]
        since = np.maximum(np.arange(len(run)) / 1440 - 60, 0)  # days
        changes = {"mills wear by 1% a day": 0.01 * since, "tilt counts 4 times": 0.027 * run.burner_tilt * (since > 0)}
        for name, change in changes.items():
            changed = run.assign(true_carbon=run.true_carbon * np.exp(change))
            watch(f"boiler {seed}, {name}", task, changed, boiler.lab_results(changed, seed))


def gas_turbine(data, _):
    folder = data / "gas-turbine"
    recipe = {"task": "soft_sensor", "target": "NOX", "period": "1h", "window": 1, "network": "ridge"}
    task = trained(recipe, history=folder / "train.csv", lab=pd.read_csv(folder / "train-lab.csv"))
    for part in "train", "test":
        watch(f"gas turbine, {part}", task, *(pd.read_csv(folder / f"{part}{end}.csv") for end in ("", "-lab")))


def ett(data, _):
    """In the changed run, from day 60 the oil temperature has noise of half its spread."""
    rows = pd.read_csv(data / "ett/ETTh1.csv")
    recipe = {"task": "forecast", "period": "1h", "window": 96, "horizon": 24, "network": "ridge"}
    task, later = trained(recipe, history=rows[:11520]), rows[11520:]
    watch("ETTh1, train", task, rows[:11520])
    watch("ETTh1, later", task, later)
    noise = np.random.default_rng(0).normal(0, rows.OT.std() / 2, len(later)) * (np.arange(len(later)) > 60 * 24)
    watch("ETTh1, later, with noise", task, later.assign(OT=later.OT + noise))


def boiler_forecast(_, seeds):
    recipe = {"task": "forecast", "period": "1min", "window": 60, "horizon": 30, "network": "ridge"}
    signals = ["time", "steam_temperature", "nox", "steam_flow", "oxygen"]
    task = trained(recipe, history=boiler.simulate(30, 0)[signals])
    for seed in range(200, 200 + seeds):
        watch(f"boiler forecast {seed}, as in training", task, boiler.simulate(60, seed)[signals])


if __name__ == "__main__":
    cases = {"boiler": simulated_boiler, "gas-turbine": gas_turbine, "ett": ett, "boiler-forecast": boiler_forecast}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        cases[name](options.data, options.seeds)
