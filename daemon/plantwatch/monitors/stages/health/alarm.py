"""Compare each window with its machine's normal, and raise and hold the alarm."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.quality import Reason
from plantwatch.engine.runs import held
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.health.baseline import Lessons, noted_normal
from plantwatch.monitors.stages.health.culprits import Evidence, explain
from plantwatch.monitors.stages.health.normal import NOW, Normal, Singles, features_of
from plantwatch.values.times import NEVER

LABELS = ("normal", "abnormal")
RELEASE = 0.8  # an alarm holds until the deviation falls below this
MOST_DRIVERS = 3


def expected_name(signal: str) -> str:
    return f"{signal}_expected"


class Alarm(Stage):
    """Reads the notes of the graph and of `Normals`."""

    name = "alarm"

    def __init__(self, inputs: Sequence[str], watched: Sequence[int], window: int) -> None:
        """`watched` indexes `inputs`, and the others are conditions. `window` is in nanoseconds."""
        self.meaning = repr(list(inputs))
        self._watched = np.array(watched)
        self._window = window
        self._conditions = np.setdiff1d(np.arange(len(inputs)), watched)
        self._names = [inputs[each] for each in watched]

    def initial_state(self, assets: int) -> State:
        return {
            "abnormal": np.zeros(assets, bool),
            "unseen_at": np.full(assets, -NEVER),  # when a condition was last out of its range
            "unseen": np.full(assets, -1),  # and which
            "doubted": np.full(assets, -1),  # the input for whose range the latest result is uncertain
        }

    def run(self, block: Block, state: State) -> Outcome:
        normal = Normal(*(each[:, 0] for each in noted_normal(block)))  # of the one regime
        features = _features(block)
        ready = normal.exists & ~block.notes["learning"]
        judged = block.usable & ready  # [ticks, assets]
        readings = block.windows[:, :, -1]
        outside = judged[..., None] & ((readings < normal.allowed[:, 0]) | (readings > normal.allowed[:, 1]))
        unseen, remembered = self._unseen_condition(block, state, outside)
        familiar = unseen < 0

        residuals = normal.residuals(features)
        limits = normal.limits_at(features)
        deviation = (np.abs(residuals) / limits).reshape(*ready.shape, -1).max(axis=2)
        raised = judged & familiar & (deviation >= 1)
        released = ~ready | (judged & (deviation < RELEASE))
        abnormal = held(raised, ~(raised | released), state["abnormal"])

        actual = readings[..., self._watched]
        culprits, excess = _explain(normal, judged & ~released, actual, residuals, limits)
        values = {
            "label": np.where(ready, abnormal, -1),
            "deviation": np.where(ready & (abnormal | familiar), deviation, np.nan),
            "drivers": np.where(abnormal[..., None], culprits, -1),
            **self._by_signal(actual, np.where(ready[..., None], actual - excess, np.nan)),
        }

        # Signals that agree with each other, where they have never been, are no fault and no proof of health.
        blame = unseen
        if outside.any():
            blame = np.where(familiar & ~abnormal & outside.any(axis=2), outside.argmax(axis=2), unseen)
        reason = np.where(ready, (blame >= 0) * Reason.OUT_OF_TRAINING_RANGE, Reason.NO_BASELINE)
        reason = np.where(judged & np.isnan(deviation), Reason.MODEL_ERROR, reason)
        doubted = np.where(judged[-1], blame[-1], -1)
        remembered = {**remembered, "abnormal": abnormal[-1], "doubted": doubted}
        return Outcome(values, reason=reason, blame=blame, state=remembered)

    def out_of_range(self, state: State) -> tuple[Floats, Indexes]:
        """Per asset, 1 if its latest result is outside the range of its normal and else 0; and the input that is."""
        return (state["doubted"] >= 0).astype(float), state["doubted"].clip(0)

    def _by_signal(self, actual: Singles, expected: Singles) -> dict[str, Singles]:
        values = {}
        for column, name in enumerate(self._names):
            values[name] = actual[..., column]
            values[expected_name(name)] = expected[..., column]
        return values

    def _unseen_condition(self, block: Block, state: State, outside: Flags) -> tuple[Indexes, State]:
        """`[ticks, assets]`: a condition that is out of its range somewhere in the window, or -1."""
        if not len(self._conditions):
            return np.full(block.usable.shape, -1), {}
        outside = outside[..., self._conditions]
        inside = np.asarray(~outside.any(axis=2))
        times = block.times[:, None]
        which = held(self._conditions[outside.argmax(axis=2)], inside, state["unseen"])
        when = held(np.broadcast_to(times, inside.shape), inside, state["unseen_at"])
        in_window = when > times - self._window
        return np.where(in_window, which, -1), {"unseen_at": when[-1], "unseen": which[-1]}


def lessons(block: Block) -> Lessons:
    """For a baseline, every window teaches the one regime."""
    return Lessons(np.zeros(block.usable.shape, np.intp), _features(block), block.windows[:, :, -1])


def _features(block: Block) -> Singles:
    return features_of(block.notes["summaries"], block.notes.get("context"))


def _explain(
    normal: Normal, where: Flags, actual: Singles, residuals: Singles, limits: Singles
) -> tuple[Indexes, Singles]:
    """The leading culprits, and each reading less what is expected. Culprits are looked for only `where`."""
    leading = np.full((*where.shape, MOST_DRIVERS), -1)
    excess = residuals[:, :, NOW].copy()
    if where.any():
        evidence = Evidence(where.nonzero()[1], residuals[where], limits[where], normal.is_unseen(actual)[where])
        culprits, excess[where] = explain(normal, evidence)
        leading[where] = culprits[:, :MOST_DRIVERS]
    return leading, excess
