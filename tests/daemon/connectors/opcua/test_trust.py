"""Separate discovery endpoints, and certificates from a plant's authority."""

import ipaddress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pytest
from asyncua import ua
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import uatcp_to_binary
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from plantwatch.cli import cert
from plantwatch.connectors.opcua import certificates, endpoints, trust
from plantwatch.values.errors import UserError
from tests.daemon.connectors.opcua.watch import Watch
from tests.support.opcua import Plant

NOW, DAY = datetime.now(UTC), timedelta(days=1)


@dataclass
class Party:
    certificate: x509.Certificate
    key: object

    def revokes(self, *parties, until=NOW + DAY):
        builder = x509.CertificateRevocationListBuilder(self.certificate.subject, until - 2 * DAY, until)
        for each in parties:
            entry = x509.RevokedCertificateBuilder(each.certificate.serial_number, NOW - DAY).build()
            builder = builder.add_revoked_certificate(entry)
        return builder.sign(self.key, hashes.SHA256())


def party(name, issuer=None, *, authority=False, below=None, until=NOW + DAY, key=None, host="127.0.0.1"):
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        until - 9 * DAY,
        until,
    ).add_extension(x509.BasicConstraints(authority, below), critical=True)
    if not authority:
        names = [x509.UniformResourceIdentifier(f"urn:{name}"), x509.IPAddress(ipaddress.ip_address(host))]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return Party(builder.sign(issuer.key if issuer else key, hashes.SHA256()), key)


def add(folder, *things):
    """By the command, from PEM."""
    for each in things:
        path = folder / "handed-over.pem"
        path.write_bytes(getattr(each, "certificate", each).public_bytes(serialization.Encoding.PEM))
        cert.trust(str(path), folder=folder)


def verdict(folder, *sent, **options):
    try:
        trust.check(folder, [each.certificate for each in sent], host="127.0.0.1", **options)
    except trust.Untrusted as refusal:
        return str(refusal)
    return "trusted"


@pytest.fixture
def root():
    return party("Plant CA", authority=True)


def test_an_authority_vouches_for_what_it_signed_and_has_not_revoked(tmp_path, root):
    plc, lost = party("plc", root), party("lost", root)
    add(tmp_path, root)
    assert "revocation list is missing" in verdict(tmp_path, plc)
    add(tmp_path, root.revokes(until=NOW - DAY))
    assert "revocation list ran out" in verdict(tmp_path, plc)
    assert verdict(tmp_path, plc, allow_expired=True) == "trusted"
    add(tmp_path, root.revokes(lost), root.revokes(until=NOW - 2 * DAY), lost)
    assert verdict(tmp_path, plc) == "trusted"
    assert 'was revoked by "CN=Plant CA"' in verdict(tmp_path, lost, allow_expired=True)  # though it is on file itself
    assert "is valid only from" in verdict(tmp_path, party("old", root, until=NOW - DAY))
    assert 'is for 10.0.0.9, not "127.0.0.1"' in verdict(tmp_path, party("other", root, host="10.0.0.9"))


def test_a_name_alone_proves_nothing(tmp_path, root):
    namesake, plc = party("Plant CA", authority=True), party("plc", root)
    add(tmp_path, root, root.revokes())
    assert verdict(tmp_path, party("plc", namesake), namesake) == "is not trusted"
    assert verdict(tmp_path, party("child", plc), plc) == "is not trusted"  # a device may not sign
    with pytest.raises(UserError, match="no trusted authority has signed this list"):
        add(tmp_path, namesake.revokes(plc))


def test_a_chain_through_a_second_authority(tmp_path, root):
    site = party("Site CA", root, authority=True, below=0)
    plc, cell = party("plc", site), party("Cell CA", site, authority=True)
    add(tmp_path, root, root.revokes())
    assert verdict(tmp_path, plc) == "is not trusted"
    assert '"CN=Site CA", whose revocation list is missing' in verdict(tmp_path, plc, site)
    add(tmp_path, site, site.revokes())
    assert verdict(tmp_path, plc) == "trusted"
    assert verdict(tmp_path, party("deep", cell), cell) == "is not trusted"
    add(tmp_path, root.revokes(site))
    assert 'comes from "CN=Site CA", which was revoked' in verdict(tmp_path, plc)


def test_a_certificate_on_file_needs_no_list_and_no_matching_name(tmp_path, root):
    plc = party("plc", root, host="10.0.0.9")
    add(tmp_path, plc, root)
    assert verdict(tmp_path, plc) == "trusted"


def test_a_servers_chain_is_split_into_its_certificates(root):
    chain = [party("plc", root).certificate, root.certificate]
    endpoint = ua.EndpointDescription(ServerCertificate=b"".join(map(certificates.der, chain)))
    assert endpoints.server_chain(endpoint) == chain


@pytest.fixture
def plc(tmp_path, root):
    """The server's identity. Ours is signed by the same authority, from the request that the command writes."""
    cert.new(tmp_path)
    cert.request(tmp_path)
    request = x509.load_pem_x509_csr((tmp_path / "plantwatch.csr").read_bytes())
    builder = x509.CertificateBuilder(
        root.certificate.subject,
        request.subject,
        request.public_key(),
        7,
        NOW - DAY,
        NOW + DAY,
        list(request.extensions),
    )
    (tmp_path / "plantwatch.der").write_bytes(certificates.der(builder.sign(root.key, hashes.SHA256())))
    add(tmp_path, root, root.revokes())
    certificates.create_identity(tmp_path / "plc", ["plc"], "plant", 1)
    return party("plc", root, key=certificates.own_identity(tmp_path / "plc").key)


async def test_a_revocation_ends_a_live_session(tmp_path, root, plc):
    async with (
        Plant({"a": 1.0}, identity=(plc.certificate, plc.key)) as plant,
        Watch(tmp_path, plant.url, "a", security="sign_and_encrypt", certificates=tmp_path, timeout="2s") as watch,
    ):
        await watch.shows(a=1)
        add(tmp_path, root.revokes(plc))
        await watch.says("was revoked")
        await watch.shows(a="link_down")


async def test_a_password_is_encrypted_by_the_channels_policy_if_the_login_has_none(tmp_path, monkeypatch, plc):
    tokens, activate = [], InternalSession.activate_session

    def spy(self, parameters, *rest):
        tokens.append(parameters.UserIdentityToken)
        return activate(self, parameters, *rest)

    monkeypatch.setattr(InternalSession, "activate_session", spy)
    (tmp_path / "password").write_text("hunter2")
    login = {"security": "sign", "certificates": tmp_path, "username": "edge", "password_file": "password"}
    async with Plant({"a": 1.0}, identity=(plc.certificate, plc.key), mode="Sign") as plant:
        for token in plant.server.iserver.endpoints[0].UserIdentityTokens:
            token.SecurityPolicyUri = None
        async with Watch(tmp_path, plant.url, "a", timeout="5s", **login) as watch:
            await watch.shows(a=1)
    assert tokens[0].EncryptionAlgorithm and b"hunter2" not in tokens[0].Password


@pytest.mark.parametrize(("security", "mode"), [("none", None), ("sign", "Sign")])
async def test_a_password_is_sent_unencrypted_only_if_the_config_allows(tmp_path, monkeypatch, plc, security, mode):
    passwords, activate = [], InternalSession.activate_session

    def spy(self, parameters, *rest):
        passwords.append(parameters.UserIdentityToken.Password)
        return activate(self, parameters, *rest)

    monkeypatch.setattr(InternalSession, "activate_session", spy)
    (tmp_path / "password").write_text("hunter2")
    login = {"security": security, "certificates": tmp_path, "username": "edge", "password_file": "password"}
    async with Plant({"a": 1.0}, identity=mode and (plc.certificate, plc.key), mode=mode) as plant:
        for token in plant.server.iserver.endpoints[0].UserIdentityTokens:
            token.SecurityPolicyUri = "http://opcfoundation.org/UA/SecurityPolicy#None"
        async with Watch(tmp_path, plant.url, "a", timeout="20s", **login) as watch:
            await watch.says("would get the password unencrypted")
        assert not passwords
        async with Watch(tmp_path, plant.url, "a", timeout="20s", allow_plain_password=True, **login) as watch:
            await watch.shows(a=1)
    assert passwords[0] == b"hunter2"


def act_as_milo(monkeypatch):
    """Without security only /milo/discovery answers, and sessions are at /milo, on a host that only it knows."""
    process, get_endpoints = UaProcessor.process, InternalServer.get_endpoints

    async def by_path(self, header, body):
        unread = bytes(body)
        if header.MessageType == ua.MessageType.Hello:
            self.for_discovery = unread.endswith(b"/milo/discovery")
            allowed = self.for_discovery or unread.endswith(b"/milo")
        else:
            allowed = header.MessageType != ua.MessageType.SecureOpen or (b"#None" in unread) == self.for_discovery
        if allowed:
            return await process(self, header, body)
        error = ua.ErrorMessage(ua.StatusCode(ua.StatusCodes.BadSecurityChecksFailed))
        self._transport.write(uatcp_to_binary(ua.MessageType.Error, error))
        return False

    async def its_own_names(self, *arguments, **options):
        (secured,) = await get_endpoints(self, *arguments, **options)
        url = "opc.tcp://gateway.invalid:12686/milo"
        plain = {"SecurityMode": ua.MessageSecurityMode.None_, "SecurityPolicyUri": "SecurityPolicy#None"}
        return [replace(secured, EndpointUrl=url), replace(secured, EndpointUrl=f"{url}/discovery", **plain)]

    monkeypatch.setattr(UaProcessor, "process", by_path)
    monkeypatch.setattr(InternalServer, "get_endpoints", its_own_names)


@pytest.mark.parametrize("path", ["/milo", "/milo/", "/milo/discovery"])
async def test_a_server_with_a_discovery_endpoint_of_its_own(tmp_path, monkeypatch, plc, path):
    act_as_milo(monkeypatch)
    async with Plant({"a": 1.0}, identity=(plc.certificate, plc.key)) as plant:
        url = plant.url + path
        async with Watch(tmp_path, url, "a", security="sign_and_encrypt", certificates=tmp_path, timeout="5s") as watch:
            await watch.shows(a=1)
        async with Watch(tmp_path, url, "a") as watch:
            await watch.says("one of: sign_and_encrypt (Basic256Sha256)")
