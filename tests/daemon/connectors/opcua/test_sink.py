"""Our own server, as clients see it."""

import asyncio
import base64
import json
import socket
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256
from asyncua.server.internal_server import InternalServer

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.opcua import certificates
from plantwatch.connectors.opcua.sink import STATUS
from plantwatch.connectors.sink import SinkSettings
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values import settings
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND, from_datetime
from tests.support import free_port, until
from tests.support.opcua import node_peer, share_standard_nodes

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
FIELDS = [
    Field("label", labels=("steady", "leak")),
    Field("probabilities", keys=("steady", "leak")),
    Field("drivers", labels=("P", "T")),
    Field("P", "bar", steps=3),
    Field("to/limit", "s", optional=True),
]


@pytest.fixture(autouse=True)
def quick_start(monkeypatch):
    monkeypatch.setattr(InternalServer, "load_standard_address_space", share_standard_nodes)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The certificate folders of our server and of a client."""
    made = [tmp_path_factory.mktemp("certificates") for _ in range(2)]
    for folder in made:
        certificates.create_identity(folder, ["localhost", "127.0.0.1"], "plantwatch", 1)
    return made


@pytest.fixture
def secured(folders, monkeypatch):
    monkeypatch.setenv("SCADA", "pässword")
    users = {"scada": {"password_env": "SCADA"}, "admin": {"password_env": "SCADA"}}
    return {"security": "sign_and_encrypt", "certificates": str(folders[0]), "users": users}


def make_batch(assets=("u1", "u2"), fields=FIELDS):
    task = SimpleNamespace(id="9f2c", fields=fields)
    return Batch.of(task, assets, "m", valid_for=15 * SECOND, signal_names=[None, "pressure"])


def make_results(batch, *reasons, limit=60.0):
    row = {
        "label": 1,
        "probabilities": [0.25, 0.75],
        "drivers": [1, 0, -1],
        "P": np.float32([0.1, 2, 3]),
        "to/limit": limit,
    }
    values = {name: np.array([[value] * len(reasons)]) for name, value in row.items()}
    verdicts = verdict([reasons], 1)
    return Results(batch, np.array([from_datetime(NOON)]), verdicts, np.ones(verdicts.shape), values)


@asynccontextmanager
async def serving(batch, wait=True, **table):
    table = {"kind": "opcua", "listen": f"127.0.0.1:{free_port()}"} | table
    link = Link("sink")
    sink = settings.convert(table, SinkSettings).create("scada", link, Context(None))
    sink.configure([batch])
    task = asyncio.create_task(sink.run())
    try:
        await until(lambda: link.up or task.done() or not wait)
        yield SimpleNamespace(sink=sink, link=link, url=f"opc.tcp://{table['listen']}")
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def client_of(url, folder=None, username=None, password=None):
    client = Client(url)
    if folder:
        client.application_uri = "urn:localhost:plantwatch"
        identity = certificates.own_identity(folder)
        await client.set_security(SecurityPolicyBasic256Sha256, folder / "plantwatch.der", identity.key_der())
    if username:
        client.set_user(username)
        client.set_password(password)
    return client


async def read(client, path):
    data = await client.get_node(f"ns=2;s={path}").read_data_value(raise_on_bad_status=False)
    return data.Value.Value, data.StatusCode.name


def test_every_status_code_has_the_severity_of_its_reason():
    for reason in Reason:
        assert ("good", "uncertain", "bad")[STATUS[reason].value >> 30] == reason.quality


async def test_node_opcua_sees_the_results_and_cannot_write(tmp_path, folders, secured):
    async with serving(batch := make_batch(), **secured) as served:
        served.sink.publish(make_results(batch, Reason.FILLED, Reason.LINK_DOWN))
        options = {"url": served.url, "folder": tmp_path, "username": "admin", "password": "pässword"}
        options["certificate"] = base64.b64encode((folders[0] / "plantwatch.der").read_bytes()).decode()
        command = node_peer("opcua-client.js", options | {"policy": "Aes256_Sha256_RsaPss"})
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        printed, _ = await process.communicate()
    assert process.returncode == 0, printed
    seen = json.loads(next(line for line in printed.splitlines() if line.startswith(b"@"))[1:])
    assert {path[5:]: each["value"] for path, each in seen.items() if path.startswith("u1/m/")} == {
        "label": "leak",
        "probabilities/steady": 0.25,
        "probabilities/leak": 0.75,
        "drivers": "T, P",
        "P": [0.1, 2, 3],
        "to/limit": 60,
        "_quality": "uncertain",
        "_reason": "filled",
        "_signal": "pressure",
        "_model": "9f2c",
        "_valid_until": "2027-01-02T12:00:15.000Z",
    }
    assert seen["u1/m/P"]["status"] == "UncertainSubstituteValue"
    assert seen["u1/m/to/limit"]["node"] == "u1/m/to%2Flimit"
    assert (seen["u2/m/P"]["value"], seen["u2/m/P"]["status"]) == (None, "BadNoCommunication")
    assert {each["time"] for each in seen.values()} == {"2027-01-02T12:00:00.000Z"}
    assert all("BadUserAccessDenied" in each["write"] for each in seen.values())


async def test_a_value_is_gone_once_it_is_bad_or_null():
    async with serving(batch := make_batch(["u1"])) as served, Client(served.url) as client:
        assert await read(client, "u1/m/label") == (None, "BadWaitingForInitialData")
        served.sink.publish(make_results(batch, Reason.GOOD))
        assert await read(client, "u1/m/to%2Flimit") == (60, "Good")
        served.sink.publish(make_results(batch, Reason.GOOD, limit=np.nan))
        assert await read(client, "u1/m/to%2Flimit") == (None, "BadNoData")
        assert await read(client, "u1/m/label") == ("leak", "Good")
        served.sink.publish(Results.all_bad(batch, from_datetime(NOON), verdict(Reason.EXPIRED)))
        assert await read(client, "u1/m/label") == (None, "BadTimeout")
        assert await read(client, "u1/m/_reason") == ("expired", "Good")
        served.sink.publish(make_results(batch, Reason.GOOD))
        assert await read(client, "u1/m/P") == ([0.1, 2, 3], "Good")
        assert (await client.get_namespace_array())[2] == "urn:plantwatch:results"
        units = await (await client.get_node("ns=2;s=u1/m/P").get_child("0:EngineeringUnits")).read_value()
        assert (units.DisplayName.Text, units.UnitId) == ("bar", 4342098)


async def test_a_reload_removes_what_has_gone_and_keeps_subscribers_to_the_rest():
    async with serving(make_batch()) as served, Client(served.url) as client:
        labels = []
        handler = SimpleNamespace(datachange_notification=lambda node, value, data: labels.append(value))
        subscription = await client.create_subscription(10, handler)
        await subscription.subscribe_data_change(client.get_node("ns=2;s=u1/m/label"))
        served.sink.configure([batch := make_batch(["u1", "u3"], [FIELDS[0], Field("P", "kPa", steps=3)])])
        served.sink.publish(make_results(batch, Reason.GOOD, Reason.GOOD))
        await until(lambda: "leak" in labels)
        assert await read(client, "u3/m/label") == ("leak", "Good")
        assert (await read(client, "u1/m/P/EngineeringUnits"))[0].DisplayName.Text == "kPa"
        for gone in "u2/m/label", "u2/m/P/EngineeringUnits", "u1/m/probabilities/leak":
            assert await read(client, gone) == (None, "BadNodeIdUnknown")
        assets = await client.nodes.objects.get_children()
        assert [each.nodeid.Identifier for each in assets if each.nodeid.NamespaceIndex] == ["u1", "u3"]


@pytest.mark.parametrize("secure", [False, True])
async def test_nobody_can_write_or_become_admin(folders, secured, secure):
    async with serving(make_batch(), **secured if secure else {}) as served:
        with pytest.raises((ua.uaerrors.BadUserAccessDenied, ua.uaerrors.BadIdentityTokenRejected)):
            await (await client_of(served.url, folders[1] if secure else None, "admin", "anything")).connect()
        login = (folders[1], "admin", "pässword") if secure else ()
        async with await client_of(served.url, *login) as client:
            label, services = client.get_node("ns=2;s=u1/m/label"), client.uaclient
            for attempt in (
                lambda: label.write_value("steady"),
                label.set_writable,
                lambda: client.nodes.objects.add_object(2, "mine"),
                lambda: services.delete_nodes(ua.DeleteNodesParameters([ua.DeleteNodesItem(label.nodeid)])),
                lambda: client.nodes.server.call_method(ua.NodeId(ua.ObjectIds.Server_GetMonitoredItems), 1),
            ):
                with pytest.raises(ua.uaerrors.BadUserAccessDenied):
                    await attempt()
            with pytest.raises(ua.uaerrors.BadServiceUnsupported):
                await services.register_server(ua.RegisteredServer(ServerNames=[ua.LocalizedText("other")]))
            assert await read(client, "u1/m/label") == (None, "BadWaitingForInitialData")


async def test_a_secured_server_wants_security_and_a_login_on_every_connection(folders, secured, monkeypatch):
    async with serving(make_batch(), **secured) as served:
        offered = await Client(served.url).connect_and_get_server_endpoints()
        assert {each.SecurityMode for each in offered} == {ua.MessageSecurityMode.SignAndEncrypt}
        with pytest.raises(ua.uaerrors.BadIdentityTokenRejected):
            await (await client_of(served.url, folders[1])).connect()
        async with await client_of(served.url, folders[1], "scada", "pässword") as first:
            second = Client(served.url)  # a client that tries to resume the session on a new, unsecured connection
            await second.connect_sessionless()
            second.uaclient.session.restore_authentication_token(first.uaclient.session.authentication_token)
            with pytest.raises(ua.uaerrors.BadSessionIdInvalid):
                await second.activate_session()
            await second.disconnect_sessionless()
        # A client that goes ahead though no unsecured endpoint is listed.
        monkeypatch.setattr(Client, "find_endpoint", lambda *_: ua.EndpointDescription())
        with pytest.raises(ua.uaerrors.BadUserAccessDenied):
            await (await client_of(served.url, None, "scada", "pässword")).connect()


async def test_only_trusted_clients_if_so_configured(folders, secured, caplog):
    theirs = certificates.own_identity(folders[1]).certificate
    async with serving(make_batch(), **secured, trusted_clients_only=True) as served:
        with pytest.raises(ua.uaerrors.BadUserAccessDenied):
            await (await client_of(served.url, folders[1], "scada", "pässword")).connect()
        assert certificates.fingerprint(theirs) in caplog.text
        certificates.trust(folders[0], theirs)
        async with await client_of(served.url, folders[1], "scada", "pässword") as client:
            assert await read(client, "u1/m/label") == (None, "BadWaitingForInitialData")


async def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with serving(make_batch(), wait=False, listen=f"127.0.0.1:{taken.getsockname()[1]}") as served:
            await until(lambda: "cannot listen on 127.0.0.1" in served.link.detail)


def test_it_is_on_loopback_unless_secured_or_told_otherwise(secured):
    def load(**table):
        return settings.convert({"kind": "opcua"} | table, SinkSettings)

    assert load().address == ("127.0.0.1", 4841)
    assert load(listen="[::1]:4841").address == ("::1", 4841)
    for table in {}, secured | {"users": {}}, secured | {"security": "none"}:
        with pytest.raises(UserError, match='needs security = "sign_and_encrypt" and "users"'):
            load(listen="0.0.0.0:4841", **table)
        assert load(listen="0.0.0.0:4841", allow_insecure=True, **table).address[0] == "0.0.0.0"
    assert load(listen="0.0.0.0:4841", **secured).address[0] == "0.0.0.0"
    with pytest.raises(UserError, match=r"users\.scada: give a password"):
        load(users={"scada": {}}).create("scada", Link("sink"), Context(None))
