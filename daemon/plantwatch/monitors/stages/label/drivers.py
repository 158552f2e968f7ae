"""The signals that changed a label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import Envelopes, with_signal
from plantwatch.monitors.stages.label.head import Ask, HeadNames
from plantwatch.monitors.stages.label.steadying import carried

DRIVERS = 3
_MINOR = 0.2  # a driver has at least this share of the strongest one's effect
_VALUES_AT_ONCE = 2**20  # of altered windows


class Drivers(Stage):
    """Adds up to three signals behind the latest change of label, strongest first, then -1.

    Each signal in turn is put where the old label would have it, to see how much of the new label's lead goes with it.
    For `unknown`, which the network does not know, it is how much of the misfit goes.
    """

    def __init__(self, names: HeadNames, envelopes: Envelopes, ask: Ask, meaning: str = "") -> None:
        self.name = f"drivers {names.label}"
        self.meaning = meaning
        self._names, self._envelopes, self._ask = names, envelopes, ask

    def initial_state(self, assets: int) -> State:
        return {
            "label": np.full(assets, -1),
            "named": np.full(assets, -1),  # the latest label other than `unknown`
            "drivers": np.full((assets, DRIVERS), -1),
        }

    def run(self, block: Block, state: State) -> Outcome:
        envelopes = self._envelopes
        labels = block.values[self._names.label]
        if (labels == state["label"]).all():
            return Outcome({self._names.drivers: state["drivers"][None].repeat(len(labels), axis=0)})

        shown = carried(labels, block.usable, state["label"])
        named = carried(labels, block.usable & (labels < envelopes.labels), state["named"])
        changed = shown[1:] != shown[:-1]
        normal = (labels < envelopes.labels) & envelopes.normal[envelopes.first + labels % envelopes.labels]
        changed &= (named[:-1] >= 0) | ~normal  # nothing drove a start in normal running
        tick, asset = changed.nonzero()

        found = [state["drivers"]]
        size = _VALUES_AT_ONCE // (block.windows[0, 0].size * envelopes.inputs) + 1
        for start in range(0, len(tick), size):
            some = tick[start : start + size], asset[start : start + size]
            found.append(_strongest(self._effects(block, *some, old=named[some])))
        numbers = np.zeros_like(labels)  # into `found`
        numbers[tick, asset] = len(state["drivers"]) + np.arange(len(tick))
        drivers = np.concatenate(found)[carried(numbers, changed, np.arange(labels.shape[1]))[1:]]
        state = {"label": shown[-1], "named": named[-1], "drivers": drivers[-1]}
        return Outcome({self._names.drivers: drivers}, state=state)

    def _effects(self, block: Block, tick: Indexes, asset: Indexes, old: Indexes) -> Floats:
        """`[n, inputs]`: each signal's part in the changes at these ticks. `old` is the named label before, or -1."""
        names, envelopes = self._names, self._envelopes
        new = block.values[names.label][tick, asset]
        probabilities = block.values[names.probabilities][tick, asset]
        runner_up = np.where(np.arange(envelopes.labels) == new[:, None], -1, probabilities).argmax(1)
        old = np.where((old < 0) | (old == new), runner_up, old)
        means = block.notes[names.means][tick, asset]
        keys = envelopes.first[asset] + old
        rest, implied = envelopes.left_out(means, keys)
        effect: Floats = envelopes.misfit(means, keys).min(1, keepdims=True) - rest

        suspect = block.notes[names.suspect][tick, asset] if names.suspect in block.notes else np.full(len(tick), -1)
        failed = suspect >= 0
        windows = block.windows[tick, asset]
        windows[failed] = with_signal(windows[failed], suspect[failed], implied[failed])
        if len(rows := np.flatnonzero(new < envelopes.labels)):
            each = rows.repeat(envelopes.inputs)
            signals = np.tile(np.arange(envelopes.inputs), len(rows))
            altered = self._ask(with_signal(windows[each], signals, implied[each]), asset[each])
            lost = _lead(probabilities[each], new[each], old[each]) - _lead(altered, new[each], old[each])
            effect[rows] = lost.reshape(len(rows), -1)
        effect[np.arange(envelopes.inputs) == suspect[:, None]] = -np.inf
        return effect


def _strongest(effect: Floats) -> Indexes:
    """`[n, inputs]` -> `[n, DRIVERS]`."""
    order = np.argsort(-effect, axis=1)
    strongest = effect.max(1, keepdims=True)
    matters = np.take_along_axis(effect, order, 1) >= np.minimum(_MINOR * strongest, strongest)
    return np.pad(np.where(matters, order, -1), ((0, 0), (0, DRIVERS)), constant_values=-1)[:, :DRIVERS]


def _lead(probabilities: NDArray[Any], new: Indexes, old: Indexes) -> NDArray[Any]:
    rows = np.arange(len(probabilities))
    odds = np.maximum(probabilities[rows, new], 1e-37) / np.maximum(probabilities[rows, old], 1e-37)
    return np.asarray(np.log(odds))
