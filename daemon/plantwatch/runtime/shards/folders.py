"""The state folders that take part in a move, and the steps that make it safe to interrupt.

Every folder is marked `copying`, so that no daemon starts on it, and gets its new state in `incoming/`. Only when all
have theirs is any marked `swapping`. From that mark on, a second run finishes the move; before it, one begins afresh.
"""

import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec

from plantwatch.config.shard import Shard, owner
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.layout import MARK, Mark, describe, read_mark, shard_folders, write_mark
from plantwatch.state.journal import journal_files
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically

home_of = cache(owner)  # it is asked once for each folder and each stored row


@dataclass(frozen=True)
class Folder:
    path: Path
    index: int | None  # None without shards
    wanted: bool  # an instance will run on it

    @property
    def incoming(self) -> Path:
        return self.path / "incoming"

    @property
    def shards(self) -> int | None:
        """The number of shards that its state was written for, or None if it holds none."""
        mark = read_mark(self.path)
        return None if mark is None or mark.phase == "retired" else mark.shards

    def setup(self, whole: Setup, shards: int) -> Setup:
        """The config as this folder's instance sees it, when there are so many."""
        if self.index is None:
            return whole
        blocks = [
            msgspec.structs.replace(block, names=[each for each in block.names if home_of(each, shards) == self.index])
            for block in whole.blocks
        ]
        return replace(whole, shard=Shard(self.index, shards), blocks=blocks)


def assets_of(setup: Setup) -> set[str]:
    return {asset for block in setup.blocks for asset in block.names}


def stores_in(folder: Path) -> list[str]:
    """The SQLite files, as paths within the folder."""
    paths = [*folder.glob("*.sqlite"), *folder.glob("past/*.sqlite")]
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def find(state_dir: Path, elsewhere: Mapping[int, Path], shards: int) -> list[Folder]:
    """The folders that are wanted, in order, and then all others that have been used."""
    places: dict[Path, int | None] = {
        (elsewhere.get(index, state_dir) / f"shard-{index}").resolve(): index for index in range(shards)
    }
    wanted = places or {state_dir.resolve(): None}
    used: dict[Path, int | None] = {}
    for root in state_dir, *elsewhere.values():
        used |= {root.resolve(): None} | {path.resolve(): index for index, path in shard_folders(root).items()}
    others = [Folder(path, index, False) for path, index in used.items() if path not in wanted and read_mark(path)]
    return [*(Folder(path, index, True) for path, index in wanted.items()), *others]


def check_whole(holders: Sequence[Folder], shards: int) -> None:
    """A shard's assets would start afresh if its folder were left out."""
    counts = {each.shards for each in holders if each.shards}
    if any(each.shards != shards for each in holders):
        counts.discard(shards)  # shards that were started early need not all be there
    for count in counts:
        if missing := set(range(count)) - {each.index for each in holders if each.shards == count}:
            raise UserError(
                f"the state is for {describe(count)}, and that of shard {min(missing)} is not here; say where it is "
                f"with --state-dir {min(missing)}=FOLDER or, if it is lost for good, add --allow-missing"
            )


def move(folders: Sequence[Folder], shards: int, stage: Callable[[], None]) -> None:
    """`stage` fills every folder's `incoming`."""
    name = secrets.token_hex(8)
    for folder in folders:
        write_mark(folder.path, Mark(folder.shards, "copying", name))
        with at(folder.incoming):
            if folder.incoming.exists():
                shutil.rmtree(folder.incoming)
            folder.incoming.mkdir()
    stage()
    for folder in folders:
        write_mark(folder.incoming, Mark(shards, "serving" if folder.wanted else "retired", name))
    for folder in folders:
        write_mark(folder.path, Mark(folder.shards, "swapping", name))
    finish(folders)


def finish(folders: Sequence[Folder]) -> None:
    """Swap in the new state of any move that got far enough."""
    marks = {folder: mark for folder in folders if (mark := read_mark(folder.path))}
    staged = {mark.move for mark in marks.values() if mark.phase != "copying"}
    for folder, mark in marks.items():
        if mark.move in staged and mark.phase in ("copying", "swapping"):
            with at(folder.path):
                _swap(folder)


def _swap(folder: Folder) -> None:
    """Copies, so that `incoming` stays whole until the mark, which goes last."""
    number = max((int(each.stem) for each in journal_files(folder.path)), default=0) + 1  # after any recording
    names = dict.fromkeys(journal_files(folder.incoming), f"journal/{number:010}.log")
    names |= {folder.incoming / name: name for name in [*stores_in(folder.incoming), MARK]}
    for path, name in names.items():
        with path.open("rb") as new, write_atomically(folder.path / name) as file:
            shutil.copyfileobj(new, file)
    shutil.rmtree(folder.incoming)
