"""`plantwatch seed`: fill a config's windows from history, so that a long window need not be waited for."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from plantwatch.config.shard import Shard
from plantwatch.engine.core import Engine
from plantwatch.engine.quality import BAD, FIRST_BAD
from plantwatch.engine.runner import Runner
from plantwatch.engine.snapshot import Snapshot, Table
from plantwatch.engine.window import Ring
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.layout import check_layout, claim
from plantwatch.state.granted import read_granted
from plantwatch.state.journal import write_checkpoint
from plantwatch.state.lock import in_use, locked
from plantwatch.state.recover import recover
from plantwatch.values.errors import UserError
from plantwatch.values.progress import progress_bar
from plantwatch.values.times import MINUTE, SECOND, format_time
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.options import HistoryFiles, RunColumn, with_read_options
from plantwatch_export.history.sources import is_recording
from plantwatch_export.history.times import lacks_zone
from plantwatch_export.playing.options import LabDelay, LabPath, parse_delay
from plantwatch_export.playing.playback import Playback
from plantwatch_export.playing.player import span_of
from plantwatch_export.seed.live import hand_over, history_for
from plantwatch_export.terminal import about, counted, print_notices, table

MOST_AHEAD = 5 * MINUTE  # a historian's clock may differ from ours, but not by a time zone


@with_read_options
def seed_command(
    config: Annotated[Path, typer.Argument(help="The daemon's config. The daemon may be running.")],
    history: HistoryFiles,
    run_column: RunColumn = None,
    lab: LabPath = None,
    lab_delay: LabDelay = None,
    shard: Annotated[str | None, typer.Option(help="Seed only instance I of N, like 0/3.")] = None,
    *,
    options: ReadOptions,
) -> None:
    """Fill a config's windows from history that reaches up to now."""
    with progress_bar("loading the config"):
        setup = Setup.load(config, Shard.parse(shard) if shard else None)
    if len(history) == 1 and is_recording(history[0]):
        run_column = "asset"  # a recording, read as history
    check_layout(setup)
    running, delay = in_use(setup.state_dir), parse_delay(lab_delay)
    if running and (lab or lab_delay):
        raise UserError("a running daemon uses its own lab results; leave out --lab and --lab-delay, or stop it first")
    with progress_bar("loading the models"):
        playback = Playback(setup, history, options, run_column=run_column, lab=lab, lab_delay=0 if running else delay)
        if lacks_zone(playback.notices):  # hours out, it would fill the windows with the wrong rows
            raise UserError('the history\'s times have no zone; give --timezone, such as "Europe/Berlin" or "UTC"')
        if running:
            outcome = _seed_running(setup, playback, time.time_ns())
        else:
            with locked(setup.state_dir):
                claim(setup)
                outcome = _describe(seed(setup, playback, time.time_ns()), setup)
    print_notices(playback.notices)
    print(outcome)


def _seed_running(setup: Setup, playback: Playback, now: int) -> str:
    plan, tags = playback.samples()
    newest = span_of(tags, [])[1]
    _check_not_ahead(newest, now)
    history = history_for(plan, tags, now)
    if history is None:
        raise _too_old(newest)
    if values := hand_over(setup.state_dir, plan, history):
        return f"The running daemon has put {counted(values, 'value')} into its windows. They count from its next tick."
    return "The running daemon's windows lack nothing that this history has."


def _check_not_ahead(newest: int, now: int) -> None:
    if newest > now + MOST_AHEAD:
        raise UserError(f"the history runs into the future, to {format_time(newest)}; set its zone with --timezone")


def _too_old(newest: int) -> UserError:
    return UserError(
        f"the history ends at {format_time(newest)}, and no usable sample of it falls in a window that ends now; "
        "export it up to the present, and check --timezone"
    )


def _describe(engine: Engine, setup: Setup) -> str:
    header = "monitor", "assets", "rows in the window", "if the daemon starts now"
    outlook = table(header, [row for runner in engine.runners.values() for row in _outlook(runner)], left=4)
    return f"{outlook}\n\nSeeded {setup.state_dir}. Time until the daemon starts counts as missing rows."


def seed(setup: Setup, playback: Playback, now: int) -> Engine:
    """Write the state as of `now`. History fills only the rows that the daemon lacks. The caller holds the lock.

    Only windows, unfinished means and what tasks have learned are taken from history, never a signal's present value:
    a result is not good until the live sources have spoken.
    """
    plan = setup.plan(read_granted(setup.state_dir))
    lateness = max(batch.lateness for batch in plan.batches)
    stored: list[Table] = []
    held: list[Table] = []
    if recovered := recover(setup.state_dir, plan):
        now = max(now, recovered[0].now + lateness)  # no tick that was published may come again
        held, stored = _split(recovered[0])
    played: list[Table] = []
    newest = 0
    for player in playback.players(until=now - lateness):
        newest = max(newest, player.newest)
        _check_not_ahead(newest, now)
        deque(player, maxlen=0)
        for runner in player.engine.runners.values():
            played += [runner.save_ring(), *runner.save_stages()]
        held += _split(player.engine)[0]

    own, seeded = Engine(plan.circuit, now, stored), Engine(plan.circuit, now, played)
    merged = [table for batch in plan.batches for table in _merge(own.runners[batch], seeded.runners[batch])]
    fills = any((runner.save_ring().columns["reasons"] < FIRST_BAD).any() for runner in seeded.runners.values())
    if not fills:
        raise _too_old(newest)
    begun = [_carry_means(each, held) for each in _split(own)[0]]
    engine = Engine(plan.circuit, now, begun + merged + stored)
    write_checkpoint(setup.state_dir, plan, engine)
    return engine


def _merge(own: Runner, seeded: Runner) -> Iterator[Table]:
    """A task that has run on a full window keeps what it has learnt live, unless history taught a stage more."""
    ring = own.save_ring()
    yield _fill(ring, seeded.save_ring())
    fresh = np.isnan(ring.columns["values"]).reshape(len(own.batch.assets), -1).any(axis=1)
    live, played = own.pipeline.states, seeded.pipeline.states
    for stage in own.pipeline.stages:
        fresh = fresh | stage.knows_more(played[stage.name], live[stage.name])
    for each in seeded.save_stages():  # of two tables that hold an asset, the first counts
        columns = {name: column[fresh] for name, column in each.columns.items()}
        yield each._replace(keys=each.keys[fresh], columns=columns)
    yield from own.save_stages()


def _split(engine: Engine) -> tuple[list[Table], list[Table]]:
    """The aligners' tables, and the others."""
    tables = engine.snapshot()
    held = [each for each in tables if each.name.startswith("held/")]
    return held, [each for each in tables if not each.name.startswith("held/")]


def _carry_means(table: Table, others: list[Table]) -> Table:
    """An aligner's table with the means of its present period, each from the other table that covers most of it."""
    period, sums = int(table.name.removeprefix("held/")), table.columns["sums"].copy()  # [channels, 3 or 0]
    for other in others:
        if sums.size and other.columns["sums"].size and other.time // period == table.time // period:
            for _, mine, theirs in Snapshot([other]).find(table.name, table.keys):
                found = other.columns["sums"][theirs]
                sums[mine] = np.where(found[:, 1:2] > sums[mine, 1:2], found, sums[mine])
    return table._replace(columns=table.columns | {"sums": sums})


def _fill(ring: Table, seeded: Table) -> Table:
    """A ring `[assets x inputs, steps]` with its missing rows taken from another."""
    own, theirs = ring.columns, seeded.columns
    taken = (own["reasons"] >= FIRST_BAD) & ((theirs["reasons"] < FIRST_BAD) | np.isnan(own["values"]))
    values, reasons = (np.where(taken, theirs[name], own[name]) for name in ("values", "reasons"))
    latest = np.maximum.accumulate(np.where(reasons < FIRST_BAD, np.arange(reasons.shape[1]), -1), axis=1)
    held = np.where(latest < 0, values, np.take_along_axis(values, latest, axis=1))  # a missing row repeats the last
    return ring._replace(columns=own | {"values": held, "reasons": reasons})


def _outlook(runner: Runner) -> Iterator[tuple[str, str, str, str]]:
    """Try a copy of the ring on a window of good rows to come."""
    batch, stored = runner.batch, runner.save_ring().columns
    steps, shape = batch.common.window, (batch.common.window, *runner.wiring.inputs.shape)
    no_range = np.full((shape[1], 2, shape[2]), np.nan)
    bears_gaps = batch.each(lambda task: task.bears_gaps, bool)
    ring = Ring(steps, no_range, np.zeros(shape[1:], np.int32), np.float32, (), bears_gaps)
    ring.load(stored["values"], stored["reasons"])
    verdicts = ring.push(np.zeros(shape), np.zeros(shape, np.int32)).verdicts  # [ticks, assets]
    rows = (stored["reasons"] < FIRST_BAD).reshape(*shape[1:], steps).all(axis=1).sum(axis=1)
    alike = defaultdict(list)
    for asset, *state in zip(
        batch.assets, rows, (verdicts >= BAD).sum(axis=0), (verdicts > 0).sum(axis=0), strict=True
    ):
        alike[tuple(state)].append(asset)
    for (filled, bad, not_good), assets in alike.items():
        waits = [
            f"{word} for {about(ticks * batch.period / SECOND)}"
            for word, ticks in (("bad", bad), ("uncertain", not_good - bad))
            if ticks
        ]
        who = assets[0] + f" and {len(assets) - 1:,} more" * (len(assets) > 1)
        yield batch.name, who, f"{filled:,} of {steps:,}", ", then ".join(waits) or "ready"
