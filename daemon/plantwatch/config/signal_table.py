"""Signals of many unlike assets from a table: a row per asset and signal, and a column for any key of a signal."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import Any

from plantwatch.config.assets import check_name
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.numbers import read_number
from plantwatch.values.settings import convert, plain
from plantwatch.values.table import key, read_table

_KEYS = {key(name): name for name in ("asset", "signal", "low", "high", *Signal.__struct_fields__) if name != "range"}
_NOTES = "description", "comment", "comments", "note", "notes", "remark", "remarks", ""


def read_signal_table(path: Path, defaults: Mapping[str, Signal]) -> dict[str, dict[str, Signal]]:
    """Signals by asset and name. An empty cell takes the value from the block's signal of that name, if any."""
    found: dict[str, dict[str, Signal]] = defaultdict(dict)
    with at(path):
        table = read_table(path, lambda row: {"asset", "signal"} <= set(map(key, row)))
        if table is None:
            raise UserError('has no header row with "asset" and "signal", such as: asset,signal,source,node,unit')
        for heading in table.header:
            if key(heading) not in (*_KEYS, *_NOTES):
                raise UserError(f'unknown column "{heading}"; {suggest(heading, _KEYS.values())}')
        names = [_KEYS.get(key(heading)) for heading in table.header]
        for line, row in table.rows:
            with at(f"line {line}"):
                cells: dict[str, Any] = {
                    name: cell.strip() for name, cell in zip(names, row, strict=False) if name and cell.strip()
                }
                asset, name = cells.pop("asset", ""), cells.pop("signal", "")
                check_name(asset)
                if not name or name in found[asset]:
                    raise UserError(f'signal "{name}" of {asset} is {"listed twice" if name else "empty"}')
                default = defaults.get(name, Signal())
                found[asset][name] = convert(plain(default) | _with_numbers(cells, default), Signal)
    return found


def _with_numbers(cells: dict[str, Any], default: Signal) -> dict[str, Any]:
    if "low" in cells or "high" in cells:
        ends = zip(("low", "high"), default.range or (-inf, inf), strict=True)
        cells["range"] = [_number(cells.pop(end)) if end in cells else value for end, value in ends]
    if "sentinels" in cells:
        cells["sentinels"] = [_number(each) for each in cells["sentinels"].split()]
    if "max_step" in cells:
        cells["max_step"] = _number(cells["max_step"])
    return cells


def _number(text: str) -> float:
    value = {"inf": inf, "-inf": -inf}.get(text, read_number(text))  # an open end of a range
    if value is None:
        raise UserError(f'"{text}" is not a number')
    return value
