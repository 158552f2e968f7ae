import json

import numpy as np
import onnx
import pytest

from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.errors import UserError
from tests.support.models import linear_graph, summing_model


@pytest.fixture
def path(tmp_path):
    return summing_model(tmp_path / "sum.onnx", ["a", "b"], window=2)


def test_changed_weights_fail_the_self_test(path):
    model = onnx.load(path)
    model.graph.initializer[0].raw_data = np.full(8, 2, np.float32).tobytes()
    with pytest.raises(UserError, match="failed its self-test"):
        Bundle(model.SerializeToString())


def test_a_newer_format_is_refused(path):
    model = onnx.load(path)
    model.metadata_props[0].value = json.dumps({"format": bundle.FORMAT + 1})
    with pytest.raises(UserError, match="newer than this plantwatch"):
        Bundle(model.SerializeToString())


def test_a_bare_model_is_pointed_to_wrap():
    with pytest.raises(UserError, match="plantwatch wrap"):
        Bundle(linear_graph(np.ones((1, 1, 1))))


def packed(body):
    graph = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[n, 1, 1] x) => (float[n, 1, 1] y) <float[3] t = {{5, 6, 7}}>'
        f" {{ {body} }}"
    )
    manifest = bundle.Manifest(task="soft_sensor", inputs=(bundle.Input("a"),), period=10**9, window=1, outputs=("y",))
    return Bundle(bundle.pack(graph.SerializeToString(), manifest, np.ones((2, 1, 1))))


def test_a_window_that_makes_the_model_raise_spoils_no_other():
    model = packed("i = Cast <to = 7> (x)  y = Gather(t, i)")
    np.testing.assert_array_equal(model.run(np.reshape([0, 9, 2], (3, 1, 1)))["y"].ravel(), [5, np.nan, 7])


def test_a_model_with_no_answer_for_its_examples_still_loads():
    assert packed("m = Neg(x)  y = Sqrt(m)").run(np.full((1, 1, 1), -4))["y"].item() == 2
