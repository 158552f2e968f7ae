"""From history to bundles and back: read, train and replay, on files or DataFrames.

Each name is imported when first used, so only `train` needs torch.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plantwatch.values.errors import UserError
    from plantwatch_export.api import Replayed, read_frame, replay_frame
    from plantwatch_export.history import History, ReadOptions, read_history, read_runs
    from plantwatch_export.training.pipeline import Trained, train

__all__ = [
    "History",
    "ReadOptions",
    "Replayed",
    "Trained",
    "UserError",
    "read_frame",
    "read_history",
    "read_runs",
    "replay_frame",
    "train",
]
_HOMES = {
    "plantwatch.values.errors": ("UserError",),
    "plantwatch_export.api": ("Replayed", "read_frame", "replay_frame"),
    "plantwatch_export.history": ("History", "ReadOptions", "read_history", "read_runs"),
    "plantwatch_export.training.pipeline": ("Trained", "train"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return pkgutil.resolve_name(f"{module}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
