"""Which number of shards a state folder was written for. Under another, an instance would lack its assets' state."""

import logging
import shlex
from pathlib import Path
from typing import Literal

import msgspec

from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import make_private_folder, write_atomically

log = logging.getLogger(__name__)

VERSION = 1
MARK = "shards.json"


class Mark(msgspec.Struct, frozen=True):
    shards: int | None  # 0 for a daemon without --shard; None for a folder that a move has yet to fill
    phase: Literal["serving", "copying", "swapping", "retired"] = "serving"
    move: str = ""  # shared by the folders of one `reshard`
    version: int = VERSION


class _Versioned(msgspec.Struct):
    version: int


def read_mark(folder: Path) -> Mark | None:
    """None for a folder that holds no state."""
    path = folder / MARK
    with at(path):
        if not path.exists():
            unsharded = not folder.match("shard-*") and any((folder / n).exists() for n in ("journal", "lab.sqlite"))
            return Mark(0) if unsharded else None
        try:
            if msgspec.json.decode(data := path.read_bytes(), type=_Versioned).version > VERSION:
                raise UserError("was written by a newer plantwatch; upgrade it")
            return msgspec.json.decode(data, type=Mark)
        except msgspec.DecodeError:
            raise UserError('is damaged; restore it, or write {"version": 1, "shards": N} in it') from None


def write_mark(folder: Path, mark: Mark) -> None:
    with at(folder), write_atomically(folder / MARK) as file:
        file.write(msgspec.json.encode(mark))


def shard_folders(state_dir: Path) -> dict[int, Path]:
    return {int(path.name[6:]): path for path in sorted(state_dir.glob("shard-*/")) if path.name[6:].isdecimal()}


def describe(shards: int) -> str:
    return {0: "a daemon without shards", 1: "1 shard"}.get(shards, f"{shards} shards")


def check_layout(setup: Setup) -> None:
    """Refuse state that is dealt for another number of shards, in this instance's folder or beside it."""
    own = setup.state_dir
    shards = setup.shard.count if setup.shard else 0
    root = own.parent if setup.shard else own
    command = f"stop every instance, and run: plantwatch reshard {shlex.quote(str(setup.path))} --shards {shards}"
    for folder in dict.fromkeys([own, root, *shard_folders(root).values()]):
        if (mark := read_mark(folder)) is None or (mark.phase == "retired" and folder != own):
            continue
        if mark.phase == "retired":
            raise UserError(
                f"{folder}: its assets were moved to {describe(mark.shards or 0)}; to move them back, {command}"
            )
        if mark.phase != "serving":
            raise UserError(f"{folder}: a reshard has not finished; let it end or, if it was cut short, run it again")
        if mark.shards != shards:
            raise UserError(
                f"{folder}: holds state for {describe(mark.shards or 0)}, not for {describe(shards)}; "
                f"give the number that it was written for or, to change it, {command}"
            )
        if folder == own:
            return


def claim(setup: Setup) -> None:
    """Call this before writing to an instance's state folder."""
    check_layout(setup)
    if setup.shard and read_mark(setup.state_dir) is None:
        with at(setup.state_dir):
            make_private_folder(setup.state_dir)
        write_mark(setup.state_dir, Mark(setup.shard.count))
        # Alone on a volume, a first start cannot be told from joining others who hold this shard's windows.
        log.warning(
            "%s is new, so this shard has no windows and no lab results; "
            "if other instances served its assets before, stop them all and run `plantwatch reshard`",
            setup.state_dir,
        )
