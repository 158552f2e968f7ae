"""How each tag of a history behaves: its rate, range, gaps and flat spells."""

from collections.abc import Sequence

import msgspec
import numpy as np

from plantwatch.engine.intake import MIN_AGE
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER, SECOND, format_time
from plantwatch_export.history.types import History

FLAT_SAMPLES = 30  # equal samples in a row that make a flat spell
SENTINELS = (-999, -999.25, -999.9, -9999, -99999, 9999, 99999, 32767, -32768, 65535)


class Spells(msgspec.Struct):
    """Stretches of time of one kind."""

    count: int = 0
    total_s: float = 0.0
    longest_s: float = 0.0
    longest_from: str | None = None

    def add(self, starts: np.ndarray, ends: np.ndarray) -> None:
        lengths = (ends - starts) / SECOND
        self.count += len(lengths)
        self.total_s += float(lengths.sum())
        if len(lengths) and lengths.max() > self.longest_s:
            self.longest_s = float(lengths.max())
            self.longest_from = format_time(starts[lengths.argmax()])


class TagProfile(msgspec.Struct, kw_only=True):
    """Counts are of samples. A figure is None where there are too few samples, or the tag holds labels."""

    good: int
    uncertain: int
    bad: int
    unit: str | None
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    sentinels: list[float] = []  # numbers that systems write for a fault, found far outside the other values
    labels: dict[str, int] | None = None  # label -> samples
    interval_s: float | None = None  # the median time between samples
    long_interval_s: float | None = None  # its 99th percentile
    coverage: float = 0.0  # the share of the time with a usable sample no older than the default max_age
    gaps: Spells  # waits for a sample that are longer than the default max_age
    flat: Spells


class Profile(msgspec.Struct):
    start: str
    end: str
    tags: dict[str, TagProfile]
    run_column: str | None
    runs: int
    notices: list[str]


def profile(runs: Sequence[History], run_column: str | None = None) -> Profile:
    """Describe the runs of one history together. No gap or spell crosses from one to the next."""
    spans = [(run.start, run.end) for run in runs]
    start, end = min(start for start, _ in spans), max(end for _, end in spans)
    tags = {name: _profile(name, runs, spans) for name in runs[0].tags}
    return Profile(format_time(start), format_time(end), tags, run_column, len(runs), runs[0].notices)


def _profile(name: str, runs: Sequence[History], spans: list[tuple[int, int]]) -> TagProfile:
    tags = [run.tags[name] for run in runs]
    good, uncertain, bad = sum(np.bincount(tag.status, minlength=3) for tag in tags).tolist()  # type: ignore[union-attr]
    result = TagProfile(good=good, uncertain=uncertain, bad=bad, unit=tags[0].unit, gaps=Spells(), flat=Spells())
    values = np.concatenate([tag.value[tag.status != Status.BAD] for tag in tags])
    if labels := tags[0].labels:
        result.labels = dict(zip(labels, np.bincount(values.astype(int), minlength=len(labels)).tolist(), strict=True))
    elif len(values):
        with np.errstate(over="ignore", invalid="ignore"):
            result.mean, result.std = float(values.mean()), float(values.std())
        result.min, result.max = float(values.min()), float(values.max())
        result.sentinels = find_sentinels(values) if {result.min, result.max} & set(SENTINELS) else []

    steps = np.concatenate([np.diff(tag.time) for tag in tags])
    max_age = MIN_AGE
    if len(steps := steps[steps > 0]):
        usual, long = np.quantile(steps, [0.5, 0.99], method="lower").tolist()
        result.interval_s = usual / SECOND
        result.long_interval_s = long / SECOND
        max_age = max(3 * usual, MIN_AGE)
    if tags[0].judged:
        max_age = NEVER
    covered = 0
    for tag, (start, end) in zip(tags, spans, strict=True):
        edges = np.concatenate([[start], tag.time, [end]])
        waits = np.diff(edges)
        covered += int(np.minimum(waits[1:], max_age)[tag.status != Status.BAD].sum())
        gaps = np.flatnonzero(waits > max_age)
        result.gaps.add(edges[gaps], edges[gaps + 1])
        if not labels:
            turns = np.flatnonzero(np.diff(tag.value[1:] == tag.value[:-1], prepend=False, append=False))
            first, last = turns[::2], turns[1::2]
            flat = last - first + 1 >= FLAT_SAMPLES
            result.flat.add(tag.time[first[flat]], tag.time[last[flat]])
    duration = sum(end - start for start, end in spans)
    result.coverage = covered / duration if duration else float(good + uncertain > 0)
    return result


def find_sentinels(values: np.ndarray) -> list[float]:
    """A flow that swings up to 9999 has no sentinel; one that leaps there has."""
    values = values[np.isfinite(values)]
    suspect = np.isin(values, SENTINELS)
    if suspect.all():
        return []
    low, high = values[~suspect].min(), values[~suspect].max()
    margin = (high - low) / 4
    return [float(each) for each in np.unique(values[suspect]) if not low - margin <= each <= high + margin]
