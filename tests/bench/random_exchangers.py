"""Exchangers drawn at random, and a history of each: loads, weather, fouling, cleanings, shutdowns and sensors."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from tests.support.exchangers import SUBTYPES, Exchanger, Side, held


class History(NamedTuple):
    """By the hour."""

    exchanger: Exchanger
    rows: np.ndarray  # as measured
    fouling: np.ndarray  # the truth, as a share of the limit
    running: np.ndarray
    cleanings: list[int]


def draw_exchanger(random):
    oil = random.random() < 0.5
    shares = random.dirichlet([8, 1.5, 0.5] if oil else [3, 3, 1])
    hot = Side(
        cp=random.uniform(1.8, 2.4) if oil else random.uniform(3.3, 4.2),
        flow=random.uniform(2, 40),
        inlet=random.uniform(55, 140),
        share=shares[0],
        exponent=random.uniform(0.35, 0.65) if oil else random.uniform(0.55, 0.8),
        thinning=random.uniform(0.004, 0.012) if oil else random.uniform(0.002, 0.006),
    )
    rate = hot.cp * hot.flow
    cold = Side(
        cp=(cp := random.uniform(3.5, 4.2)),
        flow=rate * 0.7 * 7 ** random.random() / cp,
        inlet=random.uniform(15, 32),
        share=shares[1],
        exponent=random.uniform(0.6, 0.8),
        thinning=random.uniform(0.004, 0.01),
    )
    arrangement = str(random.choice(list(SUBTYPES)))
    ua = min(rate, cold.cp * cold.flow) * random.uniform(0.5, 2.5 if arrangement == "counterflow" else 1.3)
    area = ua / (random.uniform(0.25, 0.6) if oil else random.uniform(1, 4))
    return Exchanger(hot, cold, float(ua), float(area), float(random.uniform(0.25, 0.8) * area / ua), arrangement)


def drift(random, hours, memory):
    """Noise of spread 1 that is remembered for some hours."""
    keep = np.exp(-1 / memory)
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], random.normal(size=hours + 2000))[2000:]


def draw_history(seed, days):
    random, hours = np.random.default_rng(seed), days * 24
    exchanger, day = draw_exchanger(random), np.arange(hours) / 24
    daily = np.sin(2 * np.pi * day)
    hot_load = held(random, hours, random.uniform(0.05, 0.35), random.uniform(1, 8))
    hot_load *= 1 + random.uniform(0, 0.08) * daily
    cold_load = hot_load ** random.choice([0, 0.5, 1]) * held(random, hours, random.uniform(0, 0.2), 10)
    hot_warmer = random.uniform(0, 12) * (hot_load - 1) + random.uniform(0.5, 3) * drift(random, hours, 24)
    season = random.uniform(0, 7) * np.sin(2 * np.pi * (day / 365 + random.random()))
    cold_warmer = season + random.uniform(0, 2) * daily + drift(random, hours, 48)

    running = np.ones(hours, bool)
    for start in random.integers(24 * 5, hours, random.poisson(2 * days / 365)):
        running[start : start + random.integers(12, 14 * 24)] = False
    pace = np.exp(0.15 * drift(random, hours, 72) + 0.015 * cold_warmer) * cold_load**-0.5
    fouling, cleanings = grow(random, pace, running)

    rows = exchanger.rows(fouling * exchanger.limit, hot_load, cold_load, hot_warmer, cold_warmer)
    rows[~running, 4:] = 0
    rows[:, :4] += random.normal(0, 0.15, 4) + random.normal(0, random.uniform(0.02, 0.1), (hours, 4))
    rows[:, 4:] *= 1 + random.normal(0, 0.01, 2) + random.normal(0, random.uniform(0.002, 0.01), (hours, 2))
    return History(exchanger, rows, fouling, running, cleanings)


def grow(random, pace, running):
    """The fouling, and the hours of the cleanings, which come some days after the limit and stop it for a day."""
    lifetime, ceiling, power = random.uniform(70, 220) * 24, random.uniform(1.3, 3), random.uniform(0.6, 1.3)
    shape = random.choice([
        lambda age: age,
        lambda age: ceiling * (1 - (1 - 1 / ceiling) ** age),
        lambda age: age**power,
    ])  # fmt: skip
    fouling, cleanings, start, age = np.zeros(len(pace)), [], 0, 0.0
    ages = np.linspace(0, 3, 3000)
    while start < len(pace):
        fouling[start:] = shape(age + np.cumsum(pace[start:] * running[start:]) / lifetime)
        start += np.searchsorted(fouling[start:], 1) + random.integers(24, 20 * 24)
        running[start : start + 24] = False
        cleanings.append(start)
        left = random.uniform(0.3, 0.6) if random.random() < 0.3 else random.uniform(0, 0.08)
        age = np.interp(left, shape(ages), ages)
    return fouling, cleanings[:-1]
