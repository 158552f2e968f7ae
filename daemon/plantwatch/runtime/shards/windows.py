"""Deal the engine's state: windows, held values and what tasks have learnt."""

from collections.abc import Mapping
from pathlib import Path

from plantwatch.engine.core import Engine
from plantwatch.runtime.setup import Setup
from plantwatch.state.frames import Checkpoint, Step, write_frame, write_header
from plantwatch.state.granted import read_granted
from plantwatch.state.recover import recover
from plantwatch.values.errors import at
from plantwatch.values.files import write_atomically


def deal_windows(old: Mapping[Path, Setup], new: Mapping[Path, Setup]) -> None:
    """Where two of the `old` folders hold an asset, the first counts."""
    found = [each for path, setup in old.items() if (each := recover(path, setup.plan(read_granted(path))))]
    if not found:
        return
    tables = [table for engine, _ in found for table in engine.snapshot()]
    # Every instance goes on from the last to stop, and as after a crash if any crashed, so no tick is sent twice.
    now = max(engine.now for engine, _ in found)
    clean = all(clean for _, clean in found)
    for path, setup in new.items():
        plan = setup.plan()
        with at(path), write_atomically(path / "journal" / "1.log") as file:
            write_header(file)
            write_frame(file, Checkpoint.of(plan, now, Engine(plan.circuit, now, tables).snapshot(), [], False))
            write_frame(file, Step(now, [], last=clean))
