"""What training asks of a task that learns each machine by itself, so that a fleet need not fit in memory."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import nn

from plantwatch.monitors.bundle import Manifest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.learners.base import Judgement, R, Reader


@dataclass(frozen=True)
class Lesson:
    graph: nn.Module  # as `Learner.graph`
    windows: NDArray[np.float32]  # [a few, window, inputs], to check the export on
    manifest: Manifest  # but for the details and scores, which are the judgement's
    judgement: Judgement
    sound: bool  # False when some machine is not watched, or not well
    headline: str
    text: str
    measures: dict[str, dict[str, float]]  # by candidate, on unseen data
    notices: Sequence[str]


class MachineLearner(Reader[R]):
    @abstractmethod
    def learn(self, data: Dataset) -> None:
        """`data` has one run, which is one machine. Keep little of it."""

    @abstractmethod
    def finish(self) -> Lesson: ...
