"""Whether to trust a peer: by its very certificate, or by an authority that signed it and has not revoked it.

These are the steps of OPC 10000-4, 6.1.3. The folder is read each time, so a change needs no restart.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from plantwatch.connectors.opcua import certificates
from plantwatch.values.errors import UserError

LONGEST_CHAIN = 8


class Untrusted(UserError):
    """Its text follows "the certificate ...". This very class means that nothing in the folder vouches for it."""


class Refused(Untrusted):
    """The folder knows the certificate or its authority, but something speaks against it."""


class OutOfDate(Refused):
    pass


def check(
    folder: Path, sent: Sequence[x509.Certificate], *, host: str | None = None, allow_expired: bool = False
) -> None:
    """Raise `Untrusted` unless we trust `sent[0]`. The others may be its issuers; `host` is where it was met."""
    trusted, lists = certificates.read_trusted(folder)
    chain = _chain(sent[0], [*trusted, *sent[1:]])
    anchor = next((depth for depth, each in enumerate(chain) if each in trusted), None)
    if anchor is None:
        raise Untrusted("is not trusted")

    for depth, (signed, issuer) in enumerate(pairwise(chain)):
        own_lists = [each for each in lists if is_list_of(each, issuer)]
        if any(each.get_revoked_certificate_by_serial_number(signed.serial_number) is not None for each in own_lists):
            whose = f"comes from {_name(signed)}, which " if depth else ""
            raise Refused(f"{whose}was revoked by {_name(issuer)}; it needs a new one")
        if depth < anchor:  # we have only this issuer's word for it
            _check_lists(own_lists, issuer, folder, allow_expired)

    # An authority signs for many machines, and none may pass for another.
    if anchor and host and not _is_for(chain[0], host):
        names = ", ".join(certificates.hosts(chain[0])) or "no host"
        raise Refused(f'is for {names}, not "{host}"; use one of its names in the url, or trust this very certificate')

    for depth, each in enumerate(chain[: anchor + 1]):
        if not (allow_expired or certificates.is_current(each)):
            whose = f"comes from {_name(each)}, which " if depth else ""
            raise OutOfDate(f"{whose}is valid only from {certificates.validity(each)}; renew it")


def is_list_of(revoked: x509.CertificateRevocationList, issuer: x509.Certificate) -> bool:
    key: Any = issuer.public_key()
    return revoked.issuer == issuer.subject and revoked.is_signature_valid(key)


def is_authority(certificate: x509.Certificate, below: int = 0) -> bool:
    """Whether it may sign certificates, with so many other authorities `below` it."""
    extensions = {type(each.value): each.value for each in certificate.extensions}
    constraints = extensions.get(x509.BasicConstraints)
    usage = extensions.get(x509.KeyUsage)
    if not isinstance(constraints, x509.BasicConstraints) or not constraints.ca:
        return False
    if constraints.path_length is not None and below > constraints.path_length:
        return False
    return not isinstance(usage, x509.KeyUsage) or usage.key_cert_sign


def _chain(certificate: x509.Certificate, known: Sequence[x509.Certificate]) -> list[x509.Certificate]:
    """The certificate, its issuer, and so on up as far as they are known."""
    chain = [certificate]
    known = sorted(known, key=certificates.is_current, reverse=True)  # a renewed authority may lie beside its old self
    while len(chain) < LONGEST_CHAIN and chain[-1].issuer != chain[-1].subject:
        issuers = (each for each in known if _has_signed(each, chain[-1]) and is_authority(each, len(chain) - 1))
        if (issuer := next(issuers, None)) is None:
            break
        chain.append(issuer)
    return chain


def _has_signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _check_lists(
    lists: Sequence[x509.CertificateRevocationList], issuer: x509.Certificate, folder: Path, allow_expired: bool
) -> None:
    remedy = f"get its current one and run: plantwatch cert trust FILE {certificates.folder_option(folder)}"
    if not lists:
        raise Refused(f"comes from {_name(issuer)}, whose revocation list is missing; {remedy}")
    due = max(lists, key=lambda each: each.last_update_utc).next_update_utc
    if due and due < datetime.now(UTC) and not allow_expired:
        raise Refused(f"comes from {_name(issuer)}, whose revocation list ran out on {due:%Y-%m-%d}; {remedy}")


def _is_for(certificate: x509.Certificate, host: str) -> bool:
    return str(certificates.host_name(host).value).lower() in map(str.lower, certificates.hosts(certificate))


def _name(certificate: x509.Certificate) -> str:
    return f'"{certificate.subject.rfc4514_string()}"'
