"""Run jobs on threads, so that a slow or hanging model holds up no other."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from plantwatch.engine.job import Job
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch

log = logging.getLogger(__name__)

SLOW_SECONDS = 0.05  # a batch that took longer gets a thread of its own, so that quick ones never queue behind it
STUCK_SECONDS = 0.5  # a job that has yet to end is slow too
SLOW_TICKS = 3  # in a row, after which a model leaves the batch that it shares; one may be chance
GATHER_SECONDS = 0.01  # the longest that results wait for those of other jobs


class Ended(NamedTuple):
    job: Job
    results: Results
    seconds: float
    cpu_seconds: float


class _Running(NamedTuple):
    since: float  # when it was handed to a thread
    future: Future[None]


class Workers:
    """All but the jobs themselves happens on the event loop."""

    def __init__(self, on_end: Callable[[Ended], None]) -> None:
        self.idle = asyncio.Event()  # set while no job runs
        self.apart: frozenset[str] = frozenset()  # the ids of models that have held up the others of their batch
        self._on_end = on_end
        self._quick = ThreadPoolExecutor(3, "model")
        self._slow = ThreadPoolExecutor(64, "slow model")
        self._slow_batches: set[Batch] = set()
        self._slow_ticks: dict[Batch, Counter[str]] = {}  # in a row, by model
        self._running: dict[Job, _Running] = {}
        self._ended: deque[Ended] = deque()
        self._awaited = False  # `_collect` is sure to be called

    @property
    def has_slow_batches(self) -> bool:
        """Then it is no use waiting for `idle`."""
        return bool(self._slow_batches)

    def switch(self, batches: Iterable[Batch]) -> None:
        """Give up the jobs that still run. A new batch of a slow one's monitor and models is taken to be slow too."""
        slow = {(batch.name, task.id) for batch in self._slow_batches for task in batch.tasks}
        self._slow_batches = {batch for batch in batches if all((batch.name, task.id) in slow for task in batch.tasks)}
        self._slow_ticks.clear()
        self._running.clear()
        self.idle.set()

    def start(self, jobs: Iterable[Job]) -> None:
        loop = asyncio.get_running_loop()
        for job in jobs:
            threads = self._slow if job.batch in self._slow_batches else self._quick
            self._running[job] = _Running(time.monotonic(), threads.submit(self._work, job, loop))
        if self._running:
            self.idle.clear()
        else:
            self.idle.set()

    def unblock(self) -> None:
        """Leave the quick threads to the jobs that hang on them, and move those that wait behind them."""
        for job, running in list(self._running.items()):
            if time.monotonic() < running.since + STUCK_SECONDS:
                continue
            self._set_apart(job.batch, _models_over(job, STUCK_SECONDS))
            if job.batch not in self._slow_batches:
                self._slow_batches.add(job.batch)
                self._quick = ThreadPoolExecutor(3, "model")
                if running.future.cancel():
                    self.start([job])

    def _work(self, job: Job, loop: asyncio.AbstractEventLoop) -> None:
        started = time.monotonic()
        used = time.thread_time()
        results = job.run()
        self._ended.append(Ended(job, results, time.monotonic() - started, time.thread_time() - used))
        # Waking the loop costs more than a small job, so it is done for the first of several and for the last.
        if len(self._ended) >= len(self._running):
            loop.call_soon_threadsafe(self._collect)
        elif not self._awaited:
            self._awaited = True
            loop.call_soon_threadsafe(loop.call_later, GATHER_SECONDS, self._collect)

    def _collect(self) -> None:
        self._awaited = False
        while self._ended:
            ended = self._ended.popleft()
            if self._running.pop(ended.job, None):  # else it outlasted its plan
                self._note_pace(ended)
                self._on_end(ended)

    def _note_pace(self, ended: Ended) -> None:
        batch = ended.job.batch
        before = self._slow_ticks.pop(batch, Counter())
        if ended.seconds <= SLOW_SECONDS:
            self._slow_batches.discard(batch)
            return
        self._slow_batches.add(batch)
        ticks = Counter({model: before[model] + 1 for model in _models_over(ended.job, SLOW_SECONDS)})
        self._slow_ticks[batch] = ticks
        self._set_apart(batch, {model for model, count in ticks.items() if count >= SLOW_TICKS})

    def _set_apart(self, batch: Batch, models: set[str]) -> None:
        if models - self.apart and len(set(batch.models)) > 1:
            log.warning("monitor %s: model %s is slow, and will run apart", batch.name, ", ".join(sorted(models)))
            self.apart |= models


def _models_over(job: Job, limit: float) -> set[str]:
    spent = (stage.seconds_by_model() for stage in job.pipeline.stages)
    return {model for each in spent for model, seconds in each.items() if seconds > limit}
