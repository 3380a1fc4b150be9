"""The circuit breaker: it catches a candidate that is down, long before a gate could.

It trips when 9 of the candidate's last 10 requests failed, across at least 4 clusters, while at most 5% of
baseline requests failed from 10 before that window to 10 after it. The look at the baseline is what keeps a
provider's incident from being blamed on the candidate.
"""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

WINDOW = 10
MIN_FAILURES = 9
MIN_CLUSTERS = 4
MAX_BASELINE_FAILURE_RATE = 0.05


class BreakerState(Enum):
    CLOSED = auto()
    SUSPECTS = auto()  # The candidate is failing; the next baseline requests will tell whether it is alone.
    TRIPPED = auto()


class _Tally(NamedTuple):
    requests: int
    failures: int


@dataclass(frozen=True)
class _Outcome:
    failed: bool
    cluster: int
    baseline_before: _Tally  # The baseline's running tally, ten of its requests earlier.


class Breaker:
    """Feed it one stage's outcomes in order."""

    def __init__(self) -> None:
        self._candidate: deque[_Outcome] = deque(maxlen=WINDOW)
        self._tallies = deque([_Tally(0, 0)], maxlen=WINDOW + 1)
        # By the baseline count at which they are judged: the tallies before the windows that failed.
        self._suspicions: dict[int, set[_Tally]] = {}
        self._tripped = False

    @property
    def state(self) -> BreakerState:
        if self._tripped:
            return BreakerState.TRIPPED
        return BreakerState.SUSPECTS if self._suspicions else BreakerState.CLOSED

    def candidate_answered(self, failed: bool, cluster: int) -> None:
        self._candidate.append(_Outcome(failed, cluster, self._tallies[0]))
        clusters = [outcome.cluster for outcome in self._candidate if outcome.failed]
        if len(clusters) >= MIN_FAILURES and len(set(clusters)) >= MIN_CLUSTERS:
            due = self._tallies[-1].requests + WINDOW
            self._suspicions.setdefault(due, set()).add(self._candidate[0].baseline_before)

    def baseline_answered(self, failed: bool) -> None:
        now = _Tally(self._tallies[-1].requests + 1, self._tallies[-1].failures + failed)
        self._tallies.append(now)
        for before in self._suspicions.pop(now.requests, ()):
            if now.failures - before.failures <= MAX_BASELINE_FAILURE_RATE * (now.requests - before.requests):
                self._tripped = True
