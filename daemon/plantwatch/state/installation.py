"""What tells this state folder from any other, so that a broker keeps its sessions for us alone."""

import secrets
from contextlib import suppress
from pathlib import Path

from plantwatch.values.files import write_atomically

_read: dict[Path, bytes] = {}  # by state folder


def installation(state_dir: Path) -> str:
    """Random bytes, made once. They are only ever hashed, so the file has no format."""
    path = state_dir / "installation"
    try:
        if not path.exists():
            _write(path, _read.get(state_dir) or secrets.token_hex().encode())
        _read[state_dir] = path.read_bytes()
        return _read[state_dir].hex()
    except OSError:  # a full disk must not keep us off the broker
        return secrets.token_hex()


def write_again(state_dir: Path) -> None:
    """After the folder was deleted; else the next start would leave a session and its lab results behind."""
    if state_dir in _read:
        with suppress(OSError):
            _write(state_dir / "installation", _read[state_dir])


def _write(path: Path, data: bytes) -> None:
    with write_atomically(path) as file:
        file.write(data)
