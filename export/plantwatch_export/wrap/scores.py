"""What a classifier's scores are, and one of them for each label."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from plantwatch.monitors.tasks.classify import ScoreKind
from plantwatch.values.errors import UserError
from plantwatch_export.wrap.graph import ML, Graph, attributes_of

_MOST_DISAGREEING = 0.01  # of the probes; rounding decides those that lie on a boundary


@dataclass(frozen=True)
class Scores:
    """The graph's scores as it gives them."""

    graph: Graph
    name: str
    found: NDArray[Any]  # [probes, n], all finite

    def kind(self, given: ScoreKind | None) -> ScoreKind:
        bounded = bool(((self.found >= -1e-4) & (self.found <= 1.01)).all())
        # Far from its training data, all the terms of a model's probabilities may round to zero.
        summing = self.found[self.found.any(1)]
        if self.found.shape[1] == 1:
            probable = bounded and (given is not None or self._made_by("Sigmoid"))
        else:
            probable = bounded and len(summing) > 0 and np.isclose(summing.sum(1), 1, atol=0.01).mean() > 0.9
        if given == "probabilities" and not probable:
            shown = ", ".join(f"{each:.3g}" for each in self.found[np.abs(self.found).sum(1).argmax()][:8])
            raise UserError(f"gives scores such as {shown}, which are not probabilities; correct --scores")
        if given is not None:
            return given
        if probable and (self._svm is None or "prob_a" in self._svm):
            return "probabilities"
        classical = self.graph.model.producer_name == "skl2onnx" or any(n.domain == ML for n in self.graph.proto.node)
        # A network is trained on the softmax of its last layer, unless that layer has a sigmoid for each label.
        return "margins" if classical or self._made_by("Sigmoid", "Tanh") else "logits"

    def by_label(self, kind: ScoreKind, count: int) -> str:
        """Add the nodes that give `[batch, count]`, highest for the most likely label."""
        graph = self.graph
        scores = self.name
        width = self.found.shape[1]
        if self._made_by("SVMClassifier") and kind == "margins":
            if count == width == 2:
                return graph.add("Neg", scores)  # the exporter keeps libsvm's sign, which is the other way round
            if width == count * (count - 1) // 2 > 1:
                return self._votes(count)
        if width == 1 and count == 2:  # the score of the second label
            # The first label's is then 1 - p, a logit of 0, or the opposite margin.
            factor, offset = {"probabilities": (-1, 1), "logits": (0, 0), "margins": (-1, 0)}[kind]
            scaled = graph.add("Mul", scores, graph.constant([factor, 1]))
            return graph.add("Add", scaled, graph.constant([offset, 0]))
        if width != count:
            raise UserError(f"gives {width} scores for {count} labels; give --labels with one for each class")
        return scores

    def check(self, scores: NDArray[Any], label: NDArray[Any]) -> None:
        """Refuse a reading, `scores: [probes, labels]`, that does not favour the graph's own `label: [probes]`."""
        if (label < 0).any():
            raise UserError("gives a label that is none of its classes; check --labels, and the export itself")
        if self._svm and "prob_a" in self._svm:
            return  # libsvm fits its probabilities apart from its label, and the two often differ
        slack = 1e-4 * np.abs(scores).max(1)
        if self._svm and scores.shape[1] > 2:
            slack += 2 / 3  # its label goes by votes alone, and its scores add up to a third of one either way
        own = scores[np.arange(len(label)), label.astype(int)]
        if (share := (own + slack < scores.max(1)).mean()) > _MOST_DISAGREEING:
            raise UserError(
                f"gives a label that is not the one with the highest score on {share:.0%} of the test inputs, so its "
                "scores cannot be read; check the export against the model's own predictions"
            )

    @property
    def _svm(self) -> dict[str, Any] | None:
        """The attributes of a support vector machine that is the graph's only classifier."""
        classifiers = [node for node in self.graph.proto.node if node.op_type.endswith("Classifier")]
        alone = len(classifiers) == 1 and classifiers[0].op_type == "SVMClassifier"
        return attributes_of(classifiers[0]) if alone else None

    def _made_by(self, *operators: str) -> bool:
        origin = self.graph.origin(self.name)
        return origin is not None and origin.op_type in operators

    def _votes(self, count: int) -> str:
        """From a score for each pair of labels, above zero for its first, to the pairs that each label wins."""
        graph = self.graph
        first, second = np.eye(count)[np.array(list(combinations(range(count), 2))).T]  # [pairs, labels]
        wins = graph.add("Cast", graph.add("Greater", self.name, graph.constant(0)), to=TensorProto.FLOAT)
        return graph.add(
            "Add", graph.add("MatMul", wins, graph.constant(first - second)), graph.constant(second.sum(0))
        )
