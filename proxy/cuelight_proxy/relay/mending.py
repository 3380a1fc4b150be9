"""Where aiohttp, made for applications, does what a relay must not. All use of its internals is here."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import aiohttp
from aiohttp import http_writer
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.http import HttpProcessingError

from cuelight_proxy.relay.headers import Headers

# llama.cpp hangs up just after a stream, though it promised to keep the connection. A request that raced the
# hang-up would fail and could not be sent again, so such a connection rests before it goes back to the pool.
_REST_SECONDS = 0.1


def keep_header_bytes() -> None:
    """aiohttp reads a header's bytes that are not UTF-8, but leaves them out when it writes one."""
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: Headers) -> bytes:
    lines = [status_line, *map(": ".join, headers.items())]
    if "\n" in (joined := "".join(lines)) or "\r" in joined:
        raise ValueError("a header holds a line break")
    return "\r\n".join(lines).encode("utf-8", "surrogateescape") + b"\r\n\r\n"


class _ArmConnection(ResponseHandler):
    on_news: Callable[[], None] | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data and self.on_news:
            self.on_news()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_news:
            self.on_news()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # It is called after every read, and would run the parser again each time.
        if self._reading_paused:
            super().resume_reading(resume_parser)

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


async def pass_on(response: aiohttp.ClientResponse, deliver: Callable[[bytes], bool]) -> None:
    """Delivers chunks from the socket's own callback, which spares each event the waking of a task.

    Returns when `deliver` wants no more for now, or when the body's end or its error is there to be read.
    """
    content, connection = response.content, response.connection and response.connection.protocol
    if not isinstance(connection, _ArmConnection):  # It has gone back to the pool, with the body complete.
        return
    stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def look() -> None:
        while not (content._eof or content._exception):
            if not content._buffer:
                return
            if not deliver(content._read_nowait(-1)):
                break
        connection.on_news = None
        if not stopped.done():
            stopped.set_result(None)

    connection.on_news = look
    try:
        look()
        await stopped
    finally:
        if connection.on_news is look:  # Or it already serves another request.
            connection.on_news = None


class Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_ArmConnection, loop=self._loop)  # type: ignore[assignment]

    def _release(self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        was_streamed = getattr(protocol._payload, "_http_chunk_splits", None) is not None
        if was_streamed and not (should_close or protocol.should_close):
            self._loop.call_later(_REST_SECONDS, super()._release, key, protocol)
        else:
            super()._release(key, protocol, should_close=should_close)
