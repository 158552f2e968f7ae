"""`plantwatch lab`: enter and look at lab results. It writes to the store, where a running daemon finds them."""

import csv
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from plantwatch.config.bindings import Binding
from plantwatch.config.shard import MAX_SHARDS, Shard
from plantwatch.connectors.lab.checks import check_sample_time, check_value
from plantwatch.connectors.lab.source import LabSettings
from plantwatch.engine.log import LabResult
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.layout import check_layout, claim, read_mark, shard_folders
from plantwatch.state.lab import LabStore, Report, latest
from plantwatch.values.cells import Spelling
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.files import inert
from plantwatch.values.progress import progress_bar, with_progress
from plantwatch.values.times import format_time

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Add, withdraw or list lab results.")

ConfigPath = Annotated[Path, typer.Argument(help="The daemon's config")]
Name = Annotated[str, typer.Argument(help="A signal whose source is a lab")]
Time = Annotated[str, typer.Option("--time", "--sample-time", help="When the sample was taken, like 2027-01-02T06:00Z")]
Asset = Annotated[str | None, typer.Option(help="Needed where several assets have the signal")]
Shards = Annotated[int | None, typer.Option(min=1, max=MAX_SHARDS, help="N, where the daemon runs with --shard I/N")]
ClockText = Annotated[str | None, typer.Option("--clock", hidden=True)]


@app.command(context_settings={"ignore_unknown_options": True})  # so that a value may be negative
def add(
    config: ConfigPath,
    signal: Name,
    value: Annotated[str, typer.Argument(help="In the signal's unit")],
    time: Time,
    asset: Asset = None,
    shards: Shards = None,
    clock: ClockText = None,
) -> None:
    """Add a result, or correct the one with this sample time."""
    print(_enter(config, signal, value, time, asset, shards, clock))


@app.command()
def withdraw(
    config: ConfigPath, signal: Name, time: Time, asset: Asset = None, shards: Shards = None, clock: ClockText = None
) -> None:
    """Take a result back, and undo its effect on the bias."""
    print(_enter(config, signal, None, time, asset, shards, clock))


@app.command("list")
def list_results(
    config: ConfigPath,
    signal: Annotated[str | None, typer.Argument(help="Default: every lab signal")] = None,
    asset: Annotated[str | None, typer.Option(help="Default: every asset")] = None,
    every: Annotated[bool, typer.Option("--all", help="Also what was corrected or withdrawn since")] = False,
    shards: Shards = None,
) -> None:
    """Print the stored results as CSV, which `train` and `replay` read."""
    with progress_bar("reading the results"):
        setup = Setup.load(config)
        stores = _stores(setup, _bindings(setup, signal, asset), shards, check_layout)
        reports = [each for store in stores for each in store.reports()]
        shown = reports if every else [each for each in latest(reports) if each.result.value is not None]
        rows = [_row(each) for each in with_progress(shown, "listing the results")]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["sample_time", "reported_time", "asset", "signal", "value", "origin"])
    writer.writerows(rows)


def _row(report: Report) -> list[str]:
    result = report.result
    names = inert(result.asset), inert(result.signal)
    value = "withdrawn" if result.value is None else f"{result.value:.12g}"
    return [format_time(result.sample_time), format_time(result.reported_time), *names, value, report.origin]


@progress_bar("storing the result")
def _enter(
    config: Path, name: str, text: str | None, time: str, asset: str | None, shards: int | None, clock: str | None
) -> str:
    """Says what has changed."""
    setup = Setup.load(config)
    now = (Clock.parse(clock) if clock else Clock()).now()
    binding, *others = _bindings(setup, name, asset)
    if others:
        raise UserError(f'several assets have "{name}"; say which, as in --asset {binding.asset}')
    source = setup.config.sources[str(binding.signal.source)]
    assert isinstance(source, LabSettings)
    spelling = Spelling(source.timezone or setup.config.timezone, source.day_first)
    with at("--time"):
        sampled = check_sample_time(spelling.time(time), now)
    with at(name):
        value = None if text is None else check_value(spelling.number(text, binding.signal.unit), binding.signal)
    (store,) = _stores(setup, [binding], shards, claim)
    standing = {each.result.sample_time: each.result.value for each in store.reports()}
    before = standing.get(sampled)
    sample = f"{binding.asset} {name} at {format_time(sampled)}"
    if value is None and sampled not in standing:
        raise UserError(f"there is no result for {sample}; `plantwatch lab list` shows the sample times")
    if not store.add([(LabResult(binding.asset, name, sampled, max(now, sampled), value), "always")], "command"):
        return f"{sample}: unchanged"
    was = "" if before is None else f" (was {before})"
    return f"{sample}: withdrawn{was}" if value is None else f"{sample}: {value:g}{was}"


def _bindings(setup: Setup, name: str | None, asset: str | None) -> list[Binding]:
    found = [
        Binding(each, key, signal)
        for block in setup.blocks
        for key, signal in block.signals.items()
        if signal.source and setup.config.sources[signal.source].lab
        for each in block.names
    ]
    with at(setup.path):
        if not found:
            raise UserError('no signal has a source of kind = "lab"')
        if name is not None and name not in (names := dict.fromkeys(each.name for each in found)):
            raise UserError(f'there is no lab signal "{name}"; {suggest(name, names)}')
        found = [each for each in found if name in (None, each.name)]
        if asset is not None and asset not in (assets := dict.fromkeys(each.asset for each in found)):
            raise UserError(f'there is no asset "{asset}" with such a lab signal; {suggest(asset, assets)}')
    return [each for each in found if asset in (None, each.asset)]


def _stores(
    setup: Setup, bindings: list[Binding], shards: int | None, check: Callable[[Setup], None]
) -> list[LabStore]:
    marks = filter(None, map(read_mark, shard_folders(setup.state_dir).values()))
    if shards is None and any(mark.phase == "serving" for mark in marks):
        raise UserError(f"{setup.state_dir} is shared by shards; give their number with --shards")
    stores = []
    for shard in [Shard(index, shards) for index in range(shards)] if shards else [None]:
        if owned := [each for each in bindings if shard is None or shard.owns(each.asset)]:
            check(instance := replace(setup, shard=shard))
            stores.append(LabStore(instance.state_dir, owned))
    return stores
