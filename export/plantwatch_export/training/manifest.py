"""What a bundle says about its inputs and its training data."""

import msgspec
import numpy as np

from plantwatch.engine.stillness import with_longest_still
from plantwatch.monitors.bundle import Manifest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.prepare import covered


def describe(recipe: Recipe, data: Dataset, fitted_on: Examples, network: str) -> Manifest:
    """The manifest, but for the task's details and the scores. Ranges are of the rows that the model was fitted on."""
    seen, targets, inputs = covered(fitted_on), fitted_on.targets, []
    for column, each in enumerate(data.described(fitted_on.inputs)):
        values = fitted_on.rows[:, column][seen].astype(np.float64)
        low, high, mean, std = (float(figure(values)) for figure in (np.min, np.max, np.mean, np.std))
        inputs.append(msgspec.structs.replace(each, low=low, high=high, mean=mean, std=std))
    return Manifest(
        task=recipe.task,
        inputs=tuple(with_longest_still(inputs, int(recipe.period), fitted_on.rows, seen)),
        period=int(recipe.period),
        window=fitted_on.window,
        labels=targets.classes[0] if len(targets.classes) == 1 else (),
        outputs=() if targets.classes else targets.names,
        network=network,
        wiring=data.feeds.for_manifest(),
    )
