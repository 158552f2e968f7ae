"""The health task on public data and the simulated pump, and what it costs: python -m tests.bench.health DATA_FOLDER.

Every figure is of what replay publishes, with the default recipe. Times are CPU seconds on one thread.
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot
from plantwatch.monitors.tasks.health import Health
from plantwatch_export import replay_frame, train
from plantwatch_sims import pump
from tests.bench import hard_machines
from tests.support.stages import Stages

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


def later_and_faulty(name, folder, healthy, later, period, conditions=()):
    """The false alarms in later history; then 60 ticks at a time of one signal are raised, and the last 30 count."""
    model, later = trained(folder, healthy, period, conditions=list(conditions)), later.reset_index(drop=True)
    line = f"{name}: {published(model, later).alarm.mean():.2%} of later history alarms"
    watched = [each for each in healthy if each not in ("time", *conditions)]
    faults = list(zip(range(500, len(later) - 60, max(len(later) // 40, 130)), cycle(watched)))
    for size in 0.5, 2:
        faulty = later.copy()
        for onset, signal in faults:
            faulty.loc[onset : onset + 59, signal] += size * healthy[signal].std()
        named = published(model, faulty).set_index("time").named.reindex(pd.to_datetime(later.time, utc=True))
        share = np.mean([named.iloc[onset + 30 : onset + 60].eq(signal).mean() for onset, signal in faults])
        line += f"; {share:.0%} named at {size} standard deviations"
    print(line, flush=True)


def hard(data, folder):
    for name, (machine, conditions) in hard_machines.MACHINES.items():
        rows = hard_machines.simulate(machine, days=42, seed=1)
        cut = 28 * hard_machines.DAY
        later_and_faulty(name, folder, rows[:cut], rows[cut:], "1min", conditions)


def other_plants(data, folder):
    """Nobody has said that these histories are healthy throughout."""
    rows = pd.read_csv(data / "ett/ETTh1.csv", parse_dates=["date"]).rename(columns={"date": "time"})
    later_and_faulty("transformer", folder, rows[:8640], rows[8640:14_400], "1h")
    rows = pd.read_csv(data / "sulfur-unit/history.csv", parse_dates=["time"])
    later_and_faulty("sulfur unit", folder, rows[:7000], rows[7000:], "1min")
    rows = pd.read_parquet(data / "skab/healthy.parquet")
    later_and_faulty("skab's healthy run", folder, rows[:4000], rows[4000:], "1s")
    rows = pd.read_csv(data / "gas-turbine/train.csv", parse_dates=["time"])[FIRST_YEAR:]
    later_and_faulty("turbine, third year", folder, rows[:SECOND_YEAR], rows[SECOND_YEAR:], "1h", ["AT", "AP", "AH"])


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


def baseline_cost(data, folder, assets=1000, ticks=3600):
    """The ticks at which the baselines of 1,000 machines end, all at one time."""
    rows = like_machine(ticks, 0, "1s")
    period = {"from": datetime.fromtimestamp(0, UTC), "until": datetime.fromtimestamp(ticks, UTC)}
    bundle = train({"task": "health", "period": "1s"}, history=rows).bundle
    task = Health(bundle, Monitor(model=Path(), parameters={"baselines": [period]}))
    stages = Stages(task, [f"m{each}" for each in range(assets)])
    windows = sliding_window_view(rows.iloc[:, :20].to_numpy(), task.window, axis=0).swapaxes(1, 2)
    seconds = []
    fitting = {*range(ticks // 2 - 200, ticks // 2 + 1), *range(ticks - 400, ticks + 1)}
    for tick in sorted(fitting | {*range(task.window, ticks, 9)}):  # the other ticks are all alike
        started = time.process_time()
        stages.run([tick * task.period], windows[None, [tick - task.window] * assets], np.ones((1, assets), bool))
        seconds.append(time.process_time() - started)
    print(f"{assets} baselines: the longest tick takes {max(seconds):.2f} s, of {sum(seconds):.0f} s in all")


def swap_cost(data, folder, assets=100, ticks=1200):
    """The first tick after a swap to other weights, which fits every learnt baseline again."""
    rows = like_machine(ticks, 0, "1s")
    period = {"from": datetime.fromtimestamp(0, UTC), "until": datetime.fromtimestamp(ticks - 100, UTC)}
    monitor = Monitor(model=Path(), parameters={"baselines": [period]})
    recipe = {"task": "health", "period": "1s", "window": 30, "network": "dense", "conditions": ["tag0", "tag1"]}
    tasks = [Health(train(recipe | {"seed": seed}, history=rows).bundle, monitor) for seed in (0, 1)]
    before, after = (Stages(task, [f"m{each}" for each in range(assets)]) for task in tasks)
    windows = sliding_window_view(rows.iloc[:, :20].to_numpy(), 30, axis=0).swapaxes(1, 2)
    windows = np.broadcast_to(windows[:, None], (len(windows), assets, 30, 20))
    times = np.arange(29, ticks) * tasks[0].period
    before.run(times[:-1], windows[:-1])
    after.pipeline.load(Snapshot(before.pipeline.save(0)))
    started = time.process_time()
    after.run(times[-1:], windows[-1:])
    print(f"{assets} baselines: the first tick after a swap takes {time.process_time() - started:.2f} s")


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
    accuracy = skab, tep, turbine, simulated_pump, hard, other_plants
    parts = {each.__name__: each for each in (training_cost, live_cost, baseline_cost, swap_cost, *accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that holds skab/, tep/, gas-turbine/, ett/ and sulfur-unit/"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        with TemporaryDirectory() as folder:
            parts[name](arguments.data, Path(folder))


if __name__ == "__main__":
    main()
