"""Regimes without labels: TICC labels the history, a classifier learns those labels, and each machine gets bands."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from msgspec import to_builtins
from numpy.typing import NDArray
from torch import Tensor

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch.values.errors import UserError
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.learners.base import Judgement, mean_loss
from plantwatch_export.learners.classify.labels import Labelling
from plantwatch_export.learners.classify.learner import ClassifyLearner
from plantwatch_export.learners.regimes.bands import lacking_bands, learn_bands
from plantwatch_export.learners.regimes.labels import Found, find_regimes
from plantwatch_export.learners.regimes.names import load_previous, name_regimes
from plantwatch_export.learners.regimes.own_labels import against_own_labels, read_own_labels
from plantwatch_export.learners.regimes.recipe import RegimesRecipe
from plantwatch_export.learners.regimes.report import Story
from plantwatch_export.ticc import TICC

LARGEST = 20_000  # window x inputs; TICC's time grows with its square
MOST_SCORED = 5000  # windows
FAULTY = 0.04  # the share of signals that are given a made-up fault in training


class RegimesLearner(ClassifyLearner):
    recipe_type = RegimesRecipe
    networks = ("multiscale_cnn", "dense")
    named_only = ("lstm", "gru")
    recipe: RegimesRecipe
    _found: Found
    _own: Labelling | None
    _units: dict[str, str | None]

    def target_columns(self) -> Sequence[str]:
        return [str(self.recipe.target)] if self.recipe.target else []

    def labelled(self, data: Dataset) -> NDArray[np.bool_]:
        self._own = read_own_labels(self.recipe, data)
        return np.ones(len(data), bool)

    def run_classes(self, data: Dataset) -> Sequence[Hashable]:
        return [None] * len(data.runs)

    def targets(self, data: Dataset, part: NDArray[np.int8]) -> Targets:
        recipe = self.recipe
        if recipe.window * len(data.inputs) > LARGEST:
            raise UserError(
                f"window x inputs is over TICC's limit of {LARGEST:,}; lengthen `period` and shorten `window`"
            )
        previous = load_previous(recipe.previous, recipe.period) if recipe.previous else None
        ticc = TICC(
            recipe.clusters or len(previous.manifest.labels if previous else recipe.names) or None,
            window=recipe.window,
            sparsity=recipe.sparsity,
            switch_cost=recipe.switch_cost,
            random_state=recipe.seed,
        )
        self._found = find_regimes(ticc, data, part)
        truth = Labelling(len(data))
        truth.codes = self._found.labels
        truth.names = name_regimes(self._found.labels, recipe.names, previous, data)
        self._truth = [truth]
        self._units = {name: data.unit(name) for name in data.inputs}
        return super().targets(data, part)

    def scaling(self, train: Examples, network: str) -> Scaling:
        scaling = super().scaling(train, network)
        units = [self._units[name] for name in train.inputs]
        scaling.register_buffer("first_of_unit", torch.tensor([units.index(unit) for unit in units]), persistent=False)
        return scaling

    def loss(self, model: Model, windows: Tensor, targets: Tensor) -> Tensor:
        """Disturb the signals at random: neither another machine, nor a warm day, nor a fault changes the regime."""
        batch, window, inputs = windows.shape
        size = (batch, 1, inputs)
        device = windows.device
        unit = model.scaling.get_buffer("first_of_unit")
        time = torch.linspace(0, 1, window, device=device)[:, None]

        def draw(share: float) -> tuple[Tensor, Tensor]:
            """For a share of the signals, a normal deviate; and one for all the signals that have the same unit."""
            own, common = torch.randn(2, *size, device=device) * (torch.rand(2, *size, device=device) < share)
            return own, common[:, :, unit]

        # A fault sets in, or is put right, at one moment. Only a lone signal drifts: many at once is a ramp.
        sudden = (time > torch.rand(batch, 1, 1, device=device)) ^ (torch.rand(batch, 1, 1, device=device) < 0.5)
        faults = torch.add(*draw(FAULTY)) + torch.add(*draw(FAULTY)) * sudden + 0.2 * draw(FAULTY)[0] * time
        shifts = self.recipe.offsets * torch.add(*draw(1)) + faults * self.recipe.faults
        return super().loss(model, windows + model.scaling.input_spread * shifts, targets)

    def score(self, model: Model, examples: Examples) -> float:
        """The loss on windows that are disturbed too, the same way each time."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return mean_loss(self.loss, model, examples.thin(MOST_SCORED))

    def judge(self, contest: Contest) -> Judgement:
        judgement = super().judge(contest)
        parts = contest.train, contest.validation, contest.test
        everything = replace(contest.train, ticks=np.unique(np.concatenate([each.ticks for each in parts])))
        bundle = contest.bundle(self.graph(contest.winner.model, contest.train), judgement.details)
        task = Regimes(bundle, Monitor(model=Path()))
        played = contest.play(task, everything)
        published = played.values["label"]
        bands, odd = learn_bands(task, contest.data, everything, played)
        story = Story(contest, self._found, self._truth[0].names, everything, published, bands)
        machines = {name: {regime: each.encode() for regime, each in own.items()} for name, own in bands.items()}
        told = story.retell(replace(judgement, details={**judgement.details, "machines": to_builtins(machines)}))
        if self._own:
            ticks, found = everything.ticks, self._found
            named = np.where(published < len(contest.manifest.labels), published, -1)  # `unknown` is no regime
            clusters = {"k-means": found.kmeans[ticks], "TICC": found.labels[ticks], contest.winner.network: named}
            unseen = np.isin(ticks, contest.test.ticks) & contest.tested
            first, *rest = told.sections
            told = replace(told, sections=[first, against_own_labels(self._own, ticks, unseen, clusters), *rest])
        return replace(told, warnings=[*told.warnings, *odd, *lacking_bands(contest.data.runs, task.regimes, bands)])
