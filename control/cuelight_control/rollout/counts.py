"""How many rows of each kind the store holds, for the summary and for funnels.

Counting without duplicates reads every row, so a day is counted again only when its files change.
"""

import threading
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from cuelight_control.fingerprints import Fingerprints, changed_days, read_fingerprints
from cuelight_control.rollout.measures import ARM_FAILED, IS_CANDIDATE
from cuelight_core.clock import DAY_MS
from cuelight_core.store import Store

_DAY = f"intDiv(at_ms, {DAY_MS}) AS day"
_OF_DAYS = "WHERE day IN {days:Array(Int64)} GROUP BY ALL"
_EXCHANGES = f"""
    SELECT {_DAY}, rollout, notEmpty(shadow_of) AS is_shadow, ineligible_reason, mirror,
        {IS_CANDIDATE} AS is_candidate,
        count() AS requests, countIf({ARM_FAILED}) AS failures, countIf(fallback != '') AS fallbacks,
        count(same_tools) AS tool_pairs, countIf(same_tools) AS same_tool_pairs,
        count(same_arguments) AS argument_pairs, countIf(same_arguments) AS same_argument_pairs
    FROM exchanges FINAL {_OF_DAYS}
"""
_SCORES = f"""
    SELECT {_DAY}, rollout, reason = 'pair' AS is_pair, outcome != 'unscored' AS is_scored, unscored_reason,
        count() AS scores
    FROM scores FINAL {_OF_DAYS}
"""
_DROPS = "SELECT 0 AS day, reason, sum(count) AS lost FROM drops FINAL GROUP BY reason ORDER BY reason"


class _Group(Struct):
    day: int


class Exchanges(_Group):
    rollout: str
    is_shadow: bool
    ineligible_reason: str
    mirror: str
    is_candidate: bool
    requests: int
    failures: int
    fallbacks: int
    tool_pairs: int
    same_tool_pairs: int
    argument_pairs: int
    same_argument_pairs: int


class Scores(_Group):
    rollout: str
    is_pair: bool
    is_scored: bool
    unscored_reason: str
    scores: int


class Drops(_Group):
    reason: str
    lost: int


class Counts(NamedTuple):
    exchanges: list[Exchanges]
    scores: list[Scores]
    drops: list[Drops]


Group = TypeVar("Group", bound=_Group)


class _TableCounter(Generic[Group]):
    def __init__(self, table: str, group: type[Group], sql: str) -> None:
        self._table, self._group, self._sql = table, group, sql
        self._counted: dict[int, int] = {}  # The fingerprint of each day, when it was counted.
        self._groups: list[Group] = []

    def count(self, store: Store, stored: Fingerprints, first_day: int) -> list[Group]:
        days = stored[self._table]
        due = [
            day for day in changed_days({self._table: self._counted}, stored, self._table) if day >= first_day
        ]
        fresh = store.select(self._group, self._sql, days=due) if due else []
        kept = {day: files for day, files in self._counted.items() if days.get(day) == files}
        self._groups = [group for group in self._groups if group.day in kept] + fresh
        self._counted = kept | {day: days[day] for day in due}
        return self._groups


class RowCounter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._counting = threading.Lock()
        self._exchanges = _TableCounter("exchanges", Exchanges, _EXCHANGES)
        self._scores = _TableCounter("scores", Scores, _SCORES)
        self._drops = _TableCounter("drops", Drops, _DROPS)

    def count(self, since_ms: int = 0) -> Counts:
        """Blocks. Days before `since_ms` may be left out."""
        store, first_day = self._store, since_ms // DAY_MS
        with self._counting:
            stored = read_fingerprints(store, Counts._fields)
            return Counts(
                self._exchanges.count(store, stored, first_day),
                self._scores.count(store, stored, first_day),
                self._drops.count(store, stored, 0),
            )
