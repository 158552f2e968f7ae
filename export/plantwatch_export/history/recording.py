"""A daemon's recording, read as history."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from plantwatch.engine.intake import MAX_AHEAD
from plantwatch.engine.log import FIRST, Samples, join, take
from plantwatch.state import frames
from plantwatch.state.frames import Checkpoint, Step
from plantwatch.state.journal import journal_files
from plantwatch.values.errors import UserError, at
from plantwatch.values.quality import Status
from plantwatch.values.times import DAY
from plantwatch_export.history.types import History, Tag

_OLDEST = 366 * DAY  # a sample that arrives later than this is from a clock that was never set


def read_recording(state_dir: Path) -> History:
    """A tag `asset.signal` for every signal."""
    return History({".".join(key): tag for key, tag in recorded_tags(state_dir).items()})


def recorded_tags(state_dir: Path) -> dict[tuple[str, str], Tag]:
    """By asset and signal, with a bad sample wherever its link went down."""
    parts: defaultdict[tuple[str, str], list[Samples]] = defaultdict(list)
    for checkpoint, steps in recorded_files(state_dir):
        if batches := [samples for step in steps if (samples := step.samples)]:
            names = [(asset, name) for assets, signals in checkpoint.blocks for asset in assets for name, _ in signals]
            samples = join(batches)
            samples = take(samples, np.argsort(samples.channel, kind="stable"))
            edges = np.searchsorted(samples.channel, np.arange(len(names) + 1))
            for channel in np.flatnonzero(np.diff(edges)):
                parts[names[channel]].append(take(samples, slice(*edges[channel : channel + 2])))
    tags = {name: tag for name, each in parts.items() if len((tag := _tag(join(each))).time)}
    if not tags:
        raise UserError("the recording holds no samples")
    return tags


def _tag(samples: Samples) -> Tag:
    first, status = samples.status >= FIRST, samples.status & ~np.uint8(FIRST)
    # A link event has no time of its own, and a session's first value may be dated long ago.
    event = status >= Status.LINK_DOWN
    time = np.where(first | event, samples.arrival, samples.time)
    heard = np.logical_or.accumulate(~event)  # every link is down when a daemon starts
    timely = (time <= samples.arrival + MAX_AHEAD) & (time >= samples.arrival - _OLDEST)
    kept = np.flatnonzero((status != Status.LINK_UP) & heard & timely)
    kept = kept[np.argsort(time[kept], kind="stable")]
    bad = (status[kept] >= Status.BAD) | ~np.isfinite(samples.value[kept])
    return Tag(
        time[kept], np.where(bad, np.nan, samples.value[kept]), np.where(bad, np.uint8(Status.BAD), status[kept])
    )


def recorded_files(state_dir: Path) -> Iterator[tuple[Checkpoint, list[Step]]]:
    paths = journal_files(state_dir)
    if not paths:
        raise UserError("is a folder but holds no recording; give a daemon's state_dir, or a file")
    for path in paths:
        with at(path.name):
            try:
                with path.open("rb") as file:
                    checkpoint, rest = frames.read(file)
                    steps = list(rest)
            except FileNotFoundError:  # a running daemon has pruned it
                continue
            except (frames.Damaged, msgspec.DecodeError):
                raise UserError("is damaged; move it out of the folder to use the rest") from None
        yield checkpoint, steps
