"""Files and DataFrames to histories."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from plantwatch.values.errors import UserError, at
from plantwatch.values.progress import show_progress, with_progress
from plantwatch.values.text import fold
from plantwatch_export.history import names
from plantwatch_export.history.files import Tables
from plantwatch_export.history.keys import SeveralRuns
from plantwatch_export.history.merge import blank_tag, merge
from plantwatch_export.history.notices import condense
from plantwatch_export.history.samples import table_tags
from plantwatch_export.history.sources import expand, is_recording, series_name
from plantwatch_export.history.times import check_zones
from plantwatch_export.history.types import History, Need, NoSamples, ReadOptions, Source, Table, Tag
from plantwatch_export.terminal import counted


@dataclass(frozen=True)
class Found:
    """What one table or recording holds."""

    name: str  # for a column that has none of its own
    files: str
    samples: list[tuple[str, str, Tag]]  # run, name, samples
    notices: list[str]


def read_history(source: Source, options: ReadOptions | None = None) -> History:
    """Read a file, a folder, a pattern or a DataFrame, or merge several by time."""
    return read_runs(source, None, options)[""]


def read_runs(
    source: Source, run_column: str | None, options: ReadOptions | None = None, need: Need | None = None
) -> dict[str, History]:
    """Read separate recordings, told apart by a column, in the order in which they first appear.

    All runs have the same tags, labels and notices. Without a column there is one run, named "".
    """
    notices: list[str] = []
    sources = expand(source, notices)
    left_out: list[tuple[str, str]] = []
    tables = _read(sources, run_column, options or ReadOptions(), need, left_out)
    check_zones(*_notices_by_files(tables))
    several = len(sources) > 1 or len(tables) > 1
    pieces: dict[str, dict[str, list[Tag]]] = defaultdict(lambda: defaultdict(list))
    known: dict[str, str] = {}  # folded name -> as it was first written
    for table in tables:
        own = {name for _, name, _ in table.samples}
        called = {name: name if known.get(fold(name), name) in own else known[fold(name)] for name in own}
        if several and table.name and len(own) == 1 and names.VALUE.fullmatch(min(own)):
            called = dict.fromkeys(own, table.name)  # a column called just "Value" is named by its sheet or file
        for run, name, tag in table.samples:
            pieces[called[name]][run].append(tag)
        known |= {fold(name): name for name in called.values() if fold(name) not in known}
    runs = {run: History({}, notices) for table in tables for run, _, tag in table.samples if len(tag.time)}
    if not runs:
        raise UserError(f"{tables[-1].files if tables else 'history'}: holds no samples; export it again")
    for name, by_run in pieces.items():
        with at(name):
            blank = blank_tag([tag for tags in by_run.values() for tag in tags])
            for run, history in runs.items():
                history.tags[name] = merge(by_run[run], blank)
    apart = len({table.files for table in tables}) > 1
    said = [(table.files if apart else "", notice) for table in tables for notice in table.notices]
    notices += condense([*left_out, *said]) + _repeats(runs)
    return runs


def _read(
    sources: list[Path | pd.DataFrame],
    run_column: str | None,
    options: ReadOptions,
    need: Need | None,
    left_out: list[tuple[str, str]],
) -> list[Found]:
    """A file or sheet that holds no samples at all is left out, unless all are like that."""
    found, empty = [], []
    tables = Tables(options)
    recorded = any(isinstance(each, Path) and is_recording(each) for each in sources)
    if (options.asset or options.since or options.before) and not recorded:
        raise UserError("asset, since and before choose a part of a daemon's recording; leave them out for files")
    for source in with_progress(sources, "reading the history"):
        if isinstance(source, pd.DataFrame):
            with at("DataFrame"):
                tables.add_frame(source)
            continue
        with at(source):
            try:
                if is_recording(source):
                    found.append(_recorded(source, run_column, options, need))
                else:
                    tables.add(source, series_name(source) if len(sources) > 1 else source.stem)
            except NoSamples as error:
                empty.append(f"{source}: {error}")
                left_out.append((source.name, "holds no rows of data and is left out"))
    show_progress(None, "reading times and numbers")
    for table in tables:
        try:
            samples = list(table_tags(table, run_column, options))
            found.append(Found(table.name, table.files(), samples, table.notices))
        except NoSamples as error:
            empty.append(f"{table.files(whole=True)}: {error}")
            left_out.append((_sheet(table) or table.files(), "has no column of times and is left out"))
        except SeveralRuns as error:
            raise SeveralRuns(f"{table.files(whole=True)}: {error}", error.column) from None
        except UserError as error:
            sheet = f"{_sheet(table)} (choose one with --sheet): " if table.sheet else ""
            raise UserError(f"{table.files(whole=True)}: {sheet}{error}") from None
    if empty and not found:
        raise UserError(empty[0])
    left_out += tables.left_out
    return found


def _sheet(table: Table) -> str:
    return f'sheet "{table.sheet}"' if table.sheet else ""


def _recorded(folder: Path, run_column: str | None, options: ReadOptions, need: Need | None) -> Found:
    from plantwatch_export.history.recording import read_recording  # files need nothing of the daemon's state

    notices: list[str] = []
    by_asset = run_column not in (None, "", "none")  # whatever its name, each asset is a run
    return Found("", folder.name, read_recording(folder, by_asset, options, need, notices), notices)


def _notices_by_files(tables: list[Found]) -> list[list[str]]:
    by_files: defaultdict[object, list[str]] = defaultdict(list)
    for table in tables:
        by_files[id(table) if table.files == "DataFrame" else table.files] += table.notices
    return list(by_files.values())


def _repeats(runs: dict[str, History]) -> list[str]:
    clocks = {
        id(tag.time): (name, tag.time)
        for run in runs.values()
        for name, tag in reversed(run.tags.items())
        if not tag.judged
    }
    repeats = [(name, time[1:][time[1:] == time[:-1]]) for name, time in clocks.values()]
    name, times = max(repeats, key=lambda each: len(each[1]), default=("", np.zeros(0)))
    if not len(times):
        return []
    first = pd.Timestamp(times[0])
    return [f"{name}: {counted(len(times), 'repeated time')} (first: {first} UTC); all are kept, the later one holds"]
