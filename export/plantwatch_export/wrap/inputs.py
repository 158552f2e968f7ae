"""Feed a model's inputs from one float32 `[batch, window, inputs]`."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from plantwatch.values.errors import UserError
from plantwatch.values.text import fold
from plantwatch_export.wrap.graph import FLOATS, INTEGERS, WINDOWS, Graph, shape_of, type_of

Layout = Literal["window-first", "inputs-first"]
_KEEPS_AXES = "Add", "Sub", "Mul", "Div", "Cast", "Identity", "Clip", "Pad", "BatchNormalization"


class Fed(NamedTuple):
    batch: int  # the size that the model is fixed at, or 0
    description: str


def column_names(graph: Graph) -> list[str]:
    """Of a model that has an input for each column."""
    given = _own_inputs(graph)
    if len(given) < 2:
        raise UserError("does not name its inputs; list them in the model's order, as --inputs a,b")
    return [each.name for each in given]


def feed(graph: Graph, names: Sequence[str], window: int, layout: Layout | None) -> Fed:
    given = _own_inputs(graph)
    if not given:
        raise UserError("takes no input")
    for each in given:
        if type_of(each) not in (*FLOATS, *INTEGERS, TensorProto.BOOL):
            raise UserError(f'takes text or a list as "{each.name}", but signals are numbers; export it without that')
    batch = (shape_of(given[0]) or [0])[0]
    if len(given) == 1:
        description = _feed_tensor(graph, given[0], window, len(names), layout)
    else:
        description = _feed_columns(graph, given, window, names)
    for each in given:
        graph.proto.input.remove(each)
    graph.proto.input.insert(
        0, helper.make_tensor_value_info(WINDOWS, TensorProto.FLOAT, ["batch", window, len(names)])
    )
    return Fed(batch, description)


def _own_inputs(graph: Graph) -> list[ValueInfoProto]:
    constants = {each.name for each in graph.proto.initializer}
    return [each for each in graph.proto.input if each.name not in constants]


def _connect(graph: Graph, source: str, target: ValueInfoProto, sizes: Sequence[int]) -> None:
    if type_of(target) not in FLOATS:  # a cast would make 2 of 2.9999
        source = graph.add("Floor", graph.add("Add", source, graph.constant(0.5)))
    graph.reshape(source, [-1, *sizes], type_of(target), output=target.name)


def _fits(sizes: Sequence[int], wanted: Sequence[int]) -> bool:
    return len(sizes) == len(wanted) and all(size in (0, each) for size, each in zip(sizes, wanted, strict=True))


def _written(sizes: Sequence[int]) -> str:
    return f"[{', '.join(['batch', *(str(size or 'any') for size in sizes)])}]"


def _feed_tensor(graph: Graph, target: ValueInfoProto, window: int, inputs: int, layout: Layout | None) -> str:
    sizes = (shape_of(target) or [0, 0, 0])[1:]
    channel = [1] if len(sizes) == 3 else []  # as a picture has
    shapes: dict[Layout, list[int]] = {
        "window-first": [*channel, window, inputs],
        "inputs-first": [*channel, inputs, window],
    }
    if len(sizes) < 2:
        flat = [window * inputs] if sizes or window * inputs > 1 else []
        shapes = {layout or "window-first": flat}
    fitting = [each for each, shape in shapes.items() if _fits(sizes, shape) and layout in (None, each)]
    if not fitting:
        expected = f"[batch, {window}, {inputs}], [batch, {inputs}, {window}] or [batch, {window * inputs}]"
        expected = _written(shapes[layout]) if layout else expected
        raise UserError(f"takes {_written(sizes)}, but --window and --inputs make {expected}")
    chosen = fitting[0]
    if len(fitting) > 1 and min(window, inputs) > 1:
        chosen = _shown_layout(graph, target.name, sizes)
    source = WINDOWS if chosen == "window-first" else graph.add("Transpose", WINDOWS, perm=[0, 2, 1])
    _connect(graph, source, target, shapes[chosen])
    order = "the window before the inputs" if chosen == "window-first" else "the inputs before the window"
    return _written(shapes[chosen]) + (f", {order}" if min(window, inputs) > 1 else "")


def _shown_layout(graph: Graph, name: str, sizes: Sequence[int]) -> Layout:
    """Where the sizes fit both ways: a convolution takes signals first, and a recurrent layer takes time first."""
    axes = {name: [0, 1, 2]} if len(sizes) == 2 else {}  # of each value, as the input's
    for node in graph.proto.node:
        order = next((axes[each] for each in node.input if each in axes), None)
        if order is None:
            continue
        if node.op_type in _KEEPS_AXES:
            axes[node.output[0]] = order
        elif node.op_type == "Transpose" and node.attribute:
            axes[node.output[0]] = [order[axis] for axis in node.attribute[0].ints]
        elif node.op_type in ("Conv", "LSTM", "GRU", "RNN"):
            signals = order[1] if node.op_type == "Conv" else order[2]
            return "inputs-first" if signals == 1 else "window-first"
    raise UserError(
        f"takes {_written(sizes)}, where the window could be either axis; "
        "give --layout window-first for [batch, window, inputs], or --layout inputs-first"
    )


def _feed_columns(graph: Graph, given: list[ValueInfoProto], window: int, names: Sequence[str]) -> str:
    columns = _match_columns([each.name for each in given], names)
    for target, column in zip(given, columns, strict=True):
        sizes = shape_of(target)[1:]
        forms = [window], [window, 1], [1, window], *([[]] if window == 1 else [])
        if (form := next((each for each in forms if _fits(sizes, each)), None)) is None:
            raise UserError(f'takes {_written(sizes)} as "{target.name}", but --window makes [batch, {window}]')
        _connect(graph, graph.add("Gather", WINDOWS, graph.constant(column, np.int64), axis=2), target, form)
    pairs = zip((names[column] for column in columns), (each.name for each in given), strict=True)
    return ", ".join(ours if ours == own else f"{ours} as {own}" for ours, own in pairs)


def _match_columns(own: list[str], names: Sequence[str]) -> list[int]:
    """For each of the model's inputs, the index of its signal: by name where all are named, else in order."""

    def plain(name: str) -> str:
        return re.sub(r"[^a-z0-9]+", "_", fold(name)).strip("_")  # exporters replace the other marks

    if len(own) == len(names):
        for spelled in str, plain:
            theirs, ours = list(map(spelled, own)), list(map(spelled, names))
            if sorted(theirs) == sorted(ours) and len(set(ours)) == len(ours):
                return [ours.index(name) for name in theirs]
        if all(name == theirs[place] or name not in theirs for place, name in enumerate(ours)):
            return list(range(len(own)))
    raise UserError(f"has the inputs {','.join(own)}; give --inputs for those, in that order, or leave it out")
