"""TICC's speed, exactness and accuracy, and the regime classifier's: python -m tests.bench.regimes DATA_FOLDER.

`speed` needs `pip install fast-ticc` and takes many minutes, nearly all of them the peer's. Times are CPU seconds on
one thread, the peer's worker process included, each fit in a fresh process after a small fit that compiles it.
Settings were chosen on simulator seeds below 10 and on mocap files 01 to 03.
"""

import argparse
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch_export import replay_frame
from plantwatch_export.ticc import TICC
from plantwatch_export.ticc.lasso import Admm, refine
from plantwatch_sims import pump
from tests.support.stages import Stages
from tests.support.ticc import accuracy, correlated_regimes, dense, dense_admm, diagonal_sums, objective, stack

SIGNALS = list(pump.UNITS)
UNSEEN = 100  # the first seed
SPARSITY = TICC().sparsity
RACE_SPARSITY = 0.09  # of both sides in `speed`


def ours(series, window, clusters, sparsity=RACE_SPARSITY):
    model = TICC(clusters, window=window, sparsity=sparsity).fit(series)
    return model.labels_, model.kmeans_labels_


def peer(series, window, clusters):
    import fast_ticc

    multiprocessing.set_start_method("fork", force=True)
    np.random.seed(0)  # noqa: NPY002 - its start takes no other seed
    found = fast_ticc.ticc_labels(series, window, clusters, RACE_SPARSITY, 100.0 * window)
    labels = pd.Series(found.point_labels).replace(-1, np.nan).ffill().bfill()  # it leaves the ends without a label
    return labels.to_numpy(int), None


def measure(method, path, window):
    series = np.load(path)
    method(np.repeat([[0.0, 1.0], [1.0, 0.0]], 300, axis=0) + series[:600, -2:], 2, 2)
    before = sum(os.times()[:4])
    labels, start = method(series, window, 4)
    seconds = sum(os.times()[:4]) - before
    return labels, start, seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def timed(method, rows, window):
    frame = pump.simulate(rows, seed=UNSEEN)
    series = frame[SIGNALS].to_numpy()
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.save(path := Path(folder) / "series.npy", np.ascontiguousarray((series - series.mean(0)) / series.std(0)))
        labels, start, seconds, megabytes = pool.submit(measure, method, path, window).result()
    gain = "" if start is None else f" (k-means {accuracy(frame.regime, start):.1%})"
    print(
        f"{method.__name__} {rows:,} x 17, window {window}: {seconds:.2f} s, {megabytes:.0f} MB, "
        f"{accuracy(frame.regime, labels):.1%} right{gain}"
    )
    return seconds


def speed(_):
    small, full, tenfold = timed(ours, 40_000, 10), timed(ours, 100_000, 180), timed(ours, 1_000_000, 180)
    print(f"ten times the rows: {tenfold / full:.1f}x the time")
    print(f"window 10: {timed(peer, 40_000, 10) / small:.0f}x faster than fast_ticc")
    print(f"window 180: {timed(peer, 100_000, 5) / full:.1f}x faster than fast_ticc at window 5")


def mocap_files(data):
    for name, states in pd.read_csv(data / "mocap/labels.csv").groupby("file"):
        yield name, np.loadtxt(data / "mocap" / name), np.repeat(states.state, states.end_exclusive - states.start)


def exactness(data):
    """Every cluster of real fits, solved both ways."""
    cases = {
        "pump": (pump.simulate(40_000, seed=UNSEEN)[SIGNALS].to_numpy(), 4),
        "correlated": (correlated_regimes([0, 1, 2, 3], 1030, seed=UNSEEN)[0], 4),
        "mocap 07": next((series, truth.nunique()) for name, series, truth in mocap_files(data) if "07" in name),
    }
    for name, (series, clusters) in cases.items():
        for window in (2, 5, 10, 20):
            model, gaps, signals = TICC(clusters, window=window).fit(series), [], series.shape[1]
            stacked = stack(model.standardise(series), window)
            for cluster in range(model.n_clusters_):
                covariance = np.cov(stacked[model.labels_[window // 2 :][: len(stacked)] == cluster].T, bias=True)
                sums = diagonal_sums(covariance, signals)
                blocks, _ = refine(Admm(SPARSITY).solve(sums)[0], sums, SPARSITY)
                best = objective(dense_admm(covariance, signals, SPARSITY), covariance, SPARSITY)
                gaps.append((objective(dense(blocks), covariance, SPARSITY) - best) / abs(best))
            print(f"{name}, window {window}: the worst cluster's objective is {max(gaps):.4%} above dense ADMM's")


def mocap(data):
    scores = {}
    for name, series, truth in mocap_files(data):
        scores[name] = [adjusted_rand_score(truth, labels) for labels in ours(series, 5, truth.nunique(), SPARSITY)]
    table = pd.DataFrame(scores, index=["TICC", "k-means"]).T
    table.loc["all nine"], table.loc["the six not tuned on"] = table.mean(), table[3:].mean()
    print("adjusted Rand index", table.round(3), sep="\n")


def correlated(_):
    scores = []
    for seed in range(UNSEEN, UNSEEN + 5):
        series, truth = correlated_regimes([0, 1, 2, 3, 1, 0, 3, 2], 1030, seed=seed)
        scores.append([accuracy(truth, labels) for labels in ours(series, 5, 4, SPARSITY)])
    print("only the correlations differ: TICC {:.1%} right, k-means {:.1%}".format(*np.mean(scores, axis=0)))


def published(model, frame):
    """Every tick with a full window, through the engine as it would run live."""
    results = replay_frame(model, frame[["time", *SIGNALS]]).results.reset_index(drop=True)
    return results.assign(truth=frame.regime)[results.reason != "warming_up"]


def classifier(_):
    """The shipped recipe, trained anew on three histories, each judged on five unseen ones and on like machines."""
    from plantwatch_export.training.pipeline import train  # torch would count towards the memory in `speed`

    recipe = Path(pump.__file__).with_name("recipes") / "pump.toml"
    groups = {
        "unseen seeds": [pump.simulate(100_000, seed=UNSEEN + each) for each in range(5)],
        "other machines": [pump.simulate(100_000, seed=UNSEEN + each, machine=each) for each in range(5, 8)],
    }
    with TemporaryDirectory() as folder:
        for seed in (0, 11, 12):
            started, model = time.process_time(), Path(folder) / "pump.onnx"
            train(recipe, history=pump.training_files(seed)["pump.parquet"], out=model, jobs=1)
            print(f"trained on seed {seed} in {time.process_time() - started:.0f} s")
            for name, frames in groups.items():
                results = pd.concat([published(model, frame) for frame in frames])
                right, changes = results.label == results.truth, results[["label", "truth"]]
                regimes = ", ".join(
                    f"{regime} {share:.1%}" for regime, share in right.groupby(results.truth).mean().items()
                )
                ours, true = (changes != changes.shift()).sum()
                print(f"  {name}: {right.mean():.1%} right ({regimes}); {ours} changes of label for {true} true ones")


def bands(_):
    """The deviation when healthy and under faults, with the bands of 0.1.0 and the shipped bundle; and its cost."""
    released = Path(__file__).parents[1] / "released/0.1.0/bundles/pump.onnx"
    summer = pump.simulate(100_000, seed=UNSEEN + 5)
    summer[[name for name, unit in pump.UNITS.items() if unit == "degC"]] += 8
    for model in released, Path(pump.__file__).with_name("bundles") / "pump.onnx":
        print(model)
        for name, frames in {
            "healthy": [pump.simulate(100_000, seed=UNSEEN + each) for each in range(5)],
            "8 K warmer": [summer],
        }.items():
            found = pd.concat([published(model, frame) for frame in frames]).deviation
            print(f"  {name}: above 1 for {found.gt(1).mean():.2%} of the time, and at most {found.max():.2f}")
        for fault in (pump.Fault("bearing", 1000, growth=3600), pump.Fault("imbalance", 1000, growth=3600)):
            results = published(model, pump.simulate(8000, seed=UNSEEN, switches=[], faults=[fault]))
            after = [f"{(results.deviation.loc[fault.at :].gt(each).idxmax() - fault.at) / 60:.0f}" for each in (1, 3)]
            print(
                f"  {fault.kind}, growing for an hour: above 1 and 3 after {' and '.join(after)} min "
                f"({results.furthest.iloc[-1]}); labels {set(results.label)}"
            )
    task, assets = (
        Regimes(Bundle.load(model), Monitor(model=model, parameters={"bands_of": "history"})),
        [*map(str, range(200))],
    )
    windows = pump.simulate(180 * 200)[SIGNALS].to_numpy(np.float32).reshape(1, 200, 180, -1)
    stages, started = Stages(task, assets), time.process_time()
    for tick in range(500):
        stages.run([tick * pump.PERIOD], windows, np.ones((1, 200), bool))
    print(f"the task takes {(time.process_time() - started) / 500 * 1e3:.1f} ms a tick for 200 assets")


def main():
    parts = {part.__name__: part for part in (mocap, correlated, exactness, classifier, bands, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds mocap/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"))
    with threadpool_limits(1):
        for name in arguments.only:
            parts[name](arguments.data)


if __name__ == "__main__":
    main()
