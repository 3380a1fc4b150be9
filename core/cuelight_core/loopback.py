"""Tells this machine's own callers from a web page that its browser happens to show."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def is_local_caller(host_header: str, origin_header: str) -> bool:
    """A page on another site shows in `Origin`; one that rebinds its name to 127.0.0.1 shows in `Host`."""
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    return is_loopback(host) and origin_header in ("", f"http://{host_header}")
