"""Chooses the proxy for an API server as kubectl does."""

import ipaddress
import os
from contextlib import suppress

from yarl import URL

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(server: str, proxy_url: str | None) -> str | None:
    """The kubeconfig's `proxy-url`, or else the environment's. Raises ValueError for one that cannot be used."""
    source, proxy = "proxy-url", proxy_url
    if not proxy:
        url = URL(server)
        source = f"{url.scheme.upper()}_PROXY"
        proxy = _variable(source)
        if not proxy or _is_direct(url):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
    # The messages leave out the URL, which may hold a password.
    if proxy.lower().startswith("socks"):
        raise ValueError(
            f"{source} names a SOCKS proxy, which gpuquota cannot use; give it an HTTP proxy, "
            "or run kubectl proxy and point a kubeconfig at that"
        )
    with suppress(ValueError):
        if (parsed := URL(proxy)).scheme in ("http", "https") and parsed.host:
            return proxy
    raise ValueError(f"{source} is not a URL such as http://proxy.example.com:3128")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_direct(url: URL) -> bool:
    host = (url.host or "").lower()
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = filter(None, (each.strip().lower() for each in _variable("NO_PROXY").split(",")))
    return any(_covers(entry, host, address, url.port) for entry in entries)


def _address(text: str) -> _Address | None:
    try:
        return ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        return None


def _covers(entry: str, host: str, address: _Address | None, port: int | None) -> bool:
    """An entry of NO_PROXY is `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        network = ipaddress.ip_network(entry, strict=False)
        return address is not None and address in network
    name, colon, wanted = entry.rpartition(":")
    if not colon:
        name = entry
    elif wanted != str(port):
        return False
    if address:
        return address == _address(name)
    name = name.removeprefix("*") if name.startswith("*.") else name
    # With a leading dot, a domain stands only for the names under it.
    return host.endswith(name) if name.startswith(".") else host == name or host.endswith(f".{name}")
