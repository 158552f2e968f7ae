"""Lab values between samples. A tower concentrates all its salts alike, so each keeps its ratio to the conductivity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.quality import Reason
from plantwatch.engine.runs import held
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.values.times import HOUR

KEPT_HOURS = 14 * 24  # of the tracer, for results that are reported late
NEAR = 6 * HOUR  # how long before a sample the tracer may have been read
OUTLYING = 3  # a ratio that is this many times off both of the last two is not believed


class Following(Stage):
    """Replaces the notes of the `substances` with their present estimates. The `tracer` is the note that they follow.

    A value that changes with no lab result, as an analyser's does, counts as sampled at that tick.
    """

    name = "lab values"

    def __init__(self, tracer: str, substances: Sequence[str], inputs: Sequence[str], period: int) -> None:
        self.meaning = " ".join([tracer, *substances])
        self._tracer = tracer
        self._substances = list(substances)
        self._period = period
        self._columns = np.array([inputs.index(name) for name in substances])

    def initial_state(self, assets: int) -> State:
        each = assets, len(self._substances)
        return {
            "tracer": np.full((assets, KEPT_HOURS), np.nan, np.float32),  # at the start of each hour, as a ring
            "tracer_times": np.zeros((assets, KEPT_HOURS), np.int64),
            "tracer_is_lab": np.zeros(assets, bool),  # then it is no fresher than the rest, and nothing follows it
            "sample_time": np.zeros(each, np.int64),  # of the newest lab result
            "sample_tracer": np.full(each, np.nan),  # the tracer then, if it is known
            "value": np.full(each, np.nan),  # the last that was taken in, and its sample time
            "value_time": np.zeros(each, np.int64),
            "ratio": np.full(each, np.nan),  # of that value to the tracer, and of the one before
            "ratio_before": np.full(each, np.nan),
            "believed": np.full(each, np.nan),  # the last ratio that was no outlier
            "outlying": np.zeros(each, bool),
        }

    def run(self, block: Block, state: State) -> Outcome:
        tracer = block.notes[self._tracer]
        values = np.stack([block.notes[name] for name in self._substances], axis=2)
        known = block.usable[..., None] & np.isfinite(values)
        hourly = block.usable & (block.times % HOUR < self._period)[:, None]
        now = self._samples(block, state, np.where(hourly, tracer, np.nan))
        now["value"] = held(values, ~known, state["value"])
        now["value_time"] = held(now["sample_time"], ~known, state["value_time"])
        changed = values != _before(now, state, "value")
        resampled = now["sample_time"] != _before(now, state, "value_time")
        new = known & (changed | resampled)

        unknown = np.isnan(now["sample_tracer"]) | now["tracer_is_lab"][..., None]
        ratio = values / np.where(unknown, tracer[..., None], now["sample_tracer"])
        now["ratio"] = held(ratio, ~new, state["ratio"])
        last = _before(now, state, "ratio")
        now["ratio_before"] = held(last, ~new, state["ratio_before"])
        second_last = _before(now, state, "ratio_before")
        outlying = _far(ratio, last) & (_far(ratio, second_last) | np.isnan(second_last))
        now["outlying"] = held(outlying, ~new, state["outlying"])
        now["believed"] = held(ratio, ~new | outlying, state["believed"])

        doubted = now["outlying"] & known
        stays = now["tracer_is_lab"][..., None] & ~doubted
        estimates = np.where(stays | ~known, values, now["believed"] * tracer[..., None])
        return Outcome(
            notes={name: estimates[..., column] for column, name in enumerate(self._substances)},
            reason=doubted.any(axis=2) * Reason.LAB_OUTLIER,
            blame=self._columns[doubted.argmax(axis=2)],
            state={name: array[-1] for name, array in now.items()} | _remembered(block, state, hourly, tracer),
        )

    def _samples(self, block: Block, state: State, hourly_tracer: Floats) -> dict[str, NDArray[Any]]:
        """What the lab results so far say at each tick: the three arrays of the state, with ticks as a first axis."""
        names = "sample_time", "sample_tracer", "tracer_is_lab"
        now = {name: np.repeat(state[name][None], len(block.times), axis=0) for name in names}
        for asset, lab in block.labs:
            first = np.searchsorted(block.times, lab.reported_time)
            if lab.signal == self._tracer:
                now["tracer_is_lab"][first:, asset] = True
                continue
            where = slice(first, None), asset, self._substances.index(lab.signal)
            newest = now["sample_time"][where][0]
            if lab.value is None and lab.sample_time == newest:
                now["sample_tracer"][where] = np.nan
            elif lab.value is not None and lab.sample_time > newest:
                times = np.concatenate([state["tracer_times"][asset], block.times])
                tracers = np.concatenate([state["tracer"][asset], hourly_tracer[:, asset].astype(np.float32)])
                earliest = max(lab.sample_time - NEAR, block.times[first] - (KEPT_HOURS - 1) * HOUR)
                near = (times >= earliest) & (times <= lab.sample_time) & np.isfinite(tracers)
                now["sample_time"][where] = lab.sample_time
                now["sample_tracer"][where] = tracers[near][times[near].argmax()] if near.any() else np.nan
        return now


def _before(now: dict[str, NDArray[Any]], state: State, name: str) -> NDArray[Any]:
    """What an array of the state was just before each tick."""
    return np.concatenate([state[name][None], now[name][:-1]])


def _far(ratio: Floats, other: Floats) -> Flags:
    return (ratio > OUTLYING * other) | (other > OUTLYING * ratio)


def _remembered(block: Block, state: State, hourly: Flags, tracer: Floats) -> dict[str, NDArray[Any]]:
    """The ring of the tracer, with this block's hours."""
    if not hourly.any():
        return {}
    ticks, assets = np.nonzero(hourly)
    slots = block.times[ticks] // HOUR % KEPT_HOURS
    values, times = state["tracer"].copy(), state["tracer_times"].copy()
    values[assets, slots] = tracer[ticks, assets]
    times[assets, slots] = block.times[ticks]
    return {"tracer": values, "tracer_times": times}
