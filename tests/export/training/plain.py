"""The least that a learner can be, so that the pipeline is tested apart from any task."""

import numpy as np
import pandas as pd

from plantwatch_export.fitting.examples import Targets
from plantwatch_export.learners.base import Judgement, Learner
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.report import Section, confusion, predicted_against_actual


class PlainRecipe(Recipe, frozen=True, kw_only=True):
    target: str = "y"
    horizon: int = 0


class PlainLearner(Learner):
    recipe_type = PlainRecipe
    networks = ("dense",)
    baselines = ("ridge", "constant")
    named_only = ("lstm", "gru", "rnn", "linear", "extra_trees", "boosted_trees", "last_value")

    def target_columns(self):
        return [] if self.recipe.horizon else [self.recipe.target]

    def extra_signals(self):
        return [self.recipe.target]

    def targets(self, data, part):
        return Targets((self.recipe.target,), data.column(self.recipe.target)[:, None], horizon=self.recipe.horizon)

    def judge(self, contest):
        test, name = contest.test.thin(50_000), self.recipe.target
        predicted, actual = contest.winner.model.predict(test)[:, 0], test.y()[:, 0]
        plot = predicted_against_actual(name, contest.data.unit(name), contest.data.time[test.ticks], actual, predicted)
        error = float(np.sqrt(np.mean((predicted - actual) ** 2)))
        return Judgement(f"It is off by {error:.3g}.", scores={"rmse": error}, sections=[Section("Errors", [plot])])


class PlainClassLearner(PlainLearner):
    baselines = ("constant",)

    def _classes(self, data):
        return data.column(self.recipe.target)

    def run_classes(self, data):
        return [self._classes(data)[span.start] for span in data.spans]

    def targets(self, data, part):
        classes = self._classes(data)
        labels = tuple(f"class {each}" for each in range(int(np.nanmax(classes)) + 1))
        return Targets((self.recipe.target,), classes[:, None], (labels,))

    def judge(self, contest):
        given, actual = contest.winner.model.predict(contest.test).argmax(1), contest.test.y()[:, 0]
        matrix = confusion(actual, given, contest.test.targets.classes[0])
        return Judgement("", scores={"right": float(np.mean(given == actual))}, sections=[Section("Labels", [matrix])])


def plant(rows=600, seed=0):
    """One row a minute. y = 100 + 2 a(t) - b(t - 2), with noise of 0.05; c has no part in it."""
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, rows))
    time = pd.date_range("2026-01-01", periods=rows, freq="1min", tz="UTC")
    y = 100 + 2 * a - np.roll(b, 2) + 0.05 * noise
    return pd.DataFrame({"time": time, "a": 500 + 20 * a, "b": b / 100, "c": c, "y": y})


def recipe(**keys):
    return {"task": "plain", "period": "1min", "window": 4, "network": "ridge"} | keys
