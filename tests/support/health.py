"""A small machine whose signals follow a hidden load and the weather."""

import numpy as np
import pandas as pd

RECIPE = {"task": "health", "period": "1s", "conditions": ["ambient"]}
WATCHED = ["current", "flow", "pressure", "speed", "bearing"]


def machine(rows, *, seed=0, build=0, load=0):
    """Another `build` has other levels. `load` is added to one that swings by 1; None is a steady state."""
    random, tick = np.random.default_rng(seed), np.arange(rows)
    swing = np.zeros(rows) if load is None else load + np.sin(tick / 17 + seed)
    ambient = 15 + (0 if load is None else 5) * np.sin(tick / 41 + 2 * seed) + random.normal(0, 0.1, rows)
    levels = np.array([40, 100, 20, 70, 45]) + build * np.array([30, -50, 20, 10, 25])
    values = levels + swing[:, None] * [4, 5, -3, 4, 2] + random.normal(0, 0.1, (rows, 5))
    frame = pd.DataFrame(values, columns=WATCHED)
    time = pd.date_range("1970-01-02", periods=rows, freq="s", tz="UTC")
    return frame.assign(bearing=frame.bearing + ambient, ambient=ambient, time=time)
