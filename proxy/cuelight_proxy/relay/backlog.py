"""Captures that wait for the recorder. Clients never wait for it: when it is behind, we shed and count."""

import asyncio
from collections import Counter, deque

from msgspec import Raw

from cuelight_core.clock import now_ms
from cuelight_core.records.ids import mint_id
from cuelight_core.tasks import wait_at_most
from cuelight_proxy.capture import Batch, Capture, CapturedFeedback, pack
from cuelight_proxy.relay.tap import excerpt

# A small batch stays in the processor's cache. But only one is in flight, so a backlog leaves in larger ones.
_BATCH_BYTES, _LARGEST_BATCH_BYTES = 512 * 1024, 4 * 1024 * 1024


class Backlog:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: deque[tuple[Raw, bool]] = deque()  # Each with whether it is feedback.
        self._bytes = 0
        self._fills_a_batch = asyncio.Event()
        self._dropped: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting or self._dropped)

    @property
    def strained(self) -> bool:
        """Time to shed shadows. Text goes next, at half the limit, and whole records last."""
        return self._bytes > self._limit // 4

    async def wait_to_fill(self, seconds: float) -> None:
        await wait_at_most(seconds, self._fills_a_batch)

    def add(self, capture: Capture) -> None:
        if self._bytes > self._limit // 2:
            capture.request, capture.response = excerpt(capture.request), excerpt(capture.response)
        if not self.offer(capture):
            self.drop("relay_backlog_full", 1)

    def offer(self, item: Capture | CapturedFeedback) -> bool:
        packed = pack(item)
        if self._bytes + len(packed) > self._limit:
            return False
        self._waiting.append((packed, type(item) is CapturedFeedback))
        self._bytes += len(packed)
        if self._bytes >= _BATCH_BYTES:
            self._fills_a_batch.set()
        return True

    def drop(self, reason: str, count: int) -> None:
        self._dropped[reason] += count

    def take(self) -> Batch:
        batch = Batch(mint_id(now_ms()), dropped=dict(self._dropped))
        self._dropped.clear()
        floor = self._bytes - min(max(_BATCH_BYTES, self._bytes // 2), _LARGEST_BATCH_BYTES)
        while self._waiting and self._bytes > floor:
            packed, is_feedback = self._waiting.popleft()
            self._bytes -= len(packed)
            (batch.feedback if is_feedback else batch.captures).append(packed)
        batch.behind = self._bytes >= _BATCH_BYTES
        if not batch.behind:
            self._fills_a_batch.clear()
        return batch
