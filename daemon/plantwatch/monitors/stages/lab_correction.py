"""Pairs each lab result with the estimate that was stored for its sample time, and corrects later estimates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State
from plantwatch.monitors.stages.bias import Correction, likeness
from plantwatch.monitors.stages.lab_pairs import SUMMARY, enter, no_pairs, summarise

MAX_TICKS = 2**18  # of stored estimates: three days at one a second
SUFFIXES = "_raw", "_bias", "_error", "_lab", "_held"  # of the values that it adds


class Calibration(NamedTuple):
    """Each is `[assets]`. The corrections agree in `slots`, and in whether they have a `reach`."""

    corrections: Sequence[Correction]
    coverage: Floats
    mean: Floats  # [assets, inputs] of the training data, as is the next
    std: Floats


def slots(correction: Correction, period: int) -> int:
    """How many ticks' estimates are stored."""
    return min(correction.keep // period + 2, MAX_TICKS)


class LabCorrection(Stage):
    """Reads and replaces the value `output`. Notes the `spread` of its recent errors, and where the lab is `overdue`.

    Beside the pairs, its state has a ring of estimates by tick, `past_*`, which reaches up to `last_tick`.
    """

    name = "lab correction"

    def __init__(self, output: str, period: int, settings: Calibration, meaning: Sequence[str]) -> None:
        self.meaning = meaning
        self._output, self._period, self._settings = output, period, settings
        corrections = settings.corrections
        self._slots = slots(corrections[0], period)
        local = corrections[0].reach is not None
        self._inputs = settings.mean.shape[1] if local else 0  # of an operating point
        self._reach = np.array([each.reach for each in corrections])[:, None, None] if local else None
        self._memory = np.array([each.memory for each in corrections])[:, None, None]
        self._interval = np.array([each.interval for each in corrections])
        self._limit = np.array([each.limit for each in corrections])
        self._max_age = np.array([each.max_age for each in corrections])

    def initial_state(self, assets: int) -> State:
        return {
            "last_tick": np.zeros(assets, np.int64),
            "past_raw": np.full((assets, self._slots), np.nan, np.float32),
            "past_corrected": np.full((assets, self._slots), np.nan, np.float32),
            "past_point": np.zeros((assets, self._slots, self._inputs), np.float16),
            **no_pairs(assets, self._inputs),
        }

    def run(self, block: Block, state: State) -> Outcome:
        raw, ticks = block.values[self._output], block.times // self._period
        estimates = {"raw": raw, "corrected": np.empty(raw.shape), "point": self._points(block)}  # [ticks, assets]
        arrivals = defaultdict(list)  # by tick of the block
        for asset, result in block.labs:
            arrivals[int(block.times.searchsorted(result.reported_time))].append((asset, result))
        # A result that is in before the tick of its sample has passed is paired on the tick after that one.
        sampled = [*state["row_time"][state["row_waiting"]], *(result.sample_time for _, result in block.labs)]
        starts = sorted({0, len(ticks), *arrivals, *block.times.searchsorted(sampled, "right").tolist()})
        pairs = {name: state[name].copy() for name in no_pairs(0, 0)} if sampled else {}
        state = {**state, **pairs}

        found = {name: np.empty(raw.shape, state[name].dtype) for name in SUMMARY}
        bias = np.empty(raw.shape)
        for start, end in pairwise(starts):
            if sampled:
                changed = {asset for asset, result in arrivals.get(start, ()) if enter(state, asset, result)}
                for asset in changed | self._pair(state, estimates, ticks.item(0), ticks.item(start)):
                    summarise(state, asset, self._settings.corrections[asset], self._settings.coverage[asset])
            for name in SUMMARY:
                found[name][start:end] = state[name]
            bias[start:end] = self._bias(state, estimates["point"][start:end])
            estimates["corrected"][start:end] = raw[start:end] + bias[start:end]

        overdue = block.times[:, None] - found["newest"] > self._max_age
        added = raw, bias, found["error"], found["lab"], found["held"]
        values = {self._output + suffix: each for suffix, each in zip(SUFFIXES, added, strict=True)}
        return Outcome(
            values | {self._output: estimates["corrected"]},
            notes={"spread": found["spread"], "overdue": overdue},
            reason=overdue * Reason.LAB_OVERDUE.value,
            blame=np.where(overdue, block.windows.shape[3], -1),  # the first lab signal
            state=pairs | {"last_tick": np.full(raw.shape[1], ticks[-1])},
            patches=list(self._store(state, estimates, ticks)),
        )

    def _points(self, block: Block) -> NDArray[np.float16]:
        """`[ticks, assets, inputs]`: the newest rows, in standard deviations from the training mean."""
        own = slice(self._inputs)
        points = (block.windows[:, :, -1, own] - self._settings.mean[:, own]) / self._settings.std[:, own]
        return np.asarray(np.nan_to_num(points).clip(-100, 100), np.float16)

    def _pair(self, state: State, estimates: Mapping[str, NDArray[Any]], first: int, tick: int) -> set[int]:
        """Give waiting rows the estimate of the last tick at or before their sample. Returns the assets affected.

        `estimates` are those of this block, from the tick `first` on.
        """
        assets, rows = np.nonzero(state["row_waiting"] & (state["row_time"] < tick * self._period))
        state["row_waiting"][assets, rows] = False
        sampled = state["row_time"][assets, rows] // self._period
        kept = sampled >= tick - self._slots
        recent = kept & (sampled >= first)
        stored = kept & ~recent & (sampled <= state["last_tick"][assets])
        for name, own in estimates.items():
            column = state[f"row_{name}"]
            column[assets[recent], rows[recent]] = own[sampled[recent] - first, assets[recent]]
            column[assets[stored], rows[stored]] = state[f"past_{name}"][assets[stored], sampled[stored] % self._slots]
        return set(assets.tolist())

    def _bias(self, state: State, points: NDArray[Any]) -> Floats:
        """`[ticks, assets]`. Ages are taken at the next sample that is due, so time alone never moves the bias."""
        due = state["pair_time"].max(axis=1, keepdims=True) + self._interval[:, None]
        now = due, points.swapaxes(0, 1).astype(float)
        pairs = state["pair_time"], state["pair_point"]
        alike = likeness(now, pairs, self._memory, self._reach)  # [assets, ticks, pairs]
        bias: Floats = (alike @ state["pair_weight"][..., None])[..., 0].T
        return bias.clip(-self._limit, self._limit)

    def _store(self, state: State, estimates: Mapping[str, NDArray[Any]], ticks: NDArray[np.int64]) -> Iterator[Patch]:
        # Ticks that were skipped have no estimate; their slots still hold those of one lap before.
        for last in np.unique(state["last_tick"]).tolist():
            skipped = np.arange(max(last + 1, ticks[0] - self._slots), ticks[0])
            if len(skipped):
                yield Patch("past_raw", np.ix_(state["last_tick"] == last, skipped % self._slots), np.nan)
        newest = slice(-self._slots, None)
        for name, values in estimates.items():
            yield Patch(f"past_{name}", (slice(None), ticks[newest] % self._slots), values[newest].swapaxes(0, 1))
