"""One group at work: rows into its ring, windows into its task."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.align import Aligner, Rows
from plantwatch.engine.drift import Drift
from plantwatch.engine.log import LabResult, pieces, take
from plantwatch.engine.quality import BAD, Reason, Verdicts, reason_of, verdict
from plantwatch.engine.snapshot import Keys, Snapshot, Table, keys_of
from plantwatch.engine.window import Ring
from plantwatch.engine.wiring import Wiring
from plantwatch.results import Results
from plantwatch.tasks.base import Block, State


@dataclass(eq=False)
class Job:
    """The slow part of a tick. `run` touches nothing that the engine does, so any thread may call it."""

    runner: "Runner"
    rows: Rows  # [ticks, assets, inputs], as they entered the ring
    gate: Verdicts  # [ticks, assets], what `run_when` says
    block: Block
    verdicts: Verdicts
    progress: NDArray[np.float64]
    error: Exception | None = None

    def run(self) -> Results:
        group = self.runner.wiring.group
        self.runner.drift.update(self.block)
        try:
            with np.errstate(all="ignore"):
                outcome = group.task.run(self.block)
            objection = np.zeros_like(self.verdicts)
            if outcome.reason is not None:
                blame = self.runner.blame[np.arange(len(group.assets)), -1 if outcome.blame is None else outcome.blame]
                objection = verdict(outcome.reason, blame)
            for field in group.task.fields:
                values = outcome.values[field.name]
                if not field.labels and (broken := np.isinf(values) if field.optional else ~np.isfinite(values)).any():
                    broken = broken.reshape(*objection.shape, -1).any(axis=2)
                    objection = np.maximum(objection, verdict(broken * Reason.MODEL_ERROR))
            found = outcome.values
        except Exception as error:  # one monitor's failure must not stop the others
            self.error, objection, found = error, verdict(Reason.MODEL_ERROR), {}
        verdicts = np.where(self.block.usable, np.maximum(self.verdicts, objection), self.verdicts)
        return Results(group, self.block.times, verdicts, self.progress, found, group.task.id)


class Runner:
    def __init__(self, wiring: Wiring, aligner: Aligner, blame: Verdicts, keys: Keys) -> None:
        """`blame` and `keys` are those of all channels."""
        self.wiring, self.aligner = wiring, aligner
        group, task = wiring.group, wiring.group.task
        mean = np.array([each.aggregate == "mean" for each in task.inputs])
        self._columns = aligner.columns(wiring.inputs, mean)
        self._keys = (keys[wiring.inputs] + mean.astype(np.uint64)).ravel()
        self._asset_keys = keys_of(group.assets, b"asset")
        self._converts = bool((wiring.scale != 1).any() or wiring.offset.any())
        self._gate_blame = 0 if wiring.gate is None else blame[wiring.gate]
        self.ring = Ring(len(group.assets), task.window, task.inputs, blame[wiring.inputs], task.dtype)
        self._state = task.initial_state(group.assets)
        self.drift = Drift(task, len(group.assets))
        # [assets, inputs + lab signals + 1]: whom a task can blame, and last nobody
        self.blame = np.pad(blame[wiring.inputs], ((0, 0), (0, len(task.lab_signals) + 1)))
        lab_names = [each.name for each in task.lab_signals]
        for tap in wiring.lab_taps:
            self.blame[tap.asset, len(task.inputs) + lab_names.index(tap.name)] = blame[tap.channel]
        self.labs: list[tuple[int, LabResult]] = []
        self.job: Job | None = None  # the one that is running
        self.latest = Results.all_bad(group, 0, verdict(Reason.WARMING_UP), repeat=True)

    @property
    def settled(self) -> int:
        """No more results will come for this time or earlier."""
        return self.aligner.watermark if self.job is None else int(self.job.block.times[0]) - 1

    def push(self, aligned: Rows, live: bool) -> Job | None:
        """Bring the ring up to date. Live, only the newest tick is run, and none while the last is still running."""
        wiring = self.wiring
        rows = Rows(aligned.times, aligned.values[:, self._columns], aligned.verdicts[:, self._columns])
        if self._converts:
            rows = rows._replace(values=rows.values * wiring.scale + wiring.offset)
        with np.errstate(over="ignore", invalid="ignore"):  # the values of bad samples may be anything
            windows = self.ring.push(rows.values, rows.verdicts)
        if self.job is not None:
            return None
        if live and len(rows.times) > 1:
            newest = slice(-1, None)
            aligned, rows, windows = take(aligned, newest), take(rows, newest), take(windows, newest)
        gate = self._gate(aligned)
        verdicts = np.maximum(windows.verdicts, gate)
        known = bisect_right(self.labs, rows.times[-1], key=lambda lab: lab[1].reported_time)
        labs, self.labs = self.labs[:known], self.labs[known:]
        block = Block(rows.times, wiring.group.assets, windows.values, verdicts < BAD, self._state, labs)
        self.job = Job(self, rows, gate, block, verdicts, windows.progress)
        return self.job

    def _gate(self, aligned: Rows) -> Verdicts:
        run_when = self.wiring.group.monitor.run_when
        if run_when is None or self.wiring.gate is None:
            return np.zeros((len(aligned.times), len(self._columns)), np.int32)
        columns = self.aligner.columns(self.wiring.gate)
        verdicts = aligned.verdicts[:, columns]
        stopped = (verdicts < BAD) & ~run_when.holds(aligned.values[:, columns])
        return np.where(stopped, verdict(Reason.NOT_APPLICABLE, self._gate_blame), verdicts)

    def save(self) -> list[Table]:
        wiring, latest, now = self.wiring, self.latest, self.aligner.watermark
        values, reasons = self.ring.save()
        ring = {"values": values, "reasons": reasons, "scale": wiring.scale.ravel(), "offset": wiring.offset.ravel()}
        results = {f"value.{name}": each[-1] for name, each in latest.values.items()}
        results |= {"reason": reason_of(latest.verdicts[-1]), "progress": latest.progress[-1]}
        results["model"] = np.array([latest.model], "S")
        ring_name, task_name, results_name = self._table_names
        return [
            Table(ring_name, now, self._keys, ring),
            Table(task_name, now, self._asset_keys, {name: each.copy() for name, each in self._memory().items()}),
            Table(results_name, int(latest.times[-1]), self._asset_keys, results),
        ]

    def load(self, snapshot: Snapshot) -> None:
        ring_name, task_name, results_name = self._table_names
        values, reasons = self.ring.save()
        for table, mine, theirs in snapshot.find(ring_name, self._keys):
            for some in pieces(len(mine), self.ring.steps):
                self._load_rows(table, mine[some], theirs[some], values, reasons)
        self.ring.load(values, reasons)
        for table, mine, theirs in snapshot.find(task_name, self._asset_keys):
            for name, own in self._memory().items():
                if name in table.columns and own.shape[1:] == table.columns[name].shape[1:]:
                    own[mine] = table.columns[name][theirs]
        if found := list(snapshot.find(results_name, self._asset_keys)):
            self._load_results(found)

    def _memory(self) -> State:
        return self._state | {f"drift.{name}": each for name, each in self.drift.state.items() if self.drift.known}

    @cached_property
    def _table_names(self) -> tuple[str, str, str]:
        group, task = self.wiring.group, self.wiring.group.task
        fields = keys_of(
            [repr([(each.name, each.unit, each.labels, each.keys, each.steps) for each in task.fields])], b""
        )
        return f"ring/{task.period}", f"task/{group.name}/{task.id}", f"results/{group.name}/{task.period}/{fields[0]}"

    def _load_rows(self, table: Table, mine: Any, theirs: Any, values: NDArray[Any], reasons: NDArray[Any]) -> None:
        steps, period, stored = self.ring.steps, self.aligner.period, table.columns
        behind = min(max(self.aligner.watermark // period - table.time // period, 0), steps)
        length = stored["values"].shape[1]
        kept = np.arange(length + behind)[-steps:]  # the rows since the table's time are missing, and repeat its last
        old, why = (stored[name][theirs].take(kept, axis=1, mode="clip") for name in ("values", "reasons"))
        why[:, kept >= length] = Reason.LINK_DOWN
        scale = self.wiring.scale.flat[mine] / stored["scale"][theirs]  # the new model may take another unit
        offset = self.wiring.offset.flat[mine] - stored["offset"][theirs] * scale
        values[mine, -old.shape[1] :], reasons[mine, -old.shape[1] :] = old * scale[:, None] + offset[:, None], why

    def _load_results(self, found: list[tuple[Table, Any, Any]]) -> None:
        """Assets that were seeded or sharded apart have a table each. Those of the newest tick and one model count."""
        newest = max(found, key=lambda each: (each[0].time, len(each[1])))[0]
        model = newest.columns["model"][0]
        stored, size = {name: each for name, each in newest.columns.items() if name != "model"}, len(self._asset_keys)
        columns = {name: np.zeros((1, size, *each.shape[1:]), each.dtype) for name, each in stored.items()}
        columns["reason"][:] = Reason.WARMING_UP
        for table, mine, theirs in found:
            alike = table.columns["model"][0] == model and table.columns.keys() >= stored.keys()
            if alike and table.time == newest.time:
                for name, column in columns.items():
                    column[0, mine] = table.columns[name][theirs]
        values = {name[6:]: each for name, each in columns.items() if name.startswith("value.")}
        verdicts, progress, times = verdict(columns["reason"]), columns["progress"], np.array([newest.time])
        self.latest = Results(self.wiring.group, times, verdicts, progress, values, model.decode(), repeat=True)
