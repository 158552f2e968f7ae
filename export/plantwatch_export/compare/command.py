"""`plantwatch compare`."""

import functools
import sys
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically
from plantwatch.values.progress import progress_bar, show_progress
from plantwatch_export.compare.comparison import compare
from plantwatch_export.compare.report import as_html, as_text
from plantwatch_export.compare.sides import Reading
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.options import HistoryFiles, RunColumn, with_read_options
from plantwatch_export.playing.options import LabDelay, LabPath
from plantwatch_export.terminal import print_json, print_notices

NOT_SAFE, NO_VERDICT = 1, 2


def _without_verdict_on_error(command: Callable[..., None]) -> Callable[..., None]:
    """A script must be able to tell a failure from a verdict, and Python's own exit status for one is 1."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        try:
            command(**given)
        except UserError as error:
            print(error, file=sys.stderr)
            sys.exit(NO_VERDICT)
        except Exception:
            traceback.print_exc()
            sys.exit(NO_VERDICT)

    return wrapper


@_without_verdict_on_error
@with_read_options
def compare_command(
    old: Annotated[Path, typer.Argument(help="The bundle that runs now.")],
    new: Annotated[Path, typer.Argument(help="The bundle that is to replace it.")],
    history: HistoryFiles,
    config: Annotated[Path | None, typer.Option(help="Play both in this config, with its alerts and units.")] = None,
    truth: Annotated[Path | None, typer.Option(help="True events, labels or lab values.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write the report, with plots, as one page.")] = None,
    run_column: RunColumn = None,
    lab: LabPath = None,
    lab_delay: LabDelay = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Judge nothing before this.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Stop at this time, or after this day.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole comparison as JSON.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Replay two models on one history. The exit status is 0 if the swap is safe, 1 if not, and 2 on an error."""
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{html}: give --html a file name that ends in .html")
    if html and not find_spec("matplotlib"):
        raise UserError('--html needs the [train] extra; run: pip install "plantwatch[train]"')
    reading = Reading(
        history=history,
        options=options,
        run_column=run_column,
        lab=lab,
        lab_delay=lab_delay,
        between=(start, until),
        truth=truth,
    )
    with progress_bar("loading the models"):
        found, pairs = compare(old, new, reading, config)
        if html:
            show_progress(None, "writing the report")
            page = as_html(found, pairs)
            with at(html), write_atomically(html) as file:
                file.write(page.encode())
    print_notices(found.notices)
    if as_json:
        print_json(found)
    else:
        print(as_text(found))
    if not found.safe:
        sys.exit(NOT_SAFE)
