"""How far the signals are from what is normal in the present regime."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.engine.quality import Reason
from plantwatch.engine.runs import held
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages import bands
from plantwatch.values.times import NEVER

BANDS = ("known", "settling", "learning", "none")
KNOWN, SETTLING, LEARNING, NONE = range(4)


class Normal(NamedTuple):
    """Where each asset's normal bands come from."""

    given: Floats  # [assets, regimes, inputs, 2]: low and high from the bundle, NaN for none
    baseline: Times  # [assets, 2]: the healthy period from which it learns its own instead, -NEVER for none
    narrowest: Floats  # [assets, inputs], half a band


class Deviation(Stage):
    """Reads `label` and `probabilities`."""

    name = "deviation"

    def __init__(self, period: int, window: int, normal: Normal, meaning: str) -> None:
        self.meaning = meaning
        self._period, self._window, self._normal = period, window, normal
        self._span = window // 6 | 1  # the newest rows, whose median is judged
        self._given_any = np.isfinite(normal.given).max((1, 2, 3))
        self._blank = bands.empty(1, *normal.given.shape[1:3])

    def initial_state(self, assets: int) -> State:
        return {
            "regime": np.full(assets, -1),
            "since": np.zeros(assets, np.int64),  # when the regime began
            "standing": np.zeros(assets),  # the latest deviation in a settled regime
            "stood_in": np.full(assets, np.nan),  # that regime
            "baseline": self._normal.baseline.copy(),  # the period that the sums belong to
            **bands.empty(*self._normal.given.shape[:3]),
        }

    def run(self, block: Block, state: State) -> Outcome:
        label, probabilities = block.values["label"], block.values["probabilities"]
        likeliest = probabilities.argmax(2)
        regime = np.where(label < probabilities.shape[2], label, likeliest)
        lasted, latest = self._lasted(block, state, regime)
        lasted = lasted * (regime == likeliest)  # a label that is about to change is no guide
        learnt = self._learn(block, state, regime, lasted >= self._window)

        settled = lasted >= self._span
        sums = {**state, **learnt}
        scores = np.full((*settled.shape, block.windows.shape[3]), np.nan)
        scores[settled] = self._scores(block, sums, settled, regime[settled])
        learning = block.times[:, None] < self._normal.baseline[:, 1]
        status = np.select([learning, ~settled, np.isnan(scores[..., 0])], [LEARNING, SETTLING, NONE], KNOWN)
        known = status == KNOWN
        deviation = np.where(known, np.abs(scores).max(2), np.nan)

        # A fault may itself unsettle the regime. A deviation that stood then stays, as far as no regime explains it.
        standing = held(deviation, ~known, state["standing"])
        holding = ~known & ~learning & block.usable & (standing > 1)
        stood_in = held(regime.astype(float), ~known, state["stood_in"])
        if holding.any():
            scores[holding] = self._least_scores(block, sums, holding)
            same = holding & (regime == stood_in)  # as after a gap in the data, when no other regime is in question
            scores[same] = self._scores(block, sums, same, regime[same])
            deviation[holding] = np.minimum(np.abs(scores[holding]).max(1), standing[holding])

        shown = ~np.isnan(deviation)
        furthest = np.abs(scores).argmax(2)
        values = {
            "deviation": deviation,
            "furthest": np.where(shown, furthest, -1),
            "direction": np.where(shown, np.take_along_axis(scores, furthest[..., None], 2)[..., 0] > 0, -1),
            "bands": status,
        }
        blind = learning | (status == NONE) | ~self._has_bands(sums)
        reason = blind * Reason.NO_BASELINE
        stood = {"standing": standing[-1], "stood_in": stood_in[-1]}
        return Outcome(values, reason=reason, state={**latest, **learnt, **stood})

    def knows_more(self, state: State, than: State) -> Flags:
        """A baseline may lie before the daemon's time. `state` is of the present baselines."""
        same = (state["baseline"] == than["baseline"]).all(1)
        more: Flags = state["count"].sum((1, 2)) > than["count"].sum((1, 2)) * same
        return more

    def _lasted(self, block: Block, state: State, regime: Indexes) -> tuple[NDArray[np.int64], State]:
        """`[ticks, assets]`: for how many ticks the regime has held, this one included; 0 where the window is bad."""
        times = block.times[:, None]
        present = np.where(block.usable, regime, -1)
        changed = present != np.vstack([state["regime"], present[:-1]])
        since = np.maximum.accumulate(np.where(changed, times, state["since"]))
        lasted = np.where(block.usable, (times - since) // self._period + 1, 0)
        return lasted, {"regime": present[-1], "since": since[-1]}

    def _learn(self, block: Block, state: State, regime: Indexes, steady: Flags) -> State:
        """The sums, if they change. They take the oldest rows: the newest may hold a change not yet labelled."""
        baseline, times = self._normal.baseline, block.times[:, None]
        moved = (state["baseline"] != baseline).any(1)
        oldest = times - (self._window - 1) * self._period
        tick, asset = np.nonzero(steady & (oldest >= baseline[:, 0]) & (times < baseline[:, 1]))
        if not (len(tick) or moved.any()):
            return {}
        sums = {name: np.where(moved[:, None, None], blank, state[name]) for name, blank in self._blank.items()}
        bands.learn(sums, asset, regime[tick, asset], _median(block.windows[tick, asset, : self._span]))
        return {**sums, "baseline": baseline.copy()}

    def _has_bands(self, sums: State) -> Flags:
        """`[assets]`: for any regime."""
        found: Flags = self._given_any | (sums["count"].max((1, 2)) >= self._window)
        return found

    def _scores(self, block: Block, sums: State, where: Flags, regime: Indexes) -> Floats:
        """`[n, inputs]`: the distance from the middle of each band, in half bands, for the n results `where`."""
        tick, asset = np.nonzero(where)
        limits = self._normal.given[asset, regime]
        own = self._normal.baseline[asset, 1] > -NEVER
        limits[own] = bands.limits(sums, (asset[own], regime[own]), self._window)
        low, high = limits[..., 0], limits[..., 1]
        half = np.maximum((high - low) / 2, self._normal.narrowest[asset])
        level = _median(block.windows[tick, asset, -self._span :])
        scores: Floats = (level - low / 2 - high / 2) / half
        return scores

    def _least_scores(self, block: Block, sums: State, where: Flags) -> Floats:
        """As `_scores`, in the regime that fits best."""
        count, regimes = int(where.sum()), self._normal.given.shape[1]
        scores = np.array([self._scores(block, sums, where, np.full(count, each)) for each in range(regimes)])
        best = np.nan_to_num(np.abs(scores).max(2), nan=np.inf).argmin(0)
        least: Floats = scores[best, np.arange(count)]
        return least


def _median(rows: NDArray[Any]) -> NDArray[Any]:
    """Of `[n, an odd number of rows, inputs]`. Sorting so few is several times faster than np.median."""
    return np.sort(rows, axis=1)[:, rows.shape[1] // 2]
