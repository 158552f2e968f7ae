"""A graph whose inputs are its two scores and then the number of its label."""

import numpy as np
import onnx
import pytest

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle, Manifest, pack
from plantwatch.monitors.tasks.classify import Classify
from plantwatch.values.times import SECOND
from tests.support.stages import Stages

GRAPH = """<ir_version: 8, opset_import: ["": 17]> g (float[n, 1, 3] x) => (float[n, 2] scores, float[n] own) {
    flat = Flatten(x)
    two = Constant<value_ints = [0, 1]>()
    last = Constant<value_int = 2>()
    scores = Gather<axis = 1>(flat, two)
    own = Gather<axis = 1>(flat, last)
}"""


def play(rows, scores, **parameters):
    inputs, details = tuple(map(Input, "xyz")), {"scores": scores, "label_output": "own"}
    manifest = Manifest(task="classify", inputs=inputs, period=SECOND, window=1, labels=("a", "b"), details=details)
    data = pack(onnx.parser.parse_model(GRAPH).SerializeToString(), manifest, np.array([[rows[0]]]))
    task = Classify(Bundle(data), Monitor(model="m.onnx", parameters=parameters))
    found = Stages(task).run(np.arange(len(rows)) * SECOND, np.array(rows, np.float32)[:, None, None])
    return {field.name: found[field.name][:, 0] for field in task.fields}


def test_the_label_is_the_models_own_where_the_scores_tie_or_lean_away():
    values = play([[0.9, 0.1, 0], [0.55, 0.45, 1], [0.5, 0.5, 0], [0.5, 0.5, 1]], "probabilities")
    assert values["label"].tolist() == [0, 1, 0, 1]
    assert values["confidence"] == pytest.approx([0.9, 0.45, 0.5, 0.5])
    assert values["probabilities"][1] == pytest.approx([0.55, 0.45])


def test_a_margin_is_no_confidence():
    values = play([[3, -3, 0], [-200, 200, 1]], "margins")
    assert values.keys() == {"label", "confidence", "margins"}
    assert values["label"].tolist() == [0, 1]
    assert values["margins"].tolist() == [[3, -3], [-200, 200]]
    assert np.isnan(values["confidence"]).all()


def test_hold_steadies_it():
    a, b = [1, 0, 0], [0, 1, 1]
    assert play([a, b, a, b, b, b], "probabilities", hold=2)["label"].tolist() == [0, 0, 0, 0, 0, 1]
