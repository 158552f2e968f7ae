"""The local day and time as signals, for models of plants that follow shifts or a town's demand."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from plantwatch.engine.fields import Field, Input
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator
from plantwatch.values.settings import Settings, convert
from plantwatch.values.times import MINUTE, SECOND, to_datetime

QUARTER_HOUR = 15 * MINUTE  # zones change their offsets only on these


class Parameters(Settings, frozen=True, kw_only=True):
    timezone: ZoneInfo


class Calendar(Calculator):
    """It ticks along with one signal of the asset, `follows`, and shares that signal's lateness and quality."""

    inputs = (Input("follows"),)
    fields = tuple(Field(name) for name in ("day", "hour", "minute", "second"))  # day 0 is Monday

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        self._zone = convert(monitor.parameters, Parameters, key="parameters").timezone

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        return [LocalTime(batch.listed(lambda task: task._zone))]


class LocalTime(Stage):
    name = "local time"

    def __init__(self, zones: Sequence[ZoneInfo]) -> None:
        """`zones` is `[assets]`."""
        self._zones = list(dict.fromkeys(zones))
        self._index = np.array([self._zones.index(zone) for zone in zones])

    def run(self, block: Block, state: State) -> Outcome:
        quarters, which = np.unique(block.times // QUARTER_HOUR, return_inverse=True)
        offsets = np.array([[_offset(each * QUARTER_HOUR, zone) for zone in self._zones] for each in quarters.tolist()])
        seconds = block.times[:, None] // SECOND + offsets[which][:, self._index]  # [ticks, assets]
        values = {
            "day": (seconds // 86_400 + 3) % 7,  # 1970 began on a Thursday
            "hour": seconds // 3600 % 24,
            "minute": seconds // 60 % 60,
            "second": seconds % 60,
        }
        return Outcome(values)


def _offset(time: int, zone: ZoneInfo) -> float:
    """Seconds east of UTC."""
    return (to_datetime(time).astimezone(zone).utcoffset() or timedelta()).total_seconds()
