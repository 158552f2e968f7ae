"""What a batch's windows lack, and what history it takes to repair that."""

from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.repair.merge import LACKING
from plantwatch.engine.runner import Runner
from plantwatch.engine.wiring import Circuit


class Lack(NamedTuple):
    """Of some assets of one batch, whose gaps began at about the same time."""

    assets: Indexes
    inputs: Flags  # [those assets, inputs]
    start: int  # the first tick that any of them lacks
    end: int  # and the last


def lacks(runner: Runner, after: Times | None = None) -> list[Lack]:
    """`after: [assets, inputs]` leaves out the ticks up to then. The oldest row is in no window that is to come."""
    times = runner.window_times[1:]
    if not len(times):
        return []
    assets = runner.ring.flawed()
    if after is not None:
        assets = assets[after[assets].min(axis=1) < times[-1]]
    if not len(assets):
        return []
    lacking = LACKING[runner.ring.reasons(assets)[1:]]  # [steps, assets, inputs]
    if after is not None:
        lacking &= times[:, None, None] > after[assets]
    rows = np.logical_or.reduce(lacking, axis=2)  # [steps, assets]
    inputs = np.logical_or.reduce(lacking, axis=0)  # [assets, inputs]
    age = np.where(rows.any(axis=0), np.log2(len(times) - rows.argmax(axis=0)).astype(int), -1)  # [assets]
    found = []
    for each in np.unique(age[age >= 0])[::-1].tolist():
        ticks = times[rows[:, age == each].any(axis=1)]
        found.append(Lack(assets[age == each], inputs[age == each], ticks.item(0), ticks.item(-1)))
    return found


def with_outputs(circuit: Circuit, channels: Flags) -> Flags:
    """`[channels]`: these, and the results of each monitor that has only such inputs, or lab results."""
    found = channels.copy()
    for wiring in circuit.feeders:
        whole = np.logical_and.reduce(found[wiring.inputs] | circuit.rules.lab[wiring.inputs], axis=1)
        for output in wiring.outputs:
            found[output.channels] = whole[output.assets]
    return found
