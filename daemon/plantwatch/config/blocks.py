"""From the `[[assets]]` tables as written to blocks of like assets."""

from collections import Counter
from collections.abc import Sequence

from plantwatch.config.assets import Assets
from plantwatch.config.signal_table import read_signal_table
from plantwatch.values.errors import UserError, at


def expand_blocks(tables: Sequence[Assets], *, need_monitor: bool = True) -> tuple[list[Assets], list[str]]:
    """The blocks, and the key of each in the file, like "assets[0]."."""
    blocks, places = [], []
    for number, table in enumerate(tables):
        with at(f"assets[{number}]"):
            expanded = _expand(table)
        blocks += expanded
        places += [f"assets[{number}]."] * len(expanded)

    if need_monitor and not any(block.monitors for block in blocks):
        raise UserError("has no monitor; add [[assets]] with names, [assets.signals] and [assets.monitors.NAME]")
    for name, count in Counter(name for block in blocks for name in block.names).items():
        if count > 1:
            raise UserError(f'asset "{name}" is listed twice; give it one [[assets]] block')
    for block, place in zip(blocks, places, strict=True):
        if not block.signals:
            raise UserError(f'{place}signals: "{block.names[0]}" has none')
    return blocks, places


def _expand(table: Assets) -> list[Assets]:
    """With a signal table, each asset is a block of its own."""
    if table.signal_table is None:
        if not table.names:
            raise UserError('"names" is missing; list the assets, like names = ["unit1"]')
        return [table]
    signals = read_signal_table(table.signal_table, table.signals)
    return [
        Assets(names=[name], signals=table.signals | signals.get(name, {}), monitors=table.monitors)
        for name in table.names or signals
    ]
