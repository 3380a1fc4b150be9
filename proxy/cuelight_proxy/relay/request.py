"""A client's request, with its headers sorted into those that travel on and those that stop here."""

from collections.abc import AsyncIterator

from cuelight_core.clock import now_ms
from cuelight_core.records.dialog import recognise_api
from cuelight_core.records.ids import mint_id
from cuelight_proxy.capture import Labels
from cuelight_proxy.relay.asgi import Receive, Scope
from cuelight_proxy.relay.refusals import too_large

HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
    | {b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)
CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

_OUR_HEADERS = ("conversation", "user", "tag", "private", "key", "internal")
_STOPPED = frozenset(
    {name.decode() for name in HOP_BY_HOP}
    | {"host", "content-length", "expect"}
    | {f"x-cuelight-{name}" for name in _OUR_HEADERS}
)
_OFF = ("", "0", "false")


class ClientLeft(Exception):
    pass


class Request:
    __slots__ = (
        "api",
        "at_ms",
        "body",
        "headers",
        "id",
        "labels",
        "method",
        "named",
        "path",
        "query",
        "size",
    )

    def __init__(self, scope: Scope) -> None:
        self.at_ms = now_ms()
        self.id = mint_id(self.at_ms)
        self.method: str = scope.get("method", "GET")  # A WebSocket's scope has none.
        self.path: str = scope["raw_path"].decode()
        self.query: str = scope["query_string"].decode(errors="replace")
        self.api = recognise_api(self.method, self.path)
        self.body = b""
        self.size = 0

        headers = [(name.decode(), value.decode(errors="replace")) for name, value in scope["headers"]]
        self.named = named = dict(headers)
        stopped = _STOPPED
        if (connection := named.get("connection", "keep-alive")) != "keep-alive":
            stopped = stopped.union(name.strip() for name in connection.lower().split(","))
        self.headers = [header for header in headers if header[0] not in stopped]
        self.labels = Labels(
            named.get("x-cuelight-conversation", ""),
            named.get("x-cuelight-user", ""),
            named.get("x-cuelight-tag", ""),
            named.get("x-cuelight-private", "").lower() not in _OFF,
            named.get("traceparent", ""),
        )

    @property
    def internal(self) -> bool:
        """A call by the judge or `eval`, which is neither patched nor recorded."""
        return self.named.get("x-cuelight-internal", "") not in _OFF

    @property
    def declared_size(self) -> int:
        return int(self.named.get("content-length", 0))

    @property
    def has_body(self) -> bool:
        return self.declared_size > 0 or "transfer-encoding" in self.named

    @property
    def keys(self) -> list[str]:
        """The credentials in its headers, without a scheme such as "Bearer"."""
        named = self.named
        return [named[name].rpartition(" ")[2] for name in CREDENTIAL_HEADERS if name in named]

    async def read(self, receive: Receive, limit: int) -> None:
        chunks = []
        more = True
        while more:
            chunk, more = await self._next_chunk(receive, limit)
            chunks.append(chunk)
        self.body = b"".join(chunks)

    async def stream(self, receive: Receive, limit: int) -> AsyncIterator[bytes]:
        more = True
        while more:
            chunk, more = await self._next_chunk(receive, limit)
            yield chunk

    async def _next_chunk(self, receive: Receive, limit: int) -> tuple[bytes, bool]:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientLeft
        self.size += len(message["body"])
        if self.size > limit:
            raise too_large(limit)
        return message["body"], message["more_body"]
