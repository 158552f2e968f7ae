"""Extra trees and boosted trees, on a summary of each window."""

from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from plantwatch_export.networks.base import Pairs, Shape, Solved, one_hot, span_means, tabulate
from plantwatch_export.networks.forest import RunForest, Tree

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
NEVER = -20.0  # the logit of a class that the training data lacks


class Trees(Solved):
    """Trees see each input's mean over a few spans, the newest step being one, and its change across the window."""

    class Options(Solved.Options):
        spans: Count = 4
        windows: Count = 30_000  # at most this many are fitted

    summary: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        means = span_means(shape.window, options.spans).double()
        self.register_buffer("summary", torch.cat([means, means[-1:] - means[:1]]) if len(means) > 1 else means)

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = RunForest.apply(self._features(windows), self)  # type: ignore[no-untyped-call]
        return output

    def _features(self, windows: Tensor) -> Tensor:
        # Summed in float64: round-off that differs between processors could otherwise flip a branch.
        return (self.summary @ windows.double()).float().flatten(1)

    def _table(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        return tabulate(pairs, self._features, self.options.windows)


class ExtraTrees(Trees):
    """Extremely randomised trees (Geurts et al. 2006). Classes are fitted as 0/1 targets, which is the Gini rule."""

    class Options(Trees.Options):
        trees: Count = 100
        leaves: Annotated[int, Meta(ge=2)] = 1000
        leaf_size: Count = 2

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        features, targets = self._table(train)
        heads = self.shape.heads
        self.forest = ExtraTreesRegressor(
            self.options.trees,
            max_leaf_nodes=self.options.leaves,
            min_samples_leaf=self.options.leaf_size,
            max_features="sqrt" if heads else 1 / 3,
            random_state=seed,
        ).fit(features.numpy(), (one_hot(targets, heads) if heads else targets).squeeze(1).numpy())

    def forward(self, windows: Tensor) -> Tensor:
        output = super().forward(windows)
        return (output + 1e-4).log() if self.shape.heads else output

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.reshape(self.forest.predict(features), (len(features), -1))

    def trees(self) -> tuple[list[Tree], NDArray[np.float64]]:
        outputs = np.arange(self.shape.outputs)
        fitted = [each.tree_ for each in self.forest.estimators_]
        trees = []
        for tree in fitted:
            left = tree.children_left
            right = tree.children_right
            share = tree.value[..., 0] / len(fitted)
            trees.append(Tree(tree.feature, tree.threshold, left, right, left < 0, share, outputs))
        return trees, np.zeros(len(outputs))


class BoostedTrees(Trees):
    """Gradient-boosted trees, one booster for each head or output, stopped early on validation data."""

    class Options(Trees.Options):
        trees: Count = 300
        leaves: Annotated[int, Meta(ge=2)] = 15
        leaf_size: Count = 10
        learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.1

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        self.boosters: list[Any] = []

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        features, targets = (each.numpy() for each in self._table(train))
        held_out = [each.numpy() for each in self._table(validation)] if validation else None
        rounds = [each.n_iter_ for each in self.boosters] or [self.options.trees] * targets.shape[1]
        self.boosters = []
        for column, target in enumerate(targets.T):
            stop = {}
            if held_out:
                seen = np.isin(held_out[1][:, column], target) | (not self.shape.heads)
                stop = {"X_val": held_out[0][seen], "y_val": held_out[1][seen, column]} if seen.any() else {}
            booster = (HistGradientBoostingClassifier if self.shape.heads else HistGradientBoostingRegressor)(
                max_iter=rounds[column],
                learning_rate=self.options.learning_rate,
                max_leaf_nodes=self.options.leaves,
                min_samples_leaf=self.options.leaf_size,
                l2_regularization=1.0,
                max_features=0.3,
                early_stopping=bool(stop),
                random_state=seed,
            )
            self.boosters.append(booster.fit(features, target, **stop))

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        output = np.tile(self._start(), (len(features), 1))
        for booster, slots in zip(self.boosters, self._slots(), strict=True):
            raw = booster.decision_function(features) if self.shape.heads else booster.predict(features)
            output[:, slots] = raw.reshape(len(features), -1)
        return output

    def trees(self) -> tuple[list[Tree], NDArray[np.float64]]:
        # scikit-learn has no public view of these trees, and its booster that has one fits 15 times more slowly.
        # So its version is pinned, and the export check would notice a change in the private fields.
        trees = []
        start = self._start()
        for booster, slots in zip(self.boosters, self._slots(), strict=True):
            start[slots] = booster._baseline_prediction.ravel()
            for stage in booster._predictors:
                for slot, predictor in zip(slots, stage, strict=True):
                    nodes = predictor.nodes
                    branches = (nodes[name] for name in ("feature_idx", "num_threshold", "left", "right"))
                    feature, threshold, left, right = branches
                    leaf = nodes["is_leaf"] > 0
                    value = nodes["value"][:, None]
                    trees.append(Tree(feature, threshold, left, right, leaf, value, np.array([slot])))
        return trees, start

    def _slots(self) -> list[NDArray[Any]]:
        """The outputs that each booster scores. Of two classes it scores the second, against 0 for the first."""
        if not self.shape.heads:
            return list(np.arange(self.shape.outputs)[:, None])
        return [seen[-1:] if len(seen) <= 2 else seen for seen in self._classes()]

    def _classes(self) -> list[NDArray[Any]]:
        firsts = np.cumsum([0, *self.shape.heads])
        return [first + booster.classes_ for first, booster in zip(firsts, self.boosters, strict=False)]

    def _start(self) -> NDArray[np.float64]:
        start = np.zeros(self.shape.outputs)
        if self.shape.heads:
            start[np.setdiff1d(np.arange(len(start)), np.concatenate(self._classes()))] = NEVER
        return start
