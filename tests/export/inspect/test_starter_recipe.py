"""The window and the `run_when` of a starter recipe."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.times import HOUR
from plantwatch_export.inspect import inspect_command
from plantwatch_export.learners.recipes import load_recipe

HOURS = np.arange(4000)


def wandering(seed):
    return 100 + np.random.default_rng(seed).normal(0, 0.2, len(HOURS)).cumsum()


def lab(every):
    return np.where(HOURS % every == 0, wandering(9), np.nan)


def starter(folder, columns, **options):
    time = pd.date_range("2026-01-01", periods=len(HOURS), freq="h")
    pd.DataFrame({"time": time, **columns}).to_csv(folder / "history.csv", index=False)
    inspect_command(history=[folder / "history.csv"], recipe=folder / "recipe.toml", **options)
    return load_recipe(folder / "recipe.toml")


@pytest.mark.parametrize(("every", "window"), [(200, 4), (40, 10), (1, 96)])
def test_a_soft_sensor_gets_a_window_that_its_samples_can_support(tmp_path, every, window):
    columns = {f"t{seed}": wandering(seed) for seed in range(5)} | {"ash": lab(every)}
    recipe = starter(tmp_path, columns, target="ash")
    assert recipe.window == window
    assert recipe.lab_delay == (12 * HOUR if every > 1 else None)


@pytest.mark.parametrize(("cycle", "window"), [(24, 24), (17, 15), (6, 15)])
def test_a_forecast_of_a_daily_cycle_sees_a_whole_day(tmp_path, cycle, window):
    tank = wandering(0) + 20 * np.sin(2 * np.pi * HOURS / cycle)
    assert starter(tmp_path, {"tank": tank}, task="forecast").window == window


def test_a_soft_sensor_runs_only_while_the_feed_does_if_the_history_shows_a_stop(tmp_path):
    columns = {
        "bypass flow": wandering(0) * (HOURS % 1000 < 600),
        "ambient": 5 + 10 * np.sin(HOURS / 50),
        "feed": wandering(1) * (HOURS % 1000 < 950),
        "ash": lab(40),
    }
    run_when = starter(tmp_path, columns).run_when
    assert run_when.signal == "feed"
    assert 10 < run_when.above < 30


@pytest.mark.parametrize(("heading", "offered"), [("Feed [t/h]", True), ("4FIC1003.PV", True), ("level", False)])
def test_without_a_stop_a_throughput_is_offered_in_a_comment(tmp_path, heading, offered):
    assert starter(tmp_path, {"t": wandering(0), heading: wandering(1), "ash": lab(40)}).run_when is None
    path = tmp_path / "recipe.toml"
    path.write_text(path.read_text().replace("# run_when", "run_when"))
    run_when = load_recipe(path).run_when
    assert heading.startswith(run_when.signal) if offered else run_when is None
