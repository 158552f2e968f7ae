"""Machines that break the health task's assumptions: straight lines, Gaussian noise, no delay. Rows are minutes."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

DAY = 1440


def lagged(values, rows):
    return lfilter([1 / rows], [1, 1 / rows - 1], values - values[0]) + values[0]


def stays(random, rows, levels, mean):
    """One of the levels at a time, each for a random while."""
    lengths = random.geometric(1 / mean, rows)
    lengths = lengths[: np.searchsorted(lengths.cumsum(), rows) + 1]
    return random.choice(levels, len(lengths)).repeat(lengths)[:rows]


def weather(random, rows):
    return 15 + 5 * np.sin(np.arange(rows) * 2 * np.pi / DAY) + lagged(np.r_[0, random.normal(0, 250, rows - 1)], 3000)


def fan(random, rows, stops=False):
    """Flow, head and power go with the speed, its square and its cube. Noise has long tails, and is in proportion."""
    speed = lagged(stays(random, rows, np.linspace(0.4, 1, 25), 90), 3)
    if stops:
        speed = speed * stays(random, rows, [0, 1, 1], 400)
    ambient, damper = weather(random, rows), 1 + lagged(np.r_[0, random.normal(0, 0.5, rows - 1)], 200)
    power = 90 * speed**3 * damper
    true = {
        "speed": 1500 * speed,
        "flow": 200 * speed * damper,
        "head": 40 * speed**2 / damper,
        "power": power,
        "vibration": 2 * speed**2 + np.exp(-(((speed - 0.7) / 0.04) ** 2)),  # with a resonance
    }
    read = {name: each * (1 + 0.005 * random.standard_t(3, rows)) for name, each in true.items()}
    heat = {"winding": lagged(0.6 * power, 40), "bearing": lagged(25 * speed, 15), "outlet": np.roll(0.1 * power, 8)}
    read |= {name: ambient + each + 0.1 * random.standard_t(3, rows) for name, each in heat.items()}
    return pd.DataFrame(read | {"ambient": ambient})


def stopping_fan(random, rows):
    return fan(random, rows, stops=True)


def compressed_fan(random, rows):
    """As a historian keeps it: a value repeats until it is off by a hundredth of its range."""
    values = fan(random, rows)
    kept, band = values.to_numpy(copy=True), 0.01 * np.ptp(values.to_numpy(), axis=0)
    for row in range(1, rows):
        kept[row] = np.where(np.abs(kept[row] - kept[row - 1]) < band, kept[row - 1], kept[row])
    return pd.DataFrame(kept, columns=values.columns)


def spiky_fan(random, rows):
    """Each transmitter gives one wild sample in about two days."""
    values = fan(random, rows)
    return values + (random.random(values.shape) < 1 / 3000) * random.normal(0, 3, values.shape) * values.std().values


def compressor(random, rows):
    """It loads and unloads between two pressures, and a thermostat opens its oil cooler."""
    demand, ambient = stays(random, rows, np.linspace(0.2, 0.8, 7), 240), weather(random, rows)
    pressure, loaded = np.full(rows, 7.0), np.zeros(rows)
    for row in range(1, rows):
        loaded[row] = pressure[row - 1] < (7.5 if loaded[row - 1] else 6.5)
        pressure[row] = pressure[row - 1] + 0.25 * (loaded[row] - demand[row])
    oil = ambient + 40 + lagged(40 * loaded, 20)
    oil = np.minimum(oil, 75 + 0.2 * (oil - 75))
    true = {
        "pressure": pressure,
        "current": 30 + loaded * (20 + 8 * pressure),
        "flow": 10 * demand,
        "oil": oil,
        "discharge": oil + lagged(12 * loaded, 2),
        "oil_pressure": 0.6 * pressure - 0.01 * oil,
    }
    read = {name: each + 0.02 * each.std() * random.laplace(size=rows) for name, each in true.items()}
    return pd.DataFrame(read | {"ambient": ambient})


# Each with its conditions.
MACHINES = {
    "fan": (fan, ["speed", "ambient"]),
    "fan, no conditions named": (fan, []),
    "fan that stops": (stopping_fan, ["speed", "ambient"]),
    "fan, compressed history": (compressed_fan, ["speed", "ambient"]),
    "fan with wild samples": (spiky_fan, ["speed", "ambient"]),
    "compressor": (compressor, ["ambient"]),
}


def simulate(machine, days, seed):
    values = machine(np.random.default_rng(seed), days * DAY)
    return values.assign(time=pd.date_range("2026-01-01", periods=len(values), freq="min", tz="UTC"))
