"""A daemon's recording, played again as it arrived."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from plantwatch.config.plan import Plan
from plantwatch.engine.events.event import Event
from plantwatch.engine.job import Job
from plantwatch.engine.results import Results
from plantwatch.runtime.setup import Setup
from plantwatch.state.granted import read_granted
from plantwatch.state.past.event_store import Filter
from plantwatch.state.recover import redo, restore
from plantwatch.values.errors import UserError, at
from plantwatch.values.progress import with_progress
from plantwatch.values.times import NEVER, format_time
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.recorded.contents import Contents, SampleFile, select
from plantwatch_export.history.recorded.samples import read_file
from plantwatch_export.history.recording import check_assets, chosen_span


class _Stretch(NamedTuple):
    plan: Plan
    files: list[SampleFile]


class Recorded:
    """With the config that ran, its results are those that the daemon published."""

    def __init__(self, setup: Setup, state_dir: Path, options: ReadOptions, span: tuple[int, int]) -> None:
        """`span` holds the first and last times that are asked for."""
        self._setup = setup
        self._plans = dict[object, Plan]()
        with at(state_dir):
            self._contents = contents = Contents(state_dir)
            check_assets(options.asset, contents.signals if options.asset else {})
            since, before = chosen_span(contents, options)
        self._assets = frozenset(options.asset or (asset for block in setup.blocks for asset in block.names))
        self.span = first, last = max(span[0], since), min(span[1], before - 1)
        self.notices = list(contents.notices)

        start = min((each.head.now for each in contents.samples), default=NEVER)
        self.needs_rows = not contents.samples or (-NEVER < first < start and contents.rows_reach_further)
        if first == -NEVER and contents.rows_reach_further:
            self.notices.append(
                f"the recording's samples begin at {format_time(start)}; with an earlier --from, its rows are played"
            )
        self.plan = self._plan_of(self._assets, contents.folders[0])
        # A tick closes after its time, so a later file may still give it.
        last += max((batch.lateness for batch in self.plan.batches), default=0)
        files = [each for each in contents.samples if each.end >= since and each.head.now <= last]
        self._stretches = list(self._stretches_of(files))
        self.batches = list(dict.fromkeys(batch for each in self._stretches for batch in each.plan.batches))
        # No sample tells of an outage of a sink or a change of model, so these are the ones that the daemon stored.
        self.events = [event for each in self._stretches for event in self._stored_events(each)]
        if not (self.batches or self.needs_rows or self.span != (-NEVER, NEVER)):
            raise UserError(f"{state_dir}: the recording has none of the assets of {setup.path}")

    def __iter__(self) -> Iterator[tuple[Job, Results]]:
        paths = [(plan, file.path) for plan, files in self._stretches for file in files]
        for plan, own in groupby(with_progress(paths, "playing the recording"), lambda each: each[0]):
            yield from play_files(plan, (path for _, path in own))

    def _stored_events(self, stretch: _Stretch) -> Iterator[Event]:
        monitors = {None, *(batch.name for batch in stretch.plan.batches)}
        start = max(stretch.files[0].head.now, self.span[0])
        where, values = Filter(kinds=["link", "model"], start=start, end=self.span[1]).sql()
        path = stretch.files[0].folder / "past" / "events.sqlite"
        try:
            rows = select(path, f"SELECT data FROM event WHERE {where}", *values)
        except UserError as error:
            self.notices.append(f"link and model events are left out: {error}")
            return
        for event in (msgspec.msgpack.decode(data, type=Event) for (data,) in rows):
            assets = [event.asset] if event.asset else event.assets
            if event.monitor in monitors and not (assets and self._assets.isdisjoint(assets)):
                yield event

    def _stretches_of(self, files: list[SampleFile]) -> Iterator[_Stretch]:
        """A shard has only some of the config's assets, and after a `reshard`, which is a break, others."""
        unbroken: list[list[SampleFile]] = []
        for file in files:
            if not (unbroken and file.head.continues and unbroken[-1][0].folder == file.folder):
                unbroken.append([])
            unbroken[-1].append(file)
        for some in sorted(unbroken, key=lambda each: each[0].head.now):
            heads = {bytes(file.head.identities): file.head for file in some}.values()
            own = self._assets & {asset for head in heads for assets, _ in head.blocks for asset in assets}
            sharded = len(self._contents.folders) > 1 or some[0].folder.match("shard-*")
            if own:
                yield _Stretch(self._plan_of(own if sharded else self._assets, some[0].folder), some)

    def _plan_of(self, assets: frozenset[str], folder: Path) -> Plan:
        granted = read_granted(folder)
        if (key := (assets, *granted.items())) not in self._plans:
            blocks = [
                msgspec.structs.replace(block, names=[each for each in block.names if each in assets])
                for block in self._setup.blocks
            ]
            self._plans[key] = replace(self._setup, blocks=blocks).plan(granted)
        return self._plans[key]


def play_files(plan: Plan, paths: Iterable[Path]) -> Iterator[tuple[Job, Results]]:
    engine = None
    for checkpoint, steps in filter(None, map(read_file, paths)):
        if engine is None or not checkpoint.continues or checkpoint.now != engine.now:
            engine = restore(plan, checkpoint)
        yield from redo(engine, checkpoint, steps)
