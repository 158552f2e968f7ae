"""Say which settings would suit the signals whose samples miss their ticks, and would harm no others.

A setting is advised for a whole asset or source only if everything in it is seen to need that setting.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from plantwatch.config.bindings import Binding
from plantwatch.connectors.delays import Evidence
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.arrays import Indexes
from plantwatch.values.config_lines import quote
from plantwatch.values.times import SECOND, Duration, format_duration

SAME_CLOCK = 1.0  # seconds; clocks that differ by less need no offset
SHORT = 5.0  # seconds; a lateness up to this delays a quiet neighbour too little to matter

Scope = tuple[str, ...]  # nothing for the whole source, an asset, or an asset and its signal


@dataclass
class Advice:
    signals: list[int]
    cause: str
    tables: dict[str, dict[str, str]] = field(default_factory=dict)  # the keys to set; none if no setting helps
    caution: str = ""
    source_offset: float = 0.0  # seconds, if it is to shift the whole source's times

    def sentence(self) -> str:
        steps = [f"in [{table}] set {', '.join(_pairs(keys))}" for table, keys in self.tables.items()]
        return "; ".join([self.cause, *steps]) + (f". {self.caution}" if self.caution else "")


class Adviser:
    def __init__(self, name: str, settings: SourceSettings, bindings: Sequence[Binding], *, whole: bool) -> None:
        """`whole` is false in a shard, which cannot speak for the source's other assets."""
        self._name, self._settings, self._bindings = name, settings, bindings
        self._whole = whole and not settings.assets  # those tables might overrule the advice
        self._asset_of = [binding.asset for binding in bindings]
        self._signals_of = self._by_asset(np.arange(len(bindings)))

    def advise(self, seen: Evidence, lateness: int, measured_offset: int | None) -> list[Advice]:
        """`lateness` is the source's. `measured_offset` is our clock minus its server's, where that is known."""
        waits = np.full(len(self._bindings), lateness / SECOND)  # [signals]
        for asset, own in self._settings.assets.items():
            if own.lateness is not None:
                waits[self._signals_of.get(asset, [])] = own.lateness / SECOND
        is_off = (seen.greatest > waits) | (seen.least <= -SAME_CLOCK)
        is_far = is_off & (np.abs(seen.least) >= SAME_CLOCK)
        stuck = seen.stuck & seen.changing
        unsettled = is_far & ~stuck & ~seen.ticking  # a wrong clock and a stopped one look alike at first
        shifted = is_far & ~stuck & seen.ticking
        slow = is_off & ~is_far & ~stuck

        advice = []
        for scope, signals in self._scopes(np.flatnonzero(stuck)):
            cause = f"the time of {_subject(scope)} stands still while its value changes"
            advice.append(Advice(signals, cause, {self._table(scope): {"time": "arrival"}}))
        for scope, signals in self._scopes(np.flatnonzero(unsettled)):
            advice.append(
                Advice(signals, _unsettled(scope, seen.least[signals].min(), bool(seen.stuck[signals].any())))
            )
        for signals_alike in self._like_clocks(np.flatnonzero(shifted), seen):
            vouched = self._is_the_servers_clock(signals_alike, seen, measured_offset)
            for scope, signals in self._scopes(signals_alike, whole=vouched):
                advice.append(self._shift(scope, signals, seen, waits[signals].min(), sure=vouched))
        return _with_one_lateness_each(advice + list(self._wait_longer(np.flatnonzero(slow), seen)))

    def _scopes(self, signals: Indexes, *, whole: bool = False) -> Iterator[tuple[Scope, list[int]]]:
        """The widest scopes that hold these signals and no others."""
        if whole or (self._whole and len(signals) == len(self._bindings)):
            yield (), signals.tolist()
            return
        for asset, own in self._by_asset(signals).items():
            table = self._settings.assets.get(asset)
            if len(own) == len(self._signals_of[asset]) and not (table and table.signals):
                yield (asset,), own
            else:
                yield from (((asset, self._bindings[signal].name), [signal]) for signal in own)

    def _by_asset(self, signals: Indexes) -> dict[str, list[int]]:
        found = defaultdict(list)
        for signal in np.sort(signals).tolist():
            found[self._asset_of[signal]].append(signal)
        return found

    def _like_clocks(self, signals: Indexes, seen: Evidence) -> list[Indexes]:
        """In groups that one offset can serve."""
        signals = signals[np.argsort(seen.least[signals])]
        delays = seen.least[signals]
        groups = []
        start = 0
        while start < len(signals):
            end = int(np.searchsorted(delays, delays[start] + SAME_CLOCK, side="right"))
            groups.append(signals[start:end])
            start = end
        return groups

    def _is_the_servers_clock(self, signals: Indexes, seen: Evidence, measured: int | None) -> bool:
        """Whether the server's own clock is out by as much as all that we heard. Its quiet signals then are too."""
        if measured is None or self._settings.assets or len(signals) < seen.heard.sum():
            return False
        out_by = (measured - self._settings.clock_offset) / SECOND
        return bool(abs(out_by) >= SAME_CLOCK and abs(seen.least[signals].min() - out_by) < SHORT)

    def _shift(self, scope: Scope, signals: list[int], seen: Evidence, waits: float, *, sure: bool) -> Advice:
        least, greatest = seen.least[signals].min(), seen.greatest[signals].max()
        shift = math.floor(least * 10) / 10
        binding = self._bindings[signals[0]]
        offset = self._settings.timing(binding.asset, binding.name)[1] / SECOND + shift
        how = f"{abs(least):.1f} s {'behind' if least > 0 else 'ahead'}"
        tables = {self._table(scope): {"clock_offset": _duration(offset)}}
        advice = Advice(signals, f"the times of {_subject(scope)} are {how}", tables, source_offset=shift * (not scope))
        if _enough_for(greatest - shift) > waits + 0.5:
            tables.setdefault(self._table(scope[:1]), {})["lateness"] = _duration(_enough_for(greatest - shift))
        if least > 0 and not sure:
            advice.caution = (
                "That is for a wrong clock. If the values really are that old, it would hide their age: "
                f'give [{self._table(scope[:1])}] lateness = "{_duration(_enough_for(greatest))}" instead.'
            )
        return advice

    def _wait_longer(self, signals: Indexes, seen: Evidence) -> Iterator[Advice]:
        """Lateness belongs to an asset, whose ticks wait for all its signals."""
        if not len(signals):
            return
        by_asset = self._by_asset(signals)
        needs = {asset: _enough_for(seen.greatest[own].max()) for asset, own in by_asset.items()}
        heard = self._by_asset(np.flatnonzero(seen.heard))
        most = max(needs.values())
        alike = len(needs) == len(heard) and most < 2 * min(needs.values())
        scopes: dict[Scope, list[int]] = {(asset,): own for asset, own in by_asset.items()}
        if self._whole and alike and (most <= SHORT or len(needs) == len(self._signals_of)):
            scopes = {(): signals.tolist()}
        for scope, own in scopes.items():
            greatest = seen.greatest[own].max()
            cause = f"samples of {_subject(scope)} arrive up to {greatest:.1f} s after their time"
            yield Advice(own, cause, {self._table(scope): {"lateness": _duration(_enough_for(greatest))}})

    def _table(self, scope: Scope) -> str:
        pairs = zip(("sources", "assets", "signals"), (self._name, *scope), strict=False)
        return ".".join(f"{key}.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else quote(name)}" for key, name in pairs)


def config_lines(advice: Sequence[Advice]) -> list[str]:
    """All that is advised, as TOML with each table once."""
    tables: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for each in advice:
        for table, keys in each.tables.items():
            tables[table] |= keys
    return [line for table, keys in tables.items() for line in (f"[{table}]", *_pairs(keys))]


def _with_one_lateness_each(advice: list[Advice]) -> list[Advice]:
    """Several signals of an asset may each need its lateness raised. In any order, the longest must stand."""
    longest: dict[str, str] = {}
    wanted = [(table, keys) for each in advice for table, keys in each.tables.items() if "lateness" in keys]
    for table, keys in sorted(wanted, key=lambda each: Duration.parse(each[1]["lateness"]), reverse=True):
        keys["lateness"] = longest.setdefault(table, keys["lateness"])
    return advice


def _unsettled(scope: Scope, delay: float, repeated: bool) -> str:
    dated = f"{abs(delay):.1f} s {'old' if delay > 0 else 'ahead'}"
    if repeated:
        return f"{_subject(scope)} repeats a sample that came {dated}; the device may have stopped, so look at it"
    return f"the one sample of {_subject(scope)} so far was {dated}; more are needed to tell why"


def _subject(scope: Scope) -> str:
    return ".".join(scope) or "the whole source"


def _enough_for(delay: float) -> float:
    return math.ceil(delay * 11) / 10 + 0.5


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if round(seconds * 10) % 10 else format_duration(round(seconds) * SECOND)


def _pairs(keys: dict[str, str]) -> list[str]:
    return [f'{key} = "{value}"' for key, value in keys.items()]
