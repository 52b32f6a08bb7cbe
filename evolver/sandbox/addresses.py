"""Spells `host:port`, and tells when two spellings mean the same place."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def address(host: str, port: int | str) -> str:
    """Returns `host:port`. The path of a Unix socket has no port, and stays as it is."""
    if host.startswith(("/", "@")):
        return host
    host = host.lower().removesuffix(".") or "localhost"
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


def address_of_url(url: str) -> str | None:
    """None for text that is no HTTP URL."""
    if not url.lower().startswith(("http://", "https://")):
        return None
    try:
        parts = urlsplit(url)
        return address(parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme])
    except ValueError:
        return None


def canonical_addresses(urls: Iterable[str]) -> set[str]:
    """Of those that are HTTP URLs."""
    return {canonical(found) for found in map(address_of_url, urls) if found}


@lru_cache(maxsize=1024)
def canonical(spelled: str) -> str:
    """Every way to say "this machine" becomes `localhost`."""
    host, _, port = spelled.rpartition(":")
    return f"localhost:{port}" if host and _is_loopback(host.strip("[]")) else spelled


def loopback_port(spelled: str) -> int | None:
    """None for another machine's address."""
    host, _, port = canonical(spelled).rpartition(":")
    return int(port) if host == "localhost" and port.isdecimal() else None


def _is_loopback(host: str) -> bool:
    if host in ("localhost", "ip6-localhost", "localhost.localdomain") or host.endswith(".localhost"):
        return True
    try:
        number = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return False
    return number.is_loopback or number.is_unspecified
