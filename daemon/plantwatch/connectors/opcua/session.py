"""The calls that we make in a session, each within the server's limits. There is no way to write or call a method."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from asyncua import ua
from asyncua.client.ua_client import UaClient
from asyncua.ua import uaerrors
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import struct_to_binary

from plantwatch.values.errors import UserError

Request = TypeVar("Request")
Result = TypeVar("Result")
Limits = dict[str, int]  # the most operations in a call, by its kind

MAX_PER_CALL = 1000  # however many the server allows, so that no call holds it or our event loop for long
VALUE_BYTES = 64  # enough for a number with its status and times, or for the answer to a new item
TOO_LARGE = (
    uaerrors.BadTooManyOperations,
    uaerrors.BadRequestTooLarge,
    uaerrors.BadResponseTooLarge,
    uaerrors.BadEncodingLimitsExceeded,
    uaerrors.BadTcpMessageTooLarge,
)
UNSUPPORTED = (uaerrors.BadServiceUnsupported, uaerrors.BadNotSupported, uaerrors.BadNotImplemented)
_STATED = {
    "read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "browse": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    "translate": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerTranslateBrowsePathsToNodeIds,
    "monitor": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
    "subscription": ObjectIds.Server_ServerCapabilities_MaxMonitoredItemsPerSubscription,
}
_CHUNK_OVERHEAD = 128  # bytes of headers, padding and signature
_CALL_OVERHEAD = 512  # the request's header and its other parameters
_LARGEST_MESSAGE = 2**24


def room_in_message(granted: ua.Acknowledge) -> int:
    """The bytes for a call's operations. In the server's answer to our Hello, 0 is no limit (OPC 10000-6, 7.1.2.4)."""
    in_chunks = granted.MaxChunkCount * (granted.ReceiveBufferSize - _CHUNK_OVERHEAD)
    in_message = granted.MaxMessageSize - granted.MaxMessageSize // 32  # some servers count the chunks' overhead in
    return int(min(in_chunks or _LARGEST_MESSAGE, in_message or _LARGEST_MESSAGE) - _CALL_OVERHEAD)


class Session:
    def __init__(self, services: UaClient, room: int, learnt: Limits, check_trust: Callable[[], None]) -> None:
        """`learnt` gets the limits that refusals teach. It outlasts the session, since a refusal may end that."""
        self.services = services
        self.room = room  # bytes
        self.check_trust = check_trust  # raises if the server's certificate is no longer trusted
        self.stated: Limits = {}
        self.learnt = learnt

    @property
    def connected(self) -> bool:
        protocol = self.services.protocol
        return protocol is not None and protocol.transport is not None and not protocol.transport.is_closing()

    async def read_limits(self) -> None:
        stated = zip(_STATED, await self.standard_values(*_STATED.values()), strict=True)
        self.stated = {name: limit for name, limit in stated if isinstance(limit, int) and limit > 0}

    async def in_chunks(
        self, kind: str, call: Callable[[list[Request]], Awaitable[list[Result]]], requests: Sequence[Request]
    ) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(requests):
            most = min(self.stated.get(kind, MAX_PER_CALL), self.learnt.get(kind, MAX_PER_CALL), MAX_PER_CALL)
            chunk = self._as_many_as_fit(requests[len(results) : len(results) + most])
            try:
                answers = await call(chunk)
            except TOO_LARGE:  # many servers have limits that they do not publish
                # A server that hangs up fails every open call with that code, and a heartbeat is not to blame.
                if len(chunk) > (1 if self.connected else len(_STATED)):
                    self.learnt[kind] = len(chunk) // 2
                if len(chunk) == 1 or not self.connected:
                    raise
                continue
            if len(answers or ()) != len(chunk):
                raise UserError(f"the server gave {len(answers or ())} answers to {len(chunk)} questions")
            results += answers
        return results

    async def read(
        self, nodes: Sequence[ua.NodeId], max_age_ms: float = 0, attribute: AttributeIds = AttributeIds.Value
    ) -> list[Any]:
        """The nodes' DataValues. The server may answer from its cache where that is no older than `max_age_ms`."""
        return await self.read_attributes([ua.ReadValueId(node, attribute) for node in nodes], max_age_ms)

    async def read_attributes(self, wanted: Sequence[ua.ReadValueId], max_age_ms: float = 0) -> list[Any]:
        async def call(chunk: list[ua.ReadValueId]) -> list[ua.DataValue]:
            return await self.services.read(ua.ReadParameters(max_age_ms, ua.TimestampsToReturn.Both, chunk))

        return await self.in_chunks("read", call, wanted)

    async def values(self, nodes: Sequence[ua.NodeId], attribute: AttributeIds = AttributeIds.Value) -> list[Any]:
        """Of nodes that the server itself holds; None where it has none."""
        answers = await self.read(nodes, attribute=attribute)
        return [answer.Value.Value if answer.StatusCode.is_good() else None for answer in answers]

    async def standard_values(self, *identifiers: Any) -> list[Any]:
        """The values of nodes in namespace 0."""
        return await self.values([ua.NodeId(identifier) for identifier in identifiers])

    async def namespaces(self) -> list[str]:
        (table,) = await self.standard_values(ObjectIds.Server_NamespaceArray)
        return namespace_table(table)

    def _as_many_as_fit(self, requests: Sequence[Request]) -> list[Request]:
        """At least one. The answers must fit too, since a server's limit often holds both ways."""
        used = 0
        for count, request in enumerate(requests):
            used += VALUE_BYTES if isinstance(request, int) else max(VALUE_BYTES, len(struct_to_binary(request)))
            if count and used > self.room:
                return list(requests[:count])
        return list(requests)


def namespace_table(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise UserError("the server does not give its namespace table")
    return value


def local_id(node: Any) -> ua.NodeId:
    """An ExpandedNodeId as the plain id that it is on this server."""
    return ua.NodeId(node.Identifier, node.NamespaceIndex)
