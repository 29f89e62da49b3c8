"""A small certificate authority. Keys and certificates are PEM."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class KeyPair(NamedTuple):
    """A certificate and its private key."""

    certificate: bytes
    key: bytes


def new_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def expiry(certificate: bytes) -> datetime:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc


def new_authority(name: str, lifetime: timedelta, key: bytes | None = None) -> KeyPair:
    """With an old key and name, certificates that were issued before stay valid under the new one."""
    key = key or new_key()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    builder = _builder(subject, subject, key, lifetime).add_extension(x509.BasicConstraints(True, 0), critical=True)
    return KeyPair(_sign(builder, key), key)


def issue(authority: KeyPair, name: str, lifetime: timedelta, *, hosts: Sequence[str] = (), group: str = "") -> KeyPair:
    """A server's certificate if it has hosts, and a client's otherwise."""
    key = new_key()
    names = [(NameOID.COMMON_NAME, name), (NameOID.ORGANIZATION_NAME, group)]
    subject = x509.Name([x509.NameAttribute(kind, value) for kind, value in names if value])
    issuer = x509.load_pem_x509_certificate(authority.certificate).subject
    usage = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = _builder(subject, issuer, key, lifetime).add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(list(map(_general_name, hosts))), critical=False)
    return KeyPair(_sign(builder, authority.key), key)


def _private_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the key is not an elliptic-curve key")
    return key


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(subject: x509.Name, issuer: x509.Name, key: bytes, lifetime: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(_private_key(key).public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))  # The API server's clock may be behind ours.
        .not_valid_after(now + lifetime)
    )


def _sign(builder: x509.CertificateBuilder, key: bytes) -> bytes:
    return builder.sign(_private_key(key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
