"""What the engine is built from: channels, and which of them each batch reads and writes.

A channel is one signal of one asset, by number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.intake import Rules
from plantwatch.engine.snapshot import Keys
from plantwatch.engine.task import Batch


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


class Output(NamedTuple):
    """A field that is a signal too, for other monitors to read."""

    field: str
    assets: Indexes
    channels: Indexes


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
