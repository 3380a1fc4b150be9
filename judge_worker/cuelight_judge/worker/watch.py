"""What the worker looks up in the store from time to time."""

import asyncio
import math
import time

from cuelight_core.calibration import judge_standing
from cuelight_core.clock import now_ms
from cuelight_core.config import Config
from cuelight_core.origins import origin_of
from cuelight_core.records.score import Mode
from cuelight_core.store import Store
from cuelight_judge.judging.access import judge_access
from cuelight_judge.pacing import Pause
from cuelight_judge.worker import metrics
from cuelight_judge.worker.outage import until_done_in_thread

YIELD_MS = 30_000
_LOOK_SECONDS = 2

_LATEST_RATE_LIMIT = """
    SELECT max(at_ms) AS latest FROM exchanges
    WHERE at_ms >= {since:Int64} AND error = 'rate_limit' AND arm = 'baseline'
"""


class Production:
    """Where the judge shares the upstream's origin, it leaves the rate limit to production after a 429."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        judge_origin = origin_of(judge_access(config).base_url)
        is_shared = config.upstream and origin_of(config.upstream.base_url) == judge_origin
        self._next_look = 0.0 if is_shared else math.inf
        self._looking = asyncio.Lock()

    async def give_way(self, pause: Pause) -> None:
        """Returns once neither production's 429s nor the judge's own hold calls back."""
        while True:
            async with self._looking:
                if time.monotonic() >= self._next_look:
                    pause.extend(await until_done_in_thread("reading rate limits", self._seconds_to_yield))
                    self._next_look = time.monotonic() + _LOOK_SECONDS
            if not pause.seconds_left:
                return
            await pause.wait()

    def _seconds_to_yield(self) -> float:
        since = now_ms() - YIELD_MS
        [row] = self._store.select(dict[str, int], _LATEST_RATE_LIMIT, since=since)
        return min(max(row["latest"] - since, 0), YIELD_MS) / 1000


def publish_standing(store: Store) -> None:
    for mode in Mode:
        standing = judge_standing(store, mode, now_ms())
        metrics.KAPPA.labels(mode).set(math.nan if standing.kappa is None else standing.kappa)
        metrics.MAY_GATE.labels(mode).set(standing.may_gate)
