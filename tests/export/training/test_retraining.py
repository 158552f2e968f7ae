"""A bundle is retrained from its own recipe, and does not learn what it alarmed on."""

import datetime
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

from plantwatch.cli import main
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.errors import UserError
from plantwatch.values.times import MINUTE
from plantwatch_export import replay_frame, train
from plantwatch_export.training.carried import recipe_of
from tests.support.plants import CLASSIFY, FORECAST, HEALTH, SOFT_SENSOR, leaks, machine, process, tank

RELEASED = Path(__file__).parents[2] / "released/0.1.0/bundles"
FAULT = range(800, 1900)


@pytest.fixture
def first(tmp_path):
    def first(recipe, history, **more):
        (tmp_path / "old.onnx").write_bytes(train(recipe, history=history, **more).data)
        return tmp_path / "old.onnx"

    return first


def alarm_share(trained, history, tmp_path):
    (tmp_path / "new.onnx").write_bytes(trained.data)
    return (replay_frame(tmp_path / "new.onnx", history).results.label == "abnormal").mean()


def spans(trained):
    return [pd.to_datetime(span, utc=True).tolist() for run in trained.bundle.manifest.trained_on for span in run.spans]


@pytest.mark.parametrize(
    ("recipe", "plant"), [(SOFT_SENSOR, process), (FORECAST, tank), (CLASSIFY, leaks), (HEALTH, machine)]
)
def test_a_bundle_and_newer_history_are_enough(first, recipe, plant):
    old = first(recipe | {"seed": 7}, plant(0))
    new = train(old, history=plant(5))
    before, after = Bundle.load(old).manifest, new.bundle.manifest
    assert new.recipe.seed == 7
    assert (after.labels, after.outputs, after.window) == (before.labels, before.outputs, before.window)
    assert [(each.name, each.unit) for each in after.inputs] == [(each.name, each.unit) for each in before.inputs]
    assert not [each for each in new.judgement.warnings if "Unlike" in each]
    times = plant(5).time
    assert spans(new)[0][0] == times.iloc[0]
    assert abs(spans(new)[-1][1] - times.iloc[int(0.8 * len(times))]) <= 3 * times.diff().iloc[1]


def test_a_bundle_names_no_file(tmp_path):
    folder = tmp_path / "secret-plant"
    folder.mkdir()
    process().drop(columns="y").to_csv(folder / "hush.csv", index=False)
    process()[::5].rename(columns={"time": "sample_time"})[["sample_time", "y"]].to_csv(folder / "hush-lab.csv")
    keys = {"folder": str(folder), "history": "hush.csv", "lab": str(folder / "hush-lab.csv"), "lab_delay": "2min"}
    trained = train(SOFT_SENSOR | keys)
    assert trained.bundle.manifest.recipe["lab_delay"] == "2min"
    (folder / "hush.onnx").write_bytes(trained.data)
    again = train(folder / "hush.onnx", history=folder / "hush.csv", changes={"lab": keys["lab"]})
    for data in trained.data, again.data:
        assert b"hush" not in data
        assert b"secret-plant" not in data


def test_what_held_for_the_first_history_does_not_bind_the_next(first):
    keys = {"leave_out": [{"from": datetime.datetime(2026, 1, 1, 9)}], "split": {"test_from": "2026-01-01T07:00"}}
    new = train(first(SOFT_SENSOR | keys, process(0)), history=process(5), changes={"hold_back": "0s"})
    assert spans(new) == [[process(5).time.iloc[0], process(5).time.iloc[-1]]]


def test_units_stay_and_a_signal_is_found_under_its_own_name(first):
    recipe = SOFT_SENSOR | {"signals": {"a": {"column": "PI101"}}}
    old = first(recipe, process(0).rename(columns={"a": "PI101 [bar]", "y": "y [degC]"}))
    newer = process(5).assign(a=lambda frame: 100 * frame.a, y=lambda frame: frame.y + 273.15)
    manifest = train(old, history=newer.rename(columns={"a": "a [kPa]", "y": "y [K]"})).bundle.manifest
    assert (manifest.inputs[0].unit, manifest.details["unit"]) == ("bar", "degC")
    assert manifest.inputs[0].mean == pytest.approx(10, abs=0.2)


def test_a_signal_that_only_screened_samples_may_be_missing(first):
    old = first(SOFT_SENSOR | {"inputs": ["a", "b"], "screen": {"nox": {"below": 9}}}, process(0).assign(nox=1))
    new = train(old, history=process(5))
    assert 'the history has no "nox", so the recipe\'s rules on it are not applied' in new.notices
    assert "nox" in new.bundle.manifest.recipe["screen"]


def test_a_fault_is_pointed_out_and_not_learnt(first, tmp_path):
    old, history = first(HEALTH, machine(0)), machine(5, fault=FAULT)
    later = machine(9, fault=range(3000))[1500:]
    new = train(old, history=history)
    assert "old.onnx, alarms 1 time on this history: from 1970-01-07T00:1" in new.judgement.warnings[0]
    assert "Alarms of the previous model" in new.report()
    (_, before), (after, _) = spans(new)
    assert before <= history.time[FAULT[20]]  # though the alarm came much later
    assert after > history.time[FAULT[-1]]
    assert alarm_share(new, later, tmp_path) > 0.9

    kept = train(old, history=history, changes={"keep_alarms": True})
    assert "learnt as healthy" in kept.judgement.warnings[0]
    assert alarm_share(kept, later, tmp_path) < 0.5
    assert "keep_alarms" not in kept.bundle.manifest.recipe


def test_a_history_that_is_all_alarm_says_what_to_do(first):
    with pytest.raises(UserError, match=r"100% of the history was left out, since old.onnx alarmed.*--keep-alarms"):
        train(first(HEALTH, machine(0)), history=machine(5).assign(bearing=lambda frame: frame.bearing + 9))


def test_a_lone_machine_keeps_its_name(first):
    new = train(first(HEALTH, {"pump7": machine(0)}), history=machine(5))
    assert list(new.bundle.manifest.details["machines"]) == ["pump7"]


def test_a_machine_that_is_forgotten_is_named(first):
    old = first(HEALTH, {"a": machine(0), "b": machine(1, build=1)})
    assert "knows no normal for b" in " ".join(train(old, history={"a": machine(5)}).judgement.warnings)


def test_labels_keep_their_spelling_and_none_is_forgotten(first):
    old = first(CLASSIFY, leaks(0))
    new = train(old, history=leaks(5).assign(label=lambda frame: frame.label.str.upper()))
    assert new.bundle.manifest.labels == ("block", "leak", "normal")
    with pytest.raises(UserError, match=r"has no block, which old.onnx knows.*earlier history"):
        train(old, history=leaks(5, kinds=["leak"]))


def test_a_fault_that_is_missing_from_the_intervals_is_not_learnt_as_normal(first):
    history = leaks(5)
    starts = history[40::60]
    events = pd.DataFrame({"start": starts.time, "end": starts.time + pd.Timedelta("20min"), "label": starts.label})
    old, signals = first(CLASSIFY, leaks(0)), history.drop(columns="label")
    new = train(old, history=signals, labels=events.drop(160), changes={"otherwise": "normal"})
    left_out = new.contest.data.time[new.contest.part == 0]
    assert np.isin(history.time[161:180].astype("datetime64[ns, UTC]").astype("int64"), left_out).all()
    assert not np.isin(history.time[100:120].astype("datetime64[ns, UTC]").astype("int64"), left_out).any()


def test_the_command(first, tmp_path, capsys):
    old = first(SOFT_SENSOR, process(0))
    process(5).to_csv(tmp_path / "new.csv", index=False)
    arguments = ["train", str(old), "--history", str(tmp_path / "new.csv")]
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*arguments, "--hold-back", "1h", "--set", "split.folds=2"])
    assert "from 2026-01-06T09:00:00Z is held back" in capsys.readouterr().err
    manifest = Bundle.load(tmp_path / "old.new.onnx").manifest
    assert manifest.recipe["split"]["folds"] == 2
    assert np.ptp(manifest.trained_on[0].spans) == 539 * MINUTE
    for more, message in (["--out", str(old)], "a daemon may be running it"), (["--set", "a b"], "as in a recipe"):
        with pytest.raises(SystemExit, match=message):
            main([*arguments, *more])


@pytest.mark.parametrize("name", ["cooling-water", "exchanger", "fly-ash", "pump", "reactor-forecast", "reactor"])
def test_a_bundle_of_the_release_gets_a_recipe_from_its_manifest(name):
    manifest = Bundle.load(RELEASED / f"{name}.onnx").manifest
    recipe = msgspec.structs.asdict(recipe_of(RELEASED / f"{name}.onnx", {}, notices := []))
    assert "from before bundles carried their recipes" in notices[0]
    assert (recipe["task"], recipe["period"], recipe["window"]) == (manifest.task, manifest.period, manifest.window)
    assert set(manifest.outputs) <= {*recipe.get("outputs", ()), str(recipe.get("target"))}


def test_a_wrapped_bundle_cannot_be_retrained():
    with pytest.raises(UserError, match="only that tool can train it again"):
        train(RELEASED / "wrapped.onnx", history=process())
