"""The cost of `plantwatch compare` on a year of minutes, beside that of the two replays: python -m tests.bench.compare

The commands run within this process, since Python's start and the imports would count twice for the replays.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from plantwatch_export import train
from plantwatch_export.terminal import table
from plantwatch_sims import boiler
from tests.bench.offline.timing import command, cpu

INPUTS = [name for name in boiler.UNITS if name != "carbon"]
SHARED = {"period": "1min", "window": 30, "inputs": INPUTS, "run_column": "none", "split": {"by": "time"}}
RECIPES = {  # cheap networks, so that the comparison's own cost shows
    "soft_sensor": SHARED | {"target": "carbon", "network": "ridge"},
    "forecast": SHARED | {"outputs": ["nox"], "horizon": 10, "network": "ridge", "limits": {"nox": {"above": 50}}},
    "classify": SHARED | {"network": "logistic", "epochs": 3},
    "health": SHARED | {"network": "linear"},
}


def history(days, seed, start):
    run = boiler.simulate(days, seed, start)
    labelled = run.assign(label=np.where(run.nox > 50, "upset", "normal"))
    return labelled.drop(columns="true_carbon"), boiler.lab_results(run, seed)


def seconds(*arguments):
    return cpu(command, *arguments, rounds=1)


def main(folder):
    year, lab = history(365, 9, "2027-01-01")
    year.to_parquet(folder / "year.parquet")
    lab.to_csv(folder / "lab.csv", index=False)
    rows = []
    for task, recipe in RECIPES.items():
        models = [folder / f"{task}-{seed}.onnx" for seed in range(2)]
        for seed, path in enumerate(models):
            run, lab = history(30, seed, "2026-01-01")
            path.write_bytes(
                train(recipe | {"task": task}, history=run, **{"lab": lab} if "target" in recipe else {}).data
            )
        given = [
            folder / "year.parquet",
            "--run-column",
            "none",
            *(["--lab", folder / "lab.csv"] if "target" in recipe else []),
        ]
        replays = sum(seconds("replay", path, *given) for path in models)
        compared = seconds("compare", *models, *given)
        rows.append([task, f"{replays:.2f}", f"{compared:.2f}", f"{compared / replays:.2f}"])
    print(table(["CPU seconds", "two replays", "compare", "ratio"], rows))


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
