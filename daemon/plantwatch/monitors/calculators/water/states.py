"""The water's states, from limits that the user sets."""

from collections.abc import Mapping, Sequence

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Bounds
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.values.errors import UserError, suggest

# Of two states in a group whose limits are both passed, the later one is shown.
GROUPS = {
    "scaling": ("clear", "high_risk", "scaling"),
    "corrosion": ("clear", "high_risk", "corroding"),
    "biocide": ("clear", "overdose", "poor_control"),
    "discharge": ("clear", "high_risk", "over_limit"),
    "slime": ("clear", "slime"),
}
Limits = dict[str, dict[str, dict[str, Bounds]]]  # by group, state, and the name of an index or a signal
Test = tuple[str, str, str]  # a group, a state and a name


def tests_of(limits: Limits) -> list[Test]:
    tests = []
    for group, states in limits.items():
        if group not in GROUPS:
            raise UserError(f'unknown group "{group}"; {suggest(group, GROUPS)}')
        for state, bounds in states.items():
            if state not in GROUPS[group][1:]:
                raise UserError(f'{group}: unknown state "{state}"; {suggest(state, GROUPS[group][1:])}')
            for name, each in bounds.items():
                if each.above is not None and each.below is not None and each.above <= each.below:
                    raise UserError(
                        f"{group}.{state}.{name}: every value is above {each.above:g} or below {each.below:g}"
                    )
                tests.append((group, state, name))
    return sorted(tests)


def state_fields(tests: Sequence[Test]) -> list[Field]:
    tested = {group for group, _, _ in tests}
    fields = [Field(group, labels=labels, null_is_unknown=True) for group, labels in GROUPS.items() if group in tested]
    return [*fields, Field("compliant", labels=("no", "yes"), null_is_unknown=True)] if fields else []


class States(Stage):
    """A group is null where it would be clear but for a value that is missing."""

    name = "water states"

    def __init__(self, tests: Sequence[Test], bounds: Floats) -> None:
        """`bounds: [assets, tests, 2]` holds `above` and `below`, NaN for none."""
        self._tests, self._bounds = tests, bounds

    def run(self, block: Block, state: State) -> Outcome:
        known: Mapping[str, Floats] = {**block.notes, **block.values}
        worst = {group: np.zeros(block.usable.shape, np.intp) for group, _, _ in self._tests}
        missing = {group: np.zeros(block.usable.shape, bool) for group in worst}
        for (group, label, name), (above, below) in zip(self._tests, self._bounds.transpose(1, 2, 0), strict=True):
            passed = (known[name] > above) | (known[name] < below)
            worst[group] = np.maximum(worst[group], passed * GROUPS[group].index(label))
            missing[group] |= np.isnan(known[name])
        values = {group: np.where(missing[group] & (worst[group] == 0), -1, worst[group]) for group in worst}
        groups = np.stack(list(values.values()))
        compliant = np.select([(groups > 0).any(axis=0), (groups < 0).any(axis=0)], [0, -1], 1)
        return Outcome(values | {"compliant": compliant})
