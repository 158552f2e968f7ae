"""Soft-sensor accuracy, through `train` and `replay`.

    python -m tests.bench.soft_sensors DATA [--only gas-turbine sulfur-unit refinery boiler] [--seed N]

DATA/gas-turbine holds train.csv, train-lab.csv, test.csv, test-lab.csv and test-truth.csv. DATA/refinery holds
vapour-pressure.csv and olefins.csv, each with a -lab.csv. DATA/sulfur-unit holds history.csv. The boiler is our own
simulator.
"""

import argparse
import io
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression

from plantwatch_export import replay_frame
from plantwatch_export.inspect import inspect_command
from plantwatch_export.training.pipeline import train
from plantwatch_sims import boiler

SULFUR_TEST_ROWS = 2071


def replayed(recipe, history, truth, test, lab=None, test_lab=None):
    """The winner's name, and its results on `test` beside `truth`, a Series by time."""
    with TemporaryDirectory() as folder:
        trained = train(recipe, history=history, jobs=1, **({} if lab is None else {"lab": lab}))
        (model := Path(folder) / "model.onnx").write_bytes(trained.data)
        results = replay_frame(model, test, lab=test_lab).results.set_index("time")
    return winner_of(trained), results.assign(truth=truth).dropna(subset=[recipe["target"], "truth"])


def winner_of(trained):
    winner = trained.contest.winner
    return " + ".join(each.network for each in winner.made_of) or winner.network


def show(title, target, network, results):
    def errors(column):
        miss = (results[column] - results.truth).dropna()
        relative = f", relative {np.mean(miss.abs() / results.truth):.2%}" if (results.truth > 0).all() else ""
        return f"RMSE {np.sqrt(np.mean(miss**2)):.4g}{relative}"

    covered = results.truth.between(results[f"{target}_low"], results[f"{target}_high"]).mean()
    print(f"{title} ({network}, {len(results)} ticks): {errors(target)}; 90% intervals cover {covered:.1%}")
    if f"{target}_raw" in results:
        print(f"    uncorrected: {errors(f'{target}_raw')}; last lab value: {errors(f'{target}_lab')}", flush=True)


def read(path):
    table = pd.read_csv(path)
    return table.assign(time=pd.to_datetime(table.time))


def gas_turbine(data, seed, window):
    folder = data / "gas-turbine"
    recipe = {"task": "soft_sensor", "target": "NOX", "period": "1h", "window": window, "seed": seed}
    truth, labs = read(folder / "test-truth.csv").set_index("time").NOX, pd.read_csv(folder / "train-lab.csv")
    found = replayed(recipe, folder / "train.csv", truth, folder / "test.csv", labs, folder / "test-lab.csv")
    show(f"gas turbine, window {window}", "NOX", *found)


def sulfur_unit(data, seed, _):
    table, inputs = read(data / "sulfur-unit" / "history.csv"), ["u1", "u2", "u3", "u4", "u5"]
    recipe = {"task": "soft_sensor", "target": "y2", "inputs": inputs, "period": "1min", "window": 30, "seed": seed}
    fit, truth = table[:-SULFUR_TEST_ROWS], table[-SULFUR_TEST_ROWS:].set_index("time").y2
    for every, title in (1, "all labels"), (10, "every tenth label"):
        history = fit.assign(y2=fit.y2.where(fit.index % every == 0))
        show(f"sulfur unit, {title}", "y2", *replayed(recipe, history, truth, table[["time", *inputs]]))


def refinery(data, seed, _):
    """From the recipe that `inspect` writes for the first 70% of the lab's samples. Results come six hours late."""
    for name in "vapour-pressure", "olefins":
        process, lab = (pd.read_csv(data / f"refinery/{name}{end}.csv", index_col=0) for end in ("", "-lab"))
        target, known = lab.columns[0], int(0.7 * len(lab))
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            paths = [Path(folder) / each for each in ("process.csv", "lab.csv", "recipe.toml", "model.onnx")]
            process[process.DateTime < lab.DateTime.iloc[known]].to_csv(paths[0], index=False)
            lab[:known].to_csv(paths[1], index=False)
            inspect_command(history=paths[:2], recipe=paths[2])
            paths[2].write_text(f"seed = {seed}\n{paths[2].read_text()}")
            trained = train(paths[2], jobs=1)
            paths[3].write_bytes(trained.data)
            sampled = pd.to_datetime(lab.DateTime).dt.as_unit("ns")
            reports = {"sample_time": sampled, "reported_time": sampled + pd.Timedelta("6h"), target: lab[target]}
            results = replay_frame(paths[3], process, lab=pd.DataFrame(reports)).results
        rivals = pls_with_bias(process, lab, known)
        truth = pd.DataFrame({"time": sampled.dt.tz_localize("UTC"), "truth": lab[target], **rivals})[known:]
        paired = pd.merge_asof(truth, results.assign(time=results.time.dt.as_unit("ns")), on="time")
        title = f"refinery, {name}, window {trained.recipe.window}, {len(truth)} samples"
        paired = paired.dropna(subset=target)
        show(title, target, winner_of(trained), paired)
        for rival in rivals:
            print(f"    {rival}: RMSE {np.sqrt(np.mean((paired[rival] - paired.truth) ** 2)):.4g}")


def pls_with_bias(process, lab, known):
    """For each sample. Its size and gain are the best on the training samples, or with hindsight on the others."""
    newest = process.DateTime.searchsorted(lab.DateTime, "right") - 1
    inputs, truth = process.drop(columns="DateTime").to_numpy()[newest], lab.iloc[:, 0]
    fitted, trials = np.flatnonzero(newest[:known] >= 0), []
    for components in range(1, 5):
        raw = PLSRegression(components).fit(inputs[fitted], truth.iloc[fitted]).predict(inputs)
        trials += [raw + (truth - raw).ewm(alpha=gain).mean().shift() for gain in (0.1, 0.2, 0.3, 0.5, 0.7)]
    chosen_on = {"PLS with a bias filter": fitted, "the same with hindsight": slice(known, None)}
    return {
        name: min(trials, key=lambda each: np.mean((each - truth).iloc[samples] ** 2))
        for name, samples in chosen_on.items()
    }


def simulated_boiler(_, seed, __):
    """A year to train on, as shipped; then 120 days of another run, with other coals and other wear."""
    recipe = tomllib.loads((files("plantwatch_sims") / "recipes" / "fly-ash.toml").read_text())
    history, lab = boiler.training_files(seed).values()
    run = boiler.simulate(120, seed + 100)
    truth, later = run.set_index("time").true_carbon, boiler.lab_results(run, seed + 100, slips=0)
    network, results = replayed(recipe, history, truth, run.drop(columns="true_carbon"), lab, later)
    show("boiler, against the true carbon", "carbon", network, results)
    at_samples = results.assign(truth=later.set_index("sample_time").carbon).dropna(subset="truth")
    show("boiler, against the lab", "carbon", network, at_samples)


if __name__ == "__main__":
    cases = {"gas-turbine": gas_turbine, "sulfur-unit": sulfur_unit, "refinery": refinery, "boiler": simulated_boiler}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--window", type=int, default=1, help="for the gas turbine, in hours")
    options = parser.parse_args()
    for name in options.only:
        cases[name](options.data, options.seed, options.window)
