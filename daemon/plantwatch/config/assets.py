"""The `[[assets]]` tables of a config."""

from pathlib import Path

from plantwatch.engine.settings import Monitor, Signal
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings


class Assets(Settings, frozen=True, kw_only=True):
    """Like assets: one set of signals and monitors serves every name."""

    names: list[str] = []
    signals: dict[str, Signal] = {}
    signal_table: Path | None = None
    monitors: dict[str, Monitor] = {}

    def __post_init__(self) -> None:
        for name in (*self.names, *self.monitors):
            check_name(name)


def check_name(name: str) -> None:
    """Names of assets and monitors become topic levels, so they may not hold what MQTT gives a meaning."""
    if not name.strip() or len(name) > 200 or not name.isprintable() or any(mark in name for mark in "/+#"):
        raise UserError(f"{name[:200]!r} cannot be a name: use 1 to 200 printable characters other than / + #")
