"""The engine: feed it the log, tell it the time, and run the jobs that it hands back."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from plantwatch.engine.align import Aligner
from plantwatch.engine.arrays import Times
from plantwatch.engine.intake import Changes, Intake, Report
from plantwatch.engine.job import Job
from plantwatch.engine.labs import LabBook
from plantwatch.engine.log import History, LabResult, Samples, pieces, take
from plantwatch.engine.repair import windows
from plantwatch.engine.results import Results
from plantwatch.engine.router import Router
from plantwatch.engine.runner import Runner
from plantwatch.engine.snapshot import Snapshot, Table
from plantwatch.engine.task import Batch
from plantwatch.engine.wiring import Circuit, LabTap, Wiring
from plantwatch.values.times import NEVER, SECOND

PATIENCE = 2 * SECOND  # how long a live tick waits for a monitor upstream


@dataclass
class _Schedule:
    """Batches whose ticks close together, and so share one alignment."""

    aligner: Aligner
    runners: list[Runner]
    longest_window: int
    upstream: list[Runner] = field(default_factory=list)  # whose results they read


class Engine:
    def __init__(
        self,
        circuit: Circuit,
        now: int,
        tables: Sequence[Table] = (),
        *,
        live: bool = False,
        span: tuple[int, int] | None = None,
        report: Report = lambda kind, channels: None,
    ) -> None:
        """Start at `now`, with as much of a snapshot's `tables` as still applies.

        A live engine keeps up: it runs only the newest tick that is due, and skips a batch whose last job still runs.
        `span` holds the first and last times for which there may be ticks.
        """
        self.circuit, self.now, self.live = circuit, now, live
        self.skipped: Counter[str] = Counter()  # ticks, by monitor
        self._span, self._report = span, report
        self._labs = LabBook(circuit.lab_channels)
        self._intake = Intake(circuit.rules, now, report)

        snapshot = Snapshot(sorted(tables, key=_ring_length, reverse=True))  # of two rings, the longer counts
        for found in snapshot.find("intake", circuit.keys):
            self._intake.load(*found)

        alike = defaultdict(list)
        for wiring in circuit.wirings:
            alike[wiring.batch.period, wiring.batch.lateness, wiring.upstream].append(wiring)
        self._schedules = [self._make_schedule(wirings, snapshot) for wirings in alike.values()]
        self._router = Router([each.aligner for each in self._schedules], len(circuit.keys))
        self.runners = {runner.batch: runner for each in self._schedules for runner in each.runners}
        for schedule in self._schedules:
            schedule.upstream = self._upstream_of(schedule)
        self._chained = [schedule for schedule in self._schedules if schedule.upstream]

        self._taps: defaultdict[int, list[tuple[Runner, LabTap]]] = defaultdict(list)  # by channel
        for runner in self.runners.values():
            for tap in runner.wiring.lab_taps:
                self._taps[tap.channel].append((runner, tap))

    def feed(self, samples: Samples) -> None:
        for piece in pieces(len(samples.channel)):
            for changes in self._intake.accept(take(samples, piece)):
                self._router.route(changes)

    def feed_labs(self, results: Iterable[LabResult]) -> None:
        self._labs.add(results)

    def repair(self, history: History) -> dict[Runner, windows.Repaired]:
        """Put history into the rows that windows lack, and say what has changed. No tick is run again."""
        judged = windows.judge(history, self._intake, self.circuit.rules)
        done = {runner: windows.repair(runner, judged, self.circuit.rules) for runner in self.runners.values()}
        return {runner: repaired for runner, repaired in done.items() if repaired}

    def advance(self, now: int) -> list[Job]:
        """Close the ticks that are due. Run each job and pass its results to `finish`."""
        self.now = max(self.now, now)
        self.release_labs(self.now)
        return [job for schedule in self._schedules for job in self._close(schedule)]

    def finish(self, job: Job, results: Results) -> list[Job]:
        """Pass results on to the monitors that read them, and return the jobs that were waiting for that."""
        runner = self.runners[job.batch]
        runner.finish(job, results)
        for output in runner.wiring.outputs:
            self._router.route(self._intake.judge(*output.samples(results)))
        if not (runner.wiring.outputs or runner.wiring.upstream):
            return []
        return [job for schedule in self._chained for job in self._close(schedule)]

    def run(self, now: int, work: Callable[[Job], Results] = Job.run) -> Iterator[tuple[Job, Results]]:
        """Advance, and run every job here and now."""
        jobs = deque(self.advance(now))
        while jobs:
            job = jobs.popleft()
            results = work(job)
            jobs += self.finish(job, results)
            yield job, results

    def next_closes(self) -> list[int]:
        """When the next tick closes, for each period and lateness."""
        closes = []
        for schedule in self._schedules:
            aligner = schedule.aligner
            tick = max(aligner.watermark, self.now - aligner.lateness) // aligner.period + 1
            closes.append(tick * aligner.period + aligner.lateness)
        return closes

    @property
    def running(self) -> list[Batch]:
        """Those whose jobs have not finished."""
        return [batch for batch, runner in self.runners.items() if runner.job]

    @property
    def waits_for_upstream(self) -> bool:
        """Whether a tick is due that cannot close before another monitor's job has finished."""
        aligners = (schedule.aligner for schedule in self._chained)
        return any(each.watermark // each.period < (self.now - each.lateness) // each.period for each in aligners)

    def current(self) -> Changes:
        """What each channel's latest sample or link event says."""
        return self._intake.current(np.arange(len(self.circuit.keys)), self.now)

    @property
    def newest(self) -> Times:
        """`[channels]`: the time of the latest sample that counted. One from before it is backdated."""
        return self._intake.newest

    def snapshot(self, *, lasting: bool = True) -> list[Table]:
        """The state, in arrays that the engine will not change; unless `lasting`, only until it is next fed."""
        keys = self.circuit.keys
        intake = {name: each.copy() if lasting else each for name, each in self._intake.save().items()}
        tables = [Table("intake", self.now, keys, intake)]
        tables.append(Table("provenance", self.now, keys, self.circuit.provenance._asdict()))
        for aligner in (schedule.aligner for schedule in self._schedules):
            tables.append(Table(f"held/{aligner.period}", aligner.watermark, keys[aligner.channels], aligner.save()))
        return tables + [table for runner in self.runners.values() for table in runner.save()]

    def release_labs(self, now: int) -> None:
        """Put to use the results that were reported by now."""
        released, samples = self._labs.release(now)
        if samples is not None:
            self.feed(samples)
        told = set()
        for channel, result in released:
            for runner, tap in self._taps[channel]:
                value = None if result.value is None else result.value * tap.scale + tap.offset
                runner.labs.append((tap.asset, replace(result, signal=tap.name, value=value)))
                told.add(runner)
        for runner in told:
            runner.labs.sort(key=lambda lab: lab[1].reported_time)

    def _make_schedule(self, wirings: list[Wiring], snapshot: Snapshot) -> _Schedule:
        period, lateness = wirings[0].batch.period, wirings[0].batch.lateness
        blame, keys = self.circuit.rules.blame, self.circuit.keys
        tasks = [wiring.batch.common for wiring in wirings]
        channels = np.flatnonzero(np.bincount(np.concatenate([wiring.channels for wiring in wirings])))
        means = any(each.aggregate == "mean" for task in tasks for each in task.inputs)

        aligner = Aligner(period, lateness, self._intake.current(channels, self.now), blame, means, self._report)
        aligner.resume_at(self._span[0] - 1 if self._span else self.now - lateness)
        if stored := list(snapshot.find(f"held/{period}", keys[channels])):
            aligner.resume_at(max(table.time for table, _, _ in stored))
            for found in stored:
                aligner.load(*found)

        runners = [Runner(wiring, aligner, self.circuit.rules, keys) for wiring in wirings]
        for runner in runners:
            runner.load(snapshot)
        return _Schedule(aligner, runners, max(task.window for task in tasks))

    def _upstream_of(self, schedule: _Schedule) -> list[Runner]:
        names = schedule.runners[0].wiring.upstream
        return [
            runner
            for runner in self.runners.values()
            if runner.batch.name in names
            and any((schedule.aligner.columns(output.channels) >= 0).any() for output in runner.wiring.outputs)
        ]

    def _close(self, schedule: _Schedule) -> list[Job]:
        aligner = schedule.aligner
        due = min(self.now - aligner.lateness, self._span[1] if self._span else NEVER)
        watermark = due
        for runner in schedule.upstream:
            watermark = min(watermark, runner.settled)
        if self.live:
            watermark = max(watermark, due - PATIENCE)
        elif any(runner.job for runner in schedule.runners):
            return []

        ticks = watermark // aligner.period - aligner.watermark // aligner.period
        rows = aligner.advance(watermark, schedule.longest_window if self.live else ticks)
        if rows is None:
            return []
        jobs = []
        for runner in schedule.runners:
            skipped = ticks
            if job := runner.push(rows, self.live):
                jobs.append(job)
                skipped -= len(job.block.times)
            if skipped and not runner.batch.shadow_of:
                self.skipped[runner.batch.name] += skipped
        return jobs


def _ring_length(table: Table) -> int:
    return int(table.columns["values"].shape[-1]) if table.name.startswith("ring/") else 0
