"""A daemon's recording, played again."""

from collections.abc import Iterator
from pathlib import Path

from plantwatch.config.plan import Plan
from plantwatch.engine.job import Job
from plantwatch.engine.results import Results
from plantwatch.state.recover import redo, restore
from plantwatch_export.history.recording import recorded_files


def play_recording(plan: Plan, state_dir: Path) -> Iterator[tuple[Job, Results]]:
    """With the config that ran, these are the results that it published."""
    engine = None
    for checkpoint, steps in recorded_files(state_dir):
        if engine is None or not checkpoint.continues or checkpoint.now != engine.now:
            engine = restore(plan, checkpoint)
        yield from redo(engine, checkpoint, steps)
