"""The certificate folder: our certificate and key, the peers and authorities that we trust, and revocation lists."""

import ipaddress
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from plantwatch.values.errors import UserError, at

DEFAULT_FOLDER = Path("certificates")
CERTIFICATE, KEY, TRUSTED = "plantwatch.der", "plantwatch.key", "trusted"
_SUFFIXES = ".der", ".pem", ".crt", ".cer", ".crl"


@dataclass(frozen=True)
class Credentials:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: rsa.RSAPrivateKey

    def key_der(self) -> bytes:
        return _key_bytes(self.key, serialization.Encoding.DER)


def der(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.DER)


def fingerprint(certificate: x509.Certificate) -> str:
    """The SHA-1 thumbprint in hex, by which OPC UA servers and tools list certificates."""
    return certificate.fingerprint(hashes.SHA1()).hex().upper()


def application_uri(certificate: x509.Certificate) -> str | None:
    uris = (each.value for each in _other_names(certificate) if isinstance(each, x509.UniformResourceIdentifier))
    return next(uris, None)


def hosts(certificate: x509.Certificate) -> list[str]:
    """The names and addresses of the machine that it is for."""
    return [str(each.value) for each in _other_names(certificate) if isinstance(each, x509.DNSName | x509.IPAddress)]


def _other_names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    found = (each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName))
    return [name for names in found for name in names]


def is_current(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc


def validity(certificate: x509.Certificate) -> str:
    return f"{certificate.not_valid_before_utc:%Y-%m-%d %H:%M} to {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"


def read_certificate(path: Path) -> x509.Certificate:
    """Read DER or PEM. Tools save either as .crt or .cer, so the name does not tell."""
    with at(path):
        data = path.read_bytes()
        try:
            return (x509.load_pem_x509_certificate if b"-----BEGIN" in data else x509.load_der_x509_certificate)(data)
        except ValueError:
            raise UserError("not a certificate in DER or PEM format") from None


def read_list(path: Path) -> x509.CertificateRevocationList:
    with at(path):
        data = path.read_bytes()
        try:
            return (x509.load_pem_x509_crl if b"-----BEGIN" in data else x509.load_der_x509_crl)(data)
        except ValueError:
            raise UserError("not a revocation list in DER or PEM format") from None


def is_list(path: Path) -> bool:
    """Whether the file is a revocation list, not a certificate."""
    with at(path):
        return path.suffix.lower() == ".crl" or path.read_bytes().lstrip().startswith(b"-----BEGIN X509 CRL")


def read_identity(certificate_path: Path, key_path: Path) -> Credentials:
    certificate = read_certificate(certificate_path)
    with at(key_path):
        try:
            key = serialization.load_pem_private_key(key_path.read_bytes(), password=None)
        except (ValueError, TypeError):
            raise UserError("not a private key in PEM format without a passphrase") from None
        if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
            raise UserError(f"not the RSA key of {certificate_path}")
    return Credentials(certificate, key)


def own_identity(folder: Path) -> Credentials:
    """The certificate by which servers and clients know this installation."""
    path = folder / CERTIFICATE
    if not path.exists():
        raise UserError(f"{path} does not exist; make it with: plantwatch cert new {folder_option(folder)}")
    identity = read_identity(path, folder / KEY)
    if application_uri(identity.certificate) is None:
        raise UserError(f"{path}: OPC UA needs an application URI among the subject's alternative names")
    return identity


def folder_option(folder: Path) -> str:
    """The option that points a command at `folder`, for messages."""
    return f"--certificates {shlex.quote(str(folder))}"


def create_identity(folder: Path, names: Sequence[str], organization: str, days: int) -> x509.Certificate:
    """Write a self-signed application instance certificate (OPC 10000-6, 6.2.2), good for client and server."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    try:
        certificate = _self_signed(key, names, organization, days)
    except ValueError as error:
        raise UserError(f"cannot make a certificate with these names: {error}") from None
    with at(folder):
        (folder / TRUSTED).mkdir(parents=True, exist_ok=True)
        (folder / KEY).unlink(missing_ok=True)  # so that the new key never inherits looser permissions
        with open(folder / KEY, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_key_bytes(key, serialization.Encoding.PEM))
        (folder / CERTIFICATE).write_bytes(der(certificate))
    return certificate


def signing_request(identity: Credentials) -> bytes:
    """In PEM. It asks an authority for a certificate with the same key, names and uses."""
    request = x509.CertificateSigningRequestBuilder().subject_name(identity.certificate.subject)
    for extension in identity.certificate.extensions:
        if isinstance(extension.value, x509.KeyUsage):
            request = request.add_extension(_usage(signs_itself=False), extension.critical)
        elif not isinstance(extension.value, x509.AuthorityKeyIdentifier):
            request = request.add_extension(extension.value, extension.critical)
    return request.sign(identity.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def read_trusted(folder: Path) -> tuple[list[x509.Certificate], list[x509.CertificateRevocationList]]:
    files = [path for path in (folder / TRUSTED).glob("*") if path.suffix.lower() in _SUFFIXES]
    lists = [path for path in files if is_list(path)]
    return [read_certificate(path) for path in files if path not in lists], list(map(read_list, lists))


def trust(folder: Path, certificate: x509.Certificate) -> Path:
    return _store(folder, certificate.subject, f"{fingerprint(certificate)}.der", der(certificate))


def add_list(folder: Path, revoked: x509.CertificateRevocationList) -> Path:
    """Earlier lists stay, so adding an old one takes no revocation back."""
    ending = f"{revoked.fingerprint(hashes.SHA1()).hex().upper()}.crl"
    return _store(folder, revoked.issuer, ending, revoked.public_bytes(serialization.Encoding.DER))


def _store(folder: Path, owner: x509.Name, ending: str, data: bytes) -> Path:
    names = owner.get_attributes_for_oid(NameOID.COMMON_NAME)
    name = re.sub(r"[^A-Za-z0-9]+", "-", str(names[0].value) if names else "peer")[:64].strip("-")
    path = folder / TRUSTED / f"{name}-{ending}"
    with at(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(".part")  # a running daemon may read the folder at any moment
        part.write_bytes(data)
        part.replace(path)
    return path


def _key_bytes(key: rsa.RSAPrivateKey, encoding: serialization.Encoding) -> bytes:
    return key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _usage(*, signs_itself: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_cert_sign=signs_itself,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )


def _self_signed(key: rsa.RSAPrivateKey, names: Sequence[str], organization: str, days: int) -> x509.Certificate:
    # asyncua's own generator marks the certificate as an authority's, and starts its validity at this very second,
    # which a PLC with a slow clock refuses.
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, f"plantwatch@{names[0]}"[:64]),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, organization),
        ]
    )
    others = [x509.UniformResourceIdentifier(f"urn:{names[0]}:plantwatch"), *map(host_name, names)]
    public = key.public_key()
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName(others), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_itself=True), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]), False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
