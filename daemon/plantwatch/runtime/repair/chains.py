"""A monitor's results have no history of their own. For the windows that hold them, it is run again on the past."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.core import Engine
from plantwatch.engine.log import FIRST, History, Samples, join
from plantwatch.engine.quality import quality_of
from plantwatch.engine.repair.lacks import with_outputs
from plantwatch.engine.runs import Runs
from plantwatch.engine.snapshot import Table
from plantwatch.engine.wiring import Circuit, Wiring
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER

BLOCK_TICKS = 256  # which keeps a model's calls short and its memory small


def upstream_of(circuit: Circuit, channels: Indexes) -> tuple[list[Wiring], int]:
    """The monitors behind these channels, on their assets alone, and how far back their windows reach together."""
    reach = np.full(len(circuit.keys), -1)  # by channel; -1 where it is not needed
    reach[channels] = 0
    found = []
    for wiring in reversed(circuit.feeders):
        needed = np.full(len(wiring.inputs), -1)
        for output in wiring.outputs:
            np.maximum.at(needed, output.assets, reach[output.channels])
        if needed.max() >= 0:
            found.append(wiring.only(np.flatnonzero(needed >= 0)))
            span = wiring.batch.common.window * wiring.batch.period
            np.maximum.at(reach, found[-1].channels, needed.max() + span)
    return found[::-1], int(reach.max(initial=0))


def results_wanted(circuit: Circuit, history: History) -> Indexes:
    """The channels of results that some window holds, and whose monitors have all their inputs in this history."""
    given, windowed = np.zeros((2, len(circuit.keys)), bool)
    given[history.samples.channel] = True
    for wiring in circuit.wirings:
        windowed[wiring.inputs] |= wiring.batch.common.window > 1
    return np.flatnonzero(with_outputs(circuit, given) & ~given & windowed)


def with_results(
    history: History, circuit: Circuit, channels: Indexes, stages: Sequence[Table], present: Floats
) -> History:
    """The history, and these results of it. It runs models, and touches nothing that a live engine holds.

    `stages` is what the monitors have learnt by now, such as a lab's correction. `present` has each channel's value.
    """
    wirings, reach = upstream_of(circuit, channels)
    first = history.start - reach
    engine = Engine(replace(circuit, wirings=wirings), first - 1, stages, span=(first, history.end))
    samples = history.samples if history.complete else _ended(history.samples, circuit, present)
    status = samples.status | np.uint8(FIRST) * (samples.time < first)  # or they would count as late
    engine.feed(samples._replace(arrival=np.maximum(samples.arrival, samples.time), status=status))

    last = history.end + max(wiring.batch.lateness for wiring in wirings)
    block = BLOCK_TICKS * min(wiring.batch.period for wiring in wirings)
    parts = [history.samples]
    for now in [*range(first + block, last, block), last]:
        for job, results in engine.run(now):
            for output in engine.runners[job.batch].wiring.outputs:
                made, verdicts = output.samples(results)
                parts.append(Samples.of(made.channel, made.time, 0, made.value, quality_of(verdicts)))
    return History.of(parts, history.start, history.end, complete=history.complete)


def _ended(samples: Samples, circuit: Circuit, present: Floats) -> Samples:
    """The last sample of a signal that never expires holds on only if the signal still has that value."""
    ends = Runs(samples.channel).ends
    channel = samples.channel[ends]
    time = samples.time[ends]
    value = samples.value[ends]
    unproven = (circuit.rules.max_age[channel] == NEVER) & (value != present[channel]) & ~circuit.rules.lab[channel]
    return join([samples, Samples.of(channel[unproven], time[unproven] + 1, 0, np.nan, Status.BAD)])
