"""`plantwatch cert`: make our OPC UA certificate, and show or trust a peer's."""

import re
import socket
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from cryptography import x509

from plantwatch.connectors.opcua import certificates, connect, endpoints
from plantwatch.connectors.opcua import trust as trusting
from plantwatch.runtime.loop import run_async
from plantwatch.values.config_lines import printable
from plantwatch.values.errors import UserError, at
from plantwatch.values.progress import progress_bar

app = typer.Typer(help="Make our OPC UA certificate, or show and trust a server's.", add_completion=False)

Folder = Annotated[Path, typer.Option("--certificates", help='The folder that the config names as "certificates".')]
Peer = Annotated[str, typer.Argument(metavar="URL|FILE", help="A server's opc.tcp:// address, or a certificate file.")]


@app.command()
def new(
    folder: Folder = certificates.DEFAULT_FOLDER,
    host: Annotated[list[str] | None, typer.Option(help="A name or address of this machine. Repeatable.")] = None,
    organization: Annotated[str, typer.Option(help="Who runs this installation.")] = "plantwatch",
    days: Annotated[int, typer.Option(min=1, max=36_500, help="How long it is valid.")] = 1825,
    force: Annotated[bool, typer.Option("--force", help="Replace the certificate that is there.")] = False,
) -> None:
    """Make the certificate and key by which servers and clients know this installation."""
    path = folder / certificates.CERTIFICATE
    if (path.exists() or (folder / certificates.KEY).exists()) and not force:
        raise UserError(f"{folder} holds a certificate already; --force replaces it, and peers must then trust it anew")
    hosts = host or list(dict.fromkeys([socket.gethostname(), "localhost", "127.0.0.1"]))
    _print(certificates.create_identity(folder, hosts, organization, days))
    print(f'\nWrote {path}. Add it to the server\'s trusted certificates, and set certificates = "{folder}".')


@app.command()
def request(folder: Folder = certificates.DEFAULT_FOLDER) -> None:
    """Write a request for your plant's authority to sign our certificate."""
    path = folder / "plantwatch.csr"
    text = certificates.signing_request(certificates.own_identity(folder))
    with at(path):
        path.write_bytes(text)
    print(f"Wrote {path}. Have it signed, and save the certificate as {folder / certificates.CERTIFICATE}.")


@app.command()
def show(peer: Peer, folder: Folder = certificates.DEFAULT_FOLDER) -> None:
    """Show a certificate, whether we trust it, and the security that its server offers."""
    for chain in _fetch(peer):
        _print(chain[0])
        try:
            trusting.check(folder, chain, host=urlsplit(peer).hostname if "://" in peer else None)
            _line("trusted", "yes")
        except trusting.Refused as refusal:
            _line("trusted", f"no, it {refusal}")
        except trusting.Untrusted:
            _line("trusted", "no")


@app.command()
def trust(
    peer: Peer,
    fingerprint: Annotated[str | None, typer.Option(help="The fingerprint that the server itself shows.")] = None,
    folder: Folder = certificates.DEFAULT_FOLDER,
) -> None:
    """Trust a certificate or an authority, or add a revocation list. A server's fingerprint is compared first."""
    if "://" not in peer and certificates.is_list(Path(peer)):
        _add_list(Path(peer), folder)
        return
    found = [chain[0] for chain in _fetch(peer)]
    if fingerprint is not None:
        wanted = re.sub(r"[\s:]", "", fingerprint).upper()
        if not (matching := [each for each in found if certificates.fingerprint(each) == wanted]):
            actual = ", ".join(map(certificates.fingerprint, found))
            raise UserError(f"{peer} has the fingerprint {actual}, not {wanted}; nothing was trusted")
        found = matching
    for certificate in found:
        _print(certificate)
        if fingerprint is None and "://" in peer:
            if not sys.stdin.isatty():
                raise UserError(
                    "compare the fingerprint with the one that the server shows, and give it as --fingerprint"
                )
            typer.confirm("Does the server itself show this fingerprint?", abort=True)
        print(f"\nTrusted: {certificates.trust(folder, certificate)}")
        if trusting.is_authority(certificate) and not certificates.application_uri(certificate):
            print("It is an authority. What it has signed is trusted once you add its revocation list in the same way.")


def _add_list(path: Path, folder: Path) -> None:
    revoked = certificates.read_list(path)
    trusted, _ = certificates.read_trusted(folder)
    if not any(trusting.is_list_of(revoked, each) for each in trusted):
        issuer = printable(revoked.issuer.rfc4514_string())
        raise UserError(f'{path}: no trusted authority has signed this list; first trust the certificate of "{issuer}"')
    print(f"Added {certificates.add_list(folder, revoked)}, which revokes {len(revoked)}.")


def _fetch(peer: str) -> list[list[x509.Certificate]]:
    """Each certificate, with the issuers that came with it. A server may have one for each policy."""
    if "://" not in peer:
        return [[certificates.read_certificate(Path(peer))]]
    login = connect.Login(url=peer)
    try:
        with progress_bar("asking the server"):
            offered = run_async(endpoints.discover(peer, login.timeout))
    except connect.FAILURES as error:
        raise UserError(connect.explain(error, login)) from None
    _line("security", endpoints.describe_offers(offered))
    found = dict.fromkeys(tuple(endpoints.server_chain(each)) for each in offered if each.ServerCertificate)
    if not found:
        raise UserError(f'{peer} has no certificate; it can only be used with security = "none"')
    return list(map(list, found))


def _print(certificate: x509.Certificate) -> None:
    _line("subject", certificate.subject.rfc4514_string())
    _line("issuer", "itself" if certificate.issuer == certificate.subject else certificate.issuer.rfc4514_string())
    _line("application", certificates.application_uri(certificate) or "none")
    _line("valid", certificates.validity(certificate) + ("" if certificates.is_current(certificate) else " (NOT NOW)"))
    _line("fingerprint", certificates.fingerprint(certificate))


def _line(name: str, text: str) -> None:
    print(f"{name:13}{printable(text)}")
