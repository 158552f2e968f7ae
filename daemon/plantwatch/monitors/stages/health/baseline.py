"""Give each asset its normals: the bundle's, or those that it learns over a healthy period.

An asset has a normal for each of its regimes. To the health task, a machine has one regime.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.log import join, pieces, take
from plantwatch.engine.snapshot import keys_of
from plantwatch.engine.stage import Block, Outcome, Patch, Stage, State
from plantwatch.monitors.stages.health.fit import MARGIN, Healthy, Method
from plantwatch.monitors.stages.health.normal import Normal, Singles
from plantwatch.monitors.stages.health.sample import EMPTY, KEPT, chosen, ranks_of, slots_of
from plantwatch.monitors.stages.health.stretches import fit_to_sound_part
from plantwatch.values.times import NEVER

PARTS = 8  # of a baseline's second half
LARGEST = 1e18  # the square of a greater reading is too much for float32
MOST_LEAD = 600  # ticks by which a normal may be fitted before its baseline ends
COLLECTING, CHECKING, DONE = range(3)

Place = tuple[int, int]  # an asset and a regime


class Lessons(NamedTuple):
    """What each window of a block would teach a baseline. All start with `[ticks, assets]`."""

    regime: Indexes  # or -1, where it teaches nothing
    features: Singles
    readings: Singles


class Taught(NamedTuple):
    """The lessons that count. All start with `[n]`, in time order."""

    times: Times
    asset: Indexes
    regime: Indexes
    features: Singles
    readings: Singles

    @property
    def healthy(self) -> Healthy:
        return Healthy(self.times, self.features, self.readings)


class BaselinePlan(NamedTuple):
    """When and how one asset learns, in a batch in which some do."""

    asset: str
    period: tuple[int, int]  # in which it is healthy; -NEVER if it does not learn
    shortest: int  # the time that a baseline needs
    method: Method
    meaning: str
    model: str  # differs for any other that would learn differently

    @property
    def end(self) -> int:
        """When it stops learning. Each asset does so a little early, so that a fleet is not fitted in one tick."""
        start, until = self.period
        latest_lead = min(max(until - start - self.shortest, 0) // 10, MOST_LEAD * self.method.period)
        return until - int(keys_of([self.asset], b"lead")[0]) % (latest_lead + 1)


class Normals(Stage):
    """Notes each array of the `Normal`, `[assets, regimes, ...]`, and `[ticks, assets]` who is still `learning`."""

    name = "normal"

    def __init__(self, given: Normal) -> None:
        self._given = given

    def run(self, block: Block, state: State) -> Outcome:
        return Outcome(notes={"learning": np.zeros(block.usable.shape, bool), **self._given._asdict()})


def noted_normal(block: Block) -> Normal:
    return Normal(*(block.notes[name] for name in Normal._fields))


class Baselines(Normals):
    """For a batch in which some assets learn.

    A few hundred windows are enough to fit on, but they miss brief moments such as a start. So a first normal is fitted
    half way, and picks the windows that it finds worst in each part of the second half. What comes in more than one
    part widens the limits of the final normal.
    """

    def __init__(self, given: Normal, plans: Sequence[BaselinePlan], lessons: Callable[[Block], Lessons]) -> None:
        super().__init__(given)
        self.meaning = [each.meaning for each in plans]
        self.periods = np.array([each.period for each in plans], np.int64)  # [assets, 2]
        self.methods = [each.method for each in plans]
        self._lessons = lessons
        self._period = plans[0].method.period
        self._from, self._until = self.periods.T
        self._end = np.array([each.end for each in plans], np.int64)
        self._middle = self._from // 2 + self._end // 2
        self._part = (self._end - self._middle) // PARTS + 1  # how long each lasts
        self._is_thinned = (self._end - self._middle) // self._period > KEPT // 2

    def initial_state(self, assets: int) -> State:
        given = self._given
        places = given.limit.shape[:2]
        return {
            "phase": np.where(self._until > -NEVER, COLLECTING, DONE).repeat(places[1]).reshape(places),
            "count": np.zeros(places, np.int64),  # of windows that have taught
            "times": np.full((*places, KEPT), EMPTY),
            "features": np.zeros((*places, KEPT, *given.centre.shape[2:]), np.float32),
            "readings": np.zeros((*places, KEPT, given.allowed.shape[-1]), np.float32),
            "peaks": np.zeros((*places, PARTS, *given.limit.shape[2:]), np.float32),
            # For each summary and signal, the features that gave its peak.
            "worst": np.full((*places, PARTS, *given.weights.shape[2:]), np.nan, np.float32),
            **{name: each.copy() for name, each in given._asdict().items()},
        }

    def run(self, block: Block, state: State) -> Outcome:
        changed: State = {}
        patches: list[Patch] = []
        unfinished = (state["phase"] != DONE).any(axis=1)
        if (unfinished & (block.times[-1] >= self._from)).any():
            changed, patches = self._learn(block, state)
        normal = {name: changed.get(name, state[name]) for name in Normal._fields}
        return Outcome(notes={"learning": block.times[:, None] < self._until, **normal}, state=changed, patches=patches)

    def knows_more(self, state: State, than: State) -> Flags:
        """A baseline may lie before the daemon's time."""
        more: Flags = state["count"].sum(axis=1) > than["count"].sum(axis=1)
        return more

    def _learn(self, block: Block, state: State) -> tuple[State, list[Patch]]:
        new = self._taught(block, state)
        phase = state["phase"].copy()

        half_way = (phase == COLLECTING) & (block.times[-1] >= self._middle[:, None])
        phase[half_way] = CHECKING
        thinned = _places(half_way & self._is_thinned[:, None])
        first = {place: self._fit(place, state, new, self._middle[place[0]]) for place in thinned}
        normal = _with(Normal(*(state[name] for name in Normal._fields)), first)
        peaks, worst = self._peaks(normal, state, take(new, new.times >= self._middle[new.asset]))

        ended = (phase == CHECKING) & (block.times[-1] >= self._end[:, None])
        phase[ended] = DONE
        final = {
            place: _clear_of(self._fit(place, state, new, NEVER), _patched(state, worst, place))
            for place in _places(ended)
        }

        count = state["count"].copy()
        np.add.at(count, (new.asset, new.regime), 1)
        changed = {"phase": phase, "count": count, "peaks": peaks, **_with(normal, final)._asdict()}
        return changed, [*self._sampled(state, new), worst]

    def _taught(self, block: Block, state: State) -> Taught:
        """The windows that lie wholly in a baseline which is still open."""
        lessons = self._lessons(block)
        times = block.times[:, None]
        oldest = times - (block.windows.shape[2] - 1) * self._period
        within = block.usable & (lessons.regime >= 0) & (oldest >= self._from) & (times < self._end)
        within &= state["phase"][np.arange(len(self._from)), lessons.regime] != DONE
        within &= np.abs(lessons.features).max(axis=(2, 3)) < LARGEST
        tick, asset = within.nonzero()
        return Taught(block.times[tick], asset, *take(lessons, within))

    def _sampled(self, state: State, new: Taught) -> list[Patch]:
        """Put the new windows in the slots that they win."""
        new = take(new, chosen(new.times, self._period, new.asset * state["phase"].shape[1] + new.regime))
        slots = new.asset, new.regime, slots_of(new.times, self._period)
        wins = ranks_of(new.times, self._period) < ranks_of(state["times"][slots], self._period)
        where = tuple(axis[wins] for axis in slots)
        return [Patch(name, where, each[wins]) for name, each in new.healthy._asdict().items()]

    def _peaks(self, normal: Normal, state: State, late: Taught) -> tuple[Singles, Patch]:
        """The largest residuals in each part of the second half, and the features that give those which are new."""
        parts = late.asset, late.regime, (late.times - self._middle[late.asset]) // self._part[late.asset]
        residuals = np.empty((len(late.times), *normal.limit.shape[2:]), np.float32)
        for some in pieces(len(residuals), normal.weights[0, 0].size):
            where = late.asset[some], late.regime[some]
            offsets = late.features[some] - normal.centre[where]
            residuals[some] = np.abs(normal.weights[where] @ offsets[..., None])[..., 0]
        peaks = state["peaks"].copy()
        np.fmax.at(peaks, parts, residuals)
        is_peak = (residuals == peaks[parts]) & (residuals > state["peaks"][parts])
        row, summary, signal = np.argwhere(is_peak)[::-1].T  # so that the earliest of equals is written last
        return peaks, Patch("worst", (*(axis[row] for axis in parts), summary, signal), late.features[row, summary])

    def _fit(self, place: Place, state: State, new: Taught, before: int) -> Normal | None:
        """To the sample as it was `before` a time. None if too little was heard."""
        new = take(new, (new.asset == place[0]) & (new.regime == place[1]) & (new.times < before))
        stored = Healthy(*(state[name][place] for name in Healthy._fields))
        both = join([take(stored, stored.times != EMPTY), new.healthy])
        return self._fit_to(both, place[0], state["count"][place] + len(new.times))

    def _fit_to(self, windows: Healthy, asset: int, count: int) -> Normal | None:
        """`count` is how many have taught, of which these were kept."""
        kept = chosen(windows.times, self._period)
        method = self.methods[asset]
        fewest = min(2 * windows.features.shape[2], KEPT // 3)
        if count < method.fewest(0) or len(kept) < fewest:
            return None
        sample = take(windows, kept[np.argsort(windows.times[kept])])
        fewest = max(fewest, method.fewest(0) * len(kept) // count)  # each kept window stands for several
        fitted, _, _ = fit_to_sound_part(sample, method, fewest)
        return fitted.normal


def _patched(state: State, patch: Patch, place: Place) -> Singles:
    """What one asset's regime will hold once the patch is applied."""
    asset, regime, *within = patch.where
    own = (asset == place[0]) & (regime == place[1])
    array: Singles = state[patch.name][place].copy()
    array[tuple(axis[own] for axis in within)] = patch.values[own]
    return array


def _clear_of(normal: Normal | None, worst: Singles) -> Normal | None:
    """With limits that are clear of what comes in two parts. `worst: [PARTS, summaries, signals, features]`."""
    if normal is None:
        return None
    residuals = (worst - normal.centre[:, None]) @ normal.weights.swapaxes(1, 2)
    return clear_of_peaks(normal, np.nan_to_num(np.abs(residuals)).max(axis=2))


def clear_of_peaks(normal: Normal, peaks: Singles) -> Normal:
    """`peaks: [PARTS, summaries, signals]`. The highest may be a fault, so the second highest counts."""
    return normal._replace(limit=np.maximum(normal.limit, MARGIN * np.sort(peaks, axis=0)[-2]))


def _places(where: Flags) -> list[Place]:
    return [(asset, regime) for asset, regime in np.argwhere(where).tolist()]


def _with(normal: Normal, learnt: Mapping[Place, Normal | None]) -> Normal:
    """A batch's normals, with some replaced."""
    if learnt:
        normal = Normal(*(each.copy() for each in normal))
    for place, own in learnt.items():
        for index, array in enumerate(normal):
            array[place] = np.nan if own is None else own[index]
    return normal
