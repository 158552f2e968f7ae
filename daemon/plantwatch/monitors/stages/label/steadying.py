"""From the weights of each tick's labels to the one that is published.

The published label has a store of evidence. Ticks on which it leads fill the store, up to `hold`, and ticks on which
another leads drain it. When it runs out, the leader takes over (a CUSUM test). At the start and after a gap, the
leader is taken as it is.

While a transient leads, the store grows up to `patience` times larger. That counts only against a rival's aftermath.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.runs import running_max
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.head import HeadNames
from plantwatch.values.times import NEVER

SURE = 100.0  # odds of 100 to 1 are one full tick of evidence; no tick counts for more
TICK = 10_000  # evidence is counted in integers, whose sums do not depend on where a block ends
_FIRST_STRETCH, _MOST_WINDOWS = 64, 8192

Evidence = NDArray[np.int64]


@dataclass(frozen=True)
class SteadyingSettings:
    """One head of a batch. The arrays are `[assets]`, from the `Head` of each."""

    labels: int  # how many the network has; the next number is `unknown`
    span: int  # of a window; after a longer gap, the old evidence is stale
    hold: Floats
    patience: Floats
    caution: Floats
    normal: Flags  # [assets, labels]
    confidence: Floats  # [assets, 2]


class Steadying(Stage):
    """Adds the head's label and confidence. Where a window is not usable, the label is the one before."""

    def __init__(self, names: HeadNames, settings: SteadyingSettings, meaning: str = "") -> None:
        self.name = f"label {names.label}"
        self.meaning = meaning
        self._names, self._settings = names, settings
        self._assets = np.arange(len(settings.hold))
        self._hold = np.rint(settings.hold * TICK).astype(np.int64)
        self._most = np.rint(settings.hold * settings.patience * TICK).astype(np.int64)
        self._normal = np.pad(settings.normal, ((0, 0), (0, 1)))  # `unknown` is not
        self._least_confidence = settings.confidence[:, 0]
        self._confidence_range = settings.confidence[:, 1] - self._least_confidence
        self._follows_at_once = not self._hold.any() and (settings.caution == 1).all()

    def initial_state(self, assets: int) -> State:
        return {
            "seen": np.full(assets, -NEVER),  # the time of the latest usable window
            "label": np.full(assets, -1),
            "store": self._hold.copy(),
        }

    def run(self, block: Block, state: State) -> Outcome:
        names = self._names
        probabilities = block.values[names.probabilities]
        weights = block.notes.get(names.weights, probabilities)  # [ticks, assets, labels]
        leader = weights.argmax(2)
        if self._at_rest(block, leader, state):
            values = {names.label: leader, names.confidence: self._confidence(leader, probabilities)}
            return Outcome(values, state={"seen": block.times[-1:].repeat(len(self._assets))})

        times = block.times[:, None]
        seen = np.concatenate([state["seen"][None], np.where(block.usable, times, -NEVER)])
        running_max(seen)
        fresh = block.usable & (seen[:-1] < times - self._settings.span)
        if self._follows_at_once and names.like_normal not in block.notes:
            labels = carried(leader, block.usable, state["label"])[1:]
            store = self._hold
        else:
            labels, store = self._follow(block, weights, leader, fresh, state)
        return Outcome(
            {names.label: labels, names.confidence: self._confidence(labels, probabilities)},
            state={"seen": seen[-1], "label": labels[-1], "store": store},
        )

    def _at_rest(self, block: Block, leader: Indexes, state: State) -> bool:
        """Usually every label leads, with a full store and no gap, and then nothing can change."""
        if self._names.transient in block.notes:
            return False
        ready = (state["store"] == self._hold) & (state["seen"] >= block.times.item(0) - self._settings.span)
        return bool((block.usable & ready & (leader == state["label"])).all())

    def _follow(
        self, block: Block, weights: NDArray[Any], leader: Indexes, fresh: Flags, state: State
    ) -> tuple[Indexes, Evidence]:
        """The labels `[ticks, assets]` and the last stores. It goes from change to change, not from tick to tick."""
        if weights.shape[2] == self._settings.labels:  # `unknown` has no weight
            weights = np.concatenate([weights, np.zeros((*leader.shape, 1))], axis=2)
        if fresh.any():
            favour = np.where(self._normal, self._settings.caution[:, None], 1)
            wary = (weights * favour)[:, :, :-1].argmax(2)
            leader = np.where(fresh & (leader < self._settings.labels), wary, leader)
        ranked = np.sort(weights)
        best = ranked[:, :, -1]
        margin = best / ranked[:, :, -2]

        labels = np.empty_like(leader)
        label, store = state["label"], state["store"]
        start, length = 0, _FIRST_STRETCH
        while start < len(labels):
            ahead = slice(start, start + length)
            leads = leader[ahead] == label
            odds, counts = margin[ahead], block.usable[ahead]
            if not leads.all():
                behind = weights[ahead, self._assets, label] / best[ahead]
                alarm = self._is_alarm(label, leader[ahead])
                odds = np.where(leads, odds, behind * np.where(alarm, self._settings.caution, 1))
                if (like_normal := block.notes.get(self._names.like_normal)) is not None:
                    counts = counts & ~(alarm & like_normal[ahead])
            gain = _evidence(odds, leads, counts)
            stores = _fill(store, gain, self._room(block, ahead, leads))

            turns = (stores < 0) | fresh[ahead]
            if not turns.any():
                labels[ahead] = label
                store = stores[-1]
                start += length
                length = max(length, min(2 * length, _MOST_WINDOWS // len(label)))
                continue
            tick = int(turns.any(1).argmax())
            labels[start : start + tick] = label
            label = labels[start + tick] = np.where(turns[tick], leader[start + tick], label)
            store = np.where(turns[tick], self._hold, stores[tick])
            start += tick + 1
            length = _FIRST_STRETCH
        return labels, store

    def _is_alarm(self, label: Indexes, leader: Indexes) -> Flags:
        """Where a named fault would take over from a normal label."""
        fault = ~self._normal[self._assets, leader] & (leader < self._settings.labels)
        return np.asarray(fault & self._normal[self._assets, label])

    def _room(self, block: Block, ahead: slice, leads: Flags) -> Evidence:
        """How much of the store counts at each tick."""
        lasts = ~block.usable[ahead]
        if (transient := block.notes.get(self._names.transient)) is not None:
            lasts |= np.where(leads, transient[ahead], block.notes[self._names.aftermath][ahead])
        return np.where(lasts, self._most, self._hold)

    def _confidence(self, labels: Indexes, probabilities: NDArray[Any]) -> Floats:
        named = labels < self._settings.labels
        probability = probabilities[np.arange(len(labels))[:, None], self._assets, labels * named]
        return np.asarray((self._least_confidence + self._confidence_range * probability) * named)


def _evidence(odds: NDArray[Any], leads: Flags, counts: Flags) -> Evidence:
    """For the label, from its odds against the best other one."""
    ticks = np.log(np.minimum(np.maximum(odds, 1 / SURE), SURE), dtype=float) / np.log(SURE)
    evidence = np.rint(ticks * TICK)
    evidence -= ~leads & (evidence == 0)  # so that with a hold of zero, any lead wins
    return np.where(counts, evidence, 0).astype(np.int64)


def _fill(store: Evidence, gain: Evidence, room: Evidence) -> Evidence:
    """`[ticks, assets]`: the running sum of `gain` from `store`. What does not fit in a tick's `room` is lost."""
    total = gain.cumsum(0)
    ceiling = room + np.minimum(gain, 0)
    return np.asarray(total + np.minimum(store, np.minimum.accumulate(ceiling - total)))


def carried(values: Indexes, given: Flags, before: Indexes) -> Indexes:
    """`[1 + ticks, assets]`: first `before`, and then at each tick the latest of `values` that was `given`."""
    latest = np.zeros((len(values) + 1, len(before)), np.intp)
    latest[1:] = given * np.arange(1, len(latest))[:, None]
    running_max(latest)
    return np.concatenate([before[None], values])[latest, np.arange(len(before))]
