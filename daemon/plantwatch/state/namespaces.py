"""What the namespace indexes in a config stood for on each OPC UA server, which may order them anew at any time."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from plantwatch.values.files import write_atomically

FILE = "namespaces.json"


class _Namespaces(msgspec.Struct):
    servers: dict[str, dict[int, str]] = {}  # by URL: the URI of each index
    version: Literal[1] = 1


def read_namespaces(state_dir: Path, url: str) -> dict[int, str]:
    return _read(state_dir).servers.get(url, {})


def write_namespaces(state_dir: Path, url: str, uris: dict[int, str]) -> None:
    stored = _read(state_dir)
    if uris != stored.servers.get(url, {}):
        stored.servers[url] = uris
        with suppress(OSError), write_atomically(state_dir / FILE) as file:  # the journal reports a failing disk
            file.write(msgspec.json.encode(stored))


def _read(state_dir: Path) -> _Namespaces:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state_dir / FILE).read_bytes(), type=_Namespaces)
    return _Namespaces()
