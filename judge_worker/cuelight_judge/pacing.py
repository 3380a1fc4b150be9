"""When the next call may go: `Retry-After`, back-off, and the pause that a 429 puts on all calls."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 3600  # So that one wrong header cannot stop judging for good.


def retry_after_seconds(headers: Mapping[str, str], now: float) -> float | None:
    """The server's hint, given in milliseconds, in seconds or as a date."""
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - now,
    )
    for reading in readings:
        with suppress(KeyError, ValueError, OverflowError):
            if (seconds := reading()) >= 0:
                return min(seconds, _MAX_RETRY_AFTER_SECONDS)
    return None


def backoff_seconds(earlier_failures: int) -> float:
    ceiling = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(earlier_failures, 16), _MAX_BACKOFF_SECONDS)
    return ceiling * random.uniform(0.75, 1)


class Pause:
    def __init__(self) -> None:
        self._until = 0.0

    @property
    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def extend(self, seconds: float) -> None:
        self._until = max(self._until, time.monotonic() + seconds)

    async def wait(self) -> None:
        while seconds := self.seconds_left:  # noqa: ASYNC110 (it may be extended meanwhile)
            await asyncio.sleep(seconds)
