"""Baselines that outlive their model. Each keeps enough raw windows to tell what it means under new weights."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.snapshot import keys_of, match
from plantwatch.engine.stage import Block, Outcome, Patch, State
from plantwatch.monitors.stages.health.baseline import (
    COLLECTING,
    DONE,
    BaselinePlan,
    Baselines,
    Lessons,
    Taught,
    clear_of_peaks,
)
from plantwatch.monitors.stages.health.fit import Healthy
from plantwatch.monitors.stages.health.normal import NOW, Normal, Singles
from plantwatch.monitors.stages.health.sample import EMPTY, KEPT

VOTERS = 64  # windows for each asset, shared between its regimes
CLAIM = 0.25  # an old regime is a part of a new one if this share of its windows says so
NO_VOTER, OF_LOST_REGIME = -2, -1
# The arrays that a regime has of its own, and what they hold before it has learnt.
BLANK = {
    "times": EMPTY,
    **dict.fromkeys(["count", "features", "readings", "peaks"], 0),
    **dict.fromkeys(["worst", *Normal._fields], np.nan),
}


class Graphs(NamedTuple):
    """The models of a batch."""

    window: int
    lessons: Callable[[Block], Lessons]
    ask: Callable[[Singles, Indexes], NDArray[Any]]  # the context or the regimes' scores, for windows of these assets


class _Lasting(Baselines):
    """Its state also has the `model` that it holds for. After a swap, the first run brings it up to date."""

    def __init__(self, given: Normal, plans: Sequence[BaselinePlan], graphs: Graphs) -> None:
        super().__init__(given, plans, graphs.lessons)
        self._window, self._ask = graphs.window, graphs.ask
        self._models = keys_of((each.model for each in plans), b"model")

    def initial_state(self, assets: int) -> State:
        return {**super().initial_state(assets), "model": self._models.copy()}

    def run(self, block: Block, state: State) -> Outcome:
        renewed: dict[str, NDArray[Any]] = {}
        if len(swapped := np.flatnonzero(state["model"] != self._models)):
            renewed = {name: each.copy() for name, each in state.items()}
            for asset in swapped.tolist():
                self._renew(renewed, asset)
            renewed["model"] = self._models.copy()
        outcome = super().run(block, renewed or state)
        if not (renewed or outcome.patches):
            return outcome
        kept = []
        for patch in outcome.patches:
            if patch.name == "times":  # of the windows that have entered the sample
                kept += self._keep(block, block.times.searchsorted(patch.values), *patch.where)
        return replace(outcome, state={**renewed, **outcome.state}, patches=[*outcome.patches, *kept])

    @abstractmethod
    def _keep(self, block: Block, tick: Indexes, asset: Indexes, regime: Indexes, slot: Indexes) -> list[Patch]:
        """What to keep of the windows that have entered the sample."""

    @abstractmethod
    def _renew(self, state: State, asset: int) -> None:
        """Change one asset's state to suit its new model."""


class HealthBaselines(_Lasting):
    """Of a window's features, only the context depends on the weights. It is made again from the kept `conditions`.

    A new graph may look further back than the old one did. The features that need those rows are `lacking`: they are
    taken as constant, so that the normal does without them, as the old one did.
    """

    def initial_state(self, assets: int) -> State:
        return {
            **super().initial_state(assets),
            "conditions": np.zeros((assets, KEPT, self._window, len(self._conditions)), np.float32),
            "lacking": np.zeros((assets, self._given.centre.shape[-1]), bool),
        }

    def adapt(self, stored: State, assets: Indexes) -> State:
        conditions = stored["conditions"][:, :, -self._window :]
        signals = len(self.methods[0].watched)
        features = self._given.centre.shape[-1]
        state = {**stored, "conditions": _padded(conditions, 2, (self._window - conditions.shape[2], 0), np.nan)}
        if stored["features"].shape[-1] != features:
            state["features"] = _padded(stored["features"][..., :signals], -1, (0, features - signals), 0)
        return state

    @property
    def _conditions(self) -> list[int]:
        return [each for each in range(self._given.allowed.shape[-1]) if each not in self.methods[0].watched]

    def _taught(self, block: Block, state: State) -> Taught:
        taught = super()._taught(block, state)
        return taught._replace(features=np.where(state["lacking"][taught.asset, None], 0, taught.features))

    def _keep(self, block: Block, tick: Indexes, asset: Indexes, regime: Indexes, slot: Indexes) -> list[Patch]:
        return [Patch("conditions", (asset, slot), block.windows[tick, asset][..., self._conditions])]

    def _renew(self, state: State, asset: int) -> None:
        place = asset, 0
        filled = np.flatnonzero(state["times"][place] != EMPTY)
        if self._conditions and len(filled):
            windows = np.zeros((len(filled), self._window, state["readings"].shape[-1]), np.float32)
            windows[..., self._conditions] = state["conditions"][asset, filled]
            context = self._ask(windows, np.full(len(filled), asset))  # [windows, context]
            lacking = np.isnan(context).any(axis=0)
            state["lacking"][asset, -len(lacking) :] = lacking
            state["features"][asset, 0, filled, :, -len(lacking) :] = np.where(lacking, 0, context)[:, None]

        state["worst"][place] = np.nan
        normal = None
        if state["phase"][place] == DONE:
            sample = Healthy(*(state[name][place][filled] for name in Healthy._fields))
            normal = self._fit_to(sample, asset, state["count"][place])
        else:  # its first normal is fitted again, and the search for brief moments starts again
            state["phase"][place] = COLLECTING
            state["peaks"][place] = 0
        if normal:  # the windows of its brief moments were not kept, but how far off they were is known
            normal = clear_of_peaks(normal, state["peaks"][place])
        for index, name in enumerate(Normal._fields):
            state[name][place] = normal[index] if normal else np.nan


class RegimeBaselines(_Lasting):
    """A regime's normal does not depend on the weights, but what its name stands for does.

    So the new model labels a few `voters` of each old regime. A new regime takes the normal of the old one that claims
    it. If none does, or several do, it has none.
    """

    def __init__(self, given: Normal, plans: Sequence[BaselinePlan], graphs: Graphs, regimes: Sequence[str]) -> None:
        super().__init__(given, plans, graphs)
        self._names = keys_of(regimes, b"regime")

    def initial_state(self, assets: int) -> State:
        return {
            **super().initial_state(assets),
            "names": np.tile(self._names, (assets, 1)),
            "span": np.full(assets, self.methods[0].span),  # of the medians that were learnt from
            "voters": np.zeros((assets, VOTERS, self._window, self._given.allowed.shape[-1]), np.float32),
            "voter_regime": np.full((assets, VOTERS), NO_VOTER),
        }

    def adapt(self, stored: State, assets: Indexes) -> State:
        """Gives each old regime a place: that of its name or else a free one, if there is any."""
        if "names" not in stored:
            return stored
        state = {**stored, "names": np.tile(self._names, (len(assets), 1))}
        if (window := stored["voters"].shape[2]) != self._window:
            state["voters"] = stored["voters"].take(np.arange(window - self._window, window), axis=2, mode="wrap")
        if np.array_equal(old := stored["names"][0], self._names):
            return state

        sources = np.full(len(self._names), -1)
        mine, theirs = match(self._names, old)
        sources[mine] = theirs
        for free, left in zip(np.flatnonzero(sources < 0), np.setdiff1d(range(len(old)), theirs), strict=False):
            sources[free] = left
        state["phase"] = stored["phase"][:, :1].repeat(len(sources), axis=1)
        for name, blank in BLANK.items():
            state[name] = stored[name][:, sources]
            state[name][:, sources < 0] = blank
        places = np.full(len(old), OF_LOST_REGIME)
        places[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
        regime = stored["voter_regime"]
        return state | {"voter_regime": np.where(regime < 0, regime, places[regime.clip(0)])}

    def _keep(self, block: Block, tick: Indexes, asset: Indexes, regime: Indexes, slot: Indexes) -> list[Patch]:
        each = max(VOTERS // len(self._names), 1)
        where = asset, (regime * each + slot % each) % VOTERS
        return [Patch("voters", where, block.windows[tick, asset]), Patch("voter_regime", where, regime)]

    def _renew(self, state: State, asset: int) -> None:
        regimes = len(self._names)
        voter_regime = state["voter_regime"][asset]
        voters = np.flatnonzero(voter_regime != NO_VOTER)
        # The first release kept no windows, so such a regime votes with one that stays at its usual levels.
        silent = np.setdiff1d(np.flatnonzero(np.isfinite(state["centre"][asset, :, NOW, 0])), voter_regime)
        steady = state["centre"][asset, silent].repeat(self._window, axis=1)
        windows = np.concatenate([state["voters"][asset, voters], steady])
        if not len(windows):
            return
        was = np.concatenate([voter_regime[voters], silent])
        now = self._ask(windows, np.full(len(windows), asset)).reshape(len(windows), -1).argmax(axis=1)

        votes = np.zeros((regimes + 1, regimes))  # old by new; the last row is of those that have no place
        np.add.at(votes, (was, now), 1)
        claims = (votes > 0) & (votes >= CLAIM * votes.sum(axis=1, keepdims=True))
        claimed_once = (claims.sum(axis=0) == 1) & ~claims[-1]
        sources = np.where(claimed_once, claims.argmax(axis=0), -1)
        if state["span"][asset] > self.methods[asset].span:  # a median of fewer rows is noisier than was learnt
            sources[:] = -1
            state["span"][asset] = self.methods[asset].span
        for name, blank in BLANK.items():
            state[name][asset] = state[name][asset, sources]
            state[name][asset, sources < 0] = blank
        stays = (was >= 0) & (sources[now] == was)  # a voter that went with its regime's normal
        voter_regime[voters] = np.where(stays, now, NO_VOTER)[: len(voters)]


def _padded(array: NDArray[Any], axis: int, widths: tuple[int, int], value: float) -> NDArray[Any]:
    all_widths = [(0, 0)] * array.ndim
    all_widths[axis] = widths
    return np.pad(array, all_widths, constant_values=value)
