"""History is read and handed in by pieces, each small enough to fit between two ticks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from plantwatch.config.plan import Plan
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.intake import AUTO
from plantwatch.engine.log import History, take
from plantwatch.engine.wiring import Circuit
from plantwatch.runtime.repair.chains import upstream_of
from plantwatch.values.times import NEVER

PIECE = 100_000  # samples, or cells of windows
PACE_SAMPLES = 6  # the intake judges a sample by so many before it


def needed_for(circuit: Circuit, channels: Indexes, period: int) -> tuple[Indexes, int]:
    """All channels that it takes to make rows of these, and for how long before the first row."""
    upstream, reach = upstream_of(circuit, channels)
    channels = np.unique(np.concatenate([channels, *(each.channels for each in upstream)]))
    rules = take(circuit.rules, channels[~circuit.rules.lab[channels]])
    # These rules go by a signal's last few samples, or by when it last changed.
    paced = (rules.max_age == AUTO) | np.isfinite(rules.max_step)
    frozen_after = np.where(rules.frozen_after < NEVER, rules.frozen_after, 0)
    lead = np.maximum(PACE_SAMPLES * rules.interval * paced, frozen_after).max(initial=0)
    return channels, reach + int(lead) + 2 * period


def first_channels(plan: Plan) -> Indexes:
    """`[assets]`; an asset's channels follow one another."""
    return np.array([first for first, _ in plan.assets.values()], np.intp)


def pieces_of(history: History, plan: Plan) -> Iterator[History]:
    """Of whole assets, since a monitor needs all its inputs. One asset's history may be cut in time."""
    circuit, channel = plan.circuit, history.samples.channel
    firsts = first_channels(plan)
    starts = np.searchsorted(channel, firsts)  # of each asset's samples
    samples = np.diff(starts, append=len(channel))
    cells = np.zeros(len(circuit.keys) + 1, np.int64)
    for wiring in circuit.wirings:
        cells[wiring.inputs] += wiring.batch.common.window
    cost = np.maximum(samples, np.add.reduceat(cells, firsts)) * (samples > 0)
    cuts = starts[np.flatnonzero(np.diff((np.cumsum(cost) - cost) // PIECE, prepend=-1))].tolist()
    for start, end in pairwise([*cuts, len(channel)]):
        if end > start:
            yield from _in_time(history._replace(samples=take(history.samples, slice(start, end))), circuit)


def _in_time(history: History, circuit: Circuit) -> Iterator[History]:
    channel, time = history.samples.channel, history.samples.time
    if len(channel) <= 2 * PIECE:
        yield history
        return
    firsts = np.flatnonzero(np.diff(channel, prepend=-1))
    runs = list(pairwise([*firsts.tolist(), len(channel)]))
    lead = max(needed_for(circuit, each.inputs.ravel(), each.batch.period)[1] for each in circuit.wirings)
    begin = max(history.start, int(time[firsts].min()))
    length = max((history.end - begin) * PIECE // len(channel), 2 * lead)
    for start in range(begin, history.end + 1, length):
        end = min(start + length - 1, history.end)
        kept = []
        for first, last in runs:  # with some samples on either side
            before, after = np.searchsorted(time[first:last], [start - lead, end + 1]).tolist()
            kept.append(np.arange(first + max(before - PACE_SAMPLES, 0), min(first + after + 1, last)))
        yield History(take(history.samples, np.concatenate(kept)), start, end, history.complete)
