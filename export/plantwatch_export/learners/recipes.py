"""Read a recipe with the keys of its own task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from plantwatch.values import settings
from plantwatch.values.errors import at
from plantwatch_export.learners import LEARNERS
from plantwatch_export.recipes.recipe import Recipe


def load_recipe(source: str | Path | Mapping[str, Any], changes: Mapping[str, Any] = {}) -> Recipe:
    """From a TOML file, or from its keys as a dict. The result is of the task's own subclass.

    `changes` replace keys; in a table, they replace those that they name.
    """
    if isinstance(source, Mapping):
        return _convert(_changed(source, changes), Path())
    path = Path(source)
    table = settings.read_toml(path, "recipe")
    with at(path):
        recipe = _convert(_changed(table, changes), path.parent)
    return msgspec.structs.replace(recipe, folder=recipe.folder or path.parent)


def _changed(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """An empty table empties the old one."""
    changed = dict(table)
    for key, value in changes.items():
        both = value and isinstance(value, dict) and isinstance(table.get(key), dict)
        changed[key] = _changed(table[key], value) if both else value
    return changed


def _convert(table: dict[str, Any], folder: Path) -> Recipe:
    kind: type[Recipe] = settings.lookup(LEARNERS, "task", table.get("task")).recipe_type
    return settings.convert(table, kind, folder=folder)
