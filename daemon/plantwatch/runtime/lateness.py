"""Assets that wait longer for a source than its other assets do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from plantwatch.config.assets import Assets
from plantwatch.connectors.source import SourceSettings
from plantwatch.values.errors import UserError, suggest


def own_lateness(sources: Mapping[str, SourceSettings]) -> dict[str, dict[str, int]]:
    """By asset, and then by source."""
    found: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for name, source in sources.items():
        for asset, timing in source.assets.items():
            if timing.lateness is not None:
                found[asset][name] = int(timing.lateness)
    return dict(found)


def split_by_lateness(
    blocks: Sequence[Assets], places: Sequence[str], sources: Mapping[str, SourceSettings]
) -> tuple[list[Assets], list[str]]:
    """The assets of a block tick together, so those with a lateness of their own get blocks of their own."""
    own = own_lateness(sources)
    if not own:
        return list(blocks), list(places)
    new_blocks, new_places = [], []
    for block, place in zip(blocks, places, strict=True):
        alike = defaultdict(list)
        for asset in block.names:
            alike[tuple(own.get(asset, {}).items())].append(asset)
        new_blocks += [msgspec.structs.replace(block, names=names) for names in alike.values()]
        new_places += [place] * len(alike)
    return new_blocks, new_places


def check_timing_names(blocks: Sequence[Assets], sources: Mapping[str, SourceSettings]) -> None:
    """A misspelt name would leave the setting without effect."""
    for name, source in sources.items():
        if not source.assets:
            continue
        read: dict[str, list[str]] = {}  # the signals of each asset that come from this source
        for block in blocks:
            if signals := [key for key, signal in block.signals.items() if signal.source == name]:
                read |= dict.fromkeys(block.names, signals)
        for asset, timing in source.assets.items():
            if asset not in read:
                raise UserError(f'sources.{name}.assets: no asset "{asset}" reads this source; {suggest(asset, read)}')
            for signal in timing.signals.keys() - read[asset]:
                hint = suggest(signal, read[asset])
                raise UserError(
                    f'sources.{name}.assets.{asset}.signals: no signal "{signal}" reads this source; {hint}'
                )
