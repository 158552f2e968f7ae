"""Tiny bundles whose right answers are plain to see."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.times import SECOND


def linear_graph(weights):
    """`weights: [window, inputs, outputs]`"""
    window, inputs, outputs = np.shape(weights)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", window, inputs])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", outputs])],
        [numpy_helper.from_array(np.reshape(weights, (-1, outputs)).astype(np.float32), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def summing_model(path, inputs=("a",), window=1, period=SECOND, gain=1.0):
    """A soft sensor: `now` is the sum of the newest row, and `total` of the whole window, both times `gain`."""
    inputs = tuple(Input(each) if isinstance(each, str) else each for each in inputs)
    weights = np.zeros((window, len(inputs), 2))
    weights[-1, :, 0] = weights[:, :, 1] = gain
    manifest = Manifest(task="soft_sensor", inputs=inputs, period=period, window=window, outputs=("now", "total"))
    bundle.save(path, bundle.pack(linear_graph(weights), manifest, np.ones((2, window, len(inputs)))))
    return path
