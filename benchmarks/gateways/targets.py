"""cuelight's figures as multiples of TensorZero's, against the project's targets."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.gateways.measure import Result

Figure = Callable[[Result], float]


class Target(NamedTuple):
    title: str
    scenario: str
    figure: Figure
    must: float
    goal: float


def _relay(result: Result) -> float:
    return result.relay_cpu_us or result.cpu_us


def _whole(result: Result) -> float:
    return result.cpu_us


TARGETS = (
    Target("Relay CPU per 2 KB request, at saturation", "chat", _relay, 0.75, 0.4),
    Target("Relay CPU per 2 KB request, at 500 a second", "rate-500", _relay, 0.75, 0.4),
    Target("Relay CPU per 200 KB request, at 200 a second", "agent-rate", _relay, 0.75, 0.4),
    Target("Relay CPU per streamed event", "stream", _relay, 0.75, 0.4),
    Target("All processes per 2 KB request, at saturation", "chat", _whole, 1.25, 0.75),
    Target("All processes per 2 KB request, at 500 a second", "rate-500", _whole, 1.25, 0.75),
    Target("All processes per 200 KB request, at 200 a second", "agent-rate", _whole, 1.25, 0.75),
    Target("All processes per streamed event", "stream", _whole, 0.8, 0.5),
    Target("Added latency at 500 a second, p50", "rate-500", lambda result: result.added_ms[0], 1, 0.5),
    Target("Added latency at 500 a second, p99", "rate-500", lambda result: result.added_ms[1], 1, 0.5),
)


def table(turns: dict[str, dict[str, list[Result]]]) -> Iterator[str]:
    """A ratio is taken within each round, since the machine's speed drifts between them."""
    yield "| | Measured | Lowest and highest round | Target | Goal | |\n|---|--:|--:|--:|--:|---|"
    for title, scenario, figure, must, goal in TARGETS:
        if {"cuelight", "TensorZero"} <= (gateways := turns.get(scenario, {})).keys():
            rounds = zip(gateways["cuelight"], gateways["TensorZero"], strict=True)
            ratios = [figure(ours) / figure(theirs) for ours, theirs in rounds]
            ratio, spread = median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
            verdict = "Goal met" if ratio <= goal else "Met" if ratio <= must else "Missed"
            yield f"| {title} | {ratio:.2f} | {spread} | {must:g} | {goal:g} | {verdict} |"
