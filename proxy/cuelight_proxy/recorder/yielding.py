"""Keeps the recorder out of the relays' way where they share a core."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Beside a process that never rests, each yield costs a whole time slice. So a batch's patience is limited.
_PATIENCE_SECONDS = 0.25


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """Offers the core after each item. The kernel would let us finish a slice, which is milliseconds."""
    patient_until = time.monotonic() + _PATIENCE_SECONDS
    for item in items:
        yield item
        if time.monotonic() < patient_until:
            os.sched_yield()
