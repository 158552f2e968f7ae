"""Keep what a replay publishes, and score it against the truth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes, Times
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch, Task
from plantwatch.monitors.stages.curves import INTERVAL
from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch.values.errors import UserError
from plantwatch.values.text import fold
from plantwatch.values.times import NEVER, SECOND, format_time
from plantwatch_export.history import Tag
from plantwatch_export.playing.scores import Labelled, normal_among, score_numbers
from plantwatch_export.replay.scorecard import Moment, Scorecard, ScoredLabel, ScoredNumber
from plantwatch_export.replay.truth import EVENT, NO_EVENT, TrueLabels, Truth

ALERTS = Field("alerts", labels=("quiet", "firing"), normal=("quiet",))  # a monitor's alerts, scored as a label
_FLAG = {"0": NO_EVENT, "false": NO_EVENT, "1": EVENT, "true": EVENT}


class AssetLabels(NamedTuple):
    """One asset's ticks."""

    asset: str
    field: Field
    times: Times
    published: Indexes
    truth: TrueLabels


class Scoring:
    def __init__(self, truth: Truth, batches: Sequence[Batch]) -> None:
        """Refuses a truth that says nothing of any output, before the replay and not after it."""
        self._truth = truth
        self._fields = {batch: self._scored_fields(batch) for batch in batches}
        if not any(self._fields.values()):
            outputs = ", ".join(list(dict.fromkeys(field.name for batch in batches for field in batch.fields))[:12])
            raise UserError(
                f"the truth has no column named after an output ({outputs}); name one so, or for a monitor with a "
                "label or alerts, list events with a start and an end"
            )
        self._times: dict[Batch, list[Times]] = defaultdict(list)
        self._kept: dict[tuple[Batch, str], list[NDArray[Any]]] = defaultdict(list)

    def watch(self, blocks: Iterable[Results]) -> Iterator[Results]:
        for results in blocks:
            self._times[results.batch].append(results.times)
            for field in self._fields[results.batch]:
                for each in with_interval(field, results.batch):
                    self._kept[results.batch, each.name].append(published_values(results, each))
            yield results

    def scorecard(self) -> Scorecard:
        """Like outputs of all assets are scored together."""
        labels: dict[tuple[str, str, int], list[AssetLabels]] = defaultdict(list)
        numbers: dict[tuple[str, str, str | None, int], list[Floats]] = defaultdict(list)
        for batch, field, number, times, published in self._series():
            asset = batch.assets[number]
            if field.labels:
                if truth := self._true_labels(batch, number, field, times):
                    own = next((each for each in batch.task_of(number).fields if each == field), field)
                    labels[batch.name, field.name, batch.period].append(
                        AssetLabels(asset, own, times, published[0], truth)
                    )
            elif tag := self._truth.numbers(asset, field):
                for column, step in enumerate(scored_steps(field)):
                    paired = pair_up(tag, times, [each[:, column] for each in published], batch.period, step)
                    numbers[batch.name, field.name, field.unit, step * batch.period].append(paired)
        self._truth.finish()
        return Scorecard(
            [_scored_label(*key, parts) for key, parts in labels.items()],
            [_scored_number(*key, parts) for key, parts in numbers.items()],
        )

    def _series(self) -> Iterator[tuple[Batch, Field, int, Times, list[NDArray[Any]]]]:
        """For each scored field of each asset: its times, and what was published, followed by any interval."""
        for batch, blocks in self._times.items():
            times = np.concatenate(blocks)
            for field in self._fields[batch]:
                kept = [np.concatenate(self._kept[batch, each.name]) for each in with_interval(field, batch)]
                for number in range(len(batch.assets)):
                    yield batch, field, number, times, [each[:, number] for each in kept]

    def _scored_fields(self, batch: Batch) -> list[Field]:
        def known(field: Field) -> bool:
            if field.labels:
                return any(self._true_labels(batch, each, field, never) for each in range(len(batch.assets)))
            return any(self._truth.numbers(asset, field) for asset in batch.assets)

        never = np.zeros(0, np.int64)
        # Other fields with labels, such as the signals behind a change, name no condition.
        conditions = [each for each in batch.fields if each.name == "label" or each.normal or UNKNOWN in each.labels]
        numbers = [each for each in batch.fields if not (each.labels or each.keys)]
        inputs = {each.name for each in batch.common.inputs}
        numbers = [each for each in numbers if each.steps or each.name not in inputs]  # a repeated input is no estimate
        return [each for each in (*conditions, *numbers, *([ALERTS] if batch.alerts else [])) if known(each)]

    def _true_labels(self, batch: Batch, number: int, field: Field, times: Times) -> TrueLabels | None:
        return true_labels(self._truth, batch.assets[number], batch.task_of(number), field, times)


def true_labels(truth: Truth, asset: str, task: Task, field: Field, times: Times) -> TrueLabels | None:
    """In the monitor's own spelling. To its alerts, what it calls normal is no event."""
    found = truth.labels(asset, "label" if field is ALERTS else field.name, times)
    if found is None:
        return None
    spelling = _FLAG | {fold(name): name for name in field.labels}
    if field is ALERTS:
        spelling |= {fold(name): NO_EVENT for each in task.fields for name in each.normal}
    return found._replace(names=[spelling.get(fold(name), name) for name in found.names])


def scored_steps(field: Field) -> Sequence[int]:
    """The steps ahead that are scored; 0 is the present."""
    return field.horizons or (sorted({1, (field.steps + 1) // 2, field.steps}) if field.steps else [0])


def with_interval(field: Field, batch: Batch) -> list[Field]:
    return [field, *(each for end in INTERVAL for each in batch.fields if each.name == field.name + end)]


def published_values(results: Results, field: Field) -> NDArray[Any]:
    """Labels `[ticks, assets]` or numbers `[ticks, assets, scored steps]`, with -1 or NaN where the result is bad."""
    bad = results.verdicts >= BAD
    if field is ALERTS:  # an alert goes on while its monitor is blind
        state = np.where(bad, -1, 0)
        if results.firing:
            tick, row = (results.firing.fired < NEVER).nonzero()
            state[tick, results.firing.assets[row]] = 1
        return state
    if field.labels:
        return np.where(bad, -1, results.values.get(field.name, -1))
    if not results.values:
        return np.full((*bad.shape, len(scored_steps(field))), np.nan)
    values = results.values[field.name]
    values = values[:, :, np.subtract(scored_steps(field), 1)] if field.steps else values[:, :, None]
    return np.where(bad[:, :, None], np.nan, values)


def pair_up(truth: Tag, times: Times, published: Sequence[Floats], period: int, step: int) -> Floats:
    """Rows of the true value, the published one, and its interval if it has one.

    Each true value is held against the result that stood at its time, or for a forecast, `step` ticks before.
    """
    when = truth.time - step * period
    tick = times.searchsorted(when, "right") - 1
    played = (tick >= 0) & (when - times[tick] < period)
    return np.array([truth.value[played], *(each[tick[played]] for each in published)])


def _scored_number(monitor: str, output: str, unit: str | None, ahead: int, parts: Sequence[Floats]) -> ScoredNumber:
    shared = min(map(len, parts))
    truth, value, *ends = np.concatenate([each[:shared] for each in parts], axis=1)
    score = score_numbers(truth, value, (ends[0], ends[1]) if len(ends) == 2 else None)
    return ScoredNumber(monitor, output, unit, ahead / SECOND, len(parts), score)


def labelled_of(parts: Sequence[AssetLabels], period: int) -> tuple[Labelled, Indexes]:
    """The ticks whose truth is known, and the number of the part that each is of."""
    taught = list(dict.fromkeys(name for each in parts for name in each.field.labels))
    names = list(dict.fromkeys([*taught, *(name for each in parts for name in each.truth.names)]))
    normal = [name for each in parts for name in each.field.normal] or list(normal_among(taught))
    untaught = names[len(taught) :]
    # A monitor without a normal label has no answer that is right between the events.
    skipped = [UNKNOWN] if normal else [UNKNOWN, NO_EVENT]
    normal += [NO_EVENT, *normal_among(untaught)]

    def numbered(own: Sequence[str], codes: Indexes, skip: Sequence[str] = ()) -> Indexes:
        return np.array([*(-1 if name in skip else names.index(name) for name in own), -1])[codes]

    truth = np.concatenate([numbered(*each.truth, skipped) for each in parts])
    asset = np.concatenate([np.full(len(each.times), number) for number, each in enumerate(parts)])
    known = truth >= 0
    labelled = Labelled(
        names=names,
        normal=normal,
        untaught=untaught,
        period=period,
        run=(asset + np.cumsum(~known))[known],  # a stretch of unknown truth parts two episodes
        time=np.concatenate([each.times for each in parts])[known],
        truth=truth[known],
        label=np.concatenate([numbered(each.field.labels, each.published) for each in parts])[known],
    )
    return labelled, asset[known]


def _scored_label(monitor: str, output: str, period: int, parts: Sequence[AssetLabels]) -> ScoredLabel:
    labelled, asset = labelled_of(parts, period)
    names, normal = labelled.names, labelled.normal

    def moments(ticks: Indexes, labels: Indexes) -> list[Moment]:
        rows = zip(labelled.time[ticks].tolist(), asset[ticks].tolist(), labels[ticks].tolist(), strict=True)
        return [Moment(format_time(time), parts[number].asset, names[label]) for time, number, label in rows]

    missed = moments(labelled.missed(), labelled.truth)
    false_alarms = moments(labelled.false_alarms(), labelled.label)
    strangers = [name for name in labelled.untaught if name not in (*normal, EVENT, UNKNOWN) and output != ALERTS.name]
    return ScoredLabel(monitor, output, len(parts), labelled.score(), missed, false_alarms, strangers)
