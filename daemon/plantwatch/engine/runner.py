"""One batch at work: rows into its ring, and windows into a job."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.alerts import Alerts
from plantwatch.engine.align import Aligner, Rows
from plantwatch.engine.arrays import Floats, Indexes, Times
from plantwatch.engine.intake import Rules
from plantwatch.engine.job import Job
from plantwatch.engine.latest import load_results, save_results
from plantwatch.engine.log import LabResult, pieces, take
from plantwatch.engine.quality import BAD, Reason, Verdicts, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.snapshot import Keys, Snapshot, Table, keys_of
from plantwatch.engine.stage import Block
from plantwatch.engine.stillness import Habits, Stillness, habits
from plantwatch.engine.window import Ring
from plantwatch.engine.wiring import Wiring


class Taken(NamedTuple):
    """Rows that went into a ring, for whoever keeps them."""

    rows: Rows  # [ticks, assets, inputs], in the signals' own units
    gate: Verdicts  # [ticks, assets], what `run_when` says
    gate_values: Floats | None = None  # [ticks, assets that have a `run_when`], of its signal


class Runner:
    def __init__(self, wiring: Wiring, aligner: Aligner, rules: Rules, keys: Keys) -> None:
        """`rules` and `keys` are those of all channels."""
        blame = rules.blame
        self.wiring, self.aligner = wiring, aligner
        self.batch = batch = wiring.batch
        mean = wiring.means
        self._columns = aligner.columns(wiring.inputs, mean)
        self._signal_keys = (keys[wiring.inputs] + mean.astype(np.uint64)).ravel()
        self._asset_keys = keys_of(batch.assets, b"asset")
        self._converts = bool((wiring.scale != 1).any() or wiring.offset.any())
        self._blame = blame
        self._input_blame = blame[wiring.inputs]

        allowed = batch.each(lambda task: task.allowed)
        optional = [column for column, each in enumerate(batch.common.inputs) if each.optional]
        bears_gaps = batch.each(lambda task: task.bears_gaps, bool)
        self.ring = Ring(batch.common.window, allowed, self._input_blame, batch.common.dtype, optional, bears_gaps)
        known = batch.each(lambda task: habits(task.inputs, task.period), np.float32)
        self.stillness = Stillness(Habits._make(known.swapaxes(0, 1)), rules.may_stick[wiring.inputs], batch.period)
        self.pipeline = batch.pipeline(_blamable(wiring, blame))
        self.alerts = Alerts(batch)
        self.labs: list[tuple[int, LabResult]] = []  # for the next job
        self.job: Job | None = None  # the one that is running
        self.watcher: Callable[[Taken], None] | None = None
        self.latest = Results.all_bad(batch, 0, verdict(Reason.WARMING_UP), repeat=True)

    @property
    def settled(self) -> int:
        """No more results will come for this time or earlier."""
        return self.aligner.watermark if self.job is None else int(self.job.block.times[0]) - 1

    @property
    def window_times(self) -> Times:
        """`[steps]`: the ticks of the rows in the ring."""
        period = self.batch.period
        return (self.aligner.watermark // period + np.arange(1 - self.ring.steps, 1)) * period

    def rewrite(self, assets: Indexes, values: NDArray[Any], reasons: NDArray[np.uint8]) -> None:
        """Replace these assets' windows. A job that runs, and results that are out, keep what they have."""
        lent = [*self.latest.values.values(), *([self.job.block.windows] if self.job else [])]
        self.ring.rewrite(assets, values, reasons, lent)

    def push(self, aligned: Rows, live: bool) -> Job | None:
        """Bring the ring up to date. Live, only the newest tick is run, and none while the last is still running."""
        values = measured = aligned.values.take(self._columns, axis=1)
        gate = self.wiring.gate.verdicts(self.aligner, aligned, len(self._columns), self._blame)
        with np.errstate(over="ignore", invalid="ignore"):  # the values of bad samples may be anything
            if self._converts:
                values = values * self.wiring.scale + self.wiring.offset
            rows = Rows(aligned.times, values, aligned.verdicts.take(self._columns, axis=1))
            verdicts = rows.verdicts
            if (stuck := self.stillness.stuck(values, verdicts, gate)) is not None:
                verdicts = np.maximum(verdicts, verdict(stuck * Reason.STUCK, self._input_blame))
            windows = self.ring.push(values, verdicts)
        if self.watcher:
            gates = self.wiring.gate.channels
            gate_values = aligned.values[:, self.aligner.columns(gates)] if len(gates) else None
            self.watcher(Taken(Rows(aligned.times, measured, verdicts), gate, gate_values))
        if self.job is not None:
            return None
        if live and len(rows.times) > 1:
            newest = slice(-1, None)
            gate = gate[newest]
            rows = take(rows, newest)
            windows = take(windows, newest)

        verdicts = np.maximum(windows.verdicts, gate)
        block = Block(rows.times, windows.values, verdicts < BAD, self._take_labs(rows.times.item(-1)))
        self.job = Job(self.batch, self.pipeline, self.alerts, rows, gate, block, verdicts, windows.progress)
        return self.job

    def finish(self, job: Job, results: Results) -> None:
        if job.findings and results.values:  # else it failed, or was given up
            self.pipeline.commit(job.findings)
        if results.firing:
            self.alerts.commit(results.firing)
        self.job = None
        self.latest = results

    def save(self) -> list[Table]:
        now = self.aligner.watermark
        stillness = Table(self._still_table, now, self._signal_keys, self.stillness.save())
        results = save_results(self.latest, self._asset_keys)
        return [self.save_ring(), stillness, *self.save_stages(), *self.alerts.save(now), results]

    def save_ring(self) -> Table:
        values, reasons = self.ring.save()
        units = {"scale": self.wiring.scale.ravel(), "offset": self.wiring.offset.ravel()}
        columns = {"values": values, "reasons": reasons} | units
        return Table(self._ring_table, self.aligner.watermark, self._signal_keys, columns)

    def save_stages(self) -> list[Table]:
        return self.pipeline.save(self.aligner.watermark)

    def load(self, snapshot: Snapshot) -> None:
        values, reasons = self.ring.save()
        for table, mine, theirs in snapshot.find(self._ring_table, self._signal_keys):
            for some in pieces(len(mine), self.ring.steps):
                old_values, old_reasons = self._stored_rows(table, mine[some], theirs[some])
                newest = slice(-old_values.shape[1], None)
                values[mine[some], newest] = old_values
                reasons[mine[some], newest] = old_reasons
        self.ring.load(values, reasons)
        for found in snapshot.find(self._still_table, self._signal_keys):
            self.stillness.load(*found)
        if self.batch.shadow_of:  # a new shadow starts as it would after a swap
            self.pipeline.load(snapshot, self.batch.shadow_of)
        self.pipeline.load(snapshot)
        self.alerts.load(snapshot)
        self.latest = load_results(self.batch, self._asset_keys, snapshot) or self.latest

    @property
    def _ring_table(self) -> str:
        return f"ring/{self.batch.period}"

    @property
    def _still_table(self) -> str:
        return f"still/{self.batch.period}"

    def _take_labs(self, until: int) -> list[tuple[int, LabResult]]:
        count = bisect_right(self.labs, until, key=lambda lab: lab[1].reported_time)
        due, self.labs = self.labs[:count], self.labs[count:]
        return due

    def _stored_rows(self, table: Table, mine: Indexes, theirs: Indexes) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values and reasons `[signals, up to a window]` that a table has for the window that ends now."""
        steps, period, stored = self.ring.steps, self.batch.period, table.columns
        behind = min(max(self.aligner.watermark // period - table.time // period, 0), steps)
        length = stored["values"].shape[1]
        kept = np.arange(length + behind)[-steps:]  # the rows since the table's time are missing, and repeat its last
        values = stored["values"][theirs].take(kept, axis=1, mode="clip")
        reasons = stored["reasons"][theirs].take(kept, axis=1, mode="clip")
        reasons[:, kept >= length] = Reason.LINK_DOWN
        scale = self.wiring.scale.flat[mine] / stored["scale"][theirs]  # the new model may take another unit
        offset = self.wiring.offset.flat[mine] - stored["offset"][theirs] * scale
        return values * scale[:, None] + offset[:, None], reasons


def _blamable(wiring: Wiring, blame: Verdicts) -> Verdicts:
    """`[assets, inputs + lab signals + 1]`: whom a stage can blame, and last nobody."""
    lab_names = [each.name for each in wiring.batch.common.lab_signals]
    found = np.pad(blame[wiring.inputs], ((0, 0), (0, len(lab_names) + 1)))
    for tap in wiring.lab_taps:
        found[tap.asset, wiring.inputs.shape[1] + lab_names.index(tap.name)] = blame[tap.channel]
    return found
