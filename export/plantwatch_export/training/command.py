"""`plantwatch train`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from plantwatch.values.progress import progress_bar, show_progress
from plantwatch_export.report import number
from plantwatch_export.terminal import print_notices, table


def train_command(
    recipe: Annotated[Path, typer.Argument(help="The recipe, a TOML file")],
    out: Annotated[Path | None, typer.Option(help="The bundle to write", show_default="RECIPE.onnx")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N")] = "cpu",
    jobs: Annotated[int | None, typer.Option(help="Processes", show_default="one per core in a search")] = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask scheduler's workers")] = None,
) -> None:
    """Fit a recipe's networks, judge them against baselines, and write the bundle with an HTML report beside it."""
    out = out or recipe.with_suffix(".onnx")
    with progress_bar("starting"):
        from plantwatch_export.training.pipeline import train  # torch takes seconds to load, and --help should not

        trained = train(recipe, out=out, device=device, jobs=jobs, dask=dask, progress=show_progress)
    print_notices(trained.notices)
    verdict, judgement = trained.verdict, trained.judgement
    header = [f"on {trained.judged_on} data", *next(iter(verdict.measures.values()))]
    print(table(header, ([name, *map(number, each.values())] for name, each in verdict.measures.items())), end="\n\n")
    Console().print(Text(str(verdict), "bold green" if verdict.sound else "bold yellow"), soft_wrap=True)
    print(judgement.summary, *judgement.warnings, f"Wrote {out} and {out.with_suffix('.html')}", sep="\n")
