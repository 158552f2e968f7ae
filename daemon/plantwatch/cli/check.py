"""`plantwatch check`"""

import asyncio
import logging
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from plantwatch.config.plan import Plan
from plantwatch.connectors.advice import Advice, config_lines
from plantwatch.engine.core import Engine
from plantwatch.engine.log import FIRST
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.engine.task import Task
from plantwatch.engine.window import allowed_range
from plantwatch.runtime.logs import set_up_logging
from plantwatch.runtime.loop import run_async
from plantwatch.runtime.setup import Setup
from plantwatch.values.clock import Clock
from plantwatch.values.errors import at
from plantwatch.values.progress import progress_bar
from plantwatch.values.quality import Status
from plantwatch.values.text import listed
from plantwatch.values.times import MINUTE, SECOND, Duration, format_duration

MOST_ROWS = 200


def check_command(
    config: Annotated[Path, typer.Argument(help="The config file.")],
    connect: Annotated[bool, typer.Option("--connect", help="Listen to the sources, and show every signal.")] = False,
    wait: Annotated[str, typer.Option(help="The longest that --connect listens, like 30s.")] = "12s",
) -> None:
    """Validate a config and self-test its models. With --connect, exit with 1 unless every signal is good."""
    set_up_logging(level=logging.WARNING)
    with progress_bar("checking the config"):
        setup = Setup.load(config)
        clock = Clock()
        setup.require_sources()
        plan = setup.plan()
        setup.links(plan, clock)
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    monitors = Table("monitor", "kind", "model", "assets", "period", "window", box=None)
    for batch in islice((part for whole in plan.batches for part in whole.by_task()), MOST_ROWS):
        task = batch.common
        assets = str(len(batch.assets))
        monitors.add_row(batch.name, task.kind, task.id, assets, format_duration(task.period), str(task.window))
    console.print(monitors)
    for wiring in plan.circuit.wirings:
        batch = wiring.batch
        taps = Counter(tap.name for tap in wiring.lab_taps)
        for name in (each for each in batch.common.lab_targets if taps[each] < len(batch.assets)):
            some = " on some assets" if taps[name] else ""
            console.print(f'{batch.name} will run uncorrected{some}: add a signal "{name}" from a lab source.')
    for line in [*_cannot_alarm(plan, clock.now()), *plan.shadow_notices]:
        console.print(line, soft_wrap=True)
    console.print(f"\n{config} is valid.")
    if connect:
        with at("--wait"):
            limit = Duration.parse(f"{wait}s" if wait[-1:].isdigit() else wait)
        listener = _Listener(setup, plan, clock)
        with progress_bar(f"listening for up to {format_duration(limit)}"):
            set_up_logging(level=logging.WARNING)  # anew, so that warnings are printed above the bar
            run_async(listener.listen(limit))
        signals_good = listener.show_signals(console)
        sources_good = listener.show_sources(console)
        if not (signals_good and sources_good):
            raise typer.Exit(1)


def _cannot_alarm(plan: Plan, now: int) -> Iterator[str]:
    alike = defaultdict(list)
    for batch in plan.published:
        for number, asset in enumerate(batch.assets):
            if why := batch.task_of(number).cannot_alarm(asset, now):
                alike[batch.name, why].append(asset)
    for (monitor, why), assets in alike.items():
        yield f"{monitor} cannot alarm yet on {listed(assets, MOST_ROWS)}: {why}."


class _Listener:
    """Judges what it hears with the engine's own intake, and runs no tick."""

    def __init__(self, setup: Setup, plan: Plan, clock: Clock) -> None:
        self._setup, self._plan, self._clock = setup, plan, clock
        self._links = setup.links(plan, clock, probe=True)
        self._engine = Engine(plan.circuit, clock.now())
        self._heard = np.zeros(len(plan.circuit.keys), np.int64)  # the time of each channel's latest sample
        self._lateness = setup.lateness()

    async def listen(self, limit: int) -> None:
        links = self._links
        started = time.monotonic_ns()
        wanted = np.concatenate([[], *links.channels.values()]).astype(np.intp)
        wanted = wanted[~self._plan.circuit.rules.lab[wanted]]
        links.start()
        while (waited := time.monotonic_ns() - started) < limit:
            await asyncio.sleep(0.25)
            samples, labs = links.drain()
            if samples:
                self._engine.feed(samples)
                values = (samples.status & ~np.uint8(FIRST)) <= Status.BAD
                self._heard[samples.channel[values]] = samples.time[values]
            for lab in labs:
                channel = self._plan.circuit.lab_channels[lab.asset, lab.signal]
                self._heard[channel] = max(self._heard[channel], lab.sample_time)
            self._engine.feed_labs(labs)
            self._engine.release_labs(self._clock.now())
            self._lateness = self._setup.lateness(links.granted)
            timely = not any(each.timing.advice(self._lateness[name]) for name, each in links.sources.items())
            if waited > 2 * SECOND and self._heard[wanted].all() and timely:
                break
        self._now, self._current = self._clock.now(), self._engine.current()
        self._details = {name: each.link.detail for name, each in links.sources.items()}
        self._all_up = all(each.link.up for each in links.sources.values())
        await links.stop(3)

    def show_signals(self, console: Console) -> bool:
        current = self._current
        ranges = self._training_ranges()
        reasons = reason_of(np.where(self._now > current.expires, current.lapse, current.verdict))
        problems = {
            int(self._links.channels[name][index]): problem
            for name, source in self._links.sources.items()
            for index, problem in source.link.problems.items()
        }
        good: list[list[str]] = []
        others: list[list[str]] = []
        for channel, (asset, name, signal) in enumerate(self._plan.channels()):
            if signal.source is None:
                continue
            reason = Reason(reasons[channel])
            value = current.value[channel]
            heard = self._heard[channel]
            low, high, least, most = ranges.get(channel, [np.nan] * 4)
            if reason == Reason.GOOD and (value < least or value > most):
                reason = Reason.OUT_OF_TRAINING_RANGE
                problems[channel] = "is it the right tag, in the right unit?"
            note = reason.text if heard or reason == Reason.LINK_DOWN else "nothing heard"
            offset = self._links.sources[signal.source].link.measured_offset
            row = [
                *(asset, name, f"{value:.6g}" if np.isfinite(value) else "", signal.unit or "", reason.quality),
                f"{(self._now - heard) / SECOND:.1f}s" if heard else "",
                "" if offset is None else f"{offset / SECOND:+.1f}s",
                f"{low:.4g} to {high:.4g}" if np.isfinite(low) else "",
                ": ".join(filter(None, [note, problems.get(channel)])),
            ]
            no_result_yet = self._plan.circuit.rules.lab[channel] and not heard
            (others if reason and not no_result_yet else good).append(row)
        table = Table("asset", "signal", "value", "unit", "quality", "age", "clock offset", "trained on", "", box=None)
        for row in (others + good)[:MOST_ROWS]:
            table.add_row(*row, style={"good": None, "uncertain": "yellow", "bad": "red"}[row[4]])
        total = len(good) + len(others)
        shown = f"; the first {MOST_ROWS} are shown" if total > MOST_ROWS else ""
        console.print("", table, f"\n{len(others)} of {total} signals need attention{shown}.")
        return not others

    def show_sources(self, console: Console) -> bool:
        good = self._all_up
        for name, source in self._links.sources.items():
            line = self._details[name] or "connected"
            if span := source.timing.span():
                line += f"; samples arrive {span[0]:.2f} to {span[1]:.2f} s after their time"
            advice = source.timing.advice(self._lateness[name])
            good &= not advice
            console.print(f"source {name}: {line}", *self._advice_lines(name, advice), sep="\n", soft_wrap=True)
        return good

    def _advice_lines(self, source: str, advice: list[Advice]) -> list[str]:
        lines = [f"  {each.cause}. {each.caution}".rstrip() for each in advice[:MOST_ROWS]]
        if tables := config_lines(advice):
            lines += ["Add this to the config. Where it has the table already, set the keys there.", *tables]
        # Only MQTT has times without a zone, and the config's timezone would move those of its other sources too.
        mqtt = [name for name, each in self._setup.config.sources.items() if each.kind == "mqtt"]
        offsets = [each.source_offset * SECOND for each in advice] if mqtt == [source] else []
        if any(abs(offset) > 20 * MINUTE and abs(math.remainder(offset, 15 * MINUTE)) < MINUTE for offset in offsets):
            lines.append(
                "# That looks like a time zone. If its times are text without a zone, set the config's timezone "
                'instead, such as "Europe/Berlin": an offset goes wrong when daylight saving changes.'
            )
        return lines

    def _training_ranges(self) -> dict[int, list[float]]:
        """By channel and in its own unit: the range in training, and the range that is not yet far outside it."""
        ranges: dict[int, list[float]] = {}
        for wiring in self._plan.circuit.wirings:
            ends = wiring.batch.each(_ranges).swapaxes(0, 1)
            own = (ends - wiring.offset) / wiring.scale  # [4, assets, inputs]
            known = np.isfinite(own[0])
            ranges |= dict(zip(wiring.inputs[known].tolist(), own[:, known].T.tolist(), strict=True))
        return ranges


def _ranges(task: Task) -> list[Any]:
    return [[each.low for each in task.inputs], [each.high for each in task.inputs], *allowed_range(task.inputs)]
