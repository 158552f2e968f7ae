"""Bring an engine back from the journal."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from plantwatch.config.plan import Plan
from plantwatch.engine.core import Engine
from plantwatch.engine.job import Job
from plantwatch.engine.log import Samples, join, take
from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.snapshot import Keys, Table, match
from plantwatch.engine.task import Batch
from plantwatch.state import frames
from plantwatch.state.frames import Checkpoint, Step
from plantwatch.state.journal import MAX_REDO_SECONDS, journal_files, reached
from plantwatch.state.revise import revise
from plantwatch.state.upgrade import upgrade_tables
from plantwatch.values.errors import UserError, at
from plantwatch.values.quality import Status

log = logging.getLogger(__name__)

BLOCK_SAMPLES = 2**16
MOST_TRIED = 3  # files; if so many fail, the fault is not theirs, and a recording is left as it is
PATIENCE_SECONDS = 3.0 * MAX_REDO_SECONDS
SHADOW_SECONDS = 2.0

Work = Callable[[Job], Results]


def recover(state_dir: Path, plan: Plan) -> tuple[Engine, bool] | None:
    """The engine as it last was, wired to this plan, and whether it had stopped in good order."""
    found = None
    until = reached(state_dir)
    work = _Patience()
    for path in reversed(journal_files(state_dir)[-MOST_TRIED:]):
        with at(path):
            try:
                found = _load(path, plan, work)
                break
            except (UserError, OSError, MemoryError):  # not the file's fault
                raise
            except Exception as error:
                cause = "" if isinstance(error, frames.Damaged) else f" ({error!r})"
                log.warning("%s is damaged%s; it is set aside as %s.damaged", path, cause, path.stem)
                path.replace(path.with_suffix(".damaged"))
    if not found:
        return (Engine(plan.circuit, until), False) if until else None
    engine, clean = found
    if until > engine.now:  # results went out, but their input was not saved
        engine.feed(Samples.of(np.flatnonzero(~plan.circuit.rules.lab), 0, engine.now, np.nan, Status.LINK_DOWN))
        engine.live, clean = True, False
        deque(engine.run(until, work), maxlen=0)
    return engine, clean


def _load(path: Path, plan: Plan, work: Work) -> tuple[Engine, bool]:
    with path.open("rb") as file:
        checkpoint, rest = frames.read(file)
        steps = list(rest)
    tables, foreign = revise(_tables(checkpoint, plan), plan)
    engine = Engine(plan.circuit, checkpoint.now, tables)
    engine.feed_labs(checkpoint.labs)
    del tables  # as large as the windows
    deque(redo(engine, checkpoint, steps, work, foreign), maxlen=0)
    return engine, bool(steps) and steps[-1].last


class _Patience:
    """Runs jobs until their batch has had its time, so that a slow or hanging model cannot prevent a start."""

    def __init__(self) -> None:
        self._left: dict[Batch, float] = {}

    def __call__(self, job: Job) -> Results:
        batch = job.batch
        started = time.monotonic()
        done: list[Results] = []
        if self._left.setdefault(batch, SHADOW_SECONDS if batch.shadow_of else PATIENCE_SECONDS) > 0:
            (thread := threading.Thread(target=lambda: done.append(job.run()), daemon=True)).start()
            thread.join(self._left[batch])
            self._left[batch] -= time.monotonic() - started
            if self._left[batch] <= 0:
                log.warning(
                    "monitor %s is too slow to repeat its last ticks; only its windows are restored", batch.name
                )
        if done:
            return done[0]
        return Results(batch, job.block.times, np.full_like(job.verdicts, verdict(Reason.EXPIRED)), job.progress, {})


def restore(plan: Plan, checkpoint: Checkpoint) -> Engine:
    """For a recording, which may be played with any sources."""
    engine = Engine(plan.circuit, checkpoint.now, _tables(checkpoint, plan))
    engine.feed_labs(checkpoint.labs)
    return engine


def _tables(checkpoint: Checkpoint, plan: Plan) -> list[Table]:
    return upgrade_tables([Table(*each) for each in checkpoint.tables], checkpoint.format, plan)


def redo(
    engine: Engine, checkpoint: Checkpoint, steps: Iterable[Step], work: Work = Job.run, left_out: Keys | None = None
) -> Iterator[tuple[Job, Results]]:
    """Feed the steps that follow a checkpoint. Regular ones go in long blocks, which gives the same results sooner.

    `left_out` holds the keys of channels whose samples no longer count.
    """
    theirs = checkpoint.keys
    channel = np.full(len(theirs), -1)
    mine, found = match(engine.circuit.keys, theirs)
    channel[found] = mine
    if left_out is not None:
        channel[np.isin(theirs, left_out)] = -1
    past_channel = channel
    if left_out is not None and (channel < 0).any():  # history holds results too, which may be made of those
        outputs = [each.channels for wiring in engine.circuit.feeders for each in wiring.outputs]
        past_channel = np.where(np.isin(channel, np.concatenate([[-1], *outputs])), -1, channel)
    block: list[Step] = []
    size = 0

    def play(live: bool) -> Iterator[tuple[Job, Results]]:
        if parts := [part for step in block if (part := step.samples)]:
            samples = join(parts)
            samples = samples._replace(channel=channel[samples.channel])
            engine.feed(take(samples, samples.channel >= 0))
        engine.feed_labs(lab for step in block for lab in step.labs)
        engine.live = live
        if block:
            yield from engine.run(block[-1].now, work)
        block.clear()

    for step in steps:
        if history := step.past:
            yield from play(live=False)
            engine.repair(history.renumbered(past_channel))
            size = 0
            continue
        # A lab result counts from when it was heard, which only its step tells.
        if step.irregular or step.labs or size > BLOCK_SAMPLES:
            yield from play(live=False)
            size = 0
        block.append(step)
        size += max(len(step.columns[0]) if step.columns else 0, len(engine.circuit.keys))
        if step.irregular:
            yield from play(live=True)
    yield from play(live=False)
