"""Node ids, settings, certificates and browsing: what a user meets before any value flows."""

import asyncio
import stat
import tomllib
import uuid

import pytest
from asyncua import ua
from asyncua.server.internal_session import InternalSession
from cryptography.hazmat.primitives import serialization

from plantwatch.cli import cert
from plantwatch.cli.browse import browse_command
from plantwatch.connectors.opcua import certificates, trust
from plantwatch.connectors.opcua.endpoints import check_url
from plantwatch.connectors.opcua.nodes import format_node, parse_node
from plantwatch.connectors.source import SourceSettings
from plantwatch.values import settings
from plantwatch.values.errors import UserError
from tests.support import free_port
from tests.support.opcua import Plant

NAMESPACES = ["http://opcfoundation.org/UA/", "urn:server", "urn:odd;50%"]


@pytest.mark.parametrize("identifier", [70_000, 'a;ns=1;b="c"', b"\x00\xff", uuid.UUID(int=7)])
@pytest.mark.parametrize("namespace", [0, 2, 9])
def test_a_node_id_reads_back_as_it_was_written(identifier, namespace):
    node = ua.NodeId(identifier, namespace)
    assert parse_node(format_node(node, NAMESPACES)).resolve(NAMESPACES) == node


@pytest.mark.parametrize("text", ["", "Tag", "n=2;s=T", "ns=2;", "ns=70000;i=1", "i=-1", "i=4294967296", "g=x", "b=!"])
def test_a_mistyped_node_id_is_refused(text):
    with pytest.raises(UserError, match="is not an OPC UA node id"):
        parse_node(text)


def test_the_port_is_4840_unless_given():
    assert check_url("opc.tcp://plc/path") == "opc.tcp://plc:4840/path"
    assert check_url("opc.tcp://[::1]:1") == "opc.tcp://[::1]:1"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"security": None}, '"security" is missing'),
        ({"security": "sign"}, 'needs "certificates"'),
        ({"security": "sign", "certificates": "nowhere"}, "make it with: plantwatch cert new --certificates nowhere"),
        ({"policy": "Basic256Sha256"}, "need security"),
        ({"url": "http://plc"}, "is not an OPC UA address"),
        ({"url": "opc.tcp://plc:port"}, "is not an OPC UA address"),
        ({"url": "opc.tcp://me:hunter2@plc"}, "may not hold a login"),
        ({"password_env": "HOME"}, 'needs a "username"'),
        ({"timeout": "0s"}, "timeout must be"),
        ({"audit_rate": 0}, "at least 1"),
    ],
)
def test_a_wrong_source_gets_its_remedy(table, message):
    table = {"kind": "opcua", "url": "opc.tcp://plc", "security": "none"} | table
    with pytest.raises(UserError, match=message) as raised:
        settings.convert({key: value for key, value in table.items() if value is not None}, SourceSettings).login()
    assert "hunter2" not in str(raised.value)


def test_our_key_is_private_and_is_not_replaced_unasked(tmp_path):
    cert.new(tmp_path, host=["edge1", "10.0.0.7"])
    first = certificates.own_identity(tmp_path).certificate
    assert certificates.application_uri(first) == "urn:edge1:plantwatch"
    assert stat.S_IMODE((tmp_path / "plantwatch.key").stat().st_mode) == 0o600
    with pytest.raises(UserError, match="--force"):
        cert.new(tmp_path)
    with pytest.raises(UserError, match="cannot make a certificate"):
        cert.new(tmp_path, host=["bücher"], force=True)
    assert certificates.own_identity(tmp_path).certificate == first
    cert.new(tmp_path, force=True)
    (tmp_path / "plantwatch.der").write_bytes(certificates.der(first))
    with pytest.raises(UserError, match="not the RSA key of"):
        certificates.own_identity(tmp_path)


def test_a_certificate_file_is_trusted_in_either_format(tmp_path):
    theirs = certificates.create_identity(tmp_path / "theirs", ["plc"], "plant", 1)
    (tmp_path / "plc.crt").write_bytes(theirs.public_bytes(serialization.Encoding.PEM))
    with pytest.raises(trust.Untrusted):
        trust.check(tmp_path, [theirs])
    cert.trust(str(tmp_path / "plc.crt"), folder=tmp_path)
    trust.check(tmp_path, [theirs])
    with pytest.raises(UserError, match="not a certificate in DER or PEM format"):
        cert.trust(str(tmp_path / "theirs/plantwatch.key"), folder=tmp_path)


async def test_browse_follows_pages_and_keeps_odd_names_as_text(monkeypatch, capsys):
    browse = InternalSession.browse

    async def two_a_page(self, parameters):
        parameters.RequestedMaxReferencesPerNode = 2
        return await browse(self, parameters)

    names = ['"DB1"."T"\n[x]', "a.b", "a b", "温度"]
    async with Plant(dict.fromkeys(names, 1.5) | {"text": "on"}) as plant:
        monkeypatch.setattr(InternalSession, "browse", two_a_page)
        await asyncio.to_thread(browse_command, plant.url, source="plc")
    signals = tomllib.loads(capsys.readouterr().out)
    assert sorted(each["node"] for each in signals.values()) == sorted(f"nsu=urn:plant;s={name}" for name in names)


async def test_browse_sends_no_password_unsecured_unless_told_to(tmp_path):
    cert.new(tmp_path)
    async with Plant() as plant:
        with pytest.raises(UserError, match='does not offer security "sign_and_encrypt"'):
            await asyncio.to_thread(browse_command, plant.url, username="me", certificates=str(tmp_path))


@pytest.mark.parametrize(
    ("scheme", "message"), [("opc.tcp", "Connection refused"), ("mqtt", "refused"), ("http", "must begin with")]
)
def test_browse_says_why_it_cannot(scheme, message):
    with pytest.raises(UserError, match=message):
        browse_command(f"{scheme}://127.0.0.1:{free_port()}")
