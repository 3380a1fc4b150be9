"""Which headers travel on, and which stop at this hop."""

from multidict import CIMultiDict, CIMultiDictProxy, istr

Headers = CIMultiDict[str]

CREDENTIALS = tuple(map(istr, ("authorization", "x-api-key", "api-key", "x-goog-api-key")))

_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
)
_OURS = ("conversation", "user", "tag", "private", "key", "internal")

STOPPED_UP = tuple(map(istr, (*_HOP_BY_HOP, "host", "expect", *(f"x-cuelight-{name}" for name in _OURS))))
STOPPED_DOWN = tuple(map(istr, _HOP_BY_HOP))

_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def end_to_end(received: CIMultiDictProxy[str], stopped: tuple[str, ...]) -> Headers:
    headers = received.copy()
    if (connection := headers.get("connection", "keep-alive")) != "keep-alive":
        stopped += tuple(name.strip() for name in connection.split(","))
    for name in stopped:
        if name in headers:
            del headers[name]
    return headers


def drop_console_cookies(headers: Headers) -> None:
    """Cookies ignore ports, so a browser that is signed in to the console sends its session here too."""
    for cookies in headers.popall("cookie"):
        kept = [pair for pair in cookies.split(";") if not pair.lstrip().startswith("cuelight_session")]
        if kept:
            headers.add("cookie", ";".join(kept).lstrip())


def only(headers: Headers, names: frozenset[str]) -> Headers:
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() in names])


def without(headers: Headers, *names: str) -> Headers:
    return end_to_end(CIMultiDictProxy(headers), names)


def as_text(value: str) -> str:
    """Node and Python's `http.client` write headers in Latin-1, which aiohttp reads as lone surrogates."""
    return value if value.isascii() else value.translate(_LATIN_1)
