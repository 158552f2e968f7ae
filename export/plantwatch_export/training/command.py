"""`plantwatch train`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from plantwatch.values.errors import UserError
from plantwatch.values.progress import progress_bar, show_progress
from plantwatch.values.settings import plain
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.options import RunColumn, with_read_options
from plantwatch_export.playing.options import LabPath
from plantwatch_export.report import number
from plantwatch_export.terminal import print_notices, table


@with_read_options
def train_command(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE|MODEL", help="A recipe, or a bundle to retrain")],
    history: Annotated[list[Path] | None, typer.Option(help="In place of the recipe's. May be repeated")] = None,
    out: Annotated[Path | None, typer.Option(help="The bundle", show_default="RECIPE.onnx, MODEL.new.onnx")] = None,
    run_column: RunColumn = None,
    lab: LabPath = None,
    labels: Annotated[Path | None, typer.Option(help="A classifier's labels, as a file of intervals")] = None,
    keep_alarms: Annotated[bool, typer.Option("--keep-alarms", help="Learn the old model's alarms as healthy")] = False,
    hold_back: Annotated[str | None, typer.Option(help="Leave the newest history, like 7d, for compare")] = None,
    keys: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe's key")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N")] = "cpu",
    jobs: Annotated[int | None, typer.Option(help="Processes", show_default="one per core in a search")] = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask scheduler's workers")] = None,
    *,
    options: ReadOptions,
) -> None:
    """Fit a recipe's networks, judge them against baselines, and write the bundle with an HTML report beside it."""
    retraining = recipe.suffix.lower() == ".onnx"
    out = out or recipe.with_suffix(".new.onnx" if retraining else ".onnx")
    if retraining and out.resolve() == recipe.resolve():
        raise UserError(f"{out}: a daemon may be running it; give --out another name, then compare and swap")
    files = {key: str(path.absolute()) for key, path in (("lab", lab), ("labels", labels)) if path}
    given = {"run_column": run_column, "keep_alarms": keep_alarms, "hold_back": hold_back}
    changes = plain(options) | files | {key: value for key, value in given.items() if value} | _read_keys(keys or [])
    with progress_bar("starting"):
        from plantwatch_export.training.pipeline import train  # torch takes seconds to load, and --help should not

        trained = train(
            recipe,
            history=history or None,
            changes=changes,
            out=out,
            device=device,
            jobs=jobs,
            dask=dask,
            progress=show_progress,
        )
    print_notices(trained.notices)
    verdict, judgement = trained.verdict, trained.judgement
    header = [f"on {trained.judged_on} data", *next(iter(verdict.measures.values()))]
    print(table(header, ([name, *map(number, each.values())] for name, each in verdict.measures.items())), end="\n\n")
    Console().print(Text(str(verdict), "bold green" if verdict.sound else "bold yellow"), soft_wrap=True)
    print(judgement.summary, *judgement.warnings, f"Wrote {out} and {out.with_suffix('.html')}", sep="\n")


def _read_keys(lines: list[str]) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(lines))
    except ValueError as error:
        raise UserError(f"--set: write it as in a recipe, like epochs=5 or 'network=\"ridge\"' ({error})") from None
