"""Metrics of the calls to the judge."""

from prometheus_client import Counter, Gauge, Histogram

READ = "read"

CALLS = Counter("cuelight_judge_calls", "Calls to the judge: read, or why they gave no verdict.", ["result"])
CALL_SECONDS = Histogram(
    "cuelight_judge_call_seconds",
    "How long calls to the judge take.",
    buckets=(0.5, 1, 2, 5, 10, 20, 60, 120),
)
IN_FLIGHT = Gauge("cuelight_judge_calls_in_flight", "Calls that the judge has not yet answered.")
TOKENS = Counter("cuelight_judge_tokens", "Tokens that the judge read and wrote.")
SPEND = Counter("cuelight_judge_spend_dollars", "What the judge's calls cost, where its model has a price.")
