"""Drive the engine live: feed it, close ticks, run models on threads, and post what they give."""

import logging
import time
from collections import Counter

import numpy as np
from prometheus_client import Histogram

from plantwatch.config.plan import Plan
from plantwatch.connectors.board import Board, Listener
from plantwatch.connectors.links import Links
from plantwatch.engine.core import Engine
from plantwatch.engine.job import Job
from plantwatch.engine.log import History, LabResult, Samples
from plantwatch.engine.repair.windows import Repaired
from plantwatch.engine.runner import Runner
from plantwatch.runtime.late import LateSamples
from plantwatch.runtime.workers import Ended, Workers
from plantwatch.state.frames import Step
from plantwatch.state.journal import SYNC_SECONDS, Journal
from plantwatch.state.past.past import Past
from plantwatch.state.recover import recover
from plantwatch.state.revise import revise
from plantwatch.values.clock import Clock
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND, NEVER, SECOND, format_duration

log = logging.getLogger(__name__)

GATHER = 5 * MILLISECOND  # for each period in use: how long a tick may wait for those of other periods
MOST_GATHER = 250 * MILLISECOND
TICK_BUCKETS = 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5  # seconds


class Ticker:
    def __init__(self, plan: Plan, links: Links, clock: Clock, journal: Journal) -> None:
        """Carries on from the journal."""
        self.clock, self.journal = clock, journal
        self.board = Board(clock)
        self.past = Past(journal.state_dir, clock, lambda events: self.links.announce(events))
        self.workers = Workers(self._finish)
        self._shadow_workers = Workers(self._finish)  # nothing waits for these, or behind them
        self.skipped: Counter[str] = Counter()
        about = "From a tick's close until a batch's results are with the sinks"
        self.tick_seconds = Histogram("plantwatch_tick_seconds", about, registry=None, buckets=TICK_BUCKETS)

        self.engine, clean = recover(journal.state_dir, plan) or (Engine(plan.circuit, clock.now()), True)
        self.late = LateSamples(self.engine, links.report)
        unsaved = 0 if clean else (SYNC_SECONDS + 1) * SECOND * clock.speed
        self.switch(plan, links, sent_before=self.engine.now + unsaved)
        # Nothing was heard while we were away.
        heard = np.flatnonzero(~plan.circuit.rules.lab)
        self._step(self.engine.now, Samples.of(heard, 0, self.engine.now, np.nan, Status.LINK_DOWN), [])

    def switch(self, plan: Plan, links: Links, sent_before: int = 0) -> None:
        """Go on with another plan, keeping all state that still applies."""
        self.skipped.update(batch.name for batch in self.engine.running if not batch.shadow_of)  # they are given up
        tables, _ = revise(self.engine.snapshot(lasting=False), plan)
        self.engine = Engine(plan.circuit, self.engine.now, tables, live=True, report=links.report)
        del tables  # as large as the windows
        self.late = LateSamples(self.engine, links.report, self.late)
        self.engine.skipped = self.skipped
        self.engine.feed_labs(links.labs())
        self.plan, self.links = plan, links
        periods = {batch.period for batch in plan.published}
        self._gather = min(GATHER * len(periods), MOST_GATHER, min(periods, default=0) // 4)
        self.workers.switch(plan.published)
        self._shadow_workers.switch(plan.shadows.values())
        self.past.switch(self.engine.runners.values(), self.clock.now())
        sinks: list[Listener] = [*links.sinks.values()]
        self.board.configure(self.engine.runners.values(), sinks, sent_before, [self.past])  # frees the old rings
        self.journal.checkpoint(plan, self.engine, links.labs())

    def step(self, now: int) -> None:
        self.workers.unblock()
        self._shadow_workers.unblock()
        # A checkpoint taken while a job runs lacks what that job learns, so it waits if waiting is of any use.
        if self.journal.checkpoint_due and (self.workers.idle.is_set() or self.workers.has_slow_batches):
            self.journal.checkpoint(self.plan, self.engine, self.links.labs())
        self._step(now, *self._drain())
        self.board.expire()
        self.past.step(now, self.links.outages())

    def next_step(self) -> int:
        """When the next tick closes. A step has a cost of its own, so those that close soon after are taken with it."""
        closes = self.engine.next_closes()
        latest = min(closes, default=NEVER) + self._gather
        return max((close for close in closes if close <= latest), default=NEVER)

    def hand_over(self, *, last: bool = False) -> None:
        """Take in what has been heard, but close no tick, before a switch or the end."""
        self._step(self.engine.now, *self._drain(), last)

    def repair(self, history: History) -> dict[Runner, Repaired]:
        started = time.thread_time()
        if repaired := self.engine.repair(history):
            self.journal.add(Step.of_history(self.engine.now, history))
            self.journal.worked(time.thread_time() - started)
        return repaired

    def _drain(self) -> tuple[Samples | None, list[LabResult]]:
        samples, labs = self.links.drain()
        for part in self.links.drain_history():
            self.late.add(part)
        return samples and self.late.sift(samples), labs

    def _step(self, now: int, samples: Samples | None, labs: list[LabResult], last: bool = False) -> None:
        started = time.thread_time()
        skipped = self.skipped.total()
        if behind := max(self.engine.now - now, 0) // SECOND * SECOND:
            log.warning("the clock is %s behind results already published; ticks wait for it", format_duration(behind))
        went_back = now < self.engine.now
        if samples and len(samples.channel):
            self.engine.feed(samples)
        self.engine.feed_labs(labs)
        jobs = self.engine.advance(now)
        irregular = went_back or self.skipped.total() > skipped
        self.journal.add(Step(now, Step.pack(samples), labs, irregular, last))
        self.journal.worked(time.thread_time() - started)
        self._start(jobs)

    def _start(self, jobs: list[Job]) -> None:
        self.workers.start(job for job in jobs if not job.batch.shadow_of)
        if self.plan.shadows:
            self._shadow_workers.start(job for job in jobs if job.batch.shadow_of)

    def _finish(self, ended: Ended) -> None:
        job, results = ended.job, ended.results
        if job.error:
            log.warning("monitor %s failed: %r", job.batch.name, job.error)
        self._start(self.engine.finish(job, results))
        self.board.post(results)
        if job.batch.shadow_of:
            return
        self.journal.worked(ended.cpu_seconds)
        closed = results.times.item(-1) + job.batch.lateness
        self.tick_seconds.observe(self.clock.seconds(max(self.clock.now() - closed, 0)))
