"""Training forecasts: every step of the horizon, for many signals at once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch.monitors.stages.time_of_day import hours_ahead
from plantwatch.monitors.tasks.forecast import Details, check_names
from plantwatch_export.fitting.contest import Contest, Entry, finalists
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.learners.base import Judgement, Learner
from plantwatch_export.learners.forecast.blend import MEMBERS, weigh
from plantwatch_export.learners.forecast.daily import has_daily_cycle, hourly_factors, ticks_a_day
from plantwatch_export.learners.forecast.graph import Forecaster
from plantwatch_export.learners.forecast.plausible import Plausible
from plantwatch_export.learners.forecast.recipe import ForecastRecipe
from plantwatch_export.learners.forecast.report import judgement
from plantwatch_export.learners.forecast.scaling import FromLastValue

MOST_SCORED = 2500  # windows; neighbours overlap almost wholly, so more would tell nothing new
RECURRENT = "rnn", "gru", "lstm", "swlstm"
RECURRENT_STEPS = 6_000_000  # that a recurrent rival may read under `auto`: some ten seconds of a GRU
PER_OUTPUT = "pattern", "attention"
LEAD = 0.1  # by which a costly network must beat the blend's cheap members on validation data, to join them
ROBUST_FROM = 0.3  # of a signal's usual change: larger errors count linearly in the loss


class ForecastLearner(Learner[ForecastRecipe]):
    recipe_type = ForecastRecipe
    networks = (*MEMBERS, "attention", *RECURRENT, "dense", "rbf")
    baselines = "last_value", "direct"
    named_only = "ridge", "linear"

    def __init__(self, recipe: ForecastRecipe) -> None:
        super().__init__(recipe)
        # These two see every output's curve as an example of its own, so fewer windows teach as much.
        halved = {key: math.ceil(getattr(recipe, key) / 2) for key in ("batch_size", "windows_per_epoch", "epochs")}
        options = {name: dict(halved) for name in PER_OUTPUT}
        self.options = options
        if recipe.network == "auto":  # the slow rivals get a short trial; by name they train in full
            options["attention"]["epochs"] = min(recipe.epochs, 5)
            epochs = min(recipe.epochs, max(RECURRENT_STEPS // (recipe.window * recipe.windows_per_epoch), 2))
            options |= {name: {"epochs": epochs} for name in RECURRENT}

    def needed_inputs(self) -> Sequence[str]:
        return self.recipe.outputs  # a forecast starts from its output's last value

    def targets(self, data: Dataset, part: NDArray[np.int8]) -> Targets:
        names = tuple(self.recipe.outputs or data.inputs)
        check_names(names, self.recipe.limits)
        return Targets(names, np.stack([data.column(name) for name in names], 1), horizon=self.recipe.horizon)

    def scaling(self, train: Examples, network: str) -> Scaling:
        return Scaling(train) if network == "last_value" else FromLastValue(train)

    def loss(self, model: Model, windows: Tensor, targets: Tensor) -> Tensor:
        """Squared errors would let the few unforeseeable trips in a history teach more than all the rest."""
        change = model.network(model.scaling.inputs(windows))
        return nn.functional.smooth_l1_loss(change, model.scaling.targets(targets, windows), beta=ROBUST_FROM)

    def score(self, model: Model, examples: Examples) -> float:
        return super().score(model, examples.thin(MOST_SCORED))

    def more_entries(self, entries: Sequence[Entry], train: Examples, validation: Examples) -> Sequence[Entry]:
        alike = [entry for entry in entries if entry.window == train.window and np.isfinite(entry.score)]
        members = [entry for entry in finalists(alike) if entry.network in MEMBERS]
        needed = (1 - LEAD) * members[0].score
        rivals = [entry for entry in finalists(alike) if entry.score < needed and entry.network != "last_value"]
        members += rivals[:1]
        kept, combine = weigh([entry.model for entry in members], validation)
        members = [members[index] for index in kept]
        model = combine([entry.model for entry in members])
        seconds = sum(entry.seconds for entry in members)
        score = self.score(model, validation)
        if members[0].folds:  # the others' scores are of the folds, so it takes its place by the best member's
            best = min(members, key=lambda entry: entry.score)
            score = best.score * score / (self.score(best.model, validation) or 1)
        return [Entry("blend", train.window, model, score, seconds, made_of=members, combine=combine)]

    def choose(self, entries: Sequence[Entry]) -> Entry:
        """A network that won alone on validation data holds up less well than the blend on later data."""
        blend = next((entry for entry in entries if entry.made_of), None)
        return entries[0] if blend is None or entries[0].network == "last_value" else blend

    def measure(self, model: Model, examples: Examples) -> dict[str, float]:
        examples = examples.thin(MOST_SCORED)
        each = super().measure(model, examples) if len(examples.targets.names) <= 3 else {}
        return each if len(each) == 1 else {"MSE, standardised": self.score(model, examples), **each}

    @torch.no_grad()
    def judge(self, contest: Contest) -> Judgement:
        data, targets = contest.data, contest.train.targets
        known = np.isin(contest.part, [Part.TRAIN, Part.VALIDATION])
        seen = np.where(known[:, None], targets.values, np.nan)
        daily = [
            name
            for name, values in zip(targets.names, seen.T, strict=True)
            if has_daily_cycle([values[span] for span in data.spans], self.recipe.period)
        ]
        details = self._calibrate(contest, contest.validation, known, daily)
        judged = judgement(contest, contest.bundle(self._graph, msgspec.to_builtins(details)), details, daily)
        if self.recipe.refit:  # the test part has given its verdict, and its errors are held-out ones too
            held_out = replace(contest.validation, ticks=np.union1d(contest.validation.ticks, contest.test.ticks))
            details = self._calibrate(contest, held_out, contest.part != Part.NONE, daily)
        return replace(judged, details=msgspec.to_builtins(details))

    def graph(self, model: Model, train: Examples) -> nn.Module:
        self._graph.model = model  # a refit keeps the intervals, having no held-out errors of its own
        return self._graph

    def _calibrate(self, contest: Contest, held_out: Examples, known: NDArray[np.bool_], daily: list[str]) -> Details:
        """Make the graph, from the errors on `held_out` and the values at the `known` ticks."""
        recipe, targets = self.recipe, held_out.targets
        ranges = [recipe.signals[name].range if name in recipe.signals else None for name in targets.names]
        plausible = Plausible(targets.values[known], ranges)
        self._graph = graph = Forecaster(contest.winner.model, plausible, contest.train, held_out, recipe.coverage)
        hourly = {}
        for name in daily:
            hours = hours_ahead(contest.data.time[graph.calibrated_on.ticks], recipe.period, recipe.horizon)
            days = len(held_out) / ticks_a_day(recipe.period)
            hourly[name] = hourly_factors(graph.ratios[:, targets.names.index(name)], hours, days, recipe.coverage)
        return Details(horizon=recipe.horizon, coverage=recipe.coverage, limits=recipe.limits, hourly=hourly)
