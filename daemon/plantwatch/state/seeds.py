"""History that `plantwatch seed` leaves in the state folder of a running daemon, and the daemon's answer."""

import logging
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from plantwatch.engine.log import History
from plantwatch.engine.snapshot import Keys, match
from plantwatch.state import frames
from plantwatch.state.frames import Checkpoint, Step
from plantwatch.values.errors import UserError
from plantwatch.values.files import write_atomically

log = logging.getLogger(__name__)

_ANSWER = ".seeded"  # empty while the daemon is at work


def offer(state_dir: Path, checkpoint: Checkpoint, history: History) -> Path:
    """A journal file of one step. The checkpoint has no tables, and only says which channels are meant."""
    path = state_dir / f"{uuid.uuid4().hex}.seed"
    with write_atomically(path) as file:
        frames.write_header(file)
        frames.write_frame(file, checkpoint)
        frames.write_frame(file, Step.of_history(checkpoint.now, history))
    path.chmod(0o644)  # the daemon may be another user, and the folder itself is private
    return path


def waiting(state_dir: Path) -> list[Path]:
    return sorted(state_dir.glob("*.seed"))


def read(path: Path, keys: Keys) -> History | None:
    """For the channels that have these keys."""
    try:
        with path.open("rb") as file:
            checkpoint, steps = frames.read(file)
            history = next(steps).past
    except (OSError, UserError, frames.Damaged, msgspec.DecodeError, StopIteration) as error:
        log.warning("%s cannot be read (%r); run plantwatch seed again", path, error)
        return None
    if history is None:
        return None
    mine, theirs = match(keys, checkpoint.keys)
    channel = np.full(len(checkpoint.keys), -1)
    channel[theirs] = mine
    return history.renumbered(channel)


def begin(path: Path) -> None:
    path.with_suffix(_ANSWER).touch()


def begun(path: Path) -> bool:
    return path.with_suffix(_ANSWER).exists()


def answer(path: Path, values: int) -> None:
    """Say how many values were put into windows, unless the command has stopped waiting."""
    if path.exists():
        path.unlink(missing_ok=True)
        path.with_suffix(_ANSWER).write_text(f"{values}\n")
    else:
        withdraw(path)


def answered(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        if (text := path.with_suffix(_ANSWER).read_text()).endswith("\n"):
            return int(text)
    return None


def withdraw(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(_ANSWER).unlink(missing_ok=True)
