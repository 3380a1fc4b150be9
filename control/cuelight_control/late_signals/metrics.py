"""What the job counts."""

from prometheus_client import Counter

from cuelight_core.records.exchange import Exchange

ATTRIBUTED = Counter(
    "cuelight_attributed_signals",
    "Signals added to an exchange after it was recorded, under the arm and model that gave that answer.",
    ["signal", "arm", "model"],
)


def count_late_signal(signal: str, row: Exchange) -> None:
    ATTRIBUTED.labels(signal, row.arm, row.model).inc()
