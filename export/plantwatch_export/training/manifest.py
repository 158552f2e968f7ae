"""What a bundle says about its inputs and its training data."""

from plantwatch.monitors.bundle import Manifest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.inputs import describe_inputs
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.prepare import covered


def describe(recipe: Recipe, data: Dataset, fitted_on: Examples, network: str) -> Manifest:
    """The manifest, but for the task's details and the scores. Ranges are of the rows that the model was fitted on."""
    targets = fitted_on.targets
    period = int(recipe.period)
    return Manifest(
        task=recipe.task,
        inputs=tuple(describe_inputs(data, fitted_on.inputs, fitted_on.rows, covered(fitted_on), period)),
        period=period,
        window=fitted_on.window,
        labels=targets.classes[0] if len(targets.classes) == 1 else (),
        outputs=() if targets.classes else targets.names,
        network=network,
        wiring=data.feeds.for_manifest(),
    )
