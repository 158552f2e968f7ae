"""A motor-driven charging pump that starts and stops: one current, twelve temperatures, four vibrations, at 1 Hz.

Running and stopped readings follow table 1 of Zhang, Zheng and Cui (2024), doi:10.16516/j.ceec.2023-361. The time
constants, noise and faults are ours.

The true regime is a rule on the physics, not on the readings. After a start the pump is `warming` until the mean of
its twelve temperatures is within 10% of its full rise from where it will settle, and from then on `running`. After a
stop it is `cooling` until that mean is within 10% of the full rise above standstill, and from then on `stopped`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantwatch.values.times import SECOND
from plantwatch_sims.noise import Array, lag

PERIOD = SECOND
REGIMES = ("stopped", "cooling", "warming", "running")
SETTLED = 0.10

# signal: (stopped degC, running degC, heating time constant in minutes, resolution in K)
_TEMPERATURES = {
    "lube_oil": (26.4, 38.0, 30, 0.06),
    "casing": (26.1, 42.4, 40, 0.09),
    "bearing_1": (30.5, 60.7, 12, 0.22),
    "bearing_2": (30.4, 55.0, 14, 0.22),
    "thrust_bearing": (30.8, 63.9, 5, 0.19),
    "motor_bearing_1": (24.4, 46.4, 22, 0.04),
    "motor_bearing_2": (24.6, 45.5, 25, 0.04),
    "winding_u": (24.0, 71.4, 16, 0.13),
    "winding_v": (24.2, 66.7, 17, 0.13),
    "winding_w": (23.9, 75.6, 15, 0.13),
    "gear_bearing_1": (24.4, 61.5, 8, 0.09),
    "gear_bearing_2": (24.4, 47.8, 10, 0.09),
}
# signal: (stopped, running) in mm/s
_VIBRATIONS = {
    "motor_vibration_1": (0.06, 0.56),
    "motor_vibration_2": (0.05, 0.51),
    "pump_vibration_1": (0.15, 0.67),
    "pump_vibration_2": (0.06, 1.20),
}
_COOLING_IS_SLOWER = 1.5  # the fan and the oil pump stop with the motor
_BURNOUT = 1372.0  # degC; a transmitter drives an open type K thermocouple to the top of its scale
_HOUR = 3600

UNITS = {"current": "A"} | dict.fromkeys(_TEMPERATURES, "degC") | dict.fromkeys(_VIBRATIONS, "mm/s")


@dataclass(frozen=True)
class Fault:
    """A fault that begins `at` seconds in, grows to full size in `growth` seconds and is repaired at `until`.

    `bearing` heats bearing_2 by 12 K and shakes its end of the pump; `imbalance` raises every vibration by 40-80%;
    `open_thermocouple` sends winding_v off scale at once.
    """

    kind: Literal["bearing", "imbalance", "open_thermocouple"]
    at: int
    growth: int = 1800
    until: int | None = None


def simulate(
    seconds: int = 100_000,
    *,
    seed: int = 0,
    machine: int = 0,
    switches: Sequence[int] | None = None,
    faults: Sequence[Fault] = (),
) -> pd.DataFrame:
    """`time`, the 17 signals, and the truth columns `regime` and `fault`.

    The pump is running and warm at first, and stops or starts at each of `switches` (seconds; by default every two to
    five hours). Machine 0 is the paper's pump; any other number is a like pump whose rises differ by about 6%.
    """
    random = np.random.default_rng(seed)
    if switches is None:
        gaps = random.integers(2 * _HOUR, 5 * _HOUR, seconds // _HOUR + 1)
        switches = (np.cumsum(gaps) - gaps[0] + _HOUR).tolist()
    second = np.arange(seconds)
    on = np.searchsorted(switches, second, side="right") % 2 == 0
    build = np.random.default_rng(machine).normal(1, 0.06 if machine else 0, len(UNITS))
    size = dict(zip(UNITS, build, strict=True))
    load = 1 + 0.01 * _wander(random, seconds, 1800)
    room = np.sin(2 * np.pi * (second / (24 * _HOUR) + random.random())) + 0.2 * _wander(random, seconds, 2 * _HOUR)
    wear, imbalance, broken = (
        _severity(faults, kind, second) for kind in ("bearing", "imbalance", "open_thermocouple")
    )

    inrush = 0.5 * np.diff(on, prepend=True) * on  # what a one-second scan catches of the starting current
    current = 44.4 * size["current"] * (load + inrush) + random.normal(0, 0.03, seconds)
    signals = {"current": _quantise(np.where(on, current, -0.08), 0.01)}

    warmth = np.zeros(seconds)  # sum over the temperatures of the rise so far, K, at nominal load
    full_rise = 0.0
    for name, (stopped, running, minutes, resolution) in _TEMPERATURES.items():
        rise = (running - stopped) * size[name]
        heat = rise * load**2 + (12 * wear if name == "bearing_2" else 0)
        reading = stopped + room + _thermal_lag(on * heat, on, 60 * minutes)
        signals[name] = _quantise(reading + on * random.normal(0, 0.06, seconds), resolution)
        warmth += rise * _thermal_lag(on * 1.0, on, 60 * minutes)
        full_rise += rise
    signals["winding_v"][broken > 0] = _BURNOUT

    speed = _lag(on * 1.0, 3, 1.0)
    for index, (name, (stopped, running)) in enumerate(_VIBRATIONS.items()):
        fault = (0.4 + 0.4 * index / 3) * imbalance + (0.05 * wear if name == "pump_vibration_2" else 0)
        shake = (running - stopped) * size[name] * load * (1 + fault) * random.normal(1, 0.015, seconds)
        signals[name] = _quantise(stopped + speed * shake, 0.01)

    settled = np.abs(warmth / full_rise - on) <= SETTLED
    regime = np.where(on, np.where(settled, "running", "warming"), np.where(settled, "stopped", "cooling"))
    fault_name = np.select([broken > 0, imbalance > 0, wear > 0], ["open_thermocouple", "imbalance", "bearing"], "none")
    time = pd.date_range("2026-01-05", periods=seconds, freq="s", tz="UTC")
    return pd.DataFrame({"time": time, **signals, "regime": regime, "fault": fault_name})


def training_files(seed: int = 0) -> dict[str, pd.DataFrame]:
    """Three healthy days of one pump, without the truth: regimes are learned with no labels."""
    return {"pump.parquet": simulate(72 * _HOUR, seed=seed).drop(columns=["regime", "fault"])}


def live(seed: int = 1) -> pd.DataFrame:
    """Five hours: steady running, each fault in turn, then a stop and a restart."""
    faults = [
        Fault("imbalance", at=420, growth=60, until=720),
        Fault("open_thermocouple", at=900, until=930),
        Fault("bearing", at=1200, growth=300, until=2400),
    ]
    return simulate(5 * _HOUR, seed=seed, switches=[2400, 9600], faults=faults)


def _severity(faults: Sequence[Fault], kind: str, second: NDArray[np.int64]) -> Array:
    """How far a kind of fault has grown at each second, 0 to 1."""
    severity = np.zeros(len(second))
    for fault in faults:
        if fault.kind == kind:
            span = slice(fault.at, fault.until)
            severity[span] = np.minimum((second[span] - fault.at + 1) / fault.growth, 1)
    return severity


def _thermal_lag(target: Array, on: NDArray[np.bool_], heating_seconds: float) -> Array:
    rise = target.copy()
    edges = [1, *(np.flatnonzero(np.diff(on)) + 1), len(on)]
    for start, end in pairwise(edges):
        seconds = heating_seconds * (1 if on[end - 1] else _COOLING_IS_SLOWER)
        rise[start:end] = _lag(target[start:end], seconds, rise[start - 1])
    return rise


def _lag(target: Array, seconds: float, initial: float) -> Array:
    """Follow `target` with a first-order lag."""
    return lag(np.append(initial, target), 1 / (1 - np.exp(-1 / seconds)))[1:]


def _wander(random: np.random.Generator, count: int, seconds: float) -> Array:
    """Noise of unit variance that forgets its past in about `seconds`."""
    return _lag(random.normal(0, np.sqrt(2 * seconds), count), seconds, random.normal())


def _quantise(values: Array, resolution: float) -> Array:
    return np.round(np.round(values / resolution) * resolution, 2)
