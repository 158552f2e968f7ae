"""A recording's samples, judged again by the daemon's intake with the rules that it had."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.config.assets import Assets
from plantwatch.config.plan import make_plan
from plantwatch.engine.arrays import Floats, Indexes, Times
from plantwatch.engine.intake import Changes, Intake, Rules
from plantwatch.engine.log import History, Samples, join, pieces, take
from plantwatch.engine.quality import BAD, Reason, quality_of, reason_of
from plantwatch.engine.settings import Signal
from plantwatch.engine.snapshot import Snapshot, Table
from plantwatch.state import frames
from plantwatch.state.frames import Checkpoint, Step
from plantwatch.values.errors import UserError, at
from plantwatch.values.quality import Status
from plantwatch.values.times import DAY, NEVER, MaxAge
from plantwatch_export.history.recorded.contents import Key, SampleFile
from plantwatch_export.history.recorded.pieces import Piece, make_tag, splice, usable

_OLDEST = 366 * DAY  # a sample that arrives later than this is from a clock that was never set
_MONITOR, _UNIT = 5, 7  # places in `Signal.identity`


def read_file(path: Path) -> tuple[Checkpoint, list[Step]] | None:
    """None if a running daemon has pruned it."""
    with at(path):
        try:
            with path.open("rb") as file:
                checkpoint, steps = frames.read(file)
                return checkpoint, list(steps)
        except FileNotFoundError:
            return None
        except (frames.Damaged, msgspec.DecodeError):
            raise UserError("is damaged; move it out of the folder to use the rest") from None


def read_samples(files: Iterable[SampleFile], keys: Collection[Key]) -> Iterator[tuple[Key, Piece]]:
    """A piece for each signal and each stretch of files without a break."""
    stretch: _Stretch | None = None
    for file in files:
        if found := read_file(file.path):
            if stretch and not stretch.goes_on_in(found[0], file.path):
                yield from stretch.pieces()
                stretch = None
            stretch = stretch or _Stretch(found[0], file.path, keys)
            stretch.add(found[1])
    if stretch:
        yield from stretch.pieces()


class _Held(NamedTuple):
    """From `time` until `expires`, a channel has this value."""

    channel: NDArray[np.int32]
    time: Times
    value: Floats
    status: NDArray[np.uint8]
    expires: Times


class _Stretch:
    """Files of one config, each of which goes on where the last ended."""

    def __init__(self, first: Checkpoint, path: Path, keys: Collection[Key]) -> None:
        self._folder = path.parent
        self._identities = bytes(first.identities)
        self._rules = first.rules
        self._start = self._end = first.now
        self._keys, self._units, channels, rules = _choose(first, keys)
        all_keys = first.keys
        self._place = np.full(len(all_keys), -1)
        self._place[channels] = np.arange(len(channels))
        self._intake = Intake(rules, first.now, lambda kind, channels: None)
        stored = Snapshot([Table(*each) for each in first.tables if each[0] == "intake"])
        for found in stored.find("intake", all_keys[channels]):
            self._intake.load(*found)
        self._heard = [_held(self._intake.current(np.arange(len(channels)), first.now))]
        self._past: list[_Held] = []  # of history that came later

    def goes_on_in(self, checkpoint: Checkpoint, path: Path) -> bool:
        same = bytes(checkpoint.identities) == self._identities and _bytes(checkpoint.rules) == _bytes(self._rules)
        return same and checkpoint.continues and checkpoint.now == self._end and path.parent == self._folder

    def add(self, steps: Sequence[Step]) -> None:
        self._end = max([self._end, *(step.now for step in steps)])
        if parts := [part for step in steps if (part := step.samples)]:
            samples = self._own(join(parts))
            for some in pieces(len(samples.channel)):
                self._heard += map(_held, self._intake.accept(take(samples, some)))
        for history in filter(None, (step.past for step in steps)):
            if len((samples := self._own(history.samples)).channel):
                self._add_history(history, samples)

    def pieces(self) -> Iterator[tuple[Key, Piece]]:
        # A value that is sent only when it changes is known to hold until the end.
        last = self._intake.current(np.arange(len(self._keys)), self._end)
        if self._rules:
            holds = (last.expires >= NEVER) & (last.verdict < BAD) & (last.at < self._end)
            self._heard.append(_held(take(last, holds)))
        heard, past = (_by_channel(each, len(self._keys)) for each in (self._heard, self._past))
        for key, unit, own, later in zip(self._keys, self._units, heard, past, strict=True):
            assert own is not None
            piece = self._piece(_in_order_heard(own), unit)
            if later is not None:
                parts = usable(piece), usable(self._piece(later, unit)), piece
                piece = reduce(splice, filter(None, parts))
            yield key, piece

    def _own(self, samples: Samples) -> Samples:
        samples = samples._replace(channel=self._place[samples.channel])
        return take(samples, samples.channel >= 0)

    def _add_history(self, history: History, samples: Samples) -> None:
        samples = samples._replace(arrival=np.maximum(samples.arrival, samples.time))
        changes = self._intake.for_history(samples).judge(samples)
        newest = np.full(len(self._keys), history.end)
        if not history.complete:  # a change may be missing after a signal's last sample
            newest[changes.channel] = changes.at
        expires = np.where(changes.expires >= NEVER, newest[changes.channel], changes.expires)
        self._past.append(_held(changes)._replace(time=changes.at, expires=expires))

    def _piece(self, held: _Held, unit: str | None) -> Piece:
        held = take(held, np.argsort(held.time, kind="stable"))
        _, time, value, status, expires = take(held, np.diff(held.time, append=NEVER) > 0)  # of equal times, the last
        status = np.where(expires < time, Status.BAD, np.minimum(status, Status.BAD))
        end = max(self._end, time.item(-1)) + 1
        lapses = np.flatnonzero((status < Status.BAD) & (expires < np.append(time[1:], end) - 1))
        time = np.insert(time, lapses + 1, expires[lapses] + 1)
        tag = make_tag(time, np.insert(value, lapses + 1, np.nan), np.insert(status, lapses + 1, Status.BAD), unit)
        return Piece(replace(tag, judged=bool(self._rules)), np.array([[min(self._start, time[0]), end]]))


def _held(changes: Changes) -> _Held:
    # A link event has no time of its own, and a session's first value may be dated long ago.
    dated = changes.timed & (changes.at >= changes.arrival - _OLDEST)
    time = np.where(dated, changes.at, np.maximum(changes.at, changes.arrival))
    silent = np.isin(reason_of(changes.verdict), [Reason.LINK_DOWN, Reason.WARMING_UP])
    status = np.where(silent, Status.LINK_DOWN, quality_of(changes.verdict)).astype(np.uint8)
    return _Held(changes.channel.astype(np.int32), time, changes.value, status, changes.expires)


def _in_order_heard(held: _Held) -> _Held:
    """No value comes before one that was heard earlier. An outage may still be filled by what came after it."""
    silent = held.status == Status.LINK_DOWN
    return held._replace(time=np.where(silent, held.time, np.maximum.accumulate(np.where(silent, -NEVER, held.time))))


def _by_channel(parts: list[_Held], count: int) -> Iterator[_Held | None]:
    """It empties `parts`, which are large."""
    if not parts:
        yield from [None] * count
        return
    held = join(parts)
    parts.clear()
    order = np.argsort(held.channel, kind="stable")
    for start, end in pairwise([0, *np.bincount(held.channel, minlength=count).cumsum().tolist()]):
        yield take(held, order[start:end]) if end > start else None


def _choose(checkpoint: Checkpoint, wanted: Collection[Key]) -> tuple[list[Key], list[str | None], Indexes, Rules]:
    """The wanted signals that it has, with their units, channels and rules."""
    keys = []
    units = []
    channels = []
    kinds = []
    assumed = next((table[3]["unit"] for table in checkpoint.tables if table[0] == "provenance"), None)
    channel = kind = 0
    for assets, signals in checkpoint.blocks:
        for asset in assets:
            for place, (name, identity) in enumerate(signals):
                if (asset, name) in wanted and not identity.split("\x1f")[_MONITOR]:  # a result is in the rows alone
                    keys.append((asset, name))
                    unit = identity.split("\x1f")[_UNIT] or (assumed is not None and assumed[channel + place].decode())
                    units.append(unit or None)
                    channels.append(channel + place)
                    kinds.append(kind + place)
            channel += len(signals)
        kind += len(signals) * bool(assets)
    # The first release stored no rules, so its values hold until the reader's own `max_age`.
    plain = make_plan([Assets(names=["any"], signals={"any": Signal(max_age=MaxAge(NEVER))})], {}).circuit.rules
    rules = take(Rules(**checkpoint.rules), kinds) if checkpoint.rules else take(plain, [0] * len(keys))
    return keys, units, np.array(channels, np.intp), rules


def _bytes(rules: dict[str, np.ndarray]) -> list[bytes]:
    return [each.tobytes() for each in rules.values()]
