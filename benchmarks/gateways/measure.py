"""One gateway in one scenario."""

import asyncio
from dataclasses import dataclass
from statistics import quantiles

import httpx

from benchmarks.gateways.contenders import Gateway
from benchmarks.gateways.load import Load, Timings
from benchmarks.gateways.scenarios import Scenario

RELAY = "cuelight_proxy.relay"

_WARM_UP_SECONDS = 1
_STORING_POLLS = 240


@dataclass(frozen=True)
class Result:
    per_second: float
    cpu_us: float  # Per request, or per streamed event; all processes, until the last record is stored.
    relay_cpu_us: float | None
    added_ms: tuple[float, float]  # p50 and p99 beyond the direct path's; for a stream, of its first byte.
    megabytes: float
    failed: int
    dropped: int | None


def percentiles_ms(scenario: Scenario, timings: Timings) -> tuple[float, float]:
    times = timings.first_byte if scenario.workload.events else timings.whole
    cuts = quantiles(times, n=100, method="inclusive") if len(times) > 1 else [float("nan")] * 99
    return cuts[49] * 1000, cuts[98] * 1000


class Books:
    """What cuelight has stored and dropped, against what it was sent."""

    def __init__(self, admin_url: str) -> None:
        self._admin = httpx.Client(base_url=admin_url, timeout=120)
        self._stored, self._dropped = self._read()

    def _read(self) -> tuple[int, int]:
        summary = self._admin.get("/api/summary").json()
        return summary["exchanges"], summary["dropped"]

    async def settle(self, requests: int) -> int:
        """Waits for the store, and returns how many of `requests` never reached it."""
        for _ in range(_STORING_POLLS):
            await asyncio.sleep(1)
            stored, dropped = await asyncio.to_thread(self._read)
            if stored - self._stored + dropped - self._dropped >= requests:
                break
        missing = requests - (stored - self._stored)
        self._stored, self._dropped = stored, dropped
        return missing


async def measure(
    gateway: Gateway, scenario: Scenario, seconds: float, direct_ms: tuple[float, float]
) -> Result:
    workload = scenario.workload
    load = Load(
        gateway.base_url + workload.path, workload.requests(gateway.models[workload.path == "/embeddings"])
    )
    books = gateway.admin_url and Books(gateway.admin_url)
    warm_up = await scenario.run(load, _WARM_UP_SECONDS)
    if books:
        await books.settle(len(warm_up.whole) + warm_up.failed)

    before = gateway.cpu_seconds(), gateway.cpu_seconds(RELAY)
    timings = await scenario.run(load, seconds)
    megabytes = gateway.megabytes()
    dropped = await books.settle(len(timings.whole) + timings.failed) if books else None
    used, relay_used = gateway.cpu_seconds() - before[0], gateway.cpu_seconds(RELAY) - before[1]
    load.close()

    units = len(timings.whole) * (workload.events or 1) or float("nan")
    p50, p99 = percentiles_ms(scenario, timings)
    return Result(
        per_second=units / timings.seconds,
        cpu_us=used / units * 1e6,
        relay_cpu_us=relay_used / units * 1e6 if books else None,
        added_ms=(p50 - direct_ms[0], p99 - direct_ms[1]),
        megabytes=megabytes,
        failed=timings.failed,
        dropped=dropped,
    )
