"""The tables of a config that concern the daemon itself."""

from typing import Annotated

import msgspec

from plantwatch.values.settings import Settings, split_address
from plantwatch.values.times import DAY, MaxAge

DEFAULT_MB = 1000
DEFAULT_SHARE = 0.25  # of the space on the disk, where the user has set no size
MOST_SHARE = 0.9


class Http(Settings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:9469"

    def __post_init__(self) -> None:
        split_address(self.listen)

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)


class Recording(Settings, frozen=True, kw_only=True):
    enabled: bool = True
    keep: MaxAge = MaxAge(7 * DAY)  # samples
    keep_rows: MaxAge = MaxAge(400 * DAY)  # a year, and the time to get round to training on it
    max_mb: Annotated[float, msgspec.Meta(gt=0)] | None = None  # of both

    @property
    def most_bytes(self) -> float:
        return 1e6 * (self.max_mb or DEFAULT_MB)

    def cap(self, space: int) -> float:
        """In bytes. `space` is what is free on the disk, and what the recording holds already."""
        return min(self.most_bytes, space * (DEFAULT_SHARE if self.max_mb is None else MOST_SHARE))
