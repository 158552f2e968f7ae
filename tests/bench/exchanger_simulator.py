"""How well is the simulated exchanger's cleaning date foreseen 30 days ahead, through `plantwatch replay`?

python -m tests.bench.exchanger_simulator [FIRST_SEED]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from plantwatch_sims import exchanger
from plantwatch_sims.simulate import RECIPES
from tests.support import plantwatch

SEEDS, DAYS, AHEAD = 12, 400, pd.Timedelta(days=30)


def errors(seed, folder):
    """For each time that the true fouling reaches the limit: error in days, width of the range, and if it held."""
    frame = exchanger.simulate(DAYS, seed)
    frame.drop(columns="true_fouling").to_parquet(folder / "history.parquet")
    # The shipped recipe's signals and calculator, as a config.
    tables = "[signals]" + (RECIPES / "exchanger.toml").read_text().partition("[signals]")[2]
    config = '[[assets]]\nnames = ["e"]\n' + tables.replace("\n[", "\n[assets.").replace(
        "[signals]", "[assets.signals]"
    )
    (folder / "plant.toml").write_text(config)
    plantwatch("replay", folder / "plant.toml", folder / "history.parquet", "--out", folder / "out.parquet")
    results = pd.read_parquet(folder / "out.parquet").query("quality == 'good'").set_index("time")
    over = frame.true_fouling >= exchanger.LIMIT
    cycle = (frame.true_fouling < exchanger.LIMIT / 2).cumsum()
    for due in frame.time[over].groupby(cycle).min():
        latest = results[: due - AHEAD].iloc[-1]
        said = latest.filter(like="days_to_cleaning").astype(float).fillna(np.inf)
        low, middle, high = (said[f"days_to_cleaning{end}"] - AHEAD.days for end in ("_low", "", "_high"))
        yield middle, high - min(low, 1e9), low <= 0 <= high, latest["cleaning"] == "learning"


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 100
    with TemporaryDirectory() as scratch:
        found = np.array([each for n in range(SEEDS) for each in errors(first + n, Path(scratch))])
    error, width, held, _ = found[found[:, 3] == 0].T
    size = np.abs(error)
    print(f"{len(found)} cleanings, {len(found) - len(error)} for which no date was given yet")
    print(f"error in days: mean {size.mean():.1f}, median {np.median(size):.1f}, worst {size.max():.1f}")
    print(f"within 7 days {np.mean(size <= 7):.0%}, within 3 {np.mean(size <= 3):.0%}; bias {error.mean():+.1f}")
    print(f"the 90% range held {held.mean():.0%} of them, and its median width was {np.median(width):.0f} days")
