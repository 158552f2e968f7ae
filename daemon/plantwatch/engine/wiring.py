"""What the engine is built from: channels, and which of them each batch reads and writes.

A channel is one signal of one asset, by number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.align import Aligner, Rows
from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.intake import Rules
from plantwatch.engine.log import Samples, take
from plantwatch.engine.quality import BAD, Reason, Verdicts, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.snapshot import Keys
from plantwatch.engine.task import Batch
from plantwatch.values.quality import Status


class LabTap(NamedTuple):
    """A lab signal of one asset whose results a task wants."""

    channel: int
    asset: int
    name: str
    scale: float
    offset: float


class Gate(NamedTuple):
    """The `run_when` of those assets that have one: each runs while its channel is between the two values."""

    assets: Indexes
    channels: Indexes
    above: Floats
    below: Floats

    def verdicts(self, aligner: Aligner, aligned: Rows, assets: int, blame: Verdicts) -> Verdicts:
        """`[ticks, assets]`: what `run_when` says of that aligner's rows. `blame` is by channel."""
        found = np.zeros((len(aligned.times), assets), np.int32)
        if len(self.assets):
            columns = aligner.columns(self.channels)
            values, verdicts = aligned.values[:, columns], aligned.verdicts[:, columns]
            running = (values > self.above) & (values < self.below)
            stopped = (verdicts < BAD) & ~running
            found[:, self.assets] = np.where(stopped, verdict(Reason.NOT_APPLICABLE, blame[self.channels]), verdicts)
        return found


class Output(NamedTuple):
    """A field that is a signal too, for other monitors to read."""

    field: str
    assets: Indexes
    channels: Indexes

    def samples(self, results: Results) -> tuple[Samples, Verdicts]:
        """The field as samples, and the verdict of each."""
        verdicts = results.verdicts[:, self.assets]
        times = results.times.repeat(len(self.assets))
        values = results.values[self.field][:, self.assets].ravel() if results.values else np.nan
        return Samples.of(np.tile(self.channels, len(verdicts)), times, times, values, Status.GOOD), verdicts.ravel()


@dataclass(frozen=True, eq=False)
class Wiring:
    batch: Batch
    inputs: Indexes  # [assets, inputs] of channels
    scale: Floats  # [assets, inputs], from the signal's unit to the task's
    offset: Floats
    gate: Gate
    lab_taps: Sequence[LabTap]
    upstream: frozenset[str]  # the monitors whose outputs it reads
    outputs: Sequence[Output]

    @property
    def channels(self) -> Indexes:
        """All that it reads on each tick."""
        return np.concatenate([self.inputs.ravel(), self.gate.channels])

    @property
    def means(self) -> Flags:
        """`[inputs]`: which take the mean of their period."""
        return np.array([each.aggregate == "mean" for each in self.batch.common.inputs])

    def only(self, assets: Indexes) -> "Wiring":
        """The wiring of some of the assets."""
        place = np.full(len(self.inputs), -1)
        place[assets] = np.arange(len(assets))
        gate = self.gate._replace(assets=place[self.gate.assets])
        outputs = []
        for field, owners, channels in self.outputs:
            if (kept := place[owners] >= 0).any():
                outputs.append(Output(field, place[owners][kept], channels[kept]))
        return Wiring(
            batch=self.batch.only(assets.tolist()),
            inputs=self.inputs[assets],
            scale=self.scale[assets],
            offset=self.offset[assets],
            gate=take(gate, gate.assets >= 0),
            lab_taps=[tap._replace(asset=place.item(tap.asset)) for tap in self.lab_taps if place[tap.asset] >= 0],
            upstream=self.upstream,
            outputs=outputs,
        )


class Provenance(NamedTuple):
    """Per channel, what its values depend on besides its key. A snapshot carries it, for the next config to compare."""

    name: Keys  # of the asset and signal alone, whatever its address
    origin: Keys  # of the server or broker
    limits: Keys  # of its range and sentinels
    unit: NDArray[np.bytes_]  # in which it is taken, if it declares none


@dataclass(frozen=True, eq=False)
class Circuit:
    keys: Keys  # [channels]
    rules: Rules
    provenance: Provenance
    lab_channels: Mapping[tuple[str, str], int]  # by asset and signal
    wirings: Sequence[Wiring]

    @cached_property
    def longest_window(self) -> int:
        """In time."""
        return max((each.batch.common.window * each.batch.period for each in self.wirings), default=0)

    @cached_property
    def feeders(self) -> list[Wiring]:
        """The wirings whose results others read, each after those that it reads itself."""
        feeders = [wiring for wiring in self.wirings if wiring.outputs]
        depth = np.zeros(len(self.keys), np.intp)  # by channel: the monitors in a row behind it
        total = -1
        while total < (total := int(depth.sum())):
            for wiring in feeders:
                for output in wiring.outputs:
                    depth[output.channels] = depth[wiring.channels].max() + 1
        return sorted(feeders, key=lambda wiring: depth[wiring.channels].max())
