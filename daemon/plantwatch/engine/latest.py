"""The latest results of a batch as a table, so that they can be shown again after a restart or reload."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.quality import Reason, reason_of, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.snapshot import Keys, Snapshot, Table, keys_of
from plantwatch.engine.task import Batch

_VALUE = "value."


def save_results(results: Results, assets: Keys) -> Table:
    columns = {_VALUE + name: each[-1] for name, each in results.values.items()}
    columns["reason"] = reason_of(results.verdicts[-1])
    columns["progress"] = results.progress[-1]
    columns["model"] = np.array(results.models, "S")
    return Table(_table_name(results.batch), int(results.times[-1]), assets, columns)


def load_results(batch: Batch, assets: Keys, snapshot: Snapshot) -> Results | None:
    """Assets that were seeded, sharded or batched apart have a table each. Only those of the newest tick count."""
    found = list(snapshot.find(_table_name(batch), assets))
    if not found:
        return None
    time = max(table.time for table, _, _ in found)
    reasons = np.full((1, len(assets)), Reason.WARMING_UP, np.int32)
    progress = np.zeros(reasons.shape)
    models = np.array(batch.models, object)
    values: dict[str, NDArray[Any]] = {}
    for table, mine, theirs in found:
        if table.time != time:
            continue
        reasons[0, mine] = table.columns["reason"][theirs]
        progress[0, mine] = table.columns["progress"][theirs]
        models[mine] = table.columns["model"][theirs].astype(str).tolist()
        for field in batch.fields:
            if (stored := table.columns.get(_VALUE + field.name)) is not None:
                if field.name not in values:
                    values[field.name] = np.zeros(reasons.shape + stored.shape[1:], stored.dtype)
                values[field.name][0, mine] = stored[theirs]
    return Results(batch, np.array([time]), verdict(reasons), progress, values, models.tolist(), repeat=True)


def _table_name(batch: Batch) -> str:
    """Values are of use only while they mean the same."""
    fields = [(each.name, each.unit, each.labels, each.keys, each.steps) for each in batch.fields]
    (meaning,) = keys_of([repr(fields)], b"")
    return f"results/{batch.name}/{batch.period}/{meaning}"
