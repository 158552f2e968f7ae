"""Reading and replay on DataFrames, for notebooks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from plantwatch.values.settings import convert
from plantwatch_export.history import History, ReadOptions, Source, read_runs
from plantwatch_export.playing.options import parse_delay
from plantwatch_export.playing.playback import Histories, Lab, Playback
from plantwatch_export.replay.columns import Columns, decoded
from plantwatch_export.replay.scoring import Scoring
from plantwatch_export.replay.summary import Summary
from plantwatch_export.replay.tally import Tally
from plantwatch_export.replay.truth import read_truth


@dataclass(frozen=True)
class Replayed:
    results: pd.DataFrame  # a row per result, with the columns of a Parquet replay
    summary: Summary

    def __repr__(self) -> str:
        return "\n".join([str(self.summary), *(f"notice: {notice}" for notice in self.summary.notices)])


def read_frame(source: Source, *, run_column: str | None = None, **options: Any) -> pd.DataFrame:
    """History as a wide DataFrame with a UTC `time` column. `options` are the fields of `ReadOptions`.

    NaN is no sample, or a bad one. A tag with samples that are not good has a column `TAG Quality`, which says so.
    Of samples with one time the later is kept. `attrs` holds `notices` and `units`.
    """
    runs = read_runs(source, run_column, convert(options, ReadOptions))
    frames = [_frame(history) for history in runs.values()]
    if run_column not in (None, "none"):
        for run, frame in zip(runs, frames, strict=True):
            frame.insert(0, run_column, run)
    frame = pd.concat(frames, ignore_index=True)
    first = next(iter(runs.values()))
    frame.attrs = {"notices": first.notices, "units": {name: tag.unit for name, tag in first.tags.items() if tag.unit}}
    return frame


def _frame(history: History) -> pd.DataFrame:
    time = np.unique(np.concatenate(list({id(tag.time): tag.time for tag in history.tags.values()}.values())))
    columns: dict[str, Any] = {"time": pd.to_datetime(time, unit="ns", utc=True)}
    for name, tag in history.tags.items():
        last = tag[np.diff(tag.time, append=tag.time[-1:] + 1) > 0]
        values = np.full(len(time), np.nan)
        rows = np.searchsorted(time, last.time)
        values[rows] = last.value
        codes = np.nan_to_num(values, nan=-1).astype(int) if tag.labels else None
        columns[name] = values if codes is None else pd.Categorical.from_codes(codes, pd.Index(tag.labels))
        if last.status.any():
            statuses = np.full(len(time), -1)
            statuses[rows] = last.status
            columns[f"{name} Quality"] = pd.Categorical.from_codes(statuses, pd.Index(["Good", "Uncertain", "Bad"]))
    return pd.DataFrame(columns)


def replay_frame(
    target: str | Path,
    history: Histories,
    *,
    run_column: str | None = None,
    lab: Lab | None = None,
    lab_delay: str | None = None,
    start: str | None = None,
    until: str | None = None,
    truth: str | Path | pd.DataFrame | None = None,
    **options: Any,
) -> Replayed:
    """Play history through a config or a bundle. `history` may be a dict by run; `options` are as for `read_frame`."""
    reading = convert(options, ReadOptions)
    delay = parse_delay(lab_delay)
    playback = Playback(
        Path(target), history, reading, run_column=run_column, lab=lab, lab_delay=delay, between=(start, until)
    )
    scoring = None if truth is None else Scoring(read_truth(truth, playback, run_column), playback.batches)
    columns = Columns(playback.batches)
    tally = Tally()
    tally.events.add_stored(playback.stored_events())
    blocks = tally.watch(scoring.watch(playback) if scoring else playback)
    with threadpool_limits(1, "blas"):  # the products are small, and idle threads that spin would double the CPU
        table = pa.Table.from_batches(columns.rows(blocks), columns.schema)
    summary = tally.summary(playback.notices)
    summary.scores = scoring.scorecard() if scoring else None
    return Replayed(decoded(table).to_pandas(), summary)
