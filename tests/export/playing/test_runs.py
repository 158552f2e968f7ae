from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantwatch_export import ReadOptions, replay_frame
from plantwatch_export.playing.playback import Playback
from plantwatch_sims import boiler, pwr
from tests.support.models import summing_model

BUNDLES = Path(str(files("plantwatch_sims"))) / "bundles"
CONFIG = """
[[assets]]
names = ["unit"]
signals.a = {{}}
signals.b = {{}}
signals.earlier = {{ monitor = "sum", output = "total" }}
monitors.sum = {{ model = "sum.onnx", alerts = [{{ output = "now", above = 0.5, for = "2s" }}] }}
monitors.slow = {{ model = "slow.onnx" }}
{more}
"""
CALENDAR = """[assets.monitors.clock]
calculator = "calendar"
period = "1s"
inputs = { follows = "a" }
parameters = { timezone = "UTC" }"""


def same_as_alone(target, runs, **options):
    together = replay_frame(target, runs, **options)
    alone = [replay_frame(target, {name: frame}, **options) for name, frame in runs.items()]
    expected = pd.concat([each.results for each in alone], ignore_index=True)
    pd.testing.assert_frame_equal(together.results, expected, rtol=1e-4, atol=1e-5)
    assert together.summary.alerts == [firing for each in alone for firing in each.summary.alerts]
    events = [event for each in alone for event in each.summary.events]
    assert sorted(together.summary.events, key=str) == sorted(events, key=str)
    return together


def engines(target, runs):
    return len(Playback(target, runs, ReadOptions())._parts)


@pytest.fixture
def plant(tmp_path):
    summing_model(tmp_path / "sum.onnx", ["a", "b"], window=3)
    summing_model(tmp_path / "slow.onnx", ["earlier"], window=2, period=2 * 10**9)

    def write(more=""):
        (tmp_path / "plant.toml").write_text(CONFIG.format(more=more))
        return tmp_path / "plant.toml"

    return write


def ragged_runs(starts):
    """Of unlike lengths, with gaps, a signal that begins late, and times between the ticks."""
    random, runs = np.random.default_rng(0), {}
    for number, start in enumerate(starts):
        count = int(random.integers(15, 60))
        times = pd.Timestamp("2026-03-02", tz="UTC") + pd.to_timedelta(start + np.arange(count), "s")
        frame = pd.DataFrame({"time": times, "a": random.random(count), "b": random.normal(size=count) / 4})
        frame.loc[: number % 7, "b"] = np.nan
        runs[f"run{number}"] = frame.drop(range(8, 8 + number % 6))
    return runs


def test_runs_at_any_times_share_an_engine_and_get_their_own_results(plant):
    runs = ragged_runs([0, 1000.0, 499.3, 85_999.9, 0, 7000, 7001, 9001])
    assert engines(plant(), runs) == 2  # the last two begin on a tick that the slow monitor lacks
    assert same_as_alone(plant(), runs).summary.alerts


def test_runs_are_not_moved_in_time_for_a_monitor_that_reads_the_clock(plant):
    runs = ragged_runs([0, 0, 0, 1000, 1000, 5000])
    assert engines(plant(CALENDAR), runs) == 3
    same_as_alone(plant(CALENDAR), runs)


def test_until_ends_each_run_at_its_own_time(plant):
    runs = ragged_runs([100, 0, 110, 500])
    whole = replay_frame(plant(), runs).results
    cut = replay_frame(plant(), runs, until="2026-03-02T00:02:00Z").results
    pd.testing.assert_frame_equal(cut, whole[whole["time"] <= "2026-03-02T00:02:00Z"].reset_index(drop=True))


def test_a_long_run_does_not_make_short_ones_play_on(plant):
    runs = ragged_runs([0, 100, 200])
    runs["run1"] = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=5000, freq="s", tz="UTC"), "a": 1, "b": 2})
    assert engines(plant(), runs) == 3


def test_labels_of_runs_together_are_those_of_each_alone():
    frame = pwr.simulate(["steady", *pwr.ACCIDENTS[:3]], seconds=80, onset=(20, 40))
    runs = {str(name): rows[["time", *pwr.UNITS]] for name, rows in frame.groupby("run")}
    assert engines(BUNDLES / "reactor.onnx", runs) == 1
    assert same_as_alone(BUNDLES / "reactor.onnx", runs).results["label"].nunique() > 2


def test_lab_results_move_with_their_run():
    runs = {f"run{seed}": boiler.simulate(2, seed, f"2026-0{seed}-01") for seed in (1, 2)}
    for frame in runs.values():
        frame["carbon"] = frame["true_carbon"].where(frame.index % 400 == 100)
    assert engines(BUNDLES / "fly-ash.onnx", runs) == 1
    results = same_as_alone(BUNDLES / "fly-ash.onnx", runs, lab_delay="2h").results
    assert results.groupby("asset")["carbon_lab"].nunique().tolist() == [7, 7]
