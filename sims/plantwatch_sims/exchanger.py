"""A counterflow water-to-water exchanger that fouls and is cleaned, under a changing load.

Deposit grows with the wall's temperature and is scoured by the cold flow (Kern and Seaton's model). The films are not
shared out as the calculator assumes by default, they vary with temperature, and the meters have bias, noise and spikes.
"""

import numpy as np
import pandas as pd

from plantwatch.monitors.calculators.exchanger.heat_transfer import water_cp
from plantwatch_sims.noise import wander

UNITS = dict.fromkeys(["hot_in", "hot_out", "cold_in", "cold_out"], "degC") | {"hot_flow": "kg/s", "cold_flow": "kg/s"}
_AREA, _CLEAN_UA, LIMIT = 25, 50, 0.2  # m2, kW/K and m2 K/kW
_CLEANED_AT = 1.1 * LIMIT


def simulate(days: int, seed: int, start: str = "2026-01-01") -> pd.DataFrame:
    """A row per minute, with `true_fouling` in m2 K/kW."""
    random = np.random.default_rng(seed)
    hours = days * 24
    day = np.arange(hours) / 24
    held = np.cumsum(random.random(hours) < 1 / 96)  # the load is set anew about every four days
    load = random.uniform(0.65, 1.15, held[-1] + 1)[held] * (1 + 0.06 * np.sin(2 * np.pi * day))
    hot_flow = 10 * load
    cold_flow = 20 * (0.6 + 0.4 * load) * (1 + 0.04 * wander(random, hours, 48))
    hot_in = 80 + 8 * (load - 1) + 1.5 * wander(random, hours, 24)
    season = 4 * np.sin(2 * np.pi * (day / 365 + random.random()))
    cold_in = 25 + season + 1.5 * np.sin(2 * np.pi * (day - 0.4)) + wander(random, hours, 36)

    tau = random.uniform(100, 250) * 24
    ceiling = random.uniform(0.4, 0.6)
    deposit = ceiling / tau * np.exp(0.02 * (hot_in - 80 + cold_in - 25) / 2) * (1 + 0.15 * wander(random, hours, 72))
    scour = (cold_flow / 20) ** 2 / tau
    fouling = np.zeros(hours)
    for hour in range(1, hours):
        before = fouling[hour - 1]
        fouling[hour] = 0.05 * before if before > _CLEANED_AT else before + deposit[hour] - scour[hour] * before

    minutes = np.arange(hours * 60) / 60
    hot_flow, cold_flow, hot_in, cold_in, fouling = (
        np.interp(minutes, np.arange(hours), each) for each in (hot_flow, cold_flow, hot_in, cold_in, fouling)
    )
    hot_film = 0.55 * (10 / hot_flow) ** 0.8 * (1 - 0.004 * (hot_in - 80))
    cold_film = 0.33 * (20 / cold_flow) ** 0.8 * (1 - 0.006 * (cold_in - 25))
    ua = 1 / ((hot_film + cold_film + 0.12) / _CLEAN_UA + fouling / _AREA)
    hot, cold = hot_flow * water_cp(hot_in - 15), cold_flow * water_cp(cold_in + 7)  # kW/K; the hot side's is less
    decay = np.exp(-ua / hot * (1 - hot / cold))
    duty = (1 - decay) / (1 - hot / cold * decay) * hot * (hot_in - cold_in)

    frame = pd.DataFrame({"time": pd.date_range(start, periods=len(minutes), freq="min", tz="UTC")})
    truth = hot_in, hot_in - duty / hot, cold_in, cold_in + duty / cold, hot_flow, cold_flow
    for (name, unit), value in zip(UNITS.items(), truth, strict=True):
        bias, noise = (0.03, 0.1) if unit == "degC" else (0.002 * value.mean(), 0.01 * value.mean())
        spikes = (random.random(len(value)) < 5e-4) * random.uniform(-0.8, 0.8, len(value)) * value
        frame[name] = (value + random.normal(0, bias) + random.normal(0, noise, len(value)) + spikes).round(3)
    return frame.assign(true_fouling=fouling)


def training_files(seed: int) -> dict[str, pd.DataFrame]:
    return {"exchanger.parquet": simulate(300, seed).drop(columns="true_fouling")}


def live(seed: int) -> pd.DataFrame:
    """Ninety days from clean."""
    return simulate(90, seed + 1_000)
