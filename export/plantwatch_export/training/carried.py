"""The recipe that a bundle carries, and the recipe that retrains it."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from plantwatch.config.tasks import Tasks
from plantwatch.monitors.bundle import Manifest
from plantwatch.values import settings
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import format_duration, format_time
from plantwatch_export.learners.recipes import load_recipe
from plantwatch_export.playing.alarms import task_of
from plantwatch_export.recipes.recipe import Recipe

# What held for one training alone. The signals and calculators are in the manifest's `wiring`.
_NOT_CARRIED = "history", "asset", "since", "before", "keep_alarms", "hold_back", "signals", "monitors", "run_when"
_OF_ONE_HISTORY = "validation_from", "test_from", "validation_runs", "test_runs"


def carry(recipe: Recipe, end: int) -> dict[str, Any]:
    """The recipe as plain data, without the name of any file. `end` is the last tick of its history."""
    files = [key for key in recipe.__struct_fields__ if isinstance(getattr(recipe, key), Path)]
    table: dict[str, Any] = _with_dates_as_text(settings.plain(recipe))
    for each in table.get("leave_out", ()):
        if "from" in each and "until" not in each:  # or it would swallow all newer history
            each["until"] = format_time(max(end, recipe.time(each["from"]) or end) + recipe.period)
    return {key: value for key, value in table.items() if key not in (*files, *_NOT_CARRIED)}


def is_bundle(recipe: object) -> bool:
    return isinstance(recipe, str | Path) and Path(recipe).suffix.lower() == ".onnx"


def recipe_of(model: Path, changes: Mapping[str, Any], notices: list[str]) -> Recipe:
    """The recipe for a bundle's successor: it takes the same inputs in the same units, and gives the same outputs."""
    tasks = Tasks()
    manifest = tasks.bundle(model).manifest
    with at(model):
        if manifest.network is None:
            raise UserError(
                "was wrapped from another tool, so only that tool can train it again; then wrap the new model. "
                f'Or write a recipe with previous = "{model.name}", to train a network of plantwatch in its place'
            )
        if not manifest.recipe:
            notices.append(
                f"{model.name} is from before bundles carried their recipes. Its inputs, outputs, window and network "
                "are kept, and other settings get their defaults. If you have its recipe, train that instead, with "
                f'previous = "{model.name}"'
            )
        table = (manifest.recipe or _recovered(manifest)) | manifest.wiring
        task = task_of(model, tasks)
        units = {each.name: each.unit for each in task.fields if each.name in manifest.outputs}
        units |= {each.name: each.unit for each in manifest.inputs}
        signals = dict(table.get("signals", {}))
        for name, unit in units.items():
            if unit and "monitor" not in signals.get(name, {}):
                signals[name] = {"unit": unit} | signals.get(name, {})
        split = {key: value for key, value in table.get("split", {}).items() if key not in _OF_ONE_HISTORY}
        inputs = [each.name for each in manifest.inputs]
        table |= {"inputs": inputs, "select": {}, "signals": signals, "split": split, "previous": str(model)}
        search = dict(table.get("search", {}))
        if search.pop("window", None):  # a longer one would have to fill again after the swap
            table |= {"window": manifest.window, "search": search}
        return load_recipe(table, changes)


def _recovered(manifest: Manifest) -> dict[str, Any]:
    """As much of a recipe as a manifest shows."""
    details = manifest.details
    table: dict[str, Any] = {"task": manifest.task, "period": format_duration(manifest.period)}
    table["window"] = details.get("span", manifest.window)
    table |= {key: details[key] for key in ("horizon", "coverage", "conditions", "all_normal") if details.get(key)}
    if manifest.network != "blend":
        table["network"] = manifest.network
    if limits := details.get("limits"):
        table["limits"] = {name: {k: v for k, v in each.items() if v is not None} for name, each in limits.items()}
    if "horizon" in details:
        table["outputs"] = list(manifest.outputs)
    elif manifest.outputs:
        table["target"] = manifest.outputs[0]
    if (heads := details.get("heads")) and not {"bands", "machines"} & details.keys():  # regimes have no target
        table["target"] = [head.get("name", "label") for head in heads]
        table["normal"] = sorted({label for head in heads for label in head.get("normal", ())}) or None
    return table


def _with_dates_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_dates_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_dates_as_text(each) for each in value]
    return value.isoformat() if isinstance(value, date) else value
