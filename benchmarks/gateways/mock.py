"""The upstream: it answers with the workload's next reply."""

import asyncio
import itertools
import ssl

import httptools

from benchmarks.gateways.workloads import Workload

_HEAD = b"HTTP/1.1 200 OK\r\nx-request-id: req_0123456789\r\nx-ratelimit-remaining-requests: 9999\r\n"
_PLAIN = _HEAD + b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM = _HEAD + b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

HANGING_PATH = "/hang"


def _writes(parts: list[bytes]) -> list[bytes]:
    if len(parts) == 1:
        return [_PLAIN % (len(parts[0]), parts[0])]
    first, *middle, last = (b"%x\r\n%b\r\n" % (len(event), event) for event in parts)
    return [_STREAM + first, *middle, last + b"0\r\n\r\n"]


class Mock:
    def use(self, workload: Workload) -> None:
        self.replies = itertools.cycle([_writes(parts) for parts in workload.replies()])
        self.gap_seconds, self.delay_seconds = workload.gap_seconds, workload.delay_seconds

    async def listen(self, tls: ssl.SSLContext | None = None) -> str:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, ssl=tls, backlog=4096)
        return f"{'https://localhost' if tls else 'http://127.0.0.1'}:{server.sockets[0].getsockname()[1]}"


class _Connection(asyncio.Protocol):
    def __init__(self, mock: Mock) -> None:
        self._mock = mock
        self._later = asyncio.get_running_loop().call_later
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport) -> None:
        self._transport = transport

    def on_url(self, url: bytes) -> None:
        self._hangs = url.startswith(HANGING_PATH.encode())

    def on_message_complete(self) -> None:
        if self._hangs:
            return
        if self._mock.delay_seconds:
            self._later(self._mock.delay_seconds, self._write, next(self._mock.replies), 0)
        else:
            self._write(next(self._mock.replies), 0)

    def _write(self, writes: list[bytes], index: int) -> None:
        if not self._transport.is_closing():
            self._transport.write(writes[index])
            if index + 1 < len(writes):
                self._later(self._mock.gap_seconds, self._write, writes, index + 1)
