"""`plantwatch reshard`: move the state folders' contents to suit another number of shards."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from plantwatch.config.shard import MAX_SHARDS
from plantwatch.runtime.loop import run_async
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards import sessions
from plantwatch.runtime.shards.folders import Folder, assets_of, check_whole, find, finish, move
from plantwatch.runtime.shards.layout import describe, read_mark
from plantwatch.runtime.shards.stores import deal_stores
from plantwatch.runtime.shards.windows import deal_windows
from plantwatch.state.lock import locked
from plantwatch.values.errors import UserError
from plantwatch.values.progress import progress_bar


def reshard_command(
    config: Annotated[Path, typer.Argument(help="The daemon's config. Every instance must be stopped.")],
    shards: Annotated[int, typer.Option(min=0, max=MAX_SHARDS, help="The new N, or 0 to run without --shard.")],
    state_dir: Annotated[
        list[str] | None,
        typer.Option(metavar="I=FOLDER", help="Where shard I's state_dir is mounted, if it is not the config's."),
    ] = None,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Go on without a lost shard's state.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Give up lab results that wait at a broker.")] = False,
) -> None:
    """Move assets' windows, lab results, events and unsent results to their new shards. Safe to interrupt or repeat."""
    with progress_bar("loading the config"):
        whole = Setup.load(config)
    folders = find(whole.state_dir, dict(map(_parse_place, state_dir or [])), shards)
    if not any(read_mark(each.path) for each in folders):
        raise UserError(f"{whole.state_dir}: holds no state to move; for shards on other volumes, give --state-dir")
    _refuse_root(folders)
    with ExitStack() as stack:
        for folder in folders:
            stack.enter_context(locked(folder.path))
        with progress_bar("looking for an unfinished move"):
            finish(folders)
        # A shard that was started early, under the new number, has less to give than the one that served before.
        holders = sorted((each for each in folders if each.shards is not None), key=lambda each: each.shards == shards)
        if not _settled(folders, shards):
            if not allow_missing:
                if not holders:
                    raise UserError(f"{whole.state_dir}: its state was moved away; say where to with --state-dir")
                check_whole(holders, shards)
            _reshard(whole, folders, holders, shards, offline)
        if not offline:
            with progress_bar("ending the old sessions"):
                run_async(sessions.end(whole, [each for each in folders if _is_gone(each, shards)]))
    print(f"The state is ready for {describe(shards)}.")


def _reshard(whole: Setup, folders: list[Folder], holders: list[Folder], shards: int, offline: bool) -> None:
    old = {each: each.setup(whole, each.shards or 0) for each in holders}
    new = {each: each.setup(whole, shards) for each in folders if each.wanted}
    homes = {asset: each.path for each, setup in reversed([*old.items(), *new.items()]) for asset in assets_of(setup)}
    if not offline:
        with progress_bar("asking the brokers for waiting lab results"):
            run_async(sessions.hand_over(whole, old, new, homes))

    def stage() -> None:
        deal_windows({each.path: old[each] for each in old}, {each.incoming: new[each] for each in new})
        deal_stores(folders, shards)

    with progress_bar("moving the state"):
        move(folders, shards, stage)
    for folder, setup in new.items():
        arrived = [homes[asset] != folder.path for asset in assets_of(setup)]
        print(f"{folder.path}: {len(arrived):,} assets, {sum(arrived):,} of them moved here")


def _settled(folders: list[Folder], shards: int) -> bool:
    """Whether the wanted folders that are in use serve this number of shards, and all others are retired."""
    marks = [(each, mark) for each in folders if (mark := read_mark(each.path))]
    wanted = {(mark.phase, mark.shards) for each, mark in marks if each.wanted}
    return wanted == {("serving", shards)} and all(mark.phase == "retired" for each, mark in marks if not each.wanted)


def _is_gone(folder: Folder, shards: int) -> bool:
    """A shard that only changed its folder may still have the same client id."""
    return not folder.wanted and (shards > 0 if folder.index is None else folder.index >= shards)


def _parse_place(text: str) -> tuple[int, Path]:
    index, _, folder = text.partition("=")
    if not (index.isdecimal() and len(index) <= 4 and folder):
        raise UserError(f'--state-dir: "{text}" is not I=FOLDER, like 1=/mnt/box1')
    if not Path(folder).is_dir():
        raise UserError(f"--state-dir: {folder} is not a folder; mount it, or make it")
    return int(index), Path(folder)


def _refuse_root(folders: list[Folder]) -> None:
    for path in (each.path for each in folders if each.path.exists()):
        if os.name == "posix" and os.geteuid() == 0 and path.stat().st_uid != 0:
            raise UserError(f"{path}: the daemon could not write to files made by root; run this as the folder's owner")
