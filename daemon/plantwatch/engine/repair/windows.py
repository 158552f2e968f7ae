"""Take history through an intake and an aligner of its own, and put the rows into the windows of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plantwatch.engine.align import Aligner, Rows
from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.intake import LONG_AGO, Changes, Intake, Rules
from plantwatch.engine.log import History, take
from plantwatch.engine.quality import BAD, Reason, reason_of, verdict
from plantwatch.engine.repair.merge import Cells, Reach, merge
from plantwatch.engine.runner import Runner, Taken
from plantwatch.engine.wiring import Wiring
from plantwatch.values.times import NEVER


class Judged(NamedTuple):
    """A history after its intake."""

    history: History
    before: Changes  # of all channels, before their first samples
    changes: Changes
    newest: Times  # [channels], LONG_AGO for those that it has nothing of


class Repaired(NamedTuple):
    """The rows that history has put into the windows of one batch."""

    assets: Indexes
    taken: Taken  # of those assets alone; bad where the window kept what it had
    values: int


def judge(history: History, live: Intake, rules: Rules) -> Judged:
    samples = history.samples._replace(arrival=np.maximum(history.samples.arrival, history.samples.time))
    intake = live.for_history(samples)
    before = intake.current(np.arange(len(rules.blame)), LONG_AGO)
    changes = intake.judge(samples)
    newest = np.full(len(rules.blame), LONG_AGO)
    newest[changes.channel] = changes.at
    return Judged(history, before, changes._replace(timed=np.zeros_like(changes.timed)), newest)


def repair(runner: Runner, judged: Judged, rules: Rules) -> Repaired | None:
    history, period = judged.history, runner.batch.period
    times = runner.window_times
    offered = (times >= history.start) & (times <= history.end)
    assets = np.flatnonzero((judged.newest[runner.wiring.inputs] > LONG_AGO).any(axis=1))
    if len(times) == 1 or not offered.any() or not len(assets):
        return None
    wiring = runner.wiring.only(assets)
    live = Cells(*runner.ring.window(assets))

    # One row more shows whether the first one is news.
    first, last = np.flatnonzero(offered)[[0, -1]].tolist()
    rows = slice(max(first - 1, 0), last + 1)
    aligner, aligned = _align(judged, wiring, times[rows], rules)
    columns = aligner.columns(wiring.inputs, wiring.means)
    past = Cells(np.full_like(live.values, np.nan), np.full_like(live.reasons, Reason.WARMING_UP))
    with np.errstate(over="ignore", invalid="ignore"):  # the values of bad samples may be anything
        past.values[rows] = aligned.values[:, columns] * wiring.scale + wiring.offset
    past.reasons[rows] = reason_of(aligned.verdicts[:, columns])

    reach = None if history.complete else _reach(judged.newest, wiring.inputs, times, period, rules)
    (values, reasons), taken = merge(live, past, offered, wiring.means, reach)
    if not taken.any():
        return None

    gate = np.zeros((len(times), len(assets)), np.int32)
    gate[:, wiring.gate.assets] = BAD  # where history does not tell, the machine may have been off
    gate[rows] = wiring.gate.verdicts(aligner, aligned, len(assets), rules.blame)
    stuck = runner.stillness.repair(assets, values, verdict(reasons), gate, verdict(live.reasons))
    reasons = np.maximum(reasons, np.uint8(Reason.STUCK) * stuck)
    runner.rewrite(assets, values, reasons)

    verdicts = verdict(np.where(taken, reasons * (reasons != Reason.LATE), Reason.GAP)[rows])
    gate_values = aligned.values[:, aligner.columns(wiring.gate.channels)]
    changed = taken[rows].any(axis=(1, 2))
    measured = take(Rows(aligned.times, aligned.values[:, columns], verdicts), changed)
    return Repaired(assets, Taken(measured, gate[rows][changed], gate_values[changed]), int(taken.sum()))


def as_taken(wiring: Wiring, parts: Sequence[Repaired]) -> Taken:
    """For a runner's watcher, which takes rows of all assets."""
    times = np.unique(np.concatenate([part.taken.rows.times for part in parts]))
    shape = len(times), *wiring.inputs.shape
    rows = Rows(times, np.full(shape, np.nan, np.float32), np.full(shape, BAD, np.int32))
    gate = np.zeros(shape[:2], np.int32)
    gate_values = np.full(shape[:2], np.nan)
    for assets, taken, _ in parts:
        ticks = np.searchsorted(times, taken.rows.times)[:, None]
        given = taken.rows.verdicts < BAD
        for whole, own in (rows.values, taken.rows.values), (rows.verdicts, taken.rows.verdicts):
            with np.errstate(over="ignore"):
                whole[ticks, assets] = np.where(given, own, whole[ticks, assets])
        gate[ticks, assets] = taken.gate
        gate_values[ticks, assets[wiring.only(assets).gate.assets]] = taken.gate_values
    return Taken(rows, gate, gate_values[:, wiring.gate.assets])


def _align(judged: Judged, wiring: Wiring, times: Times, rules: Rules) -> tuple[Aligner, Rows]:
    period = wiring.batch.period
    before = take(judged.before, np.unique(wiring.channels))
    aligner = Aligner(period, 0, before, rules.blame, bool(wiring.means.any()), lambda kind, channels: None)
    aligner.resume_at(times.item(0) - period - 1)  # so that the first mean begins with what held at its start
    aligner.add(take(judged.changes, aligner.columns(judged.changes.channel) >= 0))
    rows = aligner.advance(times.item(-1), len(times))
    assert rows is not None
    return aligner, rows


def _reach(newest: Times, inputs: Indexes, times: Times, period: int, rules: Rules) -> Reach:
    ticks = times[:, None, None]
    expires: Flags = rules.max_age[inputs] < NEVER
    return Reach(ticks <= newest[inputs], ticks - period < newest[inputs], expires)
