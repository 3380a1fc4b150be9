"""A lock between processes whose file goes when it is released, since it lies in people's checkouts."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.02


@contextmanager
def passing_lock(path: Path) -> Iterator[None]:
    give_up = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < give_up:
        with path.open("ab") as file:
            if _take(file.fileno(), path):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
        time.sleep(_POLL_SECONDS)
    raise TimeoutError(f"another process has held {path.name} for {_WAIT_SECONDS} s")


def _take(descriptor: int, path: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A lock on a file that its last holder has removed keeps nobody out.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False
