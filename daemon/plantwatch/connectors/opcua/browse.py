"""Walk a server's address space for the variables that can be signals."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.ua.object_ids import ObjectIds

from plantwatch.connectors.opcua import units
from plantwatch.connectors.opcua.connect import Login, open_session
from plantwatch.connectors.opcua.nodes import format_node, parse_node
from plantwatch.connectors.opcua.parts import FieldPath, numbers_in
from plantwatch.connectors.opcua.session import TOO_LARGE, Limits, Session, local_id
from plantwatch.connectors.opcua.structures import NewEncoding, Structures, Unreadable
from plantwatch.values.errors import UserError

MAX_NODES = 200_000
MAX_PARTS = 100  # of one array or structure
_REFERENCE_BYTES = 512  # enough for one with long names


class Found(NamedTuple):
    path: tuple[str, ...]
    node: str
    field: str | None
    unit: str | None
    reading: str  # the value and its status
    readable: bool = True


async def browse_server(login: Login, under: str | None) -> list[Found]:
    """Every number below Objects, or below `under`, and every variable that holds nothing yet. Sorted by path."""
    limits: Limits = {}
    while True:
        before = dict(limits)
        try:
            async with open_session(login, limits) as session:
                return await _find_variables(session, under)
        except TOO_LARGE:  # the server has hung up; smaller calls may do
            if limits == before:
                raise


async def _find_variables(session: Session, under: str | None) -> list[Found]:
    (namespaces,) = await session.standard_values(ObjectIds.Server_NamespaceArray)
    start = parse_node(under or f"i={ObjectIds.ObjectsFolder}").resolve(namespaces or [])
    if start is None:
        raise UserError(f"the server lacks the namespace of {under}; it has {', '.join(namespaces or [])}")
    paths: dict[ua.NodeId, tuple[str, ...]] = {start: ()}
    variables: list[ua.NodeId] = []
    unit_nodes: dict[ua.NodeId, ua.NodeId] = {}
    opened: set[ua.NodeId] = set()  # the server shows their parts as nodes of their own
    level = [start]
    while level:
        parents, level = level, []
        for parent, children in zip(parents, await _children(session, parents), strict=True):
            for child in children:
                node = local_id(child.NodeId)
                name = child.BrowseName
                if name.Name == units.PROPERTY:
                    unit_nodes[parent] = node
                elif node not in paths and not _is_standard(child):
                    paths[node] = (*paths[parent], name.Name or "")
                    level.append(node)
                    if child.NodeClass == ua.NodeClass.Variable:
                        variables.append(node)
                        if not _is_property(child):
                            opened.add(parent)
        if len(paths) > MAX_NODES:
            raise UserError(f"the server has more than {MAX_NODES:,} nodes; choose a branch with --under")
    unit_of = dict(zip(unit_nodes, map(units.unit_text, await session.values(list(unit_nodes.values()))), strict=True))
    structures = Structures(session)
    found = []
    for node, data in zip(variables, await session.read(variables, max_age_ms=10_000), strict=True):
        whole = Found(paths[node], format_node(node, namespaces or []), None, unit_of.get(node), data.StatusCode.name)
        try:
            lines = _lines(whole, await _numbers(node, data.Value.Value, structures))
        except Unreadable as cause:
            lines = [whole._replace(field="", reading=str(cause), readable=False)]
        found += [each for each in lines if each.field is None or node not in opened]
    return sorted(found, key=lambda each: each.path)


async def _numbers(node: ua.NodeId, value: Any, structures: Structures) -> list[tuple[FieldPath, float]]:
    if value is None:
        return [((), math.nan)]
    while True:
        try:
            return list(islice(numbers_in(value, structures), MAX_PARTS + 1))
        except NewEncoding as new:
            await structures.learn(new.encoding, node)


def _lines(whole: Found, numbers: Sequence[tuple[FieldPath, float]]) -> list[Found]:
    lines = [
        whole._replace(
            field=".".join(part) or None,
            unit=whole.unit if all(key.isdecimal() for key in part) else None,  # a structure's members have their own
            reading=whole.reading if math.isnan(value) else f"{value:.7g} {whole.reading}",
        )
        for part, value in numbers
    ]
    if len(lines) > MAX_PARTS:
        lines[-1] = lines[-1]._replace(reading="this and later parts are read in the same way", readable=False)
    return lines


def _is_property(child: Any) -> bool:
    return bool(child.ReferenceTypeId == ua.NodeId(ua.Int32(ObjectIds.HasProperty)))


def _is_standard(child: Any) -> bool:
    """The Server object, properties such as EURange, and nodes of other servers are not the plant's tags."""
    standard_property = _is_property(child) and child.BrowseName.NamespaceIndex == 0
    remote = getattr(child.NodeId, "ServerIndex", 0)
    return bool(child.NodeId.NamespaceIndex == 0 or remote or standard_property)


async def _children(session: Session, nodes: Sequence[ua.NodeId]) -> list[list[Any]]:
    page_size = min(1000, session.room // _REFERENCE_BYTES)

    async def browse(chunk: list[ua.BrowseDescription]) -> list[Any]:
        parameters = ua.BrowseParameters(RequestedMaxReferencesPerNode=page_size, NodesToBrowse=chunk)
        results: list[Any] = await session.services.browse(parameters)
        for result in results:  # at once, as the next Browse may take the continuation points back
            result.References = list(result.References or ())
            while result.ContinuationPoint:
                (page,) = await session.services.browse_next(ua.BrowseNextParameters(False, [result.ContinuationPoint]))
                page.StatusCode.check()
                result.References += page.References or ()
                result.ContinuationPoint = page.ContinuationPoint
        return results

    wanted = [
        ua.BrowseDescription(
            NodeId=node,
            ReferenceTypeId=ua.NodeId(ua.Int32(ObjectIds.HierarchicalReferences)),
            NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
            ResultMask=ua.BrowseResultMask.All,
        )
        for node in nodes
    ]
    children = []
    for each, result in zip(wanted, await session.in_chunks("browse", browse, wanted), strict=True):
        if result.StatusCode.name == "BadNoContinuationPoints":  # the other nodes of its call had used them up
            (result,) = await browse([each])
        children.append(result.References)
    return children
