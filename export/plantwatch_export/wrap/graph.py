"""Read and extend another tool's ONNX graph."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from plantwatch.values.errors import UserError

WINDOWS = "plantwatch.windows"
RESULT = "plantwatch.result"
LABEL = "plantwatch.label"
FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16
INTEGERS = TensorProto.INT64, TensorProto.INT32, TensorProto.INT16, TensorProto.INT8, TensorProto.UINT8
ML = "ai.onnx.ml"  # the operators of classical machine learning
_STANDARD = "", "ai.onnx"
_KEEPS_VALUES = "Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"


class Graph:
    """A model that is being wrapped. Nodes may be added in any order."""

    def __init__(self, model: onnx.ModelProto, prefix: str = "plantwatch") -> None:
        """`prefix` begins the names of what is added."""
        self.model, self.proto = model, model.graph
        self._prefix = prefix
        self._names = 0

    @classmethod
    def load(cls, path: Path) -> "Graph":
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except OSError:
            raise
        except Exception as error:  # protobuf's and onnx's errors share no base class
            raise UserError(f"is not an ONNX model ({error})") from None
        if not model.graph.node:
            raise UserError("is not an ONNX model")
        if any(each.name == WINDOWS for each in model.graph.input):
            raise UserError("is a bundle already; wrap the model that it was made from")
        try:
            onnx.load_external_data_for_model(model, str(path.parent))
        except (ValueError, onnx.checker.ValidationError) as error:
            raise UserError(f"keeps its weights in a second file, which must lie beside it ({error})") from None
        if not any(each.domain in _STANDARD and each.version >= 5 for each in model.opset_import):
            others = [each for each in model.opset_import if each.domain not in _STANDARD]
            del model.opset_import[:]
            model.opset_import.extend([*others, helper.make_opsetid("", 13)])
        return cls(model)

    def add(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        output = output or self._new_name()
        self.proto.node.append(helper.make_node(operator, inputs, [output], **attributes))
        if attributes.get("domain") == ML and all(each.domain != ML for each in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(ML, 1))
        return output

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = self._new_name()
        self.proto.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def reshape(
        self, source: str, shape: Sequence[int], kind: int = TensorProto.FLOAT, output: str | None = None
    ) -> str:
        """In `shape`, 0 keeps a size and -1 takes the rest."""
        return self.add("Reshape", self.add("Cast", source, to=kind), self.constant(shape, np.int64), output=output)

    def origin(self, name: str) -> NodeProto | None:
        """The node that works out a value, behind those that only change its type or shape."""
        makers = {output: node for node in self.proto.node for output in node.output}
        node = makers.get(name)
        while node is not None and node.op_type in _KEEPS_VALUES:
            node = makers.get(node.input[0])
        return node

    def stored(self, name: str) -> Any:
        """The array of an initializer, or None."""
        return next((numpy_helper.to_array(each) for each in self.proto.initializer if each.name == name), None)

    def giving(self, outputs: Sequence[str]) -> onnx.ModelProto:
        """A copy with these float outputs, and only the nodes that they need."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.node[:], model.graph.output[:]
        model.graph.node.extend(_needed(self.proto.node, outputs))
        model.graph.output.extend(_floats(name) for name in outputs)
        return model

    def _new_name(self) -> str:
        self._names += 1
        return f"{self._prefix}.{self._names}"


def shape_of(value: ValueInfoProto) -> list[int]:
    """0 where a size is free."""
    return [max(each.dim_value, 0) for each in value.type.tensor_type.shape.dim]


def type_of(value: ValueInfoProto) -> int:
    return int(value.type.tensor_type.elem_type)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def run_one_by_one(model: onnx.ModelProto, batch: int) -> None:
    """Make the graph the body of a loop that gives it each window by itself, as a batch of `batch` copies."""
    graph = model.graph
    shape = np.array([batch, *shape_of(graph.input[0])[1:]], np.int64)
    for name, value in ("plantwatch.batch", shape), ("plantwatch.first", np.array(0, np.int64)):
        graph.initializer.append(numpy_helper.from_array(value, name))
    outputs = [each.name for each in graph.output]
    inner = {name: f"{name}.copies" for name in (WINDOWS, *outputs)}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    nodes = [
        helper.make_node("Expand", ["plantwatch.window", "plantwatch.batch"], [inner[WINDOWS]]),
        *graph.node,
        *(helper.make_node("Gather", [inner[name], "plantwatch.first"], [f"{name}.one"]) for name in outputs),
    ]
    results = [_floats(f"{name}.one") for name in outputs]
    body = helper.make_graph(nodes, "one window", [_floats("plantwatch.window")], results)
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("Scan", [WINDOWS], outputs, body=body, num_scan_inputs=1))


def _floats(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def _needed(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """The nodes that some outputs rest on, each after those that it reads."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    seen: set[int] = set()
    ordered = []
    waiting = [(makers[name], False) for name in outputs]
    while waiting:
        place, ready = waiting.pop()
        if ready:
            ordered.append(nodes[place])
        elif place not in seen:
            seen.add(place)
            waiting.append((place, True))
            waiting += [(makers[name], False) for name in _reads(nodes[place]) if name in makers]
    return ordered


def _reads(node: NodeProto) -> Iterator[str]:
    """The body of a loop or a branch may read values from outside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
