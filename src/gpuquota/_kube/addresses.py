"""Addresses that users give on the command line."""

from typing import NamedTuple
from urllib.parse import urlsplit

from gpuquota._api.errors import UserError


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, flag: str) -> Address:
    """HOST:PORT. With no host, every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise UserError(f"{flag} must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    return Address(host.strip("[]"), int(port))


def parse_webhook_url(url: str) -> Address:
    try:
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and not (parts.path.strip("/") or parts.query or parts.username):
            return Address(parts.hostname, parts.port or 443)
    except ValueError:
        pass
    raise UserError(f"--webhook-url must be https://HOST:PORT, not {url!r}")
