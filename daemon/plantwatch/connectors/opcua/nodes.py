"""Node ids as users write them (OPC 10000-6, 5.1.12)."""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from asyncua import ua

from plantwatch.values.errors import UserError

_SYNTAX = re.compile(r"(?:ns=(?P<index>[0-9]{1,5});|nsu=(?P<uri>[^;]+);)?(?P<kind>[isgb])=(?P<identifier>.+)")
_IDENTIFIERS: dict[str, Callable[[str], Any]] = {
    "i": int,
    "s": str,
    "g": UUID,
    "b": lambda text: b64decode(text, validate=True),
}


class NodeName(NamedTuple):
    """A node's identifier and its namespace, as a URI or an index."""

    identifier: Any
    namespace: str | int

    def by_uri(self, namespaces: Sequence[str]) -> "NodeName":
        """Namespace 1 keeps its index: its URI is the server's own, which changes with the host's name."""
        if isinstance(self.namespace, int) and 1 < self.namespace < len(namespaces):
            uri = namespaces[self.namespace]
            return self._replace(namespace=uri) if uri and namespaces.count(uri) == 1 else self
        return self

    def resolve(self, namespaces: Sequence[str]) -> ua.NodeId | None:
        """The node's id in a session with this namespace table; None if the table lacks its URI."""
        if isinstance(self.namespace, int):
            return ua.NodeId(self.identifier, ua.Int16(self.namespace))
        if self.namespace not in namespaces:
            return None
        return ua.NodeId(self.identifier, ua.Int16(namespaces.index(self.namespace)))


def parse_node(text: str) -> NodeName:
    """Read a node id strictly: asyncua's parser skips a misspelt namespace, which would name another node."""
    if match := _SYNTAX.fullmatch(text):
        index = int(match["index"] or 0)
        try:
            identifier = _IDENTIFIERS[match["kind"]](match["identifier"])
        except ValueError:
            pass
        else:
            if index < 2**16 and (match["kind"] != "i" or 0 <= identifier < 2**32):
                return NodeName(identifier, unquote(match["uri"]) if match["uri"] else index)
    raise UserError(
        f'"{text}" is not an OPC UA node id; write it as "nsu=urn:plant;s=Tag" or "ns=2;i=1001", '
        'or copy it from "plantwatch browse"'
    )


def format_node(node: ua.NodeId, namespaces: Sequence[str]) -> str:
    """A node id by namespace URI, which, unlike an index, survives changes to the server."""
    index = node.NamespaceIndex
    identifier = ua.NodeId(node.Identifier).to_string()
    if index == 0:
        return identifier
    if index >= len(namespaces) or not namespaces[index]:
        return f"ns={index};{identifier}"
    return f"{by_uri_text(namespaces[index])};{identifier}"


def by_uri_text(uri: str) -> str:
    """The part of a node id that names this namespace."""
    return f"nsu={uri.replace('%', '%25').replace(';', '%3B')}"
