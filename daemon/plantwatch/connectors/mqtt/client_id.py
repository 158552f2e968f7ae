"""The name by which a broker knows one of our links."""

import hashlib
import secrets
import socket

from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.settings import BrokerSettings, BrokerSinkSettings
from plantwatch.state.installation import installation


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
        seed = f"{installation(context.state_dir)} {host} {context.shard} {name}"
    return "plantwatch" + hashlib.sha256(seed.encode()).hexdigest()[:13]  # every broker takes 23 letters and digits
