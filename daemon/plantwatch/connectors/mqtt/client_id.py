"""The name by which a broker knows one of our links."""

import hashlib
import secrets
import socket
from pathlib import Path

from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.settings import BrokerSettings, BrokerSinkSettings
from plantwatch.values.files import write_atomically


def client_id(settings: BrokerSettings, context: Context, name: str, *, persistent: bool) -> str:
    """Two clients with one id evict each other for ever, so a default id belongs to one link of one state folder.

    A sink keeps its id across restarts: its new connection then ends the old one, whose will cannot come later.
    """
    if settings.client_id:
        shard = "" if context.shard is None else f"-{context.shard}"
        return settings.client_id + shard + (f"-{secrets.token_hex(2)}" if context.probe else "")
    if context.probe or not (persistent or isinstance(settings, BrokerSinkSettings)):
        seed = secrets.token_hex()
    else:
        host = "" if persistent else socket.gethostname()  # a session must outlive a container's host name
        seed = f"{_installation(context.state_dir)} {host} {context.shard} {name}"
    return "plantwatch" + hashlib.sha256(seed.encode()).hexdigest()[:13]  # every broker takes 23 letters and digits


def _installation(state_dir: Path) -> str:
    """Random bytes, made once. They are only ever hashed, so the file has no format."""
    path = state_dir / "installation"
    try:
        if not path.exists():
            with write_atomically(path) as file:
                file.write(secrets.token_hex().encode())
        return path.read_bytes().hex()
    except OSError:  # a full disk must not keep us off the broker
        return secrets.token_hex()
