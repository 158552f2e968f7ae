"""The options for lab results that `replay` and `seed` share."""

from pathlib import Path
from typing import Annotated

import typer

from plantwatch.values.errors import UserError, at
from plantwatch.values.times import Duration

LabPath = Annotated[Path | None, typer.Option(help="Lab results: sample_time, reported_time, a column per analysis.")]
LabDelay = Annotated[str | None, typer.Option(help="How long results take, like 4h, for a file without reported_time.")]


def parse_delay(text: str | None) -> int | None:
    with at("lab delay"):
        if (delay := None if text is None else Duration.parse(text)) and delay < 0:
            raise UserError("cannot be negative")
    return delay
