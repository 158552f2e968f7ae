"""Small histories and recipes of every task, quick enough to train many times."""

import numpy as np
import pandas as pd

from tests.support import health

SOFT_SENSOR = {
    "task": "soft_sensor",
    "period": "1min",
    "window": 2,
    "target": "y",
    "network": "ridge",
    "signals": {"a": {"unit": "bar"}, "y": {"unit": "degC"}},
}
FORECAST = {
    "task": "forecast",
    "period": "1min",
    "window": 8,
    "horizon": 4,
    "outputs": ["level"],
    "network": "ridge",
    "limits": {"level": {"above": 3}},
}
CLASSIFY = {"task": "classify", "period": "1min", "window": 2, "network": "logistic", "unknown": False, "hold": 0}
HEALTH = health.RECIPE | {"network": "linear"}


def minutes(rows, day):
    return pd.date_range(pd.Timestamp("2026-01-01", tz="UTC") + pd.Timedelta(days=day), periods=rows, freq="min")


def process(day=0, *, gain=2.0, seed=None, rows=600):
    """y = 50 + gain a - b, with noise of 0.1."""
    a, b, noise = np.random.default_rng(day if seed is None else seed).normal(size=(3, rows))
    return pd.DataFrame({"time": minutes(rows, day), "a": 10 + a, "b": b, "y": 50 + gain * a - b + 0.1 * noise})


def tank(day=0, *, cycle=60, rows=900):
    """The level swings, and passes 3 at the top of each cycle."""
    level = 3.5 * np.sin(2 * np.pi * np.arange(rows) / cycle) + np.random.default_rng(day).normal(0, 0.02, rows)
    return pd.DataFrame({"time": minutes(rows, day), "level": level})


def leaks(day=0, *, kinds=("leak", "block"), size=6.0, rows=900):
    """A fault of 20 minutes in every 60: a leak lowers the pressure, and a block the flow."""
    flow, pressure = np.random.default_rng(day).normal(0, 0.3, (2, rows))
    tick = np.arange(rows)
    label = np.where(tick % 60 >= 40, np.array(kinds)[tick // 60 % len(kinds)], "normal")
    flow, pressure = flow - size * (label == "block"), pressure - size * (label == "leak")
    return pd.DataFrame({"time": minutes(rows, day), "flow": flow, "pressure": pressure, "label": label})


def machine(day=0, *, fault=None, rows=3000, **options):
    """`fault` is the rows in which the bearing runs hot. It grows for the first half of them."""
    frame = health.machine(rows, seed=day, **options)
    if fault:
        frame.loc[list(fault), "bearing"] += 3 * np.minimum(2 * np.arange(len(fault)) / len(fault), 1)
    return frame.assign(time=frame.time + pd.Timedelta(days=day))
