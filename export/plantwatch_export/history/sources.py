"""The files that a folder or a pattern stands for."""

import glob
import os
import re
from pathlib import Path

import pandas as pd

from plantwatch.values.errors import UserError, at
from plantwatch.values.table import WORKBOOKS
from plantwatch_export.history.recorded.folders import instances
from plantwatch_export.history.types import Source
from plantwatch_export.terminal import counted, listed

SUFFIXES = ".csv", ".tsv", ".txt", ".dat", ".log", ".parquet", *WORKBOOKS
_HIDDEN = ".", "~$", "_"  # locks of open workbooks, and what Spark leaves beside its files
_DIGITS = re.compile(r"\d+")
_DATE = re.compile(
    r"(?<!\d)((19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([T_ -]?\d\d([-_.]?\d\d){0,2})?"
    r"|\d\d[-_.]\d\d[-_.](19|20)\d\d|(19|20)\d\d[-_.][01]\d)(?!\d)"
)


def is_recording(path: Path) -> bool:
    """Whether a path is a daemon's state_dir."""
    return not path.name.endswith(SUFFIXES) and bool(instances(path))


def is_pattern(path: Path) -> bool:
    return bool(re.search(r"[*?[]", str(path))) and not path.exists()


def expand(source: Source, notices: list[str]) -> list[Path | pd.DataFrame]:
    """Files, recordings and DataFrames, each once."""
    given = [source] if isinstance(source, str | Path | pd.DataFrame) else source
    found: dict[object, Path | pd.DataFrame] = {}
    for each in given:
        if isinstance(each, pd.DataFrame):
            found[id(each)] = each
        else:
            with at(each):
                found |= {str(path): path for path in _paths(Path(each), notices)}
    return list(found.values())


def is_among(path: Path, source: Source) -> bool:
    """Whether reading a source reads this file."""
    files = (each for each in expand(source, []) if isinstance(each, Path)) if path.exists() else ()
    return any(each.exists() and each.samefile(path) for each in files)


def series_name(path: Path) -> str:
    """The name that a file shares with those of other days."""
    return _DATE.sub("", path.stem).strip("-_. ") or "value"


def _paths(path: Path, notices: list[str]) -> list[Path]:
    if path.is_dir():
        return [path] if is_recording(path) else _in_folder(path, notices)
    if not is_pattern(path):
        return [path]
    base = next(each for each in path.parents if each.is_dir())  # whose own name may hold brackets
    names = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207  skips hidden files
    matches = [base / name for name in sorted(names, key=_by_number) if not Path(name).name.startswith("~$")]
    files = [each for each in matches if each.is_file()]
    if not matches:
        raise UserError("no file has such a name")
    return files or [file for folder in matches for file in _paths(folder, notices)]


def _in_folder(folder: Path, notices: list[str]) -> list[Path]:
    files, others = [], []
    for root, folders, names in os.walk(folder):
        parent = Path(root)
        inner = (name for name in folders if not name.startswith(_HIDDEN) and not is_recording(parent / name))
        folders[:] = sorted(inner, key=_by_number)
        for name in sorted(names, key=_by_number):
            if name.startswith(_HIDDEN):
                continue
            if name.lower().endswith(SUFFIXES):
                files.append(parent / name)
            else:
                others.append(name)
    if not files:
        raise UserError(
            "is a folder with no CSV, workbook or Parquet file, and no recording; "
            f'for files with other endings give a pattern, like "{(folder / "*.asc").as_posix()}"'
        )
    if others:
        notices.append(f"left out {counted(len(others), 'file')} of other kinds in {folder}: {listed(others)}")
    return files


def _by_number(name: str) -> str:
    """So that day9 comes before day10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)
