"""Train a classifier, and settle how its labels are steadied, doubted and trusted."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import ClassVar

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch.monitors.tasks.classify import Details
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.text import fold
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.learners.base import Judgement, Learner, plain_loss
from plantwatch_export.learners.classify.departures import Departures
from plantwatch_export.learners.classify.graph import LevelsAndDepartures, LevelsAndTrends, Probabilities, calibrate
from plantwatch_export.learners.classify.labels import Labelling, from_column, from_intervals
from plantwatch_export.learners.classify.published import Publisher, with_restarts
from plantwatch_export.learners.classify.recipe import ClassifyRecipe
from plantwatch_export.learners.classify.report import judge_heads
from plantwatch_export.learners.classify.rivals import compare
from plantwatch_export.learners.classify.troubles import find_troubles
from plantwatch_export.learners.classify.tuning import tune
from plantwatch_export.networks import network_type
from plantwatch_export.networks.trees import Trees
from plantwatch_export.playing.scores import normal_among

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

    def presumed_healthy(self, data: Dataset) -> NDArray[np.bool_]:
        """A fault that is missing from a list of intervals would be learnt as `otherwise`."""
        recipe = self.recipe
        source = data.frames.get("labels", recipe.labels)
        if source is None or recipe.learns_normal or not normal_among([recipe.otherwise or ""], recipe.normal):
            return super().presumed_healthy(data)
        return from_intervals(recipe, replace(data, notices=[]), recipe.heads[0], source, None).codes < 0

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
        values = np.full((len(data), len(self._truth)), np.nan)
        classes = []
        for head, truth in enumerate(self._truth):
            taught = sorted(truth.names[code] for code in np.unique(truth.codes[part == Part.TRAIN]) if code >= 0)
            for code, name in enumerate(truth.names):
                if name in taught:
                    values[truth.codes == code, head] = taught.index(name)
                else:
                    data.notices.append(f'"{name}" is never in the training part, so it is neither learnt nor scored')
            if self.recipe.all_normal and not normal_among(taught, self.recipe.normal):
                raise UserError(f'all_normal: "{self.recipe.heads[head]}" has no normal label; list one in "normal"')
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
        normal = self._is_normal(train)
        if network == "dense":
            return LevelsAndTrends(train, Departures(train, normal) if normal.any() else None)
        if issubclass(network_type(network), Trees) and normal.any():
            return LevelsAndDepartures(train, Departures(train, normal))
        return Scaling(train)

    def _is_normal(self, examples: Examples) -> NDArray[np.bool_]:
        normal = np.ones(len(examples), bool)
        for labels, classes in zip(examples.targets.classes, examples.y().T, strict=True):
            normal &= np.isin(labels, normal_among(labels, self.recipe.normal))[classes]
        return normal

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
        recipe = self.recipe
        self._temperatures = [temperature for temperature, _ in calibrate(contest.winner.model, contest.validation)]
        publisher = Publisher(contest, self.graph(contest.winner.model, contest.train))
        heads, judged, warnings = tune(recipe, contest, publisher)
        if contest.tested:
            judged = publisher.publish(heads, contest.test)
        restarted = publisher.publish([each.head for each in judged], with_restarts(contest.test))
        judgement = judge_heads(judged, restarted)
        troubles = [
            trouble
            for whole, again in zip(judged, restarted, strict=True)
            for trouble in find_troubles(whole, again, recipe.budget, alone=len(heads) == 1)
        ]
        for each in judged:
            scored = [label.label for label in each.score.labels]
            if absent := [label for label in each.head.labels if label not in scored]:
                warnings.append(f"No unseen window has {', '.join(absent)}, so nothing is known of how that is found.")
        sections = [*judgement.sections, *([compare(contest, recipe.rival_noise)] if recipe.rivals else [])]
        details = msgspec.to_builtins(Details(tuple(heads), all_normal=recipe.all_normal))
        return replace(judgement, details=details, warnings=warnings, sections=sections, troubles=troubles)
