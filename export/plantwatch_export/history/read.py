"""Files and DataFrames to histories."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from plantwatch.values.errors import UserError, at
from plantwatch.values.text import fold
from plantwatch_export.history import names
from plantwatch_export.history.checks import SeveralRuns
from plantwatch_export.history.columns import NoTimeColumn
from plantwatch_export.history.files import read_tables
from plantwatch_export.history.merge import blank_tag, merge
from plantwatch_export.history.samples import table_tags
from plantwatch_export.history.times import check_zones
from plantwatch_export.history.types import History, ReadOptions, Source, Tag
from plantwatch_export.terminal import counted

Samples = list[tuple[str, str, Tag]]  # run, name, samples


def read_history(source: Source, options: ReadOptions | None = None) -> History:
    """Read a file or a DataFrame, or merge several by time."""
    return read_runs(source, None, options)[""]


def read_runs(source: Source, run_column: str | None, options: ReadOptions | None = None) -> dict[str, History]:
    """Read separate recordings, told apart by a column, in the order in which they first appear.

    All runs have the same tags, labels and notices. Without a column there is one run, named "".
    """
    options = options or ReadOptions()
    sources = [source] if isinstance(source, str | Path | pd.DataFrame) else list(source)
    notices: list[str] = []
    tables: list[tuple[str, Samples]] = []
    by_source: list[list[str]] = []
    for each in sources:
        place = "DataFrame" if isinstance(each, pd.DataFrame) else str(each)
        said: list[str] = []
        by_source.append(said)
        try:
            with at(place):
                tables += _read(each, run_column, options, said)
        except UserError as error:
            if isinstance(error.__context__, SeveralRuns):  # `at` has made a plain UserError of it
                raise SeveralRuns(str(error), error.__context__.column) from None
            raise
        notices += [f"{Path(place).name}: {notice}" if len(sources) > 1 else notice for notice in said]
    check_zones(*by_source)
    pieces: dict[str, dict[str, list[Tag]]] = defaultdict(lambda: defaultdict(list))
    for table, samples in tables:
        own = {name for _, name, _ in samples}
        known = {fold(name): name for name in pieces if name not in own}
        called = {name: name if name in pieces else known.get(fold(name), name) for name in own}
        if len(tables) > 1 and len(own) == 1 and names.VALUE.fullmatch(min(own)):
            called = dict.fromkeys(own, table)  # a column called just "Value" is named by its sheet or file
        for run, name, tag in samples:
            pieces[called[name]][run].append(tag)
    runs = {run: History({}, notices) for _, samples in tables for run, _, tag in samples if len(tag.time)}
    if not runs:
        raise UserError(f"{place if sources else 'history'}: holds no samples; export it again")
    for name, by_run in pieces.items():
        with at(name):
            blank = blank_tag([tag for tags in by_run.values() for tag in tags])
            for run, history in runs.items():
                history.tags[name] = merge(by_run[run], blank)
    notices[:] = dict.fromkeys(notices + _repeats(runs))
    return runs


def _read(
    source: str | Path | pd.DataFrame, run_column: str | None, options: ReadOptions, notices: list[str]
) -> list[tuple[str, Samples]]:
    if not isinstance(source, pd.DataFrame) and Path(source).is_dir():
        from plantwatch_export.history.recording import read_recording, recorded_tags

        if run_column:  # whatever its name, each asset is a run
            return [("", [(asset, name, tag) for (asset, name), tag in recorded_tags(Path(source)).items()])]
        return [("", [("", name, tag) for name, tag in read_recording(Path(source)).tags.items()])]
    tables = read_tables(source, options)
    found, faults = [], []
    for table in tables:
        try:
            found.append((table.name, list(table_tags(table, run_column, options))))
            notices += table.notices
        except NoTimeColumn as error:
            faults.append(error)
            notices.append(f'sheet "{table.name}" has no column of times and is left out')
        except UserError as error:
            if len(tables) == 1 or isinstance(error, SeveralRuns):
                raise
            raise UserError(f'sheet "{table.name}" (choose one with --sheet): {error}') from None
    if not found:
        raise faults[0]
    return found


def _repeats(runs: dict[str, History]) -> list[str]:
    clocks = {id(tag.time): (name, tag.time) for run in runs.values() for name, tag in reversed(run.tags.items())}
    repeats = [(name, time[1:][time[1:] == time[:-1]]) for name, time in clocks.values()]
    name, times = max(repeats, key=lambda each: len(each[1]))
    if not len(times):
        return []
    first = pd.Timestamp(times[0])
    return [f"{name}: {counted(len(times), 'repeated time')} (first: {first} UTC); all are kept, the later one holds"]
