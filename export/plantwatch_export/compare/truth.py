"""What really happened: the user's file, or else what the history itself holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plantwatch.engine.arrays import Times
from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.task import Identity
from plantwatch.monitors.bundle import Manifest
from plantwatch_export.compare.tracks import Track, measured
from plantwatch_export.history import Tag
from plantwatch_export.learners.soft_sensor.samples import find_slips
from plantwatch_export.playing.playback import Playback
from plantwatch_export.playing.player import in_own_unit
from plantwatch_export.replay.truth import TrueColumns, TrueLabels, Truth
from plantwatch_export.terminal import counted, note


class Facts:
    """A `Truth` of labels, which knows more of numbers than a file does."""

    def __init__(
        self, playback: Playback, given: Truth | None, manifest: Manifest, monitors: Mapping[Identity, Monitor]
    ) -> None:
        self._playback, self._monitors = playback, monitors
        target = manifest.recipe.get("target")
        self._target = target if isinstance(target, str) and not manifest.outputs else None  # the column of labels
        assets = {"", *(asset for batch in playback.batches for asset in batch.assets)}
        columns = TrueColumns({run: each for run, each in playback.histories.items() if run in assets}, playback)
        self._sources: list[Truth] = [given, columns] if given else [columns]
        self._given = given
        self._labs: dict[tuple[str, str], dict[int, float | None]] = {}
        for each in playback.labs:  # a later result corrects or withdraws an earlier one
            self._labs.setdefault((each.asset, each.signal), {})[each.sample_time] = each.value

    def labels(self, asset: str, output: str, times: Times) -> TrueLabels | None:
        names = [self._target, output] if self._target and output == "label" else [output]
        found = (source.labels(asset, name, times) for source in self._sources for name in names)
        return next(filter(None, found), None)

    def numbers(self, asset: str, output: Field) -> Tag | None:
        return next(filter(None, (source.numbers(asset, output) for source in self._sources)), None)

    def finish(self) -> None:
        if self._given:
            self._given.finish()

    def of_output(self, track: Track, output: Field) -> Tag | None:
        """The user's values, else for a forecast what its input then did, else the lab's, else a column."""
        asset = track.identity.asset
        if self._given and (tag := self._given.numbers(asset, output)):
            return tag
        if (values := track.arrays.get(measured(output.name))) is not None:
            return Tag(track.times, values, np.zeros(len(values), np.uint8))[np.isfinite(values)]
        monitor = self._monitors.get(track.identity)
        signal = monitor.signal_for(output.name) if monitor else output.name
        return self._from_lab(asset, signal, output) or self.numbers(asset, replace(output, name=signal))

    def _from_lab(self, asset: str, signal: str, output: Field) -> Tag | None:
        standing = sorted(each for each in self._labs.get((asset, signal), {}).items() if each[1] is not None)
        if not standing:
            return None
        times = np.array([time for time, _ in standing], np.int64)
        values = np.array([value for _, value in standing], float)
        slips = find_slips(values, np.ones(len(values), bool))
        if slips.any():  # one of them would swamp the errors of both models
            count = counted(int(slips.sum()), "lab value")
            note(self._playback.notices, f"left out {count} of {signal} that may be a typing slip")
        tag = Tag(times, values, np.zeros(len(times), np.uint8), self._playback.signal(asset, signal).unit)
        return in_own_unit(tag[~slips], signal, Signal(unit=output.unit), self._playback.notices)
