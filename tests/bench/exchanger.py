"""How right is the exchanger calculator, with default settings, on exchangers drawn at random?

python -m tests.bench.exchanger [FIRST_SEED]
"""

import sys
from datetime import date

import numpy as np

from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.calculators.exchanger.fouling import CHANGES
from plantwatch.monitors.calculators.exchanger.task import HeatExchanger
from plantwatch.values.times import HOUR
from tests.bench.random_exchangers import draw_history
from tests.support.exchangers import START
from tests.support.stages import Stages

EXCHANGERS, DAYS, AHEAD = 100, 400, 30
SIGNALS = dict.fromkeys(["hot_flow", "cold_flow"], Signal(unit="kg/s"))
REFERENCES = {"a clean period": {"first_day": date(2026, 1, 1), "last_day": date(2026, 1, 2)}, "the design UA": {}}


def calculate(histories, clean):
    """Each value, `[hours, exchangers]`."""
    tasks = []
    for history in histories:
        monitor = Monitor(calculator="heat_exchanger", period=HOUR, parameters=history.exchanger.parameters(**clean))
        tasks.append(HeatExchanger(monitor, SIGNALS))
    times = START.astype("M8[ns]").astype(np.int64) + np.arange(DAYS * 24) * HOUR
    windows = np.stack([history.rows for history in histories], axis=1)[:, :, None]
    return Stages(tasks, [str(number) for number in range(len(tasks))]).run(times, windows)


def cleanings_seen(history, change):
    """How many were false, and how many real ones were seen within three running days."""
    said = (change == CHANGES.index("cleaned")) & history.running
    clock = np.cumsum(history.running)
    noticed = clock[np.flatnonzero(said)]
    noticed = noticed[np.diff(noticed, prepend=-99) > 24]
    delay = noticed[:, None] - clock[history.cleanings]
    matches = (delay >= 0) & (delay < 72)
    return (~matches.any(axis=1)).sum(), matches.any(axis=0).sum()


def dates(history, values):
    """For each time that the limit was reached: the three dates foreseen 30 running days before, less the true one."""
    clock = np.cumsum(history.running)
    over = history.fouling >= 1
    for due in np.flatnonzero(over[1:] & ~over[:-1]):
        then = np.searchsorted(clock, clock[due] - AHEAD * 24)
        then = np.flatnonzero(values["reason"][: then + 1] < Reason.GAP)[-1]
        said = np.array([values[f"days_to_cleaning{end}"][then] for end in ("_low", "", "_high")])
        learning = values["cleaning"][then] == 0
        yield np.nan_to_num(said, nan=np.nan if learning else 730) - (clock[due] - clock[then]) / 24


def report(histories, values):
    false = seen = 0
    errors, foreseen, good = [], [], []
    for number, history in enumerate(histories):
        own = {name: array[:, number] for name, array in values.items()}
        false, seen = np.add((false, seen), cleanings_seen(history, own["change"]))
        is_good = own["reason"] == Reason.GOOD
        good.append(is_good[history.running].mean())
        errors.append(np.abs(own["fouling"] / history.exchanger.limit - history.fouling)[is_good])
        foreseen += dates(history, own)
    real = sum(len(history.cleanings) for history in histories)
    print(f"  false cleanings a year: {false / len(histories) * 365 / DAYS:.3f}; {seen} of {real} real ones seen")
    print(f"  good while running: {np.mean(good):.1%}, and {np.min(good):.0%} on the worst exchanger")
    print(f"  fouling's error in good results, 95th percentile: {np.percentile(np.concatenate(errors), 95):.1%}")
    given = np.array([each for each in foreseen if np.isfinite(each[1])])
    low, middle, high = given.T
    size, held = np.abs(middle), np.mean((low <= 0) & (high >= 0))
    print(f"  {len(given)} of {len(foreseen)} dates given")
    print(f"  their error in days: mean {size.mean():.1f}, median {np.median(size):.1f}, worst {size.max():.0f}")
    print(f"  the 90% range held {held:.0%}, and was {np.median(high - low):.0f} days wide")


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 20_000
    drawn = [draw_history(first + number, DAYS) for number in range(EXCHANGERS)]
    for name, reference in REFERENCES.items():
        print(f"Against {name}:")
        report(drawn, calculate(drawn, reference))
