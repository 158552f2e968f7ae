"""Give each asset its normal: the bundle's, or one that it learns over a healthy period."""

from collections.abc import Mapping, Sequence

import numpy as np

from plantwatch.engine.arrays import Flags, Times
from plantwatch.engine.log import join, take
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State
from plantwatch.monitors.stages.health.fit import MARGIN, Healthy, Method
from plantwatch.monitors.stages.health.normal import Normal, Singles, features_of
from plantwatch.monitors.stages.health.stretches import fit_to_sound_part
from plantwatch.values.times import NEVER

KEPT = 512  # windows that are kept of a baseline, evenly spread
PARTS = 8  # of its second half
LARGEST = 1e18  # the square of a greater reading is too much for float32
COLLECTING, CHECKING, DONE = range(3)


class Normals(Stage):
    """Reads the graph's notes. Notes the `features`, each array of the `Normal`, and where it is `ready` for use."""

    name = "normal"

    def __init__(self, given: Normal) -> None:
        self._given = given

    def run(self, block: Block, state: State) -> Outcome:
        ready = np.broadcast_to(np.isfinite(self._given.limit[:, 0, 0]), block.usable.shape)
        return Outcome(notes={"features": _features(block), "ready": ready, **self._given._asdict()})


class Baselines(Normals):
    """For a batch in which some assets learn.

    A few hundred windows are enough to fit on, but they miss brief moments such as a start. So a first normal is fitted
    half way, and what it meets more than once in the second half, on any tick, widens the limits of the final one.
    """

    def __init__(self, given: Normal, baseline: Times, methods: Sequence[Method], meaning: Sequence[str]) -> None:
        """`baseline: [assets, 2]` is each asset's healthy period, -NEVER for none."""
        super().__init__(given)
        self.meaning, self._methods, self._period = meaning, methods, methods[0].period
        self._from, self._until = baseline.T
        self._middle = self._from // 2 + self._until // 2
        self._slot = self._until // KEPT - self._from // KEPT + 1  # the time from one kept window to the next

    def initial_state(self, assets: int) -> State:
        given, slots = self._given, (assets, KEPT + 1)
        return {
            "phase": np.where(self._until > -NEVER, COLLECTING, DONE),
            "times": np.full(slots, -NEVER),
            "features": np.zeros(slots + given.centre.shape[1:], np.float32),
            "readings": np.zeros(slots + given.allowed.shape[2:], np.float32),
            "peaks": np.zeros((assets, PARTS, *given.limit.shape[1:]), np.float32),
            **{name: each.copy() for name, each in given._asdict().items()},
        }

    def run(self, block: Block, state: State) -> Outcome:
        features = _features(block)
        changed: State = {}
        patches: list[Patch] = []
        if ((state["phase"] != DONE) & (block.times[-1] >= self._from)).any():
            changed, patches = self._learn(block, features, state)
        normal = {name: changed.get(name, state[name]) for name in Normal._fields}
        ready = np.isfinite(normal["limit"][:, 0, 0]) & (block.times[:, None] >= self._until)
        return Outcome(notes={"features": features, "ready": ready, **normal}, state=changed, patches=patches)

    def knows_more(self, state: State, than: State) -> Flags:
        """A baseline may lie before the daemon's time."""
        more: Flags = (state["times"] > -NEVER).sum(axis=1) > (than["times"] > -NEVER).sum(axis=1)
        return more

    def _learn(self, block: Block, features: Singles, state: State) -> tuple[State, list[Patch]]:
        times, phase = block.times[:, None], state["phase"].copy()
        oldest = times - (block.windows.shape[2] - 1) * self._period
        within = block.usable & (oldest >= self._from) & (times < self._until) & (phase != DONE)
        within &= np.abs(features).max(axis=(2, 3)) < LARGEST
        tick, asset = within.nonzero()
        slot = np.minimum(block.times[tick] // self._slot[asset] - self._from[asset] // self._slot[asset], KEPT)
        _, first = np.unique(asset * (KEPT + 1) + slot, return_index=True)
        first = first[state["times"][asset[first], slot[first]] == -NEVER]
        where = tick[first], asset[first]
        new = Healthy(block.times[tick[first]], features[where], block.windows[*where, -1])
        patches = [Patch(name, (asset[first], slot[first]), each) for name, each in new._asdict().items()]

        def kept(number: int, before: int) -> Healthy:
            stored = Healthy(*(state[name][number] for name in Healthy._fields))
            both = join([stored, take(new, asset[first] == number)])
            return take(both, (both.times > -NEVER) & (both.times < before))

        normal = Normal(*(state[name] for name in Normal._fields))
        half_way = (phase == COLLECTING) & (block.times[-1] >= self._middle)
        phase[half_way] = CHECKING
        thinned = np.flatnonzero(half_way & (self._slot > self._period)).tolist()
        normal = _with(normal, {each: self._fit(each, kept(each, self._middle[each])) for each in thinned})

        peaks = state["peaks"].copy()
        if (late := block.times[tick] >= self._middle[asset]).any():
            part = np.clip((slot[late] - KEPT // 2) * 2 * PARTS // KEPT, 0, PARTS - 1)
            np.fmax.at(peaks, (asset[late], part), np.abs(normal.residuals(features)[tick[late], asset[late]]))

        ended = np.flatnonzero((phase == CHECKING) & (block.times[-1] >= self._until)).tolist()
        phase[ended] = DONE
        recurring = {each: np.sort(peaks[each], axis=0)[-2] for each in ended}
        normal = _with(normal, {each: self._fit(each, kept(each, NEVER), recurring[each]) for each in ended})
        return {"phase": phase, "peaks": peaks, **normal._asdict()}, patches

    def _fit(self, asset: int, healthy: Healthy, peaks: Singles | float = 0) -> Normal | None:
        """None if too little was heard. Windows that lie apart tell more each."""
        method = self._methods[asset]
        apart = min(max(self._slot[asset] // self._period, 1), 4)
        fewest = max(method.fewest(0) // apart, min(2 * healthy.features.shape[2], KEPT // 3))
        if len(healthy.times) < min(fewest, KEPT // 2):
            return None
        normal = fit_to_sound_part(healthy, method, fewest)[0].normal
        return normal._replace(limit=np.maximum(normal.limit, MARGIN * peaks))


def _with(normal: Normal, learnt: Mapping[int, Normal | None]) -> Normal:
    """A batch's normal, with those of some assets replaced."""
    if learnt:
        normal = Normal(*(each.copy() for each in normal))
    for asset, own in learnt.items():
        for index, array in enumerate(normal):
            array[asset] = np.nan if own is None else own[index]
    return normal


def _features(block: Block) -> Singles:
    return features_of(block.notes["summaries"], block.notes.get("context"))
