"""The units that a server gives its nodes, in their EngineeringUnits property (OPC 10000-8, 5.3.2)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from asyncua import ua
from asyncua.ua.object_ids import ObjectIds

from plantwatch.connectors.opcua.parts import FieldPath
from plantwatch.connectors.opcua.session import UNSUPPORTED, Session, local_id
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox

PROPERTY = "EngineeringUnits"


class Units:
    """Tells the inbox, which holds them against the config."""

    def __init__(self, session: Session, wanted: Wanted, inbox: Inbox) -> None:
        self._session, self._wanted, self._inbox = session, wanted, inbox
        self._properties: dict[int, ua.NodeId] = {}  # by item
        self._told: dict[int, str | None] = {}
        self._applies = np.array([bool(each.signal.unit) for each in wanted.bindings], bool)  # [signals]
        self._applies[[signal for signal, path in wanted.paths.items() if not _has_nodes_unit(path)]] = False
        self._checked = set(wanted.item_of[self._applies].tolist())

    @property
    def items(self) -> list[int]:
        """Those that have a unit on both sides."""
        return list(self._properties)

    async def find(self, nodes: Mapping[int, ua.NodeId]) -> None:
        """Look up the units of these items, before their values are used."""
        items = [item for item in nodes if item in self._checked]
        found = await _find_properties(self._session, {item: nodes[item] for item in items})
        for item in items:
            if item in found:
                self._properties[item] = found[item]
            else:
                self._properties.pop(item, None)
                self._tell(item, None)
        await self.read(items)

    async def read(self, items: Sequence[int]) -> list[int]:
        """Read their units again, and return the items whose unit has changed."""
        items = [item for item in items if item in self._properties]
        values = await self._session.values([self._properties[item] for item in items])
        units = {item: unit_text(value) for item, value in zip(items, values, strict=True) if value is not None}
        changed = [item for item, unit in units.items() if item not in self._told or unit != self._told[item]]
        for item in changed:
            self._tell(item, units[item])
        return changed

    def _tell(self, item: int, unit: str | None) -> None:
        self._told[item] = unit
        for signal in self._wanted.signals_of(item):
            if self._applies[signal]:
                self._inbox.announce_unit(signal, self._wanted.bindings[signal], unit)


async def read_units(session: Session, wanted: Wanted, nodes: Mapping[int, ua.NodeId]) -> dict[int, str]:
    """By signal, for those of these items that the server gives one."""
    found = await _find_properties(session, nodes)
    units = zip(found, map(unit_text, await session.values(list(found.values()))), strict=True)
    return {
        signal: unit
        for item, unit in units
        for signal in wanted.signals_of(item)
        if unit and _has_nodes_unit(wanted.paths.get(signal, ()))
    }


def _has_nodes_unit(path: FieldPath) -> bool:
    """A node's unit is that of an array's elements, but not of a structure's members."""
    return all(step.isdecimal() for step in path)


async def _find_properties(session: Session, nodes: Mapping[int, ua.NodeId]) -> dict[int, ua.NodeId]:
    has_property = ua.NodeId(ua.Int32(ObjectIds.HasProperty))
    forward: Any = False  # as IsInverse, which asyncua sets by default
    step = ua.RelativePathElement(has_property, forward, TargetName=ua.QualifiedName(PROPERTY))
    paths = [ua.BrowsePath(node, ua.RelativePath([step])) for node in nodes.values()]
    try:
        results = await session.in_chunks("translate", session.services.translate_browsepaths_to_nodeids, paths)
    except (*UNSUPPORTED, ua.uaerrors.BadUserAccessDenied):
        return {}
    return {item: local_id(each.Targets[0].TargetId) for item, each in zip(nodes, results, strict=True) if each.Targets}


def unit_text(value: Any) -> str | None:
    if isinstance(value, ua.EUInformation):
        text: str | None = value.DisplayName.Text
        return text
    return value if isinstance(value, str) else None
