"""With `--history`, a wrapped model is guarded like a trained one."""

import json

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from plantwatch.monitors.bundle import Bundle
from plantwatch.values.times import MINUTE
from plantwatch_export.replay.command import replay_command
from plantwatch_export.wrap.command import wrap_command
from tests.support.models import linear_graph


def plant(seed, rows=1500):
    random = np.random.default_rng(seed)
    a, b = 50 + random.normal(size=rows), random.normal(size=rows).cumsum()
    times = pd.date_range("2027-01-01", periods=rows, freq="min", tz="UTC")
    return pd.DataFrame({"time": times, "a": a, "b": b, "y": 2 * a + random.normal(0, 0.5, rows)})


@pytest.fixture
def wrap(tmp_path, capsys):
    def wrap(graph, history, **options):
        (tmp_path / "any.onnx").write_bytes(graph)
        history.to_csv(tmp_path / "past.csv", index=False)
        paths = {"model": tmp_path / "any.onnx", "out": tmp_path / "m.onnx", "history": [tmp_path / "past.csv"]}
        wrap_command(**paths, **{"task": "soft_sensor", "inputs": "a,b", "outputs": "y", "period": "1min", **options})
        return capsys.readouterr().out

    return wrap


@pytest.fixture
def replay(tmp_path):
    def replay(history):
        history.to_csv(tmp_path / "later.csv", index=False)
        replay_command(target=tmp_path / "m.onnx", history=[tmp_path / "later.csv"], out=tmp_path / "r.jsonl")
        return pd.json_normalize([json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()])

    return replay


def test_ranges_and_intervals_of_the_inputs(wrap, replay, tmp_path):
    past = plant(0).drop(columns="y")
    past.loc[7, "a"] = -9999
    assert "no verdict" in wrap(linear_graph([[[2], [0]]]), past)
    a = Bundle.load(tmp_path / "m.onnx").manifest.inputs[0]
    assert (a.low, a.high, a.interval) == pytest.approx((past["a"].drop(7).min(), past["a"].max(), MINUTE))
    later = past[10:20].copy()
    later.loc[15, "a"] = 500
    assert replay(later)["reason"][5] == "out_of_training_range"


@pytest.mark.parametrize("every", [1, 10])
def test_a_soft_sensor_gets_an_interval_that_holds(wrap, replay, every):
    past = plant(0).assign(lab=lambda frame: frame["y"][::every]).drop(columns="y")
    assert "y beats a constant" in wrap(linear_graph([[[2], [0]]]), past, target="lab")
    later = plant(1)
    results = replay(later)
    assert 0.87 < later["y"].between(results["values.y_low"], results["values.y_high"]).mean() < 0.97


def test_inputs_in_the_wrong_order_show_in_the_verdict(wrap):
    assert "y is no better than a constant" in wrap(linear_graph([[[2], [0]]]), plant(0), inputs="b,a")


def test_a_model_that_knows_the_history_by_heart_gets_no_interval(wrap, replay):
    past = plant(0, 200)
    rows = past[["a", "b"]].to_numpy(np.float32)
    assert "no interval" in wrap(
        to_onnx(DecisionTreeRegressor().fit(rows, past["y"]), rows[:1]).SerializeToString(), past
    )
    assert "values.y_low" not in replay(past)


def test_a_forecast_gets_intervals_that_widen(wrap, replay):
    said = wrap(linear_graph([[[0, 0, 0], [1, 1, 1]]]), plant(0), task="forecast", outputs="b")
    assert "b is no better than the last value" in said
    later = plant(1)
    results = replay(later)[:-3]
    low, high = (np.stack(results[f"values.b_{end}"]) for end in ("low", "high"))
    truth = np.column_stack([later["b"].shift(-step)[:-3] for step in (1, 2, 3)])
    assert ((low <= truth) & (truth <= high)).mean(0) == pytest.approx([0.9] * 3, abs=0.04)
    assert (np.diff((high - low).mean(0)) > 0).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("classes", "labels"), [(["low", "high"], ""), ([3, 5], "low,high")])
def test_a_classifier_gets_a_verdict(wrap, classes, labels):
    past = plant(0, 300).assign(b=0.5, label=lambda frame: np.array(classes)[(frame["a"] > 50).astype(int)])
    rows = past[["a", "b"]].to_numpy(np.float32)
    graph = to_onnx(SVC(gamma=1).fit(rows, past["label"]), rows[:1]).SerializeToString()
    assert "label beats the most common label" in wrap(graph, past, task="classify", outputs=labels)
