"""Train a soft sensor: the window before each sample in, the sample's value out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray
from torch import nn

from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.stages.lab_correction import MAX_TICKS
from plantwatch.monitors.tasks.soft_sensor import Details
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, format_duration, format_time
from plantwatch_export.fitting.contest import Contest, Entry, finalists
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.model import Model, Scaling
from plantwatch_export.learners.base import Judgement, Learner
from plantwatch_export.learners.soft_sensor.blend import Estimate, blend, weigh
from plantwatch_export.learners.soft_sensor.calibration import (
    QUICK,
    QUICK_PLAIN,
    Errors,
    best_of,
    half_width,
    learn_correction,
)
from plantwatch_export.learners.soft_sensor.recipe import SoftSensorRecipe
from plantwatch_export.learners.soft_sensor.report import judge_estimates, publish
from plantwatch_export.learners.soft_sensor.samples import find_slips, read_samples
from plantwatch_export.learners.soft_sensor.scaling import WithinReach
from plantwatch_export.learners.soft_sensor.screen import Screen
from plantwatch_export.networks.naive import Constant


class SoftSensorLearner(Learner[SoftSensorRecipe]):
    recipe_type = SoftSensorRecipe
    networks = ("kernel", "drift_ridge", "lstm", "boosted_trees")
    baselines = ("ridge", "constant")
    named_only = ("dense", "extra_trees", "gru", "rnn")
    options = {
        "lstm": {"layers": 2, "width": 24, "learning_rate": 0.01},
        "boosted_trees": {"leaf_size": 5, "leaves": 12, "learning_rate": 0.06},
        "ridge": {"most_spans": 10},
        "drift_ridge": {"most_spans": 10},
    }

    def __init__(self, recipe: SoftSensorRecipe) -> None:
        super().__init__(recipe)
        if recipe.lab or recipe.lab_delay is not None:  # a constant, once corrected, follows the lab
            self.baselines = ("ridge", "last_lab")

    def target_columns(self) -> Sequence[str]:
        return [self.recipe.target]

    def extra_signals(self) -> Sequence[str]:
        return [*self.recipe.screen, *self.recipe.steady]

    def do_without(self, signals: Sequence[str]) -> None:
        screen = {name: limits for name, limits in self.recipe.screen.items() if name not in signals}
        steady = {name: limit for name, limit in self.recipe.steady.items() if name not in signals}
        self.recipe = msgspec.structs.replace(self.recipe, screen=screen, steady=steady)

    def labelled(self, data: Dataset) -> NDArray[np.bool_]:
        self._samples = read_samples(self.recipe, data)
        for key in ("lab_max_age", "lab_keep", "bias_limit"):
            if getattr(self.recipe, key) is not None and not self._samples.results:
                raise UserError(f'"{key}" is for lab results; name a "lab" file, or state the column\'s "lab_delay"')
        return np.isfinite(self._samples.values)

    def targets(self, data: Dataset, part: NDArray[np.int8]) -> Targets:
        values = self._samples.values.copy()
        self._time = data.time
        self._run = data.run
        for span in data.spans if self._samples.results else ():
            ticks = span.start + np.flatnonzero(np.isfinite(values[span]))
            if len(slips := ticks[find_slips(values[ticks], part[ticks] != Part.TEST)]):
                listed = ", ".join(f"{values[tick]:g} at {format_time(data.time[tick])}" for tick in slips[:3])
                data.notices.append(f"lab values that look like typing slips are left out ({len(slips)}): {listed}")
                values[slips] = np.nan
            # A result that came in after its part had ended was not there to be learnt from.
            came = np.minimum(data.time[span].searchsorted(self._samples.reported[ticks]), span.stop - span.start - 1)
            values[ticks[part[span][came] > part[ticks]]] = np.nan
        seen = np.flatnonzero(np.isfinite(values) & np.isin(part, [Part.TRAIN, Part.VALIDATION]))
        self._limits = self._find_limits(seen, values[seen]) if self._samples.results and len(seen) else None

        self._screen = Screen(self.recipe, data)
        data.notices.extend(self._screen.notices(np.flatnonzero(np.isfinite(values)), self.recipe.window))
        return Targets((self.recipe.target,), values[:, None])

    def training_examples(self, train: Examples) -> Examples:
        return train[self._screen.passes(train.ticks, train.window)]

    def scaling(self, train: Examples, network: str) -> Scaling:
        return WithinReach(train)

    def score(self, model: Model, examples: Examples) -> float:
        """What the lab's results will correct live should not decide between candidates, so it is taken out."""
        errors = self._errors(model, examples)
        grid = QUICK_PLAIN if _is_guess(model) else QUICK
        error = best_of(self._limits, errors, grid).error if self._limits else np.mean(_joined(errors) ** 2)
        return float(error) / float(model.scaling.target_spread) ** 2

    def more_entries(self, entries: Sequence[Entry], train: Examples, validation: Examples) -> Sequence[Entry]:
        """The blend, unless one network leads all others by far."""
        alike = finalists([each for each in entries if each.window == train.window and np.isfinite(each.score)])
        weights = weigh([each.score for each in alike])
        if len(weights) < 2:
            return []
        made_of = alike[: len(weights)]
        combine = partial(blend, weights=weights)
        model = combine([each.model for each in made_of])
        held_out = made_of[0].held_out
        folds = [combine(models) for models in zip(*(each.folds for each in made_of), strict=True)]
        scores = list(map(self.score, folds, held_out)) or [self.score(model, validation)]
        entry = Entry("blend", train.window, model, float(np.mean(scores)), sum(each.seconds for each in made_of))
        return [replace(entry, folds=folds, held_out=held_out, made_of=made_of, combine=combine)]

    def choose(self, entries: Sequence[Entry]) -> Entry:
        return next((entry for entry in entries if entry.made_of), entries[0])

    def measure(self, model: Model, examples: Examples) -> dict[str, float]:
        error = float(np.sqrt(np.mean(_joined(self._errors(model, examples)) ** 2)))
        return {"RMSE, uncorrected" if self._limits else "RMSE": error}

    def judge(self, contest: Contest) -> Judgement:
        rivals = contest.finalists if self._samples.results else []
        entries = [contest.winner, *(each for each in rivals if each.network != contest.winner.network)]
        details = {entry.network: self._calibrate(contest, entry) for entry in entries}
        published = {each.network: publish(contest, each, details[each.network], self._samples) for each in entries}
        chosen = details[contest.winner.network]
        if chosen.correction and chosen.correction.keep > MAX_TICKS * self.recipe.period:
            kept = format_duration(MAX_TICKS * self.recipe.period)
            contest.data.notices.append(f"at this period, a lab result over {kept} late finds no estimate to correct")
        judgement = judge_estimates(contest, published, chosen, self._samples)
        return replace(judgement, details=msgspec.to_builtins(chosen))

    def graph(self, model: Model, train: Examples) -> nn.Module:
        return Estimate(model)

    def _errors(self, model: Model, examples: Examples) -> list[Errors]:
        """Run by run."""
        ticks, scaling = examples.ticks, model.scaling
        points = (examples.rows[ticks] - scaling.input_mean.cpu().numpy()) / scaling.input_spread.cpu().numpy()
        error = (examples.y() - model.predict(examples))[:, 0]
        columns = self._time[ticks], self._samples.reported[ticks], points.astype(float), error.astype(float)
        starts = np.flatnonzero(np.diff(self._run[ticks])) + 1
        return list(map(Errors, *(np.split(column, starts) for column in columns)))

    def _calibrate(self, contest: Contest, entry: Entry) -> Details:
        """From the errors of every fold, or else of the validation part; the test part has no say."""
        recipe = self.recipe
        validation = contest.at_window(contest.validation, entry)
        pairs = list(zip(entry.folds, entry.held_out, strict=True)) or [(entry.model, validation)]
        errors = [each for pair in pairs for each in self._errors(*pair)]
        apart = np.concatenate([Estimate(model).predict(held_out)[1] for model, held_out in pairs])
        correction = None
        if self._limits:
            correction = learn_correction(self._limits, errors, recipe.coverage, anywhere=_is_guess(entry.model))
        return Details(
            unit=contest.data.unit(recipe.target),
            range=recipe.target_signal.range,
            coverage=recipe.coverage,
            spread=half_width(_joined(errors), recipe.coverage),
            disagreement=float(np.sqrt(np.mean(apart**2))) or None,
            positive=bool(min(contest.train.y().min(), validation.y().min()) >= 0),
            correction=correction,
        )

    def _find_limits(self, ticks: NDArray[np.int64], values: NDArray[np.float64]) -> Correction:
        """The settings that follow from the recipe and from the lab's habits; the rest are still to be learnt."""
        recipe = self.recipe
        gaps = np.diff(self._time[ticks])
        interval = int(np.median(gaps[gaps > 0])) if (gaps > 0).any() else int(recipe.period)
        delay = int(np.quantile(self._samples.reported[ticks] - self._time[ticks], 0.9, method="higher"))
        return Correction(
            gain=1,
            memory=interval,
            reach=None,
            gate=0,
            spread=0,
            limit=3 * float(values.std()) if recipe.bias_limit is None else recipe.bias_limit,
            interval=interval,
            max_age=int(recipe.lab_max_age or 3 * interval + delay),
            keep=int(recipe.lab_keep or max(7 * DAY, 3 * delay)),
        )


def _is_guess(model: Model) -> bool:
    """It stands for what the lab alone tells, so even its bias must not look at the inputs."""
    return isinstance(model.network, Constant)


def _joined(errors: Sequence[Errors]) -> NDArray[np.float64]:
    return np.concatenate([each.error for each in errors])
