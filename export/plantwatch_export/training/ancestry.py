"""Where a bundle comes from: its recipe, the history that it learns, and the model that it replaces."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags
from plantwatch.engine.log import LabResult
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle, Manifest, TrainedOn
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, NEVER, format_time
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.history import History
from plantwatch_export.learners.base import Judgement, Reader
from plantwatch_export.playing.seen import note_run
from plantwatch_export.training.carried import carry
from plantwatch_export.training.previous import Previous

HELD_SHARE = 0.2
LONGEST_HELD = 30 * DAY


class Ancestry:
    """With `from_bundle`, the newest history is held back by default, so that `compare` has some that is unseen."""

    def __init__(self, learner: Reader[Any], notices: Sequence[str] = (), *, from_bundle: bool = False) -> None:
        self._learner, self._notices = learner, notices
        recipe = self._recipe = learner.recipe
        self.previous = recipe.previous and Previous(recipe, recipe.previous)
        self._holds_by_default = from_bundle and (recipe.learns_test_part or not recipe.split.test)
        self._trained_on: list[TrainedOn] = []
        self._end = -NEVER

    def as_before(self, runs: Mapping[str, History], *, alone: bool) -> dict[str, History]:
        """The runs, with the names that the previous model knew. `alone` is for the only run of a history."""
        if not self.previous:
            return dict(runs)
        names = self.previous.names_for(list(runs)) if alone else list(runs)
        return {name: self.previous.with_columns(name, run) for name, run in zip(names, runs.values(), strict=True)}

    def screen(self, data: Dataset, labs: Mapping[str, Sequence[LabResult]]) -> Dataset:
        """With the ticks withheld that are kept for a comparison, or that the previous model does not call healthy."""
        data.notices.extend(self._notices)
        self._end = max(self._end, int(data.time.max(initial=-NEVER)))
        withheld = self._held_back(data)
        if self.previous:
            runs = zip(data.runs, data.histories, data.aligned, strict=True)
            alarmed = [self.previous.alarmed(run, history, labs[run], own.times) for run, history, own in runs]
            withheld |= self.previous.withhold(np.concatenate(alarmed) & self._learner.presumed_healthy(data))
        return replace(data, withheld=withheld)

    def note(self, data: Dataset, used: Flags, rows: NDArray[np.float32]) -> None:
        """That the model learns the `used` ticks of these `rows: [ticks, inputs]`."""
        runs = zip(data.runs, data.spans, strict=True)
        self._trained_on += [note_run(run, data.time[at], used[at], rows[at]) for run, at in runs if used[at].any()]

    def pack(
        self, graph: bytes, manifest: Manifest, windows: NDArray[np.float32], judgement: Judgement
    ) -> tuple[bytes, Bundle, Judgement]:
        """The bundle's file, the same loaded, and the judgement with what the previous model adds to it."""
        own = {"recipe": carry(self._recipe, self._end), "trained_on": tuple(self._trained_on)}
        data = bundle.pack(graph, msgspec.structs.replace(manifest, **own), windows)
        loaded = Bundle(data)
        return data, loaded, self.previous.retell(judgement, loaded) if self.previous else judgement

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A refusal says so if most of the history was left out."""
        try:
            yield
        except UserError as error:
            raise UserError(f"{error}{self.previous.advice if self.previous else ''}") from None

    def _held_back(self, data: Dataset) -> Flags:
        held = self._recipe.hold_back
        if held is None and self._holds_by_default and len(data):
            held = min(int(HELD_SHARE * np.ptp(data.time)), LONGEST_HELD)
        if not held or not len(data):
            return np.zeros(len(data), bool)
        newest: Flags = data.time > data.time.max() - held
        if newest.all():
            raise UserError("hold_back: holds back the whole history; shorten it, or give more history")
        if not self._trained_on:  # once, not for each machine
            since = format_time(int(data.time[newest].min()))
            data.notices.append(f"the history from {since} is held back, so that `plantwatch compare` can judge on it")
        return newest
