"""What training asks of a task. The hooks stand in the order in which they are called; only two have no default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.recipes.recipe import Recipe

if TYPE_CHECKING:
    from plantwatch_export.fitting.contest import Contest, Entry
    from plantwatch_export.fitting.dataset import Dataset
    from plantwatch_export.report import Section

R = TypeVar("R", bound=Recipe)


class Trouble(NamedTuple):
    headline: str  # follows the network's name, like "cannot tell leak from normal"
    advice: str


class Coverage(NamedTuple):
    held: float  # the share of true values inside the interval
    promised: float
    samples: int  # independent ones


@dataclass(frozen=True)
class Judgement:
    """What a learner found out about the winner, for the manifest and for the report."""

    summary: str  # a sentence or two for the verdict, in engineering units
    figures: Mapping[str, str] = field(default_factory=dict)  # a few headline figures: caption -> formatted value
    scores: Mapping[str, Any] = field(default_factory=dict)  # plain data, stored in the manifest
    details: Mapping[str, Any] = field(default_factory=dict)  # plain data: the manifest's `details`
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()  # shown with the verdict
    # Each finalist's error on the test part as it would be published, where that is not what `Learner.score` measures.
    published: Mapping[str, float] = field(default_factory=dict)
    # What keeps the verdict from being green, as the learner sees it.
    troubles: Sequence[Trouble] = ()
    # By output, as published on the test part: its RMSE over the spread of its true values, and how its interval holds.
    roughness: Mapping[str, float] = field(default_factory=dict)
    coverage: Mapping[str, Coverage] = field(default_factory=dict)


class Reader(ABC, Generic[R]):
    """What every kind of learner says about the signals to read."""

    recipe_type: ClassVar[type[Recipe]]

    def __init__(self, recipe: R) -> None:
        self.recipe = recipe

    def target_columns(self) -> Sequence[str]:
        """Columns that give the answer away: never inputs by default, and refused as inputs."""
        return ()

    def needed_inputs(self) -> Sequence[str]:
        """Signals that are inputs even if the recipe does not list them."""
        return ()

    def extra_signals(self) -> Sequence[str]:
        """Signals to align besides the inputs, so that `Dataset.column` has them."""
        return ()

    def do_without(self, signals: Sequence[str]) -> None:
        """Give up those extra signals, which the history of a retraining lacks."""

    def presumed_healthy(self, data: Dataset) -> NDArray[np.bool_]:
        """`[ticks]` that would be learnt as healthy, though nobody has said that they were."""
        return np.full(len(data), self.recipe.learns_normal)


class Learner(Reader[R]):
    """One object serves one training. It is sent to worker processes, so it should not keep the Dataset."""

    networks: ClassVar[tuple[str, ...]]  # compete under `network = "auto"`
    baselines: tuple[str, ...]  # always compete
    named_only: ClassVar[tuple[str, ...]] = ()  # the other networks that a recipe may name
    keeps_constants = False  # whether an input that never changes is still worth watching
    options: Mapping[str, Mapping[str, Any]] = {}  # network -> this task's defaults for its options

    # Before the split.

    def labelled(self, data: Dataset) -> NDArray[np.bool_]:
        """`[ticks]`: where there will be a target. The split's shares are shares of these ticks."""
        return np.ones(len(data), bool)

    def run_classes(self, data: Dataset) -> Sequence[Hashable]:
        """A key for each run. A split by run deals the runs of each key to all the parts."""
        return [None] * len(data.runs)

    # After the split.

    @abstractmethod
    def targets(self, data: Dataset, part: NDArray[np.int8]) -> Targets:
        """What to learn. `part: [ticks]` holds a Part; whatever is fitted here may see `Part.TRAIN` alone."""

    def training_examples(self, train: Examples) -> Examples:
        """The examples to fit on: the place to screen some out, or to repeat those of rare classes."""
        return train

    # For each candidate, perhaps in another process: these must not change `self`.

    def scaling(self, train: Examples, network: str) -> Scaling:
        """What stands between engineering units and the named network."""
        return Scaling(train)

    def loss(self, model: Model, windows: Tensor, targets: Tensor) -> Tensor:
        """What gradient descent minimises, from a batch of raw windows and targets: the place for augmentation."""
        return plain_loss(model, windows, targets)

    def score(self, model: Model, examples: Examples) -> float:
        """Lower is better. On validation data it stops training and picks the winner."""
        return mean_loss(plain_loss, model, examples)

    # After the candidates are fitted.

    def more_entries(self, entries: Sequence[Entry], train: Examples, validation: Examples) -> Sequence[Entry]:
        """Under `auto`, further entries made of fitted ones, such as a blend. See `Entry.made_of`."""
        return ()

    def choose(self, entries: Sequence[Entry]) -> Entry:
        """The winner, of the best entry of each network that may be exported. The best score comes first."""
        return entries[0]

    def measure(self, model: Model, examples: Examples) -> dict[str, float]:
        """The columns of the table of candidates, by heading. A heading that ends in % holds a percentage."""
        targets = examples.targets
        total = np.zeros(len(examples.targets.names))
        for batch in examples.batches():
            output = model.predict(batch)
            actual = batch.y()
            if targets.classes:
                logits = np.split(output, np.cumsum(targets.heads)[:-1], axis=1)
                total += (np.stack([each.argmax(1) for each in logits], 1) == actual).sum(0)
            else:
                total += np.square(output - actual, dtype=np.float64).reshape(len(batch), -1, len(total)).mean(1).sum(0)
        means = dict(list(zip(targets.names, total / len(examples), strict=True))[:4])
        if targets.classes:
            return {f"{name} right, %": float(100 * mean) for name, mean in means.items()}
        return {f"{name} RMSE": float(np.sqrt(mean)) for name, mean in means.items()}

    @abstractmethod
    def judge(self, contest: Contest) -> Judgement:
        """Calibrate the winner on `contest.validation`, and judge what it would publish on `contest.test`."""

    def graph(self, model: Model, train: Examples) -> nn.Module:
        """The module to export, from raw windows to a dict of named float32 tensors, each with the batch first.

        Called after `judge`, for the winner or its refit, with the examples that it was fitted on.
        """
        return Named(model, "output")


class Named(nn.Module):
    """A model whose one output has a name."""

    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        return {self.name: self.model(windows).reshape(windows.shape[0], -1)}


def plain_loss(model: Model, windows: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, averaged over the heads; or the mean squared error, in training standard deviations."""
    output = model(windows)
    heads = model.network.shape.heads
    if not heads:
        error: Tensor = (output - targets) / model.scaling.target_spread
        return error.square().mean()
    pairs = zip(output.split(heads, 1), targets.T, strict=True)
    return torch.stack([nn.functional.cross_entropy(logits, classes) for logits, classes in pairs]).mean()


@torch.no_grad()
def mean_loss(loss: Callable[[Model, Tensor, Tensor], Tensor], model: Model, examples: Examples) -> float:
    """Over all the examples, a batch at a time."""
    total = sum(float(loss(model, *batch.tensors(model.device))) * len(batch) for batch in examples.batches())
    return total / len(examples)
