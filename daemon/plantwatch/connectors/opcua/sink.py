"""Results as read-only variables on our own OPC UA server."""

import asyncio
import ipaddress
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.server.server import Server

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.opcua import certificates, layout
from plantwatch.connectors.opcua.security import Security, check_folder
from plantwatch.connectors.opcua.server import read_only_server
from plantwatch.connectors.passwords import read_password
from plantwatch.connectors.sink import SinkSettings
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.engine.results import Results, shorten
from plantwatch.engine.task import Batch
from plantwatch.values.errors import UserError, at
from plantwatch.values.settings import Settings, split_address
from plantwatch.values.times import to_datetime

RETRY_SECONDS = 10
_CODES = {  # any other reason is plain Good, Uncertain or Bad
    Reason.LATE: "UncertainLastUsableValue",
    Reason.FILLED: "UncertainSubstituteValue",
    Reason.UNCERTAIN_INPUT: "UncertainSubNormal",
    Reason.SUSPECT_SENSOR: "UncertainSensorNotAccurate",
    Reason.GAP: "BadNoData",
    Reason.WARMING_UP: "BadWaitingForInitialData",
    Reason.MODEL_ERROR: "BadInternalError",
    Reason.EXPIRED: "BadTimeout",
    Reason.STALE: "BadNoCommunication",
    Reason.FROZEN: "BadSensorFailure",
    Reason.CLOCK_SKEW: "BadInvalidTimestamp",
    Reason.BAD_INPUT: "BadSensorFailure",
    Reason.LINK_DOWN: "BadNoCommunication",
    Reason.NOT_APPLICABLE: "BadOutOfService",
}
STATUS = {reason.value: ua.StatusCode(_CODES.get(reason, reason.quality.title())) for reason in Reason}
_GOOD, _NULL = ua.StatusCode(), ua.StatusCode("BadNoData")


class Password(Settings, frozen=True, kw_only=True):
    password_file: Path | None = None
    password_env: str | None = None


class OpcUaSinkSettings(SinkSettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:4841"
    security: Security = "none"
    certificates: Path | None = None
    users: dict[str, Password] = {}
    trusted_clients_only: bool = False
    allow_insecure: bool = False

    def __post_init__(self) -> None:
        host, _ = self.address
        check_folder(self.security, self.certificates)
        secured = self.security != "none"
        if self.trusted_clients_only and not secured:
            raise UserError('"trusted_clients_only" needs security = "sign" or "sign_and_encrypt"')
        if not (_is_loopback(host) or (secured and self.users) or self.allow_insecure):
            raise UserError(
                f'listening on {host} needs security = "sign_and_encrypt" and "users"; '
                'or set "allow_insecure" to let the whole network read the results'
            )

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)

    def check_names(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            for name in layout.DETAILS.keys() & {field.name for field in batch.fields}:
                raise UserError(
                    f'monitor {batch.name} has an output "{name}", which names a detail of every result; rename it'
                )

    def create(self, name: str, link: Link, context: Context) -> "OpcUaSink":
        passwords = {}
        for user, where in self.users.items():
            with at(f"users.{user}"):
                if not (password := read_password(where.password_file, where.password_env)):
                    raise UserError('give a password by "password_file" or "password_env"')
            passwords[user] = password
        if self.security != "none" and self.certificates:
            certificates.own_identity(self.certificates)
        return OpcUaSink(self, passwords, link)


class _Targets(NamedTuple):
    """Where one batch's results go."""

    nodes: list[list[ua.NodeId]]  # [assets][variables, then details]
    variables: list[layout.Variable]
    shown: list[tuple[int, str] | None]  # [assets], the verdict and model that the details describe


class OpcUaSink:
    """A server holds current values, so only each batch's newest result waits to be written."""

    def __init__(self, settings: OpcUaSinkSettings, passwords: dict[str, str], link: Link) -> None:
        self._settings, self._passwords, self._link = settings, passwords, link
        self._batches: Sequence[Batch] = ()
        self._waiting: dict[Batch, Results] = {}
        self._wake = asyncio.Event()

    def configure(self, batches: Sequence[Batch]) -> None:
        self._batches = list(batches)
        self._waiting = {batch: self._waiting[batch] for batch in batches if batch in self._waiting}
        self._wake.set()

    def publish(self, results: Results) -> None:
        if self._link.up and (unsent := self._waiting.get(results.batch)) and not unsent.repeat:
            self._link.count("dropped", "results come faster than they can be served", len(results.batch.assets))
        self._waiting[results.batch] = results
        self._wake.set()

    async def run(self) -> None:
        settings = self._settings
        folder = settings.certificates or certificates.DEFAULT_FOLDER
        while True:
            server = await read_only_server(
                *settings.address, settings.security, folder, self._passwords, settings.trusted_clients_only
            )
            await server.register_namespace(layout.NAMESPACE_URI)
            try:
                await self._serve(server)
            except OSError as error:
                self._link.set_down(f'cannot listen on {settings.listen} ({error.strerror}); change "listen"')
            await asyncio.sleep(RETRY_SECONDS)

    async def _serve(self, server: Server) -> None:
        batches = self._batches
        shown = await _rearrange(server, {}, batches)  # first, so that no client finds its nodes missing
        targets = {batch: _targets(batch) for batch in batches}
        async with server:
            self._link.set_up()
            while True:
                self._wake.clear()
                if batches is not self._batches:
                    batches = self._batches
                    shown = await _rearrange(server, shown, batches)
                    targets = {batch: _targets(batch) for batch in batches}
                elif self._waiting:
                    results = self._waiting.pop(next(iter(self._waiting)))
                    if results.batch in targets:
                        await _write(server, results, targets[results.batch])
                else:
                    await self._wake.wait()


async def _rearrange(server: Server, old: layout.Layout, batches: Sequence[Batch]) -> layout.Layout:
    """Nodes that stay as they are keep their values and their subscribers."""
    new = layout.layout(batches)
    gone = {path: variable for path, variable in old.items() if path not in new or new[path] != variable}
    for count, (path, variable) in enumerate(reversed(gone.items())):
        await layout.remove(server, path, variable)
        await _breathe(count)
    for count, (path, variable) in enumerate(new.items()):
        if path in gone or path not in old:
            await layout.add(server, path, variable)
            await _breathe(count)
    return new


def _targets(batch: Batch) -> _Targets:
    variables = dict(each for field in batch.fields for each in layout.variables(field))
    paths = [*variables, *((name,) for name in layout.DETAILS)]
    nodes = [[layout.node_id((asset, batch.name, *path)) for path in paths] for asset in batch.assets]
    return _Targets(nodes, list(variables.values()), [None] * len(nodes))


async def _write(server: Server, results: Results, targets: _Targets) -> None:
    batch, time = results.batch, int(results.times[-1])  # 0 before the monitor's first tick
    stamps: tuple[Any, Any] = to_datetime(time) if time else None, datetime.now(UTC)
    write = server.write_attribute_value
    count = len(targets.variables)
    valid_until = ua.DataValue(ua.Variant(to_datetime(time + batch.valid_for)), _GOOD if time else _NULL, *stamps)
    rows = zip(*_columns(results), strict=True) if results.values else [(None,) * count] * len(batch.assets)
    verdicts = results.verdicts[-1]
    for asset, (verdict, reason, row) in enumerate(
        zip(verdicts.tolist(), reason_of(verdicts).tolist(), rows, strict=True)
    ):
        nodes, status, model = targets.nodes[asset], STATUS[reason], results.models[asset]
        bad = status.is_bad()
        for node, variable, value in zip(nodes, targets.variables, row, strict=False):
            if bad or value is None or value != value:  # asyncua drops a null that is not Bad, and keeps the old value
                await write(node, ua.DataValue(None, status if bad else _NULL, *stamps))
            else:
                await write(node, ua.DataValue(ua.Variant(value, variable.type), status, *stamps))
        if targets.shown[asset] != (verdict, model):
            targets.shown[asset] = verdict, model
            for node, text in zip(nodes[count:], (*results.explain(verdict), model), strict=False):
                await write(node, ua.DataValue(ua.Variant(text or ""), _GOOD, *stamps))
        await write(nodes[-1], valid_until)
        await _breathe(asset)


def _columns(results: Results) -> Iterator[list[Any]]:
    """One list for each variable, of a value for each asset."""
    for field in results.batch.fields:
        if field.keys:
            yield from shorten(results.values[field.name][-1].T).tolist()
        elif field.labels and not field.steps:
            yield [", ".join(each) if isinstance(each, list) else each for each in results.column(field)]
        elif field.steps:
            yield results.column(field)
        else:
            yield list(map(float, results.column(field)))


async def _breathe(count: int) -> None:
    """Nothing in asyncua's address space really waits, so the event loop must be given its turn."""
    if count % 100 == 99:
        await asyncio.sleep(0)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
