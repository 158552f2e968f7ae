"""`plantwatch wrap`: make a bundle of an ONNX model from another tool."""

from pathlib import Path
from typing import Annotated

import typer

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Monitor
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch.monitors.tasks import TASKS
from plantwatch.monitors.tasks.classify import ScoreKind
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.progress import progress_bar
from plantwatch.values.settings import lookup
from plantwatch.values.times import Period
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.options import RunColumn, with_read_options
from plantwatch_export.history.sources import is_among
from plantwatch_export.terminal import print_notices
from plantwatch_export.wrap.graph import Graph
from plantwatch_export.wrap.history import Past
from plantwatch_export.wrap.inputs import Layout, column_names
from plantwatch_export.wrap.judge import judge
from plantwatch_export.wrap.model import wrap

WRAPPABLE = "classify", "forecast", "soft_sensor"
MAX_WINDOW = 100_000
MAX_VALUES = 10**6  # in a window; the self-test stores three


@with_read_options
def wrap_command(
    model: Annotated[Path, typer.Argument(help="An ONNX model that takes raw values.")],
    task: Annotated[str, typer.Option(help="classify, forecast or soft_sensor.")],
    period: Annotated[str, typer.Option(help="The time between the rows of a window, like 1s.")],
    out: Annotated[Path, typer.Option(help="The bundle to write.")],
    inputs: Annotated[str, typer.Option(help="The inputs in the model's order, with units if you like: a,b:bar")] = "",
    window: Annotated[int, typer.Option(min=1, help="Rows per window.")] = 1,
    outputs: Annotated[str, typer.Option("--outputs", "--labels", help="The outputs, or labels, in order.")] = "",
    layout: Annotated[Layout | None, typer.Option(help="The order of the axes, if the graph does not show it.")] = None,
    scores: Annotated[ScoreKind | None, typer.Option(help="What a classifier gives for each label.")] = None,
    history: Annotated[list[Path] | None, typer.Option(help="History to learn ranges and intervals from.")] = None,
    target: Annotated[str | None, typer.Option(help="Its column of true values, if that has another name.")] = None,
    run_column: RunColumn = None,
    *,
    options: ReadOptions,
) -> None:
    """Make a bundle of an ONNX model from another tool."""
    if task not in WRAPPABLE:
        raise UserError(f'--task: unknown task "{task}"; {suggest(task, WRAPPABLE)}')
    if scores and task != "classify":
        raise UserError("--scores is for a classifier; leave it out")
    if target and not history:
        raise UserError("--target is a column of the history; name its file with --history")
    if window > MAX_WINDOW:
        raise UserError(f"--window: {window:,} rows are over the limit of {MAX_WINDOW:,}")
    with at("--period"):
        every = Period.parse(period)
    names = _split(outputs, "--outputs") if outputs or task != "classify" else ()
    if is_among(out, [model, *(history or ())]):
        raise UserError(f"{out}: is being read; give --out another name")
    signals = _inputs(inputs) if inputs else ()
    with at(model), progress_bar("loading the model"):
        graph = Graph.load(model)
        signals = signals or tuple(map(Input, column_names(graph)))
    if window * len(signals) > MAX_VALUES:
        raise UserError(
            f"--window: {window:,} rows of {len(signals)} inputs are over the limit of {MAX_VALUES:,} values"
        )
    manifest = Manifest(
        task=task,
        inputs=signals,
        period=int(every),
        window=window,
        labels=names if task == "classify" else (),
        outputs=() if task == "classify" else names,
    )
    with progress_bar("reading the history"):
        past = Past(history, run_column, options, manifest) if history else None
    print_notices(past.notices if past else ())
    with at(model), progress_bar("trying the model"):
        wrapped = wrap(graph, manifest, layout, scores, past.sample() if past else None)
        if past:
            wrapped = judge(wrapped, past, target)
        data = bundle.pack(wrapped.graph, wrapped.manifest, wrapped.examples)
        lookup(TASKS, "task", task)(Bundle(data), Monitor(model=model))  # as the daemon will
    print("\n".join(wrapped.findings))
    print(f"Wrote {out}, model {bundle.save(out, data).id}")


def _split(text: str, option: str) -> tuple[str, ...]:
    names = tuple(each.strip() for each in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise UserError(f"{option}: give different names with commas between, like a,b")
    return names


def _inputs(text: str) -> tuple[Input, ...]:
    parts = (each.partition(":") for each in _split(text, "--inputs"))
    inputs = tuple(Input(name.strip(), unit.strip() or None) for name, _, unit in parts)
    _split(",".join(each.name for each in inputs), "--inputs")
    return inputs
