"""The lab results of a replay: from a lab file, or else from a column of the history."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from plantwatch.config.bindings import Binding, bindings_by_source
from plantwatch.config.plan import Plan
from plantwatch.config.tasks import Tasks
from plantwatch.connectors.lab.file import LabFile, read_lab_file
from plantwatch.connectors.lab.source import LabSettings
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError, at
from plantwatch.values.settings import convert
from plantwatch.values.zones import named_zone
from plantwatch_export.history import History, ReadOptions
from plantwatch_export.history.times import check_zones
from plantwatch_export.playing.aligned import LAB, Feeds
from plantwatch_export.playing.player import find_tag, in_own_unit, measured
from plantwatch_export.terminal import note


@dataclass(frozen=True)
class LabReader:
    path: Path | None  # of --lab
    delay: int | None  # of --lab-delay
    options: ReadOptions
    notices: list[str]  # those of the history so far; it adds its own

    def for_model(self, model: Path, tasks: Tasks, runs: Mapping[str, History]) -> list[LabResult]:
        """`runs` is by asset."""
        task = tasks(Monitor(model=model), {})
        signals = defaultdict(Signal, convert(tasks.bundle(model).manifest.wiring, Feeds).signals)
        if self.path is None:
            results = []
            for (asset, run), each in product(runs.items(), [*task.inputs, *task.lab_signals]):
                signal = signals[each.name]
                recorded = run.lab_results(asset, each.name, signal)
                if recorded or each not in task.lab_signals:
                    results += recorded
                else:
                    results += self._from_column(Binding(asset, each.name, signal), run)
            return results
        first = next(iter(runs.values()))
        wanted = list(task.lab_signals)
        for each in task.inputs:
            signal = signals[each.name]
            absent = not signal.monitor and not first.find(signal.column or each.name) and not first.find(each.name)
            if signal.source == LAB or absent:
                wanted.append(each)
        if not wanted:
            raise UserError(f"{model}: takes no lab results; leave out --lab")
        bindings = [
            Binding(asset, each.name, replace(signals[each.name], unit=signals[each.name].unit or each.unit))
            for asset, each in product(runs, wanted)
        ]
        day_first = self.options.day_first
        file = read_lab_file(self.path, bindings, timezone=self._zone, day_first=day_first, lab_delay=self.delay)
        check_zones(self.notices, file.notices)
        note(self.notices, *file.notices)
        return file.results

    def for_config(self, setup: Setup, plan: Plan, runs: Mapping[str, History]) -> list[LabResult]:
        """`runs` is by asset, or holds one history for all under the empty name."""
        files: list[LabFile] = []
        from_labs: list[Binding] = []
        results: list[LabResult] = []
        for name, (_, bindings) in bindings_by_source(plan).items():
            if isinstance(source := setup.config.sources[name], LabSettings):
                from_labs += bindings
                own = (each for each in bindings if each.asset in runs and self.path is None)
                if recorded := [result for each in own for result in runs[each.asset].lab_results(*each)]:
                    results += recorded  # the daemon has stored those of the source's file too
                    continue
                if source.day_first is None:
                    source = replace(source, day_first=self.options.day_first)
                files.append(source.read_history(bindings, self.path, self._zone, self.delay))
                if files[-1].results:
                    check_zones(self.notices, files[-1].notices)
                note(self.notices, *files[-1].notices)
        if self.path is not None and not files:
            raise UserError(f'{setup.path}: has no signal from a source of kind = "lab"; add one, or leave out --lab')
        results += [result for file in files for result in file.results]
        filed = {(each.asset, each.signal) for each in results}
        taps = ((tap, wiring.batch.common) for wiring in plan.circuit.wirings for tap in wiring.lab_taps)
        corrects = {tap.channel for tap, task in taps if tap.name in task.lab_targets}
        targets = {key for key, channel in plan.circuit.lab_channels.items() if channel in corrects}
        unfiled = [each for each in from_labs if each[:2] in targets and each[:2] not in filed]
        counts = Counter(each.name for each in unfiled)
        for each in unfiled:
            alone = "" not in runs or counts[each.name] == 1
            results += self._from_column(each, runs.get(each.asset) or runs[""], alone)
        return sorted(results, key=lambda each: each.reported_time)

    def _from_column(self, wanted: Binding, history: History, alone: bool = True) -> list[LabResult]:
        """Without a lab file, a soft sensor's target may be a column of the history, as it may in a recipe."""
        asset, name, signal = wanted
        try:
            tag = in_own_unit(find_tag(history, asset, name, signal, alone), name, signal, self.notices)
        except UserError:
            note(self.notices, f"no lab result corrects the estimate of {name}; give the lab's file with --lab")
            return []
        if self.delay is None:
            note(
                self.notices,
                f"the column of {name} corrects no estimate until --lab-delay says how late lab results are",
            )
            return []
        tag = measured(tag, signal)
        rows = zip(tag.time.tolist(), tag.value.tolist(), strict=True)
        return [LabResult(asset, name, time, time + self.delay, value) for time, value in rows]

    @property
    def _zone(self) -> tzinfo | None:
        with at("timezone"):
            return None if self.options.timezone is None else named_zone(self.options.timezone)
