"""Give each asset its normal: the bundle's, or one that it learns over a healthy period."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Flags, Times
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State
from plantwatch.monitors.stages.health.fit import MARGIN, Healthy, Method, fit
from plantwatch.monitors.stages.health.normal import Normal, Singles, features_of
from plantwatch.values.times import NEVER

KEPT = 512  # windows that are kept of a baseline, evenly spread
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
    half way, and its largest residuals over every tick of the second half widen the limits of the final one.
    """

    def __init__(self, given: Normal, baseline: Times, methods: Sequence[Method], meaning: Sequence[str]) -> None:
        """`baseline: [assets, 2]` is each asset's healthy period, -NEVER for none."""
        super().__init__(given)
        self.meaning, self._methods = meaning, methods
        self._from, self._until = baseline.T
        self._middle = self._from // 2 + self._until // 2
        self._slot = np.maximum((self._until // KEPT - self._from // KEPT) + 1, 1)  # the time between kept windows

    def initial_state(self, assets: int) -> State:
        given = self._given
        return {
            "phase": np.where(self._until > -NEVER, COLLECTING, DONE),
            "times": np.full((assets, KEPT + 1), -NEVER),
            "kept": np.zeros((assets, KEPT + 1, *given.centre.shape[1:]), np.float32),
            "lowest": np.full(given.allowed[:, 0].shape, np.inf),
            "highest": np.full(given.allowed[:, 0].shape, -np.inf),
            "peaks": np.zeros(given.limit.shape, np.float32),
            **{name: each.copy() for name, each in given._asdict().items()},
        }

    def run(self, block: Block, state: State) -> Outcome:
        features = _features(block)
        changed: dict[str, np.ndarray] = {}
        patches: list[Patch] = []
        if (state["phase"] != DONE).any() and block.times[-1] >= self._from[state["phase"] != DONE].min():
            changed, patches = self._learn(block, features, state)
        normal = {name: changed.get(name, state[name]) for name in Normal._fields}
        ready = np.isfinite(normal["limit"][:, 0, 0]) & (block.times[:, None] >= self._until)
        return Outcome(notes={"features": features, "ready": ready, **normal}, state=changed, patches=patches)

    def knows_more(self, state: State, than: State) -> Flags:
        """A baseline may lie before the daemon's time."""
        more: Flags = (state["times"] > -NEVER).sum(axis=1) > (than["times"] > -NEVER).sum(axis=1)
        return more

    def _learn(self, block: Block, features: Singles, state: State) -> tuple[dict[str, np.ndarray], list[Patch]]:
        times = block.times[:, None]
        reach = (block.windows.shape[2] - 1) * self._methods[0].period
        within = block.usable & (times - reach >= self._from) & (times < self._until) & (state["phase"] != DONE)
        readings = block.windows[:, :, -1]
        changed = {
            "lowest": np.minimum(state["lowest"], np.where(within[..., None], readings, np.inf).min(axis=0)),
            "highest": np.maximum(state["highest"], np.where(within[..., None], readings, -np.inf).max(axis=0)),
            "phase": state["phase"].copy(),
        }
        tick, asset, slot = self._to_keep(block.times, within, state["times"])
        patches = [
            Patch("times", (asset, slot), block.times[tick]),
            Patch("kept", (asset, slot), features[tick, asset]),
        ]

        def refit(number: int, before: int) -> Normal | None:
            """On the windows that were kept before a time, those of this block too."""
            when, kept, new = state["times"][number].copy(), state["kept"][number].copy(), asset == number
            when[slot[new]] = block.times[tick[new]]
            kept[slot[new]] = features[tick[new], number]
            some = (when > -NEVER) & (when < before)
            method = self._methods[number]
            if some.sum() < min(method.fewest(kept.shape[2]), KEPT // 3):
                return None
            extremes = np.array([changed["lowest"][number], changed["highest"][number]])
            return fit(Healthy(when[some], kept[some], extremes), method).normal

        def adopt(number: int, normal: Normal | None) -> None:
            for index, name in enumerate(Normal._fields):
                if name not in changed:
                    changed[name] = state[name].copy()
                changed[name][number] = np.nan if normal is None else normal[index]

        for number in np.flatnonzero((changed["phase"] == COLLECTING) & (block.times[-1] >= self._middle)).tolist():
            if self._slot[number] > self._methods[number].period:  # else every window is kept
                adopt(number, refit(number, self._middle[number]))
            changed["phase"][number] = CHECKING

        first = Normal(*(changed.get(name, state[name]) for name in Normal._fields))
        checked = (within & (times >= self._middle))[..., None, None]
        largest = np.where(checked, np.abs(first.residuals(features)), 0).max(axis=0)
        changed["peaks"] = np.fmax(state["peaks"], largest)

        for number in np.flatnonzero((changed["phase"] == CHECKING) & (block.times[-1] >= self._until)).tolist():
            final = refit(number, NEVER)
            adopt(number, final and final._replace(limit=np.maximum(final.limit, MARGIN * changed["peaks"][number])))
            changed["phase"][number] = DONE
        return changed, patches

    def _to_keep(self, times: Times, within: Flags, kept: Times) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tick, asset and slot of each window that is the first of its slot."""
        tick, asset = within.nonzero()
        slot = np.minimum(times[tick] // self._slot[asset] - self._from[asset] // self._slot[asset], KEPT)
        _, first = np.unique(asset * (KEPT + 1) + slot, return_index=True)
        first = first[kept[asset[first], slot[first]] == -NEVER]
        return tick[first], asset[first], slot[first]


def _features(block: Block) -> Singles:
    return features_of(block.notes["summaries"], block.notes.get("context"))
