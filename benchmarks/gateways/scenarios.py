from dataclasses import dataclass

from benchmarks.gateways import workloads
from benchmarks.gateways.load import Load, Timings


@dataclass(frozen=True)
class Scenario:
    title: str
    workload: workloads.Workload
    rate: float = 0  # Requests a second, or else:
    connections: int = 0
    https: bool = False
    with_variants: bool = False
    # LiteLLM serves under 100 requests a second on a core, so a higher rate would only measure its queue.
    with_litellm: bool = False

    async def run(self, load: Load, seconds: float) -> Timings:
        if self.rate:
            return await load.arrive(self.rate, seconds)
        # Streams start spread over one stream's length, as real ones are.
        stagger_seconds = min(self.workload.events * self.workload.gap_seconds, seconds / 2)
        return await load.saturate(self.connections, seconds, stagger_seconds)


SCENARIOS = {
    "chat": Scenario("2 KB chat, 32 connections", workloads.CHAT, connections=32, with_litellm=True),
    "chat-1": Scenario("2 KB chat, 1 connection", workloads.CHAT, connections=1, with_litellm=True),
    "chat-2000": Scenario("2 KB chat, 2,000 connections", workloads.CHAT, connections=2000),
    "rate-500": Scenario("2 KB chat, 500 a second", workloads.CHAT, rate=500, with_variants=True),
    "slow": Scenario("The same, answered in 50 ms", workloads.SLOW_CHAT, rate=500, with_variants=True),
    "rate-2000": Scenario("2 KB chat, 2,000 a second", workloads.CHAT, rate=2000),
    "stream": Scenario("200 streams of 100 events, 50 a second", workloads.SHORT_STREAM, connections=200),
    "stream-few": Scenario(
        "8 streams of 100 events", workloads.SHORT_STREAM, connections=8, with_litellm=True
    ),
    "stream-long": Scenario("10 streams of 4,000 events", workloads.LONG_STREAM, connections=10),
    "agent": Scenario(
        "200 KB agent history, 4 connections", workloads.AGENT, connections=4, with_litellm=True
    ),
    "image": Scenario("10 MB image, 1 connection", workloads.IMAGE, connections=1, with_litellm=True),
    "embeddings": Scenario(
        "4 embeddings, 4 connections", workloads.EMBEDDINGS, connections=4, with_litellm=True
    ),
    "https": Scenario("2 KB chat over HTTPS, 500 a second", workloads.CHAT, rate=500, https=True),
}
