"""Turn the tables of an older journal into those of the present format, as they are read."""

from collections import defaultdict
from collections.abc import Iterator

from plantwatch.config.plan import Plan
from plantwatch.engine.snapshot import Table, keys_of, match
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.exchanger.upgrade import running_days
from plantwatch.monitors.stages.health.baseline import Baselines
from plantwatch.monitors.stages.health.upgrade import learnt_bands

_LABEL_COLUMNS = "label", "named", "drivers"


def upgrade_tables(tables: list[Table], format: int, plan: Plan) -> list[Table]:
    return _from_format_1(tables, plan) if format == 1 else tables


def _from_format_1(tables: list[Table], plan: Plan) -> list[Table]:
    """Format 1 has one table for all of a task's state, named after its model's file, and one model to a result."""
    upgraded = []
    by_model = defaultdict(list)
    for table in tables:
        kind, *place = table.name.split("/")
        if kind == "task":
            by_model[tuple(place)].append(table)
        elif kind == "results":
            models = table.columns["model"].repeat(len(table.keys))
            upgraded.append(table._replace(columns=table.columns | {"model": models}))
        else:
            upgraded.append(table)
    # What the state means is not in the table, but the model that it is named after can tell.
    for batch in (part for whole in plan.batches for part in whole.by_task()):
        for table in by_model.get((batch.name, batch.common.id), ()):
            upgraded += _by_stage(table, batch)
    return upgraded


def _by_stage(table: Table, batch: Batch) -> Iterator[Table]:
    pipeline = batch.pipeline()
    mine, theirs = match(keys_of(batch.assets, b"asset"), table.keys)
    heads = [stage.name.removeprefix("label ") for stage in pipeline.stages if stage.name.startswith("label ")]
    for stage in pipeline.stages:
        old_names = {name: name for name in pipeline.states[stage.name]}
        kind, _, head = stage.name.partition(" ")
        if stage.name == "drift":
            old_names = {name: f"drift.{name}" for name in old_names}
        elif kind in ("label", "drivers"):
            old_names |= {name: f"{heads.index(head)}.{name}" for name in _LABEL_COLUMNS if name in old_names}
        columns = {new: table.columns[old][theirs] for new, old in old_names.items() if old in table.columns}
        if kind == "label" and (rivals := table.columns.get(f"{heads.index(head)}.evidence")) is not None:
            # What the strongest rival had gathered is what the label's full store has lost.
            columns["store"] = pipeline.states[stage.name]["store"][mine] - rivals[theirs].max(1)
        whole = {name: column[theirs] for name, column in table.columns.items()}
        if stage.name == "cleaning":
            columns = running_days(whole, batch.period)
        if isinstance(stage, Baselines):
            columns = learnt_bands(stage, pipeline.states[stage.name], mine, whole, table.time, batch.common.window)
        yield Table(pipeline.table_name(stage), table.time, pipeline.keys[stage][mine], columns)
