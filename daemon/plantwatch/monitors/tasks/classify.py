"""Condition labels: for each head a steadied label, its confidence, the probabilities and the signals behind it."""

from functools import partial
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.label.envelope import Envelope, Envelopes
from plantwatch.monitors.stages.label.head import UNKNOWN, Head, HeadNames
from plantwatch.monitors.stages.label.labeller import Labeller, LabelSettings
from plantwatch.monitors.stages.own_label import LABEL_NOTE, FavourOwnLabel, OwnScores
from plantwatch.monitors.stages.predict import Predict
from plantwatch.monitors.stages.probabilities import Probabilities
from plantwatch.monitors.tasks.base import ModelTask, drift_stages, models_of, read_details
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert

MAX_HOLD = 10_000

ScoreKind = Literal["probabilities", "logits", "margins"]


class Details(msgspec.Struct, frozen=True):
    """A wrapped model has no heads here: its one head is the manifest's `labels`."""

    heads: tuple[Head, ...] = ()
    scores: ScoreKind = "probabilities"  # what the graph gives for each label
    label_output: str | None = None  # the output that holds the number of a wrapped model's own label


class Parameters(Settings, frozen=True, kw_only=True):
    """A monitor's `parameters`."""

    hold: float | None = None  # overrides the bundle's

    def __post_init__(self) -> None:
        if self.hold is not None and not 0 <= self.hold <= MAX_HOLD:
            raise UserError(f"hold must be from 0 to {MAX_HOLD} ticks")


class Classify(ModelTask):
    def __init__(self, bundle: Bundle, monitor: Monitor, parameters: Parameters | None = None) -> None:
        """A subclass with more `parameters` reads them itself."""
        super().__init__(bundle, monitor)
        parameters = parameters or convert(monitor.parameters, Parameters, key="parameters")
        details = read_details(bundle, Details)
        heads = details.heads or (Head(labels=bundle.manifest.labels),)
        try:
            self.envelopes = [Envelope(head.envelope) if head.envelope else None for head in heads]
        except ValueError as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        self.heads = [replace(head, envelope=()) for head in heads]  # which is large, and has been read
        if parameters.hold is not None:
            self.heads = [replace(head, hold=parameters.hold) for head in self.heads]
        self.logits = details.scores != "probabilities"
        self.margins = details.scores == "margins"
        self.own_label = self.margins or details.label_output is not None
        self.form = tuple(each and each.means.shape for each in self.envelopes), self.own_label
        self.reads = [self._find_scores()]
        if self.own_label:
            if details.label_output not in bundle.outputs:
                raise UserError("has a damaged manifest: no output holds its label")
            self.reads.append(details.label_output)

        self.names = [_names(head, alone=len(heads) == 1) for head in heads]
        signals = tuple(each.name for each in self.inputs)
        fields = []
        for head, names in zip(heads, self.names, strict=True):
            fields.append(Field(names.label, labels=(*head.labels, UNKNOWN) if head.envelope else head.labels))
            fields.append(Field(names.confidence, optional=self.margins))
            scores = "margins" if self.margins else names.probabilities
            fields.append(Field(scores, keys=head.labels, metric=monitor.probabilities))
            if head.envelope:
                fields.append(Field(names.drivers, labels=signals, metric=False))
        self.fields = fields

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        task, models = batch.common, models_of(batch)
        sizes = {names.probabilities: len(head.labels) for names, head in zip(task.names, task.heads, strict=True)}
        probabilities = Probabilities(sizes, batch.each(lambda task: task.logits, bool))

        def ask(head: int, windows: NDArray[Any], assets: Indexes) -> NDArray[Any]:
            scores, *_ = models.run_windows(windows, assets)
            return np.asarray(np.nan_to_num(probabilities.of_head(scores.reshape(len(assets), -1), assets, head)))

        labellers = [Labeller(_label_settings(batch, head), partial(ask, head)) for head in range(len(task.heads))]
        if task.own_label:
            predict = Predict(models, ["scores", LABEL_NOTE])
            scores = OwnScores(margins=task.margins)
            return [*drift_stages(batch), predict, probabilities, FavourOwnLabel(), *labellers, scores]
        return [*drift_stages(batch), Predict(models, ["scores"]), probabilities, *labellers]

    def _find_scores(self) -> str:
        """The output with a number for each label, head after head."""
        count = sum(len(head.labels) for head in self.heads)
        for name, output in self.bundle.example_outputs.items():
            if output[0].size == count:
                return name
        raise UserError(f"has {count} labels, but no output of that size; wrap it with a label for each class")


def _names(head: Head, *, alone: bool) -> HeadNames:
    prefix = "" if alone else f"{head.name}_"
    label = "label" if alone else head.name
    return HeadNames(label, f"{prefix}confidence", f"{prefix}probabilities", f"{prefix}drivers")


def _label_settings(batch: Batch[Classify], head: int) -> LabelSettings:
    common = batch.common
    envelopes = [envelope for task in batch.tasks if (envelope := task.envelopes[head])]
    return LabelSettings(
        names=common.names[head],
        labels=common.heads[head].labels,
        signals=tuple(each.name for each in common.inputs),
        span=common.window * common.period,
        hold=batch.each(lambda task: task.heads[head].hold),
        patience=batch.each(lambda task: task.heads[head].patience),
        confidence=batch.each(lambda task: task.heads[head].confidence),
        model=batch.task_index,
        envelopes=Envelopes(envelopes) if envelopes else None,
    )
