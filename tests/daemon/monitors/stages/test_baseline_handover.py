"""A machine's own baseline under a new model."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.fields import Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor
from plantwatch.engine.snapshot import Snapshot
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.tasks.health import Health
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch.values.times import SECOND
from plantwatch_export import train
from plantwatch_export.learners.health import contest
from tests.daemon.monitors.tasks.test_health import ABNORMAL, NORMAL, period
from tests.support.health import RECIPE, WATCHED, machine
from tests.support.models import linear_graph
from tests.support.stages import Stages

UNTIL = 600
MONITOR = Monitor(model=Path(), parameters={"baselines": [period(0, UNTIL, assets=["new"])]})


def play(rows, *turns):
    """Each turn is a task, and the row before which it is swapped for the next. Gives the last one's values."""
    stored, first = [], 0
    for task, last in turns:
        padded = np.pad(np.float32(rows), ((task.window - 1, 0), (0, 0)), constant_values=np.nan)
        windows = sliding_window_view(padded, task.window, axis=0).swapaxes(1, 2)[:, None]
        stages = Stages(task, ["new"])
        stages.pipeline.load(Snapshot(stored))
        values = stages.run(np.arange(first, last) * SECOND, windows[first:last])
        stored, first = stages.pipeline.save(0), last
    return {name: each[:, 0] for name, each in values.items()}


@pytest.fixture(scope="module")
def graphs():
    def health(seed, rows=900, **recipe):
        return Health(train(RECIPE | recipe, history=machine(rows, seed=seed)).bundle, MONITOR)

    made = {
        "linear": health(0),
        "dense": health(1, network="dense", epochs=2),
        "other": health(2, network="dense", epochs=2),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contest, "_best", lambda found: found[-1])
        made["longer"] = health(3, rows=2600, network="linear")
    assert (made["longer"].window, len({each.bundle.weights for each in made.values()})) == (120, 4)
    return made


@pytest.mark.parametrize("swap", [450, 700], ids=["while it learns", "afterwards"])
@pytest.mark.parametrize(
    "models", ["linear dense", "dense other", "dense linear", "linear longer", "longer linear", "dense longer dense"]
)
def test_a_health_baseline_is_fitted_again_for_new_weights(graphs, models, swap):
    history = machine(1000, seed=5, build=1)
    history.loc[900:, "bearing"] += 3
    *old, new = (graphs[name] for name in models.split())
    rows = history[[*WATCHED, "ambient"]]
    turns = [(task, swap - 10 * back) for back, task in enumerate(old[::-1])][::-1]
    swapped, always = play(rows, *turns, (new, 1000)), play(rows, (new, 1000))
    assert set(swapped["reason"][-300:]) == {Reason.GOOD}
    assert set(swapped["label"][-300:-100]) == {NORMAL}
    assert (swapped["label"][-1], swapped["drivers"][-1, 0]) == (ABNORMAL, WATCHED.index("bearing"))
    assert swapped["bearing_expected"][-300:] == pytest.approx(always["bearing_expected"][-300:], abs=0.2)


LOADS = {"off": -1, "low": 1, "high": 3}  # the heat is 20 times the drive


def regimes(window=12, **loads):
    """Each regime is the one whose load is nearest to the drive."""
    weights = np.zeros((window, 3, len(loads)))
    weights[-1, 0] = 20 * np.array(list(loads.values()))
    weights[-1, 2] = -10 * np.square(list(loads.values()))
    inputs = tuple(Input(name, std=1.0) for name in ("drive", "heat", "one"))
    details = {"scores": "logits"}
    manifest = Manifest(
        task="regimes", inputs=inputs, period=SECOND, window=window, labels=tuple(loads), details=details
    )
    return Regimes(Bundle(linear_graph(weights), manifest), MONITOR)


@pytest.mark.parametrize(
    ("new", "known"),
    [
        ({"off": -1.1, "low": 1.1, "high": 3}, "yyy"),
        ({"off": 3, "low": -1, "high": 1}, "yyy"),
        ({"high": 3, "off": -1, "low": 1}, "yyy"),
        ({"a": 1, "b": 3, "c": -1}, "yyy"),
        (LOADS | {"flat out": 9}, "yyy"),
        (LOADS | {"window": 24}, "yyy"),
        ({"off": -1, "low": 2}, "ynn"),
        ({"off": -1, "low": 2, "high": 9}, "ynn"),
        (LOADS | {"window": 6}, "nnn"),
    ],
    ids=[
        "retrained",
        "names mixed up",
        "reordered",
        "renamed",
        "one more",
        "longer",
        "merged",
        "merged too",
        "shorter",
    ],
)
def test_a_regimes_normal_follows_the_regime_and_not_its_name(new, known):
    drive = np.concatenate([np.repeat(list(LOADS.values()), ticks) for ticks in (200, 40, 40)])
    heat = 20 * drive + np.random.default_rng(0).normal(0, 0.1, len(drive)) + 10 * (np.arange(len(drive)) >= 720)
    rows = np.column_stack([drive, heat, np.ones(len(drive))])
    values = play(rows, (regimes(**LOADS), UNTIL), (regimes(**new), len(rows)))
    healthy, hot = np.arange(39, 240, 40).reshape(2, 3)
    expected = np.array([each == "y" for each in known])
    assert values["reason"][healthy].tolist() == np.where(expected, Reason.GOOD, Reason.NO_BASELINE).tolist()
    assert (values["deviation"][healthy][expected] < 1).all() and (values["deviation"][hot][expected] > 3).all()
