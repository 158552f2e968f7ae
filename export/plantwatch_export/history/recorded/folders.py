"""Where a recording is. Every reader of history asks, so this imports nothing of the daemon."""

from pathlib import Path


def instances(state_dir: Path) -> list[Path]:
    """The folders in which a daemon, or a shard of one, has run."""
    folders = [state_dir, *sorted(state_dir.glob("shard-*/"))] if state_dir.is_dir() else []
    return [each for each in folders if (each / "journal").is_dir() or any(each.glob("rows/*/*.rows"))]
