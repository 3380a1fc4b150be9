"""What the job counts."""

from prometheus_client import Counter

ATTRIBUTED = Counter(
    "cuelight_attributed_signals",
    "Signals added to an exchange after it was recorded, under the arm and model that gave that answer.",
    ["signal", "arm", "model"],
)
