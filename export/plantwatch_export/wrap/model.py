"""Put a model between the input and the outputs that the daemon's tasks expect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto

from plantwatch.monitors.bundle import Manifest
from plantwatch.monitors.tasks.classify import ScoreKind
from plantwatch.values.errors import UserError
from plantwatch_export.wrap.classes import Classes, label_output, name_labels, number_label, stated_classes
from plantwatch_export.wrap.graph import FLOATS, LABEL, RESULT, Graph, shape_of, type_of
from plantwatch_export.wrap.inputs import Layout, feed
from plantwatch_export.wrap.probes import Trial, Windows, make_probes
from plantwatch_export.wrap.scores import Scores

_PUBLISHED = {
    "probabilities": "probabilities",
    "logits": "logits, published as probabilities; if they are not, set --scores",
    "margins": "margins, so no confidence is published; if they are logits, set --scores",
}

Try = Callable[[list[str]], Trial]  # runs the graph as it stands, for these outputs


@dataclass(frozen=True)
class Wrapped:
    graph: bytes
    manifest: Manifest
    examples: Windows  # for the self-test
    findings: list[str]  # how the model was read, for the user
    classes: Sequence[str] = ()  # the graph's own names for the labels


def wrap(
    graph: Graph, manifest: Manifest, layout: Layout | None, scores: ScoreKind | None, real: Windows | None
) -> Wrapped:
    """`real` are some windows of history, if there is any."""
    probes = make_probes(graph, manifest.window, len(manifest.inputs))
    if real is not None:
        probes = np.concatenate([real, probes])
    fed = feed(graph, [each.name for each in manifest.inputs], manifest.window, layout)
    findings = [f"It takes {fed.description}."]

    def attempt(outputs: list[str]) -> Trial:
        return Trial(graph.giving(outputs), manifest, fed.batch, probes)

    classes: Classes = []
    if manifest.task == "classify":
        classes = stated_classes(graph, label_output(graph))
        trial, manifest = _classifier(graph, manifest, scores, attempt, findings)
    else:
        trial, manifest = _regressor(graph, manifest, attempt)
    return Wrapped(trial.graph, manifest, trial.probes[:3], findings, [str(each) for each in classes])


def _numbers(graph: Graph) -> str:
    """The model's first output of numbers. scikit-learn's exporter makes maps of scores; take them from before that."""
    maps = [node.input[0] for node in graph.proto.node if node.op_type == "ZipMap"]
    found = maps or [each.name for each in graph.proto.output if type_of(each) in FLOATS]
    if not found:
        raise UserError("has no output of floating-point numbers")
    return str(found[0])


def _flat(graph: Graph, name: str) -> str:
    """`[batch, n]`"""
    return graph.add("Flatten", graph.add("Cast", name, to=TensorProto.FLOAT), axis=1)


def _regressor(graph: Graph, manifest: Manifest, attempt: Try) -> tuple[Trial, Manifest]:
    own = _numbers(graph)
    count = len(manifest.outputs)
    # Some exporters give several outputs as one column, so the rows are counted from the windows.
    rows = graph.add("Gather", graph.add("Shape", graph.proto.input[0].name), graph.constant([0], np.int64))
    shape = graph.add("Concat", rows, graph.constant([-1], np.int64), axis=0)
    flat = graph.add("Reshape", graph.add("Cast", own, to=TensorProto.FLOAT), shape)
    width = attempt([flat]).outputs[flat].shape[1]
    if width % count or (manifest.task != "forecast" and width != count):
        raise UserError(f"gives {width} numbers for each window, which does not fit with these outputs")
    if manifest.task != "forecast":
        graph.add("Identity", flat, output=RESULT)
        return attempt([RESULT]), manifest

    sizes = next((shape_of(each)[1:] for each in graph.proto.output if each.name == own), [])
    outputs_first = sizes[:-1] == [count] and sizes[1:] != [count]  # where both axes fit, the steps come first
    if outputs_first:
        graph.reshape(flat, [0, count, -1], output=RESULT)
    else:
        graph.add("Transpose", graph.reshape(flat, [0, -1, count]), output=RESULT, perm=[0, 2, 1])
    return attempt([RESULT]), replace(manifest, details={"horizon": width // count})


def _classifier(
    graph: Graph, manifest: Manifest, given: ScoreKind | None, attempt: Try, findings: list[str]
) -> tuple[Trial, Manifest]:
    label = label_output(graph)
    classes = stated_classes(graph, label)
    labels = name_labels(classes, manifest.labels)
    flat = _flat(graph, _numbers(graph))
    found = attempt([flat]).outputs[flat]
    finite = np.isfinite(found).all(1)
    if not finite.any():
        raise UserError("gives no finite scores for the test inputs; --history would give it real ones")
    scores = Scores(graph, flat, found[finite])
    kind = scores.kind(given)
    graph.add("Identity", scores.by_label(kind, len(labels)), output=RESULT)
    findings.append(f"Its scores are {kind if given else _PUBLISHED[kind]}.")

    if label is None and kind != "margins":
        findings.append(f"The label is the most probable of {', '.join(labels)}.")
        return attempt([RESULT]), replace(manifest, labels=labels, details={"scores": kind})
    if label is None:
        graph.reshape(graph.add("ArgMax", RESULT, axis=1), [-1], output=LABEL)
    else:
        classes = classes or _numbered_classes(graph, label, len(labels), attempt)
        number_label(graph, label, classes)
    trial = attempt([RESULT, LABEL])
    finite = np.isfinite(trial.outputs[RESULT]).all(1)
    scores.check(trial.outputs[RESULT][finite], trial.outputs[LABEL][finite])
    pairs = zip(labels, map(str, classes or labels), strict=True)
    named = ", ".join(ours if ours == own else f"{own} as {ours}" for ours, own in pairs)
    findings.append(f"The label is {'its own' if label else 'that of the highest score'}: {named}.")
    return trial, replace(manifest, labels=labels, details={"scores": kind, "label_output": LABEL})


def _numbered_classes(graph: Graph, label: str, count: int, attempt: Try) -> Classes:
    """Of a graph that does not list them: from 0, but scikit-learn's outlier detectors give -1 and 1."""
    flat = _flat(graph, label)
    return [-1, 1] if count == 2 and (attempt([flat]).outputs[flat] == -1).any() else list(range(count))
