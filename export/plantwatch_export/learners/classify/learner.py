"""Train a classifier, and settle how its labels are steadied, doubted and trusted."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.stages.label.head import Head
from plantwatch.monitors.tasks.classify import Classify, Details
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.text import fold
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.learners.base import Judgement, Learner, plain_loss
from plantwatch_export.learners.classify.envelope import Summaries, fit_envelope
from plantwatch_export.learners.classify.graph import LevelsAndTrends, Probabilities, calibrate
from plantwatch_export.learners.classify.labels import Labelling, from_column, from_intervals
from plantwatch_export.learners.classify.recipe import ClassifyRecipe
from plantwatch_export.learners.classify.report import judge_heads
from plantwatch_export.learners.classify.rivals import compare
from plantwatch_export.learners.classify.scores import Published, episodes_of

USUALLY_NORMAL = ("steady", "normal", "ok", "clear", "healthy")
# Ever looser (patience, widening of the envelopes). A head moves on from a setting that costs it too many labels.
STRICTNESS = ((200, 1), (1, 1), (1, 4), (1, 16), (1, 256))
AFFORDABLE = 0.05  # of the validation windows, beyond those that the network gets wrong
RARE, REPEATS = 0.02, 8


class ClassifyLearner(Learner[ClassifyRecipe]):
    recipe_type = ClassifyRecipe
    networks: ClassVar[tuple[str, ...]] = ("dense", "lstm", "extra_trees")
    baselines = ("constant", "logistic")
    named_only: ClassVar[tuple[str, ...]] = ("linear", "gru", "rnn", "boosted_trees", "indicator_cnn")

    def __init__(self, recipe: ClassifyRecipe) -> None:
        super().__init__(recipe)
        self.options = {"lstm": {"width": 22, "dense": 21}}
        self.keeps_constants = recipe.unknown  # a signal that has never moved is the best witness of something new
        self._truth: list[Labelling] = []
        self._temperatures: list[float] = []

    def target_columns(self) -> Sequence[str]:
        return self.recipe.heads

    def labelled(self, data: Dataset) -> NDArray[np.bool_]:
        recipe = self.recipe
        source = data.frames.get("labels", recipe.labels)
        if source is None and recipe.otherwise is not None:
            raise UserError('"otherwise" is the label outside the intervals in "labels"; name that file, or remove it')
        self._truth = [
            from_column(recipe, data, name)
            if source is None
            else from_intervals(recipe, data, name, source, recipe.otherwise)
            for name in recipe.heads
        ]
        names = [name for each in self._truth for name in each.names]
        for name in recipe.normal or ():
            if fold(name) not in map(fold, names):
                raise UserError(f'normal: no tick has the label "{name}"; {suggest(name, names)}')
        return np.asarray(np.min([each.codes for each in self._truth], 0) >= 0)

    def run_classes(self, data: Dataset) -> Sequence[Hashable]:
        return [frozenset(np.unique(self._truth[0].codes[span]).tolist()) for span in data.spans]

    def targets(self, data: Dataset, part: NDArray[np.int8]) -> Targets:
        values, classes = np.full((len(data), len(self._truth)), np.nan), []
        for head, truth in enumerate(self._truth):
            taught = sorted(truth.names[code] for code in np.unique(truth.codes[part == Part.TRAIN]) if code >= 0)
            for code, name in enumerate(truth.names):
                if name in taught:
                    values[truth.codes == code, head] = taught.index(name)
                else:
                    data.notices.append(f'"{name}" is never in the training part, so it is neither learnt nor scored')
            classes.append(tuple(taught))
        return Targets(self.recipe.heads, values, tuple(classes))

    def training_examples(self, train: Examples) -> Examples:
        """Repeat rare labels, and the first windows of a recording, which are judged without any earlier evidence."""
        repeats = np.where(np.isin(train.ticks - 3, train.ticks), 1, REPEATS if train.window > 1 else 1)
        for classes in train.y().T:
            wanted = (RARE * len(classes) // np.bincount(classes).clip(1)).clip(1, REPEATS)
            repeats = np.maximum(repeats, wanted[classes].astype(int))
        return train[np.repeat(np.arange(len(train)), repeats)]

    def scaling(self, train: Examples, network: str) -> Scaling:
        return LevelsAndTrends(train) if network == "dense" else Scaling(train)

    def loss(self, model: Model, windows: Tensor, targets: Tensor) -> Tensor:
        if self.recipe.noise:
            windows = windows + self.recipe.noise * model.scaling.input_spread * torch.randn_like(windows)
        return plain_loss(model, windows, targets)

    def score(self, model: Model, examples: Examples) -> float:
        """The cross-entropy once calibrated: being too sure, which calibration mends, should not lose the contest."""
        return float(np.mean([entropy for _, entropy in calibrate(model, examples)]))

    def graph(self, model: Model, train: Examples) -> nn.Module:
        return Probabilities(model, self._temperatures)

    def judge(self, contest: Contest) -> Judgement:
        self._temperatures = [temperature for temperature, _ in calibrate(contest.winner.model, contest.validation)]
        rungs = np.zeros(len(self._truth), int) if self.recipe.unknown else np.full(len(self._truth), len(STRICTNESS))
        while True:
            heads = self._heads(contest, rungs, contest.train.ticks)
            held_out = self._publish(contest, heads, contest.validation)
            costly = np.array([each.network_right - each.right > AFFORDABLE for each in held_out])
            if not (costly := costly & (rungs < len(STRICTNESS))).any():
                break
            rungs += costly
        # With nothing more to choose, the envelopes may learn from the validation part too.
        heads = self._heads(contest, rungs, np.append(contest.train.ticks, contest.validation.ticks))
        heads = [_trusted(head, each) for head, each in zip(heads, held_out, strict=True)]
        judged = self._publish(contest, heads, contest.test) if contest.tested else held_out
        judgement = judge_heads(judged, [self._normal(head) for head in heads])
        warnings = [
            f'The validation data is unlike the training data, so "{head.name}" will '
            f"{'seldom' if head.envelope else 'never'} be unknown. Train on more varied history."
            for head, rung in zip(heads, rungs, strict=True)
            if rung > 1 and self.recipe.unknown
        ]
        sections = [*judgement.sections, *([compare(contest, self.recipe.rival_noise)] if self.recipe.rivals else [])]
        details = msgspec.to_builtins(Details(tuple(heads)))
        return replace(judgement, details=details, warnings=warnings, sections=sections)

    def _normal(self, head: Head) -> list[bool]:
        names = USUALLY_NORMAL if self.recipe.normal is None else [fold(name) for name in self.recipe.normal]
        return [fold(label) in names for label in head.labels]

    def _heads(self, contest: Contest, rungs: NDArray[np.int_], ticks: NDArray[np.int64]) -> list[Head]:
        """Each head at its rung of STRICTNESS, with envelopes of the windows at `ticks`; past the last, without."""
        examples = replace(contest.train, ticks=np.unique(ticks))
        points, targets, heads = Summaries.of(examples, self.recipe.noise), examples.targets, []
        for name, labels, classes, rung in zip(targets.names, targets.classes, examples.y().T, rungs, strict=True):
            episode, hold = episodes_of(classes, contest.data.run[examples.ticks]), self.recipe.hold
            if hold is None:  # labels that change within a few ticks cannot wait for evidence
                hold = min(3.0, float(np.median(np.bincount(episode)) // 20))
            head = Head(name=name, labels=labels, hold=hold)
            if rung < len(STRICTNESS):
                patience, widen = STRICTNESS[rung]
                envelope = fit_envelope(points, classes, episode, self._normal(head), widen)
                head = msgspec.structs.replace(head, patience=patience, envelope=envelope)
            heads.append(head)
        return heads

    def _publish(self, contest: Contest, heads: Sequence[Head], examples: Examples) -> list[Published]:
        """What the daemon would publish for each head."""
        details = msgspec.to_builtins(Details(tuple(heads)))
        task = Classify(contest.bundle(self.graph(contest.winner.model, contest.train), details), Monitor(model=Path()))
        values, reasons, _ = contest.play(task, examples)
        run, time = contest.data.run[examples.ticks], contest.data.time[examples.ticks]
        return [
            Published(
                head=head,
                period=self.recipe.period,
                run=run,
                time=time,
                truth=truth,
                label=values[names.label],
                confidence=values[names.confidence],
                probabilities=values[names.probabilities],
                suspect=reasons > 0,
            )
            for head, names, truth in zip(heads, task.names, examples.y().T, strict=True)
        ]


def _trusted(head: Head, held_out: Published) -> Head:
    """With the line from the label's probability to how often it is right: a held label often outlives its odds."""
    named = np.flatnonzero(held_out.label < len(head.labels))
    probability = held_out.probabilities[named, held_out.label[named]].astype(float)
    # A few made-up windows at either end keep the line near the plain probability where there is little data.
    probability = np.append(probability, [0, 1] * 10)
    right = np.append(held_out.label[named] == held_out.truth[named], [0, 1] * 10)
    low, high = np.linalg.lstsq(np.column_stack([1 - probability, probability]), right)[0].clip(0, 1).tolist()
    return msgspec.structs.replace(head, confidence=(low, high))
