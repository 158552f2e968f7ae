"""Seed a daemon that is running: leave the history in its state folder, and wait until it has taken it."""

import time
from pathlib import Path

import numpy as np

from plantwatch.config.plan import Plan
from plantwatch.engine.intake import LONG_AGO, Intake
from plantwatch.engine.log import History, Samples
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.runtime.repair.pieces import PACE_SAMPLES, needed_for
from plantwatch.state import seeds
from plantwatch.state.frames import Checkpoint
from plantwatch.state.lock import in_use
from plantwatch.values.errors import UserError, at
from plantwatch.values.progress import show_progress
from plantwatch.values.quality import Status
from plantwatch_export.playing.player import Tags

NOTICE_SECONDS = 60.0  # for the daemon to find the file; it may still be starting


def history_for(plan: Plan, tags: Tags, now: int) -> History | None:
    """What the windows that end now can use. `plan` has the traits of files. None if that is nothing."""
    circuit = plan.circuit
    lead = max(needed_for(circuit, each.inputs.ravel(), each.batch.period)[1] for each in circuit.wirings)
    start = now - circuit.longest_window - max(batch.period + batch.lateness for batch in plan.batches)
    parts = []
    for (asset, name), tag in tags.items():
        first, last = tag.time.searchsorted([start - lead, now + 1]).tolist()
        tag = tag[max(first - PACE_SAMPLES, 0) : last]
        channel = np.full(len(tag.time), plan.channel(asset, name))
        parts.append(Samples.of(channel, tag.time, 0, tag.value, tag.status))
    if not any((part.time[part.status < Status.BAD] >= start).any() for part in parts):
        return None
    samples = History.of(parts, start, now, complete=True).samples
    return History.of([samples, _expiries(samples, plan, now)], start, now, complete=True)


def _expiries(samples: Samples, plan: Plan, now: int) -> Samples:
    """A bad sample wherever the file falls silent, since live the signal may hold for as long as its link is up."""
    intake = Intake(plan.circuit.rules, LONG_AGO, lambda kind, channels: None)
    changes = intake.judge(samples._replace(arrival=samples.time))
    last = np.diff(changes.channel, append=-1) != 0
    until = np.where(last, now, np.roll(changes.at, -1))
    silent = (changes.expires + 1 < until) & (reason_of(changes.lapse) == Reason.STALE)
    return Samples.of(changes.channel[silent], changes.expires[silent] + 1, 0, np.nan, Status.BAD)


def hand_over(state_dir: Path, plan: Plan, history: History) -> int:
    """How many values the daemon has put into its windows."""
    with at(state_dir):
        path = seeds.offer(state_dir, Checkpoint.of(plan, history.end, [], [], False), history)
        deadline = time.monotonic() + NOTICE_SECONDS
        show_progress(None, "waiting for the daemon")
        try:
            while (values := seeds.answered(path)) is None:
                if not in_use(state_dir):
                    raise UserError("the daemon has stopped; run this command again")
                if time.monotonic() > deadline and not seeds.begun(path):
                    raise UserError(
                        "another plantwatch is using this state folder, and does not take the history; "
                        "stop it, and run this command again"
                    )
                time.sleep(0.1)
        finally:
            seeds.withdraw(path)
    return values
