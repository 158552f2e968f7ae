"""Which signals of a config have a history to pull, and from where."""

from collections import defaultdict
from typing import NamedTuple

from plantwatch.config.bindings import Binding
from plantwatch.connectors.opcua.connect import Login
from plantwatch.connectors.opcua.source import OpcUaSettings
from plantwatch.runtime.setup import Setup
from plantwatch.values.errors import UserError, at
from plantwatch_export.terminal import counted, listed


class Group(NamedTuple):
    """Signals of one source, on one clock."""

    source: str
    settings: OpcUaSettings
    login: Login  # of the server that has the history
    offset: int  # added to that server's times
    bindings: list[Binding]  # with their nodes on that server
    first: int  # the number of its first signal, among those of all groups


def find_groups(setup: Setup, notices: list[str]) -> list[Group]:
    """No model is loaded, since there may be none yet."""
    alike = defaultdict(list)
    others = []
    untimed = set()
    for block in setup.blocks:
        for name, signal in block.signals.items():
            source = setup.config.sources.get(signal.source or "")
            if not isinstance(source, OpcUaSettings):
                others += [name] if signal.monitor is None else []
                continue
            for asset in block.names:
                base, offset = source.timing(asset, name)
                alike[str(signal.source), int(offset) if base == "source" else 0].append(Binding(asset, name, signal))
                untimed |= {name} if base != "source" else set()
    if not alike:
        raise UserError('no signal comes from a source of kind "opcua", and only those have a history to pull')
    if others := list(dict.fromkeys(others)):
        notices.append(f"left out {counted(len(others), 'signal')} without an OPC UA source: {listed(others)}")
    if untimed:
        notices.append(f'the times of {listed(sorted(untimed))} are the server\'s, which time = "arrival" distrusts')

    groups = []
    first = 0
    for (name, offset), bindings in alike.items():
        source = setup.config.sources[name]
        assert isinstance(source, OpcUaSettings)
        with at(f"sources.{name}"):
            login = (source.historian or source).login()
            groups.append(Group(name, source, login, offset, list(source.history_bindings(bindings)), first))
        first += len(bindings)
    return groups
