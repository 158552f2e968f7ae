import json

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression

from plantwatch.cli import main
from tests.support.models import linear_graph

X = np.random.default_rng(0).normal(size=(40, 2))


def wrap_and_replay(folder, graph, *options):
    (folder / "any.onnx").write_bytes(graph)
    frame = pd.DataFrame(
        {"time": pd.date_range("2027-01-01", periods=len(X), freq="s", tz="UTC"), "a": X[:, 0], "b": X[:, 1]}
    )
    frame.to_csv(folder / "h.csv", index=False)
    for command in (
        ["wrap", folder / "any.onnx", "--inputs", "a,b", "--period", "1s", "--out", folder / "m.onnx", *options],
        ["replay", folder / "m.onnx", folder / "h.csv", "--out", folder / "r.jsonl"],
    ):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, command)))
        if end.value.code:
            return end.value.code
    return [json.loads(line)["values"] for line in (folder / "r.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scikit_learn_regressor(tmp_path, dtype):
    model = LinearRegression().fit(X, X @ [2, -1] + 5)
    graph = to_onnx(model, X[:1].astype(dtype)).SerializeToString()
    values = wrap_and_replay(tmp_path, graph, "--task", "soft_sensor", "--outputs", "y")
    assert [each["y"] for each in values] == pytest.approx(model.predict(X), abs=1e-4)


def test_a_scikit_learn_classifier(tmp_path):
    model = LogisticRegression().fit(X, X[:, 0] > 0)
    graph = to_onnx(model, X[:1].astype(np.float32)).SerializeToString()
    values = wrap_and_replay(tmp_path, graph, "--task", "classify", "--labels", "low,high")
    assert [each["probabilities"]["high"] for each in values] == pytest.approx(model.predict_proba(X)[:, 1], abs=1e-3)


@pytest.mark.parametrize("options", [(), ("--labels", "steady,leak"), ("--labels", "steady,fault")])
def test_classes_that_the_graph_names_are_never_swapped(tmp_path, options):
    model = LogisticRegression().fit(X, np.where(X[:, 0] > 0, "steady", "leak"))
    graph = to_onnx(model, X[:1].astype(np.float32)).SerializeToString()
    values = wrap_and_replay(tmp_path, graph, "--task", "classify", *options)
    if "steady,fault" in options:
        assert "has the labels leak,steady" in values
    else:
        assert [each["label"] for each in values] == model.predict(X).tolist()


def test_a_forecaster_whose_steps_come_before_its_outputs(tmp_path):
    weights = np.array([[[1, 0, 2, 0, 3, 0], [0, 1, 0, 2, 0, 3]]])
    values = wrap_and_replay(tmp_path, linear_graph(weights), "--task", "forecast", "--outputs", "a,b")
    assert values[0]["b"] == pytest.approx(X[0, 1] * np.array([1, 2, 3]), abs=1e-5)


@pytest.mark.parametrize("batch", [1, 4, -1])
def test_a_fixed_batch_size(tmp_path, batch):
    model = onnx.load_from_string(linear_graph([[[2], [-1]]]))
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = batch
    values = wrap_and_replay(tmp_path, model.SerializeToString(), "--task", "soft_sensor", "--outputs", "y")
    assert [each["y"] for each in values] == pytest.approx(X @ [2, -1], abs=1e-5)


def test_a_mean_over_every_axis_does_not_mix_windows(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[n, 1, 2] x) => (float[1, 1, 1] y) { y = ReduceMean(x) }'
    )
    values = wrap_and_replay(tmp_path, model.SerializeToString(), "--task", "soft_sensor", "--outputs", "y")
    assert [each["y"] for each in values] == pytest.approx(X.mean(axis=1), abs=1e-5)


def test_one_label_which_would_always_win_is_refused(tmp_path):
    assert "two or more" in wrap_and_replay(
        tmp_path, linear_graph([[[1], [1]]]), "--task", "classify", "--labels", "on"
    )


def test_the_model_is_not_overwritten(tmp_path):
    graph, options = linear_graph([[[1], [1]]]), ("--task", "soft_sensor", "--outputs", "y")
    assert "another name" in wrap_and_replay(tmp_path, graph, *options, "--out", tmp_path / "any.onnx")
    assert (tmp_path / "any.onnx").read_bytes() == graph


@pytest.mark.parametrize(("unit", "expected"), [("kPa", "'y': 1.0"), ("BAR", "'y': 100.0"), ("degC", "cannot be conv")])
def test_a_file_in_another_unit_is_converted_or_refused(tmp_path, unit, expected):
    wrap_and_replay(tmp_path, linear_graph([[[1], [0]]]), "--task=soft_sensor", "--outputs=y", "--inputs=a: bar,b")
    (tmp_path / "h.csv").write_text(f"time,a [{unit}],b\n2027-01-01T00:00:00Z,100,0\n")
    with pytest.raises(SystemExit) as end:
        main(["replay", *(str(tmp_path / each) for each in ("m.onnx", "h.csv")), f"--out={tmp_path / 'r.jsonl'}"])
    assert expected in str(end.value.code or json.loads((tmp_path / "r.jsonl").read_text()))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (linear_graph(np.ones((15, 2, 1))), "takes [batch, 15, 2], but --window and --inputs make [batch, 1, 2]"),
        (linear_graph(np.ones((1, 2, 3))), "with these outputs"),
        (b"time,a\n", "is not an ONNX model"),
    ],
    ids=["window", "outputs", "text"],
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, graph, message):
    assert message in wrap_and_replay(tmp_path, graph, "--task", "soft_sensor", "--outputs", "y")
    assert not (tmp_path / "m.onnx").exists()


def graph_of(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}').SerializeToString()


def test_a_label_that_disagrees_with_the_scores_is_refused(tmp_path):
    graph = graph_of("(float[n, 2] x) => (int64[n, 1] l, float[n, 2] y) { y = Softmax(x) l = ArgMin<axis = 1>(y) }")
    assert "not the one with the highest" in wrap_and_replay(tmp_path, graph, "--task=classify", "--labels=p,q")


def test_the_kind_of_scores_can_be_stated_and_is_checked(tmp_path):
    graph, options = linear_graph([np.eye(2)]), ("--task=classify", "--labels=p,q")
    values = wrap_and_replay(tmp_path, graph, *options, "--scores=margins")[0]
    assert (values["label"], values["confidence"]) == ("pq"[X[0].argmax()], None)
    assert list(values["margins"].values()) == pytest.approx(X[0])
    assert "not probabilities" in wrap_and_replay(tmp_path, graph, *options, "--scores=probabilities")


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_one_score_for_two_labels(tmp_path, last):
    graph = graph_of(f"(float[n, 2] x) => (float[n, 1] y) {{ m = ReduceMean<axes = [1]>(x) y = {last}(m) }}")
    values = wrap_and_replay(tmp_path, graph, "--task=classify", "--labels=p,q")
    assert [each["probabilities"]["q"] for each in values] == pytest.approx(1 / (1 + np.exp(-X.mean(1))), abs=1e-3)


def test_as_many_rows_as_inputs_need_the_layout(tmp_path):
    graph, options = linear_graph([[[0], [1]], [[0], [0]]]), ("--task=soft_sensor", "--outputs=y", "--window=2")
    assert "--layout" in wrap_and_replay(tmp_path, graph, *options)
    assert wrap_and_replay(tmp_path, graph, *options, "--layout=window-first")[-1]["y"] == pytest.approx(X[-2, 1])
    assert wrap_and_replay(tmp_path, graph, *options, "--layout=inputs-first")[-1]["y"] == pytest.approx(X[-1, 0])


def test_a_vast_window_is_refused_at_once(tmp_path):
    options = "--task=soft_sensor", "--outputs=y", "--window=1000000000"
    assert "over the limit of 100,000" in wrap_and_replay(tmp_path, linear_graph([[[1], [1]]]), *options)
