"""Results as an address space: asset, monitor, value."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.server.server import Server
from asyncua.ua.object_ids import ObjectIds

from plantwatch.engine.fields import Field
from plantwatch.engine.task import Batch

NAMESPACE_URI = "urn:plantwatch:results"
NAMESPACE = ua.Int16(2)  # after the standard's and the server's own
DETAILS = {  # beside each monitor's values
    "_quality": ua.VariantType.String,
    "_reason": ua.VariantType.String,
    "_signal": ua.VariantType.String,
    "_model": ua.VariantType.String,
    "_valid_until": ua.VariantType.DateTime,
}
# Common codes of UN/CEFACT Recommendation 20, by which OPC UA names units (OPC 10000-8, 5.6.3).
_UNIT_CODES = {"degC": "CEL", "°C": "CEL", "degF": "FAH", "°F": "FAH", "K": "KEL", "%": "P1", "ppm": "59"}
_UNIT_CODES |= {"bar": "BAR", "mbar": "MBR", "Pa": "PAL", "kPa": "KPA", "MPa": "MPA", "W": "WTT", "kW": "KWT"}
_UNIT_CODES |= {"MW": "MAW", "kg": "KGM", "kg/s": "KGS", "m3/h": "MQH", "m/s": "MTS", "m": "MTR", "mm": "MMT"}
_UNIT_CODES |= {"s": "SEC", "min": "MIN", "Hz": "HTZ", "rpm": "RPM", "A": "AMP", "V": "VLT"}

Path = tuple[str, ...]


class Variable(NamedTuple):
    type: ua.VariantType
    array: bool = False
    unit: str | None = None


Layout = dict[Path, Variable | None]  # None for an object; parents come first


def node_id(path: Path) -> ua.NodeId:
    text = "/".join(part.replace("%", "%25").replace("/", "%2F") for part in path)
    return ua.NodeId(ua.String(text), NAMESPACE) if path else ua.NodeId(ua.Int32(ObjectIds.ObjectsFolder))


def variables(field: Field) -> Iterator[tuple[Path, Variable]]:
    """A field's variables below its monitor: one, or one for each key."""
    kind = ua.VariantType.String if field.labels else ua.VariantType.Double
    paths: list[Path] = [(field.name, key) for key in field.keys]
    for path in paths or [(field.name,)]:
        yield path, Variable(kind, field.steps > 0, field.unit)


def layout(batches: Sequence[Batch]) -> Layout:
    nodes: Layout = {}
    for batch in batches:
        below: Layout = {(): None}
        for field in batch.fields:
            below[field.name,] = None
            below.update(variables(field))
        below.update({(name,): Variable(kind) for name, kind in DETAILS.items()})
        for asset in batch.assets:
            nodes[asset,] = None
            nodes.update({(asset, batch.name, *path): variable for path, variable in below.items()})
    return nodes


async def remove(server: Server, path: Path, variable: Variable | None) -> None:
    """Remove a node that has no children left. asyncua's own way searches every node for references to it."""
    session = server.iserver.isession
    node = node_id(path)
    await session.delete_references([ua.DeleteReferencesItem(node_id(path[:-1]), _reference(path), True, _far(node))])
    doomed = [node, node_id((*path, "EngineeringUnits"))] if variable and variable.unit else [node]
    await session.delete_nodes(ua.DeleteNodesParameters([ua.DeleteNodesItem(each, False) for each in doomed]))


async def add(server: Server, path: Path, variable: Variable | None) -> None:
    """Add a read-only node. A variable is bad until its first result."""
    if variable is None:
        await _add(server, path, ua.ObjectAttributes(), ObjectIds.BaseObjectType, _reference(path))
        return
    attributes = _attributes(variable.type.value, variable.array)
    kind = ObjectIds.AnalogUnitType if variable.unit else ObjectIds.BaseDataVariableType
    await _add(server, path, attributes, kind, _reference(path))
    waiting = ua.DataValue(StatusCode=ua.StatusCode("BadWaitingForInitialData"))
    await server.write_attribute_value(node_id(path), waiting)
    if variable.unit:
        attributes = _attributes(ObjectIds.EUInformation, array=False)
        attributes.Value = ua.Variant(_engineering_units(variable.unit))
        has_property = ua.NodeId(ua.Int32(ObjectIds.HasProperty))
        await _add(server, (*path, "EngineeringUnits"), attributes, ObjectIds.PropertyType, has_property)


def _attributes(data_type: Any, array: bool) -> ua.VariableAttributes:
    if array:  # of no fixed length, so that a model with another horizon keeps the node
        return ua.VariableAttributes(DataType=ua.NodeId(data_type), ValueRank=1, ArrayDimensions=[0])
    return ua.VariableAttributes(DataType=ua.NodeId(data_type), ValueRank=ua.ValueRank.Scalar)


def _engineering_units(unit: str) -> ua.EUInformation:
    code = int.from_bytes(_UNIT_CODES[unit].encode()) if unit in _UNIT_CODES else -1
    name = ua.LocalizedText(unit)
    return ua.EUInformation("http://www.opcfoundation.org/UA/units/un/cefact", code, name, name)


def _reference(path: Path) -> ua.NodeId:
    return ua.NodeId(ua.Int32(ObjectIds.Organizes if len(path) == 1 else ObjectIds.HasComponent))


def _far(node: ua.NodeId) -> ua.ExpandedNodeId:
    return ua.ExpandedNodeId(node.Identifier, node.NamespaceIndex)


async def _add(server: Server, path: Path, attributes: Any, kind: Any, reference: ua.NodeId) -> None:
    attributes.DisplayName = ua.LocalizedText(path[-1])
    item: Any = ua.AddNodesItem(ReferenceTypeId=reference, NodeAttributes=attributes)
    item.ParentNodeId = node_id(path[:-1])
    item.RequestedNewNodeId = node_id(path)
    item.TypeDefinition = ua.NodeId(kind)
    item.BrowseName = ua.QualifiedName(path[-1], 0 if kind == ObjectIds.PropertyType else NAMESPACE)
    item.NodeClass = ua.NodeClass.Object if kind == ObjectIds.BaseObjectType else ua.NodeClass.Variable
    (result,) = await server.iserver.isession.add_nodes([item])
    result.StatusCode.check()
