"""Captures on their way to the recorder. Clients never wait for it: when it is behind, we shed and count."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from cuelight_core.clock import now_ms
from cuelight_core.records.ids import mint_id
from cuelight_core.routing.plan import Plan
from cuelight_core.tasks import spawn
from cuelight_proxy.capture import Batch, Capture, CapturedFeedback
from cuelight_proxy.link import Notice, read_frame, write_frame
from cuelight_proxy.relay.settings import RelaySettings
from cuelight_proxy.relay.tap import excerpt

log = logging.getLogger(__name__)

# Also the most that a killed relay loses. Longer would save little: the cost of a batch is small by now.
_BATCH_SECONDS = 0.2
_BATCH_BYTES = 4 * 1024 * 1024
_RECORD_BYTES = 1024  # What a capture weighs in memory apart from its bodies.
_ARRIVAL_BYTES = 120
# A batch that the recorder dies of must not block those behind it for ever.
_ATTEMPTS = 5

_decode_notice = msgpack.Decoder(Notice).decode


def _weight(capture: Capture) -> int:
    sent, received = capture.request, capture.response
    own = len(sent.data) + len(sent.tail) + len(received.data) + len(received.tail)
    own += _RECORD_BYTES + _ARRIVAL_BYTES * len(capture.arrivals)
    return own + _weight(capture.mirrored) if capture.mirrored else own


class Backlog:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: deque[tuple[Capture | CapturedFeedback, int]] = deque()
        self._bytes = 0
        self._dropped: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting or self._dropped)

    @property
    def strained(self) -> bool:
        """Time to shed shadows. Text goes next, at half the limit, and whole records last."""
        return self._bytes > self._limit // 4

    @property
    def fills_a_batch(self) -> bool:
        return self._bytes >= _BATCH_BYTES

    def add(self, capture: Capture) -> None:
        if self._bytes > self._limit // 2:
            capture.request, capture.response = excerpt(capture.request), excerpt(capture.response)
        if not self.offer(capture, _weight(capture)):
            self.drop("relay_backlog_full", 1)

    def offer(self, item: Capture | CapturedFeedback, weight: int) -> bool:
        if self._bytes + weight > self._limit:
            return False
        self._waiting.append((item, weight))
        self._bytes += weight
        return True

    def drop(self, reason: str, count: int) -> None:
        self._dropped[reason] += count

    def take(self) -> Batch:
        batch = Batch(dropped=dict(self._dropped), id=mint_id(now_ms()))
        self._dropped.clear()
        floor = self._bytes - _BATCH_BYTES
        while self._waiting and self._bytes > floor:
            item, weight = self._waiting.popleft()
            self._bytes -= weight
            if isinstance(item, Capture):
                batch.captures.append(item)
            else:
                batch.feedback.append(item)
        return batch


class Courier:
    """The relay's end of the link. It has one batch in flight, and sends it again until it has a receipt."""

    def __init__(
        self,
        settings: RelaySettings,
        backlog: Backlog,
        follow: Callable[[Plan, float], None],
        open_requests: Callable[[], int],
    ) -> None:
        self._settings = settings
        self._backlog = backlog
        self._follow = follow
        self._open_requests = open_requests
        self._in_flight: Batch | None = None
        self._taken_at = 0.0
        self._attempts = 0

    async def run(self) -> NoReturn:
        while True:
            with suppress(OSError, asyncio.IncompleteReadError):
                reader, writer = await asyncio.open_unix_connection(self._settings.link_path)
                receipts = asyncio.Semaphore(0)
                sending = spawn(self._send(writer, receipts), "send batches")
                try:
                    await self._listen(reader, receipts)
                finally:
                    sending.cancel()
                    writer.close()
            await asyncio.sleep(_BATCH_SECONDS)

    async def flush(self) -> None:
        while self._backlog or self._in_flight:  # noqa: ASYNC110 (once, at exit)
            await asyncio.sleep(_BATCH_SECONDS / 10)

    async def _listen(self, reader: asyncio.StreamReader, receipts: asyncio.Semaphore) -> NoReturn:
        while True:
            notice = _decode_notice(await read_frame(reader))
            if notice.plan:
                # A controller that gets none of our records is not watching our traffic.
                unheard_seconds = time.monotonic() - self._taken_at if self._in_flight else 0
                self._follow(notice.plan, max(notice.age_seconds, unheard_seconds))
            else:
                self._in_flight, self._attempts = None, 0
                receipts.release()

    async def _send(self, writer: asyncio.StreamWriter, receipts: asyncio.Semaphore) -> NoReturn:
        if self._in_flight and self._attempts >= _ATTEMPTS:
            lost = len(self._in_flight.captures) + len(self._in_flight.feedback)
            log.error("the recorder failed %d times on one batch; dropping its %d records", _ATTEMPTS, lost)
            for reason, count in (*self._in_flight.dropped.items(), ("recorder_failed", lost)):
                self._backlog.drop(reason, count)
            self._in_flight, self._attempts = None, 0
        reported = None
        while True:
            if self._in_flight or self._backlog or reported != self._open_requests():
                if self._in_flight is None:
                    self._in_flight, self._taken_at = self._backlog.take(), time.monotonic()
                batch = self._in_flight
                batch.relay = self._settings.number
                batch.open_requests = reported = self._open_requests()
                self._attempts += 1
                write_frame(writer, batch)
                await receipts.acquire()
            if not self._backlog.fills_a_batch:
                await asyncio.sleep(_BATCH_SECONDS)
