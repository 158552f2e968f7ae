"""The first machine chooses the graph. Then each machine gets a normal of its own."""

from collections.abc import Sequence

import msgspec
import numpy as np

from plantwatch.engine.fields import Input
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.stages.health.alarm import expected_name
from plantwatch.monitors.stages.health.fit import USUAL_SPAN, Method
from plantwatch.monitors.stages.health.normal import SUMMARIES, Normal
from plantwatch.monitors.tasks.base import read_details
from plantwatch.monitors.tasks.health import OWN_VALUES, Details
from plantwatch.values.errors import UserError
from plantwatch.values.times import format_duration
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.inputs import (
    check_resolution,
    check_usable,
    describe_inputs,
    is_constant,
    joined,
    why_unusable,
)
from plantwatch_export.fitting.split import left_out
from plantwatch_export.learners.by_machine import Lesson, MachineLearner
from plantwatch_export.learners.health.contest import Candidate, hold_contest
from plantwatch_export.learners.health.machine import Machine, learn_normal, thinned
from plantwatch_export.learners.health.recipe import HealthRecipe
from plantwatch_export.learners.health.report import Account
from plantwatch_export.recipes.recipe import Select, Split
from plantwatch_export.terminal import counted, note

MOST_SIGNALS = 300  # a normal grows with their square


class HealthLearner(MachineLearner[HealthRecipe]):
    recipe_type = HealthRecipe

    def __init__(self, recipe: HealthRecipe) -> None:
        super().__init__(recipe)
        self._winner: Candidate | None = None
        self._normals: dict[str, Normal] = {}
        self._inputs: list[list[Input]] = []  # of each machine
        self._refused: dict[str, str] = {}  # by machine, why it has no normal
        self._notices = [
            f'"{key}" is not used: all inputs are watched, and each part of the history checks a fit to the rest'
            for key, default in (("split", Split()), ("select", Select()))
            if getattr(recipe, key) != default
        ]

    def needed_inputs(self) -> Sequence[str]:
        return self.recipe.conditions

    def learn(self, data: Dataset) -> None:
        method = self._method(data.inputs)
        machine = Machine(data, left_out(self.recipe, data))
        if self._winner is None:
            if self._lacks_history(machine, data, method, method.span):
                return
            self._winner, candidates = hold_contest(machine, method, self.recipe, self._despiked_before())
            self._account = Account(data.described(data.inputs), method, self._winner, candidates)
            self._wiring = data.feeds.for_manifest()
        graph = self._winner.graph
        if self._lacks_history(machine, data, method, graph.window):
            return
        ticks = machine.ticks(graph.window)
        for name, values in zip(data.inputs, machine.rows[thinned(ticks, 100_000)].T, strict=True):
            if not is_constant(values):
                check_resolution(name, values)
        learnt = learn_normal(machine, ticks, graph, method)
        healthy = np.zeros(len(data), bool)
        healthy[learnt.ticks] = True
        self._inputs.append(describe_inputs(data, data.inputs, machine.rows, healthy, method.period))
        note(self._notices, *data.notices)
        self._normals[machine.name] = learnt.normal
        self._account.add(machine, learnt, self._inputs[-1])
        self._windows = machine.rows[thinned(learnt.ticks, 8)[:, None] + np.arange(1 - graph.window, 1)]

    def finish(self) -> Lesson:
        if self._winner is None or not self._normals:
            machine, why = next(iter(self._refused.items()))
            raise UserError(why if len(self._refused) == 1 else f'no machine can be learnt; "{machine}": {why}')
        graph = self._winner.graph
        details = Details(
            conditions=tuple(self.recipe.conditions),
            span=graph.span,
            despike=graph.despike,
            false_alarms=self.recipe.false_alarms,
            machines={machine: each.encode() for machine, each in self._normals.items()},
        )
        manifest = Manifest(
            task=self.recipe.task,
            inputs=tuple(joined(self._inputs)),
            period=int(self.recipe.period),
            window=graph.window,
            network=self._winner.network,
            wiring=self._wiring,
        )
        judgement = self._account.judgement(self._refused, msgspec.to_builtins(details))
        return Lesson(
            graph=graph,
            windows=self._windows,
            manifest=manifest,
            judgement=judgement,
            sound=not judgement.warnings,
            headline=self._account.headline(self._refused),
            text=self._account.text(),
            measures=self._account.measures(),
            notices=self._notices,
        )

    def _method(self, inputs: Sequence[str]) -> Method:
        recipe = self.recipe
        watched = [name for name in inputs if name not in recipe.conditions]
        if not watched:
            raise UserError("every input is a condition, so nothing is left to watch; list more `inputs`")
        if len(inputs) > MOST_SIGNALS:
            raise UserError(f"{len(inputs)} inputs are over the limit of {MOST_SIGNALS}; make a monitor for each part")
        for name in {*OWN_VALUES, *map(expected_name, watched)} & {*watched}:
            raise UserError(
                f'inputs: "{name}" is also the name of a value that this task publishes; leave it out, or give it '
                f'another name under [signals], with column = "{name}"'
            )
        return Method(
            int(recipe.period), recipe.window or USUAL_SPAN, recipe.false_alarms, tuple(map(inputs.index, watched))
        )

    def _despiked_before(self) -> bool | None:
        """A successor treats wild samples as the previous model did, or live baselines could not carry over to it."""
        if not self.recipe.previous:
            return None
        previous = Bundle.load(self.recipe.previous)
        return read_details(previous, Details).despike if previous.manifest.task == self.recipe.task else None

    def _lacks_history(self, machine: Machine, data: Dataset, method: Method, window: int) -> bool:
        """If so, the reason is noted."""
        count = len(machine.ticks(window))
        least = method.fewest(len(method.watched) + len(SUMMARIES) * len(self.recipe.conditions))
        if count >= least:
            check_usable(data, window, method.period)
            return False
        if len(data) >= least + window and data.usable(window, data.inputs).sum() < least:
            self._refused[machine.name] = why_unusable(data, window, method.period)
        else:
            self._refused[machine.name] = (
                f"the history has {counted(count, 'usable window')}, and a normal needs {least}, which takes "
                f"{format_duration((least + window) * method.period)} without gaps; give more history, or a shorter "
                "`period` or `window`"
            )
        return True
