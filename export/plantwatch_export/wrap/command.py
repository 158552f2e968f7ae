"""`plantwatch wrap`: make a bundle of an ONNX model from another tool."""

from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer
from msgspec.structs import replace
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Monitor
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.tasks import TASKS
from plantwatch.monitors.upgrade import are_probabilities
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.settings import lookup
from plantwatch.values.times import Period

WRAPPABLE = "classify", "forecast", "soft_sensor"
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE
_WINDOWS, _RESULT = "plantwatch.windows", "plantwatch.result"


def wrap_command(
    model: Annotated[Path, typer.Argument(help="An ONNX model that takes raw values.")],
    task: Annotated[str, typer.Option(help="classify, forecast or soft_sensor.")],
    inputs: Annotated[str, typer.Option(help="The inputs in the model's order, with units if you like: a,b:bar")],
    period: Annotated[str, typer.Option(help="The time between the rows of a window, like 1s.")],
    out: Annotated[Path, typer.Option(help="The bundle to write.")],
    window: Annotated[int, typer.Option(min=1, help="Rows per window.")] = 1,
    outputs: Annotated[str, typer.Option("--outputs", "--labels", help="The outputs, or labels, in order.")] = "",
) -> None:
    """Make a bundle of an ONNX model from another tool."""
    if task not in WRAPPABLE:
        raise UserError(f'--task: unknown task "{task}"; {suggest(task, WRAPPABLE)}')
    with at("--period"):
        every = Period.parse(period)
    names = _split(outputs, "--outputs") if outputs or task != "classify" else ()
    if out.exists() and model.exists() and out.samefile(model):
        raise UserError(f"{out}: is being read; give --out another name")
    parts = (each.partition(":") for each in _split(inputs, "--inputs"))
    manifest = Manifest(
        task=task,
        inputs=tuple(Input(name.strip(), unit.strip() or None) for name, _, unit in parts),
        period=int(every),
        window=window,
        labels=names if task == "classify" else (),
        outputs=() if task == "classify" else names,
    )
    with at(model):
        data = wrap(model, manifest)
    print(f"Wrote {out}, model {bundle.save(out, data).id}")


def wrap(path: Path, manifest: Manifest) -> bytes:
    """The packed bundle: the model between a float32 `[batch, window, inputs]` and the one output that tasks read."""
    try:
        model = onnx.load(path)
    except OSError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no base class
        raise UserError(f"is not an ONNX model ({error})") from None
    if not model.graph.node:
        raise UserError("is not an ONNX model")
    if any(each.name == _WINDOWS for each in model.graph.input):
        raise UserError("is a bundle already; wrap the model that it was made from")
    if not any(each.domain in ("", "ai.onnx") and each.version >= 5 for each in model.opset_import):
        others = [each for each in model.opset_import if each.domain not in ("", "ai.onnx")]
        del model.opset_import[:]
        model.opset_import.extend([*others, helper.make_opsetid("", 13)])
    if manifest.task == "classify":
        manifest = replace(manifest, labels=_labels(model.graph, manifest.labels))
    batch = _adapt_input(model.graph, manifest.window, len(manifest.inputs))
    _adapt_output(model.graph, manifest)
    examples = np.random.default_rng(0).uniform(0.5, 1.5, (3, manifest.window, len(manifest.inputs)))
    if batch or not _keeps_windows_apart(Bundle(model.SerializeToString(), manifest), examples):
        _run_one_by_one(model.graph, batch or 1)
    graph = model.SerializeToString()
    unpacked = Bundle(graph, manifest)
    try:
        result = unpacked.run(examples)[_RESULT]
    except Exception as error:
        raise UserError(f"does not run on such windows, with these outputs: {error}") from None
    if manifest.task == "forecast":
        manifest = replace(manifest, details={"horizon": result.shape[2]})
    if manifest.task == "classify" and not are_probabilities(result):
        manifest = replace(manifest, details={"scores": "logits"})
    data = bundle.pack(graph, manifest, examples)
    lookup(TASKS, "task", manifest.task)(Bundle(data), Monitor(model=path))  # as the daemon will
    return data


def _split(text: str, option: str) -> tuple[str, ...]:
    names = tuple(each.strip() for each in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise UserError(f"{option}: give different names with commas between, like a,b")
    return names


def _labels(graph: onnx.GraphProto, given: tuple[str, ...]) -> tuple[str, ...]:
    """scikit-learn sorts its classes and keeps their names in the graph, so that order counts, not the user's."""
    stated = (each.strings for node in graph.node for each in node.attribute if each.name == "classlabels_strings")
    own = tuple(each.decode(errors="replace") for each in next(stated, ()))
    labels = own if not given or set(given) == set(own) else given
    if any(name in own and own.index(name) != place for place, name in enumerate(labels)):
        raise UserError(f"has the labels {','.join(own)}; give --labels in that order, or leave it out")
    if len(labels) < 2:
        raise UserError("needs two or more --labels; wrap a model that gives one probability as a soft_sensor")
    return labels


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """0 where a size is free."""
    return [max(each.dim_value, 0) for each in value.type.tensor_type.shape.dim]


def _reshaped(graph: onnx.GraphProto, source: str, target: str, shape: list[int], kind: int) -> list[onnx.NodeProto]:
    graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"{target}.shape"))
    return [
        helper.make_node("Cast", [source], [f"{target}.cast"], to=kind),
        helper.make_node("Reshape", [f"{target}.cast", f"{target}.shape"], [target]),
    ]


def _adapt_input(graph: onnx.GraphProto, window: int, inputs: int) -> int:
    """Returns the batch size that the model is fixed at, or 0."""
    constants = {each.name for each in graph.initializer}
    given = [each for each in graph.input if each.name not in constants]
    if len(given) != 1 or given[0].type.tensor_type.elem_type not in _FLOATS:
        raise UserError("must take one tensor of floating-point numbers")
    batch, *sizes = _shape(given[0]) or [0, 0, 0]
    wanted = [window, inputs] if len(sizes) == 2 else [window * inputs]
    if len(sizes) != len(wanted) or any(size not in (0, each) for size, each in zip(sizes, wanted, strict=True)):
        expected = f"[batch, {window}, {inputs}] or [batch, {window * inputs}]"
        raise UserError(f"takes {['batch', *sizes]}, but --window and --inputs make {expected}".replace("'", ""))
    nodes = _reshaped(graph, _WINDOWS, given[0].name, [-1, *wanted], given[0].type.tensor_type.elem_type)
    for node in reversed(nodes):
        graph.node.insert(0, node)
    graph.input.remove(given[0])
    graph.input.insert(0, helper.make_tensor_value_info(_WINDOWS, TensorProto.FLOAT, ["batch", window, inputs]))
    return batch


def _adapt_output(graph: onnx.GraphProto, manifest: Manifest) -> None:
    # scikit-learn's exporter turns a classifier's probabilities into maps; take them from before that.
    maps = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
    found = maps or [each.name for each in graph.output if each.type.tensor_type.elem_type in _FLOATS]
    if not found:
        raise UserError("has no output of floating-point numbers")
    count = len(manifest.labels or manifest.outputs)
    steps_last = any(
        each.name == found[0] and _shape(each)[1:-1] == [count] != _shape(each)[2:] for each in graph.output
    )
    shape = [0, count] if manifest.task != "forecast" else [0, count, -1] if steps_last else [0, -1, count]
    graph.node.extend(_reshaped(graph, found[0], "plantwatch.output", shape, TensorProto.FLOAT))  # 0 keeps the batch
    order = [0, 2, 1] if shape[1] == -1 else range(len(shape))  # a forecast is [batch, outputs, horizon]
    graph.node.append(helper.make_node("Transpose", ["plantwatch.output"], [_RESULT], perm=order))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(_RESULT, TensorProto.FLOAT, None))


def _keeps_windows_apart(model: Bundle, windows: NDArray[np.float64]) -> bool:
    """A graph may declare a free batch size and yet assume one window, or take a mean over them all."""
    try:
        alone = np.concatenate([model.run(each[None])[_RESULT] for each in windows])
        return np.allclose(model.run(windows)[_RESULT], alone, rtol=1e-4, atol=1e-5 * np.abs(alone).max())
    except Exception:
        return False


def _run_one_by_one(graph: onnx.GraphProto, batch: int) -> None:
    """Make the graph the body of a loop that gives it each window by itself, as a batch of `batch` copies."""
    shape = np.array([batch, *_shape(graph.input[0])[1:]], np.int64)
    for name, value in ("plantwatch.batch", shape), ("plantwatch.first", np.array(0, np.int64)):
        graph.initializer.append(numpy_helper.from_array(value, name))
    for node in graph.node:
        node.input[:] = ["plantwatch.copies" if name == _WINDOWS else name for name in node.input]
    graph.node[-1].output[0] = "plantwatch.results"
    nodes = [
        helper.make_node("Expand", ["plantwatch.window", "plantwatch.batch"], ["plantwatch.copies"]),
        *graph.node,
        helper.make_node("Gather", ["plantwatch.results", "plantwatch.first"], ["plantwatch.one"]),
    ]
    window, one = (helper.make_tensor_value_info(f"plantwatch.{n}", TensorProto.FLOAT, None) for n in ("window", "one"))
    body = helper.make_graph(nodes, "one window", [window], [one])
    scan = helper.make_node("Scan", [_WINDOWS], [_RESULT], body=body, num_scan_inputs=1)
    del graph.node[:], graph.value_info[:]
    graph.node.append(scan)
