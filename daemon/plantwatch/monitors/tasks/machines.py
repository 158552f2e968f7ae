"""Where each asset's normal comes from, for a bundle that holds one for each of its machines."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import msgspec

from plantwatch.values.errors import UserError, suggest
from plantwatch.values.settings import Settings
from plantwatch.values.times import NEVER, format_time, from_datetime

UNNAMED = "history"  # the machine of a history that has no runs
NO_PERIOD = (-NEVER, -NEVER)


class Baseline(Settings, frozen=True, kw_only=True):
    """A healthy period, from which assets learn their own normal."""

    from_: datetime = msgspec.field(name="from")
    until: datetime
    assets: list[str] = []  # empty: all that the bundle does not know

    def __post_init__(self) -> None:
        if not (self.from_.tzinfo and self.until.tzinfo):
            raise UserError("give both times with a zone, like 2027-03-01T08:00:00+01:00")
        if self.from_ >= self.until:
            raise UserError('"from" must be before "until"')

    @property
    def span(self) -> tuple[int, int]:
        first, last = (min(max(from_datetime(each), -NEVER), NEVER) for each in (self.from_, self.until))
        return first, last


class Origin(NamedTuple):
    """Of one asset's normal. With neither a machine nor a period, the asset cannot alarm."""

    machine: str | None = None  # of the bundle
    period: tuple[int, int] = NO_PERIOD  # in which it learns its own

    def wanting(self, now: int) -> str | None:
        """What it lacks, as far as the config can tell."""
        if self.machine:
            return None
        if self.period == NO_PERIOD:
            return "not in the model; give a healthy period in parameters.baselines, or train on their history"
        if now < self.period[1]:
            return f"the baseline lasts until {format_time(self.period[1])}"
        return "the baseline is past, so unless the daemon has run through it, play it with plantwatch seed"


class Origins:
    def __init__(self, machines: Collection[str], baselines: list[Baseline], bands_of: str | None) -> None:
        named = [asset for each in baselines for asset in set(each.assets or [""])]
        if len(set(named)) < len(named):
            raise UserError(
                "parameters: baselines: an asset can have only one period, and only one may leave out `assets`"
            )
        if bands_of is not None and bands_of not in machines:
            hint = suggest(bands_of, machines)
            raise UserError(f'parameters.bands_of: the bundle has no machine "{bands_of}"; {hint}')
        self._own = {machine: Origin(machine) for machine in machines}
        self._own |= {asset: Origin(period=each.span) for each in baselines for asset in each.assets}
        self._others = next((Origin(period=each.span) for each in baselines if not each.assets), Origin(bands_of))

    def __getitem__(self, asset: str) -> Origin:
        return self._own.get(asset, self._others)
