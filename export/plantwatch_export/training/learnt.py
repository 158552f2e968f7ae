"""A bundle, and all that training found out about it."""

from dataclasses import dataclass

from plantwatch.monitors.bundle import Bundle
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.learners.base import Judgement
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.select import Selection
from plantwatch_export.training.verdict import Verdict


@dataclass(frozen=True)
class Learnt:
    recipe: Recipe
    bundle: Bundle
    data: bytes  # the bundle's file
    verdict: Verdict
    judgement: Judgement
    contest: Contest
    selection: Selection
