"""Which server a URL names. A key stays with its origin, so everything must agree on what that is."""

from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def host_of(url: str | None) -> str:
    return urlsplit(url or "").hostname or ""


def origin_of(url: str) -> str:
    """In one spelling: lower case, and without a default port."""
    parts, host = urlsplit(url), host_of(url)
    port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
