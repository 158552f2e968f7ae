"""What all calculators share."""

from collections.abc import Mapping, Sequence
from typing import Any

from plantwatch.engine.arrays import Floats
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Task
from plantwatch.values.cells import Spelling
from plantwatch.values.errors import UserError, at


class Calculator(Task):
    """Subclasses set `inputs` and `fields` from the parameters and from the signals, by input name, that there are."""

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        assert monitor.calculator and monitor.period
        self.id = self.kind = monitor.calculator
        self.period = monitor.period
        self.alerts = monitor.alerts

    def require_units(self, signals: Mapping[str, Signal]) -> None:
        """A formula, unlike a model, was not fitted to this plant's numbers, so it cannot take them as they are."""
        for each in self.inputs:
            signal = signals.get(each.name)
            if each.unit and signal and not (signal.unit or signal.monitor):
                raise UserError(f'{each.name} needs a unit, such as "{each.unit}"')


def with_units(parameters: Mapping[str, Any], units: Mapping[str, str], within: str = "") -> dict[str, Any]:
    """Turn text such as "270 ft2" into a number. `units` has the unit of a plain number, by dotted key."""
    converted = dict(parameters)
    for name, value in parameters.items():
        key = within + name
        if isinstance(value, dict):
            converted[name] = with_units(value, units, f"{key}.")
        elif isinstance(value, str) and key in units:
            with at(f"parameters.{key}"):
                converted[name] = Spelling(decimal=".").number(value, units[key])
    return converted


def newest_row(block: Block, names: Sequence[str]) -> dict[str, Floats]:
    """Each input by name, `[ticks, assets]`."""
    return {name: block.windows[:, :, -1, column] for column, name in enumerate(names)}
