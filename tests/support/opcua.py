"""OPC UA servers that play the plant: asyncua's, which a test can make misbehave, and node-opcua's."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from asyncua import Server, ua
from asyncua.common.connection import TransportLimits
from asyncua.server.internal_server import InternalServer

from plantwatch.values.times import to_datetime
from tests.support import free_port, need

PEERS = Path(__file__).parents[1] / "peers"
_standard_nodes = {}
_load_standard_nodes = InternalServer.load_standard_address_space


async def share_standard_nodes(core, shelf_file=None):
    """Building the standard address space takes a second, so a test run's servers share it. One runs at a time."""
    if not _standard_nodes:
        await _load_standard_nodes(core)
        _standard_nodes.update(core.aspace._nodes)
    core.aspace._nodes.update(_standard_nodes)
    objects = _standard_nodes[ua.NodeId(ua.ObjectIds.ObjectsFolder)]
    objects.references = [each for each in objects.references if each.NodeId.NamespaceIndex == 0]
    objects._reference_index = None


class _QuickCore(InternalServer):
    load_standard_address_space = share_standard_nodes


class Plant:
    """A server in the test's own event loop. `async with` starts and stops it."""

    def __init__(self, values=None, **options):
        self.port = free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self._first = values or {}, options
        self.server = None

    async def __aenter__(self):
        await self.start(self._first[0], **self._first[1])
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def start(
        self, values, namespaces=("urn:plant",), limits=None, identity=None, mode="SignAndEncrypt", message_size=None
    ):
        """`values` has node names in the first namespace, or (namespace, name) pairs, for keys.

        With `identity`, a certificate and its key, it offers only `mode`. `message_size` allows one such chunk.
        """
        self.server = server = Server(_QuickCore())
        await server.init()
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        if identity:
            server.iserver.certificate, server.iserver.private_key = identity
            server.set_security_policy([ua.SecurityPolicyType[f"Basic256Sha256_{mode}"]])
        if message_size:
            server.limits = TransportLimits(message_size, message_size, 1, message_size)
        self.namespaces = {uri: await server.register_namespace(uri) for uri in namespaces}
        for name, limit in {"MaxMonitoredItemsPerSubscription": 0, **(limits or {})}.items():
            node = ua.NodeId(getattr(ua.ObjectIds, f"Server_ServerCapabilities_{name}"))
            await server.write_attribute_value(node, ua.DataValue(ua.Variant(limit, ua.VariantType.UInt32)))
        for name, value in values.items():
            await self.add(name, value)
        await server.start()

    async def stop(self):
        if self.server:
            server, self.server = self.server, None
            server.iserver.time_task.cancel()  # or stopping waits a second for it
            server.iserver.time_task = None
            await server.stop()
            for session in list(server.iserver._external_sessions.values()):
                await session.close_session()

    def node(self, name):
        uri, name = name if isinstance(name, tuple) else (next(iter(self.namespaces)), name)
        return ua.NodeId(name, self.namespaces[uri])

    async def add(self, name, value):
        node = self.node(name)
        browse_name = ua.QualifiedName(node.Identifier, node.NamespaceIndex)
        await self.server.nodes.objects.add_variable(node, browse_name, value, datatype=ua.ObjectIds.BaseDataType)

    async def set_unit(self, name, unit):
        owner, value = self.server.get_node(self.node(name)), ua.EUInformation(DisplayName=ua.LocalizedText(unit))
        if found := await owner.get_properties():
            await found[0].write_value(value)
        else:
            await owner.add_property(self.node(f"{name}.unit"), ua.QualifiedName("EngineeringUnits"), value)

    async def delete(self, name):
        item = ua.DeleteNodesItem(self.node(name), DeleteTargetReferences=False)
        await self.server.iserver.isession.delete_nodes(ua.DeleteNodesParameters([item]))

    async def set(self, name, value, status=0, **times):
        times = times or {"SourceTimestamp": datetime.now(UTC)}
        data = ua.DataValue(ua.Variant(value), ua.StatusCode(status), **times)
        await self.server.write_attribute_value(self.node(name), data)

    async def store(self, name, samples):
        """Give a node a history in asyncua's own store. A sample is a time in ns, a value, and maybe a status code."""
        node, kept = self.node(name), self.server.iserver.history_manager.storage._datachanges
        await self.server.get_node(node).set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead)
        kept[node] = [
            ua.DataValue(ua.Variant(value), ua.StatusCode(*status), to_datetime(time))
            for time, value, *status in samples
        ]

    @property
    def sessions(self):
        return list(self.server.iserver._external_sessions.values())

    @property
    def subscriptions(self):
        return list(self.server.iserver.subscription_service.subscriptions.values())


class Proxy:
    """Forwards TCP to a port. While `flowing` is clear, it keeps connections open and holds their bytes back."""

    def __init__(self, target):
        self.target, self.port = target, free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.flowing = asyncio.Event()
        self.flowing.set()

    @asynccontextmanager
    async def running(self):
        async with await asyncio.start_server(self._connect, "127.0.0.1", self.port):
            yield self

    async def _connect(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                await self.flowing.wait()
                writer.write(data)
            await self.flowing.wait()
        finally:
            writer.close()


def node_peer(script, options):
    """The command line of one of the node-opcua programs."""
    need("node-opcua (run npm install --ignore-scripts in tests/peers)", (PEERS / "node_modules/node-opcua").exists())
    return [need("node"), PEERS / script, json.dumps(options, default=str)]


class NodeServer:
    """node-opcua's server. It offers every security mode, and trusts no certificate until it is told to."""

    def __init__(self, process, port):
        self._process = process
        self.url = f"opc.tcp://127.0.0.1:{port}"
        self._answer()

    def order(self, order, **arguments):
        print(json.dumps({"order": order, **arguments}), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        for line in self._process.stdout:
            if line.startswith("@"):
                return json.loads(line[1:])
        raise AssertionError("node-opcua's server has ended")


@contextmanager
def node_server(folder, users=None, capabilities=None):
    port = free_port()
    options = {"port": port, "folder": folder, "users": users or {}, "capabilities": capabilities or {}}
    command = node_peer("opcua-server.js", options)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield NodeServer(process, port)
        finally:
            process.kill()
