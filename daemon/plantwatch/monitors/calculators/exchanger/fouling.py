"""How fouled an exchanger is, and whether it was cleaned or has suddenly lost its performance."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Times
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.exchanger.reference import READING, RESISTANCE
from plantwatch.monitors.calculators.exchanger.tracker import Tracker
from plantwatch.values.times import DAY, HOUR

CHANGES = "none", "cleaned", "sudden_loss"
WATCH = 4 * HOUR  # readings are averaged over this long before anything is learnt from them
LEAST_STEP = 0.04  # of the resistance: a smaller change is never sudden
SURPRISING = 4  # standard deviations
CLEANED_AFTER = 3  # watches in a row that are surprisingly good
MOST_DOUBT = 0.04  # of the limit: the standard error of the correction for the conditions in a good result
USUAL_LIMIT = 0.4  # of the clean resistance, where none is given
_FIRST_SCATTER = 0.03  # of the resistance
_MEMORY = 0.1  # the newest watch's weight in the scatter

Arrays = dict[str, NDArray[Any]]


def watches(times: Times) -> list[tuple[int, slice]]:
    """Each watch that these times fall in: its start, and their place."""
    starts, first = np.unique(times - times % WATCH, return_index=True)
    return list(zip(starts.tolist(), map(slice, first, [*first[1:], len(times)]), strict=True))


class Surfaces(NamedTuple):
    """Each is `[assets]`."""

    area: Floats  # m2
    limit: Floats  # m2 K/kW, NaN if there is none
    stated: Floats  # [assets, READING]: as much of the clean reading as is stated
    shares: Floats  # [assets, sides], NaN where not stated


class Fouling(Stage):
    """Reads the notes `reading` and `clean`.

    It notes `trusted`, the readings without any sudden loss, and for each of the block's `watches` the tracker's
    `weights` and the time of the last `cleaning`.
    """

    name = "fouling"
    fields = (Field("fouling", "m2*K/kW", optional=True, null_is_unknown=True), Field("change", labels=CHANGES))

    def __init__(self, surfaces: Surfaces, period: int) -> None:
        self._surfaces, self._period = surfaces, period

    def initial_state(self, assets: int) -> State:
        return Tracker.empty(assets)._asdict() | {
            "watch": np.zeros(assets, np.int64),  # the start of the last one with a result
            "ticks": np.zeros(assets),  # in that watch, and the sums over them
            "sums": np.zeros((assets, READING)),
            "squares": np.zeros(assets),  # of their relative surprises
            "unseen": np.zeros(assets),  # days without results before it
            "scatter": np.full(assets, _FIRST_SCATTER**2),  # the usual square of a tick's relative surprise
            "better": np.zeros(assets, np.int64),  # surprisingly good watches in a row
            "lost": np.zeros(assets, bool),  # whether the last watch was surprisingly poor
            "cleaning": np.zeros(assets, np.int64),  # when the last one was noticed
            "watches": np.zeros(assets, np.int64),  # how many were learnt from
        }

    def run(self, block: Block, state: State) -> Outcome:
        own = dict(state)
        parts = defaultdict(list)
        for start, ticks in watches(block.times):
            ended = (own["ticks"] > 0) & (own["watch"] < start)
            if ended.any():
                own |= self._learn(own, ended, start)
            for name, array in self._judge(own, block, ticks, start).items():
                parts[name].append(array)
        found = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        values = {name: found.pop(name) for name in ("fouling", "change")}
        reason = found.pop("reason")
        changed = {name: array for name, array in own.items() if array is not state[name]}
        return Outcome(values, found, reason, state=changed)

    def knows_more(self, state: State, than: State) -> Flags:
        more: Flags = state["watches"] > than["watches"]
        return more

    def _judge(self, own: Arrays, block: Block, ticks: slice, start: int) -> Arrays:
        """The results of some ticks of one watch, which are added to its sums in `own`."""
        readings = block.notes["reading"][ticks]
        clean = block.notes["clean"][ticks]
        usable = block.usable[ticks]
        tracker, started = self._tracker(own, self._surfaces.stated)
        resistance = readings[..., RESISTANCE]
        expected, variance = tracker.expected(readings)
        surprise = np.where(started, resistance / expected - 1, 0)
        spread = np.sqrt(own["scatter"] + variance / expected**2)
        known_loss = own["lost"] & (surprise > LEAST_STEP / 2)
        lost = known_loss | (surprise > np.maximum(SURPRISING * spread, LEAST_STEP))
        trusted = readings.copy()
        trusted[..., RESISTANCE] = np.where(lost, expected, resistance)

        area, limit = self._surfaces.area, self._surfaces.limit
        difference = trusted - clean
        weights = tracker.weights
        fouling = area * np.einsum("tai,ai->ta", difference, weights)
        limit = np.where(np.isnan(limit), USUAL_LIMIT * area * clean[..., RESISTANCE], limit)
        learnt = area * np.sqrt(tracker.doubt(difference)) <= MOST_DOUBT * limit
        cleaned = block.times[ticks, None] < own["cleaning"] + DAY

        seen = usable.any(axis=0)
        fresh = seen & (own["ticks"] == 0) & (own["watch"] > 0)
        own["unseen"] = np.where(fresh, np.maximum(start - own["watch"] - WATCH, 0) / DAY, own["unseen"])
        own["watch"] = np.where(seen, start, own["watch"])
        own["ticks"] = own["ticks"] + usable.sum(axis=0)
        own["sums"] = own["sums"] + np.where(usable[..., None], readings, 0).sum(axis=0)
        own["squares"] = own["squares"] + np.where(usable, surprise**2, 0).sum(axis=0)
        return {
            "fouling": fouling,
            "change": np.where(lost, CHANGES.index("sudden_loss"), cleaned * CHANGES.index("cleaned")),
            "reason": np.where(lost, Reason.SUDDEN_LOSS, ~learnt * Reason.NOT_LEARNT) * usable,
            "trusted": trusted,
            "weights": weights[None],
            "cleaning": own["cleaning"][None],
        }

    def _learn(self, own: Arrays, ended: Flags, now: int) -> Arrays:
        """The state once the assets whose watch has ended have learnt from its mean reading."""
        mean = own["sums"] / own["ticks"][:, None]
        resistance = mean[:, RESISTANCE]
        stated = self._surfaces.stated
        tracker, started = self._tracker(own, np.where(np.isnan(stated), mean, stated))
        running = own["ticks"] * self._period / DAY
        tracker = tracker.advanced(running, own["unseen"], resistance)

        expected, variance = tracker.expected(mean)
        spread = np.sqrt(variance + tracker.noise * expected**2)
        sudden = np.abs(resistance - expected) > np.maximum(SURPRISING * spread, LEAST_STEP * expected)
        better = np.where(sudden & (resistance < expected), own["better"] + 1, 0)
        cleaned = better >= CLEANED_AFTER
        if cleaned.any():
            tracker = tracker.where(cleaned, tracker.restarted(mean))
        tracker = tracker.where(~sudden | cleaned, tracker.updated(mean))

        scatter = own["scatter"] + _MEMORY * (own["squares"] / own["ticks"] - own["scatter"])
        changes = tracker._asdict() | {
            "scatter": np.where(sudden | ~started, own["scatter"], scatter),
            "better": np.where(cleaned, 0, better),
            "lost": sudden & (resistance > expected),
            "cleaning": np.where(cleaned, now, own["cleaning"]),
            "watches": own["watches"] + 1,
        }
        changes |= {name: np.zeros_like(own[name]) for name in ("ticks", "sums", "squares", "unseen")}
        if ended.all():
            return changes
        return {name: np.where(ended, array.T, own[name].T).T for name, array in changes.items()}

    def _tracker(self, own: Arrays, typical: Floats) -> tuple[Tracker, Flags]:
        """With the first beliefs for those assets that have not started to learn, and which have."""
        tracker = Tracker._make(own[name] for name in Tracker._fields)
        started = own["noise"] > 0
        if not started.all():
            tracker = tracker.where(~started, Tracker.first(typical, self._surfaces.shares))
        return tracker, started
