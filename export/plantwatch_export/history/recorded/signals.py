"""Read chosen signals of a recording: from its rows where those will do, and else from its samples."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from plantwatch.config.bindings import Binding
from plantwatch.engine.settings import Signal
from plantwatch.state.lab import LabStore, latest
from plantwatch.values.progress import with_progress
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER, format_duration, format_time
from plantwatch.values.units import convertible
from plantwatch_export.history.recorded import rows
from plantwatch_export.history.recorded.contents import Contents, Key, SampleFile
from plantwatch_export.history.recorded.pieces import Piece, Spans, closed, covers, in_unit, joined, splice, union
from plantwatch_export.history.recorded.samples import read_samples
from plantwatch_export.history.types import Tag

MOST_ROW_VALUES = 60_000_000  # that are read at once; with the next, this bounds a reader's memory
MOST_SAMPLES = 30_000_000
_LEAST_BYTES_A_SAMPLE = 8
_NO_SPANS = np.zeros((0, 2), np.int64)


@dataclass
class Reading:
    contents: Contents
    since: int = -NEVER
    before: int = NEVER
    with_stops: bool = False

    def tags(self, keys: Mapping[Key, int]) -> dict[Key, Tag]:
        """Those that have a sample. Each key comes with the longest period of rows that will do for it."""
        measured = {key for key in keys if key not in self.contents.labs}
        series = self._rows(measured)
        samples: defaultdict[Key, list[Piece]] = defaultdict(list)
        files = self._sample_files({key: _covered(series.get(key, []), keys[key]) for key in measured})
        for key, piece in read_samples(with_progress(files, "reading the recording"), measured):
            samples[key].append(piece)
        pieces = {key: self._spliced(key, keys[key], series.pop(key, []), samples.pop(key, [])) for key in measured}
        found = {key: piece for key, piece in pieces.items() if piece and len(piece.tag.time)}
        end = min(max((each.tag.time.item(-1) for each in found.values()), default=NEVER), self.before - 1)
        found = {key: piece for key, piece in found.items() if piece.spans.item(-1) > self.since}
        tags = {key: _from_first_usable(self._cut(closed(piece, end))) for key, piece in found.items()}
        start = min((tag.time.item(0) for tag in tags.values() if len(tag.time)), default=self.since)
        tags |= self._labs([key for key in keys if key not in measured], start, end)
        return {key: tags[key] for key in keys if key in tags and (len(tags[key].time) or tags[key].reports)}

    def _rows(self, keys: set[Key]) -> dict[Key, list[rows.Series]]:
        layouts = rows.layouts(self.contents.rows, keys)
        extents = [(*file.extent, len(each.wanted)) for each in layouts for file in each.files]
        total = 0
        for first, last, count, width in sorted(extents, key=lambda each: -each[1]):
            total += count * width * (first < self.before and last >= self.since)
            if total > MOST_ROW_VALUES:
                self.since = last + 1
                self._note_limit(last)
                break
        found = defaultdict(list)
        for layout in with_progress(layouts, "reading the recording"):
            for key, series in layout.read(self.since, self.before):
                found[key].append(series)
        return found

    def _sample_files(self, covered: dict[Key, Spans]) -> list[SampleFile]:
        """Those that may hold what the rows lack."""
        alike = defaultdict(list)
        for key, spans in covered.items():
            alike[spans.tobytes()].append(key)
        chosen = set()
        total = 0.0
        shares: dict[bytes, tuple[float, list[Spans]]] = {}
        for file in sorted(self.contents.samples, key=lambda each: -each.end):
            if (layout := bytes(file.head.identities)) not in shares:
                own = {(asset, name) for assets, named in file.head.blocks for asset in assets for name, _ in named}
                known = [covered[keys[0]] for keys in alike.values() if not own.isdisjoint(keys)]
                shares[layout] = len(own & covered.keys()) / max(len(own), 1), known
            share, known = shares[layout]
            start, end = max(file.head.now, self.since), min(file.end, self.before)
            if start <= end and not all(covers(spans, start, end) for spans in known):
                if total > MOST_SAMPLES:
                    self._note_limit(end)
                    break
                total += share * file.size / _LEAST_BYTES_A_SAMPLE
                chosen.add(file.path)
        return [file for file in self.contents.samples if file.path in chosen]

    def _spliced(self, key: Key, period: int, found: list[rows.Series], samples: list[Piece]) -> Piece | None:
        """All in the unit that the signal had last."""
        dated = [(each.times.item(-1), each.column.unit) for each in found]
        dated += [(each.spans.item(-1), each.tag.unit) for each in samples]
        units = [unit for _, unit in sorted(dated, key=lambda each: -each[0]) if unit]
        unit = units[0] if units else None
        if foreign := {each for each in units if each != unit and not convertible(each, unit)}:
            self._note(f'{".".join(key)}: left out the time when it was in "{min(foreign)}", not "{unit}"')
        series = rows.merged([each for each in found if each.column.unit not in foreign], unit)
        pieces = [rows.as_piece(each, unit, self.with_stops) for each in series if each.period <= period]
        if samples := [Piece(in_unit(each.tag, unit), each.spans) for each in samples if each.tag.unit not in foreign]:
            samples.sort(key=lambda each: each.spans.item(-1))
            heard = union(np.concatenate([each.spans for each in samples]))
            pieces += filter(None, (rows.veto(each, self.with_stops, heard) for each in series))
            pieces.append(Piece(joined([each.tag for each in samples]), heard))
        known = min((each.spans.item(0) for each in pieces), default=NEVER)
        for each in series:
            if each.period > period and each.times.item(0) + each.period < known:
                self._note(
                    f"its older part has a row only every {format_duration(each.period)}, and is left out; "
                    "a model with that period or a longer one can use it"
                )
        return reduce(splice, pieces) if pieces else None

    def _cut(self, tag: Tag) -> Tag:
        """A value that was held when the chosen time began counts from then."""
        start, end = tag.time.searchsorted([self.since, self.before]).tolist()
        if not (tag.judged and start) or self.since in tag.time[start : start + 1]:
            return tag[start:end]
        held = tag[start - 1 : end]
        return replace(held, time=np.maximum(held.time, self.since))

    def _labs(self, keys: list[Key], start: int, end: int) -> dict[Key, Tag]:
        """Each sample's last value, within the other signals' time. Earlier reports may still correct an estimate."""
        labs = self.contents.labs
        reports = defaultdict(list)
        for folder in self.contents.folders if keys else ():
            bindings = [Binding(*key, Signal(unit=labs[key][1])) for key in keys if labs[key][0] == folder]
            for each in LabStore(folder, bindings).reports():
                if each.result.sample_time < self.before:
                    reports[each.result.asset, each.result.signal].append(each)
        tags = {}
        for key, own in reports.items():
            final = [each.result for each in latest(own)]
            final = [each for each in final if each.value is not None and start <= each.sample_time <= end]
            time = np.array([each.sample_time for each in final], np.int64)
            value = np.array([each.value for each in final], float)
            results = tuple(each.result for each in own)
            tags[key] = Tag(time, value, np.zeros(len(time), np.uint8), labs[key][1], reports=results)
        return tags

    def _note_limit(self, time: int) -> None:
        self._note(
            f"the recording is too large to read at once, so it may lack some time up to {format_time(time)}; "
            "choose a part with --asset or --before"
        )

    def _note(self, notice: str) -> None:
        if notice not in self.contents.notices:
            self.contents.notices.append(notice)


def _covered(found: list[rows.Series], period: int) -> Spans:
    spans = [rows.spans_of(each) for each in found if each.period <= period]
    return union(np.concatenate(spans)) if spans else _NO_SPANS


def _from_first_usable(tag: Tag) -> Tag:
    """Every signal is bad while a daemon starts."""
    return tag[int(np.argmax(tag.status < Status.BAD)) :] if len(tag.time) else tag
