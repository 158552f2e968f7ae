"""Walk a server's address space for the variables that can be signals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.ua.object_ids import ObjectIds

from plantwatch.connectors.opcua.items import NUMBERS
from plantwatch.connectors.opcua.nodes import format_node, parse_node
from plantwatch.connectors.opcua.session import Session
from plantwatch.values.errors import UserError

MAX_NODES = 200_000


class Found(NamedTuple):
    path: tuple[str, ...]
    node: str
    unit: str | None
    reading: str  # the value and its status


async def find_variables(session: Session, under: str | None = None) -> list[Found]:
    """Every variable below Objects, or below `under`, that holds a number or nothing yet. Sorted by path."""
    (namespaces,) = await session.standard_values(ObjectIds.Server_NamespaceArray)
    start = parse_node(under or f"i={ObjectIds.ObjectsFolder}").resolve(namespaces or [])
    if start is None:
        raise UserError(f"the server lacks the namespace of {under}; it has {', '.join(namespaces or [])}")
    paths: dict[ua.NodeId, tuple[str, ...]] = {start: ()}
    variables: list[ua.NodeId] = []
    unit_nodes: dict[ua.NodeId, ua.NodeId] = {}
    level = [start]
    while level:
        parents, level = level, []
        for parent, children in zip(parents, await _children(session, parents), strict=True):
            for child in children:
                node, name = ua.NodeId(child.NodeId.Identifier, child.NodeId.NamespaceIndex), child.BrowseName
                if name.Name == "EngineeringUnits":
                    unit_nodes[parent] = node
                elif node not in paths and not _is_standard(child):
                    paths[node] = (*paths[parent], name.Name or "")
                    level.append(node)
                    if child.NodeClass == ua.NodeClass.Variable:
                        variables.append(node)
        if len(paths) > MAX_NODES:
            raise UserError(f"the server has more than {MAX_NODES:,} nodes; choose a branch with --under")
    units = dict(zip(unit_nodes, map(_unit, await session.read(list(unit_nodes.values()))), strict=True))
    found = []
    for node, data in zip(variables, await session.read(variables, max_age_ms=10_000), strict=True):
        if (value := data.Value.Value) is None or type(value) in NUMBERS:
            reading = data.StatusCode.name if value is None else f"{value:.7g} {data.StatusCode.name}"
            found.append(Found(paths[node], format_node(node, namespaces or []), units.get(node), reading))
    return sorted(found, key=lambda each: each.path)


def _is_standard(child: Any) -> bool:
    """The Server object, properties such as EURange, and nodes of other servers are not the plant's tags."""
    is_property = child.ReferenceTypeId == ua.NodeId(ua.Int32(ObjectIds.HasProperty))
    remote = getattr(child.NodeId, "ServerIndex", 0)
    return bool(child.NodeId.NamespaceIndex == 0 or remote or (is_property and child.BrowseName.NamespaceIndex == 0))


def _unit(data: Any) -> str | None:
    value = data.Value.Value
    return value.DisplayName.Text if isinstance(value, ua.EUInformation) else value if isinstance(value, str) else None


async def _children(session: Session, nodes: Sequence[ua.NodeId]) -> list[list[Any]]:
    async def browse(chunk: list[ua.NodeId]) -> list[Any]:
        wanted = [
            ua.BrowseDescription(
                NodeId=node,
                ReferenceTypeId=ua.NodeId(ua.Int32(ObjectIds.HierarchicalReferences)),
                NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
                ResultMask=ua.BrowseResultMask.All,
            )
            for node in chunk
        ]
        results: list[Any] = await session.services.browse(ua.BrowseParameters(NodesToBrowse=wanted))
        for result in results:  # at once, as the next Browse may take the continuation points back
            result.References = list(result.References or ())
            while result.ContinuationPoint:
                (page,) = await session.services.browse_next(ua.BrowseNextParameters(False, [result.ContinuationPoint]))
                page.StatusCode.check()
                result.References += page.References or ()
                result.ContinuationPoint = page.ContinuationPoint
        return results

    children = []
    for node, result in zip(nodes, await session.in_chunks("browse", browse, nodes), strict=True):
        if result.StatusCode.name == "BadNoContinuationPoints":  # the other nodes of its call had used them up
            (result,) = await browse([node])
        children.append(result.References)
    return children
