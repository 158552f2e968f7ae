"""A tank whose level and flow tell three states apart."""

import numpy as np
import pandas as pd
import pytest

from plantwatch.values.errors import UserError
from plantwatch_export import replay_frame
from plantwatch_export.training.pipeline import train

STATES = {"normal": (0, 0), "leak": (-3, -3), "blocked": (3, -3), "flood": (9, 9)}
RECIPE = {"task": "classify", "period": "1s", "window": 8, "network": "dense", "epochs": 6, "batch_size": 64}
CYCLES = ["normal", "leak", "normal", "blocked"] * 10


def tank(states=CYCLES, seconds=80, seed=0):
    label = np.repeat(states, seconds)
    values = np.array([STATES[each] for each in label]) + np.random.default_rng(seed).normal(0, 0.3, (len(label), 2))
    time = pd.date_range("2026-03-01", periods=len(label), freq="s", tz="UTC")
    return pd.DataFrame({"time": time, "level": 50 + values[:, 0], "flow": 20 + values[:, 1], "label": label})


def intervals(frame):
    starts = frame[frame.label != frame.label.shift()]
    table = pd.DataFrame({"Start": starts.time, "End": starts.time + pd.Timedelta("80s"), "Label": starts.label})
    return table[table.Label != "normal"].reset_index(drop=True)


def truth(history, **keys):
    targets = train(RECIPE | {"network": "constant", "epochs": 1} | keys, history=history).contest.train.targets
    return targets.classes, np.nan_to_num(targets.values, nan=-1).tolist()


def last_labels(model, states):
    """The label at the end of each state, and 20 s into it."""
    label = replay_frame(model, tank(states, seed=1)).results.label
    assert label[20::80].tolist() == label[79::80].tolist()
    return label[79::80].tolist()


def test_from_history_to_labels_with_unknown_for_what_was_never_taught(tmp_path):
    trained = train(RECIPE | {"rivals": True}, history=tank(), out=tmp_path / "tank.onnx")
    states = ["normal", "leak", "flood", "blocked", "normal", "flood", "normal"]
    assert last_labels(tmp_path / "tank.onnx", states) == [each.replace("flood", "unknown") for each in states]
    assert trained.judgement.scores["heads"]["label"]["false_alarms"] == 0
    assert not trained.judgement.troubles
    page = (tmp_path / "tank.html").read_text()
    assert all(each in page for each in ("Restarted", "False events", "Mean confidence", "support vector machine"))


def test_one_episode_of_a_label_is_enough(tmp_path):
    history = tank(["normal", "leak", "blocked"] + ["normal"] * 3)
    train(RECIPE | {"epochs": 30}, history=history, out=tmp_path / "tank.onnx")
    assert last_labels(tmp_path / "tank.onnx", ["leak", "normal", "blocked"]) == ["leak", "normal", "blocked"]


def test_a_few_plain_runs_are_right_from_their_first_window(tmp_path):
    history = tank(["normal", "leak"] * 6).assign(run=np.arange(12).repeat(80))
    history.loc[history.label == "leak", ["level", "flow"]] += [1.5, 3]
    train(RECIPE | {"run_column": "run", "window": 15, "network": "logistic"}, history=history, out=tmp_path / "m.onnx")
    results = replay_frame(tmp_path / "m.onnx", history, run_column="run").results.dropna(subset="label")
    assert (results.label == np.where(results.asset.astype(int) % 2, "leak", "normal")).all()


def test_a_label_that_shows_only_as_vibration_is_still_named():
    history = tank()
    history.loc[history.label == "leak", ["level", "flow"]] += 3
    history.loc[history.label == "leak", "level"] += np.resize([2, -2], 800)
    assert train(RECIPE | {"epochs": 20}, history=history).judgement.scores["heads"]["label"]["right"] > 0.9


def test_unknown_is_loosened_with_a_warning_where_the_plant_has_drifted():
    history = tank()
    history.loc[1900:, ["level", "flow"]] += 0.7
    judgement = train(RECIPE, history=history).judgement
    assert judgement.scores["heads"]["label"]["right"] > 0.85
    assert "unlike the training data" in judgement.warnings[0]


def test_several_targets_of_single_rows_are_not_held_back(tmp_path):
    history = tank(np.random.default_rng(0).choice(CYCLES, 1500), seconds=1)
    history["low_flow"] = (history.label != "normal").astype(int)
    recipe = RECIPE | {"window": 1, "target": ["label", "low_flow"]}
    train(recipe, history=history, out=tmp_path / "tank.onnx")
    results = replay_frame(tmp_path / "tank.onnx", history[:300]).results
    assert (results.label == history.label[:300]).mean() > 0.94
    assert (results.low_flow == history.low_flow[:300].astype(str)).mean() > 0.94


def test_labels_as_people_keep_them_teach_the_same(tmp_path):
    clean = tank()
    on_change = clean.assign(label=clean.label.where(clean.label != clean.label.shift()))
    on_change.loc[400, "label"] = " LEAK"
    intervals(clean).to_csv(tmp_path / "events.csv", index=False)
    expected = truth(clean)
    assert expected[0] == (("blocked", "leak", "normal"),)
    assert truth(on_change) == expected
    assert truth(clean.drop(columns="label"), labels=str(tmp_path / "events.csv"), otherwise="normal") == expected


def test_ticks_marked_unknown_teach_nothing():
    history = tank()
    history.loc[:79, "label"] = "Unknown"
    classes, values = truth(history)
    assert (classes[0], values[79], values[80]) == (("blocked", "leak", "normal"), [-1], [1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": "lable"}, 'no tag "lable"'),
        ({"target": "level"}, "limit of 100 labels"),
        ({"normal": ["norml"]}, 'no tick has the label "norml"'),
        ({"otherwise": "normal"}, 'intervals in "labels"'),
    ],
)
def test_a_wrong_recipe_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        train(RECIPE | keys, history=tank())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="End"), 'no column "end"'),
        (lambda table: table.assign(End=table.Start), "does not end after it starts"),
        (lambda table: table.assign(End=table.End + pd.Timedelta("90s")), "overlaps one with another label"),
        (lambda table: table.assign(run="other"), 'no run "other"'),
    ],
)
def test_wrong_intervals_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        train(RECIPE, history=tank(), labels=change(intervals(tank())))


def test_a_known_fault_in_one_signal_is_named_and_blames_no_transmitter(tmp_path):
    def history(states, seed):
        frame = tank(states, seed=seed)
        frame.loc[frame.label == "leak", "flow"] += 3
        return frame

    train(RECIPE, history=history(["normal"] * 4 + ["leak"] * 3 + ["normal", "leak"] * 2, 0), out=tmp_path / "m.onnx")
    results = replay_frame(tmp_path / "m.onnx", history(["normal", "leak", "leak"], 1)).results[100:]
    assert set(results.label) == {"leak"}
    assert (results.reason != "suspect_sensor").all()


@pytest.mark.parametrize("network", ["dense", "extra_trees"])
def test_a_fault_that_hides_in_the_load_shows_in_the_departure_from_normal(network):
    history = tank(["normal", "leak"] * 10)
    load = np.random.default_rng(2).normal(0, 5, len(history))
    history["level"] = load + np.random.default_rng(3).normal(0, 0.1, len(history))
    history["flow"] = 2 * load + 0.5 * (history.label == "leak")
    trained = train(RECIPE | {"network": network}, history=history)
    assert trained.judgement.scores["heads"]["label"]["network_right"] > 0.95


def test_the_verdict_names_a_label_that_cannot_be_told_from_normal():
    history = tank()
    history.loc[history.label == "leak", ["level", "flow"]] += 3
    verdict = train(RECIPE, history=history).verdict
    assert not verdict.sound
    assert verdict.headline == "dense cannot tell leak from normal running"
    assert "leak is right in" in verdict.text


def test_the_verdict_is_not_green_where_a_constant_is_always_right():
    verdict = train(RECIPE, history=tank(CYCLES[:12] + ["normal"] * 10)).verdict
    assert not verdict.sound
    assert "constant" in str(verdict)


def test_a_stated_budget_of_false_alarms_is_bought_with_caution():
    history = tank()
    history.loc[history.label == "leak", ["level", "flow"]] += 2.85
    lax, strict = (train(RECIPE | {"hold": 0.5, "false_alarms": each}, history=history) for each in (1e5, 0))
    assert lax.bundle.manifest.details["heads"][0].get("caution", 1) == 1
    assert strict.bundle.manifest.details["heads"][0]["caution"] >= 30
    lax, strict = (each.judgement.scores["heads"]["label"]["false_alarms"] for each in (lax, strict))
    assert lax > strict == 0
