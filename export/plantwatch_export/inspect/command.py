"""`plantwatch inspect`: what is in a history file or a bundle, and what is wrong with it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from msgspec.structs import asdict, replace

from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically
from plantwatch.values.progress import progress_bar, show_progress
from plantwatch_export.history import History, ReadOptions, Tag, read_runs
from plantwatch_export.history.keys import SeveralRuns
from plantwatch_export.history.names import RUN
from plantwatch_export.history.notices import condense
from plantwatch_export.history.options import RunColumn, with_read_options
from plantwatch_export.history.profile import Profile, Spells, TagProfile, profile
from plantwatch_export.history.sources import is_recording
from plantwatch_export.inspect.starter_recipe import starter_recipe
from plantwatch_export.terminal import about, counted, listed, print_json, table

MOST_ASSETS = 50  # of a recording


@with_read_options
def inspect_command(
    history: Annotated[
        list[Path], typer.Argument(help="History files, a folder or a pattern; a state_dir; or a bundle.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    recipe: Annotated[Path | None, typer.Option(help="Write a starter recipe to this new file.")] = None,
    task: Annotated[str | None, typer.Option(help="health, classify, forecast, soft_sensor or regimes.")] = None,
    target: Annotated[str | None, typer.Option(help="The column that the recipe's model is to give.")] = None,
    config: Annotated[Path | None, typer.Option(help="Write a starter config for a bundle to this new file.")] = None,
    run_column: RunColumn = None,
    *,
    options: ReadOptions,
) -> None:
    """Show each tag's coverage, rate, range, flat spells, gaps and bad samples; or what a bundle takes and gives."""
    for path in recipe, config:
        if path is not None and path.exists():
            raise UserError(f"{path}: exists already; remove it, or choose another name")
    if (task or target) and recipe is None:
        raise UserError("--task and --target are for a starter recipe; name its file with --recipe")
    if history[0].suffix.lower() == ".onnx":
        if recipe is not None or len(history) > 1:
            raise UserError("inspect a bundle by itself; --recipe is for history, and --config for a bundle")
        _inspect_bundle(history[0], as_json, config)
        return
    if config is not None:
        raise UserError("--config is for a bundle: train one first, then inspect its .onnx file")
    with progress_bar("reading the history"):
        reach = None
        reading = options
        notices = list[str]()
        if len(history) == 1 and is_recording(history[0]):
            reach, reading, notices, alike = _look_at_recording(history[0], options)
            run_column = run_column or ("asset" if recipe and alike else None)  # so inputs are named as in the config
        runs, run_column = _read(history, run_column, reading)
        runs[0].notices.extend(notices)
        show_progress(None, "summing up the tags")
        found = profile(runs, run_column)
    if as_json:
        print_json(asdict(found) | {"recording": reach} if reach else found)
    else:
        if reach:
            print(reach, end="\n\n")
        print(describe(found))
    if recipe is not None:
        with progress_bar("writing the recipe"):
            text = starter_recipe(runs, found, history, recipe.parent, options, task, target)
        _write(recipe, text, f"Check it, then run: plantwatch train {recipe} --out model.onnx")


def _inspect_bundle(model: Path, as_json: bool, config: Path | None) -> None:
    from plantwatch_export.inspect.starter_config import BundleView  # history needs no onnxruntime

    with progress_bar("loading the model"):
        loaded = BundleView(model)
    if as_json:
        print_json(replace(loaded.manifest, example=None))
    else:
        print(loaded.describe())
    if config is not None:
        text = loaded.starter_config(config.parent)
        _write(config, text, f"Put in your addresses, then run: plantwatch check {config} --connect")


def _look_at_recording(state_dir: Path, options: ReadOptions) -> tuple[object, ReadOptions, list[str], bool]:
    """Its reach, how to read no more assets than can be shown, a notice of that, and whether its assets are alike."""
    from plantwatch_export.history.recorded.contents import Contents  # files need nothing of the daemon's state
    from plantwatch_export.inspect.reach import find_reach

    with at(state_dir):
        contents = Contents(state_dir)
    reach = find_reach(contents, options.asset or ())
    notices = []
    assets = options.asset or list(contents.signals)
    alike = len({frozenset(contents.signals.get(asset, ())) for asset in assets}) == 1
    if not options.asset and len(assets) > MOST_ASSETS:
        notices.append(f"these are the first {MOST_ASSETS} of {len(assets):,} assets; choose others with --asset")
        options = replace(options, asset=assets[:MOST_ASSETS])
    return reach, options, notices, alike


def _read(history: list[Path], run_column: str | None, options: ReadOptions) -> tuple[list[History], str | None]:
    """The runs, and the column that tells them apart: as given, or shown by repeated times, or by its heading."""
    try:
        runs = list(read_runs(history, run_column, options).values())
        named = [name for name, tag in runs[0].tags.items() if RUN.fullmatch(name) and _names_runs(tag)]
        if run_column or not named:
            return runs, run_column
        found = named[0]
    except SeveralRuns as several:
        if run_column:
            raise
        found = several.column
    runs = list(read_runs(history, found, options).values())
    runs[0].notices.append(f'"{found}" tells runs apart; replay needs it as --run-column')
    return runs, found


def _names_runs(tag: Tag) -> bool:
    """A column called `run` may also say whether a machine runs, and then its values come back."""
    if tag.labels:
        return len(tag.labels) > 1
    changes = int(np.count_nonzero(np.diff(tag.value)))
    return 1 < changes == len(np.unique(tag.value)) - 1 < len(tag.value) / 20 and not (tag.value % 1).any()


def _write(path: Path, text: str, advice: str) -> None:
    with at(path), write_atomically(path) as file:
        file.write(text.encode())
    print(f"\nWrote {path}. {advice}", file=sys.stderr)


def describe(found: Profile) -> str:
    runs = f" in {counted(found.runs, 'run')}" if found.runs > 1 else ""
    header = "tag", "unit", "good", "bad", "coverage", "every", "min", "mean", "max", "gaps (longest)", "flat (longest)"
    rows = [_row(name, tag) for name, tag in found.tags.items()]
    remarks = [f"{name}: {_labels(tag.labels)}" for name, tag in found.tags.items() if tag.labels]
    remarks += condense((name, remark) for name, tag in found.tags.items() for remark in _remarks(tag))
    parts = [
        f"{counted(len(found.tags), 'tag')}{runs}, {found.start} to {found.end}",
        table(header, rows, left=2),
        "\n".join(remarks),
        "\n".join(f"notice: {notice}" for notice in found.notices),
    ]
    return "\n\n".join(filter(None, parts))


def _row(name: str, tag: TagProfile) -> list[str]:
    def spells(each: Spells) -> str:
        return f"{each.count:,} ({about(each.longest_s)})" if each.count else "-"

    every = about(tag.interval_s) if tag.interval_s else "-"
    numbers = ["-" if number is None else f"{number:.6g}" for number in (tag.min, tag.mean, tag.max)]
    counts = [f"{tag.good:,}", f"{tag.bad:,}", f"{tag.coverage:.1%}"]
    return [name, tag.unit or "", *counts, every, *numbers, spells(tag.gaps), spells(tag.flat)]


def _labels(counts: dict[str, int]) -> str:
    common = sorted(counts.items(), key=lambda each: -each[1])
    return listed([f"{label[:60]} ({count:,})" for label, count in common], 12)


def _remarks(tag: TagProfile) -> Iterator[str]:
    if not tag.good + tag.uncertain:
        yield "has no usable sample"
    elif not tag.labels and tag.min == tag.max and tag.good > 1:
        yield "never changes"
    if tag.uncertain:
        yield counted(tag.uncertain, "uncertain sample")
    for sentinel in tag.sentinels:
        yield f"reaches {sentinel:g}, which likely stands for a fault; a starter recipe lists it in sentinels"
    if tag.gaps.count and tag.coverage < 0.9:
        yield f"its longest gap is from {tag.gaps.longest_from}; if only changes were stored, give it a longer max_age"
