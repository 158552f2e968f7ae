"""What those who read a model's results rely on, and whether another model still gives it."""

from collections.abc import Iterator

from plantwatch.engine.events.followers import label_fields
from plantwatch.engine.fields import Field
from plantwatch.engine.task import Batch, Task
from plantwatch.values.times import format_duration
from plantwatch.values.units import contradicts
from plantwatch_export.playing.alarms import machines_of
from plantwatch_export.terminal import listed


def broken_promises(old: Task, new: Task) -> list[str]:
    """Each completes the words "the new model ...". More outputs or labels break nothing."""
    fields = {field.name: field for field in new.fields}
    broken = []
    if lost := [field.name for field in old.fields if field.name not in fields]:
        broken.append(f"no longer gives {listed(lost, 6)}")
    conditions = label_fields(Batch.of(old, []))
    for field in old.fields:
        if field.name in fields and not _follows_another(field, old):
            broken += _changes(field, fields[field.name], old.period, new.period, field in conditions)
    machines = machines_of(old)
    known = set(machines_of(new))
    if len(machines) > 1 and (forgotten := [each for each in machines if each not in known]):
        broken.append(f"knows no normal for {listed(forgotten)}")
    return broken


def same_unit(old: str | None, new: str | None) -> bool:
    """An unknown unit may be any."""
    return not (old and new and old != new and contradicts(old, new))


def _follows_another(field: Field, task: Task) -> bool:
    """An interval or a bias changes with its output, and need not be told of too."""
    return any(
        field.name.startswith(f"{each.name}_") and (field.unit, field.steps) == (each.unit, each.steps)
        for each in task.fields
        if not (each.labels or field.labels)
    )


def _changes(old: Field, new: Field, old_period: int, new_period: int, is_condition: bool) -> Iterator[str]:
    if not same_unit(old.unit, new.unit):
        yield f"gives {old.name} in {new.unit}, not in {old.unit}"
    if old.steps and (old_period != new_period or new.steps < old.steps):
        before = f"{old.steps} steps of {format_duration(old_period)}"
        yield f"forecasts {old.name} for {new.steps} steps of {format_duration(new_period)}, not for {before}"
    if is_condition and (lost := [label for label in old.labels if label not in new.labels]):
        yield f"never says {listed(lost, 6)}" + ("" if old.name == "label" else f" for {old.name}")
