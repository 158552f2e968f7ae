"""The reading options on the command line, shared by every command that takes history."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from plantwatch.values import settings
from plantwatch_export.history.types import ReadOptions

HistoryFiles = Annotated[
    list[Path], typer.Argument(help="CSV, xlsx or Parquet files, a folder or a pattern; or a daemon's state_dir.")
]
RunColumn = Annotated[str | None, typer.Option(help="The column that tells runs or assets apart.")]

_HELP = {
    "time_column": "The column of times.",
    "timezone": "The zone of times written without one, such as Europe/Berlin or +01:00.",
    "day_first": "Whether 01/02/2026 is 1 February or January 2.",
    "time_format": "strptime codes; for numbers, one of s, ms, us, ns, excel.",
    "decimal": "The decimal mark.",
    "encoding": "The text encoding, such as cp1252.",
    "sheet": "Read only this sheet of a workbook.",
    "tag_column": 'In a long file, the column of tag names; "none" for a wide file.',
    "value_column": "In a long file, the column of values.",
    "quality_column": 'The column of sample quality, or "none".',
    "good_quality": "An entry of the quality column that means good. May be repeated.",
    "spread_repeats": "Space rows that share a time evenly up to the next time.",
    "asset": "Of a recording, read only this asset. May be repeated.",
    "since": "Of a recording, read nothing earlier: a date or time, or how long before its end, such as 90d.",
    "before": "Of a recording, read only what is earlier than this date or time.",
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword `options: ReadOptions` with a flag for each of its fields that the command lacks."""
    signature = inspect.signature(command)
    parameters = [each for each in signature.parameters.values() if each.name != "options"]
    fields = [each for each in msgspec.structs.fields(ReadOptions) if each.name not in signature.parameters]
    for field in fields:
        flag = "--day-first/--month-first" if field.name == "day_first" else f"--{field.name.replace('_', '-')}"
        option = typer.Option(flag, help=_HELP[field.name], rich_help_panel="Reading history", show_default=False)
        kind: Any = Annotated[field.type, option]
        parameters.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=kind)
        )

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        chosen = {each.name: value for each in fields if (value := given.pop(each.name, None)) not in (None, [])}
        command(**given, options=settings.convert(chosen, ReadOptions))

    vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper
