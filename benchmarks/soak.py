"""`python -m benchmarks.soak`: 20 minutes of 1,000 open streams, disconnects and a slow reader.

Prints each process's memory, threads and descriptors as it goes, and the requests that the relay has open.
"""

import argparse
import asyncio
import random
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

import certifi
import httpx
import uvloop

from benchmarks.gateways.__main__ import take_cores
from benchmarks.gateways.contenders import Gateway, Place, cuelight
from benchmarks.gateways.load import Load, Timings
from benchmarks.gateways.measure import RELAY, Books
from benchmarks.gateways.mock import Mock
from benchmarks.gateways.workloads import MODEL, SHORT_STREAM

STREAMS = 1000
STREAM_SECONDS = 20
LEAVING_SHARE = 0.1
WORKLOAD = replace(SHORT_STREAM, gap_seconds=STREAM_SECONDS / SHORT_STREAM.events)


class Soak:
    def __init__(self, gateway: Gateway, seconds: float) -> None:
        self._gateway = gateway
        self._load = Load(gateway.base_url + WORKLOAD.path, WORKLOAD.requests(MODEL))
        self._started, self._ends = monotonic(), monotonic() + seconds
        self.timings, self.left = Timings(), 0

    async def client(self, chance: random.Random) -> None:
        await asyncio.sleep(chance.uniform(0, STREAM_SECONDS))
        while monotonic() < self._ends:
            if chance.random() < LEAVING_SHARE:
                await self._leave_after(chance.uniform(1, STREAM_SECONDS / 2))
            else:
                await self._load.ask(self.timings)

    async def slow_reader(self) -> None:
        while monotonic() < self._ends:
            await self._leave_after(3 * STREAM_SECONDS, reading=False)

    async def _leave_after(self, seconds: float, reading: bool = True) -> None:
        client = await self._load.connect()
        if not reading:
            client.transport.pause_reading()
        with suppress(TimeoutError):
            await asyncio.wait_for(client.ask(next(self._load.requests)), seconds)
        client.transport.abort()
        self.left += 1

    async def report(self) -> None:
        async with httpx.AsyncClient(timeout=60) as http:
            metrics = (await http.get(f"{self._gateway.admin_url}/metrics")).text
        cells = [
            f"{(monotonic() - self._started) / 60:.1f}",
            *re.findall(r"open_requests\{.*\} (\d+)", metrics),
        ]
        for role in (RELAY, "cuelight_cli.background"):
            [process] = self._gateway.processes(role)
            cells += [f"{process.memory_info().rss / 1e6:.0f}", process.num_threads(), process.num_fds()]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


async def main(minutes: float, folder: Path) -> None:
    mock = Mock()
    mock.use(WORKLOAD)
    place = Place(folder, await mock.listen(), Path(certifi.where()), take_cores())
    gateway = await asyncio.to_thread(cuelight(), place)
    try:
        books, soak = Books(gateway.admin_url), Soak(gateway, minutes * 60)
        print("| Minute | Open | Relay MB | Threads | Descriptors | Background MB | Threads | Descriptors |")
        clients = asyncio.gather(soak.slow_reader(), *(soak.client(random.Random(n)) for n in range(STREAMS)))
        while not clients.done():
            await soak.report()
            await asyncio.wait([clients], timeout=minutes * 6)
        clients.result()
        whole, failed = len(soak.timings.whole), soak.timings.failed
        missing = await books.settle(whole + failed + soak.left)
        await soak.report()
        print(f"{whole:,} whole streams, {soak.left:,} left early, {failed} failed; {missing} not stored.")
    finally:
        gateway.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args().minutes, Path(scratch)))
