"""Verdicts on pairs of small models, each made to be better, or worse in one way."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

from plantwatch.cli import main
from plantwatch_export import train
from plantwatch_export.compare.comparison import NO_EVENTS, compare
from plantwatch_export.compare.report import as_html
from plantwatch_export.compare.sides import Reading
from tests.support.health import WATCHED
from tests.support.plants import CLASSIFY, FORECAST, HEALTH, SOFT_SENSOR, leaks, machine, process, tank

FAULT = range(800, 1900)


def in_units(**units):
    return SOFT_SENSOR | {
        "signals": {name: {"unit": unit} for name, unit in ({"a": "bar", "y": "degC"} | units).items()}
    }


def mislabelled():
    return leaks(1).replace({"label": {"leak": "block", "block": "leak"}})


MODELS = {
    "sensor": lambda: (SOFT_SENSOR, process(0)),
    "sensor again": lambda: (SOFT_SENSOR, process(1)),
    "slow sensor": lambda: (SOFT_SENSOR | {"period": "2min"}, process(1)),
    "worn": lambda: (SOFT_SENSOR, process(1, gain=3)),
    "kelvin": lambda: (in_units(y="K"), process(1).assign(y=lambda frame: frame.y + 273.15)),
    "kilopascal": lambda: (in_units(a="kPa"), process(1).assign(a=lambda frame: 100 * frame.a)),
    "other target": lambda: (SOFT_SENSOR | {"target": "z", "signals": {}}, process(1).rename(columns={"y": "z"})),
    "health": lambda: (HEALTH, machine(0)),
    "health again": lambda: (HEALTH, machine(1)),
    "unit1": lambda: (HEALTH, {"unit1": machine(1)}),
    "short window": lambda: (HEALTH | {"window": 24}, machine(1)),
    "blunt": lambda: (HEALTH, machine(1).assign(bearing=lambda f: f.bearing + 4 * np.sin(np.arange(3000) / 60))),
    "jumpy": lambda: (HEALTH, machine(1).assign(bearing=lambda frame: frame.bearing - 3)),
    "faults": lambda: (CLASSIFY, leaks(0)),
    "faults again": lambda: (CLASSIFY, leaks(1)),
    "leaks only": lambda: (CLASSIFY, leaks(1, kinds=["leak"])),
    "mislabelled": lambda: (CLASSIFY, mislabelled()),
    "forecast": lambda: (FORECAST, tank(0)),
    "forecast again": lambda: (FORECAST, tank(1)),
    "slower": lambda: (FORECAST | {"period": "2min"}, tank(1)),
    "misled": lambda: (FORECAST, tank(1, cycle=14)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @cache
    def model(name):
        recipe, history = MODELS[name]()
        (folder / f"{name}.onnx").write_bytes(train(recipe, history=history).data)
        return folder / f"{name}.onnx"

    return model


@pytest.fixture
def judge(model):
    def judge(old, new, history, config=None, **reading):
        return compare(model(old), model(new), Reading(history=history, **reading), config)[0]

    return judge


def why(found):
    assert found.safe == (not found.reasons)
    return " ".join(found.reasons)


def without(frame, column):
    return frame.drop(columns=column)


@pytest.mark.parametrize(
    ("name", "history"),
    [
        ("sensor", process(5)),
        ("sensor", without(process(5), "y")),
        ("health", machine(5, fault=FAULT)),
        ("faults", leaks(5)),
        ("faults", without(leaks(5), "label")),
        ("forecast", tank(5)),
    ],
)
def test_an_equally_good_model_is_safe(judge, name, history):
    assert why(judge(name, f"{name} again", history)) == ""


def test_a_history_that_shows_little_is_not_taken_for_proof(judge):
    assert "cannot be judged on 3 results" in why(judge("sensor", "sensor again", process(5, rows=4)))
    calm, faulty = (judge("faults", "faults again", without(leaks(5, size=size), "label")) for size in (0, 6))
    assert [NO_EVENTS in each.notices for each in (calm, faulty)] == [True, False]


def test_errors_come_with_their_ranges(judge):
    found = judge("sensor", "worn", process(5, gain=3))
    (numbers,) = found.numbers
    assert found.safe
    assert numbers.samples == 599
    assert numbers.old_rmse.low < np.hypot(1, 0.1) < numbers.old_rmse.high
    assert numbers.new_rmse.value == pytest.approx(0.1, abs=0.015)
    assert numbers.ratio.high < 0.15
    assert numbers.old_coverage.high < 0.3
    assert 0.85 < numbers.new_coverage.low < numbers.new_coverage.high < 0.97
    assert found.disagreements[0].output == "y"


def test_a_model_that_errs_more_is_not_safe(judge):
    assert "errs more in y" in why(judge("sensor", "worn", process(5)))
    assert "errs more in level, 4 min ahead" in why(judge("forecast", "misled", tank(5)))


def test_a_slower_model_is_judged_on_what_stood_between_its_ticks(judge):
    faster, slower = judge("slow sensor", "sensor", process(5)), judge("sensor", "slow sensor", process(5))
    assert (faster.safe, slower.safe) == (True, False)
    assert faster.numbers[0].ratio.value == pytest.approx(1 / slower.numbers[0].ratio.value, rel=0.02)
    assert faster.numbers[0].new_rmse.value == pytest.approx(0.1, abs=0.015)


def test_too_few_true_values_cannot_vouch_for_a_model(judge):
    history = process(5)
    gap = history.a - 10  # between the two models
    rows = gap[(gap.abs() - 1).abs() < 0.1].index[:12]
    truth = history.loc[rows, ["time", "y"]]
    truth.loc[rows[:6], "y"] += gap  # so that each is right for half of the time
    assert "12 true values say too little" in why(judge("worn", "sensor", without(history, "y"), truth=truth))


def test_models_that_differ_need_a_truth(judge):
    history = process(5, gain=3)
    assert "0 true values cannot say which is right" in why(judge("sensor", "worn", without(history, "y")))
    assert judge("sensor", "worn", without(history, "y"), truth=history[["time", "y"]][::20]).safe


def test_a_missed_event_is_not_safe(judge):
    found = judge("health", "blunt", machine(5, fault=FAULT))
    assert "misses 1 event that the old one caught: history from 1970-01-07T00:1" in why(found)
    assert [each["kind"] for each in found.old.events].count("alert") >= 1
    assert "alert" not in [each["kind"] for each in found.new.events]


def test_the_truth_can_show_that_the_old_alarm_was_false(judge):
    history = machine(5, fault=FAULT)
    assert judge("health", "blunt", history.assign(anomaly=0)).safe
    event = pd.DataFrame({"start": [history.time[800]], "end": [history.time[1900]]})
    assert [each.real for each in judge("health", "blunt", history, truth=event).alarms][-1]


def test_a_model_that_always_alarms_is_not_safe(judge):
    history = machine(5, fault=FAULT)
    assert "raises more alarms" in why(judge("health", "jumpy", history))
    assert "raises more alarms" in why(judge("health", "jumpy", history.assign(anomaly=history.index.isin(FAULT) * 1)))


def test_labels_that_are_lost_or_mixed_up_are_not_safe(judge):
    said = why(judge("faults", "leaks only", leaks(5)))
    assert "never says block" in said
    assert "misses 7 events" in said
    assert "gets label right for 6" in why(judge("faults", "mislabelled", leaks(5)))
    assert "gives another label to 15 events" in why(judge("faults", "mislabelled", without(leaks(5), "label")))


def test_other_units_or_steps_are_not_safe(judge):
    assert "gives y in K, not in degC" in why(judge("sensor", "kelvin", process(5)))
    assert "takes a in kPa, not in bar" in why(judge("sensor", "kilopascal", process(5)))
    assert "for 4 steps of 2min, not for 4 steps of 1min" in why(judge("forecast", "slower", tank(5)))


def test_no_model_is_judged_on_its_training_data_without_a_word(judge):
    seen = judge("sensor", "sensor again", process(1))
    assert "was trained on this history" in why(seen)
    assert "the new model was trained on 100% of this history, so its figures are too good" in seen.notices

    both = judge("sensor", "sensor again", [process(0), process(1), process(2)])
    assert both.safe
    assert both.numbers[0].samples == pytest.approx(600, abs=5)
    assert judge("sensor", "sensor", process(0)).safe

    twin = judge("sensor", "sensor again", process(1, seed=99))
    assert (twin.safe, twin.new.trained_on) == (True, 0)
    assert "taken for another run" in " ".join(twin.notices)


def config(folder, model, signals, more=""):
    text = f'[[assets]]\nnames = ["unit1"]\nsignals = {{ {signals} }}\n'
    (folder / "plant.toml").write_text(f'{text}[assets.monitors.main]\nmodel = "{model.as_posix()}"\n{more}')
    return folder / "plant.toml"


def test_the_config_shows_whether_units_are_converted(judge, model, tmp_path):
    stated = config(tmp_path, model("sensor"), 'p = { unit = "bar" }, b = {}', 'inputs = { a = "p" }')
    assert why(judge("sensor", "kilopascal", process(5).rename(columns={"a": "p"}), stated)) == ""
    unstated = config(tmp_path, model("sensor"), "a = {}, b = {}")
    assert "would break the config: unit1.a has no unit" in why(judge("sensor", "kilopascal", process(5), unstated))


def test_the_configs_alerts_are_checked_and_played(judge, model, tmp_path):
    path = config(
        tmp_path, model("faults"), "flow = {}, pressure = {}", 'alerts = [{ output = "label", is = "block" }]'
    )
    assert 'there is no label "block"' in why(judge("faults", "leaks only", leaks(5), path))
    outcomes = [
        each.outcome for each in judge("faults", "faults again", leaks(5), path).alarms if "is block" in each.alert
    ]
    assert outcomes == ["caught"] * 7

    path = config(tmp_path, model("worn"), "a = {}, b = {}", 'alerts = [{ output = "y", above = 56 }]')
    assert "(y above 56)" in why(judge("worn", "sensor", process(5, gain=3), path))
    assert judge("worn", "sensor", process(5), path).safe  # those alarms were false


def test_like_machines_are_compared_one_by_one(model, tmp_path):
    for name, histories in ("old", [machine(0), machine(1)]), ("new", [machine(2), MODELS["blunt"]()[1]]):
        (tmp_path / f"{name}.onnx").write_bytes(train(HEALTH, history=dict(zip("ab", histories, strict=True))).data)
    history = pd.concat([machine(5, fault=FAULT).assign(run=run) for run in "ab"])
    found, _ = compare(tmp_path / "old.onnx", tmp_path / "new.onnx", Reading(history=history, run_column="run"))
    assert {each.asset for each in found.alarms if each.outcome == "missed"} == {"b"}


def test_a_model_that_has_learnt_a_fault_is_not_safe_though_the_history_holds_none(judge):
    assert "needs a far larger drift to alarm: bearing of history" in why(judge("health", "blunt", machine(5)))


@pytest.mark.parametrize(
    ("column", "said"),
    [("bearing", "far more time in alarms that no truth confirms .* on m0"), ("ambient", "much less often on m0")],
)
def test_one_machine_that_is_lost_counts_in_a_large_fleet(tmp_path, column, said):
    healthy = machine(0, rows=400)
    spoilt = healthy.assign(**{column: healthy[column] + 60})
    for name, first in ("old", healthy), ("new", spoilt):
        fleet = {"m0": first} | {f"m{each}": healthy for each in (1, 2, 3)}
        (tmp_path / f"{name}.onnx").write_bytes(train(HEALTH, history=fleet).data)
    long = pd.concat([healthy] * 20).assign(time=pd.date_range("2026-01-01", periods=8000, freq="s"))
    history = {"m0": machine(5, rows=200)} | {f"m{each}": long for each in (1, 2, 3)}
    found, _ = compare(tmp_path / "old.onnx", tmp_path / "new.onnx", Reading(history=history))
    assert re.search(said, why(found))


def baseline_config(folder, model, assets=""):
    """The baseline is the first half of `machine(2)`."""
    signals = ", ".join(f"{name} = {{}}" for name in [*WATCHED, "ambient"])
    period = "from = 1970-01-04T00:00:00Z, until = 1970-01-04T00:25:00Z"
    return config(folder, model, signals, f"parameters.baselines = [{{ {assets}{period} }}]")


def test_a_live_baseline_is_not_replaced_untested(judge, model, tmp_path):
    path = baseline_config(tmp_path, model("health"))
    assert "give history from 1970-01-04T00:00:00" in why(judge("health", "unit1", machine(5), path))
    assert why(judge("health", "unit1", machine(2), path)) == ""


def test_a_model_under_which_a_baseline_would_be_forgotten_is_not_safe(judge, model, tmp_path):
    path = baseline_config(tmp_path, model("health"), 'assets = ["unit1"], ')
    assert "would forget the baseline of unit1" in why(judge("health", "short window", machine(2), path))
    assert why(judge("health", "health again", machine(2), path)) == ""


def test_the_page_has_plots_and_keeps_names_as_text(model):
    history = leaks(5).assign(run="<b>")
    page = as_html(*compare(model("faults"), model("mislabelled"), Reading(history=history, run_column="run")))
    assert "Not safe to swap" in page
    assert "data:image/svg" in page
    assert "&lt;b&gt;" in page
    assert "<td><b>" not in page


@pytest.fixture
def run(model, tmp_path, capsys):
    def run(old, new, history, *options):
        history.to_csv(tmp_path / "history.csv", index=False)
        paths = [model(each) if each in MODELS else each for each in (old, new)]
        with pytest.raises(SystemExit) as ended:
            main(["compare", *map(str, [*paths, tmp_path / "history.csv", *options])])
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_exit_status_is_the_verdict(run):
    status, out, _ = run("sensor", "sensor again", process(5))
    assert (status, out.splitlines()[-1]) == (0, "Safe to swap.")
    status, out, _ = run("sensor", "worn", process(5), "--json")
    assert (status, json.loads(out)["safe"]) == (1, False)


@pytest.mark.parametrize(
    ("new", "history", "options", "message"),
    [
        ("faults", process(5), [], 'cannot be compared: their tasks are "soft_sensor" and "classify"'),
        ("other target", process(5), [], "cannot be compared: the new one gives none of y"),
        ("absent.onnx", process(5), [], "absent.onnx: No such file"),
        (__file__, process(5), [], "is not a whole ONNX model"),
        ("worn", without(process(5), "b"), [], 'sensor.onnx: the history has no column "b"'),
        ("worn", process(5).assign(b=-9999), [], "gives no result on this history"),
        ("worn", process(5), ["--from", "2030-01-01"], "no tick lies between"),
        ("worn", process(5), ["--decimal", "x"], "decimal"),
        ("worn", process(5), ["--html", "history.csv"], "ends in .html"),
    ],
)
def test_an_error_is_no_verdict(run, new, history, options, message):
    status, out, errors = run("sensor", new, history, *options)
    assert (status, out) == (2, "")
    assert message in errors
    assert "Traceback" not in errors
