"""Unpack a server's own structures by the definitions that it publishes (OPC 10000-3, 8.48; OPC 10000-6, 5.2).

asyncua can make classes of those, but keeps them for the whole process by node id, where two servers' would collide.
"""

import math
from typing import Any

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import struct_from_binary, unpack_uatype, unpack_uatype_array

from plantwatch.connectors.opcua.session import UNSUPPORTED, Session, local_id
from plantwatch.values.errors import UserError

# How a data type is encoded: as a built-in type, by a definition, or as one of asyncua's standard classes.
Layout = ua.VariantType | ua.StructureDefinition | type | None

_BUILT_IN = {ua.NodeId(ua.Int32(number)): ua.VariantType(number) for number in range(1, 26)} | {
    ua.NodeId(ua.Int32(ObjectIds.Number)): ua.VariantType.Variant,
    ua.NodeId(ua.Int32(ObjectIds.Integer)): ua.VariantType.Variant,
    ua.NodeId(ua.Int32(ObjectIds.UInteger)): ua.VariantType.Variant,
    ua.NodeId(ua.Int32(ObjectIds.Enumeration)): ua.VariantType.Int32,
}
_UNIONS = ua.StructureType.Union, ua.StructureType.UnionWithSubtypedValues
_SUBTYPED = ua.StructureType.StructureWithSubtypedValues, ua.StructureType.UnionWithSubtypedValues


class Unreadable(Exception):
    """Why a value, or a part of it, gives no number."""


class NewEncoding(Exception):
    """Pass `encoding` to `Structures.learn`, and try again."""

    def __init__(self, encoding: ua.NodeId) -> None:
        self.encoding = encoding


class Structures:
    """Those of one session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._types: dict[ua.NodeId, ua.NodeId | None] = {}  # the data type of each encoding
        self._layouts: dict[ua.NodeId, Layout] = dict(_BUILT_IN)  # by data type

    def members(self, packed: ua.ExtensionObject) -> dict[str, Any]:
        if packed.Body is None:
            raise Unreadable("it holds an empty structure")
        if packed.TypeId not in self._types:
            raise NewEncoding(packed.TypeId)
        data = Buffer(packed.Body)
        try:
            members = self._unpack(self._types[packed.TypeId], data)
        except (ua.uaerrors.UaError, ValueError, LookupError, RecursionError):
            members = None
        if not isinstance(members, dict) or len(data):
            raise Unreadable("its structure does not fit the definition that the server gives")
        return members

    async def learn(self, encoding: ua.NodeId, variable: ua.NodeId) -> None:
        """Find the layout of a structure that was met in this variable."""
        data_type = await self._parent(encoding, ObjectIds.HasEncoding)
        if data_type is None:  # a small server has no nodes for its encodings
            (declared,) = await self._session.values([variable], AttributeIds.DataType)
            layout = await self._learn_type(declared) if declared else None
            if isinstance(layout, ua.StructureDefinition) and layout.DefaultEncodingId == encoding:
                data_type = declared
        else:
            await self._learn_type(data_type)
        self._types[encoding] = data_type

    async def verify(self) -> None:
        """Raise if a definition has changed, as a download to a PLC may do under a live session."""
        known = {key: each for key, each in self._layouts.items() if isinstance(each, ua.StructureDefinition)}
        if await self._session.values(list(known), AttributeIds.DataTypeDefinition) != list(known.values()):
            raise UserError("the server has changed the definition of a structure")

    async def _learn_type(self, data_type: ua.NodeId, within: tuple[ua.NodeId, ...] = ()) -> Layout:
        """`within` are the types that wait for this one; a structure may hold its own kind."""
        if data_type not in self._layouts and data_type not in within:
            self._layouts[data_type] = await self._find_layout(data_type, (*within, data_type))
        return self._layouts.get(data_type)

    async def _find_layout(self, data_type: ua.NodeId, within: tuple[ua.NodeId, ...]) -> Layout:
        if data_type.NamespaceIndex == 0 and data_type in ua.extension_objects_by_datatype:
            standard: type = ua.extension_objects_by_datatype[data_type]
            return standard
        (definition,) = await self._session.values([data_type], AttributeIds.DataTypeDefinition)
        if isinstance(definition, ua.StructureDefinition):
            if await self._session.values([data_type], AttributeIds.IsAbstract) == [True]:
                return ua.VariantType.ExtensionObject
            for field in definition.Fields or ():
                await self._learn_type(field.DataType, within)
            return definition
        # Any other type is encoded as the built-in one that it stems from.
        parent = await self._parent(data_type, ObjectIds.HasSubtype)
        layout = await self._learn_type(parent, within) if parent else None
        return layout if isinstance(layout, ua.VariantType) and layout != ua.VariantType.ExtensionObject else None

    async def _parent(self, node: ua.NodeId, reference: Any) -> ua.NodeId | None:
        wanted = ua.BrowseDescription(node, ua.BrowseDirection.Inverse, ua.NodeId(reference))
        try:
            (result,) = await self._session.services.browse(ua.BrowseParameters(NodesToBrowse=[wanted]))
        except (*UNSUPPORTED, ua.uaerrors.BadUserAccessDenied):
            return None
        return local_id(result.References[0].NodeId) if result.References else None

    def _unpack(self, data_type: ua.NodeId | None, data: Any) -> Any:
        layout = self._layouts.get(data_type) if data_type else None
        if layout is None:
            raise Unreadable("the server gives no definition of its structure; read the members' own nodes")
        if isinstance(layout, ua.VariantType):
            return unpack_uatype(layout, data)
        if isinstance(layout, type):
            return struct_from_binary(layout, data)
        subtyped = layout.StructureType in _SUBTYPED
        fields = _present(layout, data)
        return {str(field.Name): self._field(field, data, subtyped and field.IsOptional) for field in fields}

    def _field(self, field: ua.StructureField, data: Any, any_subtype: bool) -> Any:
        def one() -> Any:
            if not any_subtype:
                return self._unpack(field.DataType, data)
            layout = self._layouts.get(field.DataType)
            is_simple = isinstance(layout, ua.VariantType) and layout != ua.VariantType.ExtensionObject
            return unpack_uatype(ua.VariantType.Variant if is_simple else ua.VariantType.ExtensionObject, data)

        if field.ValueRank < 0:
            return one()
        if field.ValueRank > 1:
            sizes = unpack_uatype_array(ua.VariantType.Int32, data) or [0]
        else:
            sizes = [unpack_uatype(ua.VariantType.Int32, data)]
        count = math.prod(max(size, 0) for size in sizes)
        if count > len(data):
            raise ValueError("more elements than bytes")
        elements = [one() for _ in range(count)]
        for size in reversed(sizes[1:]) if count else ():
            elements = [elements[start : start + size] for start in range(0, len(elements), size)]
        return elements


def _present(definition: ua.StructureDefinition, data: Any) -> list[ua.StructureField]:
    """The fields that this value has. A union or a structure with optional fields begins by saying which."""
    fields = definition.Fields or []
    if definition.StructureType in _UNIONS:
        chosen = unpack_uatype(ua.VariantType.UInt32, data)
        return [fields[chosen - 1]] if chosen else []
    if definition.StructureType == ua.StructureType.StructureWithOptionalFields:
        mask = unpack_uatype(ua.VariantType.UInt32, data)
        optional = [field for field in fields if field.IsOptional]
        absent = [field for bit, field in enumerate(optional) if not mask >> bit & 1]
        return [field for field in fields if field not in absent]
    return fields
