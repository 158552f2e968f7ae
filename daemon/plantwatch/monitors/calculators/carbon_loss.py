"""The boiler efficiency that is lost as unburnt carbon in the ash."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator, newest_row
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert

CARBON_HEAT = 33_727.0  # kJ/kg

# Unit, and the range outside which a value is a mistake, such as a heating value in MJ/kg with no unit declared.
_INPUTS = {
    "carbon": ("%", 0, 90),
    "coal_ash": ("%", 0, 90),
    "heating_value": ("kJ/kg", 1_000, 50_000),
    "bottom_carbon": ("%", 0, 90),
}


class Parameters(Settings, frozen=True, kw_only=True):
    """Constants stand in for signals that the asset does not have."""

    fly_ash_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.9  # of all ash; the rest is bottom ash
    coal_ash: float | None = None
    heating_value: float | None = None
    bottom_carbon: float | None = None  # default: the same as in the fly ash


def carbon_loss(carbon: Any, coal_ash: Any, heating_value: Any, bottom_carbon: Any, share: Any) -> NDArray[Any]:
    """In % of the heat input. Carbon is in % of the residue, ash in % of the coal, the heating value in kJ/kg."""
    per_ash = share * carbon / (100 - carbon) + (1 - share) * bottom_carbon / (100 - bottom_carbon)
    return np.asarray(CARBON_HEAT * coal_ash / heating_value * per_ash)


class CarbonLoss(Calculator):
    fields = (Field("efficiency_loss", "%"),)

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        self._share = parameters.fly_ash_share
        self._constants: dict[str, float] = {}
        inputs = []
        for name, (unit, low, high) in _INPUTS.items():
            if (constant := getattr(parameters, name, None)) is not None:
                if not low <= constant <= high:
                    raise UserError(f"parameters.{name}: {constant} must be from {low} to {high} {unit}")
                self._constants[name] = constant
            elif name in signals or name != "bottom_carbon":
                inputs.append(Input(name, unit))
        self.inputs = inputs

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        def constant(name: str) -> Floats:
            return batch.each(lambda task: task._constants.get(name))

        inputs = [each.name for each in batch.common.inputs]
        constants = {name: constant(name) for name in _INPUTS if name not in inputs}
        return [Loss(inputs, constants, batch.each(lambda task: task._share))]


class Loss(Stage):
    name = "carbon loss"

    def __init__(self, inputs: Sequence[str], constants: Mapping[str, Floats], share: Floats) -> None:
        """The arrays are `[assets]`. Where `bottom_carbon` is NaN, it is the same as in the fly ash."""
        self._inputs, self._constants, self._share = inputs, constants, share
        self._low, self._high = np.transpose([_INPUTS[name][1:] for name in inputs])

    def run(self, block: Block, state: State) -> Outcome:
        rows = block.windows[:, :, -1]  # [ticks, assets, inputs]
        wrong = (rows < self._low) | (rows > self._high)
        given = {**newest_row(block, self._inputs), **self._constants}
        given["bottom_carbon"] = np.where(np.isnan(given["bottom_carbon"]), given["carbon"], given["bottom_carbon"])
        loss = carbon_loss(**given, share=self._share)
        refused = wrong.any(axis=2)
        return Outcome(
            {"efficiency_loss": loss},
            reason=refused * Reason.BAD_INPUT,
            blame=np.where(refused, wrong.argmax(2), -1),
        )
