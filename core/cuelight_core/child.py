"""The child's side of supervision: orders arrive on standard input, a line each, and its end means stop.

So a child also stops, gracefully, when its supervisor is killed.
"""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator

_MAX_ORDER_BYTES = 64 * 1024 * 1024


async def orders() -> AsyncIterator[bytes]:
    """Lines from the supervisor, until it closes the pipe or SIGTERM arrives."""
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=_MAX_ORDER_BYTES)
    pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    loop.add_signal_handler(signal.SIGTERM, pipe.close)
    async for line in reader:
        yield line
