"""The shipped reactor bundle on runs that it has not seen."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.classify import Classify
from plantwatch_export import replay_frame
from plantwatch_export.learners.classify.learner import ClassifyLearner
from plantwatch_export.learners.recipes import load_recipe
from plantwatch_export.training.candidates import list_candidates
from plantwatch_sims import pwr
from tests.support.stages import Stages

SHIPPED = Path(str(files("plantwatch_sims")))
MODEL = SHIPPED / "bundles" / "reactor.onnx"
TASK = Classify(Bundle.load(MODEL), Monitor(model=MODEL))
SIGNALS, NAMES = list(pwr.UNITS), np.array(TASK.fields[0].labels)
ONSET, SECONDS = 60, 150


def simulate(events):
    """`[runs, seconds, signals]`"""
    frame = pwr.simulate(events, seconds=SECONDS, onset=(ONSET, ONSET), seed=77)
    return frame[SIGNALS].to_numpy().reshape(len(events), SECONDS, -1).copy()


def play(rows, cuts=()):
    """Values by name, each `[seconds, runs]`."""
    padded = np.pad(rows, ((0, 0), (TASK.window - 1, 0), (0, 0)), constant_values=np.nan)
    windows = sliding_window_view(padded, TASK.window, axis=1).transpose(1, 0, 3, 2)
    assets, usable = ["unit"] * len(rows), np.isfinite(windows).all((2, 3))
    stages, parts = Stages(TASK, assets), []
    for ticks in np.split(np.arange(SECONDS), sorted(cuts)):
        parts.append(stages.run(ticks * pwr.PERIOD, windows[ticks], usable[ticks]))
    values = {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
    return values | {"label": np.where(usable, NAMES[values["label"]], ""), "usable": usable}


def test_every_accident_is_named_within_a_minute_and_not_before_it():
    label = play(simulate(pwr.ACCIDENTS))["label"]
    assert set(label[TASK.window : ONSET].ravel()) <= set(pwr.NORMAL)
    assert (label[ONSET + 60 :] == pwr.ACCIDENTS).all()


@pytest.mark.parametrize("late", [6, 30, 60])
def test_an_accident_is_named_by_a_monitor_that_missed_its_onset(late):
    rows = simulate(pwr.ACCIDENTS)
    rows[:, : ONSET + late] = np.nan
    label = play(rows)["label"]
    assert (label[ONSET + late + TASK.window :] == pwr.ACCIDENTS).mean() > 0.95
    assert (label[-1] == pwr.ACCIDENTS).all()


def test_the_next_accident_is_named_at_its_onset_however_long_the_last_one_was():
    first, second = simulate(["steam_line_break", "loss_of_feedwater"])
    label = play(np.concatenate([first[40:], second[ONSET : ONSET + 40]])[None])["label"]
    assert (label[100, 0], label[-1, 0]) == ("steam_line_break", "loss_of_feedwater")


@pytest.mark.parametrize(
    ("event", "driver"),
    [("tube_rupture", "steam_activity"), ("loss_of_coolant", "containment_pressure"), ("pump_trip", "coolant_flow")],
)
def test_the_result_names_the_signal_that_drove_the_label(event, driver):
    assert SIGNALS[play(simulate([event]))["drivers"][-1, 0, 0]].startswith(driver)


def test_sensor_bias_in_normal_running_raises_no_accident():
    values = play(simulate(pwr.NORMAL * 200))
    assert not np.isin(values["label"], pwr.ACCIDENTS).any()
    assert not values["reason"].any()


@pytest.mark.parametrize("start", [0, ONSET])
@pytest.mark.parametrize("way", ["stuck", "zero", "high"])
def test_a_failed_transmitter_is_pointed_at_and_is_no_accident(way, start):
    rows = simulate(["steady"] * len(SIGNALS))
    for signal, run in enumerate(rows):
        run[start:, signal] = {"stuck": run[start, signal], "zero": 0, "high": 1.5 * run[start, signal] + 5}[way]
    values = play(rows)
    assert not np.isin(values["label"], pwr.ACCIDENTS).any()
    assert (values["reason"][start + TASK.window :] == Reason.SUSPECT_SENSOR).all()
    assert (values["blame"][start + TASK.window :] == np.arange(len(SIGNALS))).all()


def test_a_mended_transmitter_is_trusted_again():
    rows = simulate(["steady"])
    rows[0, 30:60, SIGNALS.index("feed_flow_a")] = 0
    values = play(rows)
    assert values["reason"][35:60].all()
    assert not values["reason"][60 + TASK.window :].any()
    assert not np.isin(values["label"], pwr.ACCIDENTS).any()


def test_an_accident_is_still_named_while_a_transmitter_is_out():
    rows = simulate(["loss_of_feedwater"])
    rows[0, 20:, SIGNALS.index("cold_leg_a")] = 0
    values = play(rows)
    assert (values["label"][-1, 0], SIGNALS[values["blame"][-1, 0]]) == ("loss_of_feedwater", "cold_leg_a")


def test_a_condition_that_was_never_taught_is_unknown_until_it_ends():
    rows, overfed = simulate(["steady"]), ["feed_flow_a", "generator_level_a"]
    rows[0, 30:90, [SIGNALS.index(each) for each in overfed]] += np.outer([3, 0.3], np.arange(60))
    values = play(rows)
    assert set(values["label"][60:90, 0]) == {"unknown"}
    assert (values["confidence"][89, 0], values["reason"][89, 0]) == (0, 0)
    assert SIGNALS[values["drivers"][89, 0, 0]] in overfed
    assert values["label"][-1, 0] == "steady"


@settings(max_examples=10)
@given(st.sets(st.integers(1, SECONDS - 1)) | st.just(range(1, SECONDS)), st.integers(0, 4))
def test_results_depend_neither_on_the_blocks_nor_on_the_other_assets(cuts, run):
    rows = simulate(["tube_rupture", "load_change", "rod_drop", "steady", "pump_trip"])
    rows[1, 70:100, 4], rows[2, 90:95], rows[3, :, 8], rows[4, 100:, :3] = 0, np.nan, 0, 9999
    whole, alone = play(rows), play(rows[[run]], cuts)
    usable = alone["usable"][:, 0]
    for name in ("label", "drivers", "reason", "blame"):
        assert (whole[name][usable, run] == alone[name][usable, 0]).all()
    assert whole["confidence"][usable, run] == pytest.approx(alone["confidence"][usable, 0], abs=1e-4)


def test_the_show_opens_with_steady_running_and_a_tube_rupture():
    results = replay_frame(MODEL, pwr.live(0)[:600]).results
    assert list(dict.fromkeys(results.label[results.quality == "good"])) == ["steady", "tube_rupture"]


def test_the_paper_recipe_searches_windows_and_widths_of_the_lstm():
    candidates = list_candidates(ClassifyLearner(load_recipe(SHIPPED / "recipes" / "reactor-paper.toml")))
    assert {"window": 15, "width": 22, "dense": 21} in [each.searched for each in candidates if each.network == "lstm"]
