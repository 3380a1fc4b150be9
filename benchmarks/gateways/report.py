"""The results as a Markdown table and a chart."""

from collections.abc import Iterator

from benchmarks.gateways.measure import Result, over_rounds
from benchmarks.gateways.scenarios import SCENARIOS

HEADER = (
    "| Scenario | Gateway | Per second | CPU, µs | Relay's share, µs | Added p50, ms | Added p99, ms "
    "| Memory, MB | Relay's, MB | Failed | Dropped | Text shed |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
)

_CHARTED = ("chat", "rate-500", "stream", "stream-long", "agent-rate", "embeddings")
_COLOURS = {"nginx": "#9aa3ad", "TensorZero": "#d08a3c", "cuelight": "#9db8e8", "relay": "#2f62c4"}
_LEFT, _BAR_WIDTH, _ROW = 110, 430, 18


def row(title: str, gateway: str, result: Result) -> str:
    cells = (
        f"{result.per_second:,.0f}",
        f"{result.cpu_us:,.0f}",
        "" if result.relay_cpu_us is None else f"{result.relay_cpu_us:,.0f}",
        *(f"{ms:,.2f}" for ms in result.added_ms),
        f"{result.megabytes:,.0f}",
        f"{result.relay_megabytes:,.0f}" if result.relay_megabytes else "",
        f"{result.failed:,}",
        *("" if count is None else f"{count:,}" for count in (result.dropped, result.shed)),
    )
    return f"| {title} | {gateway} | {' | '.join(cells)} |"


def chart(turns: dict[str, dict[str, list[Result]]]) -> str:
    """CPU, a panel for each scenario. LiteLLM would be off the scale."""
    marks, top = [], 10
    for name in filter(turns.__contains__, _CHARTED):
        shown = {label: over_rounds(rounds) for label, rounds in turns[name].items() if label in _COLOURS}
        unit = "event" if SCENARIOS[name].workload.events else "request"
        title = f"{SCENARIOS[name].title}: µs of CPU per {unit}"
        marks.append(f'<text x="10" y="{top + 14}" font-weight="bold">{title}</text>')
        marks.extend(_bars(shown, top + 22))
        top += 34 + _ROW * len(shown)
    frame = f'viewBox="0 0 720 {top}" width="720" font-family="sans-serif" font-size="12" fill="#222"'
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', paper, *marks, "</svg>\n"])


def _bars(results: dict[str, Result], top: int) -> Iterator[str]:
    scale = _BAR_WIDTH / max(result.cpu_us for result in results.values())
    for number, (gateway, result) in enumerate(results.items()):
        y, label = top + number * _ROW, f"{result.cpu_us:,.0f}"
        yield f'<text x="{_LEFT - 8}" y="{y + 11}" text-anchor="end">{gateway}</text>'
        for part, cpu_us in ((gateway, result.cpu_us), ("relay", result.relay_cpu_us)):
            if cpu_us:
                size = f'width="{cpu_us * scale:.0f}" height="14"'
                yield f'<rect x="{_LEFT}" y="{y}" {size} fill="{_COLOURS[part]}"/>'
        if result.relay_cpu_us:
            label += f", of which the relay {result.relay_cpu_us:,.0f}"
        yield f'<text x="{_LEFT + result.cpu_us * scale + 6:.0f}" y="{y + 11}">{label}</text>'
