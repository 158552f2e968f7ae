"""`plantwatch replay`: history through the engine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from plantwatch.values.errors import UserError
from plantwatch.values.files import write_atomically
from plantwatch.values.progress import progress_bar, show_progress
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.options import HistoryFiles, RunColumn, with_read_options
from plantwatch_export.history.sources import is_among
from plantwatch_export.playing.options import LabDelay, LabPath, parse_delay
from plantwatch_export.playing.playback import Playback
from plantwatch_export.replay.output import writer_for
from plantwatch_export.replay.report import write_report
from plantwatch_export.replay.scoring import Scoring
from plantwatch_export.replay.tally import Tally
from plantwatch_export.replay.truth import read_truth
from plantwatch_export.terminal import print_json, print_notices


@with_read_options
def replay_command(
    target: Annotated[Path, typer.Argument(metavar="CONFIG|MODEL", help="A config, or a bundle by itself.")],
    history: HistoryFiles,
    out: Annotated[Path | None, typer.Option(help="Write every result: .jsonl, .csv or .parquet.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write the events, with their plots, as one page.")] = None,
    run_column: RunColumn = None,
    lab: LabPath = None,
    lab_delay: LabDelay = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Show no result before this.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Stop at this time, or after this day.")] = None,
    truth: Annotated[Path | None, typer.Option(help="Score against these events, labels or lab values.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole summary as JSON.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Play history through the engine, and show what an operator would have seen."""
    write = None if out is None else writer_for(out)
    for option, path in ("--out", out), ("--html", html):
        if path and is_among(path, [*history, lab or target, truth or target, target]):
            raise UserError(f"{path}: is being read; give {option} another name")
    delay = parse_delay(lab_delay)
    with progress_bar("loading the models"):
        playback = Playback(
            target, history, options, run_column=run_column, lab=lab, lab_delay=delay, between=(start, until)
        )
        scoring = None if truth is None else Scoring(read_truth(truth, playback, run_column), playback.batches)
        tally = Tally(with_excerpts=html is not None)
        tally.events.add_stored(playback.stored_events())
        blocks = tally.watch(scoring.watch(playback) if scoring else playback)
        if out and write:
            try:
                with write_atomically(out) as file:
                    write(blocks, playback.batches, file)
            except OSError as error:
                raise UserError(f"{out}: {error.strerror or error}") from None
        else:
            for _ in blocks:
                pass
        show_progress(None, "summing up")
        summary = tally.summary(playback.notices)
        if html:
            write_report(html, target, tally.events)
        summary.scores = scoring.scorecard() if scoring else None
    print_notices(summary.notices)
    if as_json:
        print_json(summary)
    else:
        print(summary)
    if out:
        print(f"\nWrote {sum(each.ticks for each in summary.quality):,} results to {out}", file=sys.stderr)
