"""The one progress bar of the commands. Slow code tells how far it is, and need not know whether anybody looks."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from plantwatch.values.config_lines import printable

if TYPE_CHECKING:
    from rich.progress import Task

Item = TypeVar("Item")

_shown: "list[Task]" = []  # the bar, while there is one


@contextmanager
def progress_bar(note: str) -> Iterator[None]:
    """Show a bar while the block runs, if standard error is a terminal. Print the results after the block."""
    if _shown or not sys.stderr.isatty():
        show_progress(None, note)
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(24), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.add_task(printable(note), total=None)
        _shown.extend(bar.tasks)
        try:
            yield
        finally:
            _shown.clear()


def show_progress(share: float | None, note: str) -> None:
    """`share` is from 0 to 1, or None if it is not known. The bar is drawn on a thread, so a call costs little."""
    for task in _shown:
        task.completed = share or 0
        task.total = None if share is None else 1
        task.description = printable(note)


def with_progress(items: Collection[Item], note: str) -> Iterator[Item]:
    """The items, with the share of them that is done."""
    for done, item in enumerate(items):
        show_progress(done / len(items) if len(items) > 1 else None, note)
        yield item
