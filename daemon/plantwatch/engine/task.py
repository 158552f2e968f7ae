"""A task is what one monitor table of a config asks for. Tasks of like shape run together, as a batch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.quality import Verdicts
from plantwatch.engine.settings import Alert, Bounds
from plantwatch.engine.stage import Stage
from plantwatch.engine.window import allowed_range


class Task(ABC):
    """A model or calculator with its checked settings. It holds no state, and does no work: its stages do."""

    id: str  # published as `model`
    kind: str  # classify, forecast, ..., or the calculator's name
    period: int
    window: int = 1
    inputs: Sequence[Input]
    fields: Sequence[Field]
    lab_signals: Sequence[Input] = ()  # lab signals whose results it wants, if the asset has them
    dtype: type[np.floating[Any]] = np.float64
    alerts: Sequence[Alert] = ()
    leading: Sequence[str] = ()  # the fields to plot first, where these are not the first of `fields`
    limits: Mapping[str, Bounds] = {}  # by field, to draw on its plot
    bears_gaps: bool = False  # a few held rows far back in the window are known to do its results no harm
    form: Hashable = None  # whatever else its stages need to be the same for all assets of a batch
    timeless = False  # whether its results are the same at any date and hour, so that a replay may move a run in time

    @classmethod
    @abstractmethod
    def stages(cls, batch: "Batch[Self]") -> list[Stage]:
        """The steps from windows to `fields`, in order. A setting that is not in `shape` comes from `batch.each`."""

    @property
    def allowed(self) -> Any:
        """`[2, inputs]`: beyond these, the engine doubts a window. NaN leaves that to the stages."""
        return allowed_range(self.inputs)

    def cannot_alarm(self, asset: str, now: int) -> str | None:
        """Why the config leaves this asset without a normal to compare with, if it does."""
        return None

    @property
    def lab_targets(self) -> list[str]:
        """The lab signals that correct its estimates, as against those that are inputs."""
        return [each.name for each in self.lab_signals if each not in self.inputs]

    @property
    def shape(self) -> Hashable:
        """Tasks that agree in this can share a batch, whatever their weights, ranges, parameters and alerts."""
        inputs = tuple((each.name, each.unit, each.aggregate) for each in (*self.inputs, *self.lab_signals))
        return type(self), self.period, self.window, inputs, tuple(self.fields), self.form


AnyTask = TypeVar("AnyTask", bound=Task, covariant=True, default=Task)


class Identity(NamedTuple):
    """One monitor on one asset. Whatever outlives a batch, or spans batches, is keyed by this."""

    asset: str
    monitor: str


@dataclass(frozen=True, eq=False)
class Batch(Generic[AnyTask]):
    """One monitor on all the assets whose tasks have one shape. They share a ring, a job and a block of results.

    Every array with an asset axis is in the order of `assets`.
    """

    name: str  # of the monitor
    assets: Sequence[str]
    tasks: Sequence[AnyTask]  # each of them once
    task_index: Indexes  # [assets], into `tasks`
    lateness: int = 0
    valid_for: int = 0  # from a result's time to its `valid_until`
    signal_names: Sequence[str | None] = (None,)  # what a verdict's blame indexes
    # The monitor that this one is a candidate for. Its results make no events, and go to no sink or metric.
    shadow_of: str | None = None

    @classmethod
    def of(cls, task: Any, assets: Sequence[str], name: str = "", **rest: Any) -> "Batch[Any]":
        """A batch whose assets share one task."""
        return cls(name, assets, [task], np.zeros(len(assets), np.intp), **rest)

    @property
    def common(self) -> AnyTask:
        """One of the tasks, to read what is in `Task.shape` and nothing else."""
        return self.tasks[0]

    @property
    def period(self) -> int:
        return self.common.period

    @property
    def fields(self) -> Sequence[Field]:
        return self.common.fields

    @property
    def identities(self) -> list[Identity]:
        return [Identity(asset, self.name) for asset in self.assets]

    @cached_property
    def models(self) -> list[str]:
        """`[assets]`, what each publishes as `model`."""
        return self.listed(lambda task: task.id)

    @cached_property
    def alerts(self) -> dict[Alert, Indexes]:
        """Each alert, and the assets that have it."""
        owners = defaultdict(list)
        for asset, number in enumerate(self.task_index.tolist()):
            for alert in self.tasks[number].alerts:
                owners[alert].append(asset)
        return {alert: np.unique(assets) for alert, assets in owners.items()}

    def task_of(self, asset: int) -> AnyTask:
        return self.tasks[self.task_index.item(asset)]

    def each(self, setting: Callable[[AnyTask], Any], dtype: DTypeLike = float) -> NDArray[Any]:
        """A setting as a read-only array `[assets, ...]`. None becomes NaN."""
        by_task = np.array([setting(task) for task in self.tasks], dtype)
        if len(by_task) == 1:
            return np.broadcast_to(by_task, (len(self.assets), *by_task.shape[1:]))
        return by_task.take(self.task_index, axis=0)

    def listed(self, setting: Callable[[AnyTask], Any]) -> list[Any]:
        """As `each`, for a setting that is no number."""
        by_task = [setting(task) for task in self.tasks]
        return [by_task[number] for number in self.task_index.tolist()]

    def only(self, assets: Sequence[int]) -> Self:
        """The batch of some of the assets."""
        numbers, task_index = np.unique(self.task_index[list(assets)], return_inverse=True)
        tasks = [self.tasks[number] for number in numbers.tolist()]
        return replace(self, assets=[self.assets[each] for each in assets], tasks=tasks, task_index=task_index)

    def by_task(self) -> list[Self]:
        """A batch for each task, of the assets that have it."""
        return [self.only(np.flatnonzero(self.task_index == number).tolist()) for number in range(len(self.tasks))]

    def pipeline(self, blame: Verdicts | None = None) -> Pipeline:
        """The stages, in their initial state."""
        return Pipeline(self.common.stages(self), self.name, self.assets, blame)
