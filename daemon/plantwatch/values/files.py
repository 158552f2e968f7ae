"""Writing files safely."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Neither a reader nor a power cut ever meets half of the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if os.name == "posix":  # where a new name is safe only once its folder is synced
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    finally:
        partial.unlink(missing_ok=True)


def file_id(path: Path) -> tuple[int, int] | None:
    """What tells an open file from another that is put in its place. None if there is none."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None


def make_private_folder(path: Path) -> None:
    """For the plant's data, which other local users may not read. A folder that exists is left as it is."""
    path.mkdir(0o700, parents=True, exist_ok=True)


def inert(text: str) -> str:
    """Keep a spreadsheet from running a CSV cell's name or label as a formula."""
    return f"'{text}" if re.match(r"[=@\t\r]|[-+](?![\d.]+$)", text) else text
