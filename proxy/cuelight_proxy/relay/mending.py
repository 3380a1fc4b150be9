"""Where aiohttp, made for applications, does what a relay must not. All use of its internals is here."""

from functools import partial
from typing import Any

import aiohttp
from aiohttp import http_writer
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from cuelight_proxy.relay.headers import Headers


def keep_header_bytes() -> None:
    """aiohttp reads a header's bytes that are not UTF-8, but leaves them out when it writes one."""
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: Headers) -> bytes:
    lines = [status_line, *map(": ".join, headers.items())]
    if "\n" in (joined := "".join(lines)) or "\r" in joined:
        raise ValueError("a header holds a line break")
    return "\r\n".join(lines).encode("utf-8", "surrogateescape") + b"\r\n\r\n"


class _ArmConnection(ResponseHandler):
    def close(self) -> None:
        # A plain close waits to send the rest of the request, for ever if the arm has stopped reading.
        if self.transport and self.transport.get_write_buffer_size():
            self.abort()
        super().close()

    def set_exception(self, exc: BaseException, *cause: Any, **named: Any) -> None:
        super().set_exception(exc, *cause, **named)
        # Broken framing is reported only to whoever waits for headers, and the body's reader would hang.
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)


class Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_ArmConnection, loop=self._loop)  # type: ignore[assignment]
