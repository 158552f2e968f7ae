"""How to take the times of one asset or signal whose clock or delay differs from the rest of its source."""

from typing import Literal

from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings
from plantwatch.values.times import Duration

TimeBase = Literal["source", "arrival"]


class SignalTiming(Settings, frozen=True, kw_only=True):
    """What is left out comes from the asset, and then from the source."""

    time: TimeBase | None = None
    clock_offset: Duration | None = None


class AssetTiming(SignalTiming, frozen=True, kw_only=True):
    lateness: Duration | None = None
    signals: dict[str, SignalTiming] = {}

    def __post_init__(self) -> None:
        if self.lateness is not None and self.lateness < 0:
            raise UserError("lateness cannot be negative")
