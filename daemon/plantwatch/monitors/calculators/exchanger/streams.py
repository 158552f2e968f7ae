"""The two streams through an exchanger, as measured and as reconciled with the heat balance."""

from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Floats

SIDES = "hot", "cold"
# The standard errors of usual plant instruments. They weigh the two duties, and widen the range of a cleaning date.
TEMPERATURE_ERROR = 0.2  # K
FLOW_ERROR = 0.01  # as a share of the flow
_WARMS = np.array([-1.0, 1.0])[:, None, None]


class Streams(NamedTuple):
    """Each is `[sides, ticks, assets]`, of what passes through the exchanger and not round it."""

    inlet: Floats  # degC; on a side that changes phase, both ends are at its saturation temperature
    outlet: Floats
    flow: Floats  # kg/s, NaN where there is no meter
    cp: Floats  # kJ/(kg K)

    @property
    def change(self) -> Floats:
        """The hot side's fall and the cold side's rise."""
        return np.asarray((self.outlet - self.inlet) * _WARMS)

    @property
    def duties(self) -> Floats:
        return self.flow * self.cp * self.change

    @property
    def duty(self) -> Floats:
        """`[ticks, assets]`: the mean of the metered sides."""
        duties = self.duties
        return np.asarray(np.where(np.isnan(duties), duties[::-1], duties).mean(axis=0))

    @property
    def implied_flow(self) -> Floats:
        """As metered, or else as the other side's duty implies. Infinite on a side that changes phase."""
        return np.where(np.isnan(self.flow), self.duty / (self.cp * np.abs(self.change)), self.flow)

    @property
    def duty_variances(self) -> Floats:
        """What the instruments' errors do to each side's duty."""
        return 2 * (TEMPERATURE_ERROR * self.flow * self.cp) ** 2 + (FLOW_ERROR * self.duties) ** 2

    @property
    def duty_error(self) -> Floats:
        """`[ticks, assets]`: the standard error of the reconciled duty."""
        return np.asarray(np.nansum(1 / self.duty_variances, axis=0) ** -0.5)

    def reconciled(self) -> "Streams":
        """The readings, moved by the least squares of their errors until the two duties agree.

        A side whose temperature hardly changes thus counts for little. With one meter, nothing moves.
        """
        duties = self.duties
        pull = np.nan_to_num((duties[::-1] - duties) / self.duty_variances.sum(axis=0))
        warming = np.nan_to_num(pull * self.flow * self.cp) * TEMPERATURE_ERROR**2 * _WARMS
        flow = self.flow * (1 + pull * duties * FLOW_ERROR**2)
        return Streams(self.inlet - warming, self.outlet + warming, flow, self.cp)
