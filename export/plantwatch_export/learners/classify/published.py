"""What the daemon would publish for some examples, with given settings for the heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from torch import nn

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.label.head import UNKNOWN, Head
from plantwatch.monitors.tasks.classify import Classify, Details
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.export import export
from plantwatch_export.playing.scores import Labelled, LabelScore

RESTARTS = 4  # windows' lengths from one restart to the next


@dataclass(frozen=True, kw_only=True)
class Published:
    """One head's results. The arrays are `[n]`, as those of `labelled` are."""

    head: Head
    labelled: Labelled
    confidence: Floats
    probabilities: Floats  # [n, labels]
    suspect: Flags

    @cached_property
    def score(self) -> LabelScore:
        return self.labelled.score()

    @property
    def right(self) -> float:
        return float(self.labelled.right.mean())

    @property
    def faults_right(self) -> float:
        """Of the windows whose true label is not a normal one."""
        faulty = self.labelled.alarming[self.labelled.truth]
        return float(self.labelled.right[faulty].mean()) if faulty.any() else 1.0

    @property
    def network_right(self) -> float:
        """Of the most probable label, window by window."""
        return float(np.mean(self.probabilities.argmax(1) == self.labelled.truth))


class Publisher:
    """Plays examples through the daemon's own stages, with the winner's exported graph."""

    def __init__(self, contest: Contest, graph: nn.Module) -> None:
        self._contest = contest
        self._graph = export(graph, contest.validation.thin(8).x())

    def publish(self, heads: Sequence[Head], examples: Examples) -> list[Published]:
        contest = self._contest
        manifest = msgspec.structs.replace(contest.manifest, details=msgspec.to_builtins(Details(tuple(heads))))
        task = Classify(Bundle(self._graph, manifest), Monitor(model=Path()))
        values, reasons, _ = contest.play(task, examples)
        return [
            Published(
                head=head,
                labelled=Labelled(
                    names=(*head.labels, UNKNOWN),
                    normal=head.normal,
                    period=manifest.period,
                    run=contest.data.run[examples.ticks],
                    time=contest.data.time[examples.ticks],
                    truth=truth,
                    label=values[names.label],
                ),
                confidence=values[names.confidence],
                probabilities=values[names.probabilities],
                suspect=reasons > 0,
            )
            for head, names, truth in zip(heads, task.names, examples.y().T, strict=True)
        ]


def with_restarts(examples: Examples) -> Examples:
    """With a gap every few windows, after which the monitor starts afresh, wherever in an episode that is."""
    kept = np.arange(len(examples)) % (RESTARTS * examples.window) >= examples.window
    return examples[kept] if kept.any() else examples
