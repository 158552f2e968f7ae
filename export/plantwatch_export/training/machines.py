"""Training for a task that learns each machine by itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.export import export
from plantwatch_export.fitting.split import left_out
from plantwatch_export.learners.by_machine import MachineLearner
from plantwatch_export.report import Section
from plantwatch_export.training.ancestry import Ancestry
from plantwatch_export.training.exported import Exported
from plantwatch_export.training.loop import Progress
from plantwatch_export.training.verdict import Verdict


@dataclass(frozen=True, repr=False)
class TrainedMachines(Exported):
    said: Sequence[str]

    @property
    def notices(self) -> Sequence[str]:
        return self.said

    def report(self, title: str = "Training report") -> str:
        from plantwatch_export.training.report import page

        notices = [Section("Notices", self.notices)] if self.notices else []
        return page(self, title, self.judgement.figures, [*self.judgement.sections, *notices])


def train_machines(
    learner: MachineLearner[Any], machines: Iterable[Dataset], ancestry: Ancestry, progress: Progress
) -> TrainedMachines:
    progress(0, "reading the history")
    entries = len(learner.recipe.history) if isinstance(learner.recipe.history, dict) else 1
    for count, data in enumerate(machines):
        progress(count / max(entries, count + 1), f"learning {data.runs[0]}")
        learner.learn(data)
        ancestry.note(data, ~left_out(learner.recipe, data), data.rows(data.inputs))
    lesson = learner.finish()
    judgement = lesson.judgement
    verdict = Verdict(lesson.sound, lesson.headline, lesson.text, lesson.measures, baselines=(), useless=False)
    scores = {"verdict": str(verdict), "candidates": verdict.measures, **judgement.scores}
    manifest = msgspec.structs.replace(lesson.manifest, details=dict(judgement.details), scores=scores)
    graph = export(lesson.graph, lesson.windows)
    packed, loaded, judgement = ancestry.pack(graph, manifest, lesson.windows[:2], judgement)
    return TrainedMachines(learner.recipe, loaded, packed, verdict, judgement, lesson.notices)
