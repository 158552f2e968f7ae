"""The retraining loop on our simulators, for several seeds: python -m tests.bench.retraining"""

from pathlib import Path
from tempfile import TemporaryDirectory

from plantwatch_export import replay_frame, train
from plantwatch_export.compare.comparison import compare
from plantwatch_export.compare.sides import Reading
from plantwatch_export.terminal import table
from plantwatch_sims import boiler, pump
from tests.deploy.test_retraining import BOILER, HOUR, PUMP, pump_run, worn_boiler

SEEDS = range(10, 90, 10)
CARBON = {
    "task": "soft_sensor",
    "target": "carbon",
    "period": "5min",
    "window": 6,
    "inputs": BOILER,
    "network": "ridge",
}


def saved(path, recipe, **keys):
    path.write_bytes(train(recipe, **keys).data)
    return path


def verdict(old, new, **reading):
    return "safe" if compare(old, new, Reading(**reading))[0].safe else "not safe"


def boiler_row(folder, seed):
    early = boiler.simulate(40, seed)
    old = saved(folder / "old.onnx", CARBON, history=early, lab=boiler.lab_results(early, seed))
    run = worn_boiler(70, seed + 1, "2026-06-01")
    data = {"history": run, "lab": boiler.lab_results(run, seed + 1)}
    new = saved(folder / "new.onnx", old, **data)
    later = worn_boiler(20, seed + 2, "2026-09-01")
    scored = {"lab": boiler.lab_results(later, seed + 2), "truth": later[["time"]].assign(carbon=later.true_carbon)}
    errors = [replay_frame(path, later, **scored).summary.scores.numbers[0].score.rmse for path in (old, new)]
    back = verdict(new, old, history=later, lab=scored["lab"])
    return [verdict(old, new, **data), *(f"{each:.3f}" for each in errors), back]


def pump_row(folder, seed):
    recipe = {"task": "health", "period": "20s", "inputs": PUMP}
    old = saved(folder / "old.onnx", recipe, history=pump_run(72, seed, "2026-01-01"))
    run = pump_run(120, seed + 1, "2026-06-01", faults=[pump.Fault("bearing", 50 * HOUR, 20 * HOUR, 90 * HOUR)])
    again = pump_run(24, seed + 2, "2026-09-01", faults=[pump.Fault("bearing", 12 * HOUR, HOUR)])
    row = []
    for keep in False, True:
        new = saved(folder / "new.onnx", old, history=run, changes={"keep_alarms": keep})
        abnormal = replay_frame(new, again).results.label == "abnormal"
        row += [verdict(old, new, history=run), f"{abnormal[again.fault == 'bearing'].mean():.0%}"]
    return row


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        rows = [[str(seed), *boiler_row(Path(name), seed), *pump_row(Path(name), seed)] for seed in SEEDS]
    header = [
        "seed",
        "boiler",
        "old RMSE",
        "new RMSE",
        "going back",
        "pump",
        "next fault",
        "--keep-alarms",
        "next fault",
    ]
    print(table(header, rows))
