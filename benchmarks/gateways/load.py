"""The clients: a fixed number that each send as fast as they are answered, or a fixed arrival rate."""

import asyncio
import itertools
import random
import ssl
from dataclasses import dataclass, field
from time import perf_counter
from urllib.parse import urlsplit

import httptools

# What OpenAI's Python SDK sends.
_HEADERS = (
    "accept: application/json\r\naccept-encoding: gzip, deflate\r\nconnection: keep-alive\r\n"
    "content-type: application/json\r\nuser-agent: OpenAI/Python 3.77.0\r\nx-stainless-lang: python\r\n"
    "x-stainless-package-version: 3.77.0\r\nx-stainless-os: Linux\r\nx-stainless-arch: x64\r\n"
    "x-stainless-runtime: CPython\r\nx-stainless-runtime-version: 3.11.7\r\nx-stainless-async: false\r\n"
    "x-stainless-retry-count: 0\r\nx-stainless-read-timeout: 600\r\n"
    "authorization: Bearer sk-benchmark-0123456789\r\n"
)
_MOST_CONNECTIONS = 4000
_STRAGGLER_SECONDS = 60


@dataclass
class Timings:
    whole: list[float] = field(default_factory=list)
    first_byte: list[float] = field(default_factory=list)
    failed: int = 0
    seconds: float = 0


class Client(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.data_received = self._parser.feed_data
        self._reply: asyncio.Future[bool] | None = None

    def connection_made(self, transport) -> None:
        self.transport = transport

    def connection_lost(self, error) -> None:
        self._finish(False)

    def ask(self, request: bytes) -> asyncio.Future[bool]:
        self._reply = asyncio.get_running_loop().create_future()
        self.first_at, self.sent_at = 0.0, perf_counter()
        self.transport.write(request)
        return self._reply

    def on_body(self, body: bytes) -> None:
        self.first_at = self.first_at or perf_counter()

    def on_message_complete(self) -> None:
        self.done_at = perf_counter()
        self._finish(self._parser.get_status_code() == 200)

    def _finish(self, succeeded: bool) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(succeeded)


class Load:
    def __init__(self, url: str, bodies: list[bytes], tls: ssl.SSLContext | None = None) -> None:
        self._url, self._tls = urlsplit(url), tls if url.startswith("https") else None
        head = f"POST {self._url.path} HTTP/1.1\r\nhost: {self._url.netloc}\r\n{_HEADERS}".encode()
        self.requests = itertools.cycle(
            [b"%bcontent-length: %d\r\n\r\n%b" % (head, len(b), b) for b in bodies]
        )
        self._idle: list[Client] = []

    async def connect(self) -> Client:
        while self._idle:
            if not (client := self._idle.pop()).transport.is_closing():
                return client
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(Client, self._url.hostname, self._url.port, ssl=self._tls))[1]

    async def ask(self, timings: Timings) -> None:
        client = await self.connect()
        try:
            succeeded = await client.ask(next(self.requests))
        except asyncio.CancelledError:
            client.transport.abort()
            timings.failed += 1
            raise
        if succeeded:
            timings.whole.append(client.done_at - client.sent_at)
            timings.first_byte.append(client.first_at - client.sent_at)
        else:
            timings.failed += 1
        self._idle.append(client)

    async def saturate(self, connections: int, seconds: float, stagger_seconds: float = 0) -> Timings:
        timings, started = Timings(), perf_counter()

        async def keep_asking(number: int) -> None:
            await asyncio.sleep(stagger_seconds * number / connections)
            await self.ask(timings)
            while perf_counter() < started + seconds:
                await self.ask(timings)

        loop = asyncio.get_running_loop()
        tasks = {loop.create_task(keep_asking(number)) for number in range(connections)}
        return await _finished(tasks, timings, started, seconds)

    async def arrive(self, rate: float, seconds: float) -> Timings:
        """Poisson arrivals. A request never waits for an earlier one, so a stall shows in the tail."""
        timings, started, chance = Timings(), perf_counter(), random.Random(3)
        loop, tasks, due = asyncio.get_running_loop(), set(), started
        for _ in range(round(rate * seconds)):
            due += chance.expovariate(rate)
            if (wait := due - perf_counter()) > 0:
                await asyncio.sleep(wait)
            if len(tasks) < _MOST_CONNECTIONS:
                tasks.add(task := loop.create_task(self.ask(timings)))
                task.add_done_callback(tasks.discard)
            else:
                timings.failed += 1
        return await _finished(tasks, timings, started, 0)

    def close(self) -> None:
        for client in self._idle:
            client.transport.close()


async def _finished(tasks: set[asyncio.Task], timings: Timings, started: float, seconds: float) -> Timings:
    if tasks:
        _, late = await asyncio.wait(tasks, timeout=seconds + _STRAGGLER_SECONDS)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)
    timings.seconds = perf_counter() - started
    return timings
