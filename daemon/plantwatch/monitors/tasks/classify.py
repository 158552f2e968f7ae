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
from plantwatch.monitors.stages.label.aftermath import Aftermath
from plantwatch.monitors.stages.label.all_normal import ANSWERS, AllNormal, answers_of
from plantwatch.monitors.stages.label.drivers import Drivers
from plantwatch.monitors.stages.label.envelope import Envelopes
from plantwatch.monitors.stages.label.guard import NormalGuard
from plantwatch.monitors.stages.label.head import UNKNOWN, Ask, Head, HeadNames
from plantwatch.monitors.stages.label.misfit import Misfit
from plantwatch.monitors.stages.label.novelty import Novelty
from plantwatch.monitors.stages.label.steadying import Steadying, SteadyingSettings
from plantwatch.monitors.stages.label.suspect import SuspectSensor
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
    all_normal: str | None = None  # the name of an output that says whether every head shows a normal label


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
        self.stages_of_envelopes = tuple(self._checked_stages(head) for head in heads)
        self.heads = [replace(head, envelope=()) for head in heads]  # which is large; a batch reads it again
        if parameters.hold is not None:
            self.heads = [replace(head, hold=parameters.hold) for head in self.heads]
        self.logits = details.scores != "probabilities"
        self.margins = details.scores == "margins"
        self.own_label = self.margins or details.label_output is not None
        self.form = self.stages_of_envelopes, self.own_label
        self.reads = [self._find_scores()]
        if self.own_label:
            if details.label_output not in bundle.outputs:
                raise UserError("has a damaged manifest: no output holds its label")
            self.reads.append(details.label_output)

        self.names = [HeadNames(head.name, alone=len(heads) == 1) for head in heads]
        signals = tuple(each.name for each in self.inputs)
        fields = []
        for head, names in zip(heads, self.names, strict=True):
            labels = (*head.labels, UNKNOWN) if head.envelope else head.labels
            fields.append(Field(names.label, labels=labels, normal=head.normal))
            fields.append(Field(names.confidence, optional=self.margins))
            scores = "margins" if self.margins else names.probabilities
            fields.append(Field(scores, keys=head.labels, metric=monitor.probabilities))
            if head.envelope:
                fields.append(Field(names.drivers, labels=signals, metric=False))
        self.all_normal = details.all_normal
        if self.all_normal:
            fields.append(Field(self.all_normal, labels=ANSWERS, null_is_unknown=True))
        self.fields = fields

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        task = batch.common
        models = models_of(batch)
        sizes = {names.probabilities: len(head.labels) for names, head in zip(task.names, task.heads, strict=True)}
        probabilities = Probabilities(sizes, batch.each(lambda task: task.logits, bool))

        def ask(head: int, windows: NDArray[Any], assets: Indexes) -> NDArray[Any]:
            scores, *_ = models.run_windows(windows, assets)
            return np.asarray(np.nan_to_num(probabilities.of_head(scores.reshape(len(assets), -1), assets, head)))

        heads = range(len(task.heads))
        labellers = [stage for head in heads for stage in _label_stages(batch, head, partial(ask, head))]
        if task.all_normal:
            answers = [_answers(batch, head) for head in heads]
            labellers.append(AllNormal(task.all_normal, task.names, answers))
        if task.own_label:
            predict = Predict(models, ["scores", LABEL_NOTE])
            scores = OwnScores(margins=task.margins)
            return [*drift_stages(batch), predict, probabilities, FavourOwnLabel(), *labellers, scores]
        return [*drift_stages(batch), Predict(models, ["scores"]), probabilities, *labellers]

    def _checked_stages(self, head: Head) -> int:
        """How many stages the head's envelopes have, or 0 if it has none."""
        if not head.envelope:
            return 0
        try:
            envelopes = Envelopes([head.envelope], np.zeros(1, np.intp))
        except ValueError as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        if (envelopes.labels, envelopes.inputs) != (len(head.labels), len(self.inputs)):
            raise UserError("has a damaged manifest: its envelopes do not suit its labels and inputs")
        return envelopes.stages

    def _find_scores(self) -> str:
        """The output with a number for each label, head after head."""
        count = sum(len(head.labels) for head in self.heads)
        for name, output in self.bundle.example_outputs.items():
            if output[0].size == count:
                return name
        raise UserError(f"has {count} labels, but no output of that size; wrap it with a label for each class")


def _answers(batch: Batch[Classify], head: int) -> NDArray[np.intp]:
    return batch.each(lambda task: answers_of(task.heads[head]), np.intp)


def _label_stages(batch: Batch[Classify], head: int, ask: Ask) -> list[Stage]:
    common = batch.common
    names = common.names[head]
    labels = common.heads[head].labels
    has_envelopes = common.stages_of_envelopes[head] > 0
    meaning = repr((labels, tuple(each.name for each in common.inputs), has_envelopes))
    settings = SteadyingSettings(
        labels=len(labels),
        span=common.window * common.period,
        hold=batch.each(lambda task: task.heads[head].hold),
        patience=batch.each(lambda task: task.heads[head].patience),
        caution=batch.each(lambda task: task.heads[head].caution),
        normal=batch.each(lambda task: [label in task.heads[head].normal for label in labels], bool),
        confidence=batch.each(lambda task: task.heads[head].confidence),
    )
    steadying = Steadying(names, settings, meaning)
    if not has_envelopes:
        return [steadying]

    # Monitors that differ only in their parameters have their envelopes in common.
    bundles = {bundle: number for number, bundle in enumerate(dict.fromkeys(task.bundle for task in batch.tasks))}
    model = batch.each(lambda task: bundles[task.bundle], np.intp)
    envelopes = Envelopes([read_details(bundle, Details).heads[head].envelope for bundle in bundles], model)
    return [
        Misfit(names, envelopes),
        SuspectSensor(names, envelopes, ask),
        Novelty(names, envelopes),
        NormalGuard(names, envelopes),
        Aftermath(names, envelopes),
        steadying,
        Drivers(names, envelopes, ask, meaning),
    ]
