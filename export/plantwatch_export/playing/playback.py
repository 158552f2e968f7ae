"""A config or a bare model, with its history and lab results, ready to play."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace as replace_field
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from plantwatch.config.assets import Assets, check_name
from plantwatch.config.plan import Plan, make_plan
from plantwatch.config.tasks import Tasks
from plantwatch.engine.align import Rows
from plantwatch.engine.events.event import Event
from plantwatch.engine.job import Job
from plantwatch.engine.log import LabResult
from plantwatch.engine.results import Results
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.task import Batch
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError
from plantwatch.values.progress import show_progress
from plantwatch.values.settings import convert
from plantwatch.values.times import NEVER, format_time
from plantwatch_export.history import History, ReadOptions, Source, read_history, read_runs
from plantwatch_export.history.files import as_file
from plantwatch_export.history.keys import SeveralRuns
from plantwatch_export.history.sources import is_recording
from plantwatch_export.history.types import Need
from plantwatch_export.playing.aligned import ONLY_RUN, TRAITS, Feeds, bare_block
from plantwatch_export.playing.labs import LabReader
from plantwatch_export.playing.needs import need_of_config, need_of_model
from plantwatch_export.playing.options import parse_span
from plantwatch_export.playing.player import Player, Tags, find_tags, span_of
from plantwatch_export.playing.recording import Recorded
from plantwatch_export.playing.runs import Run, Together, companies, separate_runs
from plantwatch_export.terminal import counted, note

Histories = Source | Mapping[str, Source]  # a mapping is by run
Lab = str | Path | pd.DataFrame
MakePlan = Callable[[list[Assets], list[str]], Plan]  # of blocks, and their keys in the file


class Playback:
    """Each run is played as if by itself, from its first sample to its last. A recording is played as it arrived."""

    def __init__(
        self,
        target: Path | Setup,
        history: Histories,
        options: ReadOptions,
        *,
        run_column: str | None = None,
        lab: Lab | None = None,
        lab_delay: int | None = None,
        between: tuple[str | None, str | None] = (None, None),
        tasks: Tasks | None = None,
    ) -> None:
        """Only the results `between` two times are given, but all that came before is played to get there.

        `tasks` makes the task of a bare model.
        """
        self.notices: list[str] = []
        self.histories: dict[str, History] = {}  # by asset, or one for all under the empty name
        self._tasks = tasks or Tasks()
        self.options, self._lab_delay = options, lab_delay
        self._runs: list[Run] = []
        self._blocks: dict[str, tuple[Assets, str]] = {}  # by asset: the table that it is in, and its key in the file
        self._recording: Recorded | None = None
        if isinstance(target, Path) and target.suffix.lower() != ".onnx":
            target = Setup.load(target)
        if isinstance(target, Setup) and options.timezone is None and target.config.timezone is not None:
            self.options = replace(options, timezone=target.config.timezone.key)
        self._span = parse_span(*between, self.options.timezone)
        if folder := recording_in(history):
            if isinstance(target, Setup) and not (run_column or lab is not None):
                recorded = Recorded(target, folder, self.options, self._span)
                if not recorded.needs_rows:
                    self._recording, self._plan, self._span = recorded, recorded.plan, recorded.span
                    note(self.notices, *recorded.notices)
                    return
            run_column = "asset"
        with as_file(lab) as lab_file:
            if isinstance(target, Setup):
                self._read_for_config(target, history, run_column, lab_file)
            else:
                self._read_for_model(target, history, run_column, lab_file)

    @cached_property
    def batches(self) -> list[Batch]:
        """Those of its results. Each run has its own."""
        if self._recording:
            return self._recording.batches
        return [batch for each in self._parts for batch in each.batches]

    def stored_events(self) -> list[Event]:
        """Those of a recording that no result tells of."""
        return self._recording.events if self._recording else []

    def players(self, until: int = NEVER) -> Iterator[Player]:
        """For the state that their engines end in. Runs of the same ticks have one player."""
        alike = defaultdict(list)
        for run in self._runs:
            alike[run.first, run.last, run.periods].append(run)
        for number, runs in enumerate(alike.values()):
            player = self._together(runs).player(until)
            player.report = partial(_show_progress, number, len(alike))
            yield player

    def __iter__(self) -> Iterator[Results]:
        """Blocks of results, in time order for each asset and monitor."""
        first, last = self._span
        played = self._recording or self._played(last)
        given = False
        for job, results in played:
            if results.times[0] < first or results.times[-1] > last:
                results = _cut(results, slice(*results.times.searchsorted([first, last + 1])))
            if not len(results.times):
                continue
            if job.error is not None:
                note(self.notices, f"{results.batch.name}: model_error: {job.error!r}"[:300])
            given = True
            yield results
        if not given and self._span != (-NEVER, NEVER):
            raise UserError(f"no tick lies between --from and --until{self._extent()}")

    def samples(self) -> tuple[Plan, Tags]:
        """What would be played, for a caller that has an engine of its own."""
        return self._plan, {key: tag for run in self._runs for key, tag in run.tags.items()}

    @property
    def labs(self) -> list[LabResult]:
        return [each for run in self._runs for each in run.labs]

    def signal(self, asset: str, name: str) -> Signal:
        """An asset's settings for a signal, or the defaults if it has none."""
        return self._plan.signal(asset, name) or Signal()

    @cached_property
    def _parts(self) -> list[Together]:
        return list(map(self._together, companies(self._runs)))

    def _together(self, runs: list[Run]) -> Together:
        assets = [asset for run in runs for asset in run.assets]
        return Together(runs, self._plan if len(assets) == len(self._plan.assets) else self._plan_of(assets))

    def _plan_of(self, assets: Iterable[str]) -> Plan:
        blocks, places = [], []
        for (block, place), names in groupby(assets, self._blocks.__getitem__):
            blocks.append(replace(block, names=list(names)))
            places.append(place)
        return self._make_plan(blocks, places)

    def _played(self, until: int) -> Iterator[tuple[Job, Results]]:
        for number, part in enumerate(self._parts):
            player = part.player(until)
            player.report = partial(_show_progress, number, len(self._parts))
            yield from part.run_by_run(player, until)

    def _extent(self) -> str:
        if not self._runs:
            return ""
        starts, ends = zip(*(span_of(run.tags, run.labs) for run in self._runs), strict=True)
        return f"; the history runs from {format_time(min(starts))} to {format_time(max(ends))}"

    def _read(self, history: Histories, run_column: str | None, need: Need) -> dict[str, History]:
        if isinstance(history, Mapping):
            runs = {str(run): read_history(source, self.options) for run, source in history.items()}
        else:
            runs = read_runs(history, run_column, self.options, need)
        for notices in {id(run.notices): run.notices for run in runs.values()}.values():  # those of one file share them
            note(self.notices, *notices)
        return runs

    def _lab_reader(self, path: Path | None) -> LabReader:
        return LabReader(path, self._lab_delay, self.options, self.notices)

    def _read_for_model(self, model: Path, history: Histories, run_column: str | None, lab: Path | None) -> None:
        tasks = self._tasks
        task = tasks(Monitor(model=model), {})  # a wrong model is reported before a long read
        feeds = convert(tasks.bundle(model).manifest.wiring, Feeds, key=f"{model}: wiring")
        inputs, lab_signals = ([each.name for each in some] for some in (task.inputs, task.lab_signals))
        need = need_of_model(feeds, task.period, inputs, lab_signals)
        runs = {run or ONLY_RUN: each for run, each in self._read(history, run_column, need).items()}
        runs = dict(zip(asset_names(list(runs)), runs.values(), strict=True))
        labs = self._lab_reader(lab).for_model(model, tasks, runs)
        names = {each.signal for each in labs}
        self.histories = runs
        for asset, run in runs.items():
            self._blocks[asset] = replace(bare_block(model, tasks, asset, run, names), names=[]), ""
        self._make_plan: MakePlan = lambda blocks, places: make_plan(blocks, TRAITS, tasks)
        self._plan = self._plan_of(runs)
        self._runs = separate_runs(self._plan, find_tags(self._plan, runs, labs, self.notices), labs)

    def _read_for_config(self, setup: Setup, history: Histories, run_column: str | None, lab: Path | None) -> None:
        self._plan = plan = setup.plan(from_file=True)  # a wrong config is reported before a long read
        try:
            runs = self._read(history, run_column, need_of_config(plan))
        except SeveralRuns as several:
            if several.column != "asset":  # as `pull` writes it
                raise
            runs = self._read(history, several.column, need_of_config(plan))
        self.histories = runs
        if list(runs) == [""]:
            labs = self._lab_reader(lab).for_config(setup, plan, runs)
            tasks = [batch.common for batch in plan.batches]
            self._runs = [Run.of(list(plan.assets), tasks, find_tags(plan, runs[""], labs, self.notices), labs)]
            return

        owners = {asset: owner for owner in zip(setup.blocks, setup.places, strict=True) for asset in owner[0].names}
        if len(owners) == 1 and not owners.keys() & runs.keys():  # recordings of the one asset
            runs = dict(zip(asset_names(list(runs)), runs.values(), strict=True))
            self.histories = runs
            owners = dict.fromkeys(runs, *owners.values())
        played = [asset for asset in runs if asset in owners]
        if not played:
            raise UserError(
                f"no run ({_some(list(runs))}) is named after an asset of {setup.path} ({_some(list(owners))})"
            )
        for left, what in (([*owners.keys() - runs.keys()], "asset"), ([*runs.keys() - owners.keys()], "run")):
            if left:
                note(
                    self.notices, f"left out {counted(len(left), what)} without a match by name: {_some(sorted(left))}"
                )

        self._blocks = owners
        self._make_plan = lambda blocks, places: replace_field(setup, blocks=blocks, places=places).plan(from_file=True)
        self._plan = plan = self._plan_of(played)
        labs = self._lab_reader(lab).for_config(setup, plan, runs)
        self._runs = separate_runs(plan, find_tags(plan, runs, labs, self.notices), labs)


def _show_progress(done: int, count: int, share: float) -> None:
    """`share` is of the next of `count` parts."""
    show_progress((done + share) / count, "playing the history")


def _cut(results: Results, ticks: slice) -> Results:
    firing = results.firing and results.firing._replace(fired=results.firing.fired[ticks])
    rows = results.inputs
    return replace_field(
        results,
        times=results.times[ticks],
        verdicts=results.verdicts[ticks],
        progress=results.progress[ticks],
        values={name: each[ticks] for name, each in results.values.items()},
        firing=firing,
        inputs=rows and Rows(rows.times[ticks], rows.values[ticks], rows.verdicts[ticks]),
    )


def recording_in(history: Histories) -> Path | None:
    """The history, if it is a daemon's recording."""
    lone = history[0] if isinstance(history, list | tuple) and len(history) == 1 else history
    return Path(lone) if isinstance(lone, str | Path) and is_recording(Path(lone)) else None


def asset_name(run: str) -> str:
    """A run's name without the marks that MQTT gives a meaning."""
    return run.translate(str.maketrans("/+#", "___"))


def asset_names(runs: list[str]) -> list[str]:
    names = list(map(asset_name, runs))
    for name in names:
        check_name(name)
    if len(set(names)) < len(names):
        raise UserError("two runs differ only in / + or #, which an asset's name cannot hold; rename one")
    return names


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
