"""`plantwatch pull`"""

import hashlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from plantwatch.config.bindings import Binding
from plantwatch.runtime.logs import set_up_logging
from plantwatch.runtime.loop import run_async
from plantwatch.runtime.setup import Setup
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at
from plantwatch.values.progress import progress_bar
from plantwatch.values.times import MILLISECOND, format_time
from plantwatch_export.playing.options import parse_span
from plantwatch_export.pull.fetch import Fetch
from plantwatch_export.pull.file import WRITERS, write_file
from plantwatch_export.pull.partial import Partial, State, open_partial
from plantwatch_export.pull.signals import Group, find_groups
from plantwatch_export.terminal import counted, listed, print_notices

_GO_ON = "run the same command again to go on"


def pull_command(
    config: Annotated[Path, typer.Argument(help="The config file. It needs no monitor.")],
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="Like 2026-03-01 or 2026-03-01T08:00.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .parquet or .csv.")],
    until: Annotated[str | None, typer.Option(metavar="TIME", help="A date includes that day. Default: now.")] = None,
) -> None:
    """Write the history of a config's OPC UA signals to a file. If it is stopped, the same command goes on."""
    set_up_logging(level=logging.WARNING)
    if out.suffix.lower() not in WRITERS or out.is_dir():
        raise UserError(f"--out: {out} must be a file whose name ends in {' or '.join(WRITERS)}")
    with progress_bar("loading the config"):
        setup = Setup.load(config, need_monitor=False)
    notices: list[str] = []
    with at(config):
        groups = find_groups(setup, notices)
    print_notices(notices)
    bindings = [each for group in groups for each in group.bindings]
    zone = setup.config.timezone
    span = parse_span(start, until, zone.key if zone else None)
    by_asset = sum(len(block.names) for block in setup.blocks) > 1

    with at(out), open_partial(out, _fresh_state(groups, bindings, *span)) as partial:
        state = partial.state
        if partial.resumed:
            print_notices([f"going on from {counted(partial.resumed, 'value')} that were pulled before"])
        with progress_bar("connecting"):
            refused, failed = _fetch_all(setup, groups, partial)
            counts = write_file(out, partial, bindings, by_asset=by_asset) if state.rows else [0] * len(bindings)
        partial.keep = bool(failed)

    names = [f"{each.asset}.{each.name}" if by_asset else each.name for each in bindings]
    empty = {signal: "it has no value in that time" for signal, count in enumerate(counts) if not count}
    lacking = _by_cause(names, empty | refused | failed)
    if not state.rows:
        remedy = "; if another server keeps the history, name it as the source's historian" if refused else ""
        raise UserError(f"nothing was written: {'; '.join(lacking)}{remedy}")
    print_notices(lacking)
    print(
        f"Wrote {counted(state.rows, 'value')} of {counted(len(names) - len(empty), 'signal')} to {out}, "
        f"from {format_time(state.start)} to {format_time(state.end - 1 - (state.end - 1) % MILLISECOND)}"
    )
    if failed:
        raise UserError(f"the history of {counted(len(failed), 'signal')} broke off; {_GO_ON}")
    print(f"Next: plantwatch inspect {out} --recipe recipe.toml")


def _fresh_state(groups: Sequence[Group], bindings: Sequence[Binding], first: int, last: int) -> State:
    now = time.time_ns()
    if not 0 < first < now:
        raise UserError(f"--from: {format_time(first)} must be after 1970, and in the past")
    places = [(group.login.url, group.offset, len(group.bindings)) for group in groups]
    signals = [(asset, name, each.identity, each.range, each.sentinels) for asset, name, each in bindings]
    job = hashlib.sha256(msgspec.json.encode([first, last, places, signals])).hexdigest()
    return State(job, first, min(last, now) + 1, [0] * len(bindings), [each.signal.unit for each in bindings])


def _fetch_all(setup: Setup, groups: Sequence[Group], partial: Partial) -> tuple[dict[int, str], dict[int, str]]:
    """By signal: why the server has no history, and why it broke off."""
    refused: dict[int, str] = {}
    failed: dict[int, str] = {}
    context = setup.context(Clock(), probe=True)
    for group in groups:
        fetch = Fetch(group, partial, context)
        try:
            run_async(fetch.run())
        except (UserError, KeyboardInterrupt) as error:
            cause = f"source {group.source}: {error}" if isinstance(error, UserError) else "stopped"
            kept = f". What was pulled is kept: {_GO_ON}" if partial.state.rows else ""
            raise UserError(cause + kept) from None
        refused |= {signal: f"the server gives none ({cause})" for signal, cause in fetch.refused.items()}
        failed |= {signal: f"the server failed to give it all ({cause})" for signal, cause in fetch.failed.items()}
    return refused, failed


def _by_cause(names: Sequence[str], causes: dict[int, str]) -> list[str]:
    alike = defaultdict(list)
    for signal, cause in causes.items():
        alike[cause].append(names[signal])
    return [f"history of {listed(signals, 10)}: {cause}" for cause, signals in alike.items()]
