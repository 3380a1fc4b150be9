"""Who may call, who may spend a key that the proxy holds, and how much fits at once."""

import hmac
import io
import os
from time import perf_counter

from cuelight_core.loopback import is_local_caller, is_loopback
from cuelight_proxy.relay.headers import CREDENTIALS, as_text
from cuelight_proxy.relay.refusals import foreign_caller, no_client_key, overloaded, stalled, too_large
from cuelight_proxy.relay.request import Request
from cuelight_proxy.relay.settings import ProxySettings

# Bodies wait in memory, so their total has a limit too: this many of the largest allowed.
_LARGEST_BODIES_AT_ONCE = 16
# Shadows are shed from this share of the open-request limit, before any client is turned away.
_BUSY = 0.75


class Door:
    def __init__(self, settings: ProxySettings) -> None:
        self._settings = settings
        self._on_loopback = is_loopback(settings.host)
        listed = os.environ[settings.client_keys_env].split(",") if settings.client_keys_env else []
        self._client_keys = [key.strip().encode() for key in listed if key.strip()]
        self._open: dict[Request, int] = {}  # With the bytes of its body that each holds in memory.
        self._open_bytes = 0

    @property
    def open_requests(self) -> int:
        return len(self._open)

    @property
    def busy(self) -> bool:
        return len(self._open) > _BUSY * self._settings.max_open_requests

    def identify(self, request: Request) -> bool:
        """Whether the caller may spend a held key. Refuses one that lacks a required client key."""
        if not self._settings.client_keys_env:
            named = request.named
            return self._on_loopback and is_local_caller(named.get("host", ""), named.get("origin", ""))
        if not any(map(self._is_client_key, [request.named.get("x-cuelight-key", ""), *request.keys])):
            raise no_client_key()
        # A client key is this proxy's secret, and of no use to a provider.
        for name in CREDENTIALS:
            if self._is_client_key(request.named.get(name, "").rpartition(" ")[2]):
                request.headers.popall(name, None)
        return True

    def admit_feedback(self, request: Request) -> None:
        """Feedback writes regression cases and spends the judge's key, so no web page may send it."""
        if not self.identify(request) and self._on_loopback and "origin" in request.named:
            raise foreign_caller("feedback can spend the judge's key")

    def _is_client_key(self, offered: str) -> bool:
        return any(hmac.compare_digest(as_text(offered).encode(), key) for key in self._client_keys)

    def enter(self, request: Request) -> None:
        if request.declared_size > self._settings.max_body_bytes:
            raise too_large(self._settings.max_body_bytes)
        if len(self._open) >= self._settings.max_open_requests:
            raise overloaded()
        self._open[request] = 0

    async def read_body(self, request: Request, limit: int) -> None:
        content = request.incoming.content
        if content.is_eof():  # The usual small body came with its headers.
            request.body = self._held(request, request.counted(content.read_nowait(), limit))
        else:
            body = io.BytesIO()  # Joining the chunks would hold a large body twice.
            async for chunk in request.stream(limit):
                body.write(self._held(request, chunk))
            request.body = body.getvalue()

    def _held(self, request: Request, chunk: bytes) -> bytes:
        self._open[request] += len(chunk)
        self._open_bytes += len(chunk)
        if self._open_bytes > _LARGEST_BODIES_AT_ONCE * self._settings.max_body_bytes:
            raise overloaded()
        return chunk

    def end_stalled_bodies(self) -> None:
        seconds = self._settings.idle_seconds
        since = perf_counter() - seconds
        for request in self._open:
            if request.awaited_since < since:
                request.incoming.content.set_exception(stalled(seconds))

    def leave(self, request: Request) -> None:
        self._open_bytes -= self._open.pop(request, 0)
