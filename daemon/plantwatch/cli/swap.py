"""`plantwatch swap`"""

import os
import shlex
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from plantwatch.config.plan import Plan
from plantwatch.config.tasks import Tasks
from plantwatch.engine.task import Identity, Task
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.machines import check_keeps_normal
from plantwatch.runtime.setup import Setup
from plantwatch.state.bundles import copies_of, newest_first
from plantwatch.state.revise import check_successor
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.files import write_atomically
from plantwatch.values.progress import progress_bar

Users = dict[Path, list[Identity]]  # by model file
BY_HAND = "if you mean that, change the config's alerts to suit, and name the new file in its `model`"


def swap_command(
    config: Annotated[Path, typer.Argument(help="The config file.")],
    new: Annotated[Path | None, typer.Argument(help="The bundle to run from now on.")] = None,
    monitor: Annotated[str, typer.Option(help="Whose model to replace, where the config has several.")] = "",
    asset: Annotated[str, typer.Option(help="On which asset, where they have a model each.")] = "",
    back: Annotated[bool, typer.Option("--back", help="Go back to the bundle that ran before.")] = False,
) -> None:
    """Replace a model's file, once the config is known to load with the new one. A running daemon then reloads."""
    if back == (new is not None):
        raise UserError("give either a new bundle or --back")
    with progress_bar("loading the config"):
        setup = Setup.load(config)
    users = _users(setup)
    model = _choose(setup, users, monitor, asset)
    new = new or _previous(setup, model)
    if new is None:
        raise UserError(f"{model}: no earlier bundle is kept, so nothing was changed")

    with at(new):
        data = new.read_bytes()  # once, so that what is checked is what is written
        bundle = Bundle(data)
    old = _sound(setup, model)
    if old and old.digest == bundle.digest:
        print(f"{model} is this bundle already ({bundle.id}).")
        return
    with at(f"{new} is refused, and nothing was changed"), progress_bar("checking the models"):
        plan = replace(setup, tasks=Tasks(setup.tasks, instead={model: bundle})).plan()
        if not back:  # the present file may be the mistake
            _check_against_present(setup, plan, users[model])

    if old:
        _write(_beside(model), model.read_bytes(), like=model)
    _write(model, data, like=model)
    names = ", ".join(dict.fromkeys(each.monitor for each in users[model]))
    print(f"{model} ({names}) went from {old.id if old else 'a file that did not load'} to {bundle.id}.")
    if old:
        again = ["plantwatch", "swap", str(config), "--back"]
        again += ["--monitor", monitor] if monitor else []
        again += ["--asset", asset] if asset else []
        print(f"The previous bundle is {_beside(model)}. To go back to it, run: {shlex.join(again)}")


def _users(setup: Setup) -> Users:
    users: Users = defaultdict(list)
    for block in setup.blocks:
        for name, monitor in block.monitors.items():
            if monitor.model:
                users[monitor.model] += [Identity(asset, name) for asset in block.names]
    return users


def _choose(setup: Setup, users: Users, monitor: str, asset: str) -> Path:
    """The one model file that is meant."""
    everyone = [each for some in users.values() for each in some]
    monitors = dict.fromkeys(each.monitor for each in everyone)
    assets = dict.fromkeys(each.asset for each in everyone if monitor in ("", each.monitor))
    for option, name, known in ("--monitor", monitor, monitors), ("--asset", asset, assets):
        if name and name not in known:
            raise UserError(f'{option}: "{name}" has no model; {suggest(name, known)}')

    wanted = {each for each in everyone if monitor in ("", each.monitor) and asset in ("", each.asset)}
    files = [path for path, some in users.items() if not wanted.isdisjoint(some)]
    if not files:
        raise UserError(f"{setup.path} has no monitor with a model")
    if len(files) > 1:
        names = list(dict.fromkeys(each.monitor for each in everyone if each in wanted))
        option = f"--monitor ({', '.join(names[:20])})" if len(names) > 1 else "--asset"
        raise UserError(f"{setup.path} has {len(files)} model files; say which with {option}")
    if asset and (others := {each.asset for each in users[files[0]]} - {asset}):
        raise UserError(f'--asset: {files[0]} serves "{min(others)}" too; give "{asset}" a file of its own first')
    return files[0]


def _beside(model: Path) -> Path:
    return model.with_suffix(f".previous{model.suffix}")


def _previous(setup: Setup, model: Path) -> Path | None:
    """The latest other bundle that this command replaced, or that the daemon ran."""
    with at(model):
        kept = [_beside(model), *copies_of(setup.state_dir, setup.path, model)]
        present = model.read_bytes() if model.exists() else None
        others = (each for each in newest_first(list(filter(Path.exists, kept))) if each.read_bytes() != present)
        return next(others, None)


def _sound(setup: Setup, model: Path) -> Bundle | None:
    """A damaged file may be replaced too, but is not worth keeping."""
    with suppress(UserError):
        return setup.tasks.bundle(model)
    return None


def _check_against_present(setup: Setup, plan: Plan, users: list[Identity]) -> None:
    """Refuse a plan under which a value would mean something else, or a machine would lose its normal."""
    try:
        before = setup.plan()
    except UserError:
        return
    check_successor(before, plan)
    old, new = before.tasks, plan.tasks
    for pair in dict.fromkeys((old[each], new[each]) for each in users):
        _check_alike(*pair)
    now = Clock().now()
    for each in users:
        check_keeps_normal(old[each], new[each], each, now)


def _check_alike(old: Task, new: Task) -> None:
    if old.kind != new.kind:
        raise UserError(f'its task is "{new.kind}", and the present model\'s is "{old.kind}"; {BY_HAND}')
    units = {field.name: field.unit for field in new.fields}
    if old.fields[0].name not in units:
        raise UserError(f'it does not give "{old.fields[0].name}", as the present model does; {BY_HAND}')
    for field in old.fields:
        if field.unit and (unit := units.get(field.name)) and unit != field.unit:
            raise UserError(f'it gives "{field.name}" in "{unit}", and the present model in "{field.unit}"; {BY_HAND}')


def _write(path: Path, data: bytes, like: Path) -> None:
    """With the rights of the file that it replaces, since the daemon may run as another user."""
    with at(path), write_atomically(path) as file:
        file.write(data)
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(like, file.name)
            if os.name == "posix":
                os.chown(file.name, like.stat().st_uid, like.stat().st_gid)
