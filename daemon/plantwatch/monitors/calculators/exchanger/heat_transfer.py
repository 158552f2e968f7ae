"""Heat-exchanger arithmetic on arrays. Temperatures are in degC, flows in kg/s and heat in kW."""

from typing import Any, Literal

import numpy as np

from plantwatch.engine.arrays import Floats

Arrangement = Literal["counterflow", "parallel", "one_shell_pass"]
KELVIN = 273.15

# Liquid water at saturation: degC, kJ/(kg K), kg/m3.
_WATER = np.array([
    (0, 4.220, 999.8), (10, 4.196, 999.7), (20, 4.184, 998.2), (30, 4.180, 995.6), (40, 4.180, 992.2),
    (60, 4.185, 983.2), (80, 4.197, 971.8), (100, 4.216, 958.3), (120, 4.244, 943.1), (140, 4.283, 926.1),
    (160, 4.335, 907.4), (180, 4.405, 887.0), (200, 4.496, 864.7), (220, 4.615, 840.2), (250, 4.865, 798.9),
]).T  # fmt: skip


def water_cp(temperature: Floats) -> Floats:
    """NaN above 250 degC, where it would depend on a pressure that we do not know."""
    return np.asarray(np.interp(temperature, _WATER[0], _WATER[1], right=np.nan))


def water_density(temperature: Floats) -> Floats:
    return np.asarray(np.interp(temperature, _WATER[0], _WATER[2], right=np.nan))


def lmtd(hot_in: Floats, hot_out: Floats, cold_in: Floats, cold_out: Floats, arrangement: Any) -> Floats:
    """The mean temperature difference, with its correction factor for a shell; NaN on a temperature cross.

    `arrangement` is an Arrangement, or an array of them.
    """
    fall, rise = hot_in - hot_out, cold_out - cold_in
    # All three are the log mean of two numbers with the same sum; only the difference between them changes.
    total = hot_in + hot_out - cold_in - cold_out
    spread = np.where(arrangement == "counterflow", np.abs(fall - rise), np.hypot(fall, rise))
    spread = np.where(arrangement == "parallel", fall + rise, spread)
    possible = (spread < total) & (fall >= 0) & (rise >= 0)
    return np.where(possible, log_mean(total, spread), np.nan)


def exergy_share(inlet: Floats, outlet: Floats, ambient: Any) -> Floats:
    """The share of the heat that a stream gives or takes between these temperatures that could do work."""
    mean = log_mean(inlet + outlet + 2 * KELVIN, np.abs(outlet - inlet))
    return np.asarray(1 - (ambient + KELVIN) / mean)


def log_mean(total: Floats, spread: Floats) -> Floats:
    """Of two numbers with this sum and this difference."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = spread / total
        return total / 2 * np.where(ratio < 1e-9, 1, ratio / np.arctanh(ratio))
