"""Lines of TOML for a user to paste, made of text that came from the network."""

import json
import re
from collections.abc import Mapping


def signal_line(label: str, keys: Mapping[str, str], comment: str, taken: set[str]) -> str:
    """A signal named after `label`, under a bare key that is not yet in `taken`."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", label).strip("_") or "signal"
    if name in taken:
        name = f"{name}_{len(taken) + 1}"
    while name in taken:
        name += "_"
    taken.add(name)
    pairs = ", ".join(f"{key} = {quote(text)}" for key, text in keys.items())
    return f"{name} = {{ {pairs} }}  # {printable(comment)}"


def quote(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))


def printable(text: str) -> str:
    """With TOML's escapes for whatever could end the line or act on a terminal."""
    return "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in text)
