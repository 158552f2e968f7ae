"""The health task on public data and the simulated pump, and what it costs: python -m tests.bench.health DATA_FOLDER.

Every figure is of what replay publishes, with the default recipe. Times are CPU seconds on one thread.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.tasks.health import Health
from plantwatch_export import replay_frame, train
from plantwatch_sims import pump

DAY = 86_400
FIRST_YEAR, SECOND_YEAR = 7411, 7628  # rows of the gas turbine
TEMPERATURES = [name for name, unit in pump.UNITS.items() if unit == "degC"]


def trained(folder, history, period, **keys):
    path = folder / "health.onnx"
    path.write_bytes(train({"task": "health", "period": period, **keys}, history=history).data)
    return path


def published(model, history, **options):
    results = replay_frame(model, history, **options).results
    results["alarm"] = results.label == "abnormal"
    results["named"] = results.drivers.astype(object).str.split(",").str[0]
    return results


def skab(data, folder):
    runs = pd.read_parquet(data / "skab/runs.parquet")
    runs["time"] = runs.time.dt.as_unit("ms")
    signals, first = runs.drop(columns="anomaly"), runs.groupby("run").cumcount() < 400
    results = published(trained(folder, signals[first], "1s", run_column="run"), signals, run_column="run")
    scored = runs[~first].merge(results, "left", left_on=["run", "time"], right_on=["asset", "time"])
    tuned = scored.run.str.startswith("valve1")
    for name, rows in ("all 34 runs", scored), ("valve1", scored[tuned]), ("the others", scored[~tuned]):
        alarm, fault = rows.alarm.eq(True), rows.anomaly > 0
        f1 = 2 * (alarm & fault).sum() / (alarm.sum() + fault.sum())
        good = rows.quality.eq("good").mean()
        print(f"skab, {name}: F1 {f1:.3f}, {alarm[~fault].mean():.1%} of normal rows alarm; {good:.1%} good")


def tep(data, folder):
    healthy, runs = (pd.read_parquet(data / f"tep/{part}.parquet").drop(columns="label") for part in ("train", "test"))
    model = trained(folder, healthy[healthy.run == "d00"].drop(columns="run"), "3min")
    alarms = {run: published(model, rows.drop(columns="run")).alarm for run, rows in runs.groupby("run")}
    found = {run: each[160:].mean() for run, each in alarms.items() if run not in ("d00", "d03", "d09", "d15")}
    worst = ", ".join(f"{run} {found[run]:.0%}" for run in sorted(found, key=found.get)[:3])
    print(f"tep: {np.mean([*found.values()]):.1%} found (least: {worst}), {alarms['d00'].mean():.2%} of d00 false")


def turbine(data, folder):
    rows = pd.read_csv(data / "gas-turbine/train.csv", parse_dates=["time"])
    healthy, later = rows[:FIRST_YEAR], rows[FIRST_YEAR : FIRST_YEAR + SECOND_YEAR].reset_index(drop=True)
    model = trained(folder, healthy, "1h", conditions=["AT", "AP", "AH"])
    results = published(model, later)
    print(
        f"gas turbine: {results.alarm.mean():.2%} of the next year false; {results.quality.eq('good').mean():.1%} good"
    )
    onsets = range(400, len(later) - 12, 400)
    for size in 0.5, 0.3:
        found = []
        for signal in "GTEP", "TIT", "TAT", "TEY", "CDP":
            faulty = later.copy()
            for onset in onsets:
                faulty.loc[onset : onset + 11, signal] += size * healthy[signal].std()
            named = published(model, faulty).named == signal
            found += [named[onset : onset + 12].any() for onset in onsets]
        print(f"gas turbine: {np.mean(found):.1%} of {len(found)} steps of {size} found and named")


def simulated_pump(data, folder):
    """Three healthy days are learnt. Over the next 30, every temperature rises by 12 K with the season."""
    for seed in 11, 12, 13:
        model = trained(folder, pump.simulate(3 * DAY, seed=seed)[["time", *pump.UNITS]], "1s")
        false, good = 0, []
        for part in range(6):  # in pieces, to save memory
            rows = pump.simulate(5 * DAY, seed=100 * seed + part)
            rows[TEMPERATURES] += np.linspace(2 * part, 2 * part + 2, len(rows))[:, None]
            results = replay_frame(model, rows[["time", *pump.UNITS]]).results
            false += (results.label.eq("abnormal").astype(int).diff() > 0).sum()
            good.append(results.quality.eq("good").mean())
        delays = []
        for onset in 3000, 9000, 15_000:
            rows = pump.simulate(
                onset + 3600, seed=seed + onset, switches=[], faults=[pump.Fault("bearing", onset, 3600)]
            )
            delays.append(f"{(published(model, rows).named[onset:].eq('bearing_2').idxmax() - onset) / 60:.1f}")
        print(
            f"pump, seed {seed}: {false} false alarms in 30 days, {np.mean(good):.0%} good; "
            f"the bearing is named after {', '.join(delays)} min"
        )


def like_machine(rows, seed, period):
    """20 signals that follow three hidden drivers, each machine in its own way."""
    random = np.random.default_rng(seed)
    drivers = np.sin(np.arange(rows)[:, None] / [7, 60, 229]) + random.normal(0, 0.1, (rows, 3))
    values = 50 + drivers @ random.normal(0, 3, (3, 20)) + random.normal(0, 0.3, (rows, 20))
    frame = pd.DataFrame(values.astype(np.float32), columns=[f"tag{each}" for each in range(20)])
    return frame.assign(time=pd.date_range("2026-01-01", periods=rows, freq=period, tz="UTC"))


def live_cost(data, folder):
    """Windows to JSON, for 1,000 assets: each with its own normal, and all on the speed benchmark's LSTM."""
    from plantwatch.engine.results import Results
    from plantwatch.engine.stage import Block
    from plantwatch.engine.task import Batch
    from plantwatch.monitors.tasks.classify import Classify
    from tests.bench.speed import models

    machines = {f"m{each}": like_machine(400, each, "1s") for each in range(1000)}
    health = train({"task": "health", "period": "1s"}, history=machines).bundle
    lstm, reactors = models.load("reactor")
    monitor = Monitor(model=Path())
    runs = {
        "health": (Health(health, monitor), np.array([each.iloc[:, :20] for each in machines.values()])),
        "shared LSTM": (Classify(lstm, monitor), reactors.astype(np.float32)),
    }
    for name, (task, rows) in runs.items():
        batch, usable = Batch.of(task, list(machines), "m"), np.ones((1, 1000), bool)
        pipeline, started = batch.pipeline(), time.process_time()
        for tick in range(30, 120):
            times = np.array([tick * task.period])
            found = pipeline.play(Block(times, rows[None, :, tick - task.window : tick], usable))
            assert Results(batch, times, found.objections, np.ones((1, 1000)), found.values).payloads
        print(f"{name}: {(time.process_time() - started) / 90 * 1000:.1f} us for a result, stages and JSON")


def training_cost(data, folder, machines=40):
    for each in range(machines):
        like_machine(525_600, each, "1min").to_parquet(folder / f"m{each}.parquet", use_dictionary=False)
    files = ", ".join(f'm{each} = "m{each}.parquet"' for each in range(machines))
    (folder / "fleet.toml").write_text(f'task = "health"\nperiod = "1min"\nhistory = {{ {files} }}\n')
    command = [sys.executable, "-m", "plantwatch", "train", folder / "fleet.toml"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
    print(f"{machines} machines x 20 signals x a year of minutes: {seconds:.0f} CPU s, {memory:.2f} GB at most")


def main():
    parts = {each.__name__: each for each in (training_cost, live_cost, skab, tep, turbine, simulated_pump)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds skab/, tep/ and gas-turbine/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        with TemporaryDirectory() as folder:
            parts[name](arguments.data, Path(folder))


if __name__ == "__main__":
    main()
