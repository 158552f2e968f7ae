"""A lumped two-loop pressurised-water reactor of 1,930 MW, with its controllers and trips.

Point kinetics, fuel, coolant loops, pressuriser and steam generators advance in steps of one second. All runs advance
together: a state is `[runs]`, or `[2, runs]` where each loop has its own. Powers and flows are fractions of rated.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantwatch.values.times import SECOND
from plantwatch_sims.noise import Array

PERIOD = SECOND
NORMAL = ("steady", "load_change")
ACCIDENTS = (
    "load_rejection",
    "reactor_trip",
    "rod_withdrawal",
    "rod_drop",
    "loss_of_coolant",
    "tube_rupture",
    "steam_line_break",
    "loss_of_feedwater",
    "pump_trip",
)

# Unit, and the standard deviation of both a transmitter's noise and its bias from run to run.
_PLANT_SENSORS = {
    "neutron_power": ("%", 0.2),
    "thermal_power": ("MW", 4.0),
    "electric_power": ("MW", 1.0),
    "rod_position": ("%", 0.05),
    "pressure": ("MPa", 0.005),
    "pressuriser_level": ("%", 0.1),
    "charging_flow": ("kg/s", 0.05),
    "containment_pressure": ("kPa", 0.03),
    "steam_activity": ("uSv/h", 0.02),
    "steam_temperature": ("degC", 0.1),
}
_LOOP_SENSORS = {
    "hot_leg": ("degC", 0.1),
    "cold_leg": ("degC", 0.1),
    "coolant_flow": ("kg/s", 15.0),
    "steam_pressure": ("MPa", 0.005),
    "steam_flow": ("kg/s", 2.0),
    "feed_flow": ("kg/s", 2.0),
    "generator_level": ("%", 0.2),
}
_SENSORS = _PLANT_SENSORS | {f"{name}_{loop}": spec for name, spec in _LOOP_SENSORS.items() for loop in "ab"}
UNITS = {name: unit for name, (unit, _) in _SENSORS.items()}

_DELAYED = np.array([[21.5], [142.4], [127.4], [256.8], [74.8], [27.3]])  # pcm
_DECAY = np.array([[0.0124], [0.0305], [0.111], [0.301], [1.14], [3.01]])  # 1/s
_NO_LOAD, _CORE_RISE, _FUEL_RISE = 292.0, 34.0, 400.0  # degC; K at rated power
_STEAM_FLOW = 541.0  # kg/s per loop
_TRANSFER_UNITS = 1.756  # of a steam generator: 326 degC in, 292 out, against steam at 6.9 MPa
_SWELL = 2.0  # % of pressuriser level per K of mean coolant temperature


def saturation_pressure(temperature: Array) -> Array:
    """MPa of water at degC: a Clausius-Clapeyron fit, within about 2% from 200 to 340 degC."""
    return 6.9 * np.exp(4700 * (1 / 558.05 - 1 / (temperature + 273.15)))


def kinetics(precursors: Array, reactivity: Array) -> tuple[Array, Array]:
    """One implicit second of prompt-jump point kinetics: precursors [6, runs], pcm [runs] -> power, precursors."""
    share = _DELAYED / (1 + _DECAY)
    power = (share * precursors).sum(axis=0) / (share.sum() - reactivity)
    return power, (precursors + _DECAY * power) / (1 + _DECAY)


class _Plant:
    """Runs that start in balance at their own power, and each meet one event."""

    def __init__(self, events: Sequence[str], random: np.random.Generator, power: Array) -> None:
        runs = len(events)
        pair = np.ones((2, 1))
        self.random = random
        self.meets = {event: np.array(events) == event for event in NORMAL + ACCIDENTS}
        self.severity = random.uniform(0, 1, runs)
        self.faulty_loop = np.arange(2)[:, None] == random.integers(2, size=runs)
        step = random.uniform(0.05, 0.25, runs)
        self.load_step = np.where(
            (power + step > 1) | ((power - step > 0.5) & (random.random(runs) < 0.5)), -step, step
        )
        self.ramp_time = np.abs(self.load_step) / (0.02 + 0.03 * self.severity) * 60  # at 2 to 5% a minute

        self.start_power = self.neutrons = self.decay_heat = self.heat = self.turbine = power
        self.precursors = np.tile(power, (6, 1))
        self.cold = np.full((2, runs), _NO_LOAD)
        self.outlet = _NO_LOAD + _CORE_RISE * power
        self.hot = pair * self.outlet
        self.mean = self.start_mean = (self.outlet + _NO_LOAD) / 2
        self.fuel = self.start_fuel = self.mean + _FUEL_RISE * power
        self.rods = self.start_rods = random.uniform(60, 80, runs)
        self.flow = np.ones((2, runs))
        self.pressure = np.full(runs, 15.5)
        self.level = 25 + _SWELL * (self.mean - _NO_LOAD)
        self.charging = np.full(runs, 4.0)
        self.steam_temperature = self.hot - _CORE_RISE * power / (1 - np.exp(-_TRANSFER_UNITS))
        self.steam = self.feed = self.settled_steam = pair * power
        self.water = self.generator_level = np.full((2, runs), 50.0)
        self.grid = self.dump = self.activity = self.containment = np.zeros(runs)
        self.tripped = np.zeros(runs, dtype=bool)

    def step(self, elapsed: Array) -> None:
        """Advance one second. `elapsed` is the time since each run's onset, negative before it."""
        on = {event: meets & (elapsed >= 0) for event, meets in self.meets.items()}
        self.tripped = (
            self.tripped
            | on["reactor_trip"]
            | (self.neutrons > 1.12)
            | (np.abs(self.pressure - 14.8) > 1.7)
            | (self.containment > 25)
            | ((self.flow < 0.88) | (np.abs(self.generator_level - 52) > 32) | (self.steam_temperature < 260)).any(0)
        )
        self.grid = 0.98 * self.grid + self.random.normal(0, 0.0004, len(elapsed))  # frequency control moves the load
        load = (
            self.start_power + self.grid + on["load_change"] * self.load_step * np.minimum(elapsed / self.ramp_time, 1)
        )
        load = load * (1 - on["load_rejection"] * (0.2 + 0.7 * self.severity)) * ~self.tripped
        too_hot = self.mean - (_NO_LOAD + _CORE_RISE / 2 * load)
        # Both in kg/s.
        rupture = on["tube_rupture"] * (3 + 27 * self.severity) * np.sqrt(np.maximum(self.pressure - 7, 0) / 8.5)
        leak = on["loss_of_coolant"] * (3 + 57 * self.severity) * np.sqrt(self.pressure / 15.5)
        self._core(on, too_hot)
        heat = self._loops(on)
        self._pressuriser(leak + rupture)
        self._steam_side(on, load, too_hot, heat, rupture)
        self.containment = self.containment + 0.002 * leak - self.containment / 600
        self.activity = self.activity + (0.1 * rupture * (0.2 + self.neutrons) - self.activity) / 15

    def _core(self, on: dict[str, NDArray[np.bool_]], too_hot: Array) -> None:
        error = too_hot + 20 * (self.neutrons - self.turbine)  # K; the power mismatch leads the temperature
        speed = -np.sign(error) * np.clip(0.1 * (np.abs(error) - 0.5), 0, 0.5)
        speed = np.where(on["rod_withdrawal"], 0.1 + 0.4 * self.severity, speed)
        self.rods = np.clip(self.rods + np.where(self.tripped, -40, speed), 0, 100)
        reactivity = (
            20 * (self.rods - self.start_rods)
            - 4000 * self.tripped
            - on["rod_drop"] * (50 + 250 * self.severity)
            - 2.5 * (self.fuel - self.start_fuel)
            - 20 * (self.mean - self.start_mean)
        )
        self.neutrons, self.precursors = kinetics(self.precursors, reactivity)
        self.decay_heat = self.decay_heat + (0.4 * self.start_power + 0.6 * self.neutrons - self.decay_heat) / 60
        self.heat = (self.fuel - self.mean) / _FUEL_RISE
        self.fuel = self.fuel + _FUEL_RISE * (0.94 * self.neutrons + 0.06 * self.decay_heat - self.heat) / 5

    def _loops(self, on: dict[str, NDArray[np.bool_]]) -> Array:
        """Carry the core's heat round both loops; returns what each steam generator takes."""
        coasting = on["pump_trip"] & self.faulty_loop
        self.flow = self.flow - coasting * (self.flow**2 - 0.01) / (8 + 8 * self.severity)
        cooling = (self.hot - self.steam_temperature) * (1 - np.exp(-_TRANSFER_UNITS / self.flow**0.2))
        carried = (self.flow * (self.outlet - self.cold)).mean(axis=0)
        tilt = on["rod_drop"] * (0.015 + 0.04 * self.severity) * (1 - 2 * self.faulty_loop)  # its side runs cooler
        self.cold = self.cold + self.flow * (self.hot - cooling - self.cold) / 10
        self.hot = self.hot + self.flow * (self.outlet + tilt * carried - self.hot) / 3
        self.outlet = self.outlet + (_CORE_RISE * self.heat - carried) / 3
        return np.asarray(self.flow * cooling / _CORE_RISE)

    def _pressuriser(self, leak: Array) -> None:
        mean = (self.hot + self.cold).mean(axis=0) / 2
        low = 25 + _SWELL * np.maximum(mean - _NO_LOAD, 0) - np.maximum(self.level, 0)
        self.charging = self.charging + (np.clip(4 + 0.8 * low, 1, 14) - self.charging) / 8
        injection = 12 * np.maximum(12 - self.pressure, 0)
        surge = _SWELL * (mean - self.mean) + (self.charging - 4 + injection - leak) / 216  # 216 kg fill 1%
        heaters_and_spray = np.clip((15.5 - self.pressure) / 40, -0.03, 0.003 * (self.level > 12))
        pressure = self.pressure + np.where(self.level > 0, 0.05, 0.15) * surge + heaters_and_spray
        self.pressure = np.clip(pressure, saturation_pressure(self.outlet), 17.1)  # boiling below, safety valves above
        self.level = self.level + surge
        self.mean = mean

    def _steam_side(
        self, on: dict[str, NDArray[np.bool_]], load: Array, too_hot: Array, heat: Array, rupture: Array
    ) -> None:
        pressure = saturation_pressure(self.steam_temperature)
        header = pressure.mean(axis=0)
        self.turbine = self.turbine + (np.minimum(load, header / 6.4) - self.turbine) / 1.5
        self.dump = self.dump + (np.clip((too_hot - 3 * ~self.tripped) / 12, 0, 0.7) - self.dump) / 3
        broken = (on["steam_line_break"] & self.faulty_loop) * (0.08 + 0.7 * self.severity) * pressure / 6.9
        relief = np.maximum(pressure - 8.1, 0)
        self.steam = np.maximum(self.turbine + self.dump + 0.8 * (pressure - header), 0) + broken + relief
        self.steam_temperature = self.steam_temperature + 2.8 * (heat - self.steam)  # 965 MW into 345 MJ/K

        # Main feed follows steam flow and level; after a trip only the auxiliary pumps are left.
        most = np.where(self.tripped, 0.06, 1.2)
        most = np.where(on["loss_of_feedwater"], np.minimum(most, 0.7 * (1 - self.severity) * self.start_power), most)
        self.feed = self.feed + (np.clip(self.steam + 0.02 * (50 - self.generator_level), 0, most) - self.feed) / 4
        self.water = self.water + self.feed - self.steam + self.faulty_loop * rupture / _STEAM_FLOW
        self.settled_steam = self.settled_steam + (self.steam - self.settled_steam) / 20
        self.generator_level = np.clip(self.water + 15 * (self.steam - self.settled_steam), 0, 100)  # shrink and swell

    def readings(self) -> Array:
        """What perfect transmitters would show, [signals, runs], in the order of `UNITS`."""
        return np.vstack(
            [
                100 * self.neutrons,
                1930 * self.heat,
                650 * self.turbine,
                self.rods,
                self.pressure,
                np.clip(self.level, 0, 100),
                self.charging,
                101.3 + self.containment,
                0.3 + self.activity,
                self.steam_temperature.mean(axis=0),
                self.hot,
                self.cold,
                5070 * self.flow,
                saturation_pressure(self.steam_temperature),
                _STEAM_FLOW * self.steam,
                _STEAM_FLOW * self.feed,
                self.generator_level,
            ]
        )


def simulate(
    events: Sequence[str],
    *,
    seconds: int = 600,
    onset: tuple[int, int] = (60, 300),
    power: tuple[float, float] = (0.6, 1.0),
    noise: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """One run per event, end to end in time: `time`, `run`, the signals, and the true `label`.

    Each run draws its onset (s) and its starting power (of rated) from those ranges, and its own severity and sensor
    biases; `noise` scales noise and bias. An accident lasts to the end of its run, a load change while the load ramps.
    """
    if strangers := set(events) - {*NORMAL, *ACCIDENTS}:
        raise ValueError(f"no such event: {sorted(strangers)}; choose from {NORMAL + ACCIDENTS}")
    random = np.random.default_rng(seed)
    runs = len(events)
    plant = _Plant(events, random, random.uniform(*power, runs))
    elapsed = np.arange(seconds, dtype=float)[:, None] - random.integers(*onset, runs, endpoint=True)  # [seconds, runs]
    readings = np.empty((len(UNITS), runs, seconds), dtype=np.float32)
    for second in range(seconds):
        plant.step(elapsed[second])
        readings[..., second] = plant.readings()
    for values, (_, deviation) in zip(readings, _SENSORS.values(), strict=True):
        values += (
            noise * deviation * (random.standard_normal(values.shape, np.float32) + random.standard_normal((runs, 1)))
        )

    labels = NORMAL + ACCIDENTS
    under_way = (elapsed >= 0) & ~(plant.meets["load_change"] & (elapsed > plant.ramp_time))
    codes = under_way * np.array([labels.index(event) for event in events])
    names = [f"{event}-{number}" for number, event in enumerate(events)]
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-01-01", periods=runs * seconds, freq="s", tz="UTC", unit="ns"),
            "run": pd.Categorical.from_codes(np.repeat(np.arange(runs), seconds), pd.Index(names)),
            **dict(zip(UNITS, readings.reshape(len(UNITS), -1), strict=True)),
            "label": pd.Categorical.from_codes(codes.T.ravel(), pd.Index(labels)),
        }
    )


def training_files(seed: int = 0) -> dict[str, pd.DataFrame]:
    """Ten-minute runs: 50 of each accident, and more of normal running, which is what a monitor mostly sees."""
    return {"reactor.parquet": simulate(("steady", "load_change", "load_change", *ACCIDENTS) * 50, seed=seed)}


def live(seed: int = 0) -> pd.DataFrame:
    """Every event in turn, a tube rupture first; each begins 410 to 430 s after a restart of the plant."""
    events = ["tube_rupture", *(event for event in ("load_change", *ACCIDENTS) if event != "tube_rupture")]
    return simulate(events, onset=(410, 430), power=(0.85, 1.0), seed=seed).drop(columns="run")
