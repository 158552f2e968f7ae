"""What is kept of each batch: which columns, and how many of its ticks."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import blake2b

import numpy as np
from msgspec.structs import replace

from plantwatch.config.plan import Plan
from plantwatch.engine.log import join
from plantwatch.engine.quality import FIRST_BAD, Reason, reason_of
from plantwatch.engine.runner import Taken
from plantwatch.engine.wiring import Wiring
from plantwatch.state.rows.files import Column, Group, Header, RowBlock
from plantwatch.values.times import DAY, format_duration

STRIDES = 1, 2, 5, 10, 30, 60, 300, 600, 1800, 3600, 21_600, 86_400  # these keep the usual periods round


class Stream:
    """The rows of one batch: its inputs, and the signal of its `run_when`. Lab results have their own store."""

    def __init__(self, wiring: Wiring, plan: Plan, block_of: dict[str, int]) -> None:
        """`block_of` gives each asset's place in `plan.blocks`."""
        self.wiring, self.stride = wiring, 1  # every so many ticks are kept
        batch, gate = wiring.batch, wiring.gate
        channels = np.pad(wiring.inputs, ((0, 0), (0, 1)), constant_values=-1)  # [assets, inputs + 1]
        channels[gate.assets, -1] = gate.channels
        self._is_gate = channels == channels[:, -1:]
        kept = (channels >= 0) & ~plan.circuit.rules.lab[channels]
        kept[:, -1] &= ~self._is_gate[:, :-1].any(axis=1)

        taps = defaultdict(list)
        for tap in wiring.lab_taps:
            taps[tap.asset].append((tap.name, tap.channel))

        def describe(asset: int) -> Group:
            """Without its assets."""
            first, signals = plan.assets[batch.assets[asset]]
            names = list(signals)
            assumed = plan.assumed_units[block_of[batch.assets[asset]]]
            columns = []
            for place in np.flatnonzero(kept[asset]).tolist():
                name = names[channels[asset, place] - first]
                unit = signals[name].unit or assumed.get(name) or _output_unit(plan, batch.assets[asset], name)
                columns.append(Column(name, unit, bool(place < len(wiring.means) and wiring.means[place])))
            read = [*zip((each.name for each in batch.common.inputs), wiring.inputs[asset], strict=True), *taps[asset]]
            return Group((), tuple(columns), tuple((name, names[channel - first]) for name, channel in read))

        by_block = defaultdict(list)
        alike: defaultdict[Group, list[int]] = defaultdict(list)
        for asset, name in enumerate(batch.assets):
            by_block[block_of[name]].append(asset)
        for assets in by_block.values():
            alike[describe(assets[0])] += assets
        self._groups = [
            replace(group, assets=tuple(batch.assets[each] for each in own)) for group, own in alike.items()
        ]
        order = np.concatenate(list(alike.values()))
        self._places = np.arange(kept.size, dtype=np.int32).reshape(kept.shape)[order][kept[order]]

    @property
    def period(self) -> int:
        return self.wiring.batch.period * self.stride

    @property
    def width(self) -> int:
        return len(self._places)

    @property
    def bytes_a_day(self) -> float:
        return (12 + 5 * self.width) * DAY / self.period

    @cached_property
    def header(self) -> Header:
        return Header(self.wiring.batch.name, self.period, self._groups)

    @cached_property
    def record(self) -> np.dtype[np.void]:
        return self.header.record

    @cached_property
    def folder(self) -> str:
        """It stays the same through a reload that adds assets or swaps the model."""
        batch = self.wiring.batch
        what = repr([batch.name, *(each.name for each in batch.common.inputs)])
        return f"{format_duration(self.period)}-{blake2b(what.encode(), digest_size=6).hexdigest()}"

    def block(self, parts: Sequence[Taken]) -> RowBlock:
        rows = join([part.rows for part in parts])
        gate = reason_of(np.concatenate([part.gate for part in parts]))  # [ticks, assets]
        shape = len(rows.times), *self._is_gate.shape
        values, reasons = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
        reasons[..., :-1] = reason_of(rows.verdicts)
        with np.errstate(over="ignore"):  # the values of bad samples may be anything
            values[..., :-1] = rows.values
            if len(gated := self.wiring.gate.assets):
                values[:, gated, -1] = np.concatenate([_gate_values(part, len(gated)) for part in parts])
        if len(gated):
            stopped = gate == Reason.NOT_APPLICABLE
            reasons[..., -1] = np.where(np.isnan(values[..., -1]), Reason.GAP, gate * ~stopped)
            # If the gate's signal is bad, the machine may have stood still too. A worse reason than a stop stays.
            idle = (gate >= FIRST_BAD)[..., None] & ~self._is_gate & (reasons < Reason.STUCK)
            reasons[idle] = Reason.NOT_APPLICABLE
        kept = rows.times % self.period == 0
        values, reasons = (each.reshape(len(kept), -1)[kept].take(self._places, axis=1) for each in (values, reasons))
        return RowBlock(rows.times[kept], values, reasons)


def make_streams(plan: Plan, bytes_a_day: float) -> list[Stream]:
    """Where all rows would wear the flash, those of the batches that write the most are thinned."""
    block_of = {asset: number for number, block in enumerate(plan.blocks) for asset in block.names}
    streams = [Stream(wiring, plan, block_of) for wiring in _distinct(plan.circuit.wirings)]
    streams = [each for each in streams if each.width]
    total = sum(each.bytes_a_day for each in streams)
    largest = sorted((-each.bytes_a_day, number) for number, each in enumerate(streams))
    while total > bytes_a_day and largest:
        _, number = heapq.heappop(largest)
        stream = streams[number]
        total -= stream.bytes_a_day
        stream.stride = STRIDES[STRIDES.index(stream.stride) + 1]
        total += stream.bytes_a_day
        if stream.stride < STRIDES[-1]:
            heapq.heappush(largest, (-stream.bytes_a_day, number))
    return streams


def _distinct(wirings: Iterable[Wiring]) -> Iterable[Wiring]:
    """Monitors that read the same, as a shadow and its model mostly do, need their rows once."""
    found: dict[object, Wiring] = {}
    for wiring in sorted(wirings, key=lambda each: bool(each.batch.shadow_of)):
        inputs = tuple((each.name, each.aggregate) for each in wiring.batch.common.inputs)
        gate = tuple(each.tobytes() for each in wiring.gate)
        found.setdefault((wiring.batch.period, inputs, wiring.inputs.tobytes(), gate), wiring)
    return found.values()


def _gate_values(part: Taken, count: int) -> np.ndarray:
    return np.full((len(part.gate), count), np.nan) if part.gate_values is None else part.gate_values


def _output_unit(plan: Plan, asset: str, name: str) -> str | None:
    """Of a signal that another monitor gives."""
    signal = plan.assets[asset][1][name]
    givers = (batch for batch in plan.batches if batch.name == signal.monitor and asset in batch.assets)
    fields = (field for batch in givers for field in batch.common.fields) if signal.monitor else ()
    return next((field.unit for field in fields if field.name == signal.output), None)
