"""The source and the commands against node-opcua's server."""

import base64
import re
import tomllib

import pytest
from typer.testing import CliRunner

from plantwatch.cli.browse import browse_command
from plantwatch.cli.cert import app as cert
from plantwatch.connectors.opcua import certificates
from plantwatch.values.errors import UserError
from tests.daemon.connectors.opcua.watch import Watch
from tests.support import plantwatch
from tests.support.opcua import node_server

MANY = {f"n{index}": index for index in range(25)}
LIMITS = {"maxMonitoredItemsPerCall": 4, "maxNodesPerRead": 5, "maxNodesPerBrowse": 3}


def run_cert(*arguments):
    return CliRunner().invoke(cert, list(map(str, arguments)), catch_exceptions=False).output


def encoded(folder):
    return base64.b64encode((folder / "plantwatch.der").read_bytes()).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    capabilities = {"operationLimits": LIMITS, "maxMonitoredItemsPerSubscription": 10}
    with node_server(tmp_path_factory.mktemp("node"), {"edge": "pässword"}, capabilities) as server:
        server.order("set", values=MANY)
        yield server


@pytest.fixture(scope="module")
def trusting(server, tmp_path_factory):
    """A certificate folder that the server trusts, and that trusts the server."""
    folder = tmp_path_factory.mktemp("certificates")
    run_cert("new", "--certificates", folder)
    server.order("trust", certificate=encoded(folder))
    fingerprint = re.search(r"fingerprint +(\w+)", run_cert("show", server.url))[1]
    run_cert("trust", server.url, "--fingerprint", fingerprint, "--certificates", folder)
    return folder


def watch_for(server, tmp_path, nodes="a", **source):
    return Watch(tmp_path, server.url, nodes, **{"timeout": "3s"} | source)


@pytest.mark.parametrize(
    ("security", "policy", "mode", "chosen"),
    [
        ("sign_and_encrypt", None, "SignAndEncrypt", "Aes256_Sha256_RsaPss"),
        ("sign_and_encrypt", "Basic256Sha256", "SignAndEncrypt", "Basic256Sha256"),
        ("sign", "Aes128Sha256RsaOaep", "Sign", "Aes128_Sha256_RsaOaep"),
    ],
)
async def test_values_flow_with_each_kind_of_security(server, trusting, tmp_path, security, policy, mode, chosen):
    (tmp_path / "password").write_text("pässword\n", encoding="utf-8")
    source = {"security": security, "certificates": trusting, "username": "edge", "password_file": "password"}
    server.order("set", values={"a": 1})
    async with watch_for(server, tmp_path, **source, **{"policy": policy} if policy else {}) as watch:
        await watch.shows(a=1)
        server.order("set", values={"a": 2}, status="UncertainSubNormal")
        await watch.shows(a="uncertain_input")
        token = "UserNameIdentityToken"
        (session,) = server.order("sessions")
        assert session.items() > {"mode": mode, "policy": chosen, "token": token, "subscriptions": 1}.items()
    assert server.order("sessions") == []
    assert not {"WriteRequest", "CallRequest"} & set(server.order("requests"))
    assert "PublishRequest" in server.order("requests")


async def test_a_user_certificate(server, trusting, tmp_path):
    run_cert("new", "--certificates", tmp_path / "user")
    server.order("trust", certificate=encoded(tmp_path / "user"), user=True)
    user = {"user_certificate": "user/plantwatch.der", "user_key": "user/plantwatch.key"}
    async with watch_for(server, tmp_path, ["n1"], security="sign_and_encrypt", certificates=trusting, **user) as watch:
        await watch.shows(n1=1)
        assert server.order("sessions")[0]["token"] == "X509IdentityToken"


async def test_each_refusal_gives_the_next_step_until_values_flow(server, tmp_path):
    folder = tmp_path / "certificates"
    run_cert("new", "--certificates", folder)
    async with watch_for(server, tmp_path, ["n1"], security="sign_and_encrypt", certificates=folder) as watch:
        await watch.says("is not trusted")
        assert server.order("sessions") == []
        plantwatch(*watch.inbox.detail.partition("run: plantwatch ")[2].split())
        await watch.says(f"; trust {folder}/plantwatch.der on the server")
        server.order("trust", certificate=encoded(folder))
        await watch.shows(n1=1)


async def test_a_wrong_password_is_reported_and_not_shown(server, trusting, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DCS_PASSWORD", "hunter2")
    source = {"security": "sign", "certificates": trusting, "username": "edge", "password_env": "DCS_PASSWORD"}
    async with watch_for(server, tmp_path, **source) as watch:
        await watch.says('refused user "edge"')
        assert "hunter2" not in caplog.text


async def test_an_expired_certificate_is_refused_unless_allowed(server, trusting, tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "is_current", lambda _: False)
    async with watch_for(server, tmp_path, ["n1"], security="sign", certificates=trusting) as watch:
        await watch.says("is valid only from")
    async with watch_for(server, tmp_path, ["n1"], security="sign", certificates=trusting, allow_expired=True) as watch:
        await watch.shows(n1=1)


async def test_a_policy_that_is_not_offered_is_not_replaced_by_another(server, trusting, tmp_path):
    async with watch_for(server, tmp_path, security="sign", certificates=trusting, policy="Basic256") as watch:
        await watch.says('does not offer security "sign" with Basic256; set "security" and "policy" to one of: none, ')


async def test_its_limits_are_kept_and_a_node_made_again_resumes(server, tmp_path):
    server.order("set", values={"a": 1})
    async with watch_for(server, tmp_path, [*MANY, "a"]) as watch:
        await watch.shows(**MANY, a=1)
        sessions = server.order("sessions")
        assert sessions[0]["subscriptions"] == 3
        server.order("delete", name="a")
        await watch.shows(a="bad_input")
        server.order("set", values={"a": 2})
        await watch.shows(**MANY, a=2)
        server.order("set", values={"a": 3})
        await watch.shows(a=3)
        assert server.order("sessions") == sessions


def test_browse_prints_lines_that_are_a_config(server, trusting, capsys):
    browse_command(server.url, security="sign_and_encrypt", certificates=str(trusting))
    printed = capsys.readouterr().out
    signals = tomllib.loads(printed)
    assert signals.keys() - {"a"} == MANY.keys()
    assert signals["n7"] == {"source": "dcs", "node": "nsu=urn:plant;s=n7", "unit": "°C"}
    assert "# Plant/n7: 7 Good\n" in printed


def test_a_certificate_from_the_network_is_trusted_only_by_its_fingerprint(server, tmp_path):
    with pytest.raises(UserError, match="give it as --fingerprint"):
        run_cert("trust", server.url, "--certificates", tmp_path)
    with pytest.raises(UserError, match="nothing was trusted"):
        run_cert("trust", server.url, "--fingerprint", "AB" * 20, "--certificates", tmp_path)
    assert not list(tmp_path.iterdir())
    assert re.search("trusted +no", run_cert("show", server.url, "--certificates", tmp_path))
