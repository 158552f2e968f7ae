"""How near each model is to being due for retraining. That takes days to show, so it must outlast a restart."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from plantwatch.values.files import write_atomically

FILE = "retraining.json"


class Worn(msgspec.Struct, frozen=True):
    asset: str
    monitor: str
    model: str
    cause: str
    score: float
    due: bool


class _File(msgspec.Struct):
    worn: list[Worn]
    version: Literal[1] = 1


def read_wear(state_dir: Path) -> list[Worn]:
    """Empty if there is none that we can read; the signs will show again."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state_dir / FILE).read_bytes(), type=_File).worn
    return []


def write_wear(state_dir: Path, worn: list[Worn]) -> None:
    if worn != read_wear(state_dir):
        with suppress(OSError), write_atomically(state_dir / FILE) as file:  # the journal reports a failing disk
            file.write(msgspec.json.encode(_File(worn)))
