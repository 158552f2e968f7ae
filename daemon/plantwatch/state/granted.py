"""The lateness that servers' intervals called for. Without it the journal would be played with other closing times."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from plantwatch.values.files import write_atomically


class _Granted(msgspec.Struct):
    lateness: dict[str, int]  # by source
    version: Literal[1] = 1


def read_granted(state_dir: Path) -> dict[str, int]:
    """Empty if there is none that we can read; the servers will tell again."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state_dir / "journal" / "granted.json").read_bytes(), type=_Granted).lateness
    return {}


def write_granted(state_dir: Path, lateness: dict[str, int]) -> None:
    if lateness != read_granted(state_dir):
        # The journal reports a failing disk.
        with suppress(OSError), write_atomically(state_dir / "journal" / "granted.json") as file:
            file.write(msgspec.json.encode(_Granted(lateness)))
