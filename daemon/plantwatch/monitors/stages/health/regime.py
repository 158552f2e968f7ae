"""A machine's health, given its regime.

The regime's label lags a start or a stop, so only one summary is judged: a median, which mostly lags them by more.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.log import pieces, take
from plantwatch.engine.quality import Reason
from plantwatch.engine.runs import held
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.health.baseline import Lessons, noted_normal
from plantwatch.monitors.stages.health.culprits import UNEXPLAINED, Evidence, explain
from plantwatch.monitors.stages.health.normal import NOW, Normal, Singles

BANDS = ("known", "settling", "learning", "none")
KNOWN, SETTLING, LEARNING, NONE = range(4)
FAR_BETTER = 2  # the ratio of two deviations


def median_of(rows: NDArray[Any]) -> Singles:
    """`[..., 1, inputs]` of `[..., an odd number of rows, inputs]`. Sorting so few is faster than np.median."""
    middle = rows.shape[-2] // 2
    return np.sort(rows, axis=-2)[..., middle : middle + 1, :].copy()


class Settling(Stage):
    """Reads `label` and `probabilities`. Notes the `regime`, and for how many ticks it has `lasted`."""

    name = "settling"

    def __init__(self, period: int, span: int, meaning: str) -> None:
        self.meaning = meaning
        self._period, self._span = period, span

    def initial_state(self, assets: int) -> State:
        return {"regime": np.full(assets, -1), "since": np.zeros(assets, np.int64)}

    def run(self, block: Block, state: State) -> Outcome:
        label, probabilities = block.values["label"], block.values["probabilities"]
        likeliest = probabilities.argmax(2)
        regime = np.where(label < probabilities.shape[2], label, likeliest)
        times = block.times[:, None]
        present = np.where(block.usable, regime, -1)
        changed = present != np.vstack([state["regime"], present[:-1]])
        since = np.maximum.accumulate(np.where(changed, times, state["since"]))
        sure = block.usable & (regime == likeliest)  # a label that is about to change is no guide
        lasted = np.where(sure, (times - since) // self._period + 1, 0)
        return Outcome(notes={"regime": regime, "lasted": lasted}, state={"regime": present[-1], "since": since[-1]})

    def lessons(self, block: Block) -> Lessons:
        """They take a window's oldest rows: the newest may hold a change that is not yet labelled."""
        steady = block.notes["lasted"] >= block.windows.shape[2]
        levels = _levels(block.windows[:, :, : self._span])
        return Lessons(np.where(steady, block.notes["regime"], -1), levels, block.windows[:, :, 0])


class Deviation(Stage):
    """Reads the notes of `Settling` and `Normals`."""

    name = "deviation"

    def __init__(self, span: int, meaning: str) -> None:
        self.meaning, self._span = meaning, span

    def initial_state(self, assets: int) -> State:
        return {
            "standing": np.zeros(assets),  # the latest deviation in a settled regime
            "stood_in": np.full(assets, np.nan),  # that regime
        }

    def run(self, block: Block, state: State) -> Outcome:
        normal = noted_normal(block)
        regime = block.notes["regime"]
        learning = block.notes["learning"]
        levels = _levels(block.windows[:, :, -self._span :])[:, :, None]
        residuals, limits = normal.residuals(levels), normal.limits_at(levels)  # [ticks, assets, regimes, 1, inputs]
        shares = (residuals / limits)[:, :, :, NOW]
        by_regime = np.abs(shares).max(axis=3).astype(float)

        own = _of_regime(by_regime, regime)
        status = np.where(np.isnan(own), NONE, KNOWN)
        status[block.notes["lasted"] < self._span] = SETTLING
        status[self._label_lags(block, normal, by_regime, own)] = SETTLING
        status[learning] = LEARNING
        known = status == KNOWN
        deviation = np.where(known, own, np.nan)

        # A fault may itself unsettle the regime. A deviation that stood then stays, as far as no regime explains it.
        standing = held(deviation, ~known, state["standing"])
        stood_in = held(regime.astype(float), ~known, state["stood_in"])
        holding = ~known & ~learning & block.usable & (standing > 1)
        if holding.any():
            in_question = holding & (regime != stood_in)  # after a mere gap in the data, no other regime is
            regime = np.where(in_question, np.nan_to_num(by_regime, nan=np.inf).argmin(axis=2), regime)
            deviation = np.where(holding, np.minimum(_of_regime(by_regime, regime), standing), deviation)

        excess = _of_regime(shares, regime).astype(float)
        furthest = np.abs(excess).argmax(axis=2)
        if (far := deviation >= UNEXPLAINED).any():
            where = (*far.nonzero(), regime[far])
            unseen = normal.is_unseen(levels[:, :, :, NOW])
            furthest[far], excess[far] = _culprit(normal, where, unseen[where], residuals[where], limits[where])

        shown = ~np.isnan(deviation)
        values = {
            "deviation": deviation,
            "furthest": np.where(shown, furthest, -1),
            "direction": np.where(shown, np.take_along_axis(excess, furthest[..., None], 2)[..., 0] > 0, -1),
            "bands": status,
        }
        blind = learning | (status == NONE) | ~normal.exists.any(axis=1)
        stood = {"standing": standing[-1], "stood_in": stood_in[-1]}
        return Outcome(values, reason=blind * Reason.NO_BASELINE, state=stood)

    def _label_lags(self, block: Block, normal: Normal, by_regime: Floats, own: Floats) -> Flags:
        """`[ticks, assets]`: the signals left their regime within this window, for one that fits them far better.

        After a window the label has had its time, and the deviation counts.
        """
        best = np.fmin.reduce(by_regime, axis=2)
        lags: Flags = own > FAR_BETTER * np.maximum(best, 1)
        if lags.any():
            tick, asset = lags.nonzero()
            left = take(normal, (asset, block.notes["regime"][lags]))
            oldest = median_of(block.windows[tick, asset, : self._span])
            before = (np.abs(left.residuals(oldest)) / left.limits_at(oldest)).max(axis=(1, 2))
            lags[tick, asset] = own[lags] > FAR_BETTER * before
        return lags


class OwnRanges(Stage):
    """Stands in for the engine's check of the training range, which a machine's own baseline may widen."""

    name = "ranges"

    def __init__(self, trained: Floats) -> None:
        """`trained: [assets, 2, inputs]`."""
        self._trained = trained

    def run(self, block: Block, state: State) -> Outcome:
        learnt = noted_normal(block).allowed
        low = np.fmin(self._trained[:, 0], np.fmin.reduce(learnt[:, :, 0], axis=1))
        high = np.fmax(self._trained[:, 1], np.fmax.reduce(learnt[:, :, 1], axis=1))
        outside = (block.windows.min(axis=2) < low) | (block.windows.max(axis=2) > high)
        outside &= (block.usable & ~block.notes["learning"])[..., None]
        furthest = block.values["furthest"]
        is_outside = (furthest >= 0) & np.take_along_axis(outside, furthest[..., None], 2)[..., 0]
        blame = np.where(is_outside, furthest, outside.argmax(axis=2))
        return Outcome(reason=outside.any(axis=2) * Reason.OUT_OF_TRAINING_RANGE, blame=blame)


def _levels(rows: NDArray[Any]) -> Singles:
    """`median_of` a block's windows, in pieces, since sorting copies them."""
    return np.concatenate([median_of(rows[some]) for some in pieces(len(rows), rows[0].size)])


def _of_regime(by_regime: NDArray[Any], regime: Indexes) -> NDArray[Any]:
    """`[ticks, assets, ...]` of `[ticks, assets, regimes, ...]`."""
    ticks, assets = regime.shape
    picked: NDArray[Any] = by_regime[np.arange(ticks)[:, None], np.arange(assets), regime]
    return picked


def _culprit(
    normal: Normal, where: tuple[Indexes, ...], unseen: Flags, residuals: Singles, limits: Singles
) -> tuple[Indexes, Floats]:
    """For n results, each `where` a tick, an asset and a regime: the signal at fault, and how far each is off."""
    _, asset, regime = where
    flat = Normal(*(each.reshape(-1, *each.shape[2:]) for each in normal))
    places = asset * normal.limit.shape[1] + regime
    culprits, excess = explain(flat, Evidence(places, residuals, limits, unseen))
    return culprits[:, 0], excess
