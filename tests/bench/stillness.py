"""How often do the default checks call a healthy signal stuck or stale, and how soon do they name a stuck one?

python -m tests.bench.stillness DATA

DATA holds the folders skab, tep, nppad and gas-turbine. No network is fitted.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from plantwatch.config.assets import Assets
from plantwatch.config.plan import make_plan
from plantwatch.engine.fields import Input
from plantwatch.engine.quality import BAD, Reason, reason_of
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stillness import with_longest_still
from plantwatch.values.times import HOUR, MINUTE, SECOND, format_duration
from plantwatch_export.history import History, read_history
from plantwatch_export.playing.aligned import Feeds, align
from plantwatch_export.playing.player import Player
from plantwatch_sims import pump
from tests.support.timeline import Sum

WINDOW = 15
KINDS = {
    "trained": lambda each: each,
    "as a bundle of 0.1.0": lambda each: msgspec.structs.replace(each, longest_still=None),
    "without training data": lambda each: Input(each.name),
}


def cases(data):
    """A name, a period, and pairs of training and healthy test data."""
    runs = [run.drop(columns="run") for _, run in pd.read_parquet(data / "skab/runs.parquet").groupby("run")]
    until_fault = [run[run.anomaly.cumsum() == 0].drop(columns="anomaly") for run in runs]
    yield "skab runs", SECOND, [(run[:400], run[400:]) for run in until_fault if len(run) > 430]
    healthy = pd.read_parquet(data / "skab/healthy.parquet")
    yield "skab healthy", SECOND, [(healthy[:400], healthy[400:])]

    train, test = (pd.read_parquet(data / f"tep/{part}.parquet") for part in ("train", "test"))
    normal = [run.drop(columns=["run", "label"]) for _, run in test[test.label == "normal"].groupby("run")]
    yield "tep", 3 * MINUTE, [(train[train.run == "d00"].drop(columns=["run", "label"]), run) for run in normal]

    train, test = (pd.read_parquet(data / f"nppad/{part}.parquet") for part in ("train", "test"))
    joined = train.drop(columns=["run", "label"]).assign(time=pd.date_range("2026", periods=len(train), freq="10s"))
    yield "nppad", 10 * SECOND, [(joined, run.drop(columns=["run", "label"])) for _, run in test.groupby("run")]

    yield "gas-turbine", HOUR, [[pd.read_csv(data / f"gas-turbine/{part}.csv") for part in ("train", "test")]]

    def simulated(hours, seed, switches):
        return pump.simulate(hours * 3600, seed=seed, switches=switches).drop(columns=["regime", "fault"])

    stopped = simulated(48, 1, [3600])
    yield "pump, trained with stops", SECOND, [(simulated(24, 0, None), stopped)]
    yield "pump, trained running", SECOND, [(simulated(6, 0, []), stopped)]
    no_current = simulated(6, 0, []).drop(columns="current"), stopped.drop(columns="current")
    yield "pump, trained running, without its current", SECOND, [no_current]


def trained(history, period):
    aligned = align(history, period, list(history.tags), Feeds())
    rows, verdicts = aligned.judge(1, aligned.inputs)
    inputs = [
        msgspec.structs.replace(each, low=float(known.min()), high=float(known.max()), mean=float(known.mean()))
        for each, known in zip(aligned.inputs, rows[verdicts < BAD].T, strict=True)
    ]
    return with_longest_still(inputs, period, rows, verdicts < BAD)


def reasons(inputs, period, history, *, bounded=True):
    task = Sum(inputs, WINDOW, period / SECOND)
    block = Assets(names=["x"], signals=dict.fromkeys(history.tags, Signal()), monitors={"m": Monitor(model=Path())})
    plan = make_plan([block], {}, lambda *_: task)
    if not bounded:
        plan.circuit.rules.longest_age[:] = 2**61
    return np.concatenate([reason_of(results.verdicts[:, 0]) for _, results in Player(plan, history)])


def false_flags(inputs, period, history):
    found, unbounded = reasons(inputs, period, history), reasons(inputs, period, history, bounded=False)
    return Counter(ticks=len(found), stuck=(found == Reason.STUCK).sum(), slow=(found != unbounded).sum())


def delays(inputs, period, history):
    """Each signal in turn keeps its first value: the ticks until it is named, or infinity."""
    for name, tag in history.tags.items():
        stuck = History(history.tags | {name: replace(tag, value=np.full_like(tag.value, tag.value[0]))})
        named = np.flatnonzero(reasons(inputs, period, stuck) == Reason.STUCK)
        yield named[0] if len(named) else np.inf


def main(data):
    for name, period, pairs in cases(data):
        learnt = {id(train): train for train, _ in pairs}
        learnt = {key: trained(read_history(train), period) for key, train in learnt.items()}
        print(f"{name}: {len(pairs)} runs")
        for kind, known in KINDS.items():
            counts = Counter()
            for train, test in pairs:
                counts += false_flags([*map(known, learnt[id(train)])], period, read_history(test))
            stuck, slow = (counts[each] / counts["ticks"] for each in ("stuck", "slow"))
            print(f"  {kind}: of {counts['ticks']:,} ticks, {stuck:.3%} stuck, {slow:.3%} too slow")
        train, test = max(pairs, key=lambda pair: len(pair[1]))
        found = np.array(list(delays(learnt[id(train)], period, read_history(test[:3500]))))
        line = f"  made to stick: {np.isfinite(found).sum()} of {len(found)} named"
        if len(found := found[np.isfinite(found)]):
            median, longest = (format_duration(int(each) * period) for each in (np.median(found), found.max()))
            line += f", half within {median}, all within {longest}"
        print(line)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
