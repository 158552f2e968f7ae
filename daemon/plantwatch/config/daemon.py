"""The tables of a config that concern the daemon itself."""

from typing import Annotated

import msgspec

from plantwatch.values.settings import Settings, split_address
from plantwatch.values.times import DAY, MaxAge


class Http(Settings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:9469"

    def __post_init__(self) -> None:
        split_address(self.listen)

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)


class Recording(Settings, frozen=True, kw_only=True):
    keep: MaxAge = MaxAge(7 * DAY)
    max_mb: Annotated[float, msgspec.Meta(gt=0)] = 1000
