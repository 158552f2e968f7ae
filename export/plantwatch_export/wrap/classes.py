"""A classifier's own label and the names of its classes."""

from collections.abc import Sequence

from onnx import NodeProto, TensorProto

from plantwatch.values.errors import UserError
from plantwatch_export.wrap.graph import INTEGERS, LABEL, ML, Graph, attributes_of, shape_of, type_of

Classes = list[int] | list[str]  # as the graph gives them, in the order of its scores


def label_output(graph: Graph) -> str | None:
    """The output that holds one whole number or one text for each window."""
    kinds = *INTEGERS, TensorProto.STRING, TensorProto.BOOL
    found = (each for each in graph.proto.output if type_of(each) in kinds and max(shape_of(each)[1:], default=1) < 2)
    return next((each.name for each in found), None)


def stated_classes(graph: Graph, label: str | None) -> Classes:
    """Empty if the graph does not say. The parts of an ensemble number classes their own way, so the last counts."""
    origin = graph.origin(label) if label else None
    looked_up = origin is not None and origin.op_type in ("ArrayFeatureExtractor", "Gather")
    if origin and looked_up and (table := graph.stored(origin.input[0])) is not None:
        return _plain(table.ravel().tolist())
    nodes = [origin] if origin else []
    nodes += [node for node in graph.proto.node if node.op_type == "ZipMap"]
    nodes += [] if label else reversed(graph.proto.node)
    return next(filter(None, map(_listed, nodes)), [])


def name_labels(classes: Classes, given: Sequence[str]) -> tuple[str, ...]:
    """scikit-learn sorts its classes and keeps their names in the graph, so that order counts, not the user's."""
    own = tuple(map(str, classes))
    labels = own if not given or set(given) == set(own) else tuple(given)
    misplaced = any(name in classes and own.index(name) != place for place, name in enumerate(labels))
    if misplaced or (own and len(own) != len(labels)):
        raise UserError(f"has the labels {','.join(own)}; give --labels in that order, or leave it out")
    if len(labels) < 2:
        raise UserError("needs two or more --labels")
    return labels


def number_label(graph: Graph, label: str, classes: Classes) -> None:
    """Add the output LABEL: the place of the graph's label among `classes`, or -1."""
    names = [str(each) for each in classes]
    if isinstance(classes[0], int):  # the operator maps only between numbers and text
        label = graph.add("Cast", label, to=TensorProto.INT64)
        label = graph.add("CategoryMapper", label, domain=ML, cats_int64s=classes, cats_strings=names)
    place = graph.add("CategoryMapper", label, domain=ML, cats_strings=names, cats_int64s=range(len(names)))
    graph.reshape(place, [-1], output=LABEL)


def _listed(node: NodeProto) -> Classes:
    stated = (value for name, value in attributes_of(node).items() if name.startswith("classlabels_"))
    return _plain(next(stated, []))


def _plain(classes: list[bytes] | list[str] | list[int]) -> Classes:
    if classes and isinstance(classes[0], bytes | str):
        return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in classes]
    return [int(each) for each in classes]
