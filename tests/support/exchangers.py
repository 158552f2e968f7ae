"""Exchangers worked out by the `ht` library, which share none of the calculator's code or assumptions."""

from dataclasses import dataclass

import ht
import numpy as np

SUBTYPES = {"counterflow": "counterflow", "parallel": "parallel", "one_shell_pass": "S&T"}
SIGNALS = "hot_in", "hot_out", "cold_in", "cold_out", "hot_flow", "cold_flow"
START = np.datetime64("2026-01-01")


@dataclass(frozen=True)
class Side:
    cp: float  # kJ/(kg K)
    flow: float  # kg/s, by design
    inlet: float  # degC, by design
    share: float  # of the clean resistance
    exponent: float  # of the film coefficient's rise with flow
    thinning: float = 0.0  # its rise with each kelvin of the mean temperature, as the viscosity falls


@dataclass(frozen=True)
class Exchanger:
    hot: Side
    cold: Side
    ua: float  # kW/K, clean and by design
    area: float  # m2
    limit: float  # m2 K/kW
    arrangement: str

    def outlets(self, flows, inlets, ua):
        """The hot and the cold one, `[2, times]`."""
        rates = flows * [[self.hot.cp], [self.cold.cp]]
        least = rates.min(axis=0)
        effectiveness = np.vectorize(ht.effectiveness_from_NTU)(
            ua / least, least / rates.max(axis=0), SUBTYPES[self.arrangement]
        )
        return inlets + [[-1], [1]] * (effectiveness * least * (inlets[0] - inlets[1])) / rates

    def rows(self, fouling, hot_load=1.0, cold_load=1.0, hot_warmer=0.0, cold_warmer=0.0, bypass=0.0):
        """`[times, SIGNALS]`, without errors. `bypass` is the share of the hot flow that goes round."""
        fouling, hot_load, cold_load, hot_warmer, cold_warmer, bypass = np.broadcast_arrays(
            np.atleast_1d(fouling), hot_load, cold_load, hot_warmer, cold_warmer, bypass
        )
        flow, inlet, share, exponent, thinning = (
            np.array([[getattr(self.hot, name)], [getattr(self.cold, name)]])
            for name in ("flow", "inlet", "share", "exponent", "thinning")
        )
        loads = np.stack([hot_load * (1 - bypass), cold_load])
        inlets = inlet + np.stack([hot_warmer, cold_warmer])
        by_design = (inlet + self.outlets(flow, inlet, self.ua)) / 2
        means = by_design + inlets - inlet
        for _ in range(3):
            films = share / (loads**exponent * np.exp(thinning * (means - by_design)))
            resistance = (films.sum(axis=0) + 1 - share.sum()) / self.ua + fouling / self.area
            outlets = self.outlets(flow * loads, inlets, 1 / resistance)
            means = (inlets + outlets) / 2
        mixed = bypass * inlets[0] + (1 - bypass) * outlets[0]
        return np.stack([inlets[0], mixed, inlets[1], outlets[1], flow[0] * hot_load, flow[1] * cold_load], axis=1)

    def parameters(self, **clean):
        """For the calculator. Without a clean period, the design is the reference."""
        return {
            "hot": {"cp": self.hot.cp},
            "cold": {"cp": self.cold.cp},
            "arrangement": self.arrangement,
            "area": self.area,
            "fouling_limit": self.limit,
            "clean": clean or {"ua": self.ua, "hot_flow": self.hot.flow, "cold_flow": self.cold.flow},
        }


# Oil in the shell, where nine tenths of the resistance are, and water in the tubes. It reaches its limit in 150 days.
OIL_COOLER = Exchanger(
    hot=Side(cp=2.0, flow=5, inlet=70, share=0.89, exponent=0.55),
    cold=Side(cp=4.18, flow=12, inlet=25, share=0.09, exponent=0.8),
    ua=7.0,
    area=20.0,
    limit=0.9,
    arrangement="one_shell_pass",
)


def held(random, hours, spread, days):
    """A value about 1 that is set anew every few days."""
    spells = np.cumsum(random.random(hours) < 1 / (24 * days))
    return 1 + random.uniform(-spread, spread, spells[-1] + 1)[spells]
